//! What an expansion hands to the encoding.

use std::ops::Range;

use crate::sample::Subgraphs;

/// Whose a subgraph is.
#[derive(Clone, Copy)]
pub struct Owner {
    pub source: u32,
    /// The row of its seed, positive or negative. -1 for a merged source's.
    pub seed: i64,
}

#[derive(Default)]
pub struct Expanded {
    pub subgraphs: Subgraphs,
    /// One for each subgraph.
    pub owners: Vec<Owner>,
    /// For seed edges, the position of each of [`BatchSeeds::nodes`](crate::batch::seeds::BatchSeeds::nodes).
    pub label_index: Vec<u32>,
    /// The flat numbers of each node type, for one source after another.
    pub(super) flat_numbers: Vec<Range<u32>>,
    pub(super) node_type_count: usize,
}

impl Expanded {
    pub(super) fn clear(&mut self) {
        self.subgraphs.clear();
        self.owners.clear();
        self.label_index.clear();
        self.flat_numbers.clear();
    }

    /// The flat numbers of each node type in a subgraph's graph.
    #[inline]
    pub fn node_types_of(&self, subgraph: usize) -> &[Range<u32>] {
        let topology = self.subgraphs.members[subgraph].topology as usize;
        &self.flat_numbers[topology * self.node_type_count..][..self.node_type_count]
    }
}
