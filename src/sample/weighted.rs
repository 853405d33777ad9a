//! Draws edges in proportion to their weights, by binary search in the running sums of a node's weights.
//!
//! A draw that hits a taken or excluded edge is repeated. If a round of draws leaves the fanout unfilled, those edges
//! are cut out of what the next round draws from. So a hub costs the logarithm of its degree, however heavy they are.

use std::ops::Range;

use super::picks::Picks;
use super::random::Draws;

/// After so many rounds, looking at every edge beats finding the excluded ones by hitting them.
const ROUNDS_BEFORE_SCAN: usize = 8;

#[derive(Default)]
pub struct Weighted {
    /// What is left to draw from: stretches of edges that have any weight, each with the weight of those before it.
    stretches: Vec<(Range<usize>, f64)>,
    /// The indexes that are known to be taken or excluded.
    cuts: Vec<usize>,
}

/// The weight of the edges before `index`.
#[inline(always)]
fn weight_before(sums: &[f64], index: usize) -> f64 {
    index.checked_sub(1).map_or(0.0, |previous| sums[previous])
}

impl Weighted {
    /// Picks every edge whose weight is above zero. `sums` are those of the edges from `first_edge` on.
    #[inline(always)]
    pub fn all(sums: &[f64], first_edge: usize, allowed: impl Fn(usize) -> bool, picks: &mut Picks) {
        let weighty = (0..sums.len()).filter(|&index| sums[index] > weight_before(sums, index));
        picks.extend(weighty.map(|index| first_edge + index).filter(|&edge| allowed(edge)));
    }

    #[inline(always)]
    #[expect(clippy::too_many_arguments, reason = "each is a separate fact about the draw")]
    pub fn pick(
        &mut self,
        sums: &[f64],
        first_edge: usize,
        count: usize,
        replace: bool,
        mut draws: Draws,
        allowed: impl Fn(usize) -> bool,
        picks: &mut Picks,
    ) {
        self.cuts.clear();
        for round in 0.. {
            if round == ROUNDS_BEFORE_SCAN {
                self.cuts.extend((0..sums.len()).filter(|&index| !allowed(first_edge + index)));
            }
            let total = self.find_stretches(sums);
            if self.stretches.is_empty() {
                return;
            }
            for _ in 0..count + 4 {
                let index = self.find(sums, draws.fraction() * total);
                let edge = first_edge + index;
                if !allowed(edge) {
                    self.cuts.push(index);
                } else if replace {
                    picks.extend([edge]);
                } else if picks.insert(edge) {
                    self.cuts.push(index);
                }
                if picks.column().len() == count {
                    return;
                }
            }
        }
    }

    /// Lists the stretches between the cuts, and returns their weight. It is summed anew, as subtracting a heavy edge
    /// would leave only rounding errors.
    #[inline(always)]
    fn find_stretches(&mut self, sums: &[f64]) -> f64 {
        self.cuts.sort_unstable();
        self.stretches.clear();
        let (mut start, mut total) = (0, 0.0);
        for end in self.cuts.iter().copied().chain([sums.len()]) {
            let weight = weight_before(sums, end) - weight_before(sums, start);
            if weight > 0.0 {
                self.stretches.push((start..end, total));
                total += weight;
            }
            start = end + 1;
        }
        total
    }

    /// The edge that lies at `point`, with the stretches' weights laid end to end.
    #[inline(always)]
    fn find(&self, sums: &[f64], point: f64) -> usize {
        let stretch = self.stretches[1..].partition_point(|&(_, before)| before <= point);
        let (edges, before) = self.stretches[stretch].clone();
        // Rounding may carry the point to the stretch's very end, past its last edge with any weight.
        let sum = (weight_before(sums, edges.start) + (point - before)).min(sums[edges.end - 1].next_down());
        edges.start + sums[edges].partition_point(|&other| other <= sum)
    }
}
