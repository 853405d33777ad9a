//! The threads, memory and folder that one cache entry is built with.

use std::sync::atomic::AtomicUsize;

use crate::compile::cache::Staging;
use crate::work::{ITEM_BYTES, Pipeline, Progress};

/// What a compile may use.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    pub threads: usize,
    pub memory_bytes: usize,
    /// Whether small graphs get 64-bit offsets too.
    pub is_always_wide: bool,
}

/// The place and means to build one entry.
pub struct CompileContext<'a> {
    pub(super) staging: &'a Staging,
    pub(super) progress: &'a Progress,
    pub(super) allowance: Allowance,
    pub(super) pipeline: Pipeline,
    /// What `SpillVec`s may still take of the heap.
    pub(super) spare_bytes: AtomicUsize,
}

impl<'a> CompileContext<'a> {
    /// Shares the memory out: a quarter each to threads' buffers, their queues, large arrays and the output files.
    pub fn new(staging: &'a Staging, progress: &'a Progress, allowance: Allowance) -> Self {
        const DECODER_BYTES: usize = 32 << 20;
        let share_bytes = allowance.memory_bytes / 4;
        let threads = allowance.threads.min(share_bytes / DECODER_BYTES).max(1);
        let queue_len = (share_bytes / (threads + 2) / ITEM_BYTES).clamp(1, 32);
        let pipeline = Pipeline { threads, queue_len };
        Self { staging, progress, allowance, pipeline, spare_bytes: AtomicUsize::new(share_bytes) }
    }

    /// Lets a later entry extend this one's files in place.
    pub fn allow_growth(&self) {
        self.staging.allow_growth();
    }

    pub(super) fn share_bytes(&self) -> usize {
        self.allowance.memory_bytes / 4
    }
}
