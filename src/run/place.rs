//! The mixer's state at the place where a trainer wants to go on.

use serde_json::Value;

use super::machine::Run;
use super::version::RunVersion;
use crate::channel::{ErrorKind, Refusal};
use crate::mix::{Checkpoint, CheckpointError};

/// Sources times steps in one leg of a replay, so that a far seek takes its turn with batches.
const LEG_WORK: u64 = 200_000;

pub fn first_state(version: &impl RunVersion, seed: u64) -> Checkpoint {
    let mut state = Checkpoint::new(seed);
    // Only a strict check can fail.
    version.mixer().adopt(&mut state, false).ok();
    state
}

pub fn parse(checkpoint: &Value) -> Result<Checkpoint, Refusal> {
    Checkpoint::from_json(checkpoint).map_err(refusal)
}

/// Checks a checkpoint against the run's data. `welcomed` is the version that the client was told of when it joined.
pub fn load<V: RunVersion>(
    run: &Run<V>,
    welcomed: &V,
    state: &Checkpoint,
    strict: bool,
) -> Result<Checkpoint, Refusal> {
    let adopted_by = |version: &V| {
        let mut state = state.clone();
        version.mixer().adopt(&mut state, strict).map(|()| state)
    };
    // At a switch that gave a source other data, the state is still that of the version before.
    let before = state.step().checked_sub(1).map_or(Ok(welcomed), |step| run.version_at(step));
    adopted_by(run.version_at(state.step())?)
        .or_else(|error| before.ok().and_then(|version| adopted_by(version).ok()).ok_or(error))
        .map_err(refusal)
}

/// Some steps of one version, on the way from step 0 to where a rank has sought.
pub struct ReplayLeg<V> {
    version: V,
    until: u64,
}

impl<V: RunVersion> ReplayLeg<V> {
    /// The rank must already be placed at `step`, which is after `state`.
    pub fn after(run: &Run<V>, state: &Checkpoint, step: u64) -> Result<Self, Refusal> {
        let (from, version) = (state.step(), run.version_at(state.step())?.clone());
        let next_switch = run.timeline().versions().map(|(at, _)| at).find(|&at| at > from);
        let leg_steps = LEG_WORK / version.mixer().sources.len().max(1) as u64;
        Ok(Self { version, until: step.min(next_switch.unwrap_or(step)).min(from + leg_steps) })
    }

    /// The error is the step at which the stream has ended.
    pub fn replay(self, mut state: Checkpoint) -> Result<Checkpoint, u64> {
        while state.step() < self.until {
            self.version.mixer().advance(&mut state).ok_or(state.step())?;
        }
        Ok(state)
    }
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
