//! A feed's way through the mixer: where it starts steps, and what it needs to go back when the trainer steers.

use std::collections::VecDeque;
use std::sync::Arc;

use super::feed_messages::Outset;
use super::meter::MadeFrame;
use super::version::StartedStep;
use crate::channel::Lap;
use crate::mix::{Calls, Checkpoint};

pub struct SentStep<V> {
    pub step: Arc<StartedStep<V>>,
    /// Steering may yet make a batch stale, so in a steered run it is counted only once it is asked for.
    pub uncounted: Option<MadeFrame>,
}

pub struct Trail<V> {
    /// The state at the first step not yet started.
    pub cursor: Checkpoint,
    pub calls: Calls,
    pub lap: Lap,
    /// How many calls have come since the start. The client tells stale batches by it.
    pub call_count: u64,
    /// The state at the first step that the trainer may not have taken.
    base: Checkpoint,
    /// From that step on.
    sent: VecDeque<SentStep<V>>,
}

impl<V> Trail<V> {
    pub fn new(Outset { state, calls, lap }: Outset) -> Self {
        Self { cursor: state.clone(), calls, lap, call_count: 0, base: state, sent: VecDeque::new() }
    }

    /// The first step that a call may reach.
    pub fn first_open_step(&self) -> u64 {
        self.base.step()
    }

    pub fn note_sent(&mut self, sent: SentStep<V>) {
        self.sent.push_back(sent);
    }

    /// The trainer asks for `step`, so it is done with those before. Gives that step if it has been sent.
    pub fn pass_to(&mut self, step: u64) -> Option<&mut SentStep<V>> {
        while self.base.step() < step
            && let Some(passed) = self.sent.pop_front()
        {
            self.base.clone_from(&passed.step.state_after);
        }
        self.calls.forget_before(self.base.step());
        self.sent.front_mut().filter(|sent| sent.step.mix.step == step)
    }

    /// `step` is open, and no later than the first that has not been sent.
    pub fn go_back_to(&mut self, step: u64) {
        self.sent.truncate((step - self.base.step()) as usize);
        self.cursor.clone_from(self.sent.back().map_or(&self.base, |sent| &sent.step.state_after));
    }
}
