//! Passes on the daemon's warnings, each once for a loader.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

/// More than the daemon keeps for a run, and sends again on each new connection.
const MAX_REMEMBERED: usize = 4096;

/// Its clones share what has been shown.
#[derive(Clone, Default)]
pub(super) struct Warnings(Arc<Mutex<VecDeque<u64>>>);

impl Warnings {
    pub fn show(&self, message: &str) {
        let (mut shown, hash) = (self.0.lock(), xxh3_64(message.as_bytes()));
        if !shown.contains(&hash) {
            shown.truncate(MAX_REMEMBERED - 1);
            shown.push_front(hash);
            tracing::warn!("{message}");
        }
    }
}
