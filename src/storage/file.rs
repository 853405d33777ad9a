//! An open file, read by ranges or as a stream.

use std::io::{self, BufRead, Read, Seek, SeekFrom};
use std::sync::Arc;

use bytes::{Buf, Bytes};

use super::{Location, StorageError};

/// A reader's first request is small, for those who want only a header. Later ones grow, since each costs a round trip.
const FIRST_FILL_BYTES: usize = 16 << 10;
const LARGEST_FILL_BYTES: usize = 4 << 20;

pub(super) trait ReadRange: Send + Sync {
    /// Exactly `len` bytes, which lay inside the file when it was opened.
    fn read_range(&self, at: &Location, offset: u64, len: usize) -> Result<Bytes, StorageError>;
}

/// An open file, which any number of threads may read at once.
#[derive(Clone)]
pub struct File {
    location: Arc<Location>,
    size_bytes: u64,
    source: Arc<dyn ReadRange>,
}

impl File {
    pub(super) fn new(location: Location, size_bytes: u64, source: impl ReadRange + 'static) -> Self {
        Self { location: Arc::new(location), size_bytes, source: Arc::new(source) }
    }

    pub fn size_bytes(&self) -> u64 {
        self.size_bytes
    }

    /// Exactly `len` bytes from `offset`. A range that passes the end of the file is an error.
    pub fn read_at(&self, offset: u64, len: usize) -> Result<Bytes, StorageError> {
        if offset.checked_add(len as u64).is_none_or(|end| end > self.size_bytes) {
            let at = Location::clone(&self.location);
            return Err(StorageError::PastEnd { at, offset, len, size_bytes: self.size_bytes });
        }
        self.source.read_range(&self.location, offset, len)
    }

    /// A buffered reader. Its errors wrap a [`StorageError`], which `io::Error::downcast` gives back.
    pub fn reader_at(&self, offset: u64) -> Reader {
        Reader { file: self.clone(), position: offset, buffer: Bytes::new(), fill_bytes: FIRST_FILL_BYTES }
    }
}

pub struct Reader {
    file: File,
    position: u64,
    /// The bytes from `position` on that have been fetched.
    buffer: Bytes,
    fill_bytes: usize,
}

impl BufRead for Reader {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.buffer.is_empty() && self.position < self.file.size_bytes {
            let len = (self.file.size_bytes - self.position).min(self.fill_bytes as u64) as usize;
            self.buffer = self.file.read_at(self.position, len).map_err(io::Error::other)?;
            self.fill_bytes = (self.fill_bytes * 4).min(LARGEST_FILL_BYTES);
        }
        Ok(&self.buffer)
    }

    fn consume(&mut self, amount: usize) {
        self.buffer.advance(amount);
        self.position += amount as u64;
    }
}

impl Read for Reader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(out)?;
        self.consume(count);
        Ok(count)
    }
}

impl Seek for Reader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let target = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::End(delta) => self.file.size_bytes.checked_add_signed(delta),
            SeekFrom::Current(delta) => self.position.checked_add_signed(delta),
        }
        .ok_or_else(|| io::Error::new(io::ErrorKind::InvalidInput, "seek to before the start of the file"))?;
        match target.checked_sub(self.position) {
            Some(ahead) if ahead <= self.buffer.len() as u64 => self.consume(ahead as usize),
            _ => *self = self.file.reader_at(target),
        }
        Ok(target)
    }
}
