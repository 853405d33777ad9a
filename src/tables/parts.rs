//! Finds the files that make up one table.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::iter::successors;

use percent_encoding::percent_decode_str;
use serde::Serialize;

use super::error::TableError;
use super::file_name::{CONTROL_ENDING, NameKind, binary_format, kind_of};
use super::folders::Folders;
use super::managed;
use super::pattern::{Pattern, Selection};
use super::strays::{self, Verdict};
use crate::storage::{DirEntry, Location, Storage, StorageError};
use crate::text::plain_name;

/// Deep enough for any partitioning.
const MAX_FOLDER_DEPTH: usize = 12;
/// Links that fan out at each level would otherwise make a walk take for ever.
const MAX_PATHS_TO_A_FOLDER: usize = 64;

/// One file of a table.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Part {
    pub location: Location,
    pub size_bytes: u64,
    modified_ns: i128,
    change_mark: Option<i128>,
    /// The columns that folders such as `split=train` give it.
    pub partition: Vec<(String, Option<String>)>,
    /// Where it is once links are followed.
    #[serde(skip)]
    real_location: Location,
}

/// It remembers what it has seen, so each look at a graph takes a new one.
pub struct PartFinder<'a> {
    folders: Folders<'a>,
    /// The graph's.
    folder: &'a Location,
    /// The folders that are known to be in no Delta table or the like.
    plain_folders: RefCell<HashSet<Location>>,
}

/// The state of one search. Its folders are named with links followed.
#[derive(Default)]
struct Walk {
    parts: Vec<Part>,
    open_folders: Vec<Location>,
    visit_counts: HashMap<Location, usize>,
}

/// Refuses a table that has one file twice.
pub fn check_distinct(parts: &[Part]) -> Result<(), TableError> {
    let mut seen = HashMap::new();
    for part in parts {
        match seen.insert(&part.real_location, &part.location) {
            Some(first) if *first == part.location => {
                return Err(TableError::data(first, "`files` matches it twice, which would repeat its rows"));
            }
            // Stores that keep files by content link all empty parts to one file.
            Some(first) if part.size_bytes > 0 => {
                let problem = format!(
                    "a symbolic link makes this the same file as {first}, which would repeat its rows; remove the \
                     link, or narrow `files` in graph.yaml"
                );
                return Err(TableError::data(&part.location, problem));
            }
            _ => {}
        }
    }
    Ok(())
}

impl<'a> PartFinder<'a> {
    pub fn new(storage: &'a Storage, folder: &'a Location) -> Self {
        Self { folders: Folders::new(storage), folder, plain_folders: RefCell::default() }
    }

    /// The file itself, or the parts in a folder.
    pub fn parts_of(&self, entry: &DirEntry) -> Result<Vec<Part>, TableError> {
        if entry.is_dir {
            return self.search(&entry.location, Selection::All);
        }
        self.check_downloaded(entry)?;
        Ok(vec![self.part(entry)?])
    }

    /// The parts that a path or glob gives.
    pub fn matching(&self, pattern: &str) -> Result<Vec<Part>, TableError> {
        if let Some(entry) = self.folders.storage.stat(&self.folder.join(pattern)?)? {
            return self.parts_of(&entry);
        }
        let Some(first_wildcard) = pattern.find(['*', '?', '[', '{']) else { return Ok(Vec::new()) };
        let (start, wild) = pattern.split_at(pattern[..first_wildcard].rfind('/').map_or(0, |slash| slash + 1));
        let start = if start.is_empty() { self.folder.clone() } else { self.folder.join(start)? };
        let pattern = Pattern::new(wild.trim_end_matches('/'))
            .map_err(|error| TableError::data(self.folder, format!("in `files`: {error}")))?;
        if !self.folders.storage.stat(&start)?.is_some_and(|entry| entry.is_dir) {
            return Ok(Vec::new());
        }
        self.search(&start, Selection::Matching { pattern: &pattern, folder_path: "" })
    }

    fn search(&self, start: &Location, selection: Selection) -> Result<Vec<Part>, TableError> {
        let mut walk = Walk::default();
        self.add_folder(start, selection, 0, &mut walk)?;
        Ok(walk.parts)
    }

    /// Goes depth first, which keeps name order. `depth` counts from the folder that was named or matched.
    fn add_folder(
        &self,
        folder: &Location,
        selection: Selection,
        depth: usize,
        walk: &mut Walk,
    ) -> Result<(), TableError> {
        if depth == MAX_FOLDER_DEPTH {
            return Err(TableError::data(folder, format!("folders are nested past the limit of {MAX_FOLDER_DEPTH}")));
        }
        let real_folder = folder.without_links();
        walk.enter(folder, &real_folder, selection)?;
        let entries = self.folders.list(folder)?;
        let verdicts = strays::verdicts(&entries, selection);
        check_unambiguous(&entries, &verdicts)?;
        // A log's own files are odd too, but the format is the better thing to name.
        if verdicts.iter().any(|verdict| matches!(verdict, Verdict::Refuse(_))) {
            self.check_plain(&real_folder)?;
        }

        let first_part = walk.parts.len();
        for (entry, verdict) in entries.iter().zip(verdicts) {
            let count_before = walk.parts.len();
            match verdict {
                Verdict::PassOver => {}
                Verdict::Read => self.add_entry(entry, selection, depth, walk)?,
                // A folder that a glob only passes through does no harm unless something in it matches.
                Verdict::Refuse(problem) if is_passed_through(entry, selection) => {
                    self.add_entry(entry, selection, depth, walk)?;
                    if walk.parts.len() > count_before {
                        return Err(TableError::data(&entry.location, problem));
                    }
                }
                Verdict::Refuse(problem) => return Err(TableError::data(&entry.location, problem)),
            }
        }
        walk.open_folders.pop();

        let newest_ns = walk.parts[first_part..].iter().map(|part| part.modified_ns).max();
        if let Some(problem) = newest_ns.and_then(|_| managed::acid_table(&entries)) {
            return Err(TableError::data(folder, problem));
        }
        check_committed(&entries, newest_ns)?;
        // A job keeps its work at the top of its table, which a link or a path to one partition has passed by.
        if walk.open_folders.last() != Some(&real_folder.parent()) {
            self.check_committed_above(&real_folder, newest_ns)?;
        }
        Ok(())
    }

    fn add_entry(
        &self,
        entry: &DirEntry,
        selection: Selection,
        depth: usize,
        walk: &mut Walk,
    ) -> Result<(), TableError> {
        let name = entry.location.file_name();
        match selection {
            _ if !entry.is_dir => self.part(entry).map(|part| walk.parts.push(part)),
            Selection::All => self.add_folder(&entry.location, selection, depth + 1, walk),
            _ if selection.matches(name) => self.add_folder(&entry.location, Selection::All, 0, walk),
            Selection::Matching { pattern, folder_path } => {
                let selection = Selection::Matching { pattern, folder_path: &format!("{folder_path}{name}/") };
                self.add_folder(&entry.location, selection, depth + 1, walk)
            }
        }
    }

    fn part(&self, file: &DirEntry) -> Result<Part, TableError> {
        let DirEntry { location, size_bytes, modified_ns, change_mark, .. } = file.clone();
        let real_location = location.without_links();
        self.check_plain(&real_location.parent())?;
        if let Some(format) = binary_format(location.file_name()).filter(|_| size_bytes == 0) {
            let problem =
                format!("cannot be read as {format}: it has no bytes; wait for its writer, or write it again");
            return Err(TableError::data(&location, problem));
        }
        Ok(Part { partition: self.partition(&location), location, size_bytes, modified_ns, change_mark, real_location })
    }

    /// Refuses a folder that lies anywhere in a table whose log says which files count.
    fn check_plain(&self, real_folder: &Location) -> Result<(), TableError> {
        // A root is left out: under a router it is no folder of any cluster. But a table may fill a bucket.
        let is_unchecked = |folder: &Location| {
            (folder.is_on_s3() || !folder.file_name().is_empty()) && !self.plain_folders.borrow().contains(folder)
        };
        let parent = |folder: &Location| Some(folder.parent()).filter(|parent| parent != folder);
        let unchecked: Vec<_> = successors(Some(real_folder.clone()), parent).take_while(is_unchecked).collect();
        for folder in &unchecked {
            if let Some((table, problem)) = managed::logged_table(&self.folders, folder)? {
                return Err(TableError::data(&table, problem));
            }
        }
        self.plain_folders.borrow_mut().extend(unchecked);
        Ok(())
    }

    fn check_committed_above(&self, real_folder: &Location, newest_ns: Option<i128>) -> Result<(), TableError> {
        // One job may also write several tables, each in a folder of its own.
        let parent = real_folder.parent();
        if !self.folders.holds(real_folder, "_SUCCESS")? && self.folders.holds(&parent, "_temporary")? {
            check_committed(&self.folders.list_if_allowed(&parent)?, newest_ns)?;
        }
        let mut folder = real_folder.clone();
        while folder.file_name().contains('=') {
            folder = folder.parent();
            check_committed(&self.folders.list_if_allowed(&folder)?, newest_ns)?;
        }
        Ok(())
    }

    /// A file that the user names is read whatever it is called, unless a download is still filling it.
    fn check_downloaded(&self, file: &DirEntry) -> Result<(), TableError> {
        let (folder, name) = (file.location.parent(), file.location.file_name());
        let control_name = format!("{name}{CONTROL_ENDING}");
        if folder.local_path().is_some() && self.folders.holds(&folder, &control_name)? {
            return Err(TableError::data(folder.entry(&control_name), strays::still_written(name)));
        }
        if file.size_bytes == 0 {
            let is_its_draft =
                |entry: &&DirEntry| kind_of(entry.location.file_name()) == NameKind::Unfinished { of: name };
            if let Some(draft) = self.folders.list_if_allowed(&folder)?.iter().find(is_its_draft) {
                return Err(TableError::data(&draft.location, strays::unfinished(name)));
            }
        }
        Ok(())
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

impl Walk {
    fn enter(&mut self, folder: &Location, real_folder: &Location, selection: Selection) -> Result<(), TableError> {
        let has_any_depth = match selection {
            Selection::All => true,
            Selection::Matching { pattern, .. } => pattern.has_any_depth(),
        };
        if has_any_depth && self.open_folders.iter().any(|open| open.is_within(real_folder)) {
            let problem = format!("this link leads back to {real_folder}, which would repeat the rows; remove it");
            return Err(TableError::data(folder, problem));
        }
        let visit_count = self.visit_counts.entry(real_folder.clone()).or_default();
        *visit_count += 1;
        if *visit_count > MAX_PATHS_TO_A_FOLDER {
            let problem = format!("links lead here in over {MAX_PATHS_TO_A_FOLDER} ways; remove them");
            return Err(TableError::data(real_folder, problem));
        }
        self.open_folders.push(real_folder.clone());
        Ok(())
    }
}

/// Refuses a name that counts for the table and is listed twice, as an object and as a folder.
fn check_unambiguous(entries: &[DirEntry], verdicts: &[Verdict]) -> Result<(), StorageError> {
    for (pair, verdicts) in entries.windows(2).zip(verdicts.windows(2)) {
        if pair[0].location == pair[1].location && !verdicts.iter().all(|verdict| matches!(verdict, Verdict::PassOver))
        {
            return Err(StorageError::object_and_folder(&pair[0].location));
        }
    }
    Ok(())
}

fn is_passed_through(entry: &DirEntry, selection: Selection) -> bool {
    entry.is_dir && selection.includes(entry) && !selection.matches(entry.location.file_name())
}

fn check_committed(entries: &[DirEntry], newest_ns: Option<i128>) -> Result<(), TableError> {
    managed::unfinished_job(entries, newest_ns).map_or(Ok(()), |(at, problem)| Err(TableError::data(at, problem)))
}
