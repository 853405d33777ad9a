//! The edges of one type that carry messages within a span of time, as one list.

use bytemuck::{Pod, Zeroable};

use super::model::{Csc, EdgeType};
use super::time::TimeSpan;

/// An entry of [`EdgeType::by_time`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C)]
pub struct TimedEdge {
    pub time: i64,
    /// The sender and the receiver.
    pub ends: [u32; 2],
}

#[derive(Clone, Copy)]
pub enum VisibleEdges<'a> {
    All(&'a Csc),
    Within(&'a [TimedEdge]),
}

impl EdgeType {
    /// A span needs [`GraphOptions::orders_edges`](super::GraphOptions::orders_edges).
    pub fn visible(&self, span: Option<TimeSpan>) -> VisibleEdges<'_> {
        let Some((span, by_time)) = span.zip(self.by_time.as_ref()) else { return VisibleEdges::All(&self.csc) };
        let edges = by_time.values::<TimedEdge>();
        VisibleEdges::Within(&edges[span.find_in(edges, |edge| edge.time)])
    }
}

impl VisibleEdges<'_> {
    pub fn len(self) -> usize {
        match self {
            Self::All(csc) => csc.senders().len(),
            Self::Within(edges) => edges.len(),
        }
    }

    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// An edge's sender for an `end` of 0, and its receiver for 1.
    pub fn end(self, index: usize, end: usize) -> u32 {
        match (self, end) {
            (Self::All(csc), 0) => csc.senders()[index],
            (Self::All(csc), _) => csc.offsets().count_up_to(index as u64) as u32 - 1,
            (Self::Within(edges), _) => edges[index].ends[end],
        }
    }
}
