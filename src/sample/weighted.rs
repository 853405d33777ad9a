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

/// The running sums of one node's weights, up to its last edge that is seen.
#[derive(Clone, Copy)]
pub struct Sums<'a> {
    sums: &'a [f64],
    first_edge: usize,
    /// The index of the first that is seen.
    start: usize,
}

impl<'a> Sums<'a> {
    #[inline(always)]
    pub fn new(all_sums: &'a [f64], first_edge: usize, seen: Range<usize>) -> Self {
        Self { sums: &all_sums[first_edge..seen.end], first_edge, start: seen.start - first_edge }
    }
}

/// The weight of the edges before `index`.
#[inline(always)]
fn weight_before(sums: &[f64], index: usize) -> f64 {
    index.checked_sub(1).map_or(0.0, |previous| sums[previous])
}

impl Weighted {
    /// Picks every edge whose weight is above zero.
    #[inline(always)]
    pub fn all(Sums { sums, first_edge, start }: Sums, allowed: impl Fn(usize) -> bool, picks: &mut Picks) {
        let weighty = (start..sums.len()).filter(|&index| sums[index] > weight_before(sums, index));
        picks.extend(weighty.map(|index| first_edge + index).filter(|&edge| allowed(edge)));
    }

    #[inline(always)]
    pub fn pick(
        &mut self,
        Sums { sums, first_edge, start }: Sums,
        count: usize,
        replace: bool,
        mut draws: Draws,
        allowed: impl Fn(usize) -> bool,
        picks: &mut Picks,
    ) {
        self.cuts.clear();
        for round in 0.. {
            if round == ROUNDS_BEFORE_SCAN {
                self.cuts.extend((start..sums.len()).filter(|&index| !allowed(first_edge + index)));
            }
            let total = self.find_stretches(sums, start);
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
    fn find_stretches(&mut self, sums: &[f64], mut start: usize) -> f64 {
        self.cuts.sort_unstable();
        self.stretches.clear();
        let mut total = 0.0;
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
