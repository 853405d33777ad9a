//! What a loader remembers in order to go back: its calls of `set_weights`, and a checkpoint to replay them from.
//!
//! python/graphfeed/_route.py has the same rules.

use std::collections::VecDeque;

use serde_json::{Value, json};

use crate::channel::{ErrorKind, Lap, Refusal};
use crate::mix::Call;

/// How many calls a seek goes back through, and how many may be pending.
const REMEMBERED_CALLS: usize = 256;
/// Going back makes checkpoints stale. With this many calls, the present one serves in their place.
const MAX_CALLS: usize = 3 * REMEMBERED_CALLS;

/// A checkpoint as JSON.
#[derive(Clone)]
pub struct Waypoint {
    pub step: u64,
    pub state: Vec<u8>,
}

#[derive(Default)]
pub struct Route {
    /// By ascending step, each with the loader's place when it was made.
    calls: VecDeque<(Call, Option<Waypoint>)>,
    /// From which a seek counts.
    origin: Option<Waypoint>,
    /// Whether calls before the origin are forgotten.
    has_forgotten: bool,
    pub lap: Lap,
}

impl Route {
    pub fn add(&mut self, call: Call, here: Waypoint) -> Result<(), Refusal> {
        let kept_count = self.count_before(call.step);
        if kept_count - self.count_before(here.step) >= REMEMBERED_CALLS {
            return Err(ErrorKind::Limit.because(format!(
                "{REMEMBERED_CALLS} calls of set_weights are pending already; call it less often, or with a shorter delay"
            )));
        }
        self.calls.truncate(kept_count);
        self.calls.push_back((call, Some(here)));
        let Some(oldest) = self.calls.len().checked_sub(REMEMBERED_CALLS + 1) else { return Ok(()) };
        let index = if self.calls.len() < MAX_CALLS { oldest + 1 } else { self.calls.len() - 1 };
        if let Some(waypoint) = self.calls[index].1.take().filter(|waypoint| self.calls[0].0.step < waypoint.step) {
            self.forget_before(waypoint.step);
            self.origin = Some(waypoint);
        }
        Ok(())
    }

    pub fn calls_from(&self, step: u64) -> Vec<Call> {
        self.calls.range(self.count_before(step)..).map(|(call, _)| call.clone()).collect()
    }

    /// The checkpoint from which a seek to `step` counts.
    pub fn origin_for(&self, step: u64) -> Result<Option<&Waypoint>, Refusal> {
        match &self.origin {
            Some(origin) if self.has_forgotten && step < origin.step => Err(ErrorKind::Limit.because(format!(
                "cannot seek to step {step}: a loader remembers its last {REMEMBERED_CALLS} calls of set_weights, \
                 which go back to step {}; load an earlier checkpoint, or open a new loader",
                origin.step
            ))),
            origin => Ok(origin.as_ref()),
        }
    }

    /// The lap that such a move begins.
    pub fn next_lap(&self, from_step: u64, step: u64) -> Lap {
        [self.lap[0] + 1, from_step, step]
    }

    pub fn note_seek(&mut self, step: u64, lap: Lap) {
        self.lap = lap;
        self.origin.take_if(|origin| step < origin.step.max(1));
        // An edit may now reach those steps.
        self.calls.iter_mut().for_each(|(_, waypoint)| drop(waypoint.take_if(|waypoint| waypoint.step > step)));
    }

    pub fn note_load(&mut self, loaded: Waypoint, pending: Vec<Call>, lap: Lap) {
        self.lap = lap;
        self.calls.truncate(self.count_before(loaded.step));
        self.calls.iter_mut().for_each(|(_, waypoint)| *waypoint = None);
        self.calls.extend(pending.into_iter().map(|call| (call, None)));
        if self.has_forgotten || self.calls.len() > 2 * REMEMBERED_CALLS {
            self.forget_before(loaded.step);
        }
        self.origin = Some(loaded);
    }

    fn forget_before(&mut self, step: u64) {
        self.calls.drain(..self.count_before(step));
        self.has_forgotten = step > 0;
    }

    fn count_before(&self, step: u64) -> usize {
        self.calls.partition_point(|(call, _)| call.step < step)
    }
}

/// As a checkpoint holds them: in a string, since torch.distributed.checkpoint would make keys of a list's entries.
pub fn put_pending(state: &mut Value, pending: &[Call]) {
    if !pending.is_empty() {
        state["pending"] = json!(json!(pending).to_string());
    }
}

/// Leaves the checkpoint as the daemon takes it.
pub fn take_pending(state: &mut Value) -> Result<Vec<Call>, Refusal> {
    let Some(stored) = state.get_mut("pending").map(Value::take).filter(|stored| !stored.is_null()) else {
        return Ok(Vec::new());
    };
    let first_step = state["step"].as_f64().unwrap_or(0.0) as u64;
    let is_sound = |calls: &Vec<Call>| {
        calls.len() <= MAX_CALLS
            && calls.is_sorted_by(|earlier, later| earlier.step < later.step)
            && calls.iter().all(|call| call.is_well_formed() && call.step >= first_step)
    };
    stored.as_str().and_then(|text| serde_json::from_str(text).ok()).filter(is_sound).ok_or_else(|| {
        ErrorKind::CheckpointKey.because(
            "the checkpoint's `pending` should be null or a string of calls of set_weights; save what state_dict() \
             gives without changing it",
        )
    })
}
