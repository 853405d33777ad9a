//! Tells a table's parts from what else has come to lie in their folder.
//!
//! A file is read only if it is named like a part, and like those beside it. It is passed over only if the table is
//! surely whole without it. Any other is refused, since either guess could give wrong rows.

use std::collections::{HashMap, HashSet};

use super::file_name::{Ending, NameKind, ending_of, is_among, kind_of, stem, words};
use super::pattern::Selection;
use crate::storage::DirEntry;
use crate::text::quoted;

/// A name with one of these is suspect unless its neighbours have it too.
const COPY_WORDS: &[&str] =
    &["backup", "bak", "conflict", "conflicted", "copy", "incomplete", "inprogress", "orig", "partial", "tmp"];
/// These may describe the data, so they are suspect only as an addition to a neighbour's name.
const VERSION_WORDS: &[&str] = &["new", "old", "original", "prev", "previous", "temp"];
const ASIDE_FOLDERS: &[&str] = &["archive", "backups", "old", "original", "previous", "temp", "trash"];
const REMEDY: &str = "move it away, or if it is part of the table, list it under `files` in graph.yaml";

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Read,
    PassOver,
    /// With what is wrong, and what to do.
    Refuse(String),
}

/// One verdict for each of a folder's entries.
pub fn verdicts(entries: &[DirEntry], selection: Selection) -> Vec<Verdict> {
    let neighbours = Neighbours::new(entries, selection);
    entries.iter().map(|entry| neighbours.verdict(entry)).collect()
}

pub fn unfinished(finished_name: &str) -> String {
    format!(
        "this is an unfinished file, and there is no finished {}, so the table is incomplete; wait for its writer, or \
         delete it if it is left over",
        quoted(finished_name)
    )
}

pub fn still_written(name: &str) -> String {
    format!("this shows that {} is still being downloaded; wait for that, or resume it", quoted(name))
}

struct Neighbours<'a> {
    selection: Selection<'a>,
    /// The names of the ordinary entries that are not empty, and the stems of those that are selected.
    finished: HashSet<&'a str>,
    files: Siblings<'a>,
    folders: Siblings<'a>,
    /// What the files' names should end in, and the first that does.
    usual: Option<(Ending, &'a str)>,
    /// The first file that is named as programs name parts, and as nobody names notes.
    numbered: Option<&'a str>,
}

/// The selected files, or folders, that have ordinary names.
#[derive(Default)]
struct Siblings<'a> {
    count: usize,
    has_partitions: bool,
    first_by_stem: HashMap<&'a str, &'a DirEntry>,
    count_by_copy_mark: HashMap<&'static str, usize>,
}

impl<'a> Neighbours<'a> {
    fn new(entries: &'a [DirEntry], selection: Selection<'a>) -> Self {
        let (mut finished, mut files, mut folders) = (HashSet::new(), Siblings::default(), Siblings::default());
        let mut file_names = Vec::new();
        for entry in entries.iter().filter(|entry| kind(entry, selection) == NameKind::Ordinary) {
            let (name, is_selected) = (entry.location.file_name(), selection.includes(entry));
            // Firefox keeps an empty file under the final name while it downloads.
            if entry.is_dir || entry.size_bytes > 0 {
                finished.insert(name);
                finished.extend(is_selected.then(|| stem(name)));
            }
            if is_selected && entry.is_dir {
                folders.add(entry);
            } else if is_selected {
                files.add(entry);
                file_names.push(name);
            }
        }
        let is_numbered_part = |name: &&str| {
            let is_numbered = name.starts_with("part") || name.starts_with(|char: char| char.is_ascii_digit());
            is_by_hadoop(name) || is_numbered && has_digit(name) && !matches!(&name[stem(name).len()..], "" | ".txt")
        };
        let numbered = file_names.iter().copied().find(is_numbered_part);
        Self { selection, finished, files, folders, usual: usual_ending(&file_names), numbered }
    }

    fn verdict(&self, entry: &DirEntry) -> Verdict {
        let problem = match kind(entry, self.selection) {
            NameKind::Control { of } if self.would_select(of) => Some(still_written(of)),
            NameKind::Unfinished { of } if !self.finished.contains(of) => {
                let is_missed = self.would_select(of) || self.selection.includes(entry);
                is_missed.then(|| unfinished(of))
            }
            NameKind::Backup { of } if !self.finished.contains(of) && self.selection.includes(entry) => {
                Some(format!("it is named as a backup, but there is no {}; {REMEDY}", quoted(of)))
            }
            NameKind::Ordinary if self.selection.includes(entry) => {
                let problem = self.as_copy(entry).or_else(|| self.as_stranger(entry));
                return problem.map_or(Verdict::Read, |problem| Verdict::Refuse(format!("{problem}; {REMEDY}")));
            }
            NameKind::Ignored if self.is_in_series(entry) => return Verdict::Read,
            _ => None,
        };
        problem.map_or(Verdict::PassOver, Verdict::Refuse)
    }

    /// `split` counts from `a.aa` upwards, so an `a.md` that follows an `a.mc` is no document.
    fn is_in_series(&self, entry: &DirEntry) -> bool {
        let Some((start, ending)) = entry.location.file_name().rsplit_once('.') else { return false };
        let &[first, last @ b'b'..=b'z'] = ending.as_bytes() else { return false };
        let previous = format!("{start}.{}{}", char::from(first), char::from(last - 1));
        self.finished.contains(previous.as_str()) && self.selection.includes(entry)
    }

    /// `3.tmp` may become `3` or, beside `2.csv`, `3.csv`.
    fn would_select(&self, name: &str) -> bool {
        let usual_endings = self.usual.as_ref().map_or("", |(_, example)| &example[stem(example).len()..]);
        self.selection.matches(name) || stem(name) == name && self.selection.matches(&format!("{name}{usual_endings}"))
    }

    fn as_copy(&self, entry: &DirEntry) -> Option<String> {
        let name = entry.location.file_name();
        let group = if entry.is_dir { &self.folders } else { &self.files };
        if let Some(original) = group.original_of(entry) {
            let original = quoted(original.location.file_name());
            return Some(format!("it is named like a copy of {original}, whose rows it would repeat"));
        }
        let is_odd = |mark: &&str| group.count_by_copy_mark[mark] < group.count && !self.selection.spells_out(mark);
        // A folder may have no others to differ from, but parts beside it show that it is not the table.
        let is_set_aside = entry.is_dir
            && (self.files.count > 0 || self.folders.has_partitions)
            && (is_among(COPY_WORDS, name) || is_among(ASIDE_FOLDERS, name))
            && !self.selection.spells_out(name);
        let is_suspect = is_set_aside || !is_partition(entry) && copy_marks(name).iter().any(is_odd);
        is_suspect.then(|| "it is named like a copy or a draft, unlike those beside it".to_owned())
    }

    /// Notes are named like text tables, so it takes a program's parts beside them to tell them apart.
    fn may_be_notes(&self, name: &str) -> bool {
        matches!(&name[stem(name).len()..], "" | ".txt") && !has_digit(name) && !self.selection.spells_out(stem(name))
    }

    fn as_stranger(&self, entry: &DirEntry) -> Option<String> {
        let name = entry.location.file_name();
        let last_word = words(name).last().unwrap_or_default();
        let unlike = |example| Some(format!("it is not named like the parts beside it, such as {}", quoted(example)));
        match (ending_of(name), &self.usual) {
            _ if entry.is_dir => None,
            (Ending::Table | Ending::Absent, _) if self.may_be_notes(name) => self.numbered.and_then(unlike),
            (Ending::Table | Ending::Absent, _) => None,
            _ if self.selection.asks_for_ending(last_word) => None,
            (ending, Some((usual, example))) if ending != *usual => unlike(example),
            (Ending::Appended, _) => {
                Some("something has been added to its ending, so it may be unfinished or a copy".to_owned())
            }
            _ => None,
        }
    }
}

impl<'a> Siblings<'a> {
    fn add(&mut self, entry: &'a DirEntry) {
        self.count += 1;
        self.has_partitions |= is_partition(entry);
        self.first_by_stem.entry(stem_of(entry)).or_insert(entry);
        for mark in copy_marks(entry.location.file_name()) {
            *self.count_by_copy_mark.entry(mark).or_default() += 1;
        }
    }

    /// The neighbour whose name this one repeats: in another format, or with an addition such as ` (1)` or `_old`.
    fn original_of(&self, entry: &DirEntry) -> Option<&'a DirEntry> {
        let own = stem_of(entry);
        let other = |stem| self.first_by_stem.get(stem).copied().filter(|other| other.location != entry.location);
        let by_suffix = |at: usize| other(&own[..at]).filter(|original| is_copy(entry, &own[at..], original));
        // `new_york` is no version of `york`.
        let by_prefix = |at: usize| other(&own[at + 1..]).filter(|_| own[..at].eq_ignore_ascii_case("old"));
        let mut breaks = own.match_indices([' ', '(', '.', '_', '-']).map(|(at, _)| at);
        other(own).or_else(|| breaks.find_map(|at| by_suffix(at).or_else(|| by_prefix(at))))
    }
}

/// Whether `entry`, whose name is that of `original` with an addition, is likely to hold the same rows.
fn is_copy(entry: &DirEntry, addition: &str, original: &DirEntry) -> bool {
    if is_by_hive(stem(entry.location.file_name())) {
        return false;
    }
    let word = words(addition).next().unwrap_or_default().trim_end_matches(|char: char| char.is_ascii_digit());
    let is_version = is_among(VERSION_WORDS, word);
    if is_among(COPY_WORDS, word) || is_numbered_copy(addition) || is_version && addition.starts_with('.') {
        return true;
    }
    // `country=Congo` and `country=Congo (Kinshasa)` are both values.
    if is_partition(entry) {
        return false;
    }
    let is_same_size = !entry.is_dir && entry.size_bytes == original.size_bytes && entry.size_bytes > 0;
    let is_renamed_part = stem(original.location.file_name()).ends_with(|char: char| char.is_ascii_digit())
        && addition.contains(char::is_alphabetic);
    // File managers add a word in the user's language, or a number.
    is_version
        || addition.trim_start().starts_with('(')
        || addition.starts_with(" - ")
        || is_same_size && (addition.starts_with(' ') || is_renamed_part)
}

/// As the name says, unless the glob asks for that very ending, as `*.bak` does.
fn kind<'a>(entry: &'a DirEntry, selection: Selection) -> NameKind<'a> {
    let name = entry.location.file_name();
    let is_hidden = name.starts_with(['.', '_']);
    let is_asked_for = || {
        let is_spelt = name.rsplit_once('.').is_some_and(|(_, ending)| selection.asks_for_ending(ending));
        is_spelt && stem(name) == name && selection.includes(entry)
    };
    match kind_of(name) {
        _ if is_hidden && entry.is_dir => NameKind::Ignored,
        kind if is_hidden => kind,
        _ if is_partition(entry) || is_asked_for() => NameKind::Ordinary,
        // A folder such as `acme.sh` or `license` may well hold parts.
        NameKind::Ignored if entry.is_dir && !name.ends_with('~') && name != "lost+found" => NameKind::Ordinary,
        kind => kind,
    }
}

/// An ending of tables if any name has one, then none at all, and otherwise the most common.
fn usual_ending<'a>(names: &[&'a str]) -> Option<(Ending, &'a str)> {
    let mut counts = HashMap::<_, usize>::new();
    names.iter().for_each(|name| *counts.entry(ending_of(name)).or_default() += 1);
    let endings = names.iter().rev().map(|name| (ending_of(name), *name));
    endings.max_by_key(|(ending, _)| (*ending == Ending::Table, *ending == Ending::Absent, counts[ending]))
}

/// The `COPY_WORDS` in a name, and `(N)` if it is numbered as browsers number a second download.
fn copy_marks(name: &str) -> Vec<&'static str> {
    let name = stem(name);
    let has_word = |mark: &&str| {
        // Temporary files have random letters straight after `tmp`.
        words(name).any(|word| {
            word.trim_end_matches(|char: char| char.is_ascii_digit()).eq_ignore_ascii_case(mark)
                || *mark == "tmp" && word.starts_with(mark)
        })
    };
    let numbered = name.rfind('(').is_some_and(|at| is_numbered_copy(&name[at..])).then_some("(N)");
    COPY_WORDS.iter().copied().filter(|mark| has_word(mark) && !is_by_hive(name)).chain(numbered).collect()
}

fn is_numbered_copy(addition: &str) -> bool {
    let number = addition.trim_start().strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
    // A longer number is more likely a year.
    number.is_some_and(|number| number.len() <= 2 && number.parse::<u8>().is_ok())
}

/// Hive puts the new rows of an `INSERT INTO` in `000000_0_copy_1`.
fn is_by_hive(stem: &str) -> bool {
    is_by_hadoop(stem) && stem.rsplit_once("_copy_").is_some_and(|(_, number)| number.parse::<u32>().is_ok())
}

/// `000000_0` or `part-00000`, with anything after it.
fn is_by_hadoop(name: &str) -> bool {
    let number = name.trim_start_matches("part-").trim_start_matches("m-").trim_start_matches("r-");
    number.bytes().take_while(u8::is_ascii_digit).count() >= 5
}

/// Its name ends in a value from the data, which may look like anything.
fn is_partition(entry: &DirEntry) -> bool {
    entry.is_dir && entry.location.file_name().contains('=')
}

fn stem_of(entry: &DirEntry) -> &str {
    if is_partition(entry) { entry.location.file_name() } else { stem(entry.location.file_name()) }
}

fn has_digit(name: &str) -> bool {
    name.contains(|char: char| char.is_ascii_digit())
}
