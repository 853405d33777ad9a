//! Sorts sampled nodes and edges by source and by type, as frames show them.

use super::fields::Scope;
use super::run_lengths::RunLengths;
use crate::batch::expand::{Expanded, Owner};
use crate::sample::Subgraphs;

/// The nodes of the batch, or of one type.
#[derive(Default)]
pub struct NodeList {
    /// Numbers within the type. Left empty where the sampler's own list serves.
    pub ids: Vec<u32>,
    pub sources: RunLengths,
    pub seeds: RunLengths,
    /// For each level.
    pub counts: Vec<i64>,
}

impl NodeList {
    fn reset(&mut self, level_count: usize) {
        self.ids.clear();
        self.sources.clear();
        self.seeds.clear();
        self.counts.clear();
        self.counts.resize(level_count, 0);
    }

    #[inline]
    fn count(&mut self, level: usize, owner: Owner, count: usize) {
        self.sources.push(owner.source.into(), count);
        self.seeds.push(owner.seed, count);
        self.counts[level] += count as i64;
    }
}

/// The edges of the batch, or of one type.
#[derive(Default)]
pub struct EdgeList {
    /// Positions within the types at the two ends. These three are left empty for the whole batch.
    pub senders: Vec<u32>,
    pub receivers: Vec<u32>,
    pub numbers: Vec<u64>,
    pub sources: RunLengths,
    /// For each hop.
    pub counts: Vec<i64>,
}

impl EdgeList {
    fn reset(&mut self, hop_count: usize) {
        self.senders.clear();
        self.receivers.clear();
        self.numbers.clear();
        self.sources.clear();
        self.counts.clear();
        self.counts.resize(hop_count, 0);
    }

    #[inline]
    fn count(&mut self, hop: usize, source: i64, count: usize) {
        self.sources.push(source, count);
        self.counts[hop] += count as i64;
    }
}

#[derive(Default)]
pub struct Lists {
    all_nodes: NodeList,
    all_edges: EdgeList,
    // The rest is for typed frames only.
    nodes_by_type: Vec<NodeList>,
    edges_by_type: Vec<EdgeList>,
    pub node_types: RunLengths,
    /// Each node's position among those of its type.
    typed_positions: Vec<u32>,
    pub typed_label_index: Vec<u32>,
}

impl Lists {
    pub fn nodes(&self, scope: Scope) -> &NodeList {
        match scope {
            Scope::Whole => &self.all_nodes,
            Scope::Type(index) => &self.nodes_by_type[index],
        }
    }

    pub fn edges(&self, scope: Scope) -> &EdgeList {
        match scope {
            Scope::Whole => &self.all_edges,
            Scope::Type(index) => &self.edges_by_type[index],
        }
    }

    pub fn list_all(&mut self, Expanded { subgraphs, owners, .. }: &Expanded) {
        self.all_nodes.reset(subgraphs.hops.len() + 1);
        self.all_edges.reset(subgraphs.hops.len());
        for level in 0..=subgraphs.hops.len() {
            for (index, &owner) in owners.iter().enumerate() {
                self.all_nodes.count(level, owner, subgraphs.span(level, index).len());
            }
        }
        for (index, hop) in subgraphs.hops.iter().enumerate() {
            for (source, nodes) in self.all_nodes.sources.iter() {
                self.all_edges.count(index, source, subgraphs.edges_to(hop, nodes).len());
            }
        }
    }

    /// Follows [`Self::list_all`] for a typed frame.
    pub fn list_by_type(&mut self, expanded: &Expanded, type_counts: [usize; 2]) {
        // The lists of more types than this graph has keep their memory for the next graph.
        self.nodes_by_type.resize_with(self.nodes_by_type.len().max(type_counts[0]), NodeList::default);
        self.edges_by_type.resize_with(self.edges_by_type.len().max(type_counts[1]), EdgeList::default);
        self.list_nodes_by_type(expanded);
        self.list_edges_by_type(&expanded.subgraphs);
        self.typed_label_index.clear();
        self.typed_label_index
            .extend(expanded.label_index.iter().map(|&position| self.typed_positions[position as usize]));
    }

    fn list_nodes_by_type(&mut self, expanded: &Expanded) {
        let Expanded { subgraphs, owners, .. } = expanded;
        self.nodes_by_type.iter_mut().for_each(|list| list.reset(subgraphs.hops.len() + 1));
        self.node_types.clear();
        self.typed_positions.clear();
        for level in 0..=subgraphs.hops.len() {
            for (index, &owner) in owners.iter().enumerate() {
                let node_types = expanded.node_types_of(index);
                // A span is in order of type, even among the seeds.
                let mut rest = &subgraphs.nodes[subgraphs.span(level, index)];
                while let Some(&first) = rest.first() {
                    let node_type = node_types.partition_point(|flat| flat.end <= first);
                    let flat = &node_types[node_type];
                    let nodes;
                    (nodes, rest) = rest.split_at(rest.partition_point(|&node| node < flat.end));
                    let list = &mut self.nodes_by_type[node_type];
                    let ids = nodes.iter().map(|node| node - flat.start);
                    self.typed_positions.extend(list.ids.len() as u32..(list.ids.len() + nodes.len()) as u32);
                    self.all_nodes.ids.extend(ids.clone());
                    list.ids.extend(ids);
                    list.count(level, owner, nodes.len());
                    self.node_types.push(node_type as i64, nodes.len());
                }
            }
        }
    }

    fn list_edges_by_type(&mut self, subgraphs: &Subgraphs) {
        self.edges_by_type.iter_mut().for_each(|list| list.reset(subgraphs.hops.len()));
        let positions = &self.typed_positions[..];
        for (index, hop) in subgraphs.hops.iter().enumerate() {
            let starts = subgraphs.column_starts(hop);
            for (source, nodes) in self.all_nodes.sources.iter() {
                let edges = subgraphs.edges_to(hop, nodes.clone());
                let (mut start, mut column) = (edges.start, nodes.start.saturating_sub(hop.columns.start));
                // Where a node type receives one type of edge, a stretch goes on through many columns.
                for same_type in subgraphs.edge_types[edges].chunk_by(u32::eq) {
                    let edges = start..start + same_type.len();
                    let list = &mut self.edges_by_type[same_type[0] as usize];
                    list.senders
                        .extend(subgraphs.senders[edges.clone()].iter().map(|&sender| positions[sender as usize]));
                    list.numbers.extend(subgraphs.edge_numbers.get(edges.clone()).unwrap_or_default());
                    list.count(index, source, edges.len());
                    while start < edges.end {
                        let column_end = starts[column + 1] as usize;
                        let count = column_end.min(edges.end) - start;
                        push_copies(&mut list.receivers, positions[hop.columns.start + column], count);
                        start += count;
                        column += usize::from(start == column_end);
                    }
                }
            }
        }
    }
}

/// Most counts are small, and then need no loop.
#[inline(always)]
fn push_copies(list: &mut Vec<u32>, value: u32, count: usize) {
    let end = list.len() + count;
    list.extend_from_slice(&[value; 16]);
    list.resize(end, value);
}
