//! Memory in nameless files, which the kernel may page out, so that it does not count as heap.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use bytes::Bytes;
use memmap2::{Mmap, MmapMut};

/// Zeroed memory in `folder`.
pub fn spill_memory(folder: &Path, bytes: usize) -> io::Result<MmapMut> {
    let file = tempfile::tempfile_in(folder)?;
    // Reserving the blocks now makes a full disk an error here, and not a SIGBUS at some later write.
    rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::empty(), 0, bytes as u64)?;
    // SAFETY: the file has no name and its only descriptor closes on return, so nothing else can reach it.
    unsafe { MmapMut::map_mut(&file) }
}

/// Collects bytes on the heap, or in `folder` if there are many. It grows only by what is written, so a length that a
/// damaged file states costs nothing.
pub struct ScratchWriter<'a> {
    folder: &'a Path,
    max_heap_bytes: usize,
    /// What comes after the contents of `file`.
    tail: Vec<u8>,
    file: Option<File>,
    size_bytes: usize,
}

impl<'a> ScratchWriter<'a> {
    pub fn new(folder: &'a Path, max_heap_bytes: usize) -> Self {
        Self { folder, max_heap_bytes, tail: Vec::new(), file: None, size_bytes: 0 }
    }

    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    /// Adds zeros until the size suits a number of any width.
    pub fn align(&mut self) -> io::Result<()> {
        const PADDING: [u8; 16] = [0; 16];
        self.write_all(&PADDING[..self.size_bytes.next_multiple_of(PADDING.len()) - self.size_bytes])
    }

    pub fn finish(self) -> io::Result<Bytes> {
        let Some(mut file) = self.file else { return Ok(self.tail.into()) };
        file.write_all(&self.tail)?;
        // SAFETY: the file has no name and its only descriptor closes on return, so nothing else can reach it.
        Ok(Bytes::from_owner(unsafe { Mmap::map(&file) }?))
    }
}

impl Write for ScratchWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.tail.len() + bytes.len() <= self.max_heap_bytes {
            self.tail.extend_from_slice(bytes);
        } else {
            let file = match &mut self.file {
                Some(file) => file,
                none => none.insert(tempfile::tempfile_in(self.folder)?),
            };
            file.write_all(&self.tail)?;
            file.write_all(bytes)?;
            self.tail.clear();
        }
        self.size_bytes += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bytes_are_the_same_wherever_they_are_kept() {
        let folder = tempfile::tempdir().unwrap();
        let bytes: Vec<u8> = (0..=250).collect();
        for max_heap_bytes in [0, 5, 100, 251, 1000] {
            let mut writer = ScratchWriter::new(folder.path(), max_heap_bytes);
            bytes.chunks(7).for_each(|chunk| writer.write_all(chunk).unwrap());
            writer.align().unwrap();
            assert_eq!(writer.finish().unwrap(), [&bytes[..], &[0; 5]].concat());
        }
    }
}
