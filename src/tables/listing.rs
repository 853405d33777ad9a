//! Finds a graph's files.

use serde::Serialize;

use super::error::TableError;
use super::file_name::{NameKind, kind_of, stem};
use super::parts::{Part, PartFinder, check_distinct};
use super::strays;
use crate::config::{GraphConfig, MAX_FILE_BYTES, SeedTableConfig, TableConfig};
use crate::storage::{DirEntry, Location, Storage};
use crate::text::{listed, plain_name, quoted};

const TABLE_EXTENSIONS: [&str; 10] = ["parquet", "pq", "arrow", "arrows", "feather", "ipc", "csv", "tsv", "txt", "dat"];
/// Such a file is the table only where there is no other of its name.
const ARRAY_EXTENSIONS: [&str; 3] = ["npy", "mtx", "mtx.gz"];
const COMPRESSIONS: [&str; 4] = ["gz", "zst", "zstd", "snappy"];

/// All that a compiled graph depends on.
#[derive(Debug, PartialEq, Serialize)]
pub struct Listing {
    pub folder: Location,
    pub config: GraphConfig,
    /// By type. A node type with no parts has no table.
    pub nodes: Vec<Vec<Part>>,
    pub edges: Vec<Vec<Part>>,
    /// By node type, then by joined table.
    pub joins: Vec<Vec<Vec<Part>>>,
}

impl Listing {
    pub fn parts(&self) -> impl Iterator<Item = &Part> {
        self.nodes.iter().chain(&self.edges).chain(self.joins.iter().flatten()).flatten()
    }

    /// Each type's own table, those of the nodes first.
    pub fn tables(&self) -> impl Iterator<Item = &Vec<Part>> {
        self.nodes.iter().chain(&self.edges)
    }

    pub fn part_counts(&self) -> Vec<u32> {
        self.tables().map(|parts| parts.len() as u32).collect()
    }

    /// With `append`, as it was when its tables had so many parts; None if they have fewer. Without, it stays whole.
    pub fn cut_to(mut self, part_counts: &[u32]) -> Option<Self> {
        let tables = self.nodes.iter_mut().chain(&mut self.edges).zip(part_counts).filter(|_| self.config.append);
        tables.for_each(|(parts, &count)| parts.truncate(count as usize));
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

        let mut listing =
            Self { folder: folder.clone(), config, nodes: Vec::new(), edges: Vec::new(), joins: Vec::new() };
        for edges in &listing.config.edges {
            let only_name = (listing.config.edges.len() == 1).then_some("edges");
            let parts = finder.table(&edges.table, only_name, &edges.name)?;
            listing.edges.push(finder.require(parts, only_name.unwrap_or(&edges.name))?);
        }
        for nodes in &listing.config.nodes {
            let only_name = (listing.config.nodes.len() == 1).then_some("nodes");
            let parts = finder.table(&nodes.table, only_name, &nodes.name)?;
            let joins = nodes.joins.iter().map(|join| finder.table(join, None, &nodes.name));
            listing.joins.push(joins.collect::<Result<_, _>>()?);
            // Beside `join`, the type's keys may all be about the joined tables.
            let describes_table = match nodes.joins.is_empty() {
                true => nodes.table != TableConfig::default(),
                false => nodes.table.id_from_row.is_some() || nodes.table.columns_of("id").is_some(),
            };
            let needs_table = listing.config.numbered || describes_table;
            listing.nodes.push(if needs_table {
                finder.require(parts, only_name.unwrap_or(&nodes.name))?
            } else {
                parts
            });
        }
        if listing.config.append {
            listing.nodes.iter_mut().chain(&mut listing.edges).for_each(leave_out_unwritten);
        }
        let config = &mut listing.config;
        let tables = config
            .nodes
            .iter_mut()
            .map(|nodes| &mut nodes.table)
            .chain(config.edges.iter_mut().map(|edges| &mut edges.table));
        tables.for_each(|table| table.text.needs_last_line_end = config.append);
        for (nodes, _) in listing.config.nodes.iter().zip(&listing.nodes).filter(|(_, parts)| parts.is_empty()) {
            let only_name = (listing.nodes.len() == 1).then_some("nodes");
            only_name.into_iter().chain([&*nodes.name]).try_for_each(|name| finder.refuse_near(name, &listing))?;
        }
        Ok(listing)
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

struct TableFinder<'a> {
    parts: PartFinder<'a>,
    folder: &'a Location,
    entries: Vec<DirEntry>,
}

impl TableFinder<'_> {
    /// The table's parts; none if it has no `files` and nothing bears either name.
    fn table(&self, table: &TableConfig, only_name: Option<&str>, type_name: &str) -> Result<Vec<Part>, TableError> {
        let mut parts = Vec::new();
        for (pattern, split) in &table.files {
            let mut found = self.parts.matching(pattern)?;
            if found.is_empty() {
                return Err(TableError::data(
                    self.folder,
                    format!("`files` has {}, which matches no file", quoted(pattern)),
                ));
            }
            for part in found.iter_mut().filter(|_| split.is_some()) {
                part.partition.retain(|(name, _)| name != "split");
                part.partition.push(("split".to_owned(), split.clone()));
            }
            parts.extend(found);
        }
        if table.files.is_empty() {
            let named = only_name.into_iter().chain([type_name]).find_map(|name| self.named(name).transpose());
            if let Some(entry) = named.transpose()? {
                parts = self.parts.parts_of(entry)?;
                if parts.is_empty() {
                    return Err(TableError::data(
                        &entry.location,
                        "the folder has no parts; is it still being written?",
                    ));
                }
            }
        }
        check_distinct(&parts)?;
        Ok(parts)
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
        if tables.is_empty() {
            self.refuse_unfinished(&name)?;
            let is_array = |entry: &DirEntry| {
                ARRAY_EXTENSIONS
                    .iter()
                    .any(|extension| plain_name(entry.location.file_name()) == format!("{name}.{extension}"))
            };
            tables.extend(others.extract_if(.., |entry| is_array(entry)));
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

    fn refuse_unfinished(&self, name: &str) -> Result<(), TableError> {
        self.entries.iter().try_for_each(|entry| match kind_of(entry.location.file_name()) {
            NameKind::Unfinished { of } if plain_name(stem(of)) == name => {
                Err(TableError::data(&entry.location, strays::unfinished(of)))
            }
            _ => Ok(()),
        })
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
            !listing.parts().any(|part| format!("{}/", part.location).starts_with(&inside))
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
}
