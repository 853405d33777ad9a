//! Everything that the daemon logs. Event and field names are stable, and listed in docs/operations.md.

use std::fmt::Display;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use serde_json::{Map, Value, json};
use tracing::{error, info, warn};

use super::history::{Move, RunSummary, VersionFacts};
use super::status::RunStatus;
use crate::channel::{Hello, Refusal};
use crate::config::Changes;
use crate::graph::Graph;
use crate::mix::{MixSource, Mixer};
use crate::storage::Location;

pub fn daemon_started(
    socket: &Path,
    streams: &Location,
    threads: usize,
    shared_memory_limit_bytes: u64,
    metrics: Option<SocketAddr>,
) {
    let (version, socket) = (env!("CARGO_PKG_VERSION"), socket.display());
    let metrics = metrics.map(|address| address.to_string());
    info!(event = "daemon_started", version, %socket, %streams, threads, shared_memory_limit_bytes, metrics, "ready");
}

pub fn daemon_stopping(reason: &str) {
    info!(event = "daemon_stopping", reason, "stopping");
}

pub fn config_reloaded(file: &Location, changed: &[String], needs_restart: &[String]) {
    let (changed_json, needs_restart_json) = (json!(changed), json!(needs_restart));
    if needs_restart.is_empty() {
        info!(event = "config_reloaded", %file, %changed_json, %needs_restart_json, "the daemon's file was read again");
    } else {
        let keys = needs_restart.join("`, `");
        warn!(event = "config_reloaded", %file, %changed_json, %needs_restart_json, "restart the daemon to apply `{keys}`");
    }
}

pub fn config_refused(file: &Location, error: &dyn Display) {
    error!(event = "config_refused", %file, %error, "the daemon keeps its settings");
}

pub fn stream_loaded(stream: &str, file: &Location, mixer: &Mixer) {
    let sources_json = json!(mixer.sources.iter().map(|source| &source.name).collect::<Vec<_>>());
    let versions_json = versions(mixer);
    info!(event = "stream_loaded", stream, %file, %sources_json, %versions_json, "ready for trainers");
}

pub fn data_changed(stream: &str, mixer: &Mixer) {
    let versions_json = versions(mixer);
    info!(event = "data_changed", stream, %versions_json, "its tables have changed; new runs get them, and running ones keep theirs");
}

/// `run` is there if the warning comes of that run's overrides or data.
pub fn stream_warning(stream: &str, run: Option<&str>, warning: &str) {
    warn!(event = "stream_warning", stream, run, "{warning}");
}

pub fn stream_removed(stream: &str) {
    info!(event = "stream_removed", stream, "its file is gone; running trainers go on");
}

/// `switches` has each run that took the edit at once, with its first step. `step` is the lowest, or 0 with no run.
pub fn reload_applied(stream: &str, mixer: &Mixer, changes: &Changes, switches: &[(String, u64)]) {
    let changes: Vec<_> = changes.live.iter().chain(&changes.fixed).map(String::as_str).collect();
    let changes = if changes.is_empty() { "no key changed".to_owned() } else { changes.join("; ") };
    let step = switches.iter().map(|(_, step)| *step).min().unwrap_or(0);
    let runs_json: Value = switches.iter().map(|(run, step)| json!({"run": run, "step": step})).collect();
    let versions_json = versions(mixer);
    info!(event = "reload_applied", stream, changes, step, %runs_json, %versions_json, "the edit is in force");
}

pub fn reload_refused(stream: &str, error: &Refusal, retry_after: Option<Duration>) {
    let retry_seconds = retry_after.map(|delay| delay.as_secs());
    error!(event = "reload_refused", stream, retry_seconds, "{error}");
}

pub fn reload_skipped(stream: &str, run: &str, reason: &str) {
    warn!(event = "reload_skipped", stream, run, "the edit does not reach this run: {reason}");
}

pub fn run_switched(stream: &str, run: &str, step: u64) {
    info!(event = "run_switched", stream, run, step, "the run took an edit that was waiting");
}

pub fn run_version(run: &RunSummary, step: u64, facts: &VersionFacts) {
    info!(
        event = "run_version",
        stream = run.stream,
        run = run.name,
        run_id = run.id,
        step,
        file = facts.file,
        digest = facts.digest,
        total_steps = facts.total_steps,
        stopping_strategy_json = %json!(facts.stopping_strategy),
        sources_json = %json!(facts.sources),
        schedule_json = %json!(facts.schedule),
        settings_json = %json!(facts.settings),
        "the run has this version from that step on"
    );
}

pub fn run_moved(run: &RunSummary, Move { cause, rank, from_step, step, seed, .. }: &Move) {
    let (RunSummary { stream, name: run, id: run_id, .. }, cause_json) = (run, json!(cause));
    info!(event = "run_moved", stream, run, run_id, %cause_json, rank, from_step, step, seed, "the run goes on from that step");
}

pub fn run_ended(RunSummary { stream, name: run, id: run_id, next_step, .. }: &RunSummary) {
    info!(event = "run_ended", stream, run, run_id, next_step, "ended");
}

pub fn watch_failed(path: &Location, error: &dyn Display) {
    warn!(event = "watch_failed", %path, "edits may be noticed late: {error}");
}

pub fn graph_compiled(graph: &Graph, elapsed: Duration) {
    let nodes: u64 = graph.node_types.iter().map(|node_type| u64::from(node_type.count)).sum();
    let edges: u64 = graph.edge_types.iter().map(|edge_type| edge_type.count).sum();
    info!(event = "graph_compiled", graph = %graph.location, nodes, edges, seconds = rounded(elapsed.as_secs_f64()), "cached");
}

pub fn source_degraded(graph: &Location, reason: &str) {
    warn!(event = "source_degraded", %graph, "serving {graph} from the cache, unchecked: {reason}");
}

pub fn trainer_joined(hello: &Hello, uid: u32, pid: i32) {
    let Hello { stream, run, rank, world_size, resume: resumed, .. } = hello;
    info!(event = "trainer_joined", stream, run, rank, world_size, uid, pid, resumed, "joined");
}

pub fn trainer_left(stream: &str, run: &str, rank: u32, reason: &str) {
    info!(event = "trainer_left", stream, run, rank, reason, "left");
}

pub fn client_refused(uid: u32, pid: i32, refusal: &Refusal) {
    warn!(event = "client_refused", uid, pid, "{refusal}");
}

pub fn batch_failed(stream: &str, run: &str, rank: u32, step: u64, refusal: &Refusal) {
    error!(event = "batch_failed", stream, run, rank, step, "{refusal}");
}

pub fn mix_report(
    stream: &str,
    run: &RunStatus,
    sources: &Map<String, Value>,
    steps_per_second: f64,
    bytes_per_second: f64,
) {
    info!(
        event = "mix_report",
        stream,
        run = run.name,
        step = run.step,
        steered = run.steered,
        sources_json = %json!(sources),
        versions_json = %json!(run.versions),
        steps_per_second = rounded(steps_per_second),
        batches_per_second = rounded(steps_per_second),
        bytes_per_second = bytes_per_second as u64,
        "{}",
        run.verdict
    );
}

pub fn state_failed(file: &Path, error: &dyn Display) {
    error!(event = "state_failed", file = %file.display(), "a file of the state folder cannot be used: {error}");
}

pub fn accept_failed(error: &dyn Display) {
    error!(event = "accept_failed", "cannot accept a connection: {error}");
}

fn versions(mixer: &Mixer) -> Value {
    let version = |source: &MixSource| (source.name.clone(), format!("{:016x}", source.data.version));
    mixer.sources.iter().map(version).collect()
}

fn rounded(value: f64) -> f64 {
    (value * 100.0).round() / 100.0
}
