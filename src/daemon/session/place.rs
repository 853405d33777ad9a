//! Takes a rank to a checkpoint or a step.

use std::sync::Arc;
use std::time::Instant;

use serde_json::Value;

use super::job;
use crate::channel::{ErrorKind, Refusal};
use crate::daemon::runs::{Binder, LiveRun};
use crate::daemon::version::Outline;
use crate::daemon::workers::Workers;
use crate::mix::{Calls, Categories, Checkpoint, MAX_STEPS};
use crate::monitor::history::MoveCause;
use crate::run::VersionOutline;
use crate::run::place::{self, ReplayLeg, SeekRoute};

/// What a rank waits for meanwhile.
pub const REPLAY: &str = "the plan to be replayed";

/// Finds the state at which a rank's feed starts.
pub struct PlaceFinder {
    pub workers: Arc<Workers>,
    pub binder: Binder,
    pub run: Arc<LiveRun>,
    pub seat: u32,
    /// The version that the client was told of when it joined.
    pub welcomed: Arc<Outline>,
}

impl PlaceFinder {
    pub async fn load(&self, checkpoint: &Value, strict: bool) -> Result<Checkpoint, Refusal> {
        let state = self.read(checkpoint, strict).await?;
        self.run.names.lock().note_checkpoint(&state);
        self.place_at(state.step(), state.seed(), MoveCause::Resume).await?;
        Ok(state)
    }

    /// Replays the mixer's arithmetic through the run's edits and the rank's calls: from `origin`, a checkpoint that
    /// the rank has had, or else from step 0, with the codes that it has `known`.
    pub async fn seek(
        &self,
        step: u64,
        seed: u64,
        origin: Option<&Value>,
        known: &Categories,
        calls: &Arc<Calls>,
    ) -> Result<Checkpoint, Refusal> {
        let run = &self.run;
        let too_far = |end_step| {
            ErrorKind::Stream.because(format!("cannot seek to step {step}: `{}` has {end_step} steps", run.key.stream))
        };
        run.until_settled(step).await?;
        let end_step = run.machine().version_at(step)?.mixer().end_step().unwrap_or(MAX_STEPS);
        if step > end_step {
            return Err(too_far(end_step));
        }
        let waiting = Some((REPLAY, Instant::now()));
        run.machine().meter.update(self.seat, |rank| (rank.step, rank.waiting) = (None, waiting));

        let origin = match origin.filter(|_| step > 0) {
            Some(origin) => Some(self.read(origin, false).await?),
            None => None,
        };
        let SeekRoute { from, landmark } = SeekRoute::to(&run.machine(), step, seed, origin)?;
        let from = if from.step() == 0 { from.keeping_codes(known) } else { from };
        if let Some(landmark) = landmark {
            place::check_landmark(step, &landmark, self.replay(from.clone(), landmark.step(), calls).await?.ok())?;
        }
        // Only a replay tells where such a stream ends, and a seek that is refused must not count as a move.
        if run.machine().timeline().versions().any(|(_, version)| version.mixer().has_limits()) {
            self.replay(from.clone(), step, calls).await?.map_err(too_far)?;
        }
        self.place_at(step, from.seed(), MoveCause::Seek).await?;
        self.replay(from, step, calls).await?.map_err(too_far)
    }

    async fn read(&self, checkpoint: &Value, strict: bool) -> Result<Checkpoint, Refusal> {
        let state = place::parse(checkpoint)?;
        self.run.until_settled(state.step()).await?;
        place::load(&self.run.machine(), &self.welcomed, state, strict)
    }

    async fn place_at(&self, step: u64, seed: u64, cause: MoveCause) -> Result<(), Refusal> {
        let run = &self.run;
        // First, since the move may let an edit land on steps that the run has taken before.
        run.chronicle.note_start(&run.machine(), self.seat, cause, step, seed);
        run.until_done(Some(run.act(|machine| machine.place(self.seat, step)))).await?;
        self.binder.open_from(run, step).await
    }

    /// The inner error is the step at which the stream has ended.
    async fn replay(
        &self,
        mut state: Checkpoint,
        step: u64,
        calls: &Arc<Calls>,
    ) -> Result<Result<Checkpoint, u64>, Refusal> {
        while state.step() < step {
            let (leg, calls) = (ReplayLeg::after(&self.run.machine(), &state, step)?, calls.clone());
            let replayed = self.workers.run(&self.run.worker_time, move |_| leg.replay(state, &calls));
            state = match replayed.await.map_err(|_| job::panicked())? {
                Ok(state) => state,
                ended => return Ok(ended),
            };
        }
        Ok(Ok(state))
    }
}
