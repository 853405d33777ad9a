//! Keeps the cache within its limit.

use std::collections::HashSet;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;

use super::folders::{children, discard, entries_in, name_of, root_of, try_lock};
use super::manifest::FORMAT_VERSION;
use crate::graph::DescriptorPermit;

/// A cache that was far below its limit is not measured again for this long, or a stream of a thousand graphs would
/// measure a million entries.
const TRUST_MEASUREMENT: Duration = Duration::from_secs(10);

/// While it lives, some graphs and what is derived from them are not evicted.
#[must_use]
pub struct CacheHold {
    _names: Arc<HashSet<String>>,
    /// These tell other processes.
    _locks: Vec<(File, DescriptorPermit)>,
}

pub struct Evictor {
    cache_dir: PathBuf,
    /// None for the default.
    limit_bytes: Option<u64>,
    holds: Mutex<Vec<Weak<HashSet<String>>>>,
    /// When the cache was last measured, and its size then with what this process has added since.
    estimate: Mutex<Option<(Instant, u64)>>,
}

impl Evictor {
    pub fn new(cache_dir: &Path, limit_bytes: Option<u64>) -> Self {
        Self { cache_dir: cache_dir.to_owned(), limit_bytes, holds: Mutex::default(), estimate: Mutex::default() }
    }

    pub fn hold(&self, graph_names: HashSet<String>) -> CacheHold {
        let names = Arc::new(graph_names);
        let mut holds = self.holds.lock();
        holds.retain(|names| names.strong_count() > 0);
        holds.push(Arc::downgrade(&names));
        drop(holds);
        let entries = entries_in(&root_of(&self.cache_dir, FORMAT_VERSION)).filter(|path| is_among(path, &names));
        let lock =
            |path: PathBuf| Some((try_lock(&path, File::try_lock_shared).ok()??, DescriptorPermit::take().ok()?));
        CacheHold { _locks: entries.filter_map(lock).collect(), _names: names }
    }

    /// Removes entries that no process has open or holds, the longest unused first, until the cache is within its
    /// limit. Returns whether it removed any.
    pub fn evict(&self, added_bytes: u64) -> bool {
        let mut estimate = self.estimate.lock();
        if let Some((measured, total_bytes)) = &mut *estimate {
            *total_bytes += added_bytes;
            if measured.elapsed() < TRUST_MEASUREMENT && *total_bytes < self.limit_bytes(*total_bytes) / 2 {
                return false;
            }
        }
        // Nothing here reads the entries of earlier formats, so they are soon the longest unused.
        let roots = (1..=FORMAT_VERSION).map(|version| root_of(&self.cache_dir, version));
        let mut entries: Vec<_> = roots.flat_map(|root| entries_in(&root)).map(measure).collect();
        entries.sort();
        let bytes_before: u64 = entries.iter().map(|(_, bytes, _)| bytes).sum();
        let (limit_bytes, mut total_bytes) = (self.limit_bytes(bytes_before), bytes_before);
        for (_, bytes, path) in entries {
            if total_bytes > limit_bytes
                && !self.is_held(&path)
                && let Ok(Some(_lock)) = try_lock(&path, File::try_lock)
                && discard(&path, &root_of(&self.cache_dir, FORMAT_VERSION)).is_ok()
            {
                tracing::info!(event = "cache_evicted", entry = %path.display(), bytes);
                total_bytes -= bytes;
            }
        }
        *estimate = Some((Instant::now(), total_bytes));
        total_bytes < bytes_before
    }

    /// Removes these graphs, and what is derived from them, unless some process has them open or holds them.
    pub fn remove_unused(&self, graph_names: &HashSet<String>) {
        let root = root_of(&self.cache_dir, FORMAT_VERSION);
        for path in entries_in(&root).filter(|path| is_among(path, graph_names) && !self.is_held(path)) {
            if let Ok(Some(_lock)) = try_lock(&path, File::try_lock) {
                let _ = discard(&path, &root);
            }
        }
    }

    /// By default half of the room that the cache has, so that it leaves as much of its disk free as it takes.
    fn limit_bytes(&self, total_bytes: u64) -> u64 {
        self.limit_bytes.unwrap_or_else(|| match rustix::fs::statvfs(&self.cache_dir) {
            Ok(disk) if disk.f_blocks > 0 => {
                disk.f_bavail.saturating_mul(disk.f_frsize).saturating_add(total_bytes) / 2
            }
            // Some file systems state no size.
            _ => u64::MAX,
        })
    }

    fn is_held(&self, path: &Path) -> bool {
        self.holds.lock().iter().filter_map(Weak::upgrade).any(|names| is_among(path, &names))
    }
}

/// Whether the entry is one of these graphs, or is derived from one.
fn is_among(entry: &Path, graph_names: &HashSet<String>) -> bool {
    name_of(entry).and_then(|name| name.split('.').next()).is_some_and(|graph| graph_names.contains(graph))
}

/// When the entry was last used, its bytes, and its path.
fn measure(path: PathBuf) -> (SystemTime, u64, PathBuf) {
    let used = fs::metadata(&path).and_then(|folder| folder.modified()).unwrap_or(SystemTime::UNIX_EPOCH);
    // The versions of a growing graph share files.
    let bytes =
        children(&path).filter_map(|file| fs::metadata(file).ok()).map(|file| file.len() / file.nlink().max(1)).sum();
    (used, bytes, path)
}
