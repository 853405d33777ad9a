//! What the choice of seeds hands to the later steps.

use crate::batch::source::{Hiding, Source};
use crate::sample::Key;

/// What a key is for, so that no two purposes share random numbers.
#[derive(Clone, Copy)]
pub enum Purpose {
    Merged,
    Disjoint,
    Negative,
}

/// A seed node, or a seed edge with its negatives.
#[derive(Clone, Copy)]
pub struct Seed {
    pub source: u32,
    /// Tells its draws from those of the source's other seeds.
    pub position: u64,
    /// In its seed table, or its own number in the graph.
    pub row: u64,
    /// In a temporal stream, as a key of the graph's kind.
    pub time: Option<i64>,
}

#[derive(Default)]
pub struct BatchSeeds {
    /// The stream's `seed` and the step, which all draws follow from.
    pub random_seed: u64,
    pub step: u64,
    /// Grouped by source.
    pub seeds: Vec<Seed>,
    /// One for each seed if they are edges, and else none.
    pub links: Vec<Hiding>,
    /// Node numbers within their types, in blocks that have one for each seed. Seed nodes are one block. Seed edges have
    /// their `src` and then each round of negatives' `src`, followed by as many blocks of `dst`. Whole graphs have none.
    pub nodes: Vec<u32>,
}

impl BatchSeeds {
    pub fn key(&self, source: &Source, purpose: Purpose) -> Key {
        source.name_key.with(self.random_seed).with(self.step).with(purpose as u64)
    }

    /// The seed nodes, or the positives and negatives together.
    pub fn row_count(&self) -> usize {
        if self.links.is_empty() { self.nodes.len() } else { self.nodes.len() / 2 }
    }
}
