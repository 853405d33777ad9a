//! Calls to one cluster's NameNodes.
//!
//! hdfs-native moves on from a NameNode that refuses or is on standby, but waits for ever on one that is silent. So each
//! call has a deadline, after which the client is made anew with the next NameNode first.

use std::ffi::OsStr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hdfs_native::client::FileStatus;
use hdfs_native::{Client, ClientBuilder};
use parking_lot::Mutex;

use super::config::{HadoopConfig, NameNodes};
use super::failure::{HdfsFailure, runtime, within};
use super::settings::HdfsSettings;
use crate::storage::{DirEntry, Location, StorageError};

/// Totals over all clusters. An error is a failed attempt, even one that a retry made good.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HdfsCounters {
    pub reads: u64,
    pub read_bytes: u64,
    pub errors: u64,
}

/// After a call finds the cluster down, others fail at once for this long, so that many sources share one wait.
const FAIL_FAST_FOR: Duration = Duration::from_secs(3);
/// How often the library goes round the NameNodes before it gives up: about 1.4 s in all, in place of three minutes.
const FAILOVER_ROUNDS: usize = 3;
const FAILOVER_SLEEP_BASE_MS: u64 = 100;

pub struct Cluster {
    authority: String,
    settings: HdfsSettings,
    counters: Arc<Mutex<HdfsCounters>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    connection: Option<Arc<ClusterClient>>,
    /// Counts the connections given up; it decides which NameNode comes first.
    rotation: usize,
    outage: Option<(Instant, HdfsFailure)>,
}

struct ClusterClient {
    client: Client,
    namenode_count: usize,
}

impl Cluster {
    pub fn new(authority: &str, settings: HdfsSettings, counters: Arc<Mutex<HdfsCounters>>) -> Self {
        Self { authority: authority.to_owned(), settings, counters, state: Mutex::default() }
    }

    pub fn stat(&self, at: &Location, path: &str) -> Result<DirEntry, StorageError> {
        let status = self.call(at, path, |client, path| async move { client.get_file_info(&path).await })?;
        Ok(entry(at.clone(), &status))
    }

    pub fn list(&self, folder: &Location, path: &str) -> Result<Vec<DirEntry>, StorageError> {
        let statuses = self.call(folder, path, |client, path| async move { client.list_status(&path, false).await })?;
        // HDFS lists a file as itself.
        if statuses.iter().any(|status| status.path == path) {
            return Err(StorageError::WrongKind { at: folder.clone(), expected: "a folder", found: "a file" });
        }
        let child = |status: &FileStatus| folder.child(OsStr::new(status.path.rsplit('/').next().unwrap_or_default()));
        Ok(statuses.iter().map(|status| entry(child(status), status)).collect())
    }

    pub(super) fn timeout(&self) -> Duration {
        self.settings.timeout
    }

    pub(super) fn count(&self, change: impl FnOnce(&mut HdfsCounters)) {
        change(&mut self.counters.lock());
    }

    /// Makes a call that changes nothing, and so may be repeated. Each NameNode gets one timeout to answer it.
    pub(super) fn call<T: Send + 'static, F: Future<Output = hdfs_native::Result<T>> + Send + 'static>(
        &self,
        at: &Location,
        path: &str,
        call: impl Fn(Client, String) -> F,
    ) -> Result<T, StorageError> {
        let mut attempts = 0;
        loop {
            let connection = self.connection().map_err(|failure| failure.at(at))?;
            let failure = match within(self.timeout(), call(connection.client.clone(), path.to_owned())) {
                Ok(answer) => return Ok(answer),
                Err(HdfsFailure::NotFound) => return Err(HdfsFailure::NotFound.at(at)),
                Err(failure) => failure,
            };
            self.count(|counters| counters.errors += 1);
            attempts += 1;

            let mut state = self.state.lock();
            // Calls that fail together must rotate the NameNodes only once.
            if state.connection.take_if(|current| Arc::ptr_eq(current, &connection)).is_some() {
                state.rotation += usize::from(failure.is_transient());
            }
            if matches!(failure, HdfsFailure::Silent(_)) && attempts < connection.namenode_count {
                continue;
            }
            if failure.is_transient() {
                state.outage = Some((Instant::now(), failure.clone()));
            }
            return Err(failure.at(at));
        }
    }

    fn connection(&self) -> Result<Arc<ClusterClient>, HdfsFailure> {
        let mut state = self.state.lock();
        if let Some((_, failure)) = state.outage.as_ref().filter(|(since, _)| since.elapsed() < FAIL_FAST_FOR) {
            return Err(failure.clone());
        }
        if let Some(connection) = &state.connection {
            return Ok(connection.clone());
        }
        let (builder, namenode_count) = self.configure(state.rotation).map_err(HdfsFailure::Refused)?;
        let builder = builder.with_io_runtime(runtime()?.clone());
        // Building may look up host names and Kerberos tickets.
        let client = within(self.timeout(), async move { builder.build() })?;
        Ok(state.connection.insert(Arc::new(ClusterClient { client, namenode_count })).clone())
    }

    /// Reads the configuration afresh, so that mending it needs no restart.
    fn configure(&self, rotation: usize) -> Result<(ClientBuilder, usize), String> {
        let config = HadoopConfig::load(self.settings.config_dir.as_deref())?;
        let mut properties = config.properties();
        let (authority, namenode_count) = match config.namenodes(&self.authority)? {
            NameNodes::One { address } => (address, 1),
            NameNodes::Nameservice { name, mut ids } => {
                let count = ids.len();
                ids.rotate_left(rotation % count);
                properties.insert(format!("dfs.ha.namenodes.{name}"), ids.join(","));
                properties.insert(format!("dfs.client.failover.random.order.{name}"), false.to_string());
                (name, count)
            }
        };
        let kerberos = config.uses_kerberos()?;
        let overrides = [
            ("hadoop.security.authentication", if kerberos { "kerberos" } else { "simple" }.to_owned()),
            ("dfs.client.failover.max.attempts", (FAILOVER_ROUNDS * namenode_count).to_string()),
            ("dfs.client.failover.sleep.base.millis", FAILOVER_SLEEP_BASE_MS.to_string()),
            ("dfs.client.socket-timeout", self.timeout().as_millis().max(1).to_string()),
        ];
        properties.extend(overrides.map(|(name, value)| (name.to_owned(), value)));

        // No site file can lie under /dev/null, so the library reads none.
        let mut builder = ClientBuilder::new()
            .with_url(format!("hdfs://{authority}"))
            .with_config_dir("/dev/null")
            .with_config(properties);
        if let Some(user) = &self.settings.user {
            builder = builder.with_user(user);
        }
        if let Some(principal) = &self.settings.principal {
            if !kerberos {
                let origin = config.origin();
                return Err(format!(
                    "`hdfs.principal` is set, but `hadoop.security.authentication` is not kerberos in {origin}"
                ));
            }
            builder = builder.with_kerberos_principal(principal);
        }
        if let Some(keytab) = &self.settings.keytab {
            // Kerberos would only say that it has no credentials.
            std::fs::File::open(keytab).map_err(|cause| format!("cannot read keytab {}: {cause}", keytab.display()))?;
            builder = builder.with_kerberos_keytab(keytab.to_string_lossy());
        }
        Ok((builder, namenode_count))
    }
}

fn entry(location: Location, status: &FileStatus) -> DirEntry {
    let modified_ns = i128::from(status.modification_time) * 1_000_000;
    DirEntry { location, is_dir: status.isdir, size_bytes: status.length as u64, modified_ns, changed_ns: None }
}
