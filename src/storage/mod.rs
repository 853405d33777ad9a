//! Bytes from local disk, HDFS and S3, behind one small interface.
//!
//! Every call blocks, and every wait for a remote store has a deadline. Those run on a tokio runtime of their own, so
//! any thread may call.

mod entry;
mod error;
mod file;
mod hdfs;
mod lease;
mod local;
mod location;
mod runtime;
mod s3;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use entry::DirEntry;
pub use error::StorageError;
pub use file::File;
pub use hdfs::{HdfsCounters, HdfsSettings};
use location::Place;
pub use location::{Location, LocationError, without_secrets};
pub use s3::S3Counters;

/// Reads files and folders wherever they are. Clones share their connections and counters.
#[derive(Clone, Default)]
pub struct Storage {
    hdfs: Arc<hdfs::Hdfs>,
    s3: Arc<s3::S3>,
}

impl Storage {
    /// Connects to nothing yet: a cluster or bucket is first contacted when a location on it is used.
    pub fn new(hdfs: HdfsSettings) -> Self {
        Self { hdfs: Arc::new(hdfs::Hdfs::new(hdfs)), s3: Arc::default() }
    }

    /// What is at `at`, or `None` if nothing is.
    pub fn stat(&self, at: &Location) -> Result<Option<DirEntry>, StorageError> {
        let entry = match at.place() {
            Place::Local(path) => local::stat(at, path),
            Place::Hdfs { cluster, path } => self.hdfs.cluster(cluster).stat(at, path),
            Place::S3 { bucket, key } => self.s3.bucket(bucket).stat(at, key),
        };
        match entry {
            Err(error) if error.is_not_found() => Ok(None),
            entry => entry.map(Some),
        }
    }

    /// The entries of a folder, in the byte order of their names.
    pub fn list(&self, folder: &Location) -> Result<Vec<DirEntry>, StorageError> {
        let entries = match folder.place() {
            Place::Local(path) => local::list(folder, path),
            Place::Hdfs { cluster, path } => self.hdfs.cluster(cluster).list(folder, path),
            Place::S3 { bucket, key } => self.s3.bucket(bucket).list(folder, key),
        }?;
        Ok(in_name_order(entries))
    }

    /// The entries of a folder, if to list them costs no more than to ask about one name.
    pub fn list_if_cheap(&self, folder: &Location) -> Result<Option<Vec<DirEntry>>, StorageError> {
        let Place::S3 { bucket, key } = folder.place() else { return Ok(None) };
        Ok(self.s3.bucket(bucket).list_if_short(folder, key)?.map(in_name_order))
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
            Place::S3 { bucket, key } => self.s3.bucket(bucket).open(file, key),
        }
    }

    pub fn hdfs_counters(&self) -> HdfsCounters {
        self.hdfs.counters()
    }

    pub fn s3_counters(&self) -> S3Counters {
        self.s3.counters()
    }
}

fn in_name_order(mut entries: Vec<DirEntry>) -> Vec<DirEntry> {
    entries.sort_unstable_by(|a, b| a.location.cmp(&b.location).then(a.is_dir.cmp(&b.is_dir)));
    entries
}
