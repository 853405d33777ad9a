//! Opens graphs through the cache.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::CompileError;
use super::assemble;
use super::build::{Allowance, CompileContext, compile};
use super::cache::{Cache, CacheEntry};
use super::catalog::{CATALOG_VERSION, Catalog};
use super::derive::Deriver;
use crate::graph::{Graph, GraphOptions};
use crate::storage::{Location, Storage};
use crate::tables::Listing;
use crate::work::Progress;

/// More would not make a compile faster: what spills stays in the page cache while there is room.
pub const DEFAULT_MEMORY_BYTES: u64 = 4 << 30;

#[derive(Clone, Debug)]
pub struct StoreSettings {
    pub cache_dir: PathBuf,
    pub cache_limit_bytes: Option<u64>,
    /// For a compile's heap.
    pub memory_limit_bytes: Option<u64>,
    pub threads: usize,
}

#[derive(Debug)]
pub struct Opened {
    pub graph: Arc<Graph>,
    /// Whether anything had to be built.
    pub compiled: bool,
    /// Why this is the newest version in the cache, and not known to be the current one.
    pub degraded: Option<String>,
}

/// Gives the same mappings for the same files while anyone holds them. Its calls block.
pub struct GraphStore {
    storage: Storage,
    cache: Cache,
    pub(super) allowance: Allowance,
    graphs: Mutex<HashMap<(String, GraphOptions), Weak<Graph>>>,
}

/// A compiled graph's entry.
struct Base {
    cache_key: String,
    entry: Arc<CacheEntry>,
    compiled: bool,
}

impl GraphStore {
    pub fn new(storage: Storage, settings: StoreSettings) -> Result<Self, CompileError> {
        let memory_bytes = settings.memory_limit_bytes.unwrap_or(DEFAULT_MEMORY_BYTES) as usize;
        let allowance = Allowance { threads: settings.threads, memory_bytes, is_always_wide: false };
        let cache = Cache::new(&settings.cache_dir, settings.cache_limit_bytes)?;
        Ok(Self { storage, cache, allowance, graphs: Mutex::default() })
    }

    /// The graph as its files are now, compiled if need be. One compile runs at a time, and a cached graph never waits
    /// behind one. While HDFS is unavailable it gives the newest cached version, if there is one.
    pub fn open(&self, at: &Location, options: &GraphOptions, progress: &Progress) -> Result<Opened, CompileError> {
        let folder = resolve_links(at);
        progress.begin("listing the files", 0);
        let base = self.list(&folder).and_then(|listing| self.find_or_compile(&listing, progress));
        match base {
            Err(outage) if outage.is_outage() => match self.newest(&folder, progress)? {
                Some(base) => {
                    Ok(Opened { degraded: Some(outage.to_string()), ..self.finish(at, base, options, progress)? })
                }
                None => Err(outage),
            },
            base => self.finish(at, base?, options, progress),
        }
    }

    /// That very version, whatever the files are now: for runs that outlive the daemon.
    pub fn reopen(&self, at: &Location, cache_key: &str, options: &GraphOptions) -> Result<Arc<Graph>, CompileError> {
        let progress = Progress::default();
        let base = match self.find(cache_key, &progress)? {
            Some(base) => base,
            None => match self.list(&resolve_links(at))? {
                listing if key_of(&listing) == cache_key => self.find_or_compile(&listing, &progress)?,
                _ => return Err(CompileError::VersionGone(at.clone())),
            },
        };
        Ok(self.finish(at, base, options, &progress)?.graph)
    }

    fn list(&self, folder: &Location) -> Result<Listing, CompileError> {
        Ok(Listing::read(&self.storage, folder)?)
    }

    fn find(&self, cache_key: &str, progress: &Progress) -> Result<Option<Base>, CompileError> {
        // The names of derived entries have a dot, and nothing else may become part of a path.
        if cache_key.len() != 33 || !cache_key.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-') {
            return Ok(None);
        }
        let entry = self.cache.find(cache_key, progress)?;
        Ok(entry.map(|entry| Base { cache_key: cache_key.to_owned(), entry, compiled: false }))
    }

    fn newest(&self, folder: &Location, progress: &Progress) -> Result<Option<Base>, CompileError> {
        let (names, prefix) = (self.cache.names_by_age(), key_prefix(folder));
        names
            .iter()
            .filter(|name| name.starts_with(&prefix))
            .find_map(|name| self.find(name, progress).transpose())
            .transpose()
    }

    fn find_or_compile(&self, listing: &Listing, progress: &Progress) -> Result<Base, CompileError> {
        let cache_key = key_of(listing);
        let (entry, compiled) = self.cache.find_or_build(&cache_key, progress, |staging| {
            let catalog = compile(&self.storage, listing, &CompileContext::new(staging, progress, self.allowance));
            if catalog.as_ref().is_err_and(CompileError::is_outage) {
                return catalog;
            }
            // A change explains any other error too, so it is looked for first.
            match self.list(&listing.folder) {
                Ok(now) if now == *listing => catalog,
                Err(error) if error.is_transient() => Err(error),
                _ => Err(CompileError::Changed(listing.folder.clone())),
            }
        })?;
        Ok(Base { cache_key, entry, compiled })
    }

    fn finish(
        &self,
        at: &Location,
        base: Base,
        options: &GraphOptions,
        progress: &Progress,
    ) -> Result<Opened, CompileError> {
        let Base { cache_key, entry, compiled } = base;
        let catalog: Catalog = entry.contents().map_err(|error| self.cache.error(error))?;
        let mut graph = assemble::plain(at, &cache_key, &entry, &catalog).map_err(|error| self.cache.error(error))?;
        let mut deriver = Deriver {
            cache: &self.cache,
            allowance: self.allowance,
            progress,
            catalog: &catalog,
            cache_key: &cache_key,
            entries: Vec::new(),
            has_built: compiled,
        };
        deriver.apply(&mut graph, options)?;
        let compiled = deriver.has_built;

        // A graph that is still held, and has the same files, already knows its seeds.
        let mut graphs = self.graphs.lock();
        graphs.retain(|_, graph| graph.strong_count() > 0);
        let held = graphs.entry((cache_key, options.clone())).or_default();
        let addresses = |graph: &Graph| Vec::from_iter(graph.holds.iter().map(|hold| Arc::as_ptr(hold).addr()));
        let is_same = |held: &Arc<Graph>| addresses(held) == addresses(&graph);
        let graph = held.upgrade().filter(is_same).unwrap_or_else(|| Arc::new(graph));
        *held = Arc::downgrade(&graph);
        Ok(Opened { graph, compiled, degraded: None })
    }
}

/// So that two paths to one folder share one copy, and a link that is moved during a compile does no harm.
fn resolve_links(at: &Location) -> Location {
    let resolved = || Location::parse(at.local_path()?.canonicalize().ok()?.to_str()?).ok();
    resolved().unwrap_or_else(|| at.clone())
}

fn key_prefix(folder: &Location) -> String {
    format!("{:016x}-", xxh3_64_with_seed(folder.to_string().as_bytes(), CATALOG_VERSION))
}

fn key_of(listing: &Listing) -> String {
    let described = serde_json::to_vec(listing).expect("a listing is plain data");
    format!("{}{:016x}", key_prefix(&listing.folder), xxh3_64(&described))
}
