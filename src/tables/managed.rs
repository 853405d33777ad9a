//! Folders whose files are not the table: those of formats that keep a log, and those that a job is writing to.

use super::file_name::words;
use super::folders::Folders;
use crate::storage::{DirEntry, Location, StorageError};
use crate::text::quoted;

const EXPORT: &str = "write it out as plain Parquet";
/// Where jobs keep their output until they move it into place, one file or partition at a time.
const WORK_FOLDERS: [&str; 6] = ["_temporary", ".spark-staging-", ".hive-staging", "_tmp.", ".distcp.tmp.", "__magic"];

/// Why the files at and below `folder` cannot be read as a table, and the folder to name for it.
pub fn logged_table(folders: &Folders, folder: &Location) -> Result<Option<(Location, String)>, StorageError> {
    let found = |at: &Location, problem: &str| Ok(Some((at.clone(), format!("{problem}; {EXPORT}"))));
    let (name, parent) = (folder.file_name(), folder.parent());
    if folders.holds(folder, "_delta_log")? || folders.holds(folder, ".hoodie")? {
        return found(folder, "a Delta or Hudi table keeps files of deleted rows too");
    }
    if folders.holds(folder, "_spark_metadata")? {
        return found(folder, "a Spark streaming job leaves files of failed batches beside those in `_spark_metadata`");
    }
    if matches!(name, "data" | "metadata") && folders.holds(&parent, "metadata")? {
        let is_by_iceberg = |entry: &DirEntry| {
            let name = entry.location.file_name();
            name.contains(".metadata.json") || name == "version-hint.text" || name.starts_with("snap-")
        };
        if folders.list_if_allowed(&parent.entry("metadata"))?.iter().any(is_by_iceberg) {
            return found(&parent, "an Iceberg table keeps files of deleted rows too");
        }
    }
    if is_acid_folder(name) {
        return Ok(acid_table(&folders.list_if_allowed(&parent)?).map(|problem| (parent, problem)));
    }
    Ok(None)
}

/// Why a folder with these entries is a transactional Hive table. One that is compacted to a lone base reads rightly.
pub fn acid_table(entries: &[DirEntry]) -> Option<String> {
    let mut visible = entries.iter().filter(|entry| !entry.location.file_name().starts_with(['_', '.']));
    let has_several = visible.clone().nth(1).is_some();
    let found = visible.find(|entry| {
        let name = entry.location.file_name();
        entry.is_dir && is_acid_folder(name) && (has_several || !name.starts_with("base_"))
    })?;
    let name = quoted(found.location.file_name());
    Some(format!("{name} shows a Hive ACID table, which keeps superseded and aborted rows too; {EXPORT}"))
}

/// The entry that shows a job which has not committed, if the parts below are not just those of the last that did.
pub fn unfinished_job(entries: &[DirEntry], newest_part_ns: Option<i128>) -> Option<(&Location, String)> {
    let named = |name: &str| {
        let index = entries.binary_search_by_key(&name, |entry| entry.location.file_name()).ok()?;
        Some(&entries[index])
    };
    let committed_ns = named("_SUCCESS").map(|mark| mark.modified_ns);
    let is_unfinished = |entry: &&DirEntry| match entry.location.file_name() {
        // Such a job only adds files, so it has changed nothing while all are as old as the last commit.
        "_temporary" => committed_ns.is_none() || newest_part_ns > committed_ns,
        // These also delete, which leaves no trace. Only a later commit shows that they are left over.
        name if WORK_FOLDERS.iter().any(|start| name.starts_with(start)) => committed_ns <= Some(entry.modified_ns),
        // Databricks writes parts in place, between two marks.
        name => name.strip_prefix("_started_").is_some_and(|job| named(&format!("_committed_{job}")).is_none()),
    };
    let problem = "a job is still writing this table, or has failed, so parts may be missing; wait for it or run it \
                   again, or if the table is whole, delete this";
    entries.iter().find(is_unfinished).map(|entry| (&entry.location, problem.to_owned()))
}

/// `base_0000005`, `delta_0000006_0000006_0000` or `delete_delta_…`, but not a user's `delta_20240101_20240131`.
fn is_acid_folder(name: &str) -> bool {
    let is_number = |word: &str| word.bytes().all(|byte| byte.is_ascii_digit());
    let is_date = |word: &str| word.len().is_multiple_of(2) && word.len() >= 4 && matches!(&word[..2], "19" | "20");
    let is_write_id = |word: &str| is_number(word) && !is_date(word);
    match words(name.strip_prefix("delete_").unwrap_or(name)).collect::<Vec<_>>()[..] {
        ["base", id, ..] => is_write_id(id) && id.len() >= 7,
        ["delta", first, last, ..] => is_write_id(first) && is_write_id(last),
        _ => false,
    }
}
