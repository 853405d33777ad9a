//! Steps whose counts depend on the sizes of their graphs: under a budget of nodes, or with weights that share nodes.

use std::cmp::Reverse;

use super::apportion::{Debt, ONE, shares};
use super::checkpoint::SourcePlace;
use super::mixer::{Mixer, settle, shuffled_seed};
use super::schedule::Weights;
use super::source::{Level, MixSource};

/// What a step can still take.
struct Room {
    seeds: u64,
    nodes: u64,
}

impl Room {
    /// Takes a graph if it fits.
    fn admits(&mut self, nodes: u64) -> bool {
        let fits = self.seeds > 0 && nodes <= self.nodes;
        if fits {
            (self.seeds, self.nodes) = (self.seeds - 1, self.nodes - nodes);
        }
        fits
    }
}

impl Mixer {
    pub fn counts_by_size(&self) -> bool {
        self.budget.is_some() || self.level == Level::Node
    }

    /// About how much work a step is, where one source of a stream that needs no sizes is 1.
    pub fn step_work(&self) -> u64 {
        let typical_count = |source: &MixSource| match self.budget {
            Some(budget) => budget.nodes.saturating_mul(source.data.seed_count) / source.data.node_count().max(1),
            None => self.global_batch_size,
        };
        let seeds = if self.counts_by_size() { self.sources.iter().map(typical_count).max() } else { None };
        self.sources.len().max(1) as u64 * seeds.unwrap_or(1).max(1)
    }

    /// Each source's graphs in a training step. The step ends before the first graph that does not fit.
    pub(super) fn fill_step(&self, seed: u64, weights: &[f64], places: &mut [SourcePlace]) -> Vec<u64> {
        let seeds_left: Vec<_> = places.iter().enumerate().map(|(source, it)| self.seeds_left(source, it)).collect();
        let starts = places.to_vec();
        let size_after = |number: usize, count: u64| {
            let source = &self.sources[number];
            let place = starts[number].after(count, source.data.seed_count);
            source.data.size_of(shuffled_seed(source, number, seed, place).index)
        };
        let mut room = Room { seeds: self.global_batch_size, nodes: self.budget.map_or(u64::MAX, |it| it.nodes) };
        let mut counts = vec![0; weights.len()];
        if self.level == Level::Batch {
            settle(self.claims(weights, 1, places), places, &mut counts);
            for (source, count) in counts.iter_mut().enumerate().filter(|(_, count)| **count > 0) {
                *count = (0..seeds_left[source]).take_while(|&at| room.admits(size_after(source, at))).count() as u64;
            }
            return counts;
        }

        let cost = |size: u64| Debt::from(if self.level == Level::Node { size } else { 1 });
        let mut sharers = Some(weights.to_vec());
        // A source that runs out within the step leaves the rest of it to the others.
        while let Some(weights) = sharers {
            let mut claims = self.open_claims(&weights, places);
            let shares = shares(&claims);
            let mut next_sizes = Vec::from_iter(claims.iter().map(|it| size_after(it.source, counts[it.source])));
            let is_full = loop {
                let urgency =
                    |&at: &usize| (claims[at].debt + shares[at] * cost(next_sizes[at]), Reverse(claims[at].name));
                let Some(next) = (0..claims.len()).max_by_key(urgency).filter(|&at| room.admits(next_sizes[at])) else {
                    break true;
                };
                let (source, paid) = (claims[next].source, cost(next_sizes[next]));
                claims.iter_mut().zip(&shares).for_each(|(claim, share)| claim.debt += share * paid);
                claims[next].debt -= ONE * paid;
                counts[source] += 1;
                if counts[source] == seeds_left[source] {
                    break false;
                }
                next_sizes[next] = size_after(source, counts[source]);
            };
            claims.iter().for_each(|claim| places[claim.source].debt = claim.debt);
            sharers = Weights::without(weights, |source| counts[source] == seeds_left[source]).filter(|_| !is_full);
        }
        counts
    }
}
