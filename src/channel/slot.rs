//! Slots: sealed memfds that hold one frame at a time.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::OwnedFd;

use memmap2::{Advice, Mmap, MmapMut, MmapOptions};
use rustix::fs::{self, FallocateFlags, MemfdFlags, SealFlags};

const HUGE_PAGE_BYTES: usize = 2 << 20;
/// From linux/mman.h; the libc crate has it for glibc only.
const MADV_COLLAPSE: libc::c_int = 25;

/// The daemon's side of a slot.
pub struct Slot {
    map: MmapMut,
    descriptor: Option<OwnedFd>,
}

impl Slot {
    /// The size of slot to ask for so that it holds `bytes`: whole huge pages, once that wastes little.
    pub fn rounded_bytes(bytes: usize) -> usize {
        bytes.max(1).next_multiple_of(if bytes >= 4 * HUGE_PAGE_BYTES { HUGE_PAGE_BYTES } else { 64 << 10 })
    }

    /// Makes a slot with all its pages present, so that writing a frame neither faults nor runs out of memory.
    pub fn create(bytes: usize) -> io::Result<Self> {
        let descriptor = fs::memfd_create("graphfeed-slot", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        fs::fallocate(&descriptor, FallocateFlags::empty(), 0, bytes as u64)?;
        // Not against writes: torch has no read-only tensors.
        fs::fcntl_add_seals(&descriptor, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        // SAFETY: the seals keep the file from shrinking under the map. The trainer can write to it, but the daemon
        // never reads a slot, so such writes reach no value that the daemon relies on.
        let mut map = unsafe { MmapOptions::new().len(bytes).map_mut(&descriptor)? };
        // Most systems deny shared memory huge pages, but grant them to MADV_COLLAPSE (Linux 6.1). Like populating
        // (5.14), it is only faster, so a refusal is no error.
        if bytes >= HUGE_PAGE_BYTES {
            // SAFETY: the range is this map's own, and collapsing keeps its contents.
            unsafe { libc::madvise(map.as_mut_ptr().cast(), bytes, MADV_COLLAPSE) };
        }
        map.advise(Advice::PopulateWrite).ok();
        Ok(Self { map, descriptor: Some(descriptor) })
    }

    /// The descriptor to pass to the trainer; there the first time only.
    pub fn take_descriptor(&mut self) -> Option<OwnedFd> {
        self.descriptor.take()
    }

    /// For writing only: the trainer may have left anything here.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.map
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
}
