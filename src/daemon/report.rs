//! Fills in the status report.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use parking_lot::Mutex;

use super::graphs::Graphs;
use super::runs::RunRegistry;
use super::streams::{Stream, Streams};
use crate::monitor::logging::LogHandle;
use crate::monitor::status::{Condition, HdfsStatus, SharedMemory, Status, StreamStatus};
use crate::run::{MemoryPool, run_status};
use crate::storage::Storage;

/// It only reads these.
pub struct Reporter {
    pub streams: Arc<Streams>,
    pub runs: Arc<RunRegistry>,
    pub graphs: Arc<Graphs>,
    pub storage: Storage,
    pub pool: Arc<Mutex<MemoryPool>>,
    pub log: LogHandle,
    pub connection_count: Arc<AtomicUsize>,
    pub worker_count: usize,
    pub started: Instant,
}

impl Reporter {
    /// `viewer` is the user who asks. Only root and the daemon's own user see other users' runs.
    pub fn status(&self, viewer: Option<u32>) -> Status {
        let viewer = viewer.filter(|&uid| uid != 0 && uid != rustix::process::geteuid().as_raw());
        let mut streams: BTreeMap<_, _> =
            self.streams.all().iter().map(|stream| (stream.name.clone(), self.of_stream(stream))).collect();
        let mut slots = 0;
        for run in self.runs.all() {
            let status = run_status(&run.machine(), Instant::now());
            slots += status.ranks.iter().map(|rank| rank.slots).sum::<usize>();
            if viewer.is_none_or(|uid| uid == run.key.uid) {
                let name = &run.key.stream;
                let unlisted = || StreamStatus { name: name.clone(), ..Default::default() };
                let stream = streams.entry(name.clone()).or_insert_with(unlisted);
                stream.totals.add(&status.totals);
                stream.runs.push(status);
            }
        }
        streams.retain(|_, stream| stream.state != Condition::Deleted || !stream.runs.is_empty());
        for (name, totals) in self.runs.ended_totals().into_iter().filter(|_| viewer.is_none()) {
            streams.entry(name).and_modify(|stream| stream.totals.add(&totals));
        }
        let shared_memory = {
            let pool = self.pool.lock();
            SharedMemory { limit_bytes: pool.limit_bytes, used_bytes: pool.charged_bytes, slots }
        };
        let hdfs = self.storage.hdfs_counters();
        Status {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            pid: std::process::id(),
            uptime_seconds: self.started.elapsed().as_secs(),
            threads: self.worker_count,
            connections: self.connection_count.load(Relaxed),
            shared_memory,
            hdfs: HdfsStatus { reads: hdfs.reads, read_bytes: hdfs.read_bytes, errors: hdfs.errors },
            compiling: self.graphs.activity(),
            error: self.streams.listing_error(),
            streams: streams.into_values().collect(),
            dropped_log_lines: self.log.dropped_lines(),
        }
    }

    /// One line for `systemctl status`.
    pub fn summary(&self) -> String {
        let (mut serving, mut refused) = (0, 0);
        for stream in self.streams.all() {
            let state = stream.state();
            let needs_overrides = self.runs.need_overrides(&stream.name, &state);
            serving += usize::from(!state.deleted && (state.good.is_some() || needs_overrides));
            refused += usize::from(state.error.is_some() && !needs_overrides);
        }
        let (runs, compiling) = (self.runs.all().len(), self.graphs.activity().len());
        format!("streams: {serving}, refused files: {refused}, runs: {runs}, graphs opening: {compiling}")
    }

    fn of_stream(&self, stream: &Stream) -> StreamStatus {
        let state = stream.state();
        let mut last_error = state.error.as_ref().map(|error| error.message.clone());
        let needs_overrides = last_error.take_if(|_| self.runs.need_overrides(&stream.name, &state));
        let first_weights = state.good.as_ref().map(|good| good.recipe.config().schedule.weights_at(0));
        let shown = match needs_overrides {
            Some(_) => self.runs.of_stream(&stream.name).first().and_then(|run| run.machine().newest().cloned()),
            None => state.good,
        };
        let sources = || shown.iter().flat_map(|version| &version.recipe.config().sources);
        StreamStatus {
            name: stream.name.clone(),
            state: match last_error {
                _ if stream.is_loading() => Condition::Loading,
                _ if state.deleted => Condition::Deleted,
                None => Condition::Ready,
                Some(_) => Condition::Broken,
            },
            file: shown.as_ref().map(|version| version.text.file.to_string()),
            sources: sources().map(|source| source.name.clone()).collect(),
            last_error,
            needs_overrides,
            degraded: sources()
                .filter_map(|source| Some((source.name.clone(), self.graphs.degraded(&source.location)?)))
                .collect(),
            reloads_applied: state.reloads_applied,
            reloads_refused: state.reloads_refused,
            first_weights: Some(first_weights.unwrap_or_default()),
            ..Default::default()
        }
    }
}
