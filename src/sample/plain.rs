//! The commonest hop in one tight loop: uniform, without replacement, over one edge type, with nothing hidden.
//!
//! It picks the very edges that the general loop would, with nothing left to decide for each column.

use std::ops::Range;

use super::cpu::{PAGES_AT_ONCE as GROUP, prefetch};
use super::random::Key;
use super::subgraphs::Subgraphs;
use super::topology::Relation;

/// Past this, searching a column's picks for a repeat gets slow.
pub const MAX_FANOUT: usize = 32;
/// A shorter span would spend its time waiting for its last senders, where the general loop goes on to the next span.
pub const MIN_COLUMNS: usize = 8;
/// A sender is read so many picks after it was prefetched.
const LAG: usize = 64;

#[derive(Clone, Copy)]
pub struct PlainHop<'a> {
    /// The only one that is sampled for the nodes, which are all of its receivers' type.
    pub relation: &'a Relation<'a>,
    pub fanout: usize,
    /// The relation's edge numbers, if they are wanted.
    pub numbers: Option<&'a [u32]>,
}

impl PlainHop<'_> {
    /// Adds a column for each node of `span`.
    #[inline(always)]
    pub fn pick(self, key: Key, span: Range<usize>, out: &mut Subgraphs) {
        match self.numbers {
            Some(numbers) => self.pick_from::<true>(numbers, key, span, out),
            None => self.pick_from::<false>(self.relation.senders, key, span, out),
        }
    }

    /// `all_numbers` is read only if it `KEEPS_NUMBERS`.
    #[inline(always)]
    fn pick_from<const KEEPS_NUMBERS: bool>(
        self,
        all_numbers: &[u32],
        key: Key,
        span: Range<usize>,
        out: &mut Subgraphs,
    ) {
        let Self { relation, fanout, .. } = self;
        let (first_edge, first_end) = (out.senders.len(), out.indptr.len());
        out.senders.resize(first_edge + fanout * span.len(), 0);
        out.indptr.resize(first_end + span.len(), 0);
        if KEEPS_NUMBERS {
            out.edge_numbers.resize(out.senders.len(), 0);
        }
        let mut senders = LaggingCopy::new(&mut out.senders[first_edge..]);
        let mut numbers = LaggingCopy::new(out.edge_numbers.get_mut(first_edge..).unwrap_or_default());
        let (nodes, picks) = (&out.nodes[span], &mut [0; MAX_FANOUT][..fanout]);
        let group = |start: usize| &nodes[start.min(nodes.len())..(start + GROUP).min(nodes.len())];
        prefetch_offsets(relation, group(0));
        prefetch_offsets(relation, group(GROUP));
        prefetch_pages(relation, relation.senders, group(0));
        for (index, (&node, end)) in nodes.iter().zip(&mut out.indptr[first_end..]).enumerate() {
            if index % GROUP == 0 {
                prefetch_offsets(relation, group(index + 2 * GROUP));
                prefetch_pages(relation, relation.senders, group(index + GROUP));
                if KEEPS_NUMBERS {
                    prefetch_pages(relation, all_numbers, group(index + GROUP));
                }
            }
            let edges = relation.edges_to(node);
            let (candidates, their_numbers) = (&relation.senders[edges.clone()], &all_numbers[edges]);
            if candidates.len() <= fanout {
                candidates.iter().for_each(|sender| senders.push(sender));
                if KEEPS_NUMBERS {
                    their_numbers.iter().for_each(|number| numbers.push(number));
                }
            } else {
                // Floyd's method. A bit for each pick, modulo 64, spares most searches.
                let (mut draws, mut filter) = (relation.draws(key, node), 0u64);
                for count in 0..fanout {
                    let last = candidates.len() - fanout + count;
                    let mut pick = draws.below(last + 1);
                    if filter & 1 << (pick % 64) != 0 && picks[..count].contains(&pick) {
                        pick = last;
                    }
                    filter |= 1 << (pick % 64);
                    picks[count] = pick;
                    senders.push(&candidates[pick]);
                    if KEEPS_NUMBERS {
                        numbers.push(&their_numbers[pick]);
                    }
                }
            }
            *end = (first_edge + senders.count) as u32;
        }
        numbers.finish();
        let count = senders.finish();
        out.senders.truncate(first_edge + count);
        out.edge_numbers.truncate(first_edge + count);
        if relation.first_sender > 0 {
            out.senders[first_edge..].iter_mut().for_each(|sender| *sender += relation.first_sender);
        }
    }
}

#[inline(always)]
fn prefetch_offsets(relation: &Relation<'_>, nodes: &[u32]) {
    nodes.iter().for_each(|&node| relation.prefetch_edges_to(node));
}

/// Has the pages of these columns looked up together, where the picks would have them looked up one by one.
#[inline(always)]
fn prefetch_pages(relation: &Relation<'_>, by_edge: &[u32], nodes: &[u32]) {
    for &node in nodes {
        let edges = relation.edges_to(node);
        prefetch(by_edge, edges.start + edges.len() / 2);
    }
}

/// Copies scattered values into `out`, each once it has had time to arrive from memory.
struct LaggingCopy<'a, T> {
    out: &'a mut [T],
    coming: [&'a u32; LAG],
    count: usize,
}

impl<'a, T: From<u32>> LaggingCopy<'a, T> {
    #[inline(always)]
    fn new(out: &'a mut [T]) -> Self {
        Self { out, coming: [&0; LAG], count: 0 }
    }

    #[inline(always)]
    fn push(&mut self, value: &'a u32) {
        prefetch(std::slice::from_ref(value), 0);
        let earlier = std::mem::replace(&mut self.coming[self.count % LAG], value);
        if let Some(out) = self.out.get_mut(self.count.wrapping_sub(LAG)) {
            *out = T::from(*earlier);
        }
        self.count += 1;
    }

    /// Copies the rest, and returns how many there are in all.
    #[inline(always)]
    fn finish(self) -> usize {
        for index in self.count.saturating_sub(LAG)..self.count {
            self.out[index] = T::from(*self.coming[index % LAG]);
        }
        self.count
    }
}
