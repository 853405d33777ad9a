//! Finds the mixer's state at the place where a trainer wants to go on.

use std::sync::Arc;

use serde_json::Value;

use super::job::{self, Order};
use crate::channel::{ErrorKind, Refusal};
use crate::daemon::version::Version;
use crate::mix::{Checkpoint, CheckpointError};

/// Sources times steps in one job, so that a far seek takes its turn with batches.
const REPLAY_CHUNK: u64 = 200_000;

pub fn at_step_zero(version: &Version) -> Checkpoint {
    first_state(version, version.recipe.config().seed)
}

fn first_state(version: &Version, seed: u64) -> Checkpoint {
    let mut state = Checkpoint::new(seed);
    // Only a strict check can fail.
    version.recipe.mixer().adopt(&mut state, false).ok();
    state
}

/// Checks a checkpoint against the run's data. `welcomed` is the version that the client was told of when it joined.
pub fn load(order: &Order, welcomed: &Arc<Version>, checkpoint: &Value, strict: bool) -> Result<Checkpoint, Refusal> {
    let state = Checkpoint::from_json(checkpoint).map_err(refusal)?;
    let adopted_by = |version: &Version| {
        let mut state = state.clone();
        version.recipe.mixer().adopt(&mut state, strict).map(|()| state)
    };
    // At a switch that gave a source other data, the state is still that of the version before.
    let before = state.step().checked_sub(1).map_or_else(|| Ok(welcomed.clone()), |step| order.run.version_at(step));
    adopted_by(&*order.run.version_at(state.step())?)
        .or_else(|error| before.ok().and_then(|version| adopted_by(&version).ok()).ok_or(error))
        .map_err(refusal)
}

/// Replays the plan's arithmetic from step 0, through the run's edits. The rank must already be placed at `step`.
pub async fn replay(order: &Order, step: u64, seed: u64) -> Result<Checkpoint, Refusal> {
    let mut state = first_state(&*order.run.version_at(0)?, seed);
    while state.step() < step {
        let from = state.step();
        let version = order.run.version_at(from)?;
        let next_switch = order.run.state.lock().timeline.versions().map(|(at, _)| at).find(|&at| at > from);
        let chunk_steps = REPLAY_CHUNK / version.recipe.mixer().sources.len().max(1) as u64;
        let until = step.min(next_switch.unwrap_or(step)).min(from + chunk_steps);
        let replayed = order.daemon.workers.run(&order.run.share, move |_| {
            while state.step() < until && version.recipe.mixer().advance(&mut state).is_some() {}
            state
        });
        state = replayed.await.map_err(|_| job::panicked())?;
        if state.step() < until {
            let (stream, end) = (&order.run.key.stream, state.step());
            return Err(ErrorKind::Stream.because(format!("cannot seek to step {step}: `{stream}` has {end} steps")));
        }
    }
    Ok(state)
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
