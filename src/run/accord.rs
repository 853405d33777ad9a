//! Finds ranks of a run that steer differently.
//!
//! Ranks go back at different times, and may then steer anew. So only those in the same lap are compared.

use std::collections::VecDeque;

use super::version::{StartedStep, VersionOutline};
use crate::channel::{ErrorKind, Lap, Refusal};

const MAX_LAPS: usize = 16;
/// A rank that is further behind is not compared.
const MAX_STEPS: usize = 4096;
/// A rank may look at so many batches alone before the others steer, and then put them back.
const LONE_STEPS: usize = 2;

#[derive(Default)]
pub struct Accord(VecDeque<LapRecord>);

/// A step as the first rank took it.
struct TakenStep {
    /// Of its version. A batch may be lost with its connection, and an edit then reach its step.
    digest: u64,
    seeds_hash: u64,
    has_call: bool,
    is_contested: bool,
}

struct LapRecord {
    lap: Lap,
    first_step: u64,
    steps: VecDeque<TakenStep>,
    is_steered: bool,
    disputed_step: Option<u64>,
}

impl Accord {
    /// A rank takes a step. Once ranks have differed, every rank of the lap is refused.
    pub fn note_taken(&mut self, lap: Lap, step: &StartedStep<impl VersionOutline>) -> Result<(), Refusal> {
        let (mix, record) = (&step.mix, self.record_of(lap));
        let (digest, seeds_hash) = (step.version.digest(), mix.seeds_hash());
        record.is_steered |= mix.is_steered;
        record.compare(mix.step, TakenStep { digest, seeds_hash, has_call: mix.has_call, is_contested: false });
        record.disputed_step.map_or(Ok(()), |step| {
            Err(ErrorKind::Run.because(format!(
                "the run's ranks have different weights at step {step}: every rank must make the same call of \
                 set_weights after the same step, so average what it depends on over the ranks first. To go on, load \
                 an earlier checkpoint on all ranks"
            )))
        })
    }

    /// A rank steers a step that it had asked for, so it has not taken that step after all.
    pub fn retract(&mut self, lap: Lap, step: u64) {
        let record = self.record_of(lap);
        if record.first_step + record.steps.len() as u64 == step + 1 {
            record.steps.pop_back();
        }
    }

    fn record_of(&mut self, lap: Lap) -> &mut LapRecord {
        let index = self.0.iter().position(|record| record.lap == lap).unwrap_or_else(|| {
            self.0.truncate(MAX_LAPS - 1);
            let steps = VecDeque::new();
            self.0.push_front(LapRecord { lap, first_step: 0, steps, is_steered: false, disputed_step: None });
            0
        });
        &mut self.0[index]
    }
}

impl LapRecord {
    fn compare(&mut self, step: u64, own: TakenStep) {
        let Some(index) = step.checked_sub(self.first_step).map(|index| index as usize) else { return };
        let Some(known) = self.steps.get_mut(index) else { return self.extend(step, own) };
        if known.seeds_hash == own.seeds_hash || known.digest != own.digest || !self.is_steered {
            return;
        }
        known.is_contested = true;
        let have_both_called = known.has_call && own.has_call;
        // Ranks that have differed once never come to the same places again.
        let contested_count = self.steps.range(..=index).rev().take_while(|step| step.is_contested).count();
        if have_both_called || contested_count > LONE_STEPS {
            self.disputed_step.get_or_insert(step + 1 - contested_count as u64);
        }
    }

    fn extend(&mut self, step: u64, own: TakenStep) {
        if step > self.first_step + self.steps.len() as u64 {
            (self.first_step, self.steps) = (step, VecDeque::new());
        }
        if self.steps.len() == MAX_STEPS {
            self.steps.pop_front();
            self.first_step += 1;
        }
        self.steps.push_back(own);
    }
}
