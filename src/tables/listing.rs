//! Finds a graph's files.

use globset::GlobBuilder;
use percent_encoding::percent_decode_str;
use serde::Serialize;

use super::error::TableError;
use crate::config::{GraphConfig, MAX_FILE_BYTES, TableConfig};
use crate::storage::{DirEntry, Location, Storage};
use crate::text::{listed, plain_name, quoted};

/// Deep enough for any partitioning, and an end to loops of symbolic links.
const MAX_FOLDER_DEPTH: usize = 12;
const TABLE_EXTENSIONS: [&str; 10] = ["parquet", "pq", "arrow", "arrows", "feather", "ipc", "csv", "tsv", "txt", "dat"];
const COMPRESSIONS: [&str; 4] = ["gz", "zst", "zstd", "snappy"];

/// One file of a table.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Part {
    pub location: Location,
    pub size_bytes: u64,
    modified_ns: i128,
    changed_ns: Option<i128>,
    /// The columns that folders such as `split=train` give it.
    pub partition: Vec<(String, Option<String>)>,
}

/// All that a compiled graph depends on.
#[derive(Debug, PartialEq, Serialize)]
pub struct Listing {
    pub folder: Location,
    pub config: GraphConfig,
    /// By type. A node type with no parts has no table.
    pub nodes: Vec<Vec<Part>>,
    pub edges: Vec<Vec<Part>>,
}

impl Listing {
    pub fn read(storage: &Storage, folder: &Location) -> Result<Self, TableError> {
        if storage.stat(folder)?.is_some_and(|entry| !entry.is_dir) {
            return Err(TableError::data(
                folder,
                "a graph is a folder that holds an `edges` table, but this is a file",
            ));
        }
        let finder = TableFinder { storage, folder, entries: storage.list(folder)? };
        let is_config = |entry: &&DirEntry| matches!(entry.location.file_name(), "graph.yaml" | "graph.yml");
        let config = match finder.entries.iter().find(is_config) {
            Some(file) => GraphConfig::parse(&storage.read(&file.location, MAX_FILE_BYTES)?, &file.location)?,
            None => GraphConfig::default(),
        };

        let mut listing = Self { folder: folder.clone(), config, nodes: Vec::new(), edges: Vec::new() };
        for edges in &listing.config.edges {
            let only_name = (listing.config.edges.len() == 1).then_some("edges");
            let parts = finder.table(&edges.table, only_name, &edges.name)?;
            listing.edges.push(finder.require(parts, only_name.unwrap_or(&edges.name))?);
        }
        for nodes in &listing.config.nodes {
            let only_name = (listing.config.nodes.len() == 1).then_some("nodes");
            let parts = finder.table(&nodes.table, only_name, &nodes.name)?;
            let needs_table = listing.config.numbered || nodes.table != TableConfig::default();
            listing.nodes.push(if needs_table {
                finder.require(parts, only_name.unwrap_or(&nodes.name))?
            } else {
                parts
            });
        }
        for (nodes, _) in listing.config.nodes.iter().zip(&listing.nodes).filter(|(_, parts)| parts.is_empty()) {
            let only_name = (listing.nodes.len() == 1).then_some("nodes");
            only_name.into_iter().chain([&*nodes.name]).try_for_each(|name| finder.refuse_near(name, &listing))?;
        }
        Ok(listing)
    }
}

struct TableFinder<'a> {
    storage: &'a Storage,
    folder: &'a Location,
    entries: Vec<DirEntry>,
}

impl TableFinder<'_> {
    /// The table's parts; none if it has no `files` and nothing bears either name.
    fn table(&self, table: &TableConfig, only_name: Option<&str>, type_name: &str) -> Result<Vec<Part>, TableError> {
        let mut parts = Vec::new();
        for pattern in &table.files {
            let count_before = parts.len();
            self.expand(pattern, &mut parts)?;
            if parts.len() == count_before {
                return Err(TableError::data(
                    self.folder,
                    format!("`files` has {}, which matches no file", quoted(pattern)),
                ));
            }
        }
        if table.files.is_empty() {
            let named = only_name.into_iter().chain([type_name]).find_map(|name| self.named(name).transpose());
            if let Some(entry) = named.transpose()? {
                self.add_parts(entry, 0, &mut parts)?;
                if parts.is_empty() {
                    return Err(TableError::data(
                        &entry.location,
                        "the folder has no parts; is it still being written?",
                    ));
                }
            }
        }
        let mut locations: Vec<_> = parts.iter().map(|part| &part.location).collect();
        locations.sort();
        match locations.windows(2).find(|pair| pair[0] == pair[1]) {
            Some(pair) => Err(TableError::data(pair[0], "`files` matches it twice, which would repeat its rows")),
            None => Ok(parts),
        }
    }

    fn require(&self, parts: Vec<Part>, name: &str) -> Result<Vec<Part>, TableError> {
        if parts.is_empty() {
            let found = listed(self.entries.iter().map(|entry| entry.location.file_name()));
            let expected = format!("{name}.parquet, {name}.csv or a folder {name}");
            let problem =
                format!("expected a table such as {expected}, found {found}; or give its `files` in graph.yaml");
            return Err(TableError::data(self.folder, problem));
        }
        Ok(parts)
    }

    /// The file or folder called `name`, with any extensions.
    fn named(&self, name: &str) -> Result<Option<&DirEntry>, TableError> {
        let name = plain_name(name);
        let (mut tables, mut others) = (Vec::new(), Vec::new());
        for entry in &self.entries {
            let file_name = plain_name(entry.location.file_name());
            let Some(mut extensions) = file_name.strip_prefix(&name).map(|rest| rest.split('.')) else { continue };
            if extensions.next() == Some("") {
                let is_known = |extension| TABLE_EXTENSIONS.contains(&extension) || COMPRESSIONS.contains(&extension);
                if extensions.all(is_known) { tables.push(entry) } else { others.push(entry) }
            }
        }
        // Passing over `nodes.xlsx` would give a graph that silently lacks its nodes' columns.
        match (&tables[..], &others[..]) {
            ([], []) => Ok(None),
            ([only], _) => Ok(Some(only)),
            ([], [other, ..]) => Err(TableError::data(
                &other.location,
                "not a known kind of table; save it as Parquet, Arrow or CSV, or if it is one, name it under `files` in graph.yaml",
            )),
            _ => {
                let names = listed(tables.iter().map(|entry| entry.location.file_name()));
                let problem =
                    format!("{names} could each be the table; keep one, or choose with `files` in graph.yaml");
                Err(TableError::data(self.folder, problem))
            }
        }
    }

    /// Passing over `users.csv` or `nodes (1).csv` would also give a graph that silently lacks its nodes' columns.
    fn refuse_near(&self, name: &str, listing: &Listing) -> Result<(), TableError> {
        let name = plain_name(name);
        let is_near = |entry: &&DirEntry| {
            let file_name = plain_name(entry.location.file_name());
            let Some(rest) = file_name.strip_prefix(name.trim_end_matches('s')) else { return false };
            !rest.trim_start_matches('s').trim_start_matches(['_', '-']).starts_with(char::is_alphabetic)
                && (entry.is_dir || rest.split('.').any(|extension| TABLE_EXTENSIONS.contains(&extension)))
        };
        let is_unused = |entry: &&DirEntry| {
            let inside = format!("{}/", entry.location);
            let mut parts = listing.nodes.iter().chain(&listing.edges).flatten();
            !parts.any(|part| format!("{}/", part.location).starts_with(&inside))
        };
        self.entries.iter().filter(is_near).find(is_unused).map_or(Ok(()), |entry| {
            let problem = format!(
                "there is no table called {}; if this is it, rename it or name it under `files` in graph.yaml, and if \
                 not, move it out of the folder",
                quoted(&name)
            );
            Err(TableError::data(&entry.location, problem))
        })
    }

    fn expand(&self, pattern: &str, parts: &mut Vec<Part>) -> Result<(), TableError> {
        if let Some(entry) = self.storage.stat(&self.folder.join(pattern)?)? {
            return self.add_parts(&entry, 0, parts);
        }
        let Some(first_wildcard) = pattern.find(['*', '?', '[', '{']) else { return Ok(()) };
        let (start, wild) = pattern.split_at(pattern[..first_wildcard].rfind('/').map_or(0, |slash| slash + 1));
        let start = if start.is_empty() { self.folder.clone() } else { self.folder.join(start)? };
        let wild = wild.trim_end_matches('/');
        let glob = GlobBuilder::new(wild).literal_separator(true).build();
        let glob =
            glob.map_err(|error| TableError::data(self.folder, format!("in `files`: {error}")))?.compile_matcher();
        let depth = if wild.contains("**") { MAX_FOLDER_DEPTH } else { wild.split('/').count() };

        // Depth first, which keeps name order. Each has its path from `start`, and how many more levels may be entered.
        let mut pending: Vec<_> =
            self.storage.stat(&start)?.map(|entry| (entry, String::new(), depth)).into_iter().collect();
        while let Some((entry, path, depth)) = pending.pop() {
            if !path.is_empty() && glob.is_match(&path[1..]) {
                self.add_parts(&entry, 0, parts)?;
            } else if entry.is_dir && depth > 0 {
                for child in self.visible_children(&entry.location)?.into_iter().rev() {
                    let child_path = format!("{path}/{}", child.location.file_name());
                    pending.push((child, child_path, depth - 1));
                }
            }
        }
        Ok(())
    }

    fn add_parts(&self, entry: &DirEntry, depth: usize, parts: &mut Vec<Part>) -> Result<(), TableError> {
        let DirEntry { location, size_bytes, modified_ns, changed_ns, is_dir } = entry.clone();
        if !is_dir {
            parts.push(Part { partition: self.partition(&location), location, size_bytes, modified_ns, changed_ns });
            return Ok(());
        }
        if depth == MAX_FOLDER_DEPTH {
            return Err(TableError::data(location, format!("folders are nested past the limit of {MAX_FOLDER_DEPTH}")));
        }
        self.visible_children(&location)?.iter().try_for_each(|child| self.add_parts(child, depth + 1, parts))
    }

    /// Leaves out what Hadoop hides (`_SUCCESS`, `_temporary`, `.part.crc`), and copies that are unfinished or stale.
    fn visible_children(&self, folder: &Location) -> Result<Vec<DirEntry>, TableError> {
        let mut entries = self.storage.list(folder)?;
        if entries.iter().any(|entry| matches!(entry.location.file_name(), "_delta_log" | ".hoodie")) {
            let problem = "a Delta or Hudi table keeps files of deleted rows too; write it out as plain Parquet";
            return Err(TableError::data(folder, problem));
        }
        entries.retain(|entry| {
            let name = entry.location.file_name();
            let is_extra = [".crc", "._COPYING_", "_$folder$", "~"].iter().any(|ending| name.ends_with(ending));
            !(name.starts_with(['_', '.']) || is_extra || matches!(name, "graph.yaml" | "graph.yml"))
        });
        Ok(entries)
    }

    /// From the folders above a file, other than those above the graph too.
    fn partition(&self, file: &Location) -> Vec<(String, Option<String>)> {
        let (file_folder, graph_folder) = (file.parent().to_string(), self.folder.to_string());
        let shared =
            file_folder.split('/').zip(graph_folder.split('/')).take_while(|(left, right)| left == right).count();
        let pairs = file_folder.split('/').skip(shared).filter_map(|folder| folder.split_once('='));
        // Hive and Spark write a character that paths cannot hold as `%3A`.
        let unescape = |text| percent_decode_str(text).decode_utf8_lossy();
        let value = |text| (text != "__HIVE_DEFAULT_PARTITION__").then(|| unescape(text).into_owned());
        pairs.map(|(name, text)| (plain_name(&unescape(name)), value(text))).collect()
    }
}
