//! Finds the files that make a folder one of many small graphs.

use std::collections::BTreeMap;

use serde::Serialize;

use super::error::TableError;
use super::parts::Part;
use super::table_finder::TableFinder;
use crate::config::{GraphConfig, TableConfig};
use crate::storage::Storage;

/// Where OGB keeps the edges of many graphs, and how many of them each graph has.
const OGB_EDGES_AND_SIZES: [[&str; 2]; 2] =
    [["edge.csv.gz", "num-edge-list.csv.gz"], ["edge.csv", "num-edge-list.csv"]];

#[derive(Debug, Default, PartialEq, Serialize)]
pub struct GraphsListing {
    /// Of the table `graphs`; none if there is no such table.
    pub parts: Vec<Part>,
    /// Why what is called `graphs` is no table. That matters only if the nodes have a `graph`.
    pub fault: Option<String>,
    pub joins: Vec<Vec<Part>>,
    /// Each `graph_sizes`, by the index of its type.
    pub node_sizes: BTreeMap<usize, Vec<Part>>,
    pub edge_sizes: BTreeMap<usize, Vec<Part>>,
    /// Those of OGB that lie beside an edge table, though graph.yaml does not name them.
    pub unnamed_sizes: Vec<Part>,
}

impl GraphsListing {
    pub(super) fn read(finder: &TableFinder, config: &GraphConfig) -> Result<Self, TableError> {
        let (mut listing, graphs) = (Self::default(), &config.graphs);
        let own = || finder.table(&graphs.table, None, "graphs");
        match graphs.is_meant {
            Some(true) if graphs.table.is_described(&graphs.joins) => {
                listing.parts = finder.require(own()?, "graphs")?
            }
            Some(true) => listing.parts = own()?,
            None if finder.has_table_called("graphs") => match own() {
                Ok(parts) => listing.parts = parts,
                Err(TableError::Storage(error)) if error.is_transient() => return Err(error.into()),
                Err(error) => listing.fault = Some(error.to_string()),
            },
            Some(false) | None => {}
        }
        listing.joins = finder.joined(&graphs.joins)?;
        listing.node_sizes = sizes(finder, config.nodes.iter().map(|nodes| &nodes.graph_sizes))?;
        listing.edge_sizes = sizes(finder, config.edges.iter().map(|edges| &edges.graph_sizes))?;
        Ok(listing)
    }

    /// `edges` has the parts of each edge type.
    pub(super) fn find_unnamed_sizes(
        &mut self,
        storage: &Storage,
        finder: &TableFinder,
        edges: &[Vec<Part>],
    ) -> Result<(), TableError> {
        for (_, parts) in edges.iter().enumerate().filter(|(index, _)| !self.edge_sizes.contains_key(index)) {
            let [Part { location, .. }] = &parts[..] else { continue };
            for [_, sizes] in OGB_EDGES_AND_SIZES.into_iter().filter(|[edges, _]| location.file_name() == *edges) {
                if let Some(entry) = storage.stat(&location.parent().entry(sizes))? {
                    self.unnamed_sizes.extend(finder.parts.parts_of(&entry)?);
                }
            }
        }
        Ok(())
    }

    /// All but those of the table `graphs` itself.
    pub(super) fn other_parts(&self) -> impl Iterator<Item = &Part> {
        let tables = self.joins.iter().chain(self.node_sizes.values()).chain(self.edge_sizes.values());
        tables.flatten().chain(&self.unnamed_sizes)
    }

    pub(super) fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

fn sizes<'a>(
    finder: &TableFinder,
    tables: impl Iterator<Item = &'a Option<TableConfig>>,
) -> Result<BTreeMap<usize, Vec<Part>>, TableError> {
    let written = tables.enumerate().filter_map(|(index, table)| Some((index, table.as_ref()?)));
    written.map(|(index, table)| Ok((index, finder.table(table, None, "graph_sizes")?))).collect()
}
