//! Tells the pairs that `filter` keeps from being negatives.

use crate::batch::source::Source;
use crate::graph::{Column, EdgeType, TimeKind};

pub struct TruePairs<'a> {
    source: &'a Source,
    edges: &'a EdgeType,
    /// In `eval`. Training knows only the edges that carry messages and its own seeds, so held-out ones shape nothing.
    knows_all: bool,
    /// Under `temporal`, a pair that has a time is true only at that time.
    times: Option<(i64, TimeKind)>,
    edge_times: Option<&'a Column>,
}

impl<'a> TruePairs<'a> {
    pub fn new(source: &'a Source, edges: &'a EdgeType, knows_all: bool, seed_time: Option<i64>) -> Self {
        let times = seed_time.zip(source.time_kind);
        Self { source, edges, knows_all, times, edge_times: times.and_then(|_| edges.own_times()) }
    }

    pub fn contains(&self, pair: [u32; 2]) -> bool {
        self.edges.all_edges.numbers_between(pair).any(|number| self.counts_edge(number, pair[0]))
            || self.table_rows(pair).any(|row| self.counts_row(row))
    }

    fn table_rows(&self, pair: [u32; 2]) -> impl Iterator<Item = u64> {
        let pairs = self.source.seed_table.as_ref().filter(|_| self.is_seeds_type()).and_then(|it| it.pairs.as_ref());
        pairs.into_iter().flat_map(move |pairs| pairs.numbers_between(pair))
    }

    fn is_seeds_type(&self) -> bool {
        std::ptr::eq(self.edges, &self.source.graph.edge_types[self.source.seeds.type_index])
    }

    fn counts_edge(&self, number: u64, sender: u32) -> bool {
        let source = self.source;
        let is_seed = || source.seed_table.is_none() && self.is_seeds_type() && source.seeds.has_row(number);
        let is_then = |(column, (time, kind)): (&Column, _)| column.time_key(number as usize, kind) == time;
        self.edge_times.zip(self.times).is_none_or(is_then)
            && (self.knows_all || source.carries_messages(self.edges, number, sender) || is_seed())
    }

    fn counts_row(&self, row: u64) -> bool {
        let seeds = &self.source.seeds;
        self.times.is_none_or(|(time, _)| seeds.time(row) == Some(time)) && (self.knows_all || seeds.has_row(row))
    }
}
