//! Files on HDFS, through hdfs-native.

mod cluster;
mod config;
mod failure;
mod file;
mod routers;
mod settings;
mod stripes;
#[cfg(test)]
mod tests;
mod usage;

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use cluster::Cluster;
pub use cluster::HdfsCounters;
pub use settings::HdfsSettings;

#[derive(Default)]
pub(super) struct Hdfs {
    settings: HdfsSettings,
    counters: Arc<Mutex<HdfsCounters>>,
    clusters: Mutex<HashMap<String, Arc<Cluster>>>,
}

impl Hdfs {
    pub fn new(settings: HdfsSettings) -> Self {
        Self { settings, ..Self::default() }
    }

    pub fn cluster(&self, authority: &str) -> Arc<Cluster> {
        let new = || Arc::new(Cluster::new(authority, self.settings.clone(), self.counters.clone()));
        self.clusters.lock().entry(authority.to_owned()).or_insert_with(new).clone()
    }

    pub fn counters(&self) -> HdfsCounters {
        *self.counters.lock()
    }
}
