//! Reads one file from the DataNodes.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use hdfs_native::client::FileStatus;
use hdfs_native::file::FileReader;
use parking_lot::Mutex;

use super::cluster::{Cluster, entry};
use super::failure::within;
use super::stripes::Stripes;
use super::usage::{FileSizes, FileState};
use crate::storage::file::ReadRange;
use crate::storage::{DirEntry, File, Location, StorageError};

/// Each piece has a deadline of its own, so a large read on a slow network is not taken for a dead one.
const PIECE_BYTES: usize = 8 << 20;
/// A silent DataNode costs up to three timeouts (two pooled connections and a new one), and the next needs time too.
const TIMEOUTS_PER_PIECE: u32 = 4;

struct HdfsFile {
    cluster: Arc<Cluster>,
    path: String,
    opened_as: DirEntry,
    reader: Mutex<Arc<FileReader>>,
}

impl Cluster {
    pub fn open(self: Arc<Self>, at: &Location, path: &str) -> Result<File, StorageError> {
        let status = self.status(at, path)?;
        let entry = entry(at.clone(), &status);
        if entry.is_dir {
            return Err(StorageError::WrongKind { at: at.clone(), expected: "a file", found: "a folder" });
        }
        let state = self.file_state(at, path, &status)?;
        if state == FileState::OpenForWriting {
            return Err(StorageError::OpenForWriting { at: at.clone() });
        }
        let reader = Mutex::new(self.locate_blocks(&entry, path)?);
        let size_bytes = entry.size_bytes;
        let file = HdfsFile { cluster: self, path: path.to_owned(), opened_as: entry, reader };
        Ok(match state {
            FileState::Striped { stripe_bytes } => {
                File::new(at.clone(), size_bytes, Stripes::new(file, size_bytes, stripe_bytes))
            }
            _ => File::new(at.clone(), size_bytes, file),
        })
    }

    fn file_state(&self, at: &Location, path: &str, status: &FileStatus) -> Result<FileState, StorageError> {
        let sizes = FileSizes {
            listed_bytes: status.length as u64,
            block_bytes: status.blocksize.unwrap_or_default(),
            replication: status.replication.unwrap_or(1).max(1).into(),
        };
        if !sizes.needs_usage() {
            return Ok(FileState::Closed);
        }
        let summary = self.call(at, path, |client, path, _| async move { client.get_content_summary(&path).await })?;
        if summary.length != sizes.listed_bytes {
            return Err(StorageError::Changed { at: at.clone() });
        }
        Ok(sizes.state(summary.space_consumed))
    }

    fn locate_blocks(&self, entry: &DirEntry, path: &str) -> Result<Arc<FileReader>, StorageError> {
        let at = &entry.location;
        let reader = self.call(at, path, |client, path, _| async move { client.read(&path).await })?;
        // Ranges are checked against the entry's size, and the library panics on one that passes its own.
        if reader.file_length() as u64 == entry.size_bytes {
            Ok(Arc::new(reader))
        } else if self.stat(at, path)? == *entry {
            // The listed size has what an open block held when it was reopened or synced. The reader's has none of it.
            Err(StorageError::OpenForWriting { at: at.clone() })
        } else {
            Err(StorageError::Changed { at: at.clone() })
        }
    }
}

impl HdfsFile {
    fn read_piece(&self, at: &Location, offset: usize, len: usize) -> Result<Bytes, StorageError> {
        match self.try_piece(at, offset, len) {
            Err(error) if error.is_transient() => {
                self.reopen(at)?;
                self.try_piece(at, offset, len)
            }
            result => result,
        }
    }

    fn try_piece(&self, at: &Location, offset: usize, len: usize) -> Result<Bytes, StorageError> {
        let reader = self.reader.lock().clone();
        let limit = self.cluster.timeout().saturating_mul(TIMEOUTS_PER_PIECE);
        let result = match within(limit, async move { reader.read_range(offset, len).await }) {
            Ok(bytes) if bytes.len() == len => Ok(bytes),
            Ok(_) => Err(StorageError::Changed { at: at.clone() }),
            Err(failure) => Err(failure.at(at)),
        };
        self.cluster.count(|counters| match &result {
            Ok(_) => {
                counters.reads += 1;
                counters.read_bytes += len as u64;
            }
            Err(_) => counters.errors += 1,
        });
        result
    }

    /// A reader never forgives a DataNode, and never renews its block locations or their tokens. A new one does.
    fn reopen(&self, at: &Location) -> Result<(), StorageError> {
        let reader = self.cluster.locate_blocks(&self.opened_as, &self.path)?;
        // Checked second, so that the blocks just located cannot be those of a file that took this one's name.
        if self.cluster.stat(at, &self.path)? != self.opened_as {
            return Err(StorageError::Changed { at: at.clone() });
        }
        *self.reader.lock() = reader;
        Ok(())
    }
}

impl ReadRange for HdfsFile {
    fn read_range(&self, at: &Location, offset: u64, len: usize) -> Result<Bytes, StorageError> {
        let offset = offset as usize;
        if (1..=PIECE_BYTES).contains(&len) {
            return self.read_piece(at, offset, len);
        }
        let mut bytes = BytesMut::with_capacity(len);
        while bytes.len() < len {
            let piece_len = (len - bytes.len()).min(PIECE_BYTES);
            bytes.extend_from_slice(&self.read_piece(at, offset + bytes.len(), piece_len)?);
        }
        Ok(bytes.freeze())
    }
}
