//! Chooses the size of one connection's slots from the frames that it has had.

use crate::channel::Slot;

/// A far larger frame that comes within this many batches of another is no exception.
const OUTLIER_GAP_BATCHES: u64 = 32;
/// Slots shrink after this many batches in a row that would fit in half of one.
const FIRST_PATIENCE_BATCHES: u64 = 64;
/// Each time that they must grow again they wait four times as long, up to this.
const MAX_PATIENCE_BATCHES: u64 = 4096;

#[derive(Default)]
pub struct SlotSize {
    bytes: usize,
    batch_count: u64,
    /// The batch count until which a far larger frame would be the second of its kind.
    outlier_gap_end: u64,
    /// The latest batches that would all fit in half a slot, and the largest of them.
    small_count: u64,
    small_peak_bytes: usize,
    has_shrunk: bool,
    regrowth_count: u32,
}

/// A slot for such a frame, with room for the spread of sizes.
pub fn roomy_bytes(frame_bytes: usize, max_frame_bytes: usize) -> usize {
    tight_bytes(frame_bytes + frame_bytes / 8, usize::MAX).min(max_frame_bytes).max(frame_bytes)
}

pub fn tight_bytes(frame_bytes: usize, max_frame_bytes: usize) -> usize {
    Slot::rounded_bytes(frame_bytes).min(max_frame_bytes).max(frame_bytes)
}

impl SlotSize {
    /// 0 until a frame has been seen.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Notes a frame that did not fit. Says whether it is so rare that it alone should get a larger slot.
    pub fn note_misfit(&mut self, frame_bytes: usize) -> bool {
        if self.bytes == 0 || frame_bytes <= 2 * self.bytes {
            return false;
        }
        std::mem::replace(&mut self.outlier_gap_end, self.batch_count + OUTLIER_GAP_BATCHES) <= self.batch_count
    }

    pub fn grow_to(&mut self, bytes: usize) {
        self.regrowth_count += u32::from(std::mem::take(&mut self.has_shrunk));
        self.resize(bytes);
    }

    /// Says whether the size has shrunk.
    pub fn note_batch(&mut self, frame_bytes: usize) -> bool {
        self.batch_count += 1;
        if roomy_bytes(frame_bytes, usize::MAX) > self.bytes / 2 {
            (self.small_count, self.small_peak_bytes) = (0, 0);
            return false;
        }
        self.small_count += 1;
        self.small_peak_bytes = self.small_peak_bytes.max(frame_bytes);
        let patience = FIRST_PATIENCE_BATCHES.saturating_mul(4u64.saturating_pow(self.regrowth_count));
        let is_due = self.small_count >= patience.min(MAX_PATIENCE_BATCHES);
        if is_due {
            self.resize(roomy_bytes(self.small_peak_bytes, usize::MAX));
            self.has_shrunk = true;
        }
        is_due
    }

    fn resize(&mut self, bytes: usize) {
        (self.bytes, self.small_count, self.small_peak_bytes) = (bytes, 0, 0);
    }
}
