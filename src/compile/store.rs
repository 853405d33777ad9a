//! Opens graphs through the cache.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::CompileError;
use super::assemble;
use super::build::{Allowance, CompileContext, Earlier, compile, compile_appended};
use super::cache::{Cache, CacheEntry, CacheHold, Lookup, is_graph_name};
use super::catalog::{CATALOG_VERSION, Catalog};
use super::derive::Deriver;
use super::growth::Growth;
use crate::graph::{Graph, GraphOptions};
use crate::storage::{Location, Storage};
use crate::tables::Listing;
use crate::work::Progress;

/// More would not make a compile faster: what spills stays in the page cache while there is room.
pub const DEFAULT_MEMORY_BYTES: u64 = 4 << 30;

#[derive(Clone, Debug)]
pub struct StoreSettings {
    pub cache_dir: PathBuf,
    /// None for half of the cache's size and its disk's free space together.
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
    pub(super) storage: Storage,
    pub(super) cache: Cache,
    pub(super) allowance: Allowance,
    graphs: Mutex<HashMap<(Location, String, GraphOptions), Weak<Graph>>>,
}

/// A compiled graph's entry.
struct Base {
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
    /// behind one. While its store is unavailable it gives the newest cached version, if there is one.
    pub fn open(&self, at: &Location, options: &GraphOptions, progress: &Progress) -> Result<Opened, CompileError> {
        again_if_damaged(|| self.open_once(at, options, progress))
    }

    /// That very version, whatever the files are now, if the cache has it sound: for runs that outlive the daemon.
    pub fn reopen(
        &self,
        at: &Location,
        cache_key: &str,
        options: &GraphOptions,
        progress: &Progress,
    ) -> Result<Option<Arc<Graph>>, CompileError> {
        if !is_graph_name(cache_key) {
            return Ok(None);
        }
        again_if_damaged(|| {
            let base = self.find(Lookup::Name(cache_key), progress)?;
            base.map(|base| Ok(self.finish(at, base, options, progress)?.graph)).transpose()
        })
    }

    /// A graph with `append` as it was when its tables had so many parts. None if they have fewer.
    pub fn open_first_parts(
        &self,
        at: &Location,
        part_counts: &[u32],
        options: &GraphOptions,
        progress: &Progress,
    ) -> Result<Option<Arc<Graph>>, CompileError> {
        let folder = resolve_links(at);
        let Some(listing) = self.list(&folder)?.cut_to(part_counts) else { return Ok(None) };
        let prefix = older_key_prefix(&folder);
        again_if_damaged(|| {
            Ok(Some(self.finish(at, self.find_or_compile(&listing, &prefix, progress)?, options, progress)?.graph))
        })
    }

    /// Spares these graphs, and what is derived from them, from eviction. It neither checks nor maps them.
    pub fn keep_in_cache(&self, cache_keys: Vec<String>) -> CacheHold {
        self.cache.hold(cache_keys)
    }

    fn open_once(&self, at: &Location, options: &GraphOptions, progress: &Progress) -> Result<Opened, CompileError> {
        let folder = resolve_links(at);
        progress.begin("listing the files", 0);
        let base = self.list(&folder).and_then(|listing| {
            // A listing may be older than a version that another thread has just compiled.
            if let Err(gone) = self.check_nothing_is_gone(&listing, progress) {
                return Err(if self.list(&folder)? == listing { gone } else { CompileError::Changed(folder.clone()) });
            }
            self.find_or_compile(&listing, &key_prefix(&folder), progress)
        });
        match base {
            Err(outage) if outage.is_outage() => match self.newest(&key_prefix(&folder), progress)? {
                Some(base) => {
                    Ok(Opened { degraded: Some(outage.to_string()), ..self.finish(at, base, options, progress)? })
                }
                None => Err(outage),
            },
            Err(error) => Err(error),
            Ok(base) => {
                let (entry, is_new) = (base.entry.clone(), base.compiled);
                let opened = self.finish(at, base, options, progress);
                // Only now, since features are converted on top of those of the version before.
                if is_new && entry.contents::<Catalog>().is_ok_and(|catalog| catalog.growth.is_some()) {
                    [key_prefix(&folder), older_key_prefix(&folder)]
                        .iter()
                        .for_each(|prefix| self.cache.remove_all_but(&entry, prefix));
                }
                opened
            }
        }
    }

    fn list(&self, folder: &Location) -> Result<Listing, CompileError> {
        Ok(Listing::read(&self.storage, folder)?)
    }

    fn find(&self, lookup: Lookup, progress: &Progress) -> Result<Option<Base>, CompileError> {
        Ok(self.cache.find(lookup, progress)?.map(|entry| Base { entry, compiled: false }))
    }

    fn newest(&self, prefix: &str, progress: &Progress) -> Result<Option<Base>, CompileError> {
        let keys = self.cache.keys_by_age(prefix);
        keys.iter().find_map(|key| self.find(Lookup::Key(key), progress).transpose()).transpose()
    }

    /// `prefix` starts the keys of the graph's other versions, which with `append` it grows from.
    fn find_or_compile(&self, listing: &Listing, prefix: &str, progress: &Progress) -> Result<Base, CompileError> {
        let key = format!("{prefix}{:016x}", xxh3_64(&serde_json::to_vec(listing).expect("a listing is plain data")));
        let (entry, compiled) = self.cache.find_or_build(Lookup::Key(&key), progress, |staging| {
            let context = CompileContext::new(staging, progress, self.allowance);
            let catalog = match listing.config.append {
                true => self.grow(listing, prefix, &context, progress),
                false => compile(&self.storage, listing, &context),
            };
            if catalog.as_ref().is_err_and(CompileError::is_outage) {
                return catalog;
            }
            // A change explains any other error too, so it is looked for first.
            match self.list(&listing.folder).map(|now| now.cut_to(&listing.part_counts())) {
                Ok(Some(now)) if now == *listing => catalog.map(|catalog| catalog.without_folder(&listing.folder)),
                Err(error) if error.is_transient() => Err(error),
                _ => Err(CompileError::Changed(listing.folder.clone())),
            }
        })?;
        Ok(Base { entry, compiled })
    }

    /// The last version that was compiled of a graph with `append`, if it had the same graph.yaml.
    fn newest_grown(
        &self,
        listing: &Listing,
        prefix: &str,
        progress: &Progress,
    ) -> Result<Option<(Arc<CacheEntry>, Catalog)>, CompileError> {
        let Some(Base { entry, .. }) = self.newest(prefix, progress)? else { return Ok(None) };
        let is_same = |growth: &Growth| growth.description_hash == listing.config.description_hash;
        let catalog = entry.contents::<Catalog>().ok().filter(|catalog| catalog.growth.as_ref().is_some_and(is_same));
        Ok(catalog.map(|catalog| (entry, catalog.with_folder(&listing.folder))))
    }

    /// Tables that have lost their last parts are those of an older version, which the cache may still have.
    fn check_nothing_is_gone(&self, listing: &Listing, progress: &Progress) -> Result<(), CompileError> {
        let newest = listing.config.append.then(|| self.newest_grown(listing, &key_prefix(&listing.folder), progress));
        let growth = newest.transpose()?.flatten().and_then(|(_, catalog)| catalog.growth);
        growth
            .filter(|growth| !growth.has_mended_part(listing))
            .map_or(Ok(()), |growth| growth.check_all_listed(listing))
    }

    fn grow(
        &self,
        listing: &Listing,
        prefix: &str,
        context: &CompileContext,
        progress: &Progress,
    ) -> Result<Catalog, CompileError> {
        let is_older = prefix == older_key_prefix(&listing.folder);
        let is_within = |growth: &Growth| {
            growth.tables.iter().zip(listing.tables()).all(|(old, parts)| old.parts.len() <= parts.len())
        };
        let newest = self.newest_grown(listing, prefix, progress)?;
        let newest = newest.filter(|(_, catalog)| !is_older || catalog.growth.as_ref().is_some_and(is_within));
        let earlier = newest.as_ref().map(|(entry, catalog)| Earlier { entry, catalog });
        let grown = compile_appended(&self.storage, listing, context, earlier);
        // What is made of damaged files would get sound checksums, and outlive the damage.
        newest
            .iter()
            .flat_map(|(entry, _)| entry.files())
            .try_for_each(|file| file.check())
            .map_err(CompileError::Damaged)?;
        grown
    }

    fn finish(
        &self,
        at: &Location,
        base: Base,
        options: &GraphOptions,
        progress: &Progress,
    ) -> Result<Opened, CompileError> {
        let Base { entry, compiled } = base;
        let catalog = entry.contents::<Catalog>().map_err(|error| self.cache.error(error))?.with_folder(at);
        let mut graph = assemble::plain(at, &entry, &catalog).map_err(|error| self.cache.error(error))?;
        let mut deriver = Deriver {
            cache: &self.cache,
            allowance: self.allowance,
            progress,
            catalog: &catalog,
            entries: vec![entry.clone()],
            has_built: compiled,
        };
        deriver.apply(&mut graph, options)?;
        graph.check_sound().map_err(CompileError::Damaged)?;
        let compiled = deriver.has_built;

        // A graph that is still held, and has the same files, already knows its seeds.
        let key = (resolve_links(at), entry.name.clone(), options.clone());
        let mut graphs = self.graphs.lock();
        graphs.retain(|_, graph| graph.strong_count() > 0);
        let held = graphs.entry(key).or_default();
        let addresses = |graph: &Graph| Vec::from_iter(graph.holds.iter().map(|hold| Arc::as_ptr(hold).addr()));
        let is_same = |held: &Arc<Graph>| addresses(held) == addresses(&graph);
        let graph = held.upgrade().filter(is_same).unwrap_or_else(|| Arc::new(graph));
        *held = Arc::downgrade(&graph);
        Ok(Opened { graph, compiled, degraded: None })
    }
}

/// An entry that was damaged while it was being opened is built again at the next attempt.
pub(super) fn again_if_damaged<T>(open: impl Fn() -> Result<T, CompileError>) -> Result<T, CompileError> {
    const MAX_ATTEMPTS: usize = 4;
    let mut outcomes = std::iter::repeat_with(&open).take(MAX_ATTEMPTS - 1);
    outcomes.find(|outcome| !matches!(outcome, Err(CompileError::Damaged(_)))).unwrap_or_else(&open)
}

/// So that two paths to one folder share one copy, and a link that is moved during a compile does no harm.
fn resolve_links(at: &Location) -> Location {
    let resolved = || Location::parse(at.local_path()?.canonicalize().ok()?.to_str()?).ok();
    resolved().unwrap_or_else(|| at.clone())
}

fn key_prefix(folder: &Location) -> String {
    format!("{:016x}-", xxh3_64_with_seed(folder.to_string().as_bytes(), CATALOG_VERSION))
}

/// Versions that are compiled again for a run that goes back have keys of their own, so that they grow from each other
/// and never count as the newest.
fn older_key_prefix(folder: &Location) -> String {
    format!("{:016x}-", xxh3_64(key_prefix(folder).as_bytes()))
}
