//! The many small graphs of one folder: their own table, and which nodes each has.

use std::ops::Range;
use std::sync::Arc;

use super::mapped::Mapped;
use super::node_type::NodeType;

/// Every node is in one of them, and no edge joins two.
#[derive(Debug)]
pub struct WholeGraphs {
    /// The table `graphs`, whose rows are numbered as a type's nodes are.
    pub table: NodeType,
    /// One for each node type.
    pub members: Vec<Members>,
}

/// The nodes of one type, graph by graph.
#[derive(Clone, Debug)]
pub struct Members {
    /// As u32: how many nodes come before each graph, then how many there are.
    pub starts: Arc<Mapped>,
    /// As u32: node numbers by graph, ascending within each. None where that is the order of the numbers themselves.
    pub listed: Option<Arc<Mapped>>,
}

/// The numbers of one graph's nodes of one type, in ascending order.
#[derive(Clone, Debug, PartialEq)]
pub enum MemberNodes<'a> {
    Run(Range<u32>),
    Listed(&'a [u32]),
}

impl WholeGraphs {
    /// Over all types.
    #[inline]
    pub fn node_count(&self, graph: u32) -> u32 {
        self.members.iter().map(|members| members.span(graph).len() as u32).sum()
    }
}

impl Members {
    #[inline]
    pub fn of(&self, graph: u32) -> MemberNodes<'_> {
        let span = self.span(graph);
        match &self.listed {
            Some(listed) => MemberNodes::Listed(&listed.values()[span.start as usize..span.end as usize]),
            None => MemberNodes::Run(span),
        }
    }

    #[inline]
    fn span(&self, graph: u32) -> Range<u32> {
        let starts: &[u32] = self.starts.values();
        starts[graph as usize]..starts[graph as usize + 1]
    }
}
