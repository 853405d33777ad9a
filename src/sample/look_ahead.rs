//! Prefetches for the columns that the hop loop comes to next.

use std::ops::Range;

use bytemuck::{NoUninit, bytes_of};

use super::cpu::{LINE_BYTES, PAGES_AT_ONCE, prefetch};
use super::topology::{Relation, Topology};
use crate::config::SamplerKind;
use crate::graph::Indexes;

/// The hop loop looks ahead once for so many columns.
pub const GROUP: usize = PAGES_AT_ONCE;

/// What a hop reads of each column, beside its offsets and some senders.
#[derive(Clone, Copy)]
pub struct ColumnReads {
    pub hop: usize,
    pub kind: SamplerKind,
    pub searches_times: bool,
    pub needs_edge_numbers: bool,
}

/// `nodes` start with a group of columns. It prefetches the contents of the next group, and the offsets of the one
/// after. Those may be another graph's, which only wastes the prefetch.
#[inline(always)]
pub fn look_ahead(topology: &Topology<'_>, nodes: &[u32], reads: ColumnReads) {
    let mut burst = Burst { lines: [&0; Burst::MAX_LINES], count: 0 };
    let group = |index: usize| nodes.iter().skip(index * GROUP).take(GROUP).copied();
    let sampled = |node: u32| {
        let relations = if (node as usize) < topology.node_count() { topology.incoming(node) } else { 0..0 };
        topology.relations[relations].iter().filter(|relation| relation.fanouts[reads.hop] != 0)
    };
    for node in group(2) {
        for relation in sampled(node) {
            burst.add_index(relation.offsets, relation.receiver(node) as usize);
        }
    }
    for node in group(1) {
        for relation in sampled(node) {
            burst.add_column(relation, relation.edges_to(node), reads);
        }
    }
    burst.issue();
}

/// Lines whose prefetches are held back until they can follow one another, so that their pages are looked up together.
struct Burst<'a> {
    lines: [&'a u8; Burst::MAX_LINES],
    count: usize,
}

impl<'a> Burst<'a> {
    const MAX_LINES: usize = 64;

    #[inline(always)]
    fn add_column(&mut self, relation: &Relation<'a>, edges: Range<usize>, reads: ColumnReads) {
        if edges.is_empty() {
            return;
        }
        if let Some(times) = relation.times.filter(|_| reads.searches_times) {
            self.add_across(times, edges.clone());
        }
        if let Some(sums) = relation.cumulative_weights {
            self.add_across(sums, edges.clone());
        }
        let middle = edges.start + edges.len() / 2;
        match reads.kind {
            SamplerKind::Labor => self.add_across(relation.senders, edges),
            _ => self.add(relation.senders, middle),
        }
        if reads.needs_edge_numbers {
            self.add_index(relation.edge_numbers, middle);
        }
    }

    #[inline(always)]
    fn add_index(&mut self, indexes: Indexes<'a>, index: usize) {
        match indexes {
            Indexes::U32(values) => self.add(values, index),
            Indexes::U64(values) => self.add(values, index),
        }
    }

    /// All of a short range, and of a long one the places where a binary search starts.
    #[inline(always)]
    fn add_across<T: NoUninit>(&mut self, values: &'a [T], range: Range<usize>) {
        const MOST_LINES: usize = 8;
        let step = (range.len() / MOST_LINES).max(LINE_BYTES / size_of::<T>());
        let mut index = range.start;
        while index < range.end {
            self.add(values, index);
            index += step;
        }
        self.add(values, range.end - 1);
    }

    #[inline(always)]
    fn add<T: NoUninit>(&mut self, values: &'a [T], index: usize) {
        if self.count == Self::MAX_LINES {
            self.issue();
        }
        self.lines[self.count] = values.get(index).map_or(&0, |value| &bytes_of(value)[0]);
        self.count += 1;
    }

    #[inline(always)]
    fn issue(&mut self) {
        self.lines[..self.count].iter().for_each(|&line| prefetch(std::slice::from_ref(line), 0));
        self.count = 0;
    }
}
