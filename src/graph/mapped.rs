//! Memory maps behind safe types.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use bytemuck::Pod;
use memmap2::{Advice, Mmap, MmapMut};

use super::faults::GuardedMap;
use super::paging::{PagedMap, PagingGuard, ReadOrder};
pub use crate::work::spill_memory;

/// The size of the widest number in an array.
const MAX_VALUE_BYTES: usize = 8;

/// A finished file of the cache, or a part of one, mapped read-only.
#[derive(Clone, Debug)]
pub struct Mapped {
    /// Within `whole`. It is kept apart so that reading a value takes no detour.
    bytes: NonNull<[u8]>,
    whole: Arc<PagedMap>,
}

// SAFETY: `bytes` stands for a shared slice of `whole`, which is both `Send` and `Sync`.
unsafe impl Send for Mapped {}
// SAFETY: as above.
unsafe impl Sync for Mapped {}

impl Mapped {
    pub fn new(file: &File) -> io::Result<Self> {
        // SAFETY: the cache's files have no write permission, and graphfeed never writes to one that is mapped.
        // Evicting or rebuilding one unlinks it, which leaves a mapping as it was. If another program damages one, the
        // guard keeps it readable, its bytes are only viewed as plain numbers, and what was made of them is dropped.
        let map = unsafe { Mmap::map(file) }?;
        let whole = PagedMap::new(GuardedMap::new(map)?);
        Ok(Self { bytes: NonNull::from(&whole.guarded.map[..]), whole })
    }

    /// It shares this mapping. None if there are no such bytes, or they are not aligned for every number.
    pub fn part(&self, offset: usize, len: usize) -> Option<Self> {
        let bytes = self.bytes().get(offset..)?.get(..len)?;
        offset.is_multiple_of(MAX_VALUE_BYTES).then(|| Self { bytes: bytes.into(), whole: self.whole.clone() })
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: it was taken from the mapping, which `whole` keeps in place.
        unsafe { self.bytes.as_ref() }
    }

    /// Its whole values.
    pub fn values<T: Pod>(&self) -> &[T] {
        let bytes = self.bytes();
        bytemuck::cast_slice(&bytes[..bytes.len() - bytes.len() % size_of::<T>()])
    }

    /// Whether some part of the file could not be read, so that all of it now reads as zeros.
    pub fn has_faulted(&self) -> bool {
        self.whole.guarded.has_faulted()
    }

    /// Whether reading the byte at `offset` would need no I/O.
    pub fn is_in_memory(&self, offset: usize) -> bool {
        let offset = self.offset_in_file(offset);
        let Some(page) = self.file().get(offset - offset % rustix::param::page_size()) else { return true };
        let mut flags = 0u8;
        // SAFETY: `page` is the start of a page of this mapping, and one page needs one byte of output.
        let status = unsafe { libc::mincore(std::ptr::from_ref(page).cast_mut().cast(), 1, &raw mut flags) };
        status != 0 || flags & 1 == 1
    }

    /// Reads these bytes from disk. False if the disk fails, or the file has been cut short.
    pub fn load(&self, offset: usize, len: usize) -> bool {
        let _paging = self.whole.read(ReadOrder::Sequential);
        // Other errors mean only that the kernel is too old for this advice, or is short of memory.
        let is_fault = |error: io::Error| matches!(error.raw_os_error(), Some(libc::EFAULT | libc::EHWPOISON));
        !self.file().advise_range(Advice::PopulateRead, self.offset_in_file(offset), len).is_err_and(is_fault)
    }

    /// Starts reading these ascending ranges of bytes, and waits for none. Keep the result until they have been used.
    pub fn read_ranges_ahead(&self, ranges: &[Range<usize>]) -> PagingGuard {
        // Ranges less than a page apart share a request.
        let page_bytes = rustix::param::page_size();
        for run in ranges.chunk_by(|left, right| right.start <= left.end + page_bytes) {
            self.read_ahead(run[0].start..run[run.len() - 1].end);
        }
        self.whole.read(ReadOrder::Scattered)
    }

    fn read_ahead(&self, bytes: Range<usize>) {
        // Linux reads no more than the device's read-ahead window for one call, by default 128 KiB.
        const WINDOW_BYTES: usize = 128 << 10;
        let end = bytes.end.min(self.bytes.len());
        for start in (bytes.start..end).step_by(WINDOW_BYTES) {
            // Only advice: without it the pages are read when they are touched.
            let len = WINDOW_BYTES.min(end - start);
            let _ = self.file().advise_range(Advice::WillNeed, self.offset_in_file(start), len);
        }
    }

    fn file(&self) -> &Mmap {
        &self.whole.guarded.map
    }

    fn offset_in_file(&self, offset: usize) -> usize {
        (self.bytes.addr().get() - self.file().as_ptr().addr()).saturating_add(offset)
    }
}

/// Zeroed memory, on huge pages where the kernel has them: a large table of ids is bound by TLB misses.
pub fn heap_memory(bytes: usize) -> io::Result<MmapMut> {
    let memory = MmapMut::map_anon(bytes)?;
    let _ = memory.advise(Advice::HugePage);
    Ok(memory)
}
