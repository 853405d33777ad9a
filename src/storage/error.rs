//! What can go wrong with a file, and whether trying again may help.

use std::io;

use super::Location;

#[derive(Debug, thiserror::Error)]
pub enum StorageError {
    #[error("{at}: no such file or folder")]
    NotFound { at: Location },
    #[error("{at}: expected {expected}, found {found}")]
    WrongKind { at: Location, expected: &'static str, found: &'static str },
    #[error("{at}: the file has {size_bytes} bytes, over the limit of {limit_bytes}")]
    TooLarge { at: Location, size_bytes: u64, limit_bytes: u64 },
    #[error("{at}: cannot read {len} bytes at offset {offset} of {size_bytes}; the file is cut short or damaged")]
    PastEnd { at: Location, offset: u64, len: usize, size_bytes: u64 },
    #[error("{at}: the file changed while it was being read")]
    Changed { at: Location },
    #[error(
        "{at}: the file is still open for writing; wait for its writer, or if that has died on HDFS, close the file with \
         `hdfs debug recoverLease -path FILE`"
    )]
    OpenForWriting { at: Location },
    #[error("{at}: {cause}")]
    Local { at: Location, cause: io::Error },
    #[error("{at}: {} is unavailable: {reason}", at.store_name())]
    Unavailable { at: Location, reason: String },
    /// HDFS or S3 said no, or the settings for it are wrong.
    #[error("{at}: {reason}")]
    Refused { at: Location, reason: String },
}

impl StorageError {
    /// On S3 the keys `a` and `a/b` may both exist.
    pub fn object_and_folder(at: &Location) -> Self {
        let reason = "this is both an object and a folder of other objects; delete or rename one".to_owned();
        Self::Refused { at: at.clone(), reason }
    }

    /// Whether the same call may succeed later with nobody changing a setting.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unavailable { .. } | Self::Changed { .. } | Self::OpenForWriting { .. })
    }

    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::NotFound { .. })
    }
}
