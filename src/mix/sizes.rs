//! The number of nodes of each seed, where seeds are whole graphs.

use std::sync::Arc;

/// In pieces, so that the versions of a growing source can share all but the last.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SeedSizes {
    pieces: Vec<Arc<[u32]>>,
    total: u64,
}

impl SeedSizes {
    const PIECE_LEN: usize = 1 << 14;

    /// A graph with no node counts as one, so that a step has an end. `keep` may give an equal piece that it has.
    pub fn new(node_counts: impl Iterator<Item = u32>, mut keep: impl FnMut(&[u32]) -> Arc<[u32]>) -> Self {
        let mut sizes = node_counts.map(|count| count.max(1)).peekable();
        let mut pieces = Vec::new();
        while sizes.peek().is_some() {
            pieces.push(keep(&Vec::from_iter(sizes.by_ref().take(Self::PIECE_LEN))));
        }
        let total = pieces.iter().flat_map(|piece| piece.iter()).map(|&size| u64::from(size)).sum();
        Self { pieces, total }
    }

    #[inline]
    pub fn of(&self, index: u64) -> u64 {
        self.pieces[index as usize / Self::PIECE_LEN][index as usize % Self::PIECE_LEN].into()
    }

    pub fn total(&self) -> u64 {
        self.total
    }
}
