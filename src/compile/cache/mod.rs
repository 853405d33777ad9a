//! The cache on disk: folders of flat files, each built once, published by rename, and never changed.
//!
//! ```text
//! graphs-v2/NAME/            a graph, named by its content; whoever uses it holds a shared flock on the folder
//! graphs-v2/NAME.RECIPE/     likewise, what some streams need of that graph
//! graphs-v2/keys/KEY         the name of the graph that one listing of tables gave
//! graphs-v2/building/ANY/    an entry being built; its builder holds an exclusive flock on the folder
//! ```
//!
//! The kernel drops a dead process's locks, so a folder in `building` that can be locked is a leftover.

mod entry;
mod eviction;
mod extend;
mod files;
mod folders;
mod keys;
mod manifest;
mod shared_progress;
mod staging;

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use xxhash_rust::xxh3::xxh3_128_with_seed;

pub use entry::CacheEntry;
pub use eviction::CacheHold;
pub use keys::is_graph_name;
pub use staging::{Staging, Writer};

use self::eviction::Evictor;
use self::folders::{BUILDING, KEYS, children, discard, root_of, try_lock};
use self::keys::KeyFiles;
use self::manifest::FORMAT_VERSION;
use super::CompileError;
use super::catalog::CATALOG_VERSION;
use crate::work::{Progress, heap};

const LOCK_POLL: Duration = Duration::from_millis(20);
/// A build starts again if its files are deleted or changed, each time after a longer pause.
const MAX_BUILDS: u32 = 8;
const FIRST_PAUSE: Duration = Duration::from_millis(25);

/// What an entry is known by.
#[derive(Clone, Copy)]
pub enum Lookup<'a> {
    Name(&'a str),
    /// The key of a listing. The entry is named by its content, so tables that are written again add no copy.
    Key(&'a str),
}

impl<'a> Lookup<'a> {
    /// No key is also a name.
    fn text(self) -> &'a str {
        let (Self::Name(text) | Self::Key(text)) = self;
        text
    }
}

pub struct Cache {
    cache_dir: PathBuf,
    root: PathBuf,
    keys: KeyFiles,
    evictor: Evictor,
    /// By name and by key, so that an open entry is found even after the cache has been deleted.
    held: Mutex<HashMap<String, Weak<CacheEntry>>>,
    /// One build at a time, since each may use all the threads and memory allowed.
    builder: Mutex<()>,
}

impl Cache {
    pub fn new(cache_dir: &Path, limit_bytes: Option<u64>) -> Result<Self, CompileError> {
        let root = root_of(cache_dir, FORMAT_VERSION);
        let cache = Self {
            cache_dir: cache_dir.to_owned(),
            keys: KeyFiles::new(&root),
            root,
            evictor: Evictor::new(cache_dir, limit_bytes),
            held: Mutex::default(),
            builder: Mutex::default(),
        };
        cache.create_folders().map_err(|source| CompileError::Cache { folder: cache.root.clone(), source })?;
        cache.remove_leftovers();
        Ok(cache)
    }

    pub fn error(&self, source: io::Error) -> CompileError {
        CompileError::of_cache(&self.root, source)
    }

    /// The entry, if it is there and sound. It never waits for a build.
    pub fn find(&self, lookup: Lookup, progress: &Progress) -> Result<Option<Arc<CacheEntry>>, CompileError> {
        match self.load(lookup, |name| self.open_published(name, progress)) {
            Err(error) if error.kind() == ErrorKind::InvalidData => Ok(None),
            found => found.map_err(|error| self.error(error)),
        }
    }

    /// The entry, and whether this call built it. `build` writes the files, and returns what describes them.
    pub fn find_or_build<T: Serialize>(
        &self,
        lookup: Lookup,
        progress: &Progress,
        build: impl Fn(&Staging) -> Result<T, CompileError>,
    ) -> Result<(Arc<CacheEntry>, bool), CompileError> {
        if let Some(entry) = self.find(lookup, progress)? {
            return Ok((entry, false));
        }
        for attempt in 0..MAX_BUILDS - 1 {
            match self.build_once(lookup, progress, &build) {
                Err(CompileError::Disturbed { .. }) => std::thread::sleep(FIRST_PAUSE * (1 << attempt)),
                outcome => return outcome,
            }
        }
        self.build_once(lookup, progress, &build)
    }

    /// The keys that start with `prefix`, the last compiled first.
    pub fn keys_by_age(&self, prefix: &str) -> Vec<String> {
        self.keys.newest_first(prefix)
    }

    /// Removes the other entries whose keys start with `prefix`, unless they are in use.
    pub fn remove_all_but(&self, kept: &CacheEntry, prefix: &str) {
        let names = self.keys.newest_first(prefix).into_iter().filter_map(|key| self.keys.entry_name(&key));
        self.evictor.remove_unused(&names.filter(|name| *name != kept.name).collect());
        self.keys.remove_dangling();
    }

    pub fn hold(&self, graph_names: Vec<String>) -> CacheHold {
        self.evictor.hold(graph_names.into_iter().collect())
    }

    fn build_once<T: Serialize>(
        &self,
        lookup: Lookup,
        progress: &Progress,
        build: impl Fn(&Staging) -> Result<T, CompileError>,
    ) -> Result<(Arc<CacheEntry>, bool), CompileError> {
        let staging = self.claim(lookup.text(), progress).map_err(|error| self.error(error))?;
        let found = self.load(lookup, |name| self.open_or_discard(name, progress));
        if let Some(entry) = found.map_err(|error| self.error(error))? {
            return Ok((entry, false));
        }

        progress.begin("waiting for another graph to compile", 0);
        let _turn = self.builder.lock();
        self.remove_leftovers();
        // Room is made before as well, or a full disk could never be recovered from.
        self.evict(0);
        let contents = shared_progress::share_during(staging.scratch_folder(), progress, || build(&staging));
        // Each queued build has a thread, and so a malloc arena, of its own. The next could not reuse what this freed.
        heap::release_free_pages();
        // Deleted or damaged files explain any other error too.
        staging.check_undisturbed().map_err(|error| self.error(error))?;
        let entry = self.publish(staging, &contents?, lookup, progress).map_err(|error| self.error(error))?;
        self.evict(entry.size_bytes());
        Ok((entry, true))
    }

    /// Gives the entry that already has this content, if there is one.
    fn publish(
        &self,
        staging: Staging,
        contents: &impl Serialize,
        lookup: Lookup,
        progress: &Progress,
    ) -> io::Result<Arc<CacheEntry>> {
        let manifest = staging.seal(contents)?;
        let name = match lookup {
            Lookup::Name(name) => name.to_owned(),
            Lookup::Key(_) => format!("{:032x}", xxh3_128_with_seed(&manifest, CATALOG_VERSION)),
        };
        if let Lookup::Key(key) = lookup {
            // The rename lets in those who wait for this build, and they look for the key at once.
            self.keys.write(key, &name)?;
        }
        let twin = match self.find_held(&name).filter(|entry| entry.is_published()) {
            None => self.open_or_discard(&name, progress)?,
            held => held,
        };
        let entry = match twin {
            Some(twin) => twin,
            None => match staging.publish(&self.root.join(&name)) {
                Ok(folder) => self.share(CacheEntry::open(folder, &self.root, &name, progress)?),
                // Another process has just compiled the same content from other files.
                Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => {
                    self.open_published(&name, progress)?.ok_or(ErrorKind::NotFound)?
                }
                Err(error) => return Err(error),
            },
        };
        if let Lookup::Key(key) = lookup {
            self.remember(key, &entry);
        }
        Ok(entry)
    }

    /// An entry that this process has open, else what `open` makes of its name.
    fn load(
        &self,
        lookup: Lookup,
        open: impl FnOnce(&str) -> io::Result<Option<Arc<CacheEntry>>>,
    ) -> io::Result<Option<Arc<CacheEntry>>> {
        if let Some(entry) = self.find_held(lookup.text()) {
            return Ok(Some(entry));
        }
        let key = match lookup {
            Lookup::Name(name) => return open(name),
            Lookup::Key(key) => key,
        };
        let Some(name) = self.keys.entry_name(key) else { return Ok(None) };
        let entry = self.find_held(&name).map_or_else(|| open(&name), |held| Ok(Some(held)))?;
        Ok(entry.inspect(|entry| self.remember(key, entry)))
    }

    fn find_held(&self, name_or_key: &str) -> Option<Arc<CacheEntry>> {
        let held = self.held.lock().get(name_or_key).and_then(Weak::upgrade);
        held.filter(|entry| entry.is_sound()).inspect(|entry| entry.mark_used())
    }

    /// Fails with `InvalidData` if the entry is damaged.
    fn open_published(&self, name: &str, progress: &Progress) -> io::Result<Option<Arc<CacheEntry>>> {
        let Some(folder) = try_lock(&self.root.join(name), File::try_lock_shared)? else { return Ok(None) };
        Ok(Some(self.share(CacheEntry::open(folder, &self.root, name, progress)?)))
    }

    fn open_or_discard(&self, name: &str, progress: &Progress) -> io::Result<Option<Arc<CacheEntry>>> {
        match self.open_published(name, progress) {
            Err(damage) if damage.kind() == ErrorKind::InvalidData => {
                let path = self.root.join(name);
                tracing::warn!(event = "cache_damaged", entry = %path.display(), reason = %damage);
                discard(&path, &self.root).map(|()| None)
            }
            opened => opened,
        }
    }

    /// Keeps to one set of mappings when two threads have opened an entry at once.
    fn share(&self, entry: CacheEntry) -> Arc<CacheEntry> {
        let held = self.find_held(&entry.name).filter(|held| held.is_published());
        let entry = held.unwrap_or_else(|| Arc::new(entry));
        self.remember(&entry.name, &entry);
        entry
    }

    fn remember(&self, name_or_key: &str, entry: &Arc<CacheEntry>) {
        let mut held = self.held.lock();
        held.retain(|_, entry| entry.strong_count() > 0);
        held.insert(name_or_key.to_owned(), Arc::downgrade(entry));
    }

    /// Waits for the sole right to build an entry.
    fn claim(&self, name_or_key: &str, progress: &Progress) -> io::Result<Staging> {
        let path = self.root.join(BUILDING).join(name_or_key);
        loop {
            self.create_folders()?;
            fs::DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
            // A blocking flock would never return: the builder keeps the lock, as a shared one, after it publishes.
            if let Some(folder) = try_lock(&path, File::try_lock)? {
                return Staging::new(folder, path, self.root.clone());
            }
            shared_progress::follow(&path, progress);
            std::thread::sleep(LOCK_POLL);
        }
    }

    fn create_folders(&self) -> io::Result<()> {
        fs::create_dir_all(&self.cache_dir)?;
        // Other users may have no right to the data that was compiled.
        let create = |name| fs::DirBuilder::new().recursive(true).mode(0o700).create(self.root.join(name));
        [BUILDING, KEYS].into_iter().try_for_each(create)
    }

    fn remove_leftovers(&self) {
        let roots = (1..=FORMAT_VERSION).map(|version| root_of(&self.cache_dir, version));
        for path in roots.flat_map(|root| children(&root.join(BUILDING))) {
            if let Ok(Some(_lock)) = try_lock(&path, File::try_lock) {
                // What cannot be removed now is tried again at the next build.
                let _ = fs::remove_dir_all(&path);
            }
        }
    }

    fn evict(&self, added_bytes: u64) {
        if self.evictor.evict(added_bytes) {
            self.keys.remove_dangling();
        }
    }
}
