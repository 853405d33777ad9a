//! Memory maps behind safe types: all of this module's `unsafe`.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;

use bytemuck::Pod;
use memmap2::{Advice, Mmap, MmapMut};

/// A finished file of the cache, mapped read-only.
#[derive(Debug)]
pub struct Mapped(Mmap);

impl Mapped {
    pub fn new(file: &File) -> io::Result<Self> {
        // SAFETY: the cache's files have no write permission and are never written again once mapped. Evicting or
        // rebuilding one unlinks it, which leaves a mapping as it was. Their bytes are only viewed as plain numbers.
        let map = unsafe { Mmap::map(file) }?;
        // Sampling is bound by TLB misses. A kernel without huge pages refuses the advice, and all still works.
        let _ = map.advise(Advice::HugePage);
        Ok(Self(map))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// The file's whole values. A mapping starts on a page, so it is aligned for any number.
    pub fn values<T: Pod>(&self) -> &[T] {
        bytemuck::cast_slice(&self.0[..self.0.len() - self.0.len() % size_of::<T>()])
    }

    /// Whether reading the byte at `offset` would need no I/O.
    pub fn is_in_memory(&self, offset: usize) -> bool {
        let Some(page) = self.0.get(offset - offset % rustix::param::page_size()) else { return true };
        let mut flags = 0u8;
        // SAFETY: `page` is the start of a page of this mapping, and one page needs one byte of output.
        let status = unsafe { libc::mincore(std::ptr::from_ref(page).cast_mut().cast(), 1, &raw mut flags) };
        status != 0 || flags & 1 == 1
    }

    /// Reads these bytes from disk. False if the disk fails, where touching them would raise SIGBUS.
    pub fn load(&self, offset: usize, len: usize) -> bool {
        // Other errors mean only that the kernel is too old for this advice, or is short of memory.
        let is_fault = |error: io::Error| matches!(error.raw_os_error(), Some(libc::EFAULT | libc::EHWPOISON));
        !self.0.advise_range(Advice::PopulateRead, offset, len).is_err_and(is_fault)
    }

    /// Starts reading these bytes from disk, and does not wait for them.
    pub fn read_ahead(&self, offset: usize, len: usize) {
        // Linux reads no more than the device's read-ahead window for one call, by default 128 KiB.
        const WINDOW_BYTES: usize = 128 << 10;
        let end = (offset + len).min(self.0.len());
        for start in (offset..end).step_by(WINDOW_BYTES) {
            // Only advice: without it the pages are read when they are touched.
            let _ = self.0.advise_range(Advice::WillNeed, start, WINDOW_BYTES.min(end - start));
        }
    }
}

/// Zeroed memory, on huge pages where the kernel has them: a large table of ids is bound by TLB misses.
pub fn heap_memory(bytes: usize) -> io::Result<MmapMut> {
    let memory = MmapMut::map_anon(bytes)?;
    let _ = memory.advise(Advice::HugePage);
    Ok(memory)
}

/// Zeroed memory that the kernel may page out to a nameless file in `folder`, so that it does not count as heap.
pub fn spill_memory(folder: &std::path::Path, bytes: usize) -> io::Result<MmapMut> {
    let file = tempfile::tempfile_in(folder)?;
    // Reserving the blocks now makes a full disk an error here, and not a SIGBUS at some later write.
    rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::empty(), 0, bytes as u64)?;
    // SAFETY: the file has no name and its only descriptor closes on return, so nothing else can reach it.
    unsafe { MmapMut::map_mut(&file) }
}
