//! A checked stream, bound to its graphs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::json;
use xxhash_rust::xxh3::xxh3_64;

use super::codes::TextColumns;
use super::encode::FrameFields;
use super::request::RequestTargets;
use super::source::Source;
use super::{BatchError, checks};
use crate::config::{PerType, StreamConfig};
use crate::graph::{Column, NodeType, OpenSource, WatchedFile};
use crate::mix::{Categories, Level, Mixer, Mode};

pub struct Recipe {
    pub(super) config: StreamConfig,
    data: Vec<OpenSource>,
    pub(super) sources: Vec<Source>,
    /// For each source: with node columns, and without. Sources share them where they can.
    pub(super) fields: Vec<Arc<[FrameFields; 2]>>,
    pub(super) request_targets: RequestTargets,
    pub(super) text_columns: TextColumns,
    mixer: Mixer,
    warnings: Vec<String>,
    digest: u64,
}

impl Recipe {
    /// `data` has one for each source, opened with the stream's options.
    pub fn new(config: StreamConfig, data: Vec<OpenSource>) -> Result<Self, BatchError> {
        let refuse = |problem| BatchError::Stream { file: config.file.clone(), problem };
        check_type_names(&config, &data).map_err(refuse)?;
        let mut sources = Vec::with_capacity(data.len());
        for (source, open) in config.sources.iter().zip(&data) {
            let in_source = |problem| refuse(format!("source `{}`: {problem}", source.name));
            let graph_id = data.iter().take_while(|other| other.graph.content_hash != open.graph.content_hash).count();
            sources.push(Source::new(&config, source, open, graph_id as u32).map_err(in_source)?);
        }
        checks::check(&config, &sources).map_err(refuse)?;
        let seed_count: u64 = sources.iter().map(|source| source.seeds.len()).sum();
        let doubts = sources.iter().filter_map(|source| checks::doubt_timeless_parts(&config.batch, source));
        let mut warnings: Vec<_> = doubts.map(|doubt| format!("{}: {doubt}", config.file)).collect();
        let (key, size, count, unit) = match config.batch.global_batch_nodes {
            Some(nodes) => ("global_batch_nodes", nodes, sources.iter().map(|it| it.data.node_count()).sum(), "nodes"),
            None => ("global_batch_size", config.global_batch_size.unwrap_or(0), seed_count, "seeds"),
        };
        if config.mode == Mode::Train && config.has_seeds() && size > count {
            warnings.push(format!(
                "{}: `{key}` is {size}, but the stream has only {count} {unit}, so each batch repeats some",
                config.file
            ));
        }
        let text_columns = TextColumns::new(&config, &sources);
        let mixer = config.mixer(sources.iter().map(|source| source.data.clone()), text_columns.categories());
        Ok(Self {
            fields: fields(&config, &sources).map_err(refuse)?,
            digest: digest(&config, &sources, &mixer),
            request_targets: RequestTargets::new(&sources, config.batch.task),
            mixer,
            config,
            data,
            text_columns,
            sources,
            warnings,
        })
    }

    pub fn config(&self) -> &StreamConfig {
        &self.config
    }

    /// One for each source.
    pub fn data(&self) -> &[OpenSource] {
        &self.data
    }

    /// The files of a source that its batches may read.
    pub fn files_read(&self, source: usize) -> impl Iterator<Item = &WatchedFile> {
        let gathered = Vec::from_iter(self.sources[source].all_columns().map(|(_, column)| column));
        let open = &self.data[source];
        open.graph.files_read(self.config.batch.task, &gathered).chain(open.seed_files())
    }

    /// The values of a source's column of text, by code. `known` are the run's categories so far.
    pub fn categories(
        &self,
        known: &Categories,
        source: usize,
        column: &str,
        type_name: Option<&str>,
    ) -> Result<Vec<String>, String> {
        let categories = known.extended(&self.mixer.categories);
        Ok(self.text_columns.values(&categories, source, column, type_name)?.into_iter().map(String::from).collect())
    }

    pub fn mixer(&self) -> &Mixer {
        &self.mixer
    }

    /// Those that need the data. The config has the others.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Of all that shapes batches. It has no path in it, so it is equal on hosts that agree.
    pub fn digest(&self) -> u64 {
        self.digest
    }

    /// A source's node columns that a client may keep, each with the name that it has in frames and in [`Self::info`].
    pub fn node_columns(&self, source: usize) -> impl Iterator<Item = (&NodeType, &Column)> {
        let source = &self.sources[source];
        let types = source.graph.node_types.iter().zip(&source.node_columns);
        types.flat_map(|(nodes, columns)| {
            columns.iter().filter(|it| it.texts.is_none()).map(move |column| (nodes, column))
        })
    }

    /// Whether trainers that were built for `running` can take this recipe's batches.
    pub fn check_follows(&self, running: &Recipe) -> Result<(), BatchError> {
        checks::check_feature_order(running.sources.iter().chain(&self.sources))
            .map_err(|problem| BatchError::Stream { file: self.config.file.clone(), problem })?;
        let old = &running.sources[0];
        let new = self.sources.iter().find(|source| source.name != old.name).unwrap_or(&self.sources[0]);
        match new.mismatch(old, self.config.batch.task).filter(|_| self.config.level != Level::Batch) {
            Some(mismatch) => Err(BatchError::Stream {
                file: self.config.file.clone(),
                problem: format!("new sources must match the running ones; {mismatch} as it runs"),
            }),
            None => Ok(()),
        }
    }

    /// In words, the types of a source's graph and the columns that are gathered from it.
    pub fn shape_of(&self, source: usize) -> BTreeMap<String, String> {
        self.sources[source].shape()
    }
}

/// Each type that the stream names must be in one of its graphs.
fn check_type_names(config: &StreamConfig, data: &[OpenSource]) -> Result<(), String> {
    fn check<T>(key: &str, value: &PerType<T>, kind: &str, known: &BTreeSet<&str>) -> Result<(), String> {
        let PerType::ByType(entries) = value else { return Ok(()) };
        entries.iter().find(|(name, _)| !known.contains(name.as_str())).map_or(Ok(()), |(name, _)| {
            let known = Vec::from_iter(known.iter().copied()).join("`, `");
            Err(format!("`{key}` names the unknown {kind} type {name:?}; the {kind} types are `{known}`"))
        })
    }
    let node_types = data.iter().flat_map(|open| &open.graph.node_types).map(|nodes| nodes.name.as_str()).collect();
    let edge_types = data.iter().flat_map(|open| &open.graph.edge_types).map(|edges| edges.name.as_str()).collect();
    check("fanouts", &config.batch.fanouts, "edge", &edge_types)?;
    check("edge_columns", &config.batch.edge_columns, "edge", &edge_types)?;
    if let Some(pad) = &config.batch.pad {
        check("pad.nodes", &pad.nodes, "node", &node_types)?;
        check("pad.edges", &pad.edges, "edge", &edge_types)?;
    }
    config.batch.node_columns.iter().try_for_each(|columns| check("node_columns", columns, "node", &node_types))
}

fn fields(config: &StreamConfig, sources: &[Source]) -> Result<Vec<Arc<[FrameFields; 2]>>, String> {
    let mut fields: Vec<Arc<_>> = Vec::with_capacity(sources.len());
    for source in sources {
        let shared = match (fields.first(), config.level) {
            (Some(first), Level::Sample | Level::Node) => match sources[0].mismatch(source, config.batch.task) {
                Some(mismatch) => {
                    return Err(format!(
                        "sources that share a batch must match; {mismatch}. Gather only columns that match, or use \
                         `level: batch`, which takes each step from one source"
                    ));
                }
                None => Some(first),
            },
            _ => fields.iter().zip(sources).find_map(|(own, other)| {
                let has_no_tables = other.seed_table.is_none() && source.seed_table.is_none();
                let has_same_type = other.seeds.type_index == source.seeds.type_index;
                (Arc::ptr_eq(&other.graph, &source.graph) && has_same_type && has_no_tables).then_some(own)
            }),
        };
        let new = || Arc::new([true, false].map(|has_node_columns| FrameFields::new(config, source, has_node_columns)));
        fields.push(shared.cloned().unwrap_or_else(new));
    }
    Ok(fields)
}

fn digest(config: &StreamConfig, sources: &[Source], mixer: &Mixer) -> u64 {
    // Taken apart in full, so that a new key cannot be forgotten here.
    let StreamConfig {
        file: _,
        sources: _,
        split: _,
        warnings: _,
        follow: _,
        schedule: _,
        level,
        mode,
        global_batch_size,
        total_steps,
        stopping,
        seed,
        batch,
    } = config;
    let data = |source: &Source| {
        json!([source.name, source.is_merged, source.data.version, source.seeds.type_index, source.seeds.fingerprint])
    };
    let data: Vec<_> = sources.iter().map(data).collect();
    let mut text = json!([data, mixer.schedule, level, mode, global_batch_size, total_steps, seed, batch]).to_string();
    // The state folder keeps digests, so a key that is not used must leave them as they are.
    if mixer.has_limits() {
        text += &json!([stopping, Vec::from_iter(mixer.sources.iter().map(|source| source.max_passes))]).to_string();
    }
    xxh3_64(text.as_bytes())
}
