//! What a feed is told, and what it asks to have done.

use std::sync::Arc;
use std::time::Duration;

use super::slots::SlotId;
use super::version::StartedStep;
use crate::channel::Refusal;
use crate::mix::Checkpoint;

pub enum FeedInput {
    /// Nothing flows until the next `Start`.
    Stop,
    Start(Checkpoint),
    Next {
        step: u64,
        released: Vec<SlotId>,
    },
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
    Batch {
        step: u64,
        slot: SlotId,
        frame_bytes: usize,
    },
    End {
        step: u64,
    },
    Failed {
        step: u64,
        refusal: Refusal,
    },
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

pub struct MadeFrame {
    pub bytes: usize,
    /// Each source's seeds.
    pub counts: Vec<i64>,
    pub sampling: Duration,
    pub gathering: Duration,
}
