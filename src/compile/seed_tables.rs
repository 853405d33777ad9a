//! Opens seed tables through the cache. Each is an entry of its own, so changing one compiles no graph again.

use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;
use xxhash_rust::xxh3::xxh3_64;

use super::build::{CompileContext, compile_seeds};
use super::cache::{CacheEntry, Lookup, is_graph_name};
use super::catalog::{CATALOG_VERSION, FileNames, SeedRowsCatalog};
use super::store::{GraphStore, again_if_damaged};
use super::{CompileError, assemble, growth};
use crate::config::{SeedTableConfig, SourceConfig, Task};
use crate::graph::{Graph, GraphError, ListedNegatives, SeedTable};
use crate::tables::{SeedListing, TableError};
use crate::work::Progress;

pub struct OpenedSeeds {
    pub table: Arc<SeedTable>,
    /// Whether it had to be built.
    pub compiled: bool,
    /// Why this is the newest version in the cache, and not known to be the current one.
    pub degraded: Option<String>,
}

/// A source's table, and the graph whose ids it has.
#[derive(Clone, Copy)]
pub struct SeedsOf<'a> {
    pub source: &'a SourceConfig,
    pub config: &'a SeedTableConfig,
    pub graph: &'a Graph,
}

#[derive(Serialize, Deserialize)]
struct SeedCatalog {
    rows: SeedRowsCatalog,
    listing_hash: u64,
    /// As in [`SeedTable`].
    part_hashes: Vec<u64>,
    /// Of what it has taken from its graph.
    ids_hash: u64,
    /// With `append`, the graph's version and parts. Its numbers hold for any graph that has grown out of that.
    grown_from: Option<(u64, Vec<u32>)>,
}

impl GraphStore {
    /// The table as its files are now, or with `append` as it was when it had so many parts. While its store is
    /// unavailable it gives the newest cached version, if there is one.
    pub fn open_seeds(
        &self,
        seeds: SeedsOf,
        part_count: Option<usize>,
        progress: &Progress,
    ) -> Result<OpenedSeeds, CompileError> {
        again_if_damaged(|| self.open_seeds_once(seeds, part_count, progress)).map_err(|error| match error {
            CompileError::Data(GraphError(message)) | CompileError::Table(TableError::Data(message)) => {
                CompileError::message(with_remedy_for_seeds(&message))
            }
            error => error,
        })
    }

    /// That very version, whatever the files are now, if the cache has it sound.
    pub fn reopen_seeds(
        &self,
        seeds: SeedsOf,
        cache_key: &str,
        progress: &Progress,
    ) -> Result<Option<Arc<SeedTable>>, CompileError> {
        let entry = is_graph_name(cache_key).then(|| self.cache.find(Lookup::Name(cache_key), progress));
        entry.transpose()?.flatten().map(|entry| self.assemble_seeds(seeds, entry)).transpose()
    }

    fn open_seeds_once(
        &self,
        seeds: SeedsOf,
        part_count: Option<usize>,
        progress: &Progress,
    ) -> Result<OpenedSeeds, CompileError> {
        let SeedsOf { source, config, graph } = seeds;
        let type_index = graph.seed_type(source, config.task == Task::Link)?;
        if graph.lineage.is_some() && config.table.drops_dangling {
            let problem = "beside a graph with `append`, a row that `dangling: drop` leaves out could be kept once more \
                           nodes have come; remove that key";
            return Err(CompileError::data(config.location(), problem));
        }
        let list =
            || Ok::<_, CompileError>(SeedListing::read(&self.storage, config, graph.lineage.is_some(), part_count)?);
        let prefix = format!("{:016x}-", hash_of(json!([CATALOG_VERSION, source.data_key(), part_count.is_some()])));
        let ids_hash = hash_of_ids(graph, config.task, type_index);
        let newest = self.cache.keys_by_age(&prefix).into_iter().next();
        let newest = newest.map(|key| self.cache.find(Lookup::Key(&key), progress)).transpose()?.flatten();
        let newest = newest.and_then(|entry| Some((entry.contents::<SeedCatalog>().ok()?, entry)));
        let newest = newest.filter(|(catalog, _)| {
            let has_grown = |(version, parts): &(u64, Vec<u32>)| graph.has_grown_from(*version, Some(parts));
            catalog.ids_hash == ids_hash || catalog.grown_from.as_ref().is_some_and(has_grown)
        });

        progress.begin("listing the seeds' files", 0);
        let (entry, compiled, degraded) = match (list(), newest) {
            (Err(outage), Some((_, entry))) if outage.is_outage() => (entry, false, Some(outage.to_string())),
            (Err(error), _) => return Err(error),
            (Ok(listing), Some((known, entry))) if known.listing_hash == hash_of(&listing) => (entry, false, None),
            (Ok(listing), _) => {
                let listing_hash = hash_of(&listing);
                let key = format!("{prefix}{:016x}", hash_of(json!([listing_hash, ids_hash])));
                let (entry, compiled) = self.cache.find_or_build(Lookup::Key(&key), progress, |staging| {
                    let context = CompileContext::new(staging, progress, self.allowance);
                    let rows = compile_seeds(&self.storage, &listing, (graph, type_index), &context);
                    // What is made of damaged ids would get sound checksums, and outlive the damage.
                    graph.check_sound().map_err(CompileError::Damaged)?;
                    let parts = listing.parts.iter().filter(|_| graph.lineage.is_some() && rows.is_ok());
                    let part_hashes = parts.map(|part| growth::hash_of(&self.storage, part, &Progress::default()));
                    let part_hashes = part_hashes.collect::<Result<_, _>>()?;
                    // A change explains any other error too, so it is looked for first.
                    if !rows.as_ref().is_err_and(CompileError::is_outage) && !list()?.has_grown_from(&listing) {
                        return Err(CompileError::Changed(config.location()));
                    }
                    let grown_from = graph.part_counts().map(|parts| (graph.content_hash, parts.to_vec()));
                    Ok(SeedCatalog { rows: rows?, listing_hash, part_hashes, ids_hash, grown_from })
                })?;
                (entry, compiled, None)
            }
        };
        Ok(OpenedSeeds { table: self.assemble_seeds(seeds, entry)?, compiled, degraded })
    }

    fn assemble_seeds(&self, seeds: SeedsOf, entry: Arc<CacheEntry>) -> Result<Arc<SeedTable>, CompileError> {
        assemble_table(seeds.config, entry).map(Arc::new).map_err(|error| self.cache.error(error))
    }
}

fn assemble_table(config: &SeedTableConfig, entry: Arc<CacheEntry>) -> io::Result<SeedTable> {
    let SeedCatalog { rows, part_hashes, .. } = entry.contents()?;
    let (names, is_link) = (FileNames::seeds(), config.task == Task::Link);
    let end_files =
        Vec::from_iter(if is_link { &["src", "dst"][..] } else { &["id"] }.iter().map(|end| names.file(end)));
    let times_file = rows.columns.times().map(|times| &times.file);
    let checksums = end_files.iter().chain(times_file).map(|file| entry.checksum(file));
    let rows_hash = hash_of(json!(checksums.collect::<io::Result<Vec<_>>>()?));
    let (negatives_file, owner) = (names.file("negatives"), format!("{}: the seeds", config.location()));
    let negatives = rows.negative_count.map(|width| {
        Ok::<_, io::Error>(ListedNegatives { width, nodes: entry.array(&negatives_file, rows.row_count, 4 * width)? })
    });
    let mut columns = assemble::columns(&entry, &names, &rows.columns, rows.row_count, owner)?;
    for (_, message) in columns.unusable.iter_mut().chain(&mut columns.unfit) {
        *message = with_remedy_for_seeds(message);
    }
    let digests = [assemble::digest(&entry, &names, &rows.columns)?, assemble::digest_of_texts(&entry, &rows.columns)?];
    // A table that is moved is the same table, so where its files are plays no part.
    let description = json!([config.table.text, config.table.roles, config.table.denied_roles, config.negatives]);
    Ok(SeedTable {
        cache_key: entry.name.clone(),
        content_hash: hash_of(json!([rows_hash, digests, entry.checksum(&negatives_file)?])),
        rows_hash,
        description_hash: hash_of(json!([
            description,
            config.table.id_from_row,
            config.table.fills_nulls,
            config.table.categories
        ])),
        part_hashes,
        ends: end_files.iter().map(|file| entry.array(file, rows.row_count, 4)).collect::<io::Result<_>>()?,
        dropped_count: rows.dropped_count,
        columns,
        pairs: is_link.then(|| assemble::csc(&entry, &names, rows.receiver_count, false)).transpose()?,
        negatives: negatives.transpose()?,
        parts: rows.parts,
        seeds: Default::default(),
        files: entry.files().cloned().collect(),
        _hold: entry,
    })
}

/// Of all that a table takes from its graph.
fn hash_of_ids(graph: &Graph, task: Task, type_index: usize) -> u64 {
    let ids = |node_type: usize| json!([graph.node_types[node_type].ids_hash, graph.node_types[node_type].id_type]);
    let of_edges = || {
        let edges = &graph.edge_types[type_index];
        json!([ids(edges.from), ids(edges.to), edges.is_undirected])
    };
    hash_of(if task == Task::Link { of_edges() } else { ids(type_index) })
}

fn hash_of(value: impl Serialize) -> u64 {
    xxh3_64(&serde_json::to_vec(&value).expect("it is plain data"))
}

/// The readers of tables say which key of graph.yaml would help, and a seed table has the same keys.
fn with_remedy_for_seeds(message: &str) -> String {
    message
        .replace(" in graph.yaml", " under the source's `seeds`")
        .replace("check graph.yaml", "check the source's `seeds`")
}
