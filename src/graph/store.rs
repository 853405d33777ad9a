//! Opens graphs through the cache.

use std::path::PathBuf;
use std::sync::Arc;

use super::{Graph, GraphError, GraphOptions, Progress};
use crate::storage::{Location, Storage};

#[derive(Clone, Debug)]
pub struct StoreSettings {
    pub cache_dir: PathBuf,
    pub cache_limit_bytes: Option<u64>,
    pub memory_limit_bytes: Option<u64>,
    pub threads: usize,
}

#[derive(Debug)]
pub struct Opened {
    pub graph: Arc<Graph>,
    pub compiled: bool,
    pub degraded: Option<String>,
}

pub struct GraphStore;

impl GraphStore {
    pub fn new(_storage: Storage, _settings: StoreSettings) -> Result<Self, GraphError> {
        Ok(Self)
    }

    pub fn open(&self, at: &Location, _options: &GraphOptions, _progress: &Progress) -> Result<Opened, GraphError> {
        Err(GraphError::data(at, "compiling is not built yet"))
    }

    pub fn reopen(&self, at: &Location, _cache_key: &str, _options: &GraphOptions) -> Result<Arc<Graph>, GraphError> {
        Err(GraphError::VersionGone(at.clone()))
    }
}
