//! One graph as the hop loop reads it.
//!
//! The loop knows a node by its *flat number*: the types' nodes are counted through, one type after another.

use std::ops::Range;

use super::cpu::prefetch;
use super::random::{Draws, Key};
use crate::graph::{Csc, Graph, Indexes};

/// One edge type.
pub struct Relation<'a> {
    pub edge_type: u32,
    /// One for each hop; negative means all.
    pub fanouts: &'a [i32],
    /// Whether [`Exclusions`](super::Exclusions) apply to it.
    pub is_excludable: bool,
    name_key: Key,
    pub sender_type_key: Key,
    /// The flat number of the senders' node 0.
    pub first_sender: u32,
    first_receiver: u32,
    /// The maps under the arrays below.
    pub csc: &'a Csc,
    pub offsets: Indexes<'a>,
    pub senders: &'a [u32],
    pub edge_numbers: Indexes<'a>,
    pub times: Option<&'a [i64]>,
    /// Whether they are the edges' own, and not their senders'.
    pub has_own_times: bool,
    pub cumulative_weights: Option<&'a [f64]>,
}

impl Relation<'_> {
    /// A receiver's number within its type.
    #[inline(always)]
    pub fn receiver(&self, flat: u32) -> u32 {
        flat.wrapping_sub(self.first_receiver)
    }

    /// The random numbers of a receiver's column, given the key of the subgraph and the hop.
    #[inline(always)]
    pub fn draws(&self, key: Key, flat: u32) -> Draws {
        key.with(u64::from(self.name_key) ^ u64::from(self.receiver(flat))).draws()
    }

    /// Where a receiver's edges are in the arrays.
    #[inline(always)]
    pub fn edges_to(&self, flat: u32) -> Range<usize> {
        let node = self.receiver(flat) as usize;
        self.offsets.get(node) as usize..self.offsets.get(node + 1) as usize
    }

    #[inline(always)]
    pub fn prefetch_edges_to(&self, flat: u32) {
        prefetch_index(self.offsets, self.receiver(flat) as usize);
    }
}

#[inline(always)]
pub fn prefetch_index(indexes: Indexes<'_>, index: usize) {
    match indexes {
        Indexes::U32(values) => prefetch(values, index),
        Indexes::U64(values) => prefetch(values, index),
    }
}

pub struct Topology<'a> {
    /// Tells graphs apart in [`Exclusions`](super::Exclusions).
    pub(super) graph_id: u32,
    /// Tells apart the graphs of all streams, for as long as they are open.
    pub(super) graph_address: usize,
    /// Each node type's flat numbers, and the relations that it receives.
    node_types: Vec<(Range<u32>, Range<usize>)>,
    pub(super) relations: Vec<Relation<'a>>,
}

impl<'a> Topology<'a> {
    /// `fanouts` and `is_excludable` go by edge type. The graph must have fewer than 2^32 nodes in all.
    pub fn new(graph: &'a Graph, graph_id: u32, fanouts: &'a [Vec<i32>], is_excludable: &[bool]) -> Self {
        let mut end = 0;
        let mut node_types = Vec::with_capacity(graph.node_types.len());
        for nodes in &graph.node_types {
            node_types.push((end..end + nodes.count, 0..0));
            end += nodes.count;
        }
        let mut relations = Vec::with_capacity(graph.edge_types.len());
        for to in 0..node_types.len() {
            let first = relations.len();
            let incoming = graph.edge_types.iter().enumerate().filter(|(_, edges)| edges.to == to);
            relations.extend(incoming.map(|(index, edges)| Relation {
                edge_type: index as u32,
                fanouts: &fanouts[index],
                is_excludable: is_excludable[index],
                name_key: Key::of_name(&edges.name),
                sender_type_key: Key::of_name(&graph.node_types[edges.from].name),
                first_sender: node_types[edges.from].0.start,
                first_receiver: node_types[to].0.start,
                csc: &edges.csc,
                offsets: edges.csc.offsets(),
                senders: edges.csc.senders(),
                edge_numbers: edges.csc.edge_numbers(),
                times: edges.csc.times(),
                has_own_times: edges.has_own_times,
                cumulative_weights: edges.csc.cumulative_weights(),
            }));
            node_types[to].1 = first..relations.len();
        }
        Self { graph_id, graph_address: std::ptr::from_ref(graph).addr(), node_types, relations }
    }

    /// The flat numbers of a type's nodes.
    pub fn nodes_of(&self, node_type: usize) -> Range<u32> {
        self.node_types[node_type].0.clone()
    }

    pub(super) fn node_count(&self) -> usize {
        self.node_types.last().map_or(0, |(nodes, _)| nodes.end as usize)
    }

    /// In a graph of one node type and one edge type.
    pub(super) fn only_relation(&self) -> Option<&Relation<'a>> {
        self.relations.first().filter(|_| self.relations.len() == 1 && self.node_types.len() == 1)
    }

    /// How many of a span's nodes have the type of its first. A span is in order of type.
    pub(super) fn count_first_type(&self, nodes: &[u32]) -> usize {
        let end = nodes.first().map_or(0, |&first| self.nodes_of(self.type_of(first)).end);
        nodes.partition_point(|&node| node < end)
    }

    /// A number past the last node counts as the last type's.
    #[inline(always)]
    fn type_of(&self, flat: u32) -> usize {
        self.node_types[1..].partition_point(|(nodes, _)| nodes.start <= flat)
    }

    /// The indexes in `relations` of those that a node receives.
    #[inline(always)]
    pub(super) fn incoming(&self, flat: u32) -> Range<usize> {
        self.node_types[self.type_of(flat)].1.clone()
    }
}
