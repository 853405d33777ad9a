//! Draws the nodes that replace one end of a seed edge.

use super::true_pairs::TruePairs;
use crate::batch::source::Source;
use crate::config::NegativesBy;
use crate::graph::{EdgeType, NodesByTime, VisibleEdges};
use crate::sample::{Draws, Key};

/// After so many draws that are all refused, nearly every node would be, and listing the others is cheaper.
const MAX_ATTEMPTS: usize = 128;

/// A seed edge, and how its negatives are drawn.
pub struct Positive<'a> {
    pub source: &'a Source,
    pub edges: &'a EdgeType,
    /// `src` and `dst`.
    pub pair: [u32; 2],
    pub time: Option<i64>,
    pub by: NegativesBy,
    pub true_pairs: Option<TruePairs<'a>>,
}

/// Among a type's nodes that exist at the seed's time, less the seed edge's own and those that are filtered.
pub struct Negatives<'a> {
    positive: &'a Positive<'a>,
    /// Into the pair.
    end: usize,
    node_count: usize,
    /// The nodes' times and the seed's, where some nodes may not exist yet.
    times: Option<(&'a NodesByTime, i64)>,
    /// To draw by degree: an end of one of these.
    edges: Option<VisibleEdges<'a>>,
    draws: Draws,
    /// A draw that is repeated takes these, so that it moves none of the seed's other negatives.
    redraws: Draws,
    /// All that may be drawn, once drawing has failed.
    allowed: Option<Vec<u32>>,
}

impl<'a> Negatives<'a> {
    pub fn new(positive: &'a Positive<'a>, end: usize, key: Key) -> Self {
        let Positive { source, edges, time, by, .. } = positive;
        let nodes = &source.graph.node_types[[edges.from, edges.to][end]];
        let visible = (*by == NegativesBy::Degree).then(|| edges.visible(source.visibility.at(*time)));
        Self {
            positive,
            end,
            node_count: nodes.count as usize,
            times: nodes.by_time.as_ref().zip(*time),
            edges: visible.filter(|edges| !edges.is_empty()),
            draws: key.draws(),
            redraws: key.with(0u64).draws(),
            allowed: None,
        }
    }

    /// None if no node will do.
    pub fn draw(&mut self) -> Option<u32> {
        if self.allowed.is_none() {
            if let Some(node) = self.draw_by_degree().or_else(|| self.draw_uniformly()) {
                return Some(node);
            }
            self.allowed = Some((0..self.node_count as u32).filter(|&node| self.allows(node)).collect());
        }
        let allowed = self.allowed.as_ref().filter(|allowed| !allowed.is_empty())?;
        Some(allowed[self.redraws.below(allowed.len())])
    }

    fn draw_by_degree(&mut self) -> Option<u32> {
        let edges = self.edges?;
        (0..MAX_ATTEMPTS).find_map(|_| {
            let node = edges.end(self.draws.below(edges.len()), self.end);
            self.allows(node).then_some(node)
        })
    }

    /// Most draws from all the nodes will do, and need no search.
    fn draw_uniformly(&mut self) -> Option<u32> {
        let node = self.draws.below(self.node_count) as u32;
        if self.allows(node) {
            return Some(node);
        }
        (0..MAX_ATTEMPTS).find_map(|_| self.draw_among_existing().filter(|&node| self.allows(node)))
    }

    fn draw_among_existing(&mut self) -> Option<u32> {
        let own = self.positive.pair[self.end];
        let existing = self.times.map(|(nodes, time)| nodes.existing_at(time));
        let node_at = |index: usize| existing.map_or(index as u32, |nodes| nodes[index]);
        let count = existing.map_or(self.node_count, <[u32]>::len);
        let other_count = Some(count - usize::from(self.exists(own))).filter(|count| *count > 0)?;
        // The last node is left out of the draw, and stands in for the positive.
        let node = node_at(self.redraws.below(other_count));
        Some(if node == own { node_at(count - 1) } else { node })
    }

    fn allows(&self, node: u32) -> bool {
        let Positive { pair, true_pairs, .. } = self.positive;
        let mut negative = *pair;
        negative[self.end] = node;
        negative != *pair && self.exists(node) && !true_pairs.as_ref().is_some_and(|pairs| pairs.contains(negative))
    }

    fn exists(&self, node: u32) -> bool {
        self.times.is_none_or(|(nodes, time)| nodes.time_of(node) <= time)
    }
}
