//! Prefetches for the columns that the hop loop comes to next.

use std::hint::select_unpredictable;
use std::ops::Range;

use bytemuck::{NoUninit, bytes_of};

use super::cpu::{LINE_BYTES, PAGES_AT_ONCE, prefetch};
use super::subgraphs::Subgraphs;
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

/// A group of columns starts at `position`, which is in the span with that index. It prefetches the contents of the next
/// group, and the offsets of the one after. Those may be another graph's, which only wastes the prefetch.
#[inline(always)]
pub fn look_ahead(topology: &Topology<'_>, all: &Subgraphs, [mut span, position]: [usize; 2], reads: ColumnReads) {
    let mut burst = Burst { lines: [&0; Burst::MAX_LINES], count: 0 };
    let mut searches = Searches { lists: [(&[], 0); GROUP], count: 0 };
    let group = |index: usize| all.nodes.iter().copied().enumerate().skip(position + index * GROUP).take(GROUP);
    let sampled = |node: u32| {
        let relations = if (node as usize) < topology.node_count() { topology.incoming(node) } else { 0..0 };
        topology.relations[relations].iter().filter(|relation| relation.fanouts[reads.hop] != 0)
    };
    for (_, node) in group(2) {
        for relation in sampled(node) {
            burst.add_index(relation.offsets, relation.receiver(node) as usize);
        }
    }
    for (position, node) in group(1) {
        for relation in sampled(node) {
            let edges = relation.edges_to(node);
            match relation.times.filter(|_| reads.searches_times && !edges.is_empty()) {
                Some(times) if edges.len() > Searches::SHORT => {
                    span += all.span_ends[span..].iter().take_while(|&&end| end as usize <= position).count();
                    let visible = all.members[span % all.members.len()].visible;
                    burst.add(times, edges.end - 1);
                    searches.add(&times[edges.clone()], visible.map_or(0, |visible| visible.last));
                }
                Some(times) => burst.add_across(times, edges.clone()),
                None => {}
            }
            burst.add_column(relation, edges, reads);
        }
    }
    burst.issue();
    searches.run();
}

/// Binary searches that advance in step, so that their misses overlap. They only bring in what the real ones will read.
struct Searches<'a> {
    /// What is left of each list of times, and the time that is looked for.
    lists: [(&'a [i64], i64); GROUP],
    count: usize,
}

impl<'a> Searches<'a> {
    /// So many times are prefetched whole.
    const SHORT: usize = 16;

    #[inline(always)]
    fn add(&mut self, times: &'a [i64], wanted: i64) {
        if self.count == GROUP {
            self.run();
        }
        self.lists[self.count] = (times, wanted);
        self.count += 1;
    }

    #[inline(always)]
    fn run(&mut self) {
        self.lists[..self.count].iter().for_each(|(times, _)| prefetch(times, times.len() / 2));
        while self.count > 0 {
            let lists = &mut self.lists[..self.count];
            for (times, wanted) in lists.iter_mut() {
                let half = times.len() / 2;
                *times = &times[select_unpredictable(times[half] <= *wanted, half, 0)..][..times.len() - half];
            }
            self.count = 0;
            for index in 0..lists.len() {
                prefetch(lists[index].0, lists[index].0.len() / 2);
                lists[self.count] = lists[index];
                self.count += usize::from(lists[index].0.len() > Self::SHORT / 2);
            }
        }
    }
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
