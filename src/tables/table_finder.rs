//! Finds one table of a graph's folder, by its `files` or by its name.

use super::error::TableError;
use super::file_name::{NameKind, kind_of, stem};
use super::parts::{Part, PartFinder, check_distinct};
use super::strays;
use crate::config::TableConfig;
use crate::storage::{DirEntry, Location};
use crate::text::{listed, plain_name, quoted};

const TABLE_EXTENSIONS: [&str; 10] = ["parquet", "pq", "arrow", "arrows", "feather", "ipc", "csv", "tsv", "txt", "dat"];
/// Such a file is the table only where there is no other of its name.
const ARRAY_EXTENSIONS: [&str; 3] = ["npy", "mtx", "mtx.gz"];
const COMPRESSIONS: [&str; 4] = ["gz", "zst", "zstd", "snappy"];

pub struct TableFinder<'a> {
    pub parts: PartFinder<'a>,
    pub folder: &'a Location,
    pub entries: Vec<DirEntry>,
}

impl TableFinder<'_> {
    /// The table's parts; none if it has no `files` and nothing bears either name.
    pub fn table(
        &self,
        table: &TableConfig,
        only_name: Option<&str>,
        type_name: &str,
    ) -> Result<Vec<Part>, TableError> {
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

    /// The parts of each table of a `join`.
    pub fn joined(&self, joins: &[TableConfig]) -> Result<Vec<Vec<Part>>, TableError> {
        joins.iter().map(|join| self.table(join, None, "join")).collect()
    }

    /// Whether a folder, or a file of a known kind, has that name or will once it is written.
    pub fn has_table_called(&self, name: &str) -> bool {
        let is_it = |entry: &DirEntry| {
            let file_name = plain_name(entry.location.file_name());
            let mut pieces = file_name.split('.');
            pieces.next() == Some(name) && pieces.all(is_known_extension)
        };
        self.entries.iter().any(is_it) || self.refuse_unfinished(name).is_err()
    }

    pub fn require(&self, parts: Vec<Part>, name: &str) -> Result<Vec<Part>, TableError> {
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
                if extensions.all(is_known_extension) { tables.push(entry) } else { others.push(entry) }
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
    pub fn refuse_near(&self, name: &str, used: &[&Part]) -> Result<(), TableError> {
        let name = plain_name(name);
        let is_near = |entry: &&DirEntry| {
            let file_name = plain_name(entry.location.file_name());
            let Some(rest) = file_name.strip_prefix(name.trim_end_matches('s')) else { return false };
            !rest.trim_start_matches('s').trim_start_matches(['_', '-']).starts_with(char::is_alphabetic)
                && (entry.is_dir || rest.split('.').any(|extension| TABLE_EXTENSIONS.contains(&extension)))
        };
        self.entries.iter().filter(is_near).find(|entry| is_unused(entry, used)).map_or(Ok(()), |entry| {
            let problem = format!(
                "there is no table called {}; if this is it, rename it or name it under `files` in graph.yaml, and if \
                 not, move it out of the folder",
                quoted(&name)
            );
            Err(TableError::data(&entry.location, problem))
        })
    }

    /// Passing over `bonds.csv` would give graphs that silently lack their edges.
    pub fn refuse_possible_edges(&self, used: &[&Part]) -> Result<(), TableError> {
        let may_be_table = |entry: &&DirEntry| {
            let name = plain_name(entry.location.file_name());
            let is_known = |extension| is_known_extension(extension) || ARRAY_EXTENSIONS.contains(&extension);
            !name.starts_with(['.', '_']) && (entry.is_dir || name.split('.').skip(1).any(is_known))
        };
        self.entries.iter().filter(may_be_table).find(|entry| is_unused(entry, used)).map_or(Ok(()), |entry| {
            let problem = "there is no table called `edges`; if this is it, rename it or name it under `files` in \
                           graph.yaml, and if the graphs have no edges, write `edges: []` there";
            Err(TableError::data(&entry.location, problem))
        })
    }
}

fn is_known_extension(extension: &str) -> bool {
    TABLE_EXTENSIONS.contains(&extension) || COMPRESSIONS.contains(&extension)
}

fn is_unused(entry: &DirEntry, used: &[&Part]) -> bool {
    let inside = format!("{}/", entry.location);
    !used.iter().any(|part| format!("{}/", part.location).starts_with(&inside))
}
