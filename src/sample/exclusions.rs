//! The pairs of nodes between which no edge may be sampled.

/// Pairs of flat node numbers, in one or more graphs. Nearly all questions are answered by one bit of a filter.
#[derive(Default)]
pub struct Exclusions {
    /// Graph, receiver and sender, in order.
    pairs: Vec<[u32; 3]>,
    filter: Vec<u64>,
}

/// In place of a sender, for the filter's bit that says that a receiver has some pair.
const ANY: u32 = u32::MAX;

impl Exclusions {
    pub fn clear(&mut self) {
        self.pairs.clear();
        self.filter.clear();
    }

    /// Excludes both directions, once [`Self::finish`] has been called.
    pub fn add(&mut self, graph_id: u32, [one, other]: [u32; 2]) {
        self.pairs.extend([[graph_id, one, other], [graph_id, other, one]]);
    }

    pub fn finish(&mut self) {
        self.pairs.sort_unstable();
        self.filter.resize(self.pairs.len(), 0);
        for &[graph_id, receiver, sender] in &self.pairs {
            for entry in [[graph_id, receiver, sender], [graph_id, receiver, ANY]] {
                let (word, bit) = self.place(entry);
                self.filter[word] |= bit;
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.pairs.is_empty()
    }

    /// False if none of the receiver's edges is excluded. True proves nothing.
    #[inline(always)]
    pub(super) fn may_concern(&self, graph_id: u32, receiver: u32) -> bool {
        !self.filter.is_empty() && self.may_hold([graph_id, receiver, ANY])
    }

    #[inline(always)]
    pub(super) fn contains(&self, graph_id: u32, receiver: u32, sender: u32) -> bool {
        let pair = [graph_id, receiver, sender];
        self.may_hold(pair) && self.pairs.binary_search(&pair).is_ok()
    }

    #[inline(always)]
    fn may_hold(&self, entry: [u32; 3]) -> bool {
        let (word, bit) = self.place(entry);
        self.filter[word] & bit != 0
    }

    #[inline(always)]
    fn place(&self, [graph_id, receiver, sender]: [u32; 3]) -> (usize, u64) {
        let packed = u64::from(receiver ^ graph_id.rotate_right(10)) << 32 | u64::from(sender);
        let hash = (packed ^ packed >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        ((((hash >> 32) * self.filter.len() as u64) >> 32) as usize, 1 << (hash >> 26 & 63))
    }
}
