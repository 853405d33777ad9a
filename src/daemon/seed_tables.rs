//! Gives the sources of a stream their seed tables.

use std::collections::HashMap;
use std::sync::Arc;

use super::graphs::{Graphs, LoadError, in_source};
use super::version::{Version, WantedSeeds};
use crate::channel::ErrorKind;
use crate::compile::SeedsOf;
use crate::config::{SeedTableConfig, SourceConfig, StreamConfig};
use crate::graph::{Graph, OpenSource, SeedTable};

impl Graphs {
    /// Sound data for each source: what a `known` version has at its paths, else its files as they are now.
    pub async fn for_sources(
        self: &Arc<Self>,
        config: &StreamConfig,
        known: &[&Version],
    ) -> Result<Vec<OpenSource>, LoadError> {
        self.with_seed_tables(config, self.graphs_of(config, known).await?, known).await
    }

    /// `graphs` has one for each source.
    pub async fn with_seed_tables(
        self: &Arc<Self>,
        config: &StreamConfig,
        graphs: Vec<Arc<Graph>>,
        known: &[&Version],
    ) -> Result<Vec<OpenSource>, LoadError> {
        let (mut found, mut data) = (HashMap::new(), Vec::new());
        for (source, graph) in config.sources.iter().zip(graphs) {
            let Some(table) = &source.seed_table else {
                data.push(graph.into());
                continue;
            };
            let key = (source.data_key(), graph.content_hash);
            if !found.contains_key(&key) {
                let has_same_numbers = |open: &&OpenSource| {
                    open.graph.content_hash == graph.content_hash
                        || graph.has_grown_from(open.graph.content_hash, open.graph.part_counts())
                };
                let earlier = known.iter().filter_map(|version| version.data_of(source)).find(has_same_numbers);
                let opened = match earlier.and_then(|open| open.seed_table.as_ref()) {
                    Some(earlier) if !earlier.is_damaged() => Ok(earlier.clone()),
                    earlier => self.open_seeds(source, table, &graph, earlier.map(|it| WantedSeeds::of(it))).await,
                };
                found.insert(key.clone(), opened.map_err(|error| in_source(config, source, error))?);
            }
            data.push(OpenSource { graph, seed_table: Some(found[&key].clone()) });
        }
        Ok(data)
    }

    /// The version that is `wanted`, or else the files as they are now.
    pub async fn open_seeds(
        self: &Arc<Self>,
        source: &SourceConfig,
        config: &SeedTableConfig,
        graph: &Arc<Graph>,
        wanted: Option<WantedSeeds>,
    ) -> Result<Arc<SeedTable>, LoadError> {
        let key = (config.location(), (source.data_key(), graph.content_hash, wanted.clone()));
        let (graphs, source, config, graph) = (self.clone(), source.clone(), config.clone(), graph.clone());
        let open = move |progress: &_| {
            let seeds = SeedsOf { source: &source, config: &config, graph: &graph };
            if let Some(wanted) = &wanted
                && let Ok(Some(table)) = graphs.store.reopen_seeds(seeds, &wanted.cache_key, progress)
            {
                return Ok(table);
            }
            // The cache may be deleted at any time, and compiling the same files again gives the same table.
            let opened = graphs.store.open_seeds(seeds, wanted.as_ref().and_then(|it| it.part_count), progress)?;
            if wanted.is_some_and(|wanted| !wanted.is(&opened.table)) {
                let problem = format!(
                    "{} has changed, and the version that this run used is no longer in the cache; start a new run \
                     from a checkpoint",
                    config.location()
                );
                return Err(ErrorKind::Stream.because(problem).into());
            }
            graphs.note_outage(&config.location(), opened.degraded);
            Ok(opened.table)
        };
        self.seed_openings.join(key, open).await?
    }
}
