//! A compiled graph, as samplers read it.

use std::fmt::Debug;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::column::{Column, Columns};
use super::error::GraphError;
use super::mapped::Mapped;
use super::node_type::NodeType;
use super::seed_set::SeedMemo;
use super::time::TimeKind;
use super::watched::WatchedFile;
use super::whole::WholeGraphs;
use crate::config::{BatchConfig, FeatureDtype, NegativesBy, SamplerKind, Task};
use crate::mix::Lineage;
use crate::storage::Location;

/// In place of a node number at both ends of a row that `dangling: drop` left out.
pub const DROPPED: u32 = u32::MAX;

/// What a stream needs of a graph beyond its tables. The default needs nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct GraphOptions {
    pub feature_dtype: Option<FeatureDtype>,
    /// Where edges have a `split` column, only these carry messages. Empty means all.
    pub message_splits: Vec<String>,
    /// Sorts each node's edges by time.
    pub by_time: bool,
    pub temporal: bool,
    /// Under `temporal` or a `message_time_range`.
    pub hides_by_time: bool,
    /// Whether an edge with no time of its own has its sender's.
    pub uses_node_times: bool,
    /// Gives [`EdgeType::by_time`].
    pub orders_edges: bool,
    /// Gives [`NodeType::by_time`].
    pub orders_nodes: bool,
    pub weighted: bool,
}

impl GraphOptions {
    pub fn for_stream(config: &BatchConfig) -> Self {
        let mut message_splits = config.message_splits.clone();
        message_splits.sort();
        message_splits.dedup();
        let hides_by_time = config.temporal || config.message_time_range.is_some();
        let draws = config.task == Task::Link && config.negatives > 0 && config.negative_kind.column.is_none();
        Self {
            feature_dtype: config.feature_dtype,
            message_splits,
            by_time: hides_by_time || config.sampler == SamplerKind::Recent,
            temporal: config.temporal,
            hides_by_time,
            uses_node_times: if config.temporal { config.temporal_nodes } else { hides_by_time },
            orders_edges: draws && hides_by_time && config.negative_kind.by == NegativesBy::Degree,
            orders_nodes: draws && config.temporal_nodes,
            weighted: config.sampler == SamplerKind::Weighted,
        }
    }
}

#[derive(Debug)]
pub struct Graph {
    pub location: Location,
    /// The name of its entry, by which the cache finds this version again.
    pub cache_key: String,
    /// Of the tables' values: the same on any host, however they are cut into files, and for any options.
    pub content_hash: u64,
    /// What `content_hash` would be without the columns of text, as format 1 of the state folder has it.
    pub hash_of_numbers: u64,
    /// With `append`. Its `content_hash` is then of its parts' bytes.
    pub lineage: Option<Arc<Lineage>>,
    pub node_types: Vec<NodeType>,
    /// In written order, each reverse type right after its own.
    pub edge_types: Vec<EdgeType>,
    /// Where the folder holds many small graphs.
    pub whole: Option<Arc<WholeGraphs>>,
    /// None when nothing has a `time`, or when no unit relates the times.
    pub time_kind: Option<TimeKind>,
    pub seeds: SeedMemo,
    /// The size of its files in the cache.
    pub size_bytes: u64,
    /// All that it has mapped.
    pub files: Vec<Arc<WatchedFile>>,
    /// The cache evicts none of its files while these are held.
    pub holds: Vec<Arc<dyn Debug + Send + Sync>>,
}

impl Graph {
    /// Whether it is known to be damaged, which it then stays. This costs a system call for each file, and reads none.
    pub fn is_damaged(&self) -> bool {
        self.files.iter().any(|file| file.is_damaged())
    }

    /// Passes only if all that has been read of it so far was sound. It costs as much as [`Self::is_damaged`], except
    /// once after a file was deleted or its attributes changed: that file is then read in full.
    pub fn check_sound(&self) -> Result<(), GraphError> {
        self.files.iter().try_for_each(|file| file.check())
    }

    /// The names in the edges' `split` columns, in lower case.
    pub fn edge_splits(&self) -> impl Iterator<Item = &str> {
        self.edge_types.iter().filter_map(|edges| edges.columns.split_names()).flatten().map(String::as_str)
    }

    /// For each edge type, whether it holds the same relation as this one, either way round.
    pub fn types_of_relation(&self, edge_type: usize) -> Vec<bool> {
        let EdgeType { table_index, mirror_tables, .. } = &self.edge_types[edge_type];
        let is_same =
            |other: &EdgeType| other.table_index == *table_index || mirror_tables.contains(&other.table_index);
        self.edge_types.iter().map(is_same).collect()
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
    pub is_undirected: bool,
    /// Whether its table has a `time`.
    pub has_own_times: bool,
    /// By edge number. A reverse type shares its edge's numbers and columns.
    pub columns: Columns,
    pub csc: Csc,
    /// Those of every split, by receiver and then by sender.
    pub all_edges: Csc,
    /// With [`GraphOptions::orders_edges`], where it has times: the edges of `csc`, the oldest first.
    pub by_time: Option<Arc<Mapped>>,
    /// Node numbers by edge number, or [`DROPPED`].
    pub src: Arc<Mapped>,
    pub dst: Arc<Mapped>,
    pub ends_hash: u64,
    /// Its index among the written edge types.
    pub table_index: usize,
    /// Whether each split's code is in `message_splits`. None if all edges carry messages.
    pub message_codes: Option<[bool; 256]>,
    /// The `table_index` of the types that were written out by hand as its reverse.
    pub mirror_tables: Vec<usize>,
    /// The message about a link that lies in two splits.
    pub split_link: Option<String>,
}

impl EdgeType {
    pub fn own_times(&self) -> Option<&Column> {
        self.columns.role("time").ok().flatten()
    }

    /// Whether the edge is in [`Self::csc`].
    pub fn carries_messages(&self, edge_number: u64) -> bool {
        let (Some(is_kept), Some(splits)) = (&self.message_codes, &self.columns.splits) else { return true };
        is_kept[usize::from(splits.codes.bytes()[edge_number as usize])]
    }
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

    /// How many are at most `value`, if they ascend.
    pub fn count_up_to(self, value: u64) -> usize {
        match self {
            Self::U32(values) => values.partition_point(|&other| u64::from(other) <= value),
            Self::U64(values) => values.partition_point(|&other| other <= value),
        }
    }
}

/// The edges that carry messages, by receiver: node j's are at `offsets[j]..offsets[j + 1]` of the other arrays,
/// sorted by time (with [`GraphOptions::by_time`]), then sender, then edge number.
#[derive(Clone, Debug)]
pub struct Csc {
    pub is_wide: bool,
    pub offsets: Arc<Mapped>,
    pub senders: Arc<Mapped>,
    pub edge_numbers: Arc<Mapped>,
    pub times: Option<Arc<Mapped>>,
    pub cumulative_weights: Option<Arc<Mapped>>,
}

impl Csc {
    pub fn offsets(&self) -> Indexes<'_> {
        self.indexes(&self.offsets)
    }

    pub fn in_degree(&self, receiver: u32) -> u64 {
        self.offsets().get(receiver as usize + 1) - self.offsets().get(receiver as usize)
    }

    pub fn senders(&self) -> &[u32] {
        self.senders.values()
    }

    pub fn edge_numbers(&self) -> Indexes<'_> {
        self.indexes(&self.edge_numbers)
    }

    /// The numbers of the edges from one node to another, in lists that are sorted by sender. The receiver may be one
    /// that has come since.
    pub fn numbers_between(&self, [sender, receiver]: [u32; 2]) -> impl Iterator<Item = u64> {
        let (senders, receiver) = (self.senders(), receiver as usize);
        let is_known = receiver + 1 < self.offsets.bytes().len() / if self.is_wide { 8 } else { 4 };
        let [start, end] =
            [receiver, receiver + 1].map(|at| if is_known { self.offsets().get(at) as usize } else { 0 });
        let first = start + senders[start..end].partition_point(|&other| other < sender);
        (first..end).take_while(move |&edge| senders[edge] == sender).map(|edge| self.edge_numbers().get(edge))
    }

    /// With [`GraphOptions::by_time`], where the type's edges have times: keys of the graph's [`TimeKind`].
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
