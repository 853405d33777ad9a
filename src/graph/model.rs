//! A compiled graph, as samplers read it.

use std::fs::File;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::cache::Entry;
use super::column::Columns;
use super::mapped::Mapped;
use super::seeds::SeedMemo;
use super::time::TimeKind;
use crate::config::{BatchConfig, FeatureDtype, SamplerKind};
use crate::storage::Location;

/// In place of a node number at both ends of a row that `dangling: drop` left out.
pub(super) const DROPPED: u32 = u32::MAX;

/// What a stream needs of a graph beyond its tables. The default needs nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct GraphOptions {
    pub feature_dtype: Option<FeatureDtype>,
    /// Where edges have a `split` column, only these carry messages. Empty means all.
    pub message_splits: Vec<String>,
    pub by_time: bool,
    pub weighted: bool,
}

impl GraphOptions {
    pub fn for_stream(config: &BatchConfig) -> Self {
        let mut message_splits = config.message_splits.clone();
        message_splits.sort();
        message_splits.dedup();
        Self {
            feature_dtype: config.feature_dtype,
            message_splits,
            by_time: config.temporal || config.sampler == SamplerKind::Recent,
            weighted: config.sampler == SamplerKind::Weighted,
        }
    }
}

#[derive(Debug)]
pub struct Graph {
    pub location: Location,
    /// Names this version of the files, for [`GraphStore::reopen`](super::GraphStore::reopen).
    pub cache_key: String,
    /// Of the tables' values: the same on any host, however they are cut into files, and for any options.
    pub content_hash: u64,
    pub node_types: Vec<NodeType>,
    /// In written order, each reverse type right after its own.
    pub edge_types: Vec<EdgeType>,
    /// None when nothing has a `time`, or when timestamps are mixed with plain numbers.
    pub time_kind: Option<TimeKind>,
    pub(super) seeds: SeedMemo,
    /// Held so that they are not evicted.
    pub(super) entries: Vec<Arc<Entry>>,
}

impl Graph {
    /// The names in the edges' `split` columns, in lower case.
    pub fn edge_splits(&self) -> impl Iterator<Item = &str> {
        let splits = self.edge_types.iter().filter_map(|edges| edges.columns.splits.as_ref());
        splits.flat_map(|splits| &splits.names).map(String::as_str)
    }
}

#[derive(Debug)]
pub struct NodeType {
    pub name: String,
    pub count: u32,
    pub columns: Columns,
    pub(super) id_type: String,
    pub(super) ids: Arc<File>,
    pub(super) ids_hash: u64,
}

impl NodeType {
    /// A read-only file with an Arrow IPC stream of the original ids, by node number. Its offset is shared: map it.
    pub fn ids_file(&self) -> &File {
        &self.ids
    }
}

#[derive(Debug)]
pub struct EdgeType {
    pub name: String,
    /// The senders' index in [`Graph::node_types`].
    pub from: usize,
    /// The receivers' index.
    pub to: usize,
    /// The table's rows, less those dropped. An edge's number is its row, so it may be larger.
    pub count: u64,
    pub dropped_count: u64,
    pub reverse_of: Option<usize>,
    /// By edge number. A reverse type shares its edge's numbers and columns.
    pub columns: Columns,
    pub csc: Csc,
    /// Node numbers by edge number, or [`DROPPED`].
    pub(super) src: Arc<Mapped>,
    pub(super) dst: Arc<Mapped>,
    pub(super) ends_hash: u64,
    /// Its index among the written edge types.
    pub(super) table_index: usize,
}

/// Offsets or edge numbers, which take 64 bits only in graphs that need them.
#[derive(Clone, Copy, Debug)]
pub enum Indexes<'a> {
    U32(&'a [u32]),
    U64(&'a [u64]),
}

impl Indexes<'_> {
    #[inline]
    pub fn get(self, index: usize) -> u64 {
        match self {
            Self::U32(values) => values[index].into(),
            Self::U64(values) => values[index],
        }
    }
}

/// The edges that carry messages, by receiver: node j's are at `offsets[j]..offsets[j + 1]` of the other arrays,
/// sorted by time (with [`GraphOptions::by_time`]), then sender, then edge number.
#[derive(Clone, Debug)]
pub struct Csc {
    pub(super) is_wide: bool,
    pub(super) offsets: Arc<Mapped>,
    pub(super) senders: Arc<Mapped>,
    pub(super) edge_numbers: Arc<Mapped>,
    pub(super) times: Option<Arc<Mapped>>,
    pub(super) cumulative_weights: Option<Arc<Mapped>>,
}

impl Csc {
    pub fn offsets(&self) -> Indexes<'_> {
        self.indexes(&self.offsets)
    }

    pub fn senders(&self) -> &[u32] {
        self.senders.values()
    }

    pub fn edge_numbers(&self) -> Indexes<'_> {
        self.indexes(&self.edge_numbers)
    }

    /// With [`GraphOptions::by_time`], where the type has a `time`: keys of the graph's [`TimeKind`].
    pub fn times(&self) -> Option<&[i64]> {
        self.times.as_deref().map(Mapped::values)
    }

    /// With [`GraphOptions::weighted`], where the type has a `weight`: inclusive running sums, anew for each node.
    pub fn cumulative_weights(&self) -> Option<&[f64]> {
        self.cumulative_weights.as_deref().map(Mapped::values)
    }

    fn indexes<'a>(&self, file: &'a Mapped) -> Indexes<'a> {
        if self.is_wide { Indexes::U64(file.values()) } else { Indexes::U32(file.values()) }
    }
}
