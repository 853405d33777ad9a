//! What sampling produces.

use std::ops::Range;

use super::random::Key;

/// A subgraph that shares no node with any other: a merged source, or one seed of a disjoint one.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    /// Its index among the topologies given to the sampler.
    pub topology: u32,
    pub key: Key,
    /// Only edges strictly older than this are sampled.
    pub time: Option<i64>,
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
/// Nodes come in *levels*: the seeds, then those that each hop added. A level has a *run* of nodes for each part,
/// and past the seeds each run ascends, so that the graph's arrays are read in the order that they lie in memory.
#[derive(Default)]
pub struct Subgraphs {
    pub parts: Vec<Part>,
    /// Flat numbers.
    pub nodes: Vec<u32>,
    /// The position at which each run ends, level by level.
    pub(super) run_ends: Vec<u32>,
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
        self.parts.clear();
        self.nodes.clear();
        self.run_ends.clear();
        self.hops.clear();
        self.indptr.clear();
        self.senders.clear();
        self.edge_numbers.clear();
        self.edge_types.clear();
    }

    /// Adds a part, and returns the position of the first of its seeds, which are flat numbers.
    pub fn add_part(&mut self, part: Part, seeds: impl IntoIterator<Item = u32>) -> u32 {
        let first = self.nodes.len() as u32;
        self.parts.push(part);
        self.nodes.extend(seeds);
        self.run_ends.push(self.nodes.len() as u32);
        first
    }

    #[inline(always)]
    fn run_start(&self, run: usize) -> usize {
        run.checked_sub(1).map_or(0, |previous| self.run_ends[previous] as usize)
    }

    /// The positions of a part's nodes in a level.
    #[inline(always)]
    pub fn run(&self, level: usize, part: usize) -> Range<usize> {
        let run = level * self.parts.len() + part;
        self.run_start(run)..self.run_ends[run] as usize
    }

    /// The positions of a level's nodes.
    pub fn level(&self, level: usize) -> Range<usize> {
        self.run_start(level * self.parts.len())..self.run_start((level + 1) * self.parts.len())
    }

    /// The index of the first edge of each of a hop's columns, then the index after its last edge.
    #[inline(always)]
    pub fn column_starts(&self, hop: &Hop) -> &[u32] {
        &self.indptr[hop.first_start..][..=hop.columns.len()]
    }

    /// The edges that a hop found for those of some nodes that it expanded.
    #[inline(always)]
    pub fn edges_to(&self, hop: &Hop, run: Range<usize>) -> Range<usize> {
        let starts = self.column_starts(hop);
        let start_at =
            |position: usize| starts[position.clamp(hop.columns.start, hop.columns.end) - hop.columns.start] as usize;
        start_at(run.start)..start_at(run.end)
    }
}
