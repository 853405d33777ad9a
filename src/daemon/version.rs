//! One saved state of a stream file, bound to its graphs.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::blocking::blocking;
use crate::batch::{BatchError, Recipe};
use crate::channel::{ErrorKind, Refusal};
use crate::config::{ConfigError, StreamConfig};
use crate::graph::Graph;
use crate::mix::Mixer;
use crate::run::RunVersion;
use crate::storage::Location;

/// What a stream file said. Runs parse it again, each with its own overrides.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct StreamText {
    pub file: Location,
    pub yaml: Arc<str>,
}

impl StreamText {
    pub fn parse(&self, overrides: &Map<String, Value>) -> Result<StreamConfig, ConfigError> {
        StreamConfig::parse(self.yaml.as_bytes(), &self.file, overrides)
    }
}

pub struct Version {
    pub text: StreamText,
    pub recipe: Recipe,
}

impl Version {
    pub async fn bind(text: StreamText, config: StreamConfig, graphs: Vec<Arc<Graph>>) -> Result<Arc<Self>, Refusal> {
        // Finding a source's seeds reads a whole column.
        let recipe = blocking(move || Recipe::new(config, graphs)).await?.map_err(refusal)?;
        Ok(Arc::new(Self { text, recipe }))
    }

    pub fn graph_at(&self, location: &Location) -> Option<&Arc<Graph>> {
        let mut sources = self.recipe.config().sources.iter().zip(self.recipe.graphs());
        sources.find(|(source, _)| source.location == *location).map(|(_, graph)| graph)
    }

    pub fn warnings(&self) -> Vec<&String> {
        self.recipe.config().warnings.iter().chain(self.recipe.warnings()).collect()
    }
}

impl RunVersion for Arc<Version> {
    fn mixer(&self) -> &Mixer {
        self.recipe.mixer()
    }

    fn digest(&self) -> u64 {
        self.recipe.digest()
    }
}

pub fn refusal(error: BatchError) -> Refusal {
    if error.is_limit() { ErrorKind::Limit } else { ErrorKind::Stream }.because(error)
}
