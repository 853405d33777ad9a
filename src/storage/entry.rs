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
    /// Differs after any change, and no program can set it back: the change time on a local disk, and a hash of the
    /// ETag on S3. HDFS has nothing of the kind.
    pub change_mark: Option<i128>,
}
