//! A part's bytes, for decoders that turn every error into text.

use std::fmt::Display;
use std::io::{self, Read, Seek, SeekFrom};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use super::error::TableError;
use crate::storage::{File, Location, Storage, StorageError};
use crate::work::Counter;
use crate::work::Progress;

/// Keeps the storage's own error, which tells a passing fault of HDFS from a damaged file, and counts progress.
#[derive(Clone)]
pub struct PartBytes {
    pub location: Location,
    file: File,
    failure: Arc<Mutex<Option<StorageError>>>,
    read_bytes: Counter,
}

impl PartBytes {
    pub fn open(storage: &Storage, location: &Location, progress: &Progress) -> Result<Self, TableError> {
        let file = storage.open(location)?;
        Ok(Self { location: location.clone(), file, failure: Arc::default(), read_bytes: progress.counter() })
    }

    pub fn size_bytes(&self) -> u64 {
        self.file.size_bytes()
    }

    pub fn read_at(&self, offset: u64, len: usize) -> io::Result<Bytes> {
        self.read_bytes.add(len as u64);
        self.file.read_at(offset, len).map_err(|error| self.keep(error))
    }

    pub fn reader_at(&self, offset: u64) -> PartReader {
        PartReader { inner: Box::new(self.file.reader_at(offset)), file_bytes: self.clone() }
    }

    /// Runs one step of a decoder. Those of Parquet and Arrow may panic on a damaged file.
    pub fn decode<T, E: Display>(&self, format: &str, step: impl FnOnce() -> Result<T, E>) -> Result<T, TableError> {
        match catch_unwind(AssertUnwindSafe(step)) {
            Ok(outcome) => outcome.map_err(|error| self.error(format, error)),
            Err(_) => Err(self.error(format, "it is damaged")),
        }
    }

    pub fn error(&self, format: &str, error: impl Display) -> TableError {
        match self.failure.lock().take() {
            Some(failure) => failure.into(),
            None => TableError::data(&self.location, format!("cannot be read as {format}: {error}")),
        }
    }

    fn keep(&self, error: StorageError) -> io::Error {
        let copy = io::Error::other(error.to_string());
        *self.failure.lock() = Some(error);
        copy
    }
}

trait ReadSeek: Read + Seek + Send {}
impl<T: Read + Seek + Send> ReadSeek for T {}

pub struct PartReader {
    inner: Box<dyn ReadSeek>,
    file_bytes: PartBytes,
}

impl Read for PartReader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let count = self
            .inner
            .read(out)
            .map_err(|error| error.downcast().map_or_else(|other| other, |error| self.file_bytes.keep(error)))?;
        self.file_bytes.read_bytes.add(count as u64);
        Ok(count)
    }
}

impl Seek for PartReader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.inner.seek(to)
    }
}
