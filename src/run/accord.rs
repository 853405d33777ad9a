//! Finds ranks of a run that steer differently.
//!
//! Ranks go back at different times, and may then steer anew. So only those in the same lap are compared.

use std::collections::VecDeque;
use std::ops::Range;

use crate::channel::{ErrorKind, Lap, Refusal};
use crate::mix::StepMix;

const MAX_LAPS: usize = 16;
/// A rank that is further behind is not compared.
const MAX_CHANGES: usize = 4096;

#[derive(Default)]
pub struct Accord(VecDeque<LapRecord>);

#[derive(Clone, Copy, PartialEq)]
struct Steering {
    /// Of the step's version.
    digest: u64,
    hash: u64,
}

struct LapRecord {
    lap: Lap,
    /// Those that some rank has taken, and whose steering is known.
    steps: Range<u64>,
    /// Each with its first step.
    changes: VecDeque<(u64, Steering)>,
    disputed_step: Option<u64>,
}

impl Accord {
    /// A rank takes a step. Once one has differed, every rank of the lap is refused.
    pub fn note_taken(&mut self, lap: Lap, digest: u64, mix: &StepMix) -> Result<(), Refusal> {
        let (step, own, record) = (mix.step, Steering { digest, hash: mix.steering_hash() }, self.record_of(lap));
        if step > record.steps.end {
            (record.steps, record.changes) = (step..step, VecDeque::new());
        }
        if record.steps.contains(&step) {
            let (_, known) = record.changes[record.changes.partition_point(|(first_step, _)| *first_step <= step) - 1];
            if known.digest != digest {
                // The batch was lost with its connection, and an edit has reached the step since.
                record.forget_from(step);
            } else if known != own {
                record.disputed_step.get_or_insert(step);
            }
        }
        if step == record.steps.end {
            record.extend(own);
        }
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
        if record.steps.contains(&step) && record.steps.end == step + 1 {
            record.forget_from(step);
        }
    }

    fn record_of(&mut self, lap: Lap) -> &mut LapRecord {
        let index = self.0.iter().position(|record| record.lap == lap).unwrap_or_else(|| {
            self.0.truncate(MAX_LAPS - 1);
            self.0.push_front(LapRecord { lap, steps: 0..0, changes: VecDeque::new(), disputed_step: None });
            0
        });
        &mut self.0[index]
    }
}

impl LapRecord {
    fn forget_from(&mut self, step: u64) {
        self.steps.end = step;
        self.changes.retain(|(first_step, _)| *first_step < step);
    }

    fn extend(&mut self, steering: Steering) {
        if self.changes.back().is_none_or(|(_, latest)| *latest != steering) {
            self.changes.push_back((self.steps.end, steering));
        }
        if self.changes.len() > MAX_CHANGES {
            self.changes.pop_front();
            self.steps.start = self.changes[0].0;
        }
        self.steps.end += 1;
    }
}
