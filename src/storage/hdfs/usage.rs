//! What the disk space that a NameNode counts for a file shows about it.
//!
//! hdfs-native tells neither whether a file is open for writing nor whether it is erasure-coded. Both show in its
//! content summary, which any reader may ask for.

/// The cell of every erasure coding policy that Hadoop ships.
const CELL_BYTES: u64 = 1 << 20;
/// The data cells and parity cells in a stripe of those policies, with the default first.
const POLICIES: [(u64, u64); 4] = [(6, 3), (3, 2), (10, 4), (2, 1)];

#[derive(Clone, Copy, Debug)]
pub(super) struct FileSizes {
    /// As listed, which leaves out what has been written to a block that is still open.
    pub listed_bytes: u64,
    pub block_bytes: u64,
    /// An erasure-coded file has 1.
    pub replication: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum FileState {
    Closed,
    /// Closed and erasure-coded.
    Striped {
        stripe_bytes: u64,
    },
    OpenForWriting,
}

impl FileSizes {
    /// Whether the state could be other than `Closed`. Most files are spared the call that finds it.
    pub fn needs_usage(self) -> bool {
        self.replication <= 1 || self.is_whole_blocks(self.listed_bytes)
    }

    /// `used_bytes` counts all copies and parity, and an open block as a full one.
    pub fn state(self, used_bytes: u64) -> FileState {
        if used_bytes <= self.listed_bytes.saturating_mul(self.replication) {
            return FileState::Closed;
        }
        // An erasure-coded file of exactly whole blocks looks the same. To refuse that is safer than to cut one short.
        if self.is_whole_blocks(self.listed_bytes) && self.is_whole_blocks(used_bytes) {
            return FileState::OpenForWriting;
        }
        let explains_usage = |&(data_cells, parity_cells): &(u64, u64)| {
            let stripe_bytes = data_cells * CELL_BYTES;
            let last_cell_bytes = (self.listed_bytes % stripe_bytes).min(CELL_BYTES);
            let column_bytes = self.listed_bytes / stripe_bytes * CELL_BYTES + last_cell_bytes;
            self.replication <= 1 && column_bytes * parity_cells == used_bytes - self.listed_bytes
        };
        match POLICIES.into_iter().find(explains_usage) {
            Some((data_cells, _)) => FileState::Striped { stripe_bytes: data_cells * CELL_BYTES },
            // A snapshot that keeps more copies takes more space too, and so does a site's own policy.
            None => FileState::Closed,
        }
    }

    fn is_whole_blocks(self, bytes: u64) -> bool {
        bytes.is_multiple_of(self.block_bytes)
    }
}
