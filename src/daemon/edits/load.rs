//! Binds a stream's text, with no overrides, to graphs. It changes no stream and no run.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Map;

use crate::channel::{ErrorKind, Refusal};
use crate::config::StreamConfig;
use crate::daemon::blocking::blocking;
use crate::daemon::graphs::{Graphs, LoadError};
use crate::daemon::version::{StreamText, Version};

#[derive(Clone)]
pub struct StreamLoader(pub Arc<Graphs>);

/// The version of each source's data by its key, and the stream's, unless its keys do not go with those graphs.
type Current = (Arc<HashMap<String, u64>>, Result<Arc<Version>, Refusal>);

impl StreamLoader {
    pub async fn parse(&self, text: &StreamText) -> Result<StreamConfig, Refusal> {
        let text = text.clone();
        blocking(move || text.parse(&Map::new())).await?.map_err(|error| ErrorKind::Stream.because(error))
    }

    /// With the graphs at hand a new weight needs no storage. None if the text needs what only newer data may have.
    pub async fn with_graphs_of(
        &self,
        known: Option<&Version>,
        text: &StreamText,
        config: &StreamConfig,
    ) -> Result<Option<Arc<Version>>, LoadError> {
        let Some(known) = known else { return Ok(None) };
        let graphs = self.0.for_sources(config, &[known]).await?;
        Ok(Version::bind(text.clone(), config.clone(), graphs).await.ok())
    }

    /// As a new run would.
    pub async fn with_tables_now(&self, text: &StreamText, config: StreamConfig) -> Result<Current, LoadError> {
        let graphs = self.0.for_sources(&config, &[]).await?;
        let versions = config.sources.iter().zip(&graphs).map(|(source, open)| (source.data_key(), open.version()));
        Ok((Arc::new(versions.collect()), Version::bind(text.clone(), config, graphs).await))
    }
}
