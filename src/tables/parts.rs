//! Finds the files that make up one table.

use globset::GlobBuilder;
use percent_encoding::percent_decode_str;
use serde::Serialize;

use super::error::TableError;
use crate::storage::{DirEntry, Location, Storage};
use crate::text::plain_name;

/// Deep enough for any partitioning, and an end to loops of symbolic links.
const MAX_FOLDER_DEPTH: usize = 12;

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

pub struct PartFinder<'a> {
    pub storage: &'a Storage,
    /// The graph's.
    pub folder: &'a Location,
}

/// Refuses a table that has one file twice.
pub fn check_distinct(parts: &[Part]) -> Result<(), TableError> {
    let mut locations: Vec<_> = parts.iter().map(|part| &part.location).collect();
    locations.sort();
    match locations.windows(2).find(|pair| pair[0] == pair[1]) {
        Some(pair) => Err(TableError::data(pair[0], "`files` matches it twice, which would repeat its rows")),
        None => Ok(()),
    }
}

impl PartFinder<'_> {
    /// The file itself, or the parts in a folder.
    pub fn parts_of(&self, entry: &DirEntry) -> Result<Vec<Part>, TableError> {
        let mut parts = Vec::new();
        self.add_parts(entry, 0, &mut parts)?;
        Ok(parts)
    }

    /// The parts that a path or glob gives.
    pub fn matching(&self, pattern: &str) -> Result<Vec<Part>, TableError> {
        let mut parts = Vec::new();
        self.expand(pattern, &mut parts)?;
        Ok(parts)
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
