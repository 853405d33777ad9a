//! The state folder. It must outlive the daemon, but like the trainers not a power cut.
//!
//! ```text
//! runs/RUN.json           a live run's record, which names its versions
//! versions/RUN/ID.json    one of them, written once
//! history/                see [`super::history`]
//! ```

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::monitor::events;
use crate::run::RunKey;
use crate::text::write_advice;

/// In format 1 a record held its versions itself.
const FORMAT_VERSION: u32 = 2;

#[derive(Deserialize, Serialize)]
struct StateFile<R> {
    version: u32,
    #[serde(flatten)]
    record: R,
}

pub struct StateFolder {
    runs: PathBuf,
    turns: Mutex<Turns>,
    _lock: File,
}

#[derive(Default)]
struct Turns {
    given_count: u64,
    /// For each file that has turns outstanding, the last that was taken.
    by_file: HashMap<PathBuf, Weak<Mutex<u64>>>,
}

/// The right to change one run's file once, on any thread. A turn that is overtaken by a later one does nothing, so a
/// slow write can neither bring an ended run back nor overwrite the next run of its name.
pub struct FileTurn {
    file: PathBuf,
    number: u64,
    last_taken: Arc<Mutex<u64>>,
}

/// A record as it was found.
pub struct FoundRecord {
    pub format_version: u32,
    bytes: Vec<u8>,
    versions: PathBuf,
}

impl FoundRecord {
    pub fn parse<R: DeserializeOwned>(&self) -> io::Result<R> {
        Ok(serde_json::from_slice(&self.bytes)?)
    }

    pub fn read_version<V: DeserializeOwned>(&self, id: &str) -> io::Result<V> {
        Ok(serde_json::from_slice(&fs::read(version_file(&self.versions, id))?)?)
    }
}

impl StateFolder {
    pub fn open(path: &Path) -> io::Result<Self> {
        create_private(path)?;
        let lock = File::open(path)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => {
                io::Error::other("another daemon is using it; give this one its own --state-dir")
            }
            TryLockError::Error(error) => error,
        })?;
        Ok(Self { runs: path.join("runs"), turns: Mutex::default(), _lock: lock })
    }

    /// It touches no file, and so never blocks.
    pub fn turn(&self, key: &RunKey) -> FileTurn {
        // Named by a hash, since names are users' text.
        let hash = xxhash_rust::xxh3::xxh3_128(serde_json::json!(key).to_string().as_bytes());
        let file = self.runs.join(format!("{hash:032x}.json"));
        let Turns { given_count, by_file } = &mut *self.turns.lock();
        by_file.retain(|_, last_taken| last_taken.strong_count() > 0);
        let last_taken = by_file.get(&file).and_then(Weak::upgrade).unwrap_or_default();
        by_file.insert(file.clone(), Arc::downgrade(&last_taken));
        *given_count += 1;
        FileTurn { file, number: *given_count, last_taken }
    }

    /// All records. One that cannot be read is logged and left where it is.
    pub fn load<R>(&self, parse: impl Fn(FoundRecord) -> io::Result<R>) -> Vec<R> {
        let mut records = Vec::new();
        for file in children(&self.runs) {
            let outcome = match file.extension() {
                Some(extension) if extension == "json" => {
                    read(&file).and_then(&parse).map(|record| records.push(record))
                }
                // A save that a crash cut short.
                _ => fs::remove_file(&file),
            };
            outcome.unwrap_or_else(|error| events::state_failed(&file, &error));
        }
        for folder in children(&self.runs.with_file_name("versions")) {
            // A crash came between a record and its versions.
            if !self.runs.join(folder.file_name().unwrap_or_default()).with_extension("json").exists() {
                fs::remove_dir_all(&folder).unwrap_or_else(|error| events::state_failed(&folder, &error));
            }
        }
        records
    }
}

impl FileTurn {
    /// Replaces the record in one step, so that a crash leaves the old one or the new. `versions` has by id all that it
    /// names.
    pub fn save(self, record: &impl Serialize, versions: &BTreeMap<&str, impl Serialize>) -> io::Result<()> {
        self.take(|file| {
            let folder = versions_of(file);
            let mut unwanted: HashSet<_> = children(&folder).collect();
            for (id, version) in versions {
                let path = version_file(&folder, id);
                if !unwanted.remove(&path) {
                    replace(&path, version)?;
                }
            }
            replace(file, &StateFile { version: FORMAT_VERSION, record })?;
            // The record is written, and the next save tries again.
            unwanted.iter().for_each(|path| drop(fs::remove_file(path)));
            Ok(())
        })
    }

    pub fn remove(self) {
        let unless_gone = |error: io::Error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) };
        let remove = |file: &Path| {
            fs::remove_file(file).or_else(unless_gone)?;
            fs::remove_dir_all(versions_of(file)).or_else(unless_gone)
        };
        // A failure is logged, and the next daemon ends the run when its ranks do not come back.
        self.take(remove).ok();
    }

    fn take(self, change: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
        let mut last_taken = self.last_taken.lock();
        if *last_taken > self.number {
            return Ok(());
        }
        *last_taken = self.number;
        change(&self.file).inspect_err(|error| report_failure(&self.file, error))
    }
}

pub fn report_failure(file: &Path, error: &io::Error) {
    events::state_failed(file, &format!("{error}; {}", write_advice(error)));
}

pub fn create_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

pub fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn versions_of(record: &Path) -> PathBuf {
    record.parent().unwrap_or(record).with_file_name("versions").join(record.file_stem().unwrap_or_default())
}

fn version_file(folder: &Path, id: &str) -> PathBuf {
    folder.join(id).with_extension("json")
}

pub fn replace(file: &Path, value: &impl Serialize) -> io::Result<()> {
    let folder = file.parent().unwrap_or(file);
    create_private(folder)?;
    let mut temporary = tempfile::NamedTempFile::new_in(folder)?;
    temporary.write_all(&serde_json::to_vec(value)?)?;
    temporary.persist(file)?;
    Ok(())
}

fn read(file: &Path) -> io::Result<FoundRecord> {
    let bytes = fs::read(file)?;
    let StateFile { version, record: serde::de::IgnoredAny } = serde_json::from_slice(&bytes)?;
    if !(1..=FORMAT_VERSION).contains(&version) {
        let problem = format!("it has format version {version}; this daemon reads 1 to {FORMAT_VERSION}");
        return Err(io::Error::other(problem));
    }
    Ok(FoundRecord { format_version: version, bytes, versions: versions_of(file) })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_turn_that_was_overtaken_changes_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let state = StateFolder::open(folder.path()).unwrap();
        let key = RunKey { uid: 0, stream: "mix".into(), name: "job".into() };
        let [slow_save, slow_removal, successor] = [(); 3].map(|()| state.turn(&key));
        successor.save(&json!({"run": 2}), &BTreeMap::from([("kept", 2)])).unwrap();
        slow_removal.remove();
        slow_save.save(&json!({"run": 1}), &BTreeMap::from([("other", 1)])).unwrap();
        let load = || state.load(|found| Ok((found.parse::<Value>()?, found.read_version::<u8>("kept")?)));
        assert_eq!(load(), [(json!({"version": 2, "run": 2}), 2)]);
        state.turn(&key).remove();
        assert!(load().is_empty() && children(&folder.path().join("versions")).next().is_none());
    }
}
