//! Finds a graph's files.

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;

use super::error::TableError;
use super::graphs_listing::GraphsListing;
use super::parts::{Part, PartFinder};
use super::table_finder::TableFinder;
use crate::config::{GraphConfig, MAX_FILE_BYTES, SeedTableConfig};
use crate::storage::{DirEntry, Location, Storage};

/// All that a compiled graph depends on.
#[derive(Debug, PartialEq, Serialize)]
pub struct Listing {
    pub folder: Location,
    pub config: GraphConfig,
    /// By type. A node type with no parts has no table.
    pub nodes: Vec<Vec<Part>>,
    /// Only many small graphs may have no table of edges.
    pub edges: Vec<Vec<Part>>,
    /// By node type, then by joined table.
    pub joins: Vec<Vec<Vec<Part>>>,
    /// Likewise, for the edge types that have any.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub edge_joins: BTreeMap<usize, Vec<Vec<Part>>>,
    #[serde(skip_serializing_if = "GraphsListing::is_empty")]
    pub graphs: GraphsListing,
}

impl Listing {
    pub fn parts(&self) -> impl Iterator<Item = &Part> {
        self.parts_of_types().chain(&self.graphs.parts).chain(self.graphs.other_parts())
    }

    fn parts_of_types(&self) -> impl Iterator<Item = &Part> {
        let joins = self.joins.iter().chain(self.edge_joins.values()).flatten();
        self.nodes.iter().chain(&self.edges).chain(joins).flatten()
    }

    /// Each type's own table, those of the nodes first, and then that of the graphs if there is one.
    pub fn tables(&self) -> impl Iterator<Item = &Vec<Part>> {
        self.nodes.iter().chain(&self.edges).chain([&self.graphs.parts].into_iter().filter(|parts| !parts.is_empty()))
    }

    fn tables_mut(&mut self) -> impl Iterator<Item = &mut Vec<Part>> {
        self.nodes.iter_mut().chain(&mut self.edges).chain([&mut self.graphs.parts])
    }

    /// Whether it has no table of edges, and so can only be a folder of many small graphs.
    pub fn lacks_edges(&self) -> bool {
        self.edges.iter().all(Vec::is_empty)
    }

    pub fn part_counts(&self) -> Vec<u32> {
        self.tables().map(|parts| parts.len() as u32).collect()
    }

    /// With `append`, as it was when its tables had so many parts; None if they have fewer. Without, it stays whole.
    pub fn cut_to(mut self, part_counts: &[u32]) -> Option<Self> {
        if self.config.append {
            self.tables_mut().zip(part_counts).for_each(|(parts, &count)| parts.truncate(count as usize));
        }
        (self.part_counts() == part_counts).then_some(self)
    }

    pub fn read(storage: &Storage, folder: &Location) -> Result<Self, TableError> {
        if storage.stat(folder)?.is_some_and(|entry| !entry.is_dir) {
            return Err(TableError::data(
                folder,
                "a graph is a folder that holds an `edges` table, but this is a file",
            ));
        }
        let finder = TableFinder { parts: PartFinder::new(storage, folder), folder, entries: storage.list(folder)? };
        let is_config = |entry: &&DirEntry| matches!(entry.location.file_name(), "graph.yaml" | "graph.yml");
        let config = match finder.entries.iter().find(is_config) {
            Some(file) => GraphConfig::parse(&storage.read(&file.location, MAX_FILE_BYTES)?, &file.location)?,
            None => GraphConfig::default(),
        };

        // With `append` a part of the graphs is written after their nodes and edges, so it must be listed before them.
        let graphs = GraphsListing::read(&finder, &config)?;
        let (is_meant, append) = (config.graphs.is_meant, config.append);
        let may_lack_edges =
            !append && config.edges == GraphConfig::default().edges && is_meant.unwrap_or(!graphs.parts.is_empty());
        let mut listing = Self {
            folder: folder.clone(),
            config,
            nodes: Vec::new(),
            edges: Vec::new(),
            joins: Vec::new(),
            edge_joins: BTreeMap::new(),
            graphs,
        };
        for (index, edges) in listing.config.edges.iter().enumerate() {
            let only_name = (listing.config.edges.len() == 1).then_some("edges");
            let parts = finder.table(&edges.table, only_name, &edges.name)?;
            let name = only_name.unwrap_or(&edges.name);
            listing.edges.push(if may_lack_edges { parts } else { finder.require(parts, name)? });
            if !edges.joins.is_empty() {
                listing.edge_joins.insert(index, finder.joined(&edges.joins)?);
            }
        }
        for nodes in &listing.config.nodes {
            let only_name = (listing.config.nodes.len() == 1).then_some("nodes");
            let parts = finder.table(&nodes.table, only_name, &nodes.name)?;
            listing.joins.push(finder.joined(&nodes.joins)?);
            let needs_table = listing.config.numbered || nodes.table.is_described(&nodes.joins);
            listing.nodes.push(if needs_table {
                finder.require(parts, only_name.unwrap_or(&nodes.name))?
            } else {
                parts
            });
        }
        if is_meant.is_none() && listing.has_type_in_graphs_table() {
            listing.graphs.parts.clear();
        }
        if is_meant != Some(false) && listing.config.graphs.local_ids.is_none() {
            listing.graphs.find_unnamed_sizes(storage, &finder, &listing.edges)?;
        }
        if append {
            listing.tables_mut().for_each(leave_out_unwritten);
        }
        for table in listing.config.tables_mut() {
            table.text.needs_last_line_end = append;
            table.is_of_graphs = is_meant == Some(true);
        }
        listing.refuse_misnamed_tables(&finder)?;
        Ok(listing)
    }

    /// As where a node type is called `graphs`.
    fn has_type_in_graphs_table(&self) -> bool {
        let files: HashSet<_> = self.graphs.parts.iter().map(|part| &part.location).collect();
        !files.is_empty() && self.parts_of_types().any(|part| files.contains(&part.location))
    }

    /// Where a table may be left out, a file that seems to be it is not passed over.
    fn refuse_misnamed_tables(&self, finder: &TableFinder) -> Result<(), TableError> {
        let used: Vec<_> = self.parts().collect();
        for (nodes, _) in self.config.nodes.iter().zip(&self.nodes).filter(|(_, parts)| parts.is_empty()) {
            let only_name = (self.nodes.len() == 1).then_some("nodes");
            only_name.into_iter().chain([&*nodes.name]).try_for_each(|name| finder.refuse_near(name, &used))?;
        }
        if self.config.graphs.is_meant == Some(true) && self.graphs.parts.is_empty() {
            finder.refuse_near("graphs", &used)?;
        }
        if self.lacks_edges() && !self.config.graphs.lists_no_edges {
            finder.refuse_possible_edges(&used)?;
        }
        Ok(())
    }
}

/// The files of a seed table.
#[derive(Debug, PartialEq, Serialize)]
pub struct SeedListing {
    pub config: SeedTableConfig,
    pub parts: Vec<Part>,
    may_grow: bool,
}

impl SeedListing {
    /// Beside a graph with `append` it may grow, and `part_count` gives it as it once was.
    pub fn read(
        storage: &Storage,
        config: &SeedTableConfig,
        may_grow: bool,
        part_count: Option<usize>,
    ) -> Result<Self, TableError> {
        let finder =
            TableFinder { parts: PartFinder::new(storage, &config.root), folder: &config.root, entries: Vec::new() };
        let (mut config, mut parts) = (config.clone(), finder.table(&config.table, None, "seeds")?);
        if may_grow {
            config.table.text.needs_last_line_end = true;
            leave_out_unwritten(&mut parts);
            parts.truncate(part_count.unwrap_or(usize::MAX).max(1));
        }
        Ok(Self { config, parts, may_grow })
    }

    /// Or is the same.
    pub fn has_grown_from(&self, earlier: &Self) -> bool {
        self.parts.starts_with(&earlier.parts) && (self.may_grow || self.parts.len() == earlier.parts.len())
    }
}

/// A writer may have only just made a file. Once a later part has come, it is surely empty.
fn leave_out_unwritten(parts: &mut Vec<Part>) {
    parts.truncate(parts.iter().rposition(|part| part.size_bytes > 0).map_or(1, |last| last + 1));
}
