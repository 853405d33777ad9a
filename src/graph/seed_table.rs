//! A table of seeds, with its ids turned into one graph's node numbers.

use std::fmt::Debug;
use std::sync::Arc;

use super::column::Columns;
use super::mapped::Mapped;
use super::model::Csc;
use super::seed_set::SeedMemo;
use super::watched::WatchedFile;

/// It stays true of a graph that grows, since growth changes no node's number.
#[derive(Debug)]
pub struct SeedTable {
    /// The name of its entry, by which the cache finds this version again.
    pub cache_key: String,
    /// Of its values, however they are cut into files.
    pub content_hash: u64,
    /// Of each row's nodes and time.
    pub rows_hash: u64,
    /// Of the keys that say how it is read.
    pub description_hash: u64,
    /// Beside a graph with `append`, the hash of each part's bytes.
    pub part_hashes: Vec<u64>,
    /// The node numbers of `id`, or of `src` and of `dst`, by row. A row that was left out has [`DROPPED`](super::DROPPED).
    pub ends: Vec<Arc<Mapped>>,
    pub dropped_count: u64,
    pub columns: Columns,
    /// For seed edges: the rows by `dst`, then `src`.
    pub pairs: Option<Csc>,
    pub negatives: Option<ListedNegatives>,
    /// Each file, with the row before which it ends.
    pub parts: Vec<(String, u64)>,
    pub seeds: SeedMemo,
    /// All that it has mapped.
    pub files: Vec<Arc<WatchedFile>>,
    /// The cache does not evict it while this is held.
    pub _hold: Arc<dyn Debug + Send + Sync>,
}

/// So many node numbers for each row. A row whose list is null has [`DROPPED`](super::DROPPED).
#[derive(Debug)]
pub struct ListedNegatives {
    pub width: usize,
    pub nodes: Arc<Mapped>,
}

impl ListedNegatives {
    pub fn of_row(&self, row: u64) -> &[u32] {
        &self.nodes.values()[row as usize * self.width..][..self.width]
    }
}

impl SeedTable {
    pub fn row_count(&self) -> u64 {
        self.ends[0].values::<u32>().len() as u64
    }

    /// As [`Graph::is_damaged`](super::Graph::is_damaged).
    pub fn is_damaged(&self) -> bool {
        self.files.iter().any(|file| file.is_damaged())
    }

    /// The file and the row in it, to start a message with.
    pub fn place_of(&self, row: u64) -> String {
        let part = self.parts.partition_point(|(_, end)| *end <= row);
        let first_row = part.checked_sub(1).map_or(0, |before| self.parts[before].1);
        self.parts.get(part).map_or_else(String::new, |(file, _)| format!("{file}, row {}", row - first_row))
    }
}
