//! Bytes from local disk and HDFS, behind one small interface.
//!
//! Every call blocks, and every wait for HDFS has a deadline. HDFS runs on a tokio runtime of its own, so any thread
//! may call.

mod entry;
mod error;
mod file;
mod hdfs;
mod lease;
mod local;
mod location;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use entry::DirEntry;
pub use error::StorageError;
pub use file::File;
pub use hdfs::{HdfsCounters, HdfsSettings};
use location::Place;
pub use location::{Location, LocationError};

/// Reads files and folders wherever they are. Clones share their HDFS connections and counters.
#[derive(Clone, Default)]
pub struct Storage {
    hdfs: Arc<hdfs::Hdfs>,
}

impl Storage {
    /// Connects to nothing yet: a cluster is first contacted when a location on it is used.
    pub fn new(hdfs: HdfsSettings) -> Self {
        Self { hdfs: Arc::new(hdfs::Hdfs::new(hdfs)) }
    }

    /// What is at `at`, or `None` if nothing is.
    pub fn stat(&self, at: &Location) -> Result<Option<DirEntry>, StorageError> {
        let entry = match at.place() {
            Place::Local(path) => local::stat(at, path),
            Place::Hdfs { cluster, path } => self.hdfs.cluster(cluster).stat(at, path),
        };
        match entry {
            Err(error) if error.is_not_found() => Ok(None),
            entry => entry.map(Some),
        }
    }

    /// The entries of a folder, in the byte order of their names.
    pub fn list(&self, folder: &Location) -> Result<Vec<DirEntry>, StorageError> {
        let mut entries = match folder.place() {
            Place::Local(path) => local::list(folder, path),
            Place::Hdfs { cluster, path } => self.hdfs.cluster(cluster).list(folder, path),
        }?;
        entries.sort_unstable_by(|a, b| a.location.cmp(&b.location));
        Ok(entries)
    }

    /// A whole file, unless it is larger than `limit_bytes`.
    pub fn read(&self, file: &Location, limit_bytes: u64) -> Result<Vec<u8>, StorageError> {
        let opened = self.open(file)?;
        let size_bytes = opened.size_bytes();
        if size_bytes > limit_bytes {
            return Err(StorageError::TooLarge { at: file.clone(), size_bytes, limit_bytes });
        }
        Ok(opened.read_at(0, size_bytes as usize)?.into())
    }

    /// Fails if a local file is known to be open for writing. On HDFS, opening it does.
    pub fn check_closed(&self, file: &Location) -> Result<(), StorageError> {
        match file.local_path() {
            Some(path) if lease::is_open_for_writing(path) => Err(StorageError::OpenForWriting { at: file.clone() }),
            _ => Ok(()),
        }
    }

    pub fn open(&self, file: &Location) -> Result<File, StorageError> {
        match file.place() {
            Place::Local(path) => local::open(file, path),
            Place::Hdfs { cluster, path } => self.hdfs.cluster(cluster).open(file, path),
        }
    }

    pub fn hdfs_counters(&self) -> HdfsCounters {
        self.hdfs.counters()
    }
}
