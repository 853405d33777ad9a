//! Slots: sealed memfds that hold one frame at a time.
#![allow(unsafe_code)]

use std::io;
use std::ops::Range;
use std::os::fd::OwnedFd;

use memmap2::{Advice, MmapMut, MmapOptions};
use rustix::fs::{self, FallocateFlags, MemfdFlags, SealFlags};
use rustix::io::Errno;
use rustix::mm::{self, MapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};

use crate::work::HUGE_PAGE_BYTES;

/// From this size on, rounding a slot up to whole huge pages wastes little.
const HUGE_FROM_BYTES: usize = 4 * HUGE_PAGE_BYTES;
/// From linux/mman.h; the libc crate has it for glibc only.
const MADV_COLLAPSE: libc::c_int = 25;

/// A memfd's mapping. A huge page needs an aligned address on each side, which the kernel does not choose by itself.
struct AlignedMap {
    /// Reserved addresses, with the memfd mapped over `range` of them.
    reserved: MmapMut,
    range: Range<usize>,
}

impl AlignedMap {
    /// # Safety
    ///
    /// The file must be sealed against shrinking, and the caller must rely on no byte while another process writes it.
    unsafe fn new(descriptor: &OwnedFd, bytes: usize, access: ProtFlags) -> io::Result<Self> {
        let is_huge = bytes >= HUGE_FROM_BYTES;
        let slack_bytes = if is_huge { HUGE_PAGE_BYTES } else { 0 };
        let mut reserved = MmapOptions::new().len(bytes + slack_bytes).no_reserve_swap().map_anon()?;
        let start = if is_huge { reserved.as_ptr().align_offset(HUGE_PAGE_BYTES) } else { 0 };
        let range = start..start + bytes;
        let address = reserved[range.clone()].as_mut_ptr().cast();
        // SAFETY: this replaces only pages of `reserved`, which nothing borrows and which unmaps them on drop.
        unsafe { mm::mmap(address, bytes, access, MapFlags::SHARED | MapFlags::FIXED, descriptor, 0)? };
        Ok(Self { reserved, range })
    }
}

/// The daemon's side of a slot.
pub struct Slot {
    map: AlignedMap,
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
        fs::fallocate(&descriptor, FallocateFlags::empty(), 0, bytes as u64).map_err(explained)?;
        // Not against writes: torch has no read-only tensors.
        fs::fcntl_add_seals(&descriptor, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        // SAFETY: it is sealed. The trainer can write to it, but the daemon never reads a slot.
        let mut map = unsafe { AlignedMap::new(&descriptor, bytes, ProtFlags::READ | ProtFlags::WRITE)? };
        // Most systems deny shared memory huge pages, but grant them to MADV_COLLAPSE (Linux 6.1). Like populating
        // (5.14), it is only faster, so a refusal is no error.
        if bytes >= HUGE_FROM_BYTES {
            let address = map.reserved[map.range.clone()].as_mut_ptr().cast();
            // SAFETY: the range is this map's own, and collapsing keeps its contents.
            unsafe { libc::madvise(address, bytes, MADV_COLLAPSE) };
        }
        map.reserved.advise_range(Advice::PopulateWrite, map.range.start, bytes).ok();
        Ok(Self { map, descriptor: Some(descriptor) })
    }

    /// The descriptor to pass to the trainer; there the first time only.
    pub fn take_descriptor(&mut self) -> Option<OwnedFd> {
        self.descriptor.take()
    }

    /// Frees its pages at once. An idle trainer would keep them mapped until it next reads its socket.
    pub fn discard(mut self) {
        let bytes = self.bytes_mut();
        // SAFETY: the range is this map's own, and nothing borrows it after this call.
        unsafe { libc::madvise(bytes.as_mut_ptr().cast(), bytes.len(), libc::MADV_REMOVE) };
    }

    /// For writing only: the trainer may have left anything here.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.map.reserved[self.map.range.clone()]
    }
}

/// "File too large" alone would puzzle, since users know of no file here.
fn explained(error: Errno) -> io::Error {
    match getrlimit(Resource::Fsize).current {
        Some(limit_bytes) if error == Errno::FBIG => io::Error::other(format!(
            "Linux counts it as a file, and the daemon's file size limit is {limit_bytes} bytes; raise `ulimit -f`, or \
             `LimitFSIZE=` under systemd"
        )),
        _ => error.into(),
    }
}

/// A trainer's side of a slot.
pub struct SlotView(AlignedMap);

impl SlotView {
    pub fn map(descriptor: &OwnedFd) -> io::Result<Self> {
        if !fs::fcntl_get_seals(descriptor)?.contains(SealFlags::SHRINK) {
            return Err(io::Error::other("the daemon sent a slot that is not sealed"));
        }
        let bytes = fs::fstat(descriptor)?.st_size as usize;
        // SAFETY: the file cannot shrink, and the daemon writes to it only after the client has released it, which
        // the client does when the last reference to its frame is gone.
        unsafe { AlignedMap::new(descriptor, bytes, ProtFlags::READ) }.map(Self)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0.reserved[self.0.range.clone()]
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
        assert_eq!(fs::ftruncate(&descriptor, 0), Err(Errno::PERM));
        assert_eq!(fs::ftruncate(&descriptor, 1 << 30), Err(Errno::PERM));
        drop(slot);
        assert_eq!((&view.bytes()[..5], view.bytes().len()), (&b"frame"[..], 10 << 20));
    }

    #[test]
    fn a_large_slot_starts_on_a_huge_page_on_both_sides_whatever_was_mapped_before() {
        let sizes = [1, HUGE_FROM_BYTES].repeat(4).into_iter().map(Slot::rounded_bytes);
        let mut views = Vec::new();
        for (mut slot, bytes) in sizes.map(|bytes| (Slot::create(bytes).unwrap(), bytes)).collect::<Vec<_>>() {
            views.push(SlotView::map(&slot.take_descriptor().unwrap()).unwrap());
            for side in [&*slot.bytes_mut(), views[views.len() - 1].bytes()] {
                assert!(side.as_ptr().addr().is_multiple_of(HUGE_PAGE_BYTES) || bytes < HUGE_FROM_BYTES);
                assert_eq!(side.len(), bytes);
            }
        }
    }
}
