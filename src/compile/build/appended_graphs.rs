//! Adds the small graphs of new parts, and sees to it that the old ones stay as they were.

use super::appended_nodes::{AppendedNodes, Earlier, NewRows, append_nodes};
use super::context::CompileContext;
use super::edge_graphs::EdgeGraphs;
use super::edge_tables::EdgeTable;
use super::graph_ids::{ClosedGraphs, GraphIds};
use super::graph_sources::GraphSource;
use super::members::GroupedNodes;
use super::node_tables::NodeTables;
use super::node_types::{GRAPHS_NAME, in_order};
use super::numbering::Numbering;
use crate::compile::CompileError;
use crate::compile::catalog::{Catalog, FileNames, NodeCatalog};
use crate::graph::mapped::Mapped;
use crate::storage::Location;
use crate::tables::{Listing, Reading, Table};

pub struct GrowingGraphs<'a, 'old> {
    reading: Reading<'a>,
    listing: &'a Listing,
    graphs: GraphIds<'a>,
    /// Of the node types so far.
    groupings: Vec<GroupedNodes>,
    /// The last new part that has graphs, and the number of its first.
    last_part: Option<(Location, u32)>,
    /// What is not read again, and the last version.
    earlier: Option<Earlier<'old>>,
    before: Option<Earlier<'old>>,
}

impl<'a, 'old> GrowingGraphs<'a, 'old> {
    /// `table` has the new parts of `graphs`.
    pub fn append(
        context: &'a CompileContext<'a>,
        reading: Reading<'a>,
        listing: &'a Listing,
        table: Option<Table<'a>>,
        earlier: Option<Earlier<'old>>,
        before: Option<Earlier<'old>>,
    ) -> Result<Self, CompileError> {
        if listing.graphs.parts.is_empty() {
            let problem = "with `append`, the graphs need a table, whose parts say which of them are complete; add a \
                           folder `graphs` of parts with an `id`";
            return Err(CompileError::data(&listing.folder, problem));
        }
        let config = &listing.config.graphs;
        let own = NodeTables::of(table.into_iter().collect(), &config.table, "the graphs", "graph")?.own;
        let old = earlier.and_then(|earlier| Some((earlier.entry, earlier.catalog.graphs.as_ref()?)));
        let appended = append_nodes(context, &FileNames::graphs(), GRAPHS_NAME, own.as_ref().map(NewRows::Own), old)?;
        let last_part = own.filter(|own| own.table.row_count > 0).and_then(|own| {
            let first_row = own.table.part_ends().into_iter().rev().nth(1).unwrap_or(0);
            Some((own.table.files().last()?.clone(), old.map_or(0, |(_, graphs)| graphs.count) + first_row as u32))
        });
        let graphs = GraphIds {
            context,
            catalog: appended.catalog,
            numbering: Numbering::new(context, appended.ids)?,
            number_by_row: None,
            is_meant: config.is_meant.is_some(),
        };
        Ok(Self { reading, listing, graphs, groupings: Vec::new(), last_part, earlier, before })
    }

    /// For each node type in turn.
    pub fn append_members(
        &mut self,
        index: usize,
        tables: &NodeTables,
        nodes: &AppendedNodes,
    ) -> Result<(), CompileError> {
        let (context, names) = (self.graphs.context, FileNames::nodes(index));
        let (staging, file) = (context.staging, names.file("graph"));
        let mut added = None;
        if tables.own.is_some() || self.earlier.is_none() {
            let closed = self.closed(|catalog| catalog.nodes[index].count.into());
            let source = GraphSource::of_nodes(self.reading, self.listing, index, tables)?;
            let by_row = source.write(&self.graphs, &file, closed)?;
            staging.remove(&file)?;
            let old_count = self.earlier.map_or(0, |earlier| earlier.catalog.nodes[index].count);
            let by_node =
                in_order(context, by_row, nodes.new_rows.as_deref(), (nodes.catalog.count - old_count) as usize)?;
            added = Some(by_node.ok_or_else(|| CompileError::Changed(source.first_file().clone()))?);
        }
        // Each node's graph stays in the entry, for the next version to extend.
        let added = added.as_ref().map_or(&[][..], Mapped::bytes);
        match self.earlier {
            Some(earlier) => staging.extend(earlier.entry, &file, added)?,
            None => {
                let mut writer = staging.create(&file)?;
                writer.append(added)?;
                writer.finish()?;
            }
        }
        self.groupings.push(GroupedNodes::write(context, &names, staging.map(&file)?, self.graphs.catalog.count)?);
        Ok(())
    }

    /// Graphs that came before their nodes would be served empty, and could never get them.
    pub fn check_last_part(&self) -> Result<(), CompileError> {
        let Some((part, first)) = &self.last_part else { return Ok(()) };
        let has_nodes = |nodes: &GroupedNodes| {
            let starts: &[u32] = nodes.members.starts.values();
            starts.get(*first as usize) < starts.last()
        };
        if self.groupings.iter().any(has_nodes) {
            return Ok(());
        }
        let problem = "none of its graphs has a node, and with `append` a graph never changes; write a part of `graphs` \
                       only after all the nodes and edges of its graphs";
        Err(CompileError::data(part, problem))
    }

    pub fn of_edges(&self, index: usize, table: &EdgeTable) -> Result<EdgeGraphs<'_>, CompileError> {
        let source = GraphSource::of_edges(self.reading, self.listing, index, &table.input)?;
        let closed = self.closed(|catalog| catalog.edges[index].row_count);
        EdgeGraphs::new(&self.graphs, &self.groupings, &self.listing.config.edges[index], source.as_ref(), closed)
    }

    pub fn into_catalog(self) -> NodeCatalog {
        self.graphs.catalog
    }

    /// `row_count` gives that of one table in a version.
    fn closed(&self, row_count: impl Fn(&Catalog) -> u64) -> ClosedGraphs {
        let Some(Earlier { catalog, .. }) = self.before else { return ClosedGraphs::default() };
        ClosedGraphs {
            count: catalog.graphs.as_ref().map_or(0, |graphs| graphs.count),
            first_new_row: if self.earlier.is_some() { 0 } else { row_count(catalog) as usize },
        }
    }
}
