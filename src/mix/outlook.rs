//! When a stream's sources run out, if nobody steers or edits it.

use super::checkpoint::{Checkpoint, MAX_STEPS};
use super::mixer::Mixer;
use super::source::Stopping;

/// As [`Mixer::step_work`] counts it. It takes a few seconds.
const MAX_WORK: u64 = 30_000_000;

#[derive(Debug, Default, PartialEq)]
pub struct Outlook {
    /// For each source, the first step at which it has no pass left.
    pub stop_steps: Vec<Option<u64>>,
    /// The step before which the stream ends.
    pub end_step: Option<u64>,
    /// Nothing is known from this step on. None if nothing more happens there.
    pub unknown_from: Option<u64>,
}

impl Mixer {
    /// Looks as far as `until`, or else as far as a few seconds' work reaches.
    pub fn outlook(&self, seed: u64, until: Option<u64>) -> Outlook {
        let mut outlook = Outlook { stop_steps: vec![None; self.sources.len()], ..Outlook::default() };
        let schedule_end = self.schedule.stage_ends().last().map_or(0, |end| *end);
        let last_step = until.unwrap_or(MAX_WORK / self.step_work()).min(MAX_STEPS);
        let mut state = Checkpoint::new(seed);
        while state.step() < last_step {
            let Some(mix) = self.advance(&mut state) else {
                return Outlook { end_step: Some(state.step()), ..outlook };
            };
            let mut may_change = state.step() <= schedule_end || self.stopping == Stopping::AtLast;
            for (number, stop_step) in outlook.stop_steps.iter_mut().enumerate() {
                let Some(limit) = self.seed_limit(number) else { continue };
                may_change |= mix.weights[number] > 0.0;
                if mix.positions[number] + mix.counts[number] >= limit {
                    stop_step.get_or_insert(state.step());
                }
            }
            if !may_change {
                return Outlook { end_step: self.total_steps, ..outlook };
            }
        }
        Outlook { unknown_from: Some(last_step), ..outlook }
    }
}
