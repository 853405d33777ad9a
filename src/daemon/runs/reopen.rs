//! Opens the very graphs that a version had, whatever their files say now.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::saved::SavedRun;
use crate::channel::{ErrorKind, Refusal};
use crate::config::StreamConfig;
use crate::daemon::blocking::blocking;
use crate::daemon::graphs::Graphs;
use crate::daemon::version::{Outline, SavedGraph, SavedVersion, StreamText, Version};
use crate::graph::GraphOptions;
use crate::run::Remembered;

/// Each version with its first step, and the one on offer.
type Restored = (Vec<(u64, Remembered<Arc<Version>>)>, Option<Arc<Version>>);

pub async fn parse(text: &StreamText, overrides: &Map<String, Value>) -> Result<StreamConfig, Refusal> {
    let (text, overrides) = (text.clone(), overrides.clone());
    blocking(move || text.parse(&overrides)).await?.map_err(|error| ErrorKind::Stream.because(error))
}

/// `newest` is the run's latest version, which may know where a graph has moved to.
pub async fn reopen(
    graphs: &Arc<Graphs>,
    saved: &SavedVersion,
    overrides: &Map<String, Value>,
    newest: Option<&Version>,
) -> Result<Arc<Version>, Refusal> {
    let config = parse_saved(saved, overrides).await?;
    let options = GraphOptions::for_stream(&config.batch);
    let (mut by_content, mut reopened) = (HashMap::new(), Vec::new());
    for graph in newest.iter().flat_map(|newest| newest.recipe.config().sources.iter().zip(newest.recipe.graphs())) {
        let (source, graph) = graph;
        by_content.insert(format!("{:016x}", graph.content_hash), (&source.location, &graph.cache_key));
    }
    let mut opened = HashMap::new();
    for (source, SavedGraph { cache_key, content_hash, .. }) in config.sources.iter().zip(&saved.graphs) {
        let (location, cache_key) = by_content.get(content_hash).copied().unwrap_or((&source.location, cache_key));
        if !opened.contains_key(cache_key) {
            opened.insert(cache_key, graphs.reopen(location, &options, cache_key, content_hash).await?);
        }
        reopened.push(opened[cache_key].clone());
    }
    Version::bind(saved.text.clone(), config, reopened).await
}

/// A run's versions after a restart, with only the newest open. An old one that cannot be had is lost with those before
/// it, which matters only to a rank that still needs them.
pub async fn restore(graphs: &Arc<Graphs>, run: &SavedRun) -> Result<Restored, Refusal> {
    let (overrides, mut saved_versions) = (&run.shape.overrides, run.timeline.versions().rev());
    let (step, saved) = saved_versions.next().ok_or_else(damaged)?;
    let newest = reopen(graphs, saved, overrides, None).await?;
    let mut versions = vec![(step, newest.clone().into())];
    for (step, saved) in saved_versions {
        let Ok(config) = parse_saved(saved, overrides).await else { break };
        let version = match Outline::restored(saved.clone(), config) {
            Some(outline) => Ok(Remembered { outline, open: None }),
            None => reopen(graphs, saved, overrides, Some(&newest)).await.map(Remembered::from),
        };
        let Ok(version) = version else { break };
        versions.push((step, version));
    }
    versions.reverse();
    let offered = match &run.offered {
        Some(offered) => reopen(graphs, offered, overrides, Some(&newest)).await.ok(),
        None => None,
    };
    Ok((versions, offered))
}

async fn parse_saved(saved: &SavedVersion, overrides: &Map<String, Value>) -> Result<StreamConfig, Refusal> {
    let config = parse(&saved.text, overrides).await?;
    if config.sources.len() == saved.graphs.len() { Ok(config) } else { Err(damaged()) }
}

fn damaged() -> Refusal {
    ErrorKind::Internal.because("the run's record in the state folder is damaged")
}
