//! Layer-neighbour sampling (Balın and Çatalyürek, NeurIPS 2023), in the form that fills fanouts exactly.
//!
//! Each sender has one random rank for a whole hop, and each receiver takes the senders of lowest rank. One receiver
//! still gets a uniform sample, but receivers agree with each other, so the hop reaches fewer nodes.

use super::picks::Picks;
use super::random::Key;

/// Ranks are computed for so many senders at once.
const LANES: usize = 8;

#[derive(Default)]
pub struct Labor {
    /// Rank and edge.
    candidates: Vec<(u32, usize)>,
}

impl Labor {
    /// `senders` are those of the edges from `first_edge` on.
    #[inline(always)]
    pub fn pick(
        &mut self,
        senders: &[u32],
        first_edge: usize,
        count: usize,
        key: Key,
        allowed: impl Fn(usize) -> bool,
        picks: &mut Picks,
    ) {
        // Only ranks under a limit are sorted. It lets a few more than `count` through, and grows if that was too few.
        let expected = (count + 2 * count.isqrt() + 2) as f64;
        let mut limit = (f64::from(u32::MAX) * expected / senders.len() as f64) as u32;
        loop {
            self.candidates.clear();
            let mut consider = |index: usize| {
                let rank = key.rank(senders[index]);
                if rank <= limit && allowed(first_edge + index) {
                    self.candidates.push((rank, first_edge + index));
                }
            };
            let (chunks, rest) = senders.as_chunks::<LANES>();
            for (chunk_index, chunk) in chunks.iter().enumerate() {
                let mut low = (0..LANES).fold(0u8, |low, lane| low | u8::from(key.rank(chunk[lane]) <= limit) << lane);
                while low != 0 {
                    consider(chunk_index * LANES + low.trailing_zeros() as usize);
                    low &= low - 1;
                }
            }
            (senders.len() - rest.len()..senders.len()).for_each(consider);
            if self.candidates.len() >= count || limit == u32::MAX {
                break;
            }
            limit = limit.max(1).saturating_mul(4);
        }
        self.candidates.sort_unstable();
        picks.extend(self.candidates.iter().take(count).map(|&(_, edge)| edge));
    }
}
