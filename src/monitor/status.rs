//! A snapshot of the daemon, for `graphfeed status`, `mix_report` and the metrics.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Totals;

#[derive(Deserialize, Serialize)]
pub struct Status {
    pub version: String,
    pub pid: u32,
    pub uptime_seconds: u64,
    pub threads: usize,
    pub connections: usize,
    pub shared_memory: SharedMemory,
    pub hdfs: HdfsStatus,
    /// The graphs that are being compiled or opened, with their progress.
    pub compiling: BTreeMap<String, String>,
    /// Why the streams' folder cannot be read.
    pub error: Option<String>,
    pub streams: Vec<StreamStatus>,
    #[serde(skip)]
    pub dropped_log_lines: u64,
}

#[derive(Deserialize, Serialize)]
pub struct SharedMemory {
    pub limit_bytes: u64,
    /// In slots, or reserved for them.
    pub used_bytes: u64,
    pub slots: usize,
}

#[derive(Deserialize, Serialize)]
pub struct HdfsStatus {
    pub reads: u64,
    pub read_bytes: u64,
    pub errors: u64,
}

#[derive(Clone, Copy, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    Ready,
    Loading,
    /// Its file is refused, and so are new runs.
    Broken,
    #[default]
    Deleted,
}

#[derive(Default, Deserialize, Serialize)]
pub struct StreamStatus {
    pub name: String,
    pub state: Condition,
    pub file: Option<String>,
    pub sources: Vec<String>,
    /// Why the file as it is now is not in force.
    pub last_error: Option<String>,
    /// Why a loader with no overrides is refused, though the file is in force in all the stream's runs.
    pub needs_overrides: Option<String>,
    /// The sources that are served from the cache unchecked, and why.
    pub degraded: BTreeMap<String, String>,
    pub reloads_applied: u64,
    pub reloads_refused: u64,
    /// Of all its runs since the daemon started.
    pub totals: Totals,
    pub runs: Vec<RunStatus>,
    /// The sources' weights at step 0. None for a name that a client has asked for, and that no file has.
    #[serde(skip)]
    pub first_weights: Option<Vec<f64>>,
}

#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Bottleneck {
    Trainer,
    Loader,
}

#[derive(Deserialize, Serialize)]
pub struct RunStatus {
    pub name: String,
    pub uid: u32,
    pub world_size: u32,
    /// Of each rank. A daemon that does not say has one.
    pub replicas: Option<u32>,
    /// The furthest step that a rank has asked for.
    pub step: Option<u64>,
    /// None until a batch has been asked for.
    pub bottleneck: Option<Bottleneck>,
    pub verdict: String,
    /// Why the stream's latest edit is not in force in this run.
    pub edit: Option<String>,
    pub mix: Vec<SourceStatus>,
    pub totals: Totals,
    pub ranks: Vec<RankStatus>,
}

#[derive(Deserialize, Serialize)]
pub struct SourceStatus {
    pub name: String,
    /// At the step that was sent last.
    pub weight: f64,
    /// Shares of all the run's seeds so far.
    pub wanted: f64,
    pub delivered: f64,
    pub passes: f64,
}

#[derive(Deserialize, Serialize)]
pub struct RankStatus {
    pub rank: u32,
    pub pid: i32,
    pub step: Option<u64>,
    pub slots: usize,
    pub slot_bytes: u64,
    pub waiting_for: Option<String>,
    /// Over the last few seconds.
    pub batches_per_second: f64,
    pub waiting_share: f64,
}

/// What `graphfeed reload` is told.
#[derive(Default, Deserialize, Serialize)]
pub struct ReloadReport {
    /// Whether every file is now in force as it stands.
    pub taken: bool,
    pub streams: Vec<StreamReload>,
    /// Why the streams' folder or the daemon's file could not be read.
    pub errors: Vec<String>,
    /// Keys of the daemon's file that were applied.
    pub changed: Vec<String>,
    pub needs_restart: Vec<String>,
}

#[derive(Deserialize, Serialize)]
pub struct StreamReload {
    pub name: String,
    pub error: Option<String>,
    /// Why running trainers do not get the file as it is, or new ones may not.
    pub warnings: Vec<String>,
}
