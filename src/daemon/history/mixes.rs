//! Which of a run's changes of mix are kept. A trainer may steer at every step, and must not push its edits out.

use crate::mix::{Checkpoint, Mixer, StepMix};
use crate::monitor::history::MixChange;

/// Each time that the changes have taken this much more, they are kept half as often.
const THINNING_BYTES: u64 = 256 << 10;

/// What a step's weights follow from, beside the schedule.
pub struct TakenMix<'a> {
    pub mixer: &'a Mixer,
    pub mix: &'a StepMix,
    pub state_after: &'a Checkpoint,
}

impl TakenMix<'_> {
    /// None if it is as `latest` says, or comes too soon after it. `kept_bytes` are those of all earlier changes.
    pub fn change_from(&self, latest: Option<&MixChange>, kept_bytes: u64) -> Option<MixChange> {
        let Self { mixer, mix, state_after } = self;
        if latest.is_some_and(|latest| mix.step < latest.step.saturating_add(latest.spacing)) {
            return None;
        }
        let has_stopped =
            |source: &usize| mixer.seed_limit(*source).is_some_and(|limit| mix.positions[*source] >= limit);
        let stopped = (0..mixer.sources.len()).filter(has_stopped).map(|source| mixer.sources[source].name.clone());
        let weights = state_after.steered_weights().map(|(name, weight)| (name.to_owned(), weight));
        let change = MixChange {
            step: mix.step,
            steered_weights: mix.is_steered.then(|| weights.collect()),
            stopped: stopped.collect(),
            spacing: 1 << (kept_bytes / THINNING_BYTES).min(52),
        };
        let is_same = |latest: &MixChange| {
            (&latest.steered_weights, &latest.stopped) == (&change.steered_weights, &change.stopped)
        };
        (!latest.is_some_and(is_same)).then_some(change)
    }
}
