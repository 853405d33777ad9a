//! A part's bytes, for decoders that turn every error into text.

use std::fmt::Display;
use std::io::{self, BufRead, Read, Seek, SeekFrom, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;

use arrow_schema::ArrowError;
use bytes::Bytes;
use memmap2::MmapMut;
use parking_lot::Mutex;

use super::error::TableError;
use crate::storage::{File, Location, Storage, StorageError};
use crate::text::{printable, write_advice};
use crate::work::{Counter, Progress, ScratchWriter, spill_memory};

/// How much to copy to scratch memory at a time.
pub const COPY_BYTES: usize = 256 << 10;

/// Keeps the storage's own error, which tells a passing fault of HDFS from a damaged file, and counts progress.
#[derive(Clone)]
pub struct PartBytes {
    pub location: Location,
    file: File,
    failure: Arc<Mutex<Option<TableError>>>,
    read_bytes: Counter,
    scratch_folder: Arc<Path>,
}

impl PartBytes {
    pub fn open(storage: &Storage, location: &Location, progress: &Progress) -> Result<Self, TableError> {
        let file = storage.open(location)?;
        Ok(Self {
            location: location.clone(),
            file,
            failure: Arc::default(),
            read_bytes: progress.counter(),
            scratch_folder: std::env::temp_dir().into(),
        })
    }

    /// Says where decoders put what is too large for the heap, in place of the system's temporary folder.
    pub fn with_scratch_folder(self, folder: &Path) -> Self {
        Self { scratch_folder: folder.into(), ..self }
    }

    pub fn scratch_writer(&self, max_heap_bytes: usize) -> ScratchWriter<'_> {
        ScratchWriter::new(&self.scratch_folder, max_heap_bytes)
    }

    pub fn scratch_memory(&self, size_bytes: usize) -> io::Result<MmapMut> {
        spill_memory(&self.scratch_folder, size_bytes).map_err(|error| self.scratch_error(error))
    }

    /// Unlike `io::copy`, it tells a fault of the scratch folder from one of the source.
    pub fn copy_to_scratch(&self, mut source: impl BufRead, scratch: &mut ScratchWriter) -> io::Result<()> {
        while let chunk @ [_, ..] = source.fill_buf()? {
            let len = chunk.len();
            scratch.write_all(chunk).map_err(|error| self.scratch_error(error))?;
            source.consume(len);
        }
        Ok(())
    }

    /// Keeps a scratch writer's error, so that the file is not called damaged for it.
    pub fn scratch_error(&self, error: io::Error) -> io::Error {
        let (folder, advice) = (self.scratch_folder.display(), write_advice(&error));
        self.keep(TableError::data(&self.location, format!("cannot be unpacked in {folder}: {error}; {advice}")))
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

    /// [`Self::decode`] for a binary format, whose every fault has the same remedy.
    pub fn decode_binary<T>(
        &self,
        format: &str,
        step: impl FnOnce() -> Result<T, ArrowError>,
    ) -> Result<T, TableError> {
        let outcome = catch_unwind(AssertUnwindSafe(step)).map_err(|_| "it is damaged".to_owned());
        outcome
            .and_then(|outcome| outcome.map_err(without_kind))
            .map_err(|problem| self.error(format, format!("{problem}; copy or write the file again")))
    }

    /// The items that `step` gives, up to its first error. [`Self::decode`] gets that error back as it was.
    pub fn decode_each<T, F: FnMut() -> Result<Option<T>, ArrowError>>(
        self,
        format: &'static str,
        mut step: F,
    ) -> impl Iterator<Item = Result<T, ArrowError>> {
        let mut has_failed = false;
        std::iter::from_fn(move || {
            if has_failed {
                return None;
            }
            let outcome = self.decode_binary(format, &mut step);
            has_failed = outcome.is_err();
            outcome.map_err(|error| self.keep(error).into()).transpose()
        })
    }

    pub fn error(&self, format: &str, error: impl Display) -> TableError {
        match self.failure.lock().take() {
            Some(failure) => failure,
            None => TableError::data(&self.location, printable(&format!("cannot be read as {format}: {error}"))),
        }
    }

    fn keep(&self, error: impl Into<TableError>) -> io::Error {
        let error = error.into();
        let copy = io::Error::other(error.to_string());
        *self.failure.lock() = Some(error);
        copy
    }
}

fn without_kind(error: ArrowError) -> String {
    match error {
        ArrowError::IpcError(problem) | ArrowError::IoError(problem, _) => problem,
        ArrowError::ParquetError(problem) => problem.trim_start_matches("Parquet error: ").to_owned(),
        other => other.to_string(),
    }
}

#[cfg(test)]
impl PartBytes {
    /// Saves the bytes as `part` in the folder.
    pub fn saved(folder: &Path, bytes: &[u8], progress: &Progress) -> Self {
        let path = folder.join("part");
        std::fs::write(&path, bytes).unwrap();
        let location = Location::parse(path.to_str().unwrap()).unwrap();
        Self::open(&Storage::default(), &location, progress).unwrap().with_scratch_folder(folder)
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
        let count = self.inner.read(out).map_err(|error| {
            error.downcast::<StorageError>().map_or_else(|other| other, |error| self.file_bytes.keep(error))
        })?;
        self.file_bytes.read_bytes.add(count as u64);
        Ok(count)
    }
}

impl Seek for PartReader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.inner.seek(to)
    }
}
