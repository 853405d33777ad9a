//! A snapshot of the daemon, for `graphfeed status`, `mix_report` and the metrics.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Totals, TotalsByMode};
use crate::mix::Mode;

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
    #[serde(skip)]
    pub s3_requests: u64,
    #[serde(skip)]
    pub s3_errors: u64,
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
    /// Its file or its data is refused, and so are new runs.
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
    /// By source, of the data that a new run gets.
    #[serde(default)]
    pub versions: BTreeMap<String, String>,
    /// Why the file as it is now is not in force, or its tables cannot be used.
    pub last_error: Option<String>,
    /// Why a loader with no overrides is refused, though the file is in force in all the stream's runs.
    pub needs_overrides: Option<String>,
    /// The sources that are served from the cache unchecked, and why.
    pub degraded: BTreeMap<String, String>,
    pub reloads_applied: u64,
    pub reloads_refused: u64,
    /// Of all its runs since the daemon started.
    pub totals: Totals,
    #[serde(skip)]
    pub by_mode: TotalsByMode,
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
    /// As in `graphfeed history`.
    #[serde(default)]
    pub id: String,
    pub uid: u32,
    /// None until its graphs are open.
    pub mode: Option<Mode>,
    pub world_size: u32,
    /// Of each rank. A daemon that does not say has one.
    pub replicas: Option<u32>,
    /// The furthest step that a rank has asked for.
    pub step: Option<u64>,
    /// None until a batch has been asked for.
    pub bottleneck: Option<Bottleneck>,
    pub verdict: String,
    /// The ranks that are behind the others, or missing.
    #[serde(default)]
    pub awaited_ranks: Vec<u32>,
    /// By source, of the data that it has.
    #[serde(default)]
    pub versions: BTreeMap<String, String>,
    /// For the sources whose tables have changed since, the version that they have now.
    #[serde(default)]
    pub newer_versions: BTreeMap<String, String>,
    /// Each batch that was sent, as a share of its step.
    #[serde(skip)]
    pub steps_sent: f64,
    /// Why the stream's latest edit is not in force in this run.
    pub edit: Option<String>,
    /// Whether its weights come from `set_weights`.
    #[serde(default)]
    pub steered: bool,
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
    /// None if it has no limit.
    pub passes_left: Option<f64>,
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
