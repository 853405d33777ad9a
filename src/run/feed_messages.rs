//! What a feed is told, and what it asks to have done.

use std::sync::Arc;

use super::meter::MadeFrame;
use super::slots::SlotId;
use super::version::StartedStep;
use crate::channel::{Lap, Refusal};
use crate::mix::{Call, Calls, Checkpoint};

/// Where a feed starts.
pub struct Outset {
    pub state: Checkpoint,
    pub calls: Calls,
    pub lap: Lap,
}

pub enum FeedInput {
    /// Nothing flows until the next `Start`.
    Stop,
    Start(Outset),
    Steer(Call),
    Next {
        step: u64,
        released: Vec<SlotId>,
    },
    /// Slots that the client gave back with another message than `next`.
    Release(Vec<SlotId>),
    /// `is_created` says whether the slot's memory now exists.
    JobDone {
        slot: SlotId,
        is_created: bool,
        outcome: JobOutcome,
    },
    /// Time has passed, or a write has ended.
    Tick,
}

pub enum FeedOutput<V> {
    /// To be answered with [`FeedInput::JobDone`].
    StartJob {
        step: Arc<StartedStep<V>>,
        slot: SlotId,
        slot_bytes: usize,
    },
    /// The batches from `step` on are of this version.
    Describe {
        step: u64,
        version: V,
    },
    /// The client has not had this slot before.
    Announce {
        slot: SlotId,
        slot_bytes: usize,
    },
    /// `call_count` is how many calls it knows of, here and in the next two.
    Batch {
        step: u64,
        slot: SlotId,
        frame_bytes: usize,
        call_count: u64,
    },
    End {
        step: u64,
        call_count: u64,
    },
    Failed {
        step: u64,
        refusal: Refusal,
        call_count: u64,
    },
    /// The trainer has asked for this step, and has been sent it.
    Taken(Arc<StartedStep<V>>),
    Retire {
        slot: SlotId,
        is_announced: bool,
    },
}

pub enum JobOutcome {
    Frame(MadeFrame),
    /// The frame has this many bytes, which is more than the slot.
    TooLarge(usize),
    Failed(Refusal),
}
