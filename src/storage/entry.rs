//! What a listing says of one file or folder.

use super::Location;

/// A file or a folder. Symbolic links are followed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DirEntry {
    pub location: Location,
    pub is_dir: bool,
    pub size_bytes: u64,
    /// Since the Unix epoch. A folder on S3 has no time, and counts as newer than any file.
    pub modified_ns: i128,
    /// When its bytes or attributes last changed, which no program can set back. HDFS keeps no such time. On S3 a
    /// hash of the ETag stands in for it, so compare it only for equality.
    pub changed_ns: Option<i128>,
}
