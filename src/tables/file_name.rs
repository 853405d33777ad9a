//! What a file's name alone says about whether it is a part of a table.
//!
//! The lists of endings only tell what may be passed over, and how to word a refusal. An ending that is in none of
//! them is not taken for a part's: see `strays.rs`.

/// Endings of formats that start with a header, so that a file of no bytes is unfinished.
const BINARY_ENDINGS: [(&str, &[&str]); 6] = [
    ("Parquet", &["parquet", "parq", "pq", "pqt"]),
    ("Arrow IPC", &["arrow", "arrows", "feather", "ftr", "ipc"]),
    ("a NumPy array", &["npy"]),
    ("gzip", &["gz", "gzip"]),
    ("zstd", &["zst", "zstd"]),
    ("compressed data", &["snappy", "lz4", "brotli"]),
];
const TEXT_ENDINGS: &[&str] = &["csv", "tsv", "psv", "tab", "txt", "dat", "mtx"];
const UNFINISHED_ENDINGS: &[&str] = &[
    "_copying_",
    "!qb",
    "!ut",
    "crdownload",
    "crswap",
    "download",
    "downloading",
    "filepart",
    "gstmp",
    "icloud",
    "incomplete",
    "inprogress",
    "opdownload",
    "part",
    "partial",
    "pending",
    "temp",
    "tmp",
    "uploading",
];
const BACKUP_ENDINGS: &[&str] = &["backup", "bak", "bkp", "old", "orig", "save"];
/// Checksums, editors' swap files, documents and programs.
const NEVER_TABLE_ENDINGS: &[&str] = &[
    "crc", "md5", "sha1", "sha256", "sha512", "sig", "swo", "swp", "html", "jpg", "md", "pdf", "png", "rst", "svg",
    "ipynb", "py", "sh", "sql", "yaml", "yml",
];
/// These count with no ending, or with `.txt`.
const NEVER_TABLE_NAMES: &[&str] = &[
    "changelog",
    "checksums",
    "copying",
    "desktop.ini",
    "licence",
    "license",
    "lost+found",
    "makefile",
    "md5sums",
    "sha1sums",
    "sha256sums",
    "thumbs.db",
];
/// aria2 writes to a file under its final name, and keeps one with this ending beside it until it is done.
pub const CONTROL_ENDING: &str = ".aria2";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NameKind<'a> {
    /// Hidden, or never a table.
    Ignored,
    /// It will be called `of` once it is written.
    Unfinished {
        of: &'a str,
    },
    /// It shows that the file `of` is being written.
    Control {
        of: &'a str,
    },
    Backup {
        of: &'a str,
    },
    Ordinary,
}

/// How an ordinary name ends.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Ending {
    /// `a.csv`, `a.snappy.parquet`
    Table,
    /// `part-00000`
    Absent,
    /// `a.001`, `a.csv.aa`, `a.csv-00000-of-00003`
    Counter,
    /// `a.csv.xyz`, which some program has made of `a.csv`
    Appended,
    /// `a.edges`
    Other(String),
}

pub fn kind_of(name: &str) -> NameKind<'_> {
    let lower = name.to_ascii_lowercase();
    let (before, ending) = name.rsplit_once('.').unwrap_or((name, ""));
    // `readme_links.csv` may well be a table.
    let is_readme = words(&lower).next() == Some("readme") && (ending == "txt" || !has_table_ending(name));
    if is_among(NEVER_TABLE_ENDINGS, ending)
        || NEVER_TABLE_NAMES.contains(&lower.strip_suffix(".txt").unwrap_or(&lower))
        || is_readme
        || ["._", "~$"].iter().any(|start| name.starts_with(start))
        || ["~", "#", "_$folder$"].iter().any(|end| name.ends_with(end))
    {
        return NameKind::Ignored;
    }
    if let Some(rest) = name.strip_prefix(['.', '_']) {
        // rsync and Flink hide a part while they write it.
        let is_like_part = |of: &str| has_table_ending(of) || of.contains(|char: char| char.is_ascii_digit());
        let by_rsync = rest.rsplit_once('.').filter(|(of, random)| {
            name.starts_with('.') && random.len() == 6 && (has_table_ending(of) || of.starts_with("part-"))
        });
        return match unfinished_name(rest).or(by_rsync.map(|(of, _)| of)) {
            Some(of) if is_like_part(of) && is_plain(of) => NameKind::Unfinished { of },
            _ => NameKind::Ignored,
        };
    }
    let (kind, of) = if let Some(of) = name.strip_suffix(CONTROL_ENDING) {
        (NameKind::Control { of }, of)
    } else if let Some(of) = unfinished_name(name) {
        (NameKind::Unfinished { of }, of)
    } else if is_among(BACKUP_ENDINGS, ending) {
        (NameKind::Backup { of: before }, before)
    } else {
        return NameKind::Ordinary;
    };
    if is_plain(of) { kind } else { NameKind::Ignored }
}

pub fn ending_of(name: &str) -> Ending {
    if has_table_ending(name) {
        return Ending::Table;
    }
    if let Some(appended) = after_table_ending(name) {
        return if is_counter(appended) { Ending::Counter } else { Ending::Appended };
    }
    match name.rsplit_once('.') {
        None => Ending::Absent,
        // Impala and Spark end the names of their plain text parts so, in folders that they share with Hive.
        Some((_, ending)) if ending.is_empty() || ending.starts_with("c0") && is_counter(&ending[1..]) => {
            Ending::Absent
        }
        Some((_, ending)) if is_counter(ending) || ending.contains(|char: char| char.is_ascii_digit()) => {
            Ending::Counter
        }
        Some((_, ending)) => Ending::Other(ending.to_ascii_lowercase()),
    }
}

/// The name without the endings of tables: `a` for `a.csv.gz`.
pub fn stem(mut name: &str) -> &str {
    while let Some((before, _)) = name.rsplit_once('.').filter(|(_, ending)| is_table_ending(ending)) {
        name = before;
    }
    name
}

/// The format that the name promises, if no file of that format is empty.
pub fn binary_format(name: &str) -> Option<&'static str> {
    let (_, ending) = name.rsplit_once('.')?;
    BINARY_ENDINGS.iter().find(|(_, endings)| is_among(endings, ending)).map(|(format, _)| *format)
}

/// The runs of letters and digits in a name or a glob.
pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|char: char| !char.is_alphanumeric()).filter(|word| !word.is_empty())
}

pub fn is_among(list: &[&str], text: &str) -> bool {
    list.iter().any(|item| item.eq_ignore_ascii_case(text))
}

/// Whether a table could come of a file with this name. `README.md.part` is no loss.
fn is_plain(name: &str) -> bool {
    !name.starts_with(['.', '_']) && kind_of(name) != NameKind::Ignored
}

fn unfinished_name(name: &str) -> Option<&str> {
    if let Some((of, _)) = name.split_once(".inprogress.") {
        return Some(of);
    }
    let (of, ending) = name.rsplit_once('.')?;
    // Dask's `to_csv` calls its finished parts `0.part`, `1.part` and so on.
    let is_by_dask = ending == "part" && of.bytes().all(|byte| byte.is_ascii_digit());
    // The AWS and Azure clients, among others, download to a name with some random letters and digits at its end.
    let is_random = matches!(ending.len(), 6 | 8)
        && ending.bytes().all(|byte| byte.is_ascii_alphanumeric())
        && ending.bytes().any(|byte| byte.is_ascii_digit())
        && !is_counter(ending);
    (is_among(UNFINISHED_ENDINGS, ending) && !is_by_dask || is_random && has_table_ending(of)).then_some(of)
}

fn is_table_ending(ending: &str) -> bool {
    is_among(TEXT_ENDINGS, ending) || BINARY_ENDINGS.iter().any(|(_, endings)| is_among(endings, ending))
}

fn has_table_ending(name: &str) -> bool {
    stem(name) != name
}

/// `_old` for `a.csv_old`.
fn after_table_ending(name: &str) -> Option<&str> {
    name.rmatch_indices('.').find_map(|(dot, _)| {
        let rest = &name[dot + 1..];
        let (ending, appended) = rest.split_at(rest.find(|char: char| !char.is_alphabetic()).unwrap_or(rest.len()));
        is_table_ending(ending).then_some(appended)
    })
}

/// The ways in which `split`, Beam and people number the pieces of a file.
fn is_counter(text: &str) -> bool {
    words(text).map(|word| word.strip_prefix("part").unwrap_or(word)).all(|word| {
        word.bytes().all(|byte| byte.is_ascii_digit())
            || word.len() == 2 && word.bytes().all(|byte| byte.is_ascii_lowercase())
    })
}
