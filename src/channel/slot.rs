//! Slots: sealed memfds that hold one frame at a time.
#![allow(unsafe_code)]

use std::io;
use std::ops::Range;
use std::os::fd::OwnedFd;

use memmap2::{Advice, Mmap, MmapMut, MmapOptions};
use rustix::fs::{self, FallocateFlags, MemfdFlags, SealFlags};
use rustix::mm::{self, MapFlags, ProtFlags};

const HUGE_PAGE_BYTES: usize = 2 << 20;
/// From this size on, rounding a slot up to whole huge pages wastes little.
const HUGE_FROM_BYTES: usize = 4 * HUGE_PAGE_BYTES;
/// From linux/mman.h; the libc crate has it for glibc only.
const MADV_COLLAPSE: libc::c_int = 25;

/// The daemon's side of a slot.
pub struct Slot {
    /// Reserved addresses, with the memfd mapped over `range` of them.
    map: MmapMut,
    range: Range<usize>,
    descriptor: Option<OwnedFd>,
}

impl Slot {
    /// The size of slot to ask for so that it holds `bytes`.
    pub fn rounded_bytes(bytes: usize) -> usize {
        bytes.max(1).next_multiple_of(if bytes >= HUGE_FROM_BYTES { HUGE_PAGE_BYTES } else { 64 << 10 })
    }

    /// Makes a slot with all its pages present, so that writing a frame neither faults nor runs out of memory.
    pub fn create(bytes: usize) -> io::Result<Self> {
        let descriptor = fs::memfd_create("graphfeed-slot", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        fs::fallocate(&descriptor, FallocateFlags::empty(), 0, bytes as u64)?;
        // Not against writes: torch has no read-only tensors.
        fs::fcntl_add_seals(&descriptor, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        // A huge page needs an aligned address, which the kernel does not choose for a memfd by itself.
        let is_huge = bytes >= HUGE_FROM_BYTES;
        let slack_bytes = if is_huge { HUGE_PAGE_BYTES } else { 0 };
        let mut map = MmapOptions::new().len(bytes + slack_bytes).no_reserve_swap().map_anon()?;
        let start = if is_huge { map.as_ptr().align_offset(HUGE_PAGE_BYTES) } else { 0 };
        let range = start..start + bytes;
        let address = map[range.clone()].as_mut_ptr().cast();
        let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED | MapFlags::FIXED);
        // SAFETY: this replaces only pages of `map`, which nothing borrows and which unmaps them when it is dropped.
        // The seals keep the file from shrinking under them. The trainer can write to it, but the daemon never reads
        // a slot, so such writes reach no value that the daemon relies on.
        unsafe { mm::mmap(address, bytes, access, flags, &descriptor, 0)? };
        // Most systems deny shared memory huge pages, but grant them to MADV_COLLAPSE (Linux 6.1). Like populating
        // (5.14), it is only faster, so a refusal is no error.
        if is_huge {
            // SAFETY: the range is this map's own, and collapsing keeps its contents.
            unsafe { libc::madvise(address, bytes, MADV_COLLAPSE) };
        }
        map.advise_range(Advice::PopulateWrite, start, bytes).ok();
        Ok(Self { map, range, descriptor: Some(descriptor) })
    }

    /// The descriptor to pass to the trainer; there the first time only.
    pub fn take_descriptor(&mut self) -> Option<OwnedFd> {
        self.descriptor.take()
    }

    /// For writing only: the trainer may have left anything here.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.map[self.range.clone()]
    }
}

/// A trainer's side of a slot.
pub struct SlotView(Mmap);

impl SlotView {
    pub fn map(descriptor: &OwnedFd) -> io::Result<Self> {
        if !fs::fcntl_get_seals(descriptor)?.contains(SealFlags::SHRINK) {
            return Err(io::Error::other("the daemon sent a slot that is not sealed"));
        }
        // SAFETY: the file cannot shrink, and the daemon writes to it only after the client has released it, which
        // the client does when the last reference to its frame is gone.
        unsafe { Mmap::map(descriptor) }.map(Self)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trainer_sees_the_frame_and_cannot_resize_the_slot() {
        let mut slot = Slot::create(Slot::rounded_bytes(9 << 20)).unwrap();
        let descriptor = slot.take_descriptor().unwrap();
        let view = SlotView::map(&descriptor).unwrap();
        slot.bytes_mut()[..5].copy_from_slice(b"frame");
        assert_eq!(fs::ftruncate(&descriptor, 0), Err(rustix::io::Errno::PERM));
        assert_eq!(fs::ftruncate(&descriptor, 1 << 30), Err(rustix::io::Errno::PERM));
        drop(slot);
        assert_eq!((&view.bytes()[..5], view.bytes().len()), (&b"frame"[..], 10 << 20));
    }

    #[test]
    fn a_large_slot_starts_on_a_huge_page_whatever_was_mapped_before() {
        let sizes = [1, HUGE_FROM_BYTES].repeat(4).into_iter().map(Slot::rounded_bytes);
        for (mut slot, bytes) in sizes.map(|bytes| (Slot::create(bytes).unwrap(), bytes)).collect::<Vec<_>>() {
            let is_aligned = slot.bytes_mut().as_ptr().addr().is_multiple_of(HUGE_PAGE_BYTES);
            assert!(is_aligned || bytes < HUGE_FROM_BYTES);
            assert_eq!(slot.bytes_mut().len(), bytes);
        }
    }
}
