//! Calls to one cluster's NameNodes.
//!
//! hdfs-native moves on from a NameNode that refuses or is on standby, but waits for ever on one that is silent. So each
//! call has a deadline, after which the client is made anew with the next NameNode first.

use std::collections::HashMap;
use std::env;
use std::net::ToSocketAddrs;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hdfs_native::client::FileStatus;
use hdfs_native::{Client, ClientBuilder};
use parking_lot::Mutex;

use super::config::{HadoopConfig, NameNodes};
use super::failure::{HdfsFailure, LastAnswer, runtime, until_silent_for, within};
use super::routers;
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
        Ok(entry(at.clone(), &self.status(at, path)?))
    }

    pub(super) fn status(&self, at: &Location, path: &str) -> Result<FileStatus, StorageError> {
        self.call(at, path, |client, path, _| async move { client.get_file_info(&path).await })
    }

    pub fn list(&self, folder: &Location, path: &str) -> Result<Vec<DirEntry>, StorageError> {
        // A listing comes in pages, and each has the whole timeout.
        let statuses = self.call(folder, path, |client, path, last_answer| async move {
            let (pages, mut statuses) = (client.list_status_iter(&path, false), Vec::new());
            while let Some(status) = pages.next().await {
                statuses.push(status?);
                last_answer.mark();
            }
            Ok(statuses)
        })?;
        // HDFS lists a file as itself.
        if statuses.iter().any(|status| status.path == path) {
            return Err(StorageError::WrongKind { at: folder.clone(), expected: "a folder", found: "a file" });
        }
        let child = |status: &FileStatus| folder.entry(status.path.rsplit('/').next().unwrap_or_default());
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
        call: impl Fn(Client, String, LastAnswer) -> F,
    ) -> Result<T, StorageError> {
        let mut attempts = 0;
        loop {
            let connection = self.connection().map_err(|failure| failure.at(at))?;
            let attempt = |last_answer| call(connection.client.clone(), path.to_owned(), last_answer);
            let failure = match until_silent_for(self.timeout(), attempt) {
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
        let (builder, namenode_count) = self.configure(state.rotation)?;
        let builder = builder.with_io_runtime(runtime()?.clone());
        // Building may look up host names and Kerberos tickets.
        let client = within(self.timeout(), async move { builder.build() })?;
        Ok(state.connection.insert(Arc::new(ClusterClient { client, namenode_count })).clone())
    }

    /// Reads the configuration afresh, so that mending it needs no restart.
    fn configure(&self, rotation: usize) -> Result<(ClientBuilder, usize), HdfsFailure> {
        let config = HadoopConfig::load(self.settings.config_dir.as_deref()).map_err(HdfsFailure::Refused)?;
        let mut properties = config.properties();
        // With none the library tries the NameNodes in order. To find an observer it would wait for each of them.
        properties.retain(|name, _| !name.starts_with("dfs.client.failover.proxy.provider"));
        let (authority, namenode_count) = match config.namenodes(&self.authority).map_err(HdfsFailure::Refused)? {
            NameNodes::One { address } => (address, 1),
            NameNodes::Nameservice { name, mut addresses, needs_resolving } => {
                if needs_resolving {
                    let resolving = async move { Ok(routers::resolve(&addresses, str::to_socket_addrs)?) };
                    addresses = within(self.timeout(), resolving)?;
                }
                let count = addresses.len();
                addresses.rotate_left(rotation % count);
                set_namenodes(&mut properties, &name, addresses);
                (name, count)
            }
        };
        let builder = self.builder(&config, properties, &authority, namenode_count).map_err(HdfsFailure::Refused)?;
        Ok((builder, namenode_count))
    }

    fn builder(
        &self,
        config: &HadoopConfig,
        mut properties: HashMap<String, String>,
        authority: &str,
        namenode_count: usize,
    ) -> Result<ClientBuilder, String> {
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
        // Hadoop honours this variable under any login, but the library only under Kerberos, and then even if empty.
        match self.settings.user.clone().or_else(|| env::var("HADOOP_PROXY_USER").ok()) {
            Some(user) if !user.is_empty() => builder = builder.with_user(user),
            Some(_) if kerberos => return Err("HADOOP_PROXY_USER is empty; unset it, or name a user".to_owned()),
            _ => {}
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
        Ok(builder)
    }
}

/// Has the library try exactly these addresses, in this order.
fn set_namenodes(properties: &mut HashMap<String, String>, nameservice: &str, addresses: Vec<String>) {
    let ids: Vec<_> = (0..addresses.len()).map(|id| id.to_string()).collect();
    properties.insert(format!("dfs.ha.namenodes.{nameservice}"), ids.join(","));
    for (id, address) in ids.iter().zip(addresses) {
        properties.insert(format!("dfs.namenode.rpc-address.{nameservice}.{id}"), address);
    }
    properties.remove(&format!("dfs.client.failover.random.order.{nameservice}"));
    properties.remove(&format!("dfs.client.failover.resolve-needed.{nameservice}"));
}

pub(super) fn entry(location: Location, status: &FileStatus) -> DirEntry {
    let modified_ns = i128::from(status.modification_time) * 1_000_000;
    DirEntry { location, is_dir: status.isdir, size_bytes: status.length as u64, modified_ns, change_mark: None }
}
