//! Opens graphs off the runtime, once for all who ask at the same time.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};
use std::time::Instant;

use parking_lot::Mutex;

use super::blocking::blocking;
use super::openings::Openings;
use super::version::{Version, WantedGraph, WantedSeeds};
use crate::channel::{ErrorKind, GraphProgress, Refusal};
use crate::compile::{CacheHold, CompileError, GraphStore};
use crate::config::{SourceConfig, StreamConfig};
use crate::graph::{Graph, GraphOptions, SeedTable};
use crate::monitor::events;
use crate::storage::Location;
use crate::work::Progress;

/// Why a stream's version could not be loaded.
#[derive(Clone, Debug, PartialEq)]
pub struct LoadError {
    pub refusal: Refusal,
    /// Whether it may pass by itself, as when HDFS or S3 is down.
    pub transient: bool,
}

impl From<Refusal> for LoadError {
    fn from(refusal: Refusal) -> Self {
        Self { refusal, transient: false }
    }
}

impl From<CompileError> for LoadError {
    fn from(error: CompileError) -> Self {
        let kind = if matches!(error, CompileError::Limit(_)) { ErrorKind::Limit } else { ErrorKind::Stream };
        Self { transient: error.is_transient(), refusal: kind.because(error) }
    }
}

type OpenOutcome = Result<Arc<Graph>, LoadError>;

/// A source's data key, its graph's version, and the version of its table that is wanted again.
type SeedsKey = (String, u64, Option<WantedSeeds>);

pub struct Graphs {
    pub(super) store: GraphStore,
    openings: Openings<GraphOptions, OpenOutcome>,
    pub(super) seed_openings: Openings<SeedsKey, Result<Arc<SeedTable>, LoadError>>,
    /// The versions that are being opened again from the cache, which may take checking them or deriving data.
    reopening: Mutex<Vec<(Location, Weak<Progress>)>>,
    /// The graphs that were last served from the cache unchecked, and why.
    degraded: Mutex<BTreeMap<Location, String>>,
}

impl Graphs {
    pub fn new(store: GraphStore) -> Arc<Self> {
        Arc::new(Self {
            store,
            openings: Openings::default(),
            seed_openings: Openings::default(),
            reopening: Mutex::default(),
            degraded: Mutex::default(),
        })
    }

    /// A sound graph for each source: the data that a `known` version has at its path, else its files as they are now.
    pub async fn graphs_of(
        self: &Arc<Self>,
        config: &StreamConfig,
        known: &[&Version],
    ) -> Result<Vec<Arc<Graph>>, LoadError> {
        let options = GraphOptions::for_stream(&config.batch);
        let known: Vec<_> = known
            .iter()
            .filter(|version| GraphOptions::for_stream(&version.recipe.config().batch) == options)
            .collect();
        let mut found = HashMap::new();
        for source in &config.sources {
            if found.contains_key(&source.location) {
                continue;
            }
            let graph = match known.iter().find_map(|version| version.graph_at(&source.location)) {
                Some(graph) => self.same_but_sound(graph, &source.location, &options).await,
                None => self.open(&source.location, &options).await,
            };
            let graph = graph.map_err(|error| in_source(config, source, error))?;
            found.insert(&source.location, graph);
        }
        Ok(config.sources.iter().map(|source| found[&source.location].clone()).collect())
    }

    /// The very data that a run used before the daemon restarted or its graph was damaged, as a sound graph.
    pub async fn reopen(
        self: &Arc<Self>,
        location: &Location,
        options: &GraphOptions,
        wanted: WantedGraph,
    ) -> Result<Arc<Graph>, Refusal> {
        self.find_again(location, options, wanted).await.map_err(|error| error.refusal)
    }

    /// Spares these graphs, and what is derived from them, from eviction. It neither checks nor maps them.
    pub fn keep_in_cache(&self, cache_keys: Vec<String>) -> CacheHold {
        self.store.keep_in_cache(cache_keys)
    }

    /// What is being compiled or opened, with its progress.
    pub fn activity(&self) -> BTreeMap<String, String> {
        self.under_way().into_iter().map(|(at, progress)| (at.to_string(), progress.to_string())).collect()
    }

    fn under_way(&self) -> Vec<(Location, Arc<Progress>)> {
        [self.openings.under_way(), self.seed_openings.under_way()].concat()
    }

    /// Of the first of these graphs that is being compiled or opened.
    pub fn progress_of(&self, locations: &[Location]) -> Option<GraphProgress> {
        let mut busy = self.under_way();
        busy.extend(self.reopening.lock().iter().filter_map(|(at, progress)| Some((at.clone(), progress.upgrade()?))));
        locations.iter().find_map(|location| {
            let stages = busy.iter().filter(|(at, _)| at == location).map(|(_, progress)| progress.stage());
            // Of several streams that want one graph, some may only be waiting for their turn.
            let stage = stages.min_by_key(|stage| stage.percent.is_none())?;
            Some(GraphProgress { graph: location.to_string(), stage })
        })
    }

    pub fn degraded(&self, source: &SourceConfig) -> Option<String> {
        source.locations().find_map(|location| self.degraded.lock().get(&location).cloned())
    }

    async fn same_but_sound(
        self: &Arc<Self>,
        graph: &Arc<Graph>,
        location: &Location,
        options: &GraphOptions,
    ) -> OpenOutcome {
        let to_check = graph.clone();
        if !graph.is_damaged() && blocking(move || to_check.check_sound()).await?.is_ok() {
            return Ok(graph.clone());
        }
        let (cache_key, content_hash) = (graph.cache_key.clone(), format!("{:016x}", graph.content_hash));
        let wanted = WantedGraph { cache_key, content_hash, part_counts: graph.part_counts().map(Vec::from) };
        self.find_again(location, options, wanted).await
    }

    async fn find_again(
        self: &Arc<Self>,
        location: &Location,
        options: &GraphOptions,
        wanted: WantedGraph,
    ) -> OpenOutcome {
        let WantedGraph { cache_key, content_hash, part_counts } = wanted;
        let (graphs, at, needs) = (self.clone(), location.clone(), options.clone());
        let progress = Arc::new(Progress::default());
        self.reopening.lock().retain(|(_, progress)| progress.strong_count() > 0);
        self.reopening.lock().push((location.clone(), Arc::downgrade(&progress)));
        let find = move || match (graphs.store.reopen(&at, &cache_key, &needs, &progress), part_counts) {
            (Ok(None), Some(part_counts)) => graphs.store.open_first_parts(&at, &part_counts, &needs, &progress),
            (found, _) => found,
        };
        let is_wanted = |graph: &Graph| {
            [graph.content_hash, graph.hash_of_numbers].iter().any(|hash| format!("{hash:016x}") == content_hash)
        };
        match blocking(find).await? {
            Ok(Some(graph)) if graph.lineage.is_none() || is_wanted(&graph) => return Ok(graph),
            Err(error @ CompileError::Limit(_)) => return Err(error.into()),
            Ok(_) | Err(_) => {}
        }
        // The cache may be deleted at any time, and compiling the same tables again gives the same graph.
        let graph = self.open(location, options).await?;
        if !is_wanted(&graph) {
            let problem = format!(
                "{location} has changed, and the version that this run used is no longer in the cache; \
                 start a new run from a checkpoint"
            );
            return Err(ErrorKind::Stream.because(problem).into());
        }
        Ok(graph)
    }

    async fn open(self: &Arc<Self>, location: &Location, options: &GraphOptions) -> OpenOutcome {
        let (graphs, key) = (self.clone(), (location.clone(), options.clone()));
        self.openings.join(key.clone(), move |progress| graphs.open_now(&key.0, &key.1, progress)).await?
    }

    fn open_now(&self, location: &Location, options: &GraphOptions, progress: &Progress) -> OpenOutcome {
        let started = Instant::now();
        let opened = self.store.open(location, options, progress)?;
        if opened.compiled {
            events::graph_compiled(&opened.graph, started.elapsed());
        }
        self.note_outage(location, opened.degraded);
        Ok(opened.graph)
    }

    /// `outage` says why what was just opened may not be the current version.
    pub(super) fn note_outage(&self, location: &Location, outage: Option<String>) {
        match outage {
            Some(reason) => {
                events::source_degraded(location, &reason);
                self.degraded.lock().insert(location.clone(), reason)
            }
            None => self.degraded.lock().remove(location),
        };
    }
}

pub(super) fn in_source(config: &StreamConfig, source: &SourceConfig, mut error: LoadError) -> LoadError {
    error.refusal.message = format!("{}: source `{}`: {}", config.file, source.name, error.refusal);
    error
}
