//! A live run in the state folder.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::channel::{ErrorKind, Refusal};
use crate::daemon::graphs::Graphs;
use crate::daemon::version::{StreamText, Version};
use crate::graph::GraphOptions;
use crate::run::{Record, RunKey, Shape, Timeline};

#[derive(Clone, Deserialize, Serialize)]
pub struct SavedRun {
    pub key: RunKey,
    pub shape: Shape,
    pub timeline: Timeline<SavedVersion>,
    offered: Option<SavedVersion>,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct SavedVersion {
    #[serde(flatten)]
    text: StreamText,
    /// One for each source.
    graphs: Vec<SavedGraph>,
}

#[derive(Clone, Deserialize, Serialize)]
struct SavedGraph {
    cache_key: String,
    content_hash: String,
}

/// Each version with its first step, and the one on offer.
type Reopened = (Vec<(u64, Arc<Version>)>, Option<Arc<Version>>);

impl SavedRun {
    pub fn of(key: RunKey, shape: Shape, record: &Record<Arc<Version>>) -> Self {
        let versions = record.timeline.versions().map(|(step, version)| (step, SavedVersion::of(version)));
        let offered = record.offered.as_deref().map(SavedVersion::of);
        Self { key, shape, timeline: record.timeline.with_versions(versions), offered }
    }

    pub fn with_ranks_of<V>(&self, ranks: &Timeline<V>) -> Self {
        let timeline = ranks.with_versions(self.timeline.versions().map(|(step, version)| (step, version.clone())));
        Self { timeline, ..self.clone() }
    }

    /// Opens the run's graphs again. An old version that cannot be had is lost with those before it, which matters
    /// only to a rank that still needs them.
    pub async fn reopen(&self, graphs: &Arc<Graphs>) -> Result<Reopened, Refusal> {
        let mut versions = Vec::new();
        for (step, saved) in self.timeline.versions().rev() {
            match saved.reopen(graphs, &self.shape).await {
                Ok(version) => versions.push((step, version)),
                Err(refusal) if versions.is_empty() => return Err(refusal),
                Err(_) => break,
            }
        }
        versions.reverse();
        let offered = match &self.offered {
            Some(offered) => offered.reopen(graphs, &self.shape).await.ok(),
            None => None,
        };
        Ok((versions, offered))
    }
}

impl SavedVersion {
    fn of(version: &Version) -> Self {
        let graphs = version.recipe.graphs().iter().map(|graph| SavedGraph {
            cache_key: graph.cache_key.clone(),
            content_hash: format!("{:016x}", graph.content_hash),
        });
        Self { text: version.text.clone(), graphs: graphs.collect() }
    }

    async fn reopen(&self, graphs: &Arc<Graphs>, shape: &Shape) -> Result<Arc<Version>, Refusal> {
        let config = self.text.parse(&shape.overrides).map_err(|error| ErrorKind::Stream.because(error))?;
        if config.sources.len() != self.graphs.len() {
            return Err(ErrorKind::Internal.because("the run's record in the state folder is damaged"));
        }
        let options = GraphOptions::for_stream(&config.batch);
        let mut reopened = Vec::new();
        for (source, saved) in config.sources.iter().zip(&self.graphs) {
            reopened.push(graphs.reopen(&source.location, &options, &saved.cache_key, &saved.content_hash).await?);
        }
        Version::bind(self.text.clone(), config, reopened).await
    }
}
