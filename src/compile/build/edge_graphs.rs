//! Holds each edge to one graph, and finds its ends where they are local to that graph.

use super::graph_ids::{ClosedGraphs, GraphIds};
use super::graph_sources::GraphSource;
use super::id_batch::shown;
use super::local_ids::graphs_of;
use super::members::GroupedNodes;
use super::numbering::Numbering;
use crate::compile::CompileError;
use crate::compile::catalog::FileNames;
use crate::config::EdgeConfig;
use crate::graph::DROPPED;
use crate::graph::mapped::Mapped;
use crate::storage::Location;
use crate::tables::Rows;

/// With fewer, only one may well have edges.
const MANY_GRAPHS: u32 = 8;
const LOCAL_REMEDY: &str = "If `src` and `dst` start anew in each graph, set `local_ids: true` in graph.yaml";

pub struct EdgeGraphs<'a> {
    graphs: &'a GraphIds<'a>,
    /// Of the types of `src` and of `dst`.
    ends: [&'a GroupedNodes; 2],
    /// As u32: each row's graph, where the edges say it themselves.
    stated: Option<Mapped>,
    closed: ClosedGraphs,
}

impl<'a> EdgeGraphs<'a> {
    pub fn new(
        graphs: &'a GraphIds<'a>,
        groupings: &'a [GroupedNodes],
        config: &EdgeConfig,
        source: Option<&GraphSource>,
        closed: ClosedGraphs,
    ) -> Result<Self, CompileError> {
        let file = FileNames::graphs().file("of_edges");
        let stated = source.map(|source| source.write(graphs, &file, closed)).transpose()?;
        stated.iter().try_for_each(|_| graphs.context.staging.remove(&file))?;
        Ok(Self { graphs, ends: [&groupings[config.from], &groupings[config.to]], stated, closed })
    }

    /// As [`Numbering::numbers`], for one end. None unless ids are local.
    pub fn local_numbers(&self, end: usize, rows: &Rows) -> Option<Vec<u32>> {
        let (nodes, stated) = (self.ends[end], self.stated.as_ref()?.values::<u32>());
        let local_ids = nodes.local_ids.as_ref()?;
        let number = |(row, id)| stated.get(row).map_or(DROPPED, |&graph| nodes.local_number(local_ids, graph, id));
        Some((rows.places.table_row..).zip(Numbering::whole_numbers(&rows.columns[end])).map(number).collect())
    }

    /// The id of the graph that a row says it is in, for a message.
    pub fn stated_id(&self, rows: &Rows, row: usize) -> Result<String, CompileError> {
        self.stated
            .as_ref()
            .map_or(Ok(String::new()), |stated| self.graphs.shown(graphs_of(rows, stated.values())?[row]))
    }

    /// Among graphs of one size, edges with local ids cross no border: they all seem to be those of the first graph.
    pub fn check_not_all_in_first(&self, src: &[u32], file: &Location) -> Result<(), CompileError> {
        let (graphs, graph_count) = (self.ends[0].graph_by_node.values::<u32>(), self.graphs.catalog.count);
        let Some(first) = graphs.first() else { return Ok(()) };
        let has_many = graph_count >= MANY_GRAPHS && src.len() >= graph_count as usize;
        let is_elsewhere = |&node: &u32| graphs.get(node as usize).is_some_and(|graph| graph != first);
        if self.stated.is_some() || !has_many || src.iter().any(is_elsewhere) {
            return Ok(());
        }
        let problem = format!(
            "all its edges are in the graph {}, and none in the other {}. {LOCAL_REMEDY}, and if not, `local_ids: false`",
            self.graphs.shown(*first)?,
            graph_count - 1
        );
        Err(CompileError::data(file, problem))
    }

    /// Passes over the rows with an end that is [`DROPPED`].
    pub fn check(&self, rows: &Rows, [src, dst]: [&[u32]; 2]) -> Result<(), CompileError> {
        let [of_src, of_dst] = self.ends.map(|nodes| nodes.graph_by_node.values::<u32>());
        let stated = self.stated.as_ref().map(|stated| graphs_of(rows, stated.values())).transpose()?;
        for (row, (&src, &dst)) in src.iter().zip(dst).enumerate() {
            let (Some(&graph), Some(&other)) = (of_src.get(src as usize), of_dst.get(dst as usize)) else { continue };
            let id = |end: usize| shown(&rows.columns[end], row).unwrap_or_default();
            let problem = if stated.is_some_and(|stated| stated[row] != graph) {
                format!(
                    "the edge is in the graph {}, but its `src` {} is a node of the graph {}; mend the row. {LOCAL_REMEDY}",
                    self.stated_id(rows, row)?,
                    id(0),
                    self.graphs.shown(graph)?
                )
            } else if graph != other {
                format!(
                    "`src` {} is in the graph {}, and `dst` {} in the graph {}, but no edge may join two graphs; mend or \
                     remove the row. {LOCAL_REMEDY}",
                    id(0),
                    self.graphs.shown(graph)?,
                    id(1),
                    self.graphs.shown(other)?
                )
            } else if self.closed.forbid(rows.places.table_row + row, graph) {
                return Err(self.graphs.closed_error(rows.places.at(row), "edge", graph)?);
            } else {
                continue;
            };
            return Err(self.graphs.error(rows.places.at(row), problem));
        }
        Ok(())
    }
}
