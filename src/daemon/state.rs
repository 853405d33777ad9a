//! The state folder: a JSON file for each live run. It must outlive the daemon, but like the trainers not a power cut.

use std::collections::HashMap;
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

const FORMAT_VERSION: u32 = 1;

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
    pub fn load<R: DeserializeOwned>(&self) -> Vec<R> {
        let mut records = Vec::new();
        for file in fs::read_dir(&self.runs).into_iter().flatten().flatten().map(|entry| entry.path()) {
            let outcome = match file.extension() {
                Some(extension) if extension == "json" => read(&file).map(|record| records.push(record)),
                // A save that a crash cut short.
                _ => fs::remove_file(&file),
            };
            outcome.unwrap_or_else(|error| events::state_failed(&file, &error));
        }
        records
    }
}

impl FileTurn {
    /// Replaces the file in one step, so that a crash leaves the old one or the new.
    pub fn save(self, record: &impl Serialize) -> io::Result<()> {
        self.take(|file| {
            let folder = file.parent().unwrap_or(file);
            create_private(folder)?;
            let mut temporary = tempfile::NamedTempFile::new_in(folder)?;
            temporary.write_all(&serde_json::to_vec(&StateFile { version: FORMAT_VERSION, record })?)?;
            temporary.persist(file)?;
            Ok(())
        })
    }

    pub fn remove(self) {
        let remove = |file: &Path| match fs::remove_file(file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            outcome => outcome,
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
        change(&self.file).inspect_err(|error| events::state_failed(&self.file, error))
    }
}

fn create_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

fn read<R: DeserializeOwned>(file: &Path) -> io::Result<R> {
    let bytes = fs::read(file)?;
    let StateFile { version, record: serde::de::IgnoredAny } = serde_json::from_slice(&bytes)?;
    if version != FORMAT_VERSION {
        return Err(io::Error::other(format!("it has format version {version}; this daemon reads {FORMAT_VERSION}")));
    }
    Ok(serde_json::from_slice(&bytes)?)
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
        successor.save(&json!({"run": 2})).unwrap();
        slow_removal.remove();
        slow_save.save(&json!({"run": 1})).unwrap();
        assert_eq!(state.load::<Value>(), [json!({"version": 1, "run": 2})]);
        state.turn(&key).remove();
        assert!(state.load::<Value>().is_empty());
    }
}
