//! The edges of one direction of a type, in a form that sorts.

use bytemuck::{Pod, Zeroable};

use crate::compile::catalog::{Catalog, title};
use crate::graph::{Column, DROPPED, TimeKind};

/// One direction of an edge type. The slices are by edge number.
pub struct Edges<'a> {
    pub(super) title: String,
    /// The edge number of the first row, where earlier ones are left out.
    pub(super) first_row: usize,
    senders: &'a [u32],
    receivers: &'a [u32],
    pub(super) receiver_count: u32,
    is_undirected: bool,
    pub(super) is_sorted: bool,
    /// Each row's split code, and whether each code is to be kept.
    pub splits: Option<(&'a [u8], [bool; 256])>,
    /// To sort by before the sender.
    pub times: Option<(EdgeTimes<'a>, TimeKind)>,
}

/// Where an edge's time comes from.
#[derive(Clone, Copy)]
pub enum EdgeTimes<'a> {
    Own(&'a Column),
    /// A column of the senders' node type.
    OfSender(&'a Column),
}

impl<'a> Edges<'a> {
    pub fn all(catalog: &Catalog, index: usize, is_reverse: bool, [src, dst]: [&'a [u32]; 2]) -> Self {
        let edges = &catalog.edges[index];
        let (senders, receivers, receiver_type) =
            if is_reverse { (dst, src, edges.from) } else { (src, dst, edges.to) };
        let noun = if is_reverse { "edges in reverse" } else { "edges" };
        Self {
            title: title(noun, &edges.name, catalog.edges.len()),
            first_row: 0,
            senders,
            receivers,
            receiver_count: catalog.nodes[receiver_type].count,
            is_undirected: edges.undirected,
            is_sorted: edges.is_sorted && !is_reverse && !edges.undirected,
            splits: None,
            times: None,
        }
    }

    /// The pairs of a seed table.
    pub(super) fn of_seeds([senders, receivers]: [&'a [u32]; 2], receiver_count: u32, is_undirected: bool) -> Self {
        let title = "the seeds".to_owned();
        Self {
            title,
            first_row: 0,
            senders,
            receivers,
            receiver_count,
            is_undirected,
            is_sorted: false,
            splits: None,
            times: None,
        }
    }

    /// Without the first rows. It must have no splits or times.
    pub(super) fn after(self, first_row: usize) -> Self {
        Self { first_row, senders: &self.senders[first_row..], receivers: &self.receivers[first_row..], ..self }
    }

    pub(super) fn row_count(&self) -> usize {
        self.senders.len()
    }

    pub(super) fn copies(&self) -> usize {
        1 + usize::from(self.is_undirected)
    }

    /// Visits each edge's receiver and key.
    #[inline(always)]
    pub(super) fn for_each<K: SortKey>(&self, rows: impl Iterator<Item = usize>, mut visit: impl FnMut(u32, K)) {
        let (senders, receivers, is_undirected) = (self.senders, self.receivers, self.is_undirected);
        let (splits, first_row) = (self.splits.as_ref(), self.first_row);
        for row in rows {
            let (sender, receiver) = (senders[row], receivers[row]);
            if sender == DROPPED || splits.is_some_and(|(codes, kept)| !kept[usize::from(codes[row])]) {
                continue;
            }
            let key = |sender: u32| {
                let time = match self.times.filter(|_| K::HAS_TIME) {
                    None => 0,
                    Some((EdgeTimes::Own(column), kind)) => column.time_key(row, kind),
                    Some((EdgeTimes::OfSender(column), kind)) => column.time_key(sender as usize, kind),
                };
                K::pack(WideKey { time, sender, number: (first_row + row) as u64 })
            };
            visit(receiver, key(sender));
            if is_undirected && sender != receiver {
                visit(sender, key(receiver));
            }
        }
    }
}

/// An edge but for its receiver, which sorts into the order of that receiver's list.
pub(super) trait SortKey: Pod + Ord + Send + Sync {
    const HAS_TIME: bool = true;

    fn pack(edge: WideKey) -> Self;
    fn unpack(self) -> WideKey;
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C, packed)]
pub(super) struct WideKey {
    pub time: i64,
    pub sender: u32,
    pub number: u64,
}

impl SortKey for WideKey {
    fn pack(edge: WideKey) -> Self {
        edge
    }

    fn unpack(self) -> WideKey {
        self
    }
}

/// With no time and a number of 32 bits, an edge is one integer, which sorts without branches. It is not a bare `u64`,
/// whose sort rustc would take from arrow-ord, which is built unoptimised.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(transparent)]
pub(super) struct PlainKey(u64);

impl SortKey for PlainKey {
    const HAS_TIME: bool = false;

    #[inline]
    fn pack(edge: WideKey) -> Self {
        Self(u64::from(edge.sender) << 32 | edge.number)
    }

    #[inline]
    fn unpack(self) -> WideKey {
        WideKey { time: 0, sender: (self.0 >> 32) as u32, number: u64::from(self.0 as u32) }
    }
}

/// Likewise, with a time.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(transparent)]
pub(super) struct TimedKey(i128);

impl SortKey for TimedKey {
    #[inline]
    fn pack(edge: WideKey) -> Self {
        Self(i128::from(edge.time) << 64 | i128::from(PlainKey::pack(edge).0))
    }

    #[inline]
    fn unpack(self) -> WideKey {
        WideKey { time: (self.0 >> 64) as i64, ..PlainKey(self.0 as u64).unpack() }
    }
}
