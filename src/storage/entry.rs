//! What a listing says of one file or folder.

use super::Location;

/// A file or a folder. Symbolic links are followed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DirEntry {
    pub location: Location,
    pub is_dir: bool,
    pub size_bytes: u64,
    /// Since the Unix epoch.
    pub modified_ns: i128,
    /// When its bytes or attributes last changed, which no program can set back. HDFS keeps no such time.
    pub changed_ns: Option<i128>,
}
