//! Gives the senders that a hop found their positions in the batch.
//!
//! A sender that the subgraph already has keeps its first position. The others are appended in ascending order. Three
//! methods give that same result: a bitmap of the graph's nodes where it is no larger than the hop, counting for a small
//! subgraph, and else a sort.

use std::hint::select_unpredictable;
use std::ops::Range;

/// Positions and edge indexes stay below this, which leaves a bit to tell them apart.
pub const MAX_INDEX: usize = 1 << 31;

/// One subgraph's share of one hop.
pub struct HopSenders<'a> {
    /// Flat numbers, all below `node_count`.
    pub nodes: &'a mut Vec<u32>,
    /// Flat numbers at `edges`, to be replaced by positions.
    pub senders: &'a mut Vec<u32>,
    /// The subgraph's positions so far, in ascending order.
    pub known: &'a [Range<usize>],
    pub edges: &'a [Range<usize>],
    pub node_count: usize,
}

impl HopSenders<'_> {
    #[inline(always)]
    fn edge_count(&self) -> usize {
        self.edges.iter().map(Range::len).sum()
    }

    #[inline(always)]
    fn known_count(&self) -> usize {
        self.known.iter().map(Range::len).sum()
    }
}

#[derive(Default)]
pub struct Numberer {
    bitmap: ByBitmap,
    counting: ByCounting,
    sort: BySort,
}

impl Numberer {
    #[inline(always)]
    pub fn number(&mut self, hop: HopSenders<'_>) {
        match hop.edge_count() {
            0 => {}
            edges if hop.node_count / 64 <= edges + hop.known_count() => self.bitmap.number(hop),
            edges if edges + hop.known_count() <= ByCounting::MAX_ITEMS => self.counting.number(hop),
            _ => self.sort.number(hop),
        }
    }
}

/// A set of nodes, a bit for each.
#[derive(Default)]
struct Bitmap {
    words: Vec<u64>,
}

impl Bitmap {
    #[inline(always)]
    fn reset(&mut self, node_count: usize) {
        self.words.clear();
        self.words.resize(node_count.div_ceil(64), 0);
    }

    #[inline(always)]
    fn insert_all(&mut self, nodes: &[u32]) {
        let words = &mut self.words[..];
        for &node in nodes {
            words[node as usize / 64] |= 1 << (node % 64);
        }
    }
}

/// Tells whether a node is in a [`Bitmap`] and how many members lie below it, both from one read.
#[derive(Default)]
struct Ranks {
    /// For each 32 nodes: their bits, and the rank of the first.
    groups: Vec<[u32; 2]>,
}

impl Ranks {
    /// Members are listed so many at a time, since a branch for each would be mispredicted.
    const ROUND: usize = 6;

    /// Ranks count from `first`. Returns the one after the last.
    #[inline(always)]
    fn fill(&mut self, set: &Bitmap, first: u32) -> u32 {
        self.groups.resize(2 * set.words.len(), [0; 2]);
        let mut next = first;
        for (groups, &word) in self.groups.as_chunks_mut::<2>().0.iter_mut().zip(&set.words) {
            *groups = [[word as u32, next], [(word >> 32) as u32, next + (word as u32).count_ones()]];
            next += word.count_ones();
        }
        next
    }

    #[inline(always)]
    fn lookup(&self) -> impl Fn(u32) -> (bool, u32) {
        let groups = &self.groups[..];
        #[inline(always)]
        move |node| {
            let ([bits, first], place) = (groups[node as usize / 32], node % 32);
            (bits >> place & 1 != 0, first + (bits & ((1 << place) - 1)).count_ones())
        }
    }

    /// Puts each member at its rank. `out` has [`Self::ROUND`] more places, which may be written to.
    #[inline(always)]
    fn list(&self, out: &mut [u32]) {
        for (index, &[[low, first], [high, _]]) in self.groups.as_chunks::<2>().0.iter().enumerate() {
            let (mut word, mut next) = (u64::from(high) << 32 | u64::from(low), first as usize);
            while word != 0 {
                for member in &mut out[next..][..Self::ROUND] {
                    *member = (index as u32 * 64).wrapping_add(word.trailing_zeros());
                    word &= word.wrapping_sub(1);
                }
                next += Self::ROUND;
            }
        }
    }
}

/// At 4 bits a node, its random accesses stay in the cache where a table of positions would not.
#[derive(Default)]
struct ByBitmap {
    new: Bitmap,
    known: Bitmap,
    /// Of the new nodes, and then of the known ones.
    ranks: Ranks,
    /// A bit for each edge whose sender is known.
    set_aside: Vec<u64>,
    /// By rank among the known nodes.
    known_positions: Vec<u32>,
}

impl ByBitmap {
    #[inline(always)]
    fn number(&mut self, hop: HopSenders<'_>) {
        self.new.reset(hop.node_count);
        for edges in hop.edges {
            self.new.insert_all(&hop.senders[edges.clone()]);
        }
        self.known.reset(hop.node_count);
        for run in hop.known {
            self.known.insert_all(&hop.nodes[run.clone()]);
        }
        for (new, known) in self.new.words.iter_mut().zip(&self.known.words) {
            *new &= !known;
        }

        let end = self.ranks.fill(&self.new, hop.nodes.len() as u32) as usize;
        hop.nodes.resize(end + Ranks::ROUND, 0);
        self.ranks.list(hop.nodes);
        hop.nodes.truncate(end);

        // Whether a sender is new is a coin toss, so the known ones are set aside without a branch.
        self.set_aside.clear();
        for edges in hop.edges {
            let new_position = self.ranks.lookup();
            for senders in hop.senders[edges.clone()].chunks_mut(64) {
                let mut are_new = u64::MAX;
                for sender in senders.iter_mut().rev() {
                    let (is_new, position) = new_position(*sender);
                    *sender = select_unpredictable(is_new, position, *sender);
                    are_new = are_new << 1 | u64::from(is_new);
                }
                self.set_aside.push(!are_new);
            }
        }

        self.known_positions.resize(self.ranks.fill(&self.known, 0) as usize, 0);
        let (known_rank, known_positions) = (self.ranks.lookup(), &mut self.known_positions[..]);
        // Backwards, so that a seed drawn twice is left with its first position.
        for run in hop.known.iter().rev() {
            for (position, &node) in run.clone().zip(&hop.nodes[run.clone()]).rev() {
                known_positions[known_rank(node).1 as usize] = position as u32;
            }
        }

        let mut set_aside = self.set_aside.iter();
        for edges in hop.edges {
            for (senders, &(mut places)) in hop.senders[edges.clone()].chunks_mut(64).zip(set_aside.by_ref()) {
                while places != 0 {
                    let sender = &mut senders[places.trailing_zeros() as usize];
                    places &= places - 1;
                    *sender = known_positions[known_rank(*sender).1 as usize];
                }
            }
        }
    }
}

/// Ranks each known node and sender by counting the lower ones. That is quadratic, but runs in vectors with no branch.
#[derive(Default)]
struct ByCounting {
    /// Flat numbers, as signed integers of the same order: the known nodes, then the senders.
    items: Vec<i32>,
    ranks: Vec<u32>,
    /// By rank: a flat number, and its position, [`Self::NEW`] or [`Self::UNUSED`].
    ranked: Vec<[u32; 2]>,
}

impl ByCounting {
    const MAX_ITEMS: usize = 512;
    const NEW: u32 = u32::MAX;
    const UNUSED: u32 = u32::MAX - 1;

    #[inline(always)]
    fn number(&mut self, hop: HopSenders<'_>) {
        let signed = |node: &u32| (node ^ 1 << 31) as i32;
        self.items.clear();
        hop.known.iter().for_each(|run| self.items.extend(hop.nodes[run.clone()].iter().map(signed)));
        hop.edges.iter().for_each(|edges| self.items.extend(hop.senders[edges.clone()].iter().map(signed)));
        let count = self.items.len();
        self.rank();

        let (known_ranks, sender_ranks) = self.ranks[..count].split_at(hop.known_count());
        self.ranked.clear();
        self.ranked.resize(count, [0, Self::UNUSED]);
        let ranked = &mut self.ranked[..];
        for (&rank, &item) in sender_ranks.iter().zip(&self.items[known_ranks.len()..]) {
            ranked[rank as usize] = [item as u32 ^ 1 << 31, Self::NEW];
        }
        // Backwards, so that a seed drawn twice is left with its first position.
        for (&rank, position) in known_ranks.iter().rev().zip(hop.known.iter().cloned().flatten().rev()) {
            ranked[rank as usize][1] = position as u32;
        }

        let mut next = hop.nodes.len();
        hop.nodes.resize(next + sender_ranks.len() + 1, 0);
        let nodes = &mut hop.nodes[..];
        for [node, position] in ranked.iter_mut() {
            let is_new = *position == Self::NEW;
            nodes[next] = *node;
            *position = select_unpredictable(is_new, next as u32, *position);
            next += usize::from(is_new);
        }
        hop.nodes.truncate(next);
        let mut sender_ranks = sender_ranks.iter();
        for edges in hop.edges {
            for (sender, &rank) in hop.senders[edges.clone()].iter_mut().zip(sender_ranks.by_ref()) {
                *sender = ranked[rank as usize][1];
            }
        }
    }

    /// Pads the items, so that there may be more ranks than there were items.
    #[inline(always)]
    fn rank(&mut self) {
        const AT_ONCE: usize = 8;
        // No item is higher than the padding, which spares the vector loop its remainder.
        self.items.resize(self.items.len().next_multiple_of(AT_ONCE), i32::MAX);
        self.ranks.clear();
        for items in self.items.as_chunks::<AT_ONCE>().0 {
            let mut ranks = [0u32; AT_ONCE];
            for &other in &self.items {
                for (rank, &item) in ranks.iter_mut().zip(items) {
                    *rank += u32::from(other < item);
                }
            }
            self.ranks.extend_from_slice(&ranks);
        }
    }
}

/// Sorts known nodes and senders together. Its time and memory follow the hop alone.
#[derive(Default)]
struct BySort {
    /// A flat number in the high half. In the low half its position, or `MAX_INDEX` plus the index of its edge.
    items: Vec<u64>,
    spare: Vec<u64>,
    bucket_starts: Vec<u32>,
}

impl BySort {
    #[inline(always)]
    fn number(&mut self, hop: HopSenders<'_>) {
        let item = |(&node, tag): (&u32, usize)| u64::from(node) << 32 | tag as u64;
        self.items.clear();
        for run in hop.known {
            self.items.extend(hop.nodes[run.clone()].iter().zip(run.clone()).map(item));
        }
        for edges in hop.edges {
            let tags = MAX_INDEX + edges.start..MAX_INDEX + edges.end;
            self.items.extend(hop.senders[edges.clone()].iter().zip(tags).map(item));
        }
        self.sort(hop.node_count);

        // Every item writes to both lists, which is faster than a branch; each list has a place for what is not meant.
        let (mut next, discard_index) = (hop.nodes.len(), hop.senders.len());
        hop.nodes.resize(next + hop.edge_count() + 1, 0);
        hop.senders.push(0);
        let (nodes, senders) = (&mut hop.nodes[..], &mut hop.senders[..]);
        let (mut previous, mut position) = (u32::MAX, 0);
        for &item in &self.items {
            let (node, tag) = ((item >> 32) as u32, item as u32 as usize);
            let (is_first, is_sender) = (node != previous, tag >= MAX_INDEX);
            position = select_unpredictable(is_first, select_unpredictable(is_sender, next, tag), position);
            nodes[next] = node;
            next += usize::from(is_first & is_sender);
            senders[select_unpredictable(is_sender, tag % MAX_INDEX, discard_index)] = position as u32;
            previous = node;
        }
        hop.nodes.truncate(next);
        hop.senders.truncate(discard_index);
    }

    /// A radix sort on the high halves. It is stable, and the low halves already ascend.
    #[inline(always)]
    fn sort(&mut self, node_count: usize) {
        let widest_digit_bits = match self.items.len() {
            // Wide digits save a pass, as long as their buckets are worth clearing and all stay in the cache.
            2_048..65_536 => 11,
            _ => 8,
        };
        let bits = node_count.next_power_of_two().ilog2().max(1);
        let digit_bits = bits.div_ceil(bits.div_ceil(widest_digit_bits));
        self.spare.resize(self.items.len(), 0);
        self.bucket_starts.resize(1 << digit_bits, 0);
        let (starts, mask) = (&mut self.bucket_starts[..], (1 << digit_bits) - 1);
        for shift in (32..32 + bits).step_by(digit_bits as usize) {
            starts.fill(0);
            for &item in &self.items {
                starts[(item >> shift) as usize & mask] += 1;
            }
            let mut total = 0;
            for start in starts.iter_mut() {
                total += std::mem::replace(start, total);
            }
            let sorted = &mut self.spare[..];
            for &item in &self.items {
                let start = &mut starts[(item >> shift) as usize & mask];
                sorted[*start as usize] = item;
                *start += 1;
            }
            std::mem::swap(&mut self.items, &mut self.spare);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use super::*;

    #[test]
    fn all_methods_number_as_a_map_does() {
        let mut numberer = Numberer::default();
        for seed in 0..120 {
            let mut random = fastrand::Rng::with_seed(seed);
            let node_count = [1, 2, 63, 64, 65, 5_000, 3_000_000, u32::MAX][seed as usize % 8];
            let size = if seed == 6 { 70_000 } else { [3, 40, 150, 900, 3_000][seed as usize % 5] };
            let pool: Vec<_> = (0..size).map(|_| random.u32(..node_count)).chain([0, node_count - 1]).collect();
            let mut draw = || (0..size).map(|_| pool[random.usize(..pool.len())]).collect::<Vec<_>>();
            let (nodes, senders) = (draw(), draw());
            // The gaps belong to other members.
            let (known, edges) = ([0..size / 8, size / 2..size * 2 / 3], [0..size / 3, size / 3 + 1..size]);

            let mut positions = BTreeMap::new();
            for position in known.iter().cloned().flatten() {
                positions.entry(nodes[position]).or_insert(position as u32);
            }
            let mut expected = (nodes.clone(), senders.clone());
            for node in edges.iter().cloned().flatten().map(|edge| senders[edge]).collect::<BTreeSet<_>>() {
                positions.entry(node).or_insert_with(|| {
                    expected.0.push(node);
                    expected.0.len() as u32 - 1
                });
            }
            edges.iter().cloned().flatten().for_each(|edge| expected.1[edge] = positions[&senders[edge]]);

            for method in ["sort", "bitmap", "counting"] {
                let mut found = (nodes.clone(), senders.clone());
                let (nodes, senders) = (&mut found.0, &mut found.1);
                let hop = HopSenders { nodes, senders, known: &known, edges: &edges, node_count: node_count as usize };
                match method {
                    "bitmap" if node_count < u32::MAX => numberer.bitmap.number(hop),
                    "counting" if size < 1000 => numberer.counting.number(hop),
                    _ => numberer.sort.number(hop),
                }
                assert!(found == expected, "seed {seed}, by {method}");
            }
        }
    }

    #[test]
    fn a_small_job_in_a_huge_graph_takes_little_memory() {
        let (mut nodes, mut senders) = (vec![4_000_000_000], vec![7, 4_000_000_000, 5, 7]);
        let (known, edges) = (0..1, 0..4);
        let mut numberer = Numberer::default();
        numberer.number(HopSenders {
            nodes: &mut nodes,
            senders: &mut senders,
            known: &[known],
            edges: &[edges],
            node_count: 1 << 32,
        });
        assert_eq!((nodes, senders), (vec![4_000_000_000, 5, 7], vec![2, 0, 1, 2]));
        assert_eq!(numberer.bitmap.new.words.capacity(), 0);
    }
}
