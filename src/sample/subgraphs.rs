//! What sampling produces.

use std::ops::Range;

use super::random::Key;
use crate::graph::TimeSpan;

/// It shares no node with any other. It is of a merged source, or one seed of a disjoint one.
#[derive(Clone, Copy, Debug)]
pub struct Subgraph {
    /// Its index among the topologies given to the sampler. It never falls from one subgraph to the next.
    pub topology: u32,
    pub key: Key,
    /// Of the edges that have times, only those within it are sampled.
    pub visible: Option<TimeSpan>,
    pub own_link: Option<OwnLink>,
}

/// The seed edge of a temporal subgraph, which it must not see: the edges between its ends that have its time, or none of their own.
#[derive(Clone, Copy, Debug)]
pub struct OwnLink {
    /// Flat numbers.
    pub ends: [u32; 2],
    pub time: i64,
}

impl OwnLink {
    /// If `node` is one end: the other, and the time.
    #[inline(always)]
    pub(super) fn seen_from(self, node: u32) -> Option<(u32, i64)> {
        let [src, dst] = self.ends;
        (node == src || node == dst).then_some((if node == src { dst } else { src }, self.time))
    }
}

#[derive(Clone, Debug)]
pub struct Hop {
    /// The positions of the nodes that it expands.
    pub columns: Range<usize>,
    pub edges: Range<usize>,
    /// Where its column starts are in `Subgraphs::indptr`.
    pub(super) first_start: usize,
}

/// The nodes and edges of a batch. A *position* is an index into `nodes`.
///
/// Nodes come in *levels*: the seeds, then those that each hop added. A level has a *span* of nodes for each subgraph,
/// and past the seeds each span ascends, so that the graph's arrays are read in the order that they lie in memory.
#[derive(Default)]
pub struct Subgraphs {
    pub members: Vec<Subgraph>,
    /// Flat numbers.
    pub nodes: Vec<u32>,
    /// The position at which each span ends, level by level.
    pub(super) span_ends: Vec<u32>,
    pub hops: Vec<Hop>,
    pub(super) indptr: Vec<u32>,
    /// Each edge's sender's position.
    pub senders: Vec<u32>,
    /// Empty unless the rules ask for them.
    pub edge_numbers: Vec<u64>,
    /// Likewise.
    pub edge_types: Vec<u32>,
}

impl Subgraphs {
    pub fn clear(&mut self) {
        self.members.clear();
        self.nodes.clear();
        self.span_ends.clear();
        self.hops.clear();
        self.indptr.clear();
        self.senders.clear();
        self.edge_numbers.clear();
        self.edge_types.clear();
    }

    /// Leaves the hops their columns and the nodes that they added.
    pub(super) fn drop_edges(&mut self) {
        self.hops.iter_mut().for_each(|hop| hop.edges = 0..0);
        self.indptr.fill(0);
        self.senders.clear();
        self.edge_numbers.clear();
        self.edge_types.clear();
    }

    /// Adds a subgraph, and returns the position of the first of its seeds, which are flat numbers.
    pub fn add(&mut self, subgraph: Subgraph, seeds: impl IntoIterator<Item = u32>) -> u32 {
        let first = self.nodes.len() as u32;
        self.members.push(subgraph);
        self.nodes.extend(seeds);
        self.span_ends.push(self.nodes.len() as u32);
        first
    }

    #[inline(always)]
    fn span_start(&self, span: usize) -> usize {
        span.checked_sub(1).map_or(0, |previous| self.span_ends[previous] as usize)
    }

    /// The positions of a subgraph's nodes in a level.
    #[inline(always)]
    pub fn span(&self, level: usize, subgraph: usize) -> Range<usize> {
        let span = level * self.members.len() + subgraph;
        self.span_start(span)..self.span_ends[span] as usize
    }

    /// The positions of a level's nodes.
    pub fn level(&self, level: usize) -> Range<usize> {
        self.span_start(level * self.members.len())..self.span_start((level + 1) * self.members.len())
    }

    /// A level's nodes in all the subgraphs of one topology.
    pub(super) fn nodes_of_topology(&self, level: usize, topology: u32) -> &[u32] {
        let [start, end] = [topology, topology + 1].map(|topology| {
            let member = self.members.partition_point(|member| member.topology < topology);
            self.span_start(level * self.members.len() + member)
        });
        &self.nodes[start..end]
    }

    /// The index of the first edge of each of a hop's columns, then the index after its last edge.
    #[inline(always)]
    pub fn column_starts(&self, hop: &Hop) -> &[u32] {
        &self.indptr[hop.first_start..][..=hop.columns.len()]
    }

    /// The edges that a hop found for those of some nodes that it expanded.
    #[inline(always)]
    pub fn edges_to(&self, hop: &Hop, span: Range<usize>) -> Range<usize> {
        let starts = self.column_starts(hop);
        let start_at =
            |position: usize| starts[position.clamp(hop.columns.start, hop.columns.end) - hop.columns.start] as usize;
        start_at(span.start)..start_at(span.end)
    }
}
