//! The daemon's own file. Every key is optional, and a flag of `graphfeed serve` wins over its key.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use tracing::Level;

use super::ConfigError;
use super::sources::location;
use super::yaml::{self, Node};
use crate::storage::{HdfsSettings, Location};

const MAX_THREADS: usize = 4096;
const MAX_CONNECTIONS: usize = 1 << 20;
const MIN_DURATION: Duration = Duration::from_millis(10);
const MAX_DURATION: Duration = Duration::from_secs(365 * 24 * 3600);
const ADDRESS: &str = "an IP address and a port, such as 127.0.0.1:9464";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
    Journald,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DaemonConfig {
    pub streams: Option<Location>,
    pub socket: Option<PathBuf>,
    pub socket_group: Option<String>,
    pub state_dir: Option<PathBuf>,
    pub cache_dir: Option<PathBuf>,
    pub threads: Option<usize>,
    pub shared_memory_limit_bytes: Option<u64>,
    pub cache_limit_bytes: Option<u64>,
    /// For compiling a graph.
    pub memory_limit_bytes: Option<u64>,
    pub log_format: Option<LogFormat>,
    pub log_level: Option<Level>,
    pub metrics: Option<SocketAddr>,
    pub max_connections: Option<usize>,
    pub report_interval: Option<Duration>,
    pub poll_interval: Option<Duration>,
    pub hdfs: HdfsSettings,
}

impl DaemonConfig {
    pub const KEYS: &[&str] = &[
        "streams",
        "socket",
        "socket_group",
        "state_dir",
        "cache_dir",
        "threads",
        "shared_memory_limit",
        "cache_limit",
        "memory_limit",
        "log_format",
        "log_level",
        "metrics",
        "max_connections",
        "report_interval",
        "poll_interval",
        "hdfs",
    ];

    /// Relative paths start at the file's folder. A file with no keys gives the defaults.
    pub fn parse(bytes: &[u8], file: &Location) -> Result<Self, ConfigError> {
        let document = yaml::parse(bytes, file)?;
        if document.is_null() {
            return Ok(Self::default());
        }
        let folder = file.parent();
        let fields = Node::root(&document, file).fields(Self::KEYS)?;
        let path = |node: &Node| local_path(node, &folder);
        let formats = [("text", LogFormat::Text), ("json", LogFormat::Json), ("journald", LogFormat::Journald)];
        let levels = [("error", Level::ERROR), ("warn", Level::WARN), ("info", Level::INFO), ("debug", Level::DEBUG)];
        Ok(Self {
            streams: fields.read("streams", |node| location(node, &folder))?,
            socket: fields.read("socket", path)?,
            socket_group: fields.read("socket_group", Node::text)?,
            state_dir: fields.read("state_dir", path)?,
            cache_dir: fields.read("cache_dir", path)?,
            threads: fields.read("threads", |node| node.integer(1..=MAX_THREADS))?,
            shared_memory_limit_bytes: fields.read("shared_memory_limit", size)?,
            cache_limit_bytes: fields.read("cache_limit", size)?,
            memory_limit_bytes: fields.read("memory_limit", size)?,
            log_format: fields.read("log_format", |node| node.keyword(&formats))?,
            log_level: fields.read("log_level", |node| node.keyword(&levels))?,
            metrics: fields.read("metrics", address)?,
            max_connections: fields.read("max_connections", |node| node.integer(1..=MAX_CONNECTIONS))?,
            report_interval: fields.read("report_interval", duration)?,
            poll_interval: fields.read("poll_interval", duration)?,
            hdfs: fields.read("hdfs", |node| hdfs(node, &folder))?.unwrap_or_default(),
        })
    }
}

fn hdfs(node: &Node, folder: &Location) -> Result<HdfsSettings, ConfigError> {
    let fields = node.fields(&["config_dir", "user", "principal", "keytab", "timeout"])?;
    let settings = HdfsSettings {
        config_dir: fields.read("config_dir", |node| local_path(node, folder))?,
        user: fields.read("user", Node::text)?,
        principal: fields.read("principal", Node::text)?,
        keytab: fields.read("keytab", |node| local_path(node, folder))?,
        timeout: fields.read("timeout", duration)?.unwrap_or(HdfsSettings::default().timeout),
    };
    if settings.keytab.is_some() && settings.principal.is_none() {
        return Err(fields.error("`keytab` needs a `principal`, such as graphfeed/host@EXAMPLE.COM"));
    }
    Ok(settings)
}

fn local_path(node: &Node, folder: &Location) -> Result<PathBuf, ConfigError> {
    location(node, folder)?.local_path().map(PathBuf::from).ok_or_else(|| node.expected("a path on this host"))
}

fn size(node: &Node) -> Result<u64, ConfigError> {
    let bytes = node.text().ok().and_then(|text| parse_bytes(&text).ok());
    bytes.ok_or_else(|| node.expected("a size above zero, such as 512MiB or 4GiB"))
}

fn duration(node: &Node) -> Result<Duration, ConfigError> {
    let seconds = node.number().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    (seconds.or_else(|| humantime::parse_duration(node.value().as_str()?).ok()))
        .filter(|duration| (MIN_DURATION..=MAX_DURATION).contains(duration))
        .ok_or_else(|| node.expected("a time from 10ms to 365 days, such as 30s or 5min"))
}

fn address(node: &Node) -> Result<SocketAddr, ConfigError> {
    node.value().as_str().and_then(|text| parse_address(text).ok()).ok_or_else(|| node.expected(ADDRESS))
}

/// Names other than localhost are refused, so that reading a file never waits for DNS.
pub fn parse_address(text: &str) -> Result<SocketAddr, String> {
    text.replacen("localhost:", "127.0.0.1:", 1).parse().map_err(|_| format!("expected {ADDRESS}"))
}

/// Reads a size such as `4GiB`, `500 MB` or `1048576`.
pub fn parse_bytes(text: &str) -> Result<u64, String> {
    match text.trim().parse() {
        Ok(ByteSize(bytes)) if bytes > 0 => Ok(bytes),
        _ => Err(format!("expected a size above zero, such as 512MiB or 4GiB, found {text:?}")),
    }
}

/// Where compiled graphs are kept unless a flag or a key says otherwise.
pub fn default_cache_dir() -> PathBuf {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    variable("GRAPHFEED_CACHE_DIR").or_else(|| variable("CACHE_DIRECTORY")).unwrap_or_else(|| {
        let home_cache = || std::env::home_dir().unwrap_or_default().join(".cache");
        variable("XDG_CACHE_HOME").unwrap_or_else(home_cache).join("graphfeed")
    })
}
