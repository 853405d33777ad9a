//! Takes small graphs whole: all their nodes as the first level, and all their edges as one hop.

use super::cpu::prefetch;
use super::hops::{OverLimit, SizeLimit};
use super::subgraphs::{Hop, Subgraph, Subgraphs};
use super::topology::{Relation, Topology, prefetch_index};
use crate::graph::{Graph, MemberNodes, WholeGraphs};

/// What is known of each edge, beyond its ends.
#[derive(Clone, Copy)]
pub struct EdgeDetails {
    pub numbers: bool,
    pub types: bool,
}

/// Fills [`Subgraphs`] that start out empty.
pub struct WholeTaker<'a> {
    pub out: &'a mut Subgraphs,
    pub details: EdgeDetails,
    pub limit: SizeLimit,
    /// For each node type, the position of the graph's first such node.
    pub first_positions: &'a mut Vec<u32>,
}

impl WholeTaker<'_> {
    pub fn add(
        &mut self,
        (graph, whole, topology): (&Graph, &WholeGraphs, &Topology<'_>),
        subgraph: Subgraph,
        number: u32,
    ) -> Result<(), OverLimit> {
        let first = self.out.nodes.len();
        let most_edges = self.limit.edges_beside(first + whole.node_count(number) as usize)?;
        self.first_positions.clear();
        for (node_type, members) in whole.members.iter().enumerate() {
            let (nodes, flat) = (&mut self.out.nodes, topology.nodes_of(node_type).start);
            self.first_positions.push(nodes.len() as u32);
            match members.of(number) {
                MemberNodes::Run(run) => nodes.extend(flat + run.start..flat + run.end),
                MemberNodes::Listed(listed) => nodes.extend(listed.iter().map(|node| flat + node)),
            }
        }
        self.out.add(subgraph, []);

        let senders_of = |relation: &Relation<'_>| {
            let from = graph.edge_types[relation.edge_type as usize].from;
            (whole.members[from].of(number), self.first_positions[from])
        };
        let out = &mut *self.out;
        if let Some(relation) = topology.only_relation()
            && let senders @ (MemberNodes::Run(run), _) = &senders_of(relation)
        {
            // The edges of a run of nodes lie together.
            let start_of = |node: u32| relation.offsets.get(node as usize) as usize;
            let (edges, first_edge) = (start_of(run.start)..start_of(run.end), out.senders.len());
            out.indptr.extend(run.clone().map(|node| (start_of(node) - edges.start + first_edge) as u32));
            return take_edges(out, (self.details, most_edges), relation, senders, edges);
        }
        for position in first..out.nodes.len() {
            let node = out.nodes[position];
            out.indptr.push(out.senders.len() as u32);
            for relation in &topology.relations[topology.incoming(node)] {
                take_edges(out, (self.details, most_edges), relation, &senders_of(relation), relation.edges_to(node))?;
            }
        }
        Ok(())
    }

    pub fn finish(self) {
        let Subgraphs { members, nodes, span_ends, hops, indptr, senders, .. } = self.out;
        indptr.push(senders.len() as u32);
        hops.push(Hop { columns: 0..nodes.len(), edges: 0..senders.len(), first_start: 0 });
        span_ends.resize(2 * members.len(), nodes.len() as u32);
    }
}

/// Each graph is three dependent reads from random places. In rounds over all the graphs, their misses overlap.
pub fn prefetch_whole(
    (graph, whole, topology): (&Graph, &WholeGraphs, &Topology<'_>),
    numbers: impl Iterator<Item = u32> + Clone,
) {
    for members in &whole.members {
        numbers.clone().for_each(|number| prefetch(members.starts.values::<u32>(), number as usize));
    }
    for relation in &topology.relations {
        let members = &whole.members[graph.edge_types[relation.edge_type as usize].to];
        let runs = numbers.clone().filter_map(|number| match members.of(number) {
            MemberNodes::Run(run) => Some([run.start as usize, run.end as usize]),
            MemberNodes::Listed(_) => None,
        });
        runs.clone().flatten().for_each(|node| prefetch_index(relation.offsets, node));
        runs.flatten().for_each(|node| prefetch(relation.senders, relation.offsets.get(node) as usize));
    }
}

fn take_edges(
    out: &mut Subgraphs,
    (details, most_edges): (EdgeDetails, usize),
    relation: &Relation<'_>,
    (nodes, first_position): &(MemberNodes<'_>, u32),
    edges: std::ops::Range<usize>,
) -> Result<(), OverLimit> {
    if out.senders.len() + edges.len() > most_edges {
        return Err(OverLimit);
    }
    let senders = relation.senders[edges.clone()].iter();
    match nodes {
        MemberNodes::Run(run) => out.senders.extend(senders.map(|sender| sender - run.start + first_position)),
        MemberNodes::Listed(listed) => {
            let place = |sender| listed.partition_point(|node| node < sender) as u32;
            out.senders.extend(senders.map(|sender| first_position + place(sender)));
        }
    }
    if details.numbers {
        out.edge_numbers.extend(edges.map(|edge| relation.edge_numbers.get(edge)));
    }
    if details.types {
        out.edge_types.resize(out.senders.len(), relation.edge_type);
    }
    Ok(())
}
