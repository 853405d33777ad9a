//! The small graphs of a folder once they are numbered, and the ones among them that may gain no more.

use super::context::CompileContext;
use super::id_batch::shown;
use super::id_file::read_ids;
use super::numbering::Numbering;
use super::spill::SpillVec;
use crate::compile::CompileError;
use crate::compile::catalog::{FileNames, NodeCatalog};

/// Ends a message about tables that may never have been meant as many graphs.
const ONE_GRAPH_REMEDY: &str = ". If the folder is one graph, write `graphs: false` in graph.yaml";

pub struct GraphIds<'a> {
    pub context: &'a CompileContext<'a>,
    pub catalog: NodeCatalog,
    pub numbering: Numbering<'a>,
    /// The number of each row of their table, unless that is the row's place.
    pub number_by_row: Option<SpillVec<'a, u32>>,
    /// Whether graph.yaml says that there are many graphs.
    pub is_meant: bool,
}

/// With `append`: the graphs of the version before, to which the rows of a table's new parts must add nothing.
#[derive(Clone, Copy, Default)]
pub struct ClosedGraphs {
    pub count: u32,
    /// Among the rows that are being read.
    pub first_new_row: usize,
}

impl GraphIds<'_> {
    /// A graph's id, for a message.
    pub fn shown(&self, number: u32) -> Result<String, CompileError> {
        let file = self.context.staging.map(&FileNames::graphs().ids())?;
        let ids = read_ids(self.context, &file, &self.catalog.id_type)?;
        Ok(shown(&ids.to_arrow(number as usize..number as usize + 1), 0).unwrap_or_default())
    }

    pub fn error(&self, place: impl std::fmt::Display, problem: impl std::fmt::Display) -> CompileError {
        CompileError::data(place, format!("{problem}{}", one_graph_remedy(self.is_meant)))
    }

    /// For a new row of a graph that is closed.
    pub fn closed_error(&self, place: String, noun: &str, number: u32) -> Result<CompileError, CompileError> {
        let problem = format!(
            "this new {noun} is in the graph {}, which an earlier compile had already, but with `append` a graph never \
             changes; write a part of `graphs` only after all the nodes and edges of its graphs. Remove this part, or to \
             take the tables as they are, delete the cache",
            self.shown(number)?
        );
        Ok(CompileError::data(place, problem))
    }
}

impl ClosedGraphs {
    #[inline]
    pub fn forbid(self, row: usize, graph: u32) -> bool {
        graph < self.count && row >= self.first_new_row
    }
}

pub fn one_graph_remedy(is_meant: bool) -> &'static str {
    if is_meant { "" } else { ONE_GRAPH_REMEDY }
}
