//! The state folder: a JSON file for each live run.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::events;

const FORMAT_VERSION: u32 = 1;

/// Something that is kept in the state folder. It must outlive the daemon, but like the trainers not a power cut.
pub trait Record: Serialize + DeserializeOwned {
    const FOLDER: &str;
}

#[derive(Deserialize, Serialize)]
struct Versioned<R> {
    version: u32,
    #[serde(flatten)]
    record: R,
}

pub struct StateFolder {
    path: PathBuf,
    _lock: File,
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
        Ok(Self { path: path.to_owned(), _lock: lock })
    }

    /// Replaces the record of that name in one step, so that a crash leaves the old one or the new.
    pub fn save<R: Record>(&self, name: &impl Serialize, record: &R) -> io::Result<()> {
        let (folder, file) = (self.path.join(R::FOLDER), self.file::<R>(name));
        let write = || {
            create_private(&folder)?;
            let mut temporary = tempfile::NamedTempFile::new_in(&folder)?;
            temporary.write_all(&serde_json::to_vec(&Versioned { version: FORMAT_VERSION, record })?)?;
            temporary.persist(&file)?;
            Ok(())
        };
        write().inspect_err(|error| events::state_failed(&file, error))
    }

    pub fn remove<R: Record>(&self, name: &impl Serialize) {
        let file = self.file::<R>(name);
        match fs::remove_file(&file) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => events::state_failed(&file, &error),
            _ => {}
        }
    }

    /// All records of a kind. One that cannot be read is logged and left where it is.
    pub fn load<R: Record>(&self) -> Vec<R> {
        let mut records = Vec::new();
        for file in fs::read_dir(self.path.join(R::FOLDER)).into_iter().flatten().flatten().map(|entry| entry.path()) {
            let outcome = match file.extension() {
                Some(extension) if extension == "json" => read(&file).map(|record| records.push(record)),
                // A save that a crash cut short.
                _ => fs::remove_file(&file),
            };
            outcome.unwrap_or_else(|error| events::state_failed(&file, &error));
        }
        records
    }

    /// Named by a hash, since names are users' text.
    fn file<R: Record>(&self, name: &impl Serialize) -> PathBuf {
        let hash = xxhash_rust::xxh3::xxh3_128(serde_json::json!(name).to_string().as_bytes());
        self.path.join(R::FOLDER).join(format!("{hash:032x}.json"))
    }
}

fn create_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

fn read<R: Record>(file: &Path) -> io::Result<R> {
    let bytes = fs::read(file)?;
    let Versioned { version, record: serde::de::IgnoredAny } = serde_json::from_slice(&bytes)?;
    if version != FORMAT_VERSION {
        return Err(io::Error::other(format!("it has format version {version}; this daemon reads {FORMAT_VERSION}")));
    }
    Ok(serde_json::from_slice(&bytes)?)
}
