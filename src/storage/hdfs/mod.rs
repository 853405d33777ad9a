//! Files on HDFS, through hdfs-native.

mod cluster;
mod config;
mod failure;
mod file;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use cluster::Cluster;

#[derive(Clone, Debug, PartialEq)]
pub struct HdfsSettings {
    /// The folder of `core-site.xml` and `hdfs-site.xml`, in place of `$HADOOP_CONF_DIR`.
    pub config_dir: Option<PathBuf>,
    /// Whom to act as, in place of `$HADOOP_USER_NAME`. Under Kerberos this is a proxy user.
    pub user: Option<String>,
    pub principal: Option<String>,
    pub keytab: Option<PathBuf>,
    /// How long one NameNode or DataNode may stay silent before the next is tried.
    pub timeout: Duration,
}

impl Default for HdfsSettings {
    fn default() -> Self {
        Self { config_dir: None, user: None, principal: None, keytab: None, timeout: Duration::from_secs(10) }
    }
}

/// Totals over all clusters. An error is a failed attempt, even one that a retry made good.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HdfsCounters {
    pub reads: u64,
    pub read_bytes: u64,
    pub errors: u64,
}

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
