//! The spare nodes, edges and graphs that fill a frame's arrays up to fixed lengths.

use std::ops::Range;

use bytemuck::cast_slice_mut;

use super::fields::{ArrayKind, Scope};
use super::lists::Lists;
use crate::batch::source::Source;

/// Where one kind of array has its spare rows: from the real rows' end to its own.
type Spares = Range<usize>;

#[derive(Default)]
pub struct Padding {
    /// For each type.
    nodes: Vec<Spares>,
    edges: Vec<Spares>,
    /// For each edge type, the node types at its ends.
    ends: Vec<[usize; 2]>,
    graphs: Option<Spares>,
    /// What spare nodes and graphs give as their source.
    source: i32,
}

impl Padding {
    /// `graphs` are the batch's own and the most that it can have, in a graph task. `leader` has the frame's types.
    pub fn work_out(&mut self, lists: &Lists, leader: &Source, source: u32, graphs: Option<[usize; 2]>) {
        let Some(pad) = &leader.pad else { return *self = Self::default() };
        let scope = |index| if leader.is_typed() { Scope::Type(index) } else { Scope::Whole };
        let nodes = pad.nodes.iter().enumerate().map(|(index, multiple)| {
            let count = lists.nodes(scope(index)).sources.len();
            count..(count + 1).next_multiple_of(*multiple)
        });
        let edges = pad.edges.iter().enumerate().map(|(index, multiple)| {
            let count = lists.edges(scope(index)).sources.len();
            count..count.max(1).next_multiple_of(*multiple)
        });
        *self = Self {
            nodes: nodes.collect(),
            edges: edges.collect(),
            ends: leader.graph.edge_types.iter().map(|edges| [edges.from, edges.to]).collect(),
            graphs: graphs.map(|[count, most]| count..(count + 1).next_multiple_of(pad.graphs.unwrap_or(most + 1))),
            source: source as i32,
        };
    }

    /// None if the array is not padded.
    pub fn rows(&self, kind: ArrayKind) -> Option<usize> {
        let end = self.spares(kind)?.end;
        Some(match kind {
            ArrayKind::EdgeIndex(_) => 2 * end,
            ArrayKind::Ptr(_) => end + 1,
            _ => end,
        })
    }

    /// Fills in all but the real rows, which stand at the array's start, or at that of each half of an edge index.
    pub fn write(&self, kind: ArrayKind, out: &mut [u8]) {
        let Some(Range { start: real, end }) = self.spares(kind) else { return };
        match kind {
            ArrayKind::NodeMask(_) | ArrayKind::EdgeMask(_) | ArrayKind::GraphMask => {
                out[..real].fill(1);
                out[real..].fill(0);
            }
            ArrayKind::NodeSource(_) | ArrayKind::GraphSource => cast_slice_mut(out)[real..].fill(self.source),
            // The last graph has the spare nodes, so that pooling finds the number of graphs by itself.
            ArrayKind::NodeSeed(_) => {
                cast_slice_mut(out)[real..].fill(self.graphs.as_ref().map_or(-1, |graphs| graphs.end as i64 - 1));
            }
            ArrayKind::Ptr(scope) => {
                let (nodes, starts) = (of_scope(&self.nodes, scope), cast_slice_mut(out));
                starts[real..end].fill(nodes.start as i64);
                starts[end] = nodes.end as i64;
            }
            ArrayKind::NodeType => {
                let types = self.nodes.iter().zip(0..).flat_map(|(spares, index)| spares.clone().map(move |_| index));
                cast_slice_mut::<_, i32>(out)[real..].iter_mut().zip(types).for_each(|(out, index)| *out = index);
            }
            ArrayKind::EdgeIndex(scope) => {
                for (side, positions) in cast_slice_mut(out).chunks_exact_mut(end).enumerate() {
                    let nodes = match scope {
                        Scope::Whole => of_scope(&self.nodes, scope),
                        Scope::Type(index) => self.nodes[self.ends[index][side]].clone(),
                    };
                    spread(nodes, &mut positions[real..]);
                }
            }
            _ => {
                let row_bytes = out.len() / end;
                out[real * row_bytes..].fill(0);
            }
        }
    }

    fn spares(&self, kind: ArrayKind) -> Option<Spares> {
        use ArrayKind::*;
        match kind {
            _ if self.nodes.is_empty() => None,
            NodeIds(scope) | NodeSource(scope) | NodeSeed(scope) | NodeColumn(scope, _) | NodeMask(scope) => {
                Some(of_scope(&self.nodes, scope))
            }
            NodeType => Some(of_scope(&self.nodes, Scope::Whole)),
            EdgeIndex(scope) | EdgeIds(scope) | EdgeColumn(scope, _) | EdgeMask(scope) => {
                Some(of_scope(&self.edges, scope))
            }
            SeedRows | SeedColumn(_) | GraphSource | GraphMask | Ptr(_) => self.graphs.clone(),
            _ => None,
        }
    }
}

fn of_scope(by_type: &[Spares], scope: Scope) -> Spares {
    match scope {
        Scope::Whole => by_type.iter().fold(0..0, |sum, own| sum.start + own.start..sum.end + own.end),
        Scope::Type(index) => by_type[index].clone(),
    }
}

/// Ascending and even, since a scatter onto one node would be slow on a GPU.
fn spread(nodes: Spares, out: &mut [i64]) {
    let edges_each = out.len().div_ceil(nodes.len()).max(1);
    out.chunks_mut(edges_each).zip(nodes).for_each(|(edges, node)| edges.fill(node as i64));
}
