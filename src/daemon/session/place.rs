//! Takes a rank to a checkpoint or a step.

use std::sync::Arc;
use std::time::Instant;

use serde_json::Value;

use super::job;
use crate::channel::{ErrorKind, Refusal};
use crate::daemon::runs::LiveRun;
use crate::daemon::version::Version;
use crate::daemon::workers::Workers;
use crate::mix::{Checkpoint, MAX_STEPS};
use crate::run::place::{self, ReplayLeg};

/// What a rank waits for meanwhile.
pub const REPLAY: &str = "the plan to be replayed";

/// Finds the state at which a rank's feed starts.
pub struct PlaceFinder {
    pub workers: Arc<Workers>,
    pub run: Arc<LiveRun>,
    pub seat: u32,
    /// The version that the client was told of when it joined.
    pub welcomed: Arc<Version>,
}

impl PlaceFinder {
    pub async fn load(&self, checkpoint: &Value, strict: bool) -> Result<Checkpoint, Refusal> {
        let (run, state) = (&self.run, place::parse(checkpoint)?);
        run.until_settled(state.step()).await?;
        let state = place::load(&run.machine(), &self.welcomed, &state, strict)?;
        run.until_done(Some(run.act(|machine| machine.place(self.seat, state.step())))).await?;
        Ok(state)
    }

    /// Replays the mixer's arithmetic from step 0, through the run's edits.
    pub async fn seek(&self, step: u64, seed: u64) -> Result<Checkpoint, Refusal> {
        let run = &self.run;
        let too_far = |end_step| {
            ErrorKind::Stream.because(format!("cannot seek to step {step}: `{}` has {end_step} steps", run.key.stream))
        };
        run.until_settled(step).await?;
        let end_step = run.machine().version_at(step)?.recipe.mixer().end_step().unwrap_or(MAX_STEPS);
        if step > end_step {
            return Err(too_far(end_step));
        }
        run.until_done(Some(run.act(|machine| machine.place(self.seat, step)))).await?;
        run.machine()
            .meter
            .update(self.seat, |rank| (rank.step, rank.waiting) = (None, Some((REPLAY, Instant::now()))));

        let mut state = place::first_state(run.machine().version_at(0)?, seed);
        while state.step() < step {
            let leg = ReplayLeg::after(&run.machine(), &state, step)?;
            let replayed = self.workers.run(&run.worker_time, move |_| leg.replay(state));
            state = replayed.await.map_err(|_| job::panicked())?.map_err(too_far)?;
        }
        Ok(state)
    }
}
