//! Reads an erasure-coded file by whole stripes.
//!
//! hdfs-native fetches all of a stripe for any byte in it. Keeping the latest lets neighbouring reads share that cost.

use std::collections::VecDeque;

use bytes::{Bytes, BytesMut};
use parking_lot::Mutex;

use crate::storage::file::ReadRange;
use crate::storage::{Location, StorageError};

/// One each for `src` and `dst`, which are read side by side. More would count against a compile's memory limit.
const KEPT_STRIPES: usize = 2;

pub(super) struct Stripes<F> {
    file: F,
    size_bytes: u64,
    stripe_bytes: u64,
    /// Each with its offset, the most recently used first.
    kept: Mutex<VecDeque<(u64, Bytes)>>,
}

impl<F: ReadRange> Stripes<F> {
    pub fn new(file: F, size_bytes: u64, stripe_bytes: u64) -> Self {
        Self { file, size_bytes, stripe_bytes, kept: Mutex::default() }
    }

    fn stripe_at(&self, at: &Location, start: u64) -> Result<Bytes, StorageError> {
        let found = self.kept.lock().iter().find(|(offset, _)| *offset == start).map(|(_, stripe)| stripe.clone());
        let stripe = match found {
            Some(stripe) => stripe,
            None => self.file.read_range(at, start, self.stripe_bytes.min(self.size_bytes - start) as usize)?,
        };
        let mut kept = self.kept.lock();
        kept.retain(|(offset, _)| *offset != start);
        kept.push_front((start, stripe.clone()));
        kept.truncate(KEPT_STRIPES);
        Ok(stripe)
    }
}

impl<F: ReadRange> ReadRange for Stripes<F> {
    fn read_range(&self, at: &Location, offset: u64, len: usize) -> Result<Bytes, StorageError> {
        // The bytes are copied, since a slice would keep its whole stripe in memory.
        let mut bytes = BytesMut::with_capacity(len);
        while bytes.len() < len {
            let position = offset + bytes.len() as u64;
            let skipped_bytes = position % self.stripe_bytes;
            let stripe = self.stripe_at(at, position - skipped_bytes)?;
            let rest = &stripe[skipped_bytes as usize..];
            bytes.extend_from_slice(&rest[..rest.len().min(len - bytes.len())]);
        }
        Ok(bytes.freeze())
    }
}
