//! The mixer's state at the place where a trainer wants to go on.

use serde_json::Value;

use super::machine::Run;
use super::version::{Remembered, RunVersion, VersionOutline};
use crate::channel::{ErrorKind, Refusal};
use crate::mix::{Calls, Checkpoint, CheckpointError, Mixer};

/// As [`Mixer::step_work`] counts it, in one leg of a replay, so that a far seek takes its turn with batches.
const LEG_WORK: u64 = 200_000;

pub fn first_state(version: &impl VersionOutline, seed: u64) -> Checkpoint {
    let mut state = Checkpoint::new(seed);
    version.mixer().adopt(&mut state);
    state
}

pub fn parse(checkpoint: &Value) -> Result<Checkpoint, Refusal> {
    Checkpoint::from_json(checkpoint).map_err(refusal)
}

/// Checks a checkpoint against the run's data. `welcomed` is the version that the client was told of when it joined.
pub fn load<V: RunVersion>(
    run: &Run<V>,
    welcomed: &V::Outline,
    mut state: Checkpoint,
    strict: bool,
) -> Result<Checkpoint, Refusal> {
    let coming = run.version_at(state.step())?.mixer();
    let check = |mixer: &Mixer| mixer.check_fit(&state, &run.shape.overrides);
    // At a switch, the state is still that of the version before.
    let before = match state.step().checked_sub(1) {
        Some(step) => run.version_at(step).ok().map(Remembered::mixer),
        None => Some(welcomed.mixer()),
    };
    let fits_before = before.is_some_and(|mixer| check(mixer).is_ok());
    if strict && !fits_before {
        check(coming).map_err(refusal)?;
    }
    coming.adopt(&mut state);
    Ok(state)
}

/// Some steps of one version, on the way to where a rank has sought.
pub struct ReplayLeg<V: RunVersion> {
    version: V::Outline,
    until: u64,
}

impl<V: RunVersion> ReplayLeg<V> {
    /// `step` is after `state`. An edit may still change the steps before it, unless the rank is placed there.
    pub fn after(run: &Run<V>, state: &Checkpoint, step: u64) -> Result<Self, Refusal> {
        let (from, version) = (state.step(), run.version_at(state.step())?.outline.clone());
        let next_switch = run.timeline().versions().map(|(at, _)| at).find(|&at| at > from);
        let leg_steps = (LEG_WORK / version.mixer().step_work()).max(1);
        Ok(Self { version, until: step.min(next_switch.unwrap_or(step)).min(from + leg_steps) })
    }

    /// The error is the step at which the stream has ended.
    pub fn replay(self, mut state: Checkpoint, calls: &Calls) -> Result<Checkpoint, u64> {
        while state.step() < self.until {
            let step = state.step();
            self.version.mixer().advance_steered(&mut state, calls.at(step)).ok_or(step)?;
        }
        Ok(state)
    }
}

/// How a rank gets to a step by replaying the mixer's arithmetic.
pub struct SeekRoute {
    pub from: Checkpoint,
    /// A checkpoint that the rank has loaded, if it is past the step. The route is right only if it leads there too.
    pub landmark: Option<Checkpoint>,
}

impl SeekRoute {
    /// `origin` is the checkpoint that the rank has loaded last. Its job may have had other weights than this run.
    pub fn to<V: RunVersion>(run: &Run<V>, step: u64, seed: u64, origin: Option<Checkpoint>) -> Result<Self, Refusal> {
        Ok(match origin.filter(|_| step > 0) {
            Some(origin) if origin.step() <= step => Self { from: origin, landmark: None },
            landmark => Self { from: first_state(run.version_at(0)?, seed), landmark },
        })
    }
}

/// `replayed` is where a route has led by its landmark's step.
pub fn check_landmark(step: u64, landmark: &Checkpoint, replayed: Option<Checkpoint>) -> Result<(), Refusal> {
    if replayed.is_some_and(|replayed| replayed.is_at_same_place(landmark)) {
        return Ok(());
    }
    Err(ErrorKind::Run.because(format!(
        "cannot seek to step {step}: the checkpoint that was loaded is at step {}, and its job came there with other \
         weights or sources than this run has; load an earlier checkpoint, or seek to 0 to start afresh",
        landmark.step()
    )))
}

fn refusal(error: CheckpointError) -> Refusal {
    match error {
        CheckpointError::Type { .. } => ErrorKind::CheckpointType,
        CheckpointError::Version { .. } => ErrorKind::CheckpointVersion,
        CheckpointError::Key { .. } => ErrorKind::CheckpointKey,
        CheckpointError::Data { .. } => ErrorKind::CheckpointData,
    }
    .because(error)
}
