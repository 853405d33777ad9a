//! Draws edges in proportion to their weights, by binary search in the running sums of a node's weights.
//!
//! A draw that hits an edge which is taken or excluded cuts that edge out of what is drawn from. So there are at most
//! two draws for each pick, however heavy the taken edges are, and a hub costs the logarithm of its degree.

use std::ops::Range;

use super::picks::Picks;
use super::random::Draws;

#[derive(Default)]
pub struct Weighted {
    /// What is left to draw from: stretches of edges, each with its weight, which is above zero.
    stretches: Vec<(Range<usize>, f64)>,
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
        self.stretches.clear();
        let mut total = self.keep(sums, [0..sums.len(), 0..0]);
        while picks.column().len() < count && !self.stretches.is_empty() {
            let (stretch, index) = self.find(sums, draws.fraction() * total);
            let edge = first_edge + index;
            let is_allowed = allowed(edge);
            if is_allowed && replace {
                picks.extend([edge]);
            } else if !is_allowed || !picks.insert(edge) {
                let (around, _) = self.stretches.swap_remove(stretch);
                // Parallel edges lie side by side, and are excluded together.
                let start = (around.start..index).rfind(|&index| allowed(first_edge + index));
                let end = (index + 1..around.end).find(|&index| allowed(first_edge + index));
                let before = around.start..start.map_or(around.start, |last| last + 1);
                total = self.keep(sums, [before, end.unwrap_or(around.end)..around.end]);
            }
        }
    }

    /// Adds those of the stretches that have any weight, and returns the weight of all. It is summed anew, as
    /// subtracting a heavy edge would leave only rounding errors.
    #[inline(always)]
    fn keep(&mut self, sums: &[f64], stretches: [Range<usize>; 2]) -> f64 {
        for edges in stretches {
            let weight = weight_before(sums, edges.end) - weight_before(sums, edges.start);
            if weight > 0.0 {
                self.stretches.push((edges, weight));
            }
        }
        self.stretches.iter().map(|(_, weight)| weight).sum()
    }

    /// The stretch and the edge that lie at `point`, with the stretches' weights laid end to end.
    #[inline(always)]
    fn find(&self, sums: &[f64], mut point: f64) -> (usize, usize) {
        let mut stretch = 0;
        while stretch + 1 < self.stretches.len() && point >= self.stretches[stretch].1 {
            point -= self.stretches[stretch].1;
            stretch += 1;
        }
        let edges = self.stretches[stretch].0.clone();
        // Rounding may carry the point to the stretch's very end, past its last edge with any weight.
        let sum = (weight_before(sums, edges.start) + point).min(sums[edges.end - 1].next_down());
        (stretch, edges.start + sums[edges].partition_point(|&other| other <= sum))
    }
}
