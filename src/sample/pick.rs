//! Chooses some of one node's edges of one type.

use std::ops::Range;

use super::labor::Labor;
use super::picks::Picks;
use super::random::{Draws, Key};
use super::topology::Relation;
use super::weighted::{Sums, Weighted};
use crate::config::SamplerKind;

/// What to choose from.
pub struct InEdges<'a> {
    pub relation: &'a Relation<'a>,
    /// The receiver's flat number.
    pub node: u32,
    /// Where its edges start, seen or not.
    pub first_edge: usize,
    /// Those whose times are seen. Not empty.
    pub edges: Range<usize>,
    /// None means all.
    pub fanout: Option<usize>,
    /// The key of the subgraph and the hop.
    pub key: Key,
}

/// The strategies, and their working memory.
#[derive(Default)]
pub struct Picker {
    pub picks: Picks,
    allowed: Vec<usize>,
    labor: Labor,
    weighted: Weighted,
}

impl Picker {
    /// Picks among the edges that are `allowed`, just as if the others were not in the graph. An edge type that lacks
    /// the weights or times that a strategy needs is sampled uniformly.
    #[inline(always)]
    pub fn pick(&mut self, kind: SamplerKind, replace: bool, column: InEdges<'_>, allowed: impl Fn(usize) -> bool) {
        let InEdges { relation, node, first_edge, edges, fanout, key } = column;
        let weights = |sums| Sums::new(sums, first_edge, edges.clone());
        let draws = || relation.draws(key, node);
        let picks = &mut self.picks;
        picks.start_column();
        let count = fanout.filter(|&fanout| replace || fanout < edges.len());
        match (kind, count, relation.cumulative_weights) {
            (SamplerKind::Weighted, None, Some(sums)) => Weighted::all(weights(sums), allowed, picks),
            (SamplerKind::Weighted, Some(count), Some(sums)) => {
                self.weighted.pick(weights(sums), count, replace, draws(), allowed, picks);
            }
            (_, None, _) => picks.extend(edges.filter(|&edge| allowed(edge))),
            (SamplerKind::Labor, Some(count), _) => {
                let key = key.with(relation.sender_type_key);
                self.labor.pick(&relation.senders[edges.clone()], edges.start, count, key, allowed, picks);
            }
            (SamplerKind::Recent, Some(count), _) if relation.times.is_some() && replace => {
                self.allowed.clear();
                self.allowed.extend(edges.rev().filter(|&edge| allowed(edge)).take(count));
                let count = if self.allowed.is_empty() { 0 } else { count };
                uniform(self.allowed.len(), count, true, &mut draws(), picks, |index| self.allowed[index]);
            }
            (SamplerKind::Recent, Some(count), _) if relation.times.is_some() => {
                picks.extend(edges.rev().filter(|&edge| allowed(edge)).take(count));
            }
            (_, Some(count), _) => {
                let mut draws = draws();
                uniform(edges.len(), count, replace, &mut draws, picks, |index| edges.start + index);
                if !picks.column().iter().all(|&edge| allowed(edge)) {
                    self.uniform_again(edges, count, replace, draws, allowed);
                }
            }
        }
    }

    /// Replaces picks of which some were excluded. Each attempt treats all allowed edges alike, so the result is
    /// uniform whichever attempt gives it.
    #[inline(never)]
    fn uniform_again(
        &mut self,
        edges: Range<usize>,
        count: usize,
        replace: bool,
        mut draws: Draws,
        allowed: impl Fn(usize) -> bool,
    ) {
        // First by rejection, which does not have to look at all of a hub's edges.
        self.picks.restart_column();
        for _ in 0..edges.len().min(16 * count + 64) {
            let edge = edges.start + draws.below(edges.len());
            match (allowed(edge), replace) {
                (false, _) => continue,
                (true, true) => self.picks.extend([edge]),
                (true, false) => _ = self.picks.insert(edge),
            }
            if self.picks.column().len() == count {
                return;
            }
        }
        self.picks.restart_column();
        self.allowed.clear();
        self.allowed.extend(edges.filter(|&edge| allowed(edge)));
        let available = self.allowed.len();
        let count = if replace && available > 0 { count } else { count.min(available) };
        uniform(available, count, replace, &mut draws, &mut self.picks, |index| self.allowed[index]);
    }
}

/// Picks `count` of `available` edges. Without replacement this is Floyd's method, which takes one draw for each.
#[inline(always)]
fn uniform(
    available: usize,
    count: usize,
    replace: bool,
    draws: &mut Draws,
    picks: &mut Picks,
    edge_at: impl Fn(usize) -> usize,
) {
    if replace {
        return picks.extend((0..count).map(|_| edge_at(draws.below(available))));
    }
    for last in available - count..available {
        if !picks.insert(edge_at(draws.below(last + 1))) {
            picks.insert(edge_at(last));
        }
    }
}
