//! Opens the very graphs that a version had, whatever their files say now.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::saved::SavedRun;
use super::wanted::WantedGraphs;
use crate::channel::{ErrorKind, Refusal};
use crate::config::StreamConfig;
use crate::daemon::blocking::blocking;
use crate::daemon::graphs::Graphs;
use crate::daemon::streams::Streams;
use crate::daemon::version::{Outline, SavedGraph, SavedSeeds, SavedVersion, StreamText, Version};
use crate::graph::{Graph, GraphOptions, OpenSource};
use crate::run::Remembered;
use crate::storage::Location;

/// Each version with its first step, and the one on offer.
type Restored = (Vec<(u64, Remembered<Arc<Version>>)>, Option<Arc<Version>>);

pub async fn parse(text: &StreamText, overrides: &Map<String, Value>) -> Result<StreamConfig, Refusal> {
    let (text, overrides) = (text.clone(), overrides.clone());
    blocking(move || text.parse(&overrides)).await?.map_err(|error| ErrorKind::Stream.because(error))
}

/// Opens the graphs of one run's versions.
pub struct Reopener<'a> {
    pub graphs: &'a Arc<Graphs>,
    pub streams: &'a Streams,
    pub stream: &'a str,
    pub overrides: &'a Map<String, Value>,
    pub wanted_graphs: &'a WantedGraphs,
}

impl Reopener<'_> {
    pub async fn reopen(&self, saved: &SavedVersion) -> Result<Arc<Version>, Refusal> {
        let config = parse_saved(saved, self.overrides).await?;
        self.wanted_graphs.note(&config);
        let options = GraphOptions::for_stream(&config.batch);
        let (mut by_content, mut reopened) = (HashMap::new(), Vec::new());
        for (source, graph) in config.sources.iter().zip(&saved.graphs) {
            if !by_content.contains_key(&graph.content_hash) {
                by_content.insert(&graph.content_hash, self.graph(&source.location, graph, &options).await?);
            }
            let mut open = OpenSource::from(by_content[&graph.content_hash].clone());
            if let Some((table, SavedSeeds { wanted, .. })) = source.seed_table.as_ref().zip(graph.seed_table.as_ref())
            {
                let reopening = self.graphs.open_seeds(source, table, &open.graph, Some(wanted.clone()));
                open.seed_table = Some(reopening.await.map_err(|error| error.refusal)?);
            }
            reopened.push(open);
        }
        Version::bind(saved.text.clone(), config, reopened).await
    }

    /// A run's versions after a restart, with only the newest open. An old one that cannot be had is lost with those
    /// before it, which matters only to a rank that still needs them.
    pub async fn restore(&self, run: &SavedRun) -> Result<Restored, Refusal> {
        let mut saved_versions = run.timeline.versions().rev();
        let (step, saved) = saved_versions.next().ok_or_else(damaged)?;
        let mut versions = vec![(step, self.reopen(saved).await?.into())];
        for (step, saved) in saved_versions {
            let Ok(config) = parse_saved(saved, self.overrides).await else { break };
            let version = match Outline::restored(saved.clone(), config) {
                Some(outline) => Ok(Remembered { outline, open: None }),
                None => self.reopen(saved).await.map(Remembered::from),
            };
            let Ok(version) = version else { break };
            versions.push((step, version));
        }
        versions.reverse();
        let offered = match &run.offered {
            Some(offered) => self.reopen(offered).await.ok(),
            None => None,
        };
        Ok((versions, offered))
    }

    /// If it is neither in the cache nor at its path, the stream's file may say where it has moved to.
    async fn graph(&self, at: &Location, saved: &SavedGraph, options: &GraphOptions) -> Result<Arc<Graph>, Refusal> {
        let gone = match self.graphs.reopen(at, options, saved.wanted()).await {
            Err(gone) => gone,
            found => return found,
        };
        self.streams.rescan().await;
        let Some(stream) = self.streams.get(self.stream) else { return Err(gone) };
        let Some(current) = stream.settled().await.good else { return Err(gone) };
        let mut sources = current.recipe.config().sources.iter().zip(current.recipe.data());
        let (moved, _) =
            sources.find(|(_, open)| format!("{:016x}", open.graph.content_hash) == saved.content_hash).ok_or(gone)?;
        self.graphs.reopen(&moved.location, options, saved.wanted()).await
    }
}

async fn parse_saved(saved: &SavedVersion, overrides: &Map<String, Value>) -> Result<StreamConfig, Refusal> {
    let config = parse(&saved.text, overrides).await?;
    if config.sources.len() == saved.graphs.len() { Ok(config) } else { Err(damaged()) }
}

fn damaged() -> Refusal {
    ErrorKind::Internal.because("the run's record in the state folder is damaged")
}
