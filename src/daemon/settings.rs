//! The daemon's settings: its flags, then its file, then the defaults.

use std::error::Error;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use tracing::Level;

use super::host;
use crate::channel::user_socket_path;
use crate::compile::{DEFAULT_MEMORY_BYTES, StoreSettings};
use crate::config::{DaemonConfig, LogFormat, MAX_FILE_BYTES, default_cache_dir};
use crate::storage::{HdfsSettings, Location, Storage};

/// How `graphfeed serve` was called.
#[derive(Clone, Default)]
pub struct Launch {
    pub config_file: Option<Location>,
    /// The keys that were given as flags.
    pub flags: DaemonConfig,
    pub exit_with_parent: bool,
    /// For a private daemon: each of this many ranks has one, and takes its part of the host.
    pub ranks_on_host: Option<usize>,
    /// For a private daemon that is to leave nothing behind. Only its parent writes stream files there, by rename.
    pub scratch_folder: Option<PathBuf>,
}

/// The settings as they are after the last reload.
pub type LiveSettings = tokio::sync::watch::Receiver<Settings>;

#[derive(Clone)]
pub struct Settings {
    pub log_level: Level,
    pub shared_memory_limit_bytes: u64,
    pub max_connections: usize,
    pub report_interval: Duration,
    pub poll_interval: Duration,
    /// What a reload cannot change.
    pub fixed: Fixed,
}

#[derive(Clone)]
pub struct Fixed {
    pub streams: Location,
    pub socket: PathBuf,
    pub socket_group: Option<String>,
    pub state_dir: PathBuf,
    /// Those that make batches.
    pub threads: usize,
    pub store: StoreSettings,
    pub log_format: Option<LogFormat>,
    pub metrics: Option<SocketAddr>,
    pub hdfs: HdfsSettings,
}

impl Launch {
    /// Reads the daemon's file as it is now.
    pub(super) fn settings(&self) -> Result<Settings, Box<dyn Error + Send + Sync>> {
        let file = match &self.config_file {
            Some(file) => DaemonConfig::parse(&Storage::default().read(file, MAX_FILE_BYTES)?, file)?,
            None => DaemonConfig::default(),
        };
        let flags = self.flags.clone();
        let streams = flags.streams.or(file.streams).ok_or(
            "no streams to serve: name a folder or a file, as in `graphfeed serve streams/`, or set `streams` in the --config file",
        )?;
        let socket = (flags.socket.or(file.socket).or_else(|| variable("GRAPHFEED_SOCKET")))
            .or_else(|| Some(variable("RUNTIME_DIRECTORY")?.join("graphfeed.sock")))
            .or_else(user_socket_path)
            .ok_or("the default socket's folder belongs to another user; choose a path with --socket")?;
        let socket = std::path::absolute(socket)?;
        let state_dir = flags.state_dir.or(file.state_dir).or_else(|| variable("STATE_DIRECTORY"));
        let threads = flags.threads.or(file.threads);
        let memory_part_bytes = host::memory_bytes() / 4 / self.ranks_on_host.unwrap_or(1) as u64;
        let private_compile_bytes = self.ranks_on_host.map(|_| memory_part_bytes.min(DEFAULT_MEMORY_BYTES));
        let store = StoreSettings {
            cache_dir: flags.cache_dir.or(file.cache_dir).unwrap_or_else(default_cache_dir),
            cache_limit_bytes: flags.cache_limit_bytes.or(file.cache_limit_bytes),
            memory_limit_bytes: flags.memory_limit_bytes.or(file.memory_limit_bytes).or(private_compile_bytes),
            // Ranks share a cache, so while one compiles a graph the others wait and leave it their cores.
            threads: threads.unwrap_or_else(host::cores),
        };
        Ok(Settings {
            log_level: file.log_level.unwrap_or(Level::INFO),
            shared_memory_limit_bytes: (flags.shared_memory_limit_bytes.or(file.shared_memory_limit_bytes))
                .unwrap_or(memory_part_bytes),
            max_connections: file.max_connections.unwrap_or(512),
            report_interval: file.report_interval.unwrap_or(Duration::from_secs(60)),
            poll_interval: file.poll_interval.unwrap_or(Duration::from_secs(2)),
            fixed: Fixed {
                streams,
                state_dir: state_dir.unwrap_or_else(|| default_state_dir(&socket)),
                socket,
                socket_group: flags.socket_group.or(file.socket_group),
                threads: threads.unwrap_or_else(|| self.ranks_on_host.map_or_else(host::cores, host::cores_for_one_of)),
                store,
                log_format: flags.log_format.or(file.log_format),
                metrics: flags.metrics.or(file.metrics),
                hdfs: file.hdfs,
            },
        })
    }
}

impl Settings {
    /// The keys that differ in `new`: those that a reload applies, and those that need a restart.
    pub fn changes_to(&self, new: &Self) -> (Vec<&'static str>, Vec<&'static str>) {
        let (a, b) = (&self.fixed, &new.fixed);
        let live = [
            ("log_level", self.log_level != new.log_level),
            ("shared_memory_limit", self.shared_memory_limit_bytes != new.shared_memory_limit_bytes),
            ("max_connections", self.max_connections != new.max_connections),
            ("report_interval", self.report_interval != new.report_interval),
            ("poll_interval", self.poll_interval != new.poll_interval),
        ];
        let fixed = [
            ("streams", a.streams != b.streams),
            ("socket", a.socket != b.socket),
            ("socket_group", a.socket_group != b.socket_group),
            ("state_dir", a.state_dir != b.state_dir),
            ("cache_dir", a.store.cache_dir != b.store.cache_dir),
            ("cache_limit", a.store.cache_limit_bytes != b.store.cache_limit_bytes),
            ("memory_limit", a.store.memory_limit_bytes != b.store.memory_limit_bytes),
            ("threads", a.threads != b.threads),
            ("log_format", a.log_format != b.log_format),
            ("metrics", a.metrics != b.metrics),
            ("hdfs", a.hdfs != b.hdfs),
        ];
        let changed = |keys: &[(&'static str, bool)]| keys.iter().filter(|key| key.1).map(|key| key.0).collect();
        (changed(&live), changed(&fixed))
    }
}

fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// One for each socket, so that a user's daemons keep apart and each finds its own after a restart.
fn default_state_dir(socket: &std::path::Path) -> PathBuf {
    let home = || std::env::home_dir().unwrap_or_default().join(".local/state");
    let socket_hash = xxhash_rust::xxh3::xxh3_64(socket.as_os_str().as_encoded_bytes());
    variable("XDG_STATE_HOME").unwrap_or_else(home).join(format!("graphfeed/{socket_hash:016x}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_private_daemon_takes_its_part_of_the_host_but_compiles_on_all_its_cores() {
        let settings = |ranks_on_host| {
            let streams = Location::parse("streams").ok();
            let flags = DaemonConfig { streams, socket: Some("socket".into()), ..DaemonConfig::default() };
            Launch { flags, ranks_on_host, ..Launch::default() }.settings().unwrap()
        };
        let (whole, part) = (settings(None), settings(Some(4096)));
        assert_eq!((whole.fixed.threads, whole.fixed.store.memory_limit_bytes), (host::cores(), None));
        assert_eq!((part.fixed.threads, part.fixed.store.threads), (1, host::cores()));
        assert_eq!(part.shared_memory_limit_bytes, whole.shared_memory_limit_bytes / 4096);
        assert_eq!(part.fixed.store.memory_limit_bytes, Some(part.shared_memory_limit_bytes));
    }
}
