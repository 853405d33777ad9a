//! Draws the destinations of a seed edge's negatives.

use crate::graph::{NodeType, NodesByTime};
use crate::sample::{Draws, Key};

/// Uniform over a type's nodes that exist at the seed's time, less the seed edge's own destination.
pub struct Negatives<'a> {
    node_count: usize,
    positive: u32,
    /// The nodes' times and the seed's, where some nodes may not exist yet.
    times: Option<(&'a NodesByTime, i64)>,
    draws: Draws,
    /// A draw that is repeated takes these, so that it moves none of the seed's other negatives.
    redraws: Draws,
}

impl<'a> Negatives<'a> {
    /// At least two of the nodes exist at `time`: a stream is refused otherwise.
    pub fn new(nodes: &'a NodeType, positive: u32, time: Option<i64>, key: Key) -> Self {
        Self {
            node_count: nodes.count as usize,
            positive,
            times: nodes.by_time.as_ref().zip(time),
            draws: key.draws(),
            redraws: key.with(0u64).draws(),
        }
    }

    /// Most draws from all the nodes will do, and need no search.
    pub fn draw(&mut self) -> u32 {
        let node = self.draws.below(self.node_count) as u32;
        if node != self.positive && self.exists(node) { node } else { self.draw_among_allowed() }
    }

    fn exists(&self, node: u32) -> bool {
        self.times.is_none_or(|(nodes, time)| nodes.time_of(node) <= time)
    }

    fn draw_among_allowed(&mut self) -> u32 {
        let existing = self.times.map(|(nodes, time)| nodes.existing_at(time));
        let node_at = |index: usize| existing.map_or(index as u32, |nodes| nodes[index]);
        let count = existing.map_or(self.node_count, <[u32]>::len);
        // The last node is left out of the draw, and stands in for the positive.
        let node = node_at(self.redraws.below(count - usize::from(self.exists(self.positive))));
        if node == self.positive { node_at(count - 1) } else { node }
    }
}
