//! The cache on disk: folders of flat files, each built once, published by rename, and never changed.
//!
//! ```text
//! graphs-v1/NAME/            a published entry; whoever uses it holds a shared flock on the folder
//! graphs-v1/building/NAME/   one being built; its builder holds an exclusive flock on the folder
//! ```
//!
//! The kernel drops a dead process's locks, so a folder in `building` that can be locked is a leftover.

mod entry;
mod folders;
mod staging;

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use serde::Serialize;

pub use entry::{CacheEntry, FORMAT_VERSION};
pub use staging::{Staging, Writer};

use self::folders::{children, try_lock};
use super::CompileError;
use crate::work::Progress;

const BUILDING: &str = "building";
const LOCK_POLL: Duration = Duration::from_millis(20);

pub struct Cache {
    root: PathBuf,
    limit_bytes: Option<u64>,
    held: Mutex<HashMap<String, Weak<CacheEntry>>>,
    /// One build at a time, since each may use all the threads and memory allowed.
    builder: Mutex<()>,
}

impl Cache {
    pub fn new(folder: &Path, limit_bytes: Option<u64>) -> Result<Self, CompileError> {
        let root = folder.join(format!("graphs-v{FORMAT_VERSION}"));
        let cache = Self { root, limit_bytes, held: Mutex::default(), builder: Mutex::default() };
        cache.create_folders().map_err(|error| cache.error(error))?;
        cache.remove_leftovers();
        Ok(cache)
    }

    pub fn error(&self, source: io::Error) -> CompileError {
        CompileError::Cache { folder: self.root.clone(), source }
    }

    /// The entry, if it is there and sound. It never waits for a build.
    pub fn find(&self, name: &str, progress: &Progress) -> Result<Option<Arc<CacheEntry>>, CompileError> {
        match self.load(name, progress) {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => Ok(None),
            found => found.map_err(|error| self.error(error)),
        }
    }

    /// The entry, and whether this call built it. `build` writes the files, and returns what describes them.
    pub fn find_or_build<T: Serialize>(
        &self,
        name: &str,
        progress: &Progress,
        build: impl FnOnce(&Staging) -> Result<T, CompileError>,
    ) -> Result<(Arc<CacheEntry>, bool), CompileError> {
        if let Some(entry) = self.find(name, progress)? {
            return Ok((entry, false));
        }
        let staging = self.claim(name, progress).map_err(|error| self.error(error))?;
        let path = self.root.join(name);
        match self.load(name, progress) {
            Ok(Some(entry)) => return Ok((entry, false)),
            Ok(None) => {}
            Err(damage) if damage.kind() == io::ErrorKind::InvalidData => {
                tracing::warn!(event = "cache_damaged", entry = %path.display(), reason = %damage);
                self.discard(&path).map_err(|error| self.error(error))?;
            }
            Err(error) => return Err(self.error(error)),
        }

        progress.begin("waiting for another graph to compile", 0);
        let _turn = self.builder.lock();
        self.remove_leftovers();
        // Room is made before as well, or a full disk could never be recovered from.
        self.evict();
        let contents = build(&staging)?;
        let entry = staging.publish(&contents, &path).and_then(|folder| CacheEntry::open(folder, progress));
        let entry = self.share(name, entry.map_err(|error| self.error(error))?);
        self.evict();
        Ok((entry, true))
    }

    /// The names of all entries, the last built first.
    pub fn names_by_age(&self) -> Vec<String> {
        let mut entries = self.published();
        entries
            .sort_by_cached_key(|path| fs::metadata(path.join(entry::MANIFEST)).and_then(|file| file.modified()).ok());
        entries.iter().rev().filter_map(|path| Some(path.file_name()?.to_str()?.to_owned())).collect()
    }

    /// Fails with `InvalidData` if the entry is damaged.
    fn load(&self, name: &str, progress: &Progress) -> io::Result<Option<Arc<CacheEntry>>> {
        let held = self.held.lock().get(name).and_then(Weak::upgrade);
        if let Some(entry) = held.filter(|entry| entry.is_untouched()) {
            entry.mark_used();
            return Ok(Some(entry));
        }
        let Some(folder) = try_lock(&self.root.join(name), File::try_lock_shared)? else { return Ok(None) };
        Ok(Some(self.share(name, CacheEntry::open(folder, progress)?)))
    }

    /// Keeps to one set of mappings when two threads have opened an entry at once.
    fn share(&self, name: &str, entry: CacheEntry) -> Arc<CacheEntry> {
        let mut held = self.held.lock();
        held.retain(|_, entry| entry.strong_count() > 0);
        let entry =
            held.get(name).and_then(Weak::upgrade).filter(|held| held.is_untouched()).unwrap_or(Arc::new(entry));
        held.insert(name.to_owned(), Arc::downgrade(&entry));
        entry
    }

    /// Waits for the sole right to build an entry.
    fn claim(&self, name: &str, progress: &Progress) -> io::Result<Staging> {
        let path = self.root.join(BUILDING).join(name);
        loop {
            self.create_folders()?;
            fs::create_dir_all(&path)?;
            // A blocking flock would never return: the builder keeps the lock, as a shared one, after it publishes.
            if let Some(folder) = try_lock(&path, File::try_lock)? {
                return Staging::new(folder, path, self.root.clone());
            }
            progress.begin("waiting for a compile of the same graph", 0);
            std::thread::sleep(LOCK_POLL);
        }
    }

    fn create_folders(&self) -> io::Result<()> {
        fs::create_dir_all(self.root.parent().unwrap_or(&self.root))?;
        // Other users may have no right to the data that was compiled.
        fs::DirBuilder::new().recursive(true).mode(0o700).create(self.root.join(BUILDING))
    }

    fn published(&self) -> Vec<PathBuf> {
        children(&self.root).filter(|path| !path.ends_with(BUILDING)).collect()
    }

    fn remove_leftovers(&self) {
        for path in children(&self.root.join(BUILDING)) {
            if let Ok(Some(_lock)) = try_lock(&path, File::try_lock) {
                // What cannot be removed now is tried again at the next build.
                let _ = fs::remove_dir_all(&path);
            }
        }
    }

    /// Unpublishes an entry in one step, then removes it.
    fn discard(&self, path: &Path) -> io::Result<()> {
        let trash = self.root.join(BUILDING).join(format!("discarded-{:016x}", fastrand::u64(..)));
        match fs::rename(path, &trash) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => drop(fs::remove_dir_all(&trash)),
        }
        Ok(())
    }

    /// Removes entries that no process has open, the longest unused first, until the cache is within its limit.
    fn evict(&self) {
        let Some(limit_bytes) = self.limit_bytes else { return };
        let measure = |path: PathBuf| {
            let used = fs::metadata(&path).and_then(|folder| folder.modified()).unwrap_or(SystemTime::UNIX_EPOCH);
            let bytes: u64 = children(&path).filter_map(|file| fs::metadata(file).ok()).map(|file| file.len()).sum();
            (used, bytes, path)
        };
        let mut entries: Vec<_> = self.published().into_iter().map(measure).collect();
        entries.sort();
        let mut total_bytes: u64 = entries.iter().map(|(_, bytes, _)| bytes).sum();
        for (_, bytes, path) in entries {
            if total_bytes > limit_bytes
                && let Ok(Some(_lock)) = try_lock(&path, File::try_lock)
                && self.discard(&path).is_ok()
            {
                tracing::info!(event = "cache_evicted", entry = %path.display(), bytes);
                total_bytes -= bytes;
            }
        }
    }
}
