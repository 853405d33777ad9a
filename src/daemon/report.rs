//! Fills in the status report.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use parking_lot::Mutex;

use super::blocking::blocking;
use super::graphs::Graphs;
use super::history::Question;
use super::runs::{LiveRun, RunRegistry};
use super::streams::{Stream, Streams};
use crate::channel::Refusal;
use crate::mix::{MixSource, Mode};
use crate::monitor::history::HistoryReport;
use crate::monitor::logging::LogHandle;
use crate::monitor::status::{Condition, HdfsStatus, SharedMemory, Status, StreamStatus};
use crate::run::{MemoryPool, VersionOutline, run_status};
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

/// Only root and the daemon's own user see other users' runs.
pub fn is_privileged(uid: u32) -> bool {
    uid == 0 || uid == rustix::process::geteuid().as_raw()
}

impl Reporter {
    pub async fn history(&self, viewer: u32, run: Option<String>, step: Option<u64>) -> Result<HistoryReport, Refusal> {
        self.runs.note_progress();
        let question = Question { run, step, owner: Some(viewer).filter(|&uid| !is_privileged(uid)) };
        let archive = self.runs.archive.clone();
        blocking(move || archive.answer(&question)).await
    }

    /// `viewer` is the user who asks.
    pub fn status(&self, viewer: Option<u32>) -> Status {
        let viewer = viewer.filter(|&uid| !is_privileged(uid));
        let mut streams: BTreeMap<_, _> =
            self.streams.all().iter().map(|stream| (stream.name.clone(), self.of_stream(stream))).collect();
        let mut slots = 0;
        for run in self.runs.all() {
            let mut status = run_status(&run.machine(), run.chronicle.id.clone(), Instant::now());
            status.newer_versions = self.newer_versions(&run);
            slots += status.ranks.iter().map(|rank| rank.slots).sum::<usize>();
            if viewer.is_none_or(|uid| uid == run.key.uid) {
                let name = &run.key.stream;
                let unlisted = || StreamStatus { name: name.clone(), ..Default::default() };
                let stream = streams.entry(name.clone()).or_insert_with(unlisted);
                stream.by_mode.add(status.mode, &status.totals);
                stream.runs.push(status);
            }
        }
        streams.retain(|_, stream| stream.state != Condition::Deleted || !stream.runs.is_empty());
        for (name, totals) in self.runs.ended_totals().into_iter().filter(|_| viewer.is_none()) {
            streams.entry(name).and_modify(|stream| {
                stream.by_mode.add(Some(Mode::Train), &totals.train);
                stream.by_mode.add(Some(Mode::Eval), &totals.eval);
            });
        }
        for StreamStatus { totals, by_mode, .. } in streams.values_mut() {
            [&by_mode.train, &by_mode.eval].into_iter().for_each(|part| totals.add(part));
        }
        let shared_memory = {
            let pool = self.pool.lock();
            SharedMemory { limit_bytes: pool.limit_bytes, used_bytes: pool.charged_bytes, slots }
        };
        let (hdfs, s3) = (self.storage.hdfs_counters(), self.storage.s3_counters());
        Status {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            pid: std::process::id(),
            uptime_seconds: self.started.elapsed().as_secs(),
            threads: self.worker_count,
            connections: self.connection_count.load(Relaxed),
            shared_memory,
            hdfs: HdfsStatus { reads: hdfs.reads, read_bytes: hdfs.read_bytes, errors: hdfs.errors },
            s3_requests: s3.requests,
            s3_errors: s3.errors,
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
            refused += usize::from(state.refusal().is_some() && !needs_overrides);
        }
        let (runs, compiling) = (self.runs.all().len(), self.graphs.activity().len());
        format!("streams: {serving}, refused files: {refused}, runs: {runs}, graphs opening: {compiling}")
    }

    fn newer_versions(&self, run: &LiveRun) -> BTreeMap<String, String> {
        let outline = run.machine().timeline().newest().map(|version| version.outline.clone());
        let Some((outline, stream)) = outline.zip(self.streams.get(&run.key.stream)) else { return BTreeMap::new() };
        let state = stream.state();
        let sources = outline.config.sources.iter().zip(&outline.mixer().sources);
        let newer = sources.filter_map(|(source, MixSource { data, .. })| {
            let newest = state.newest_version_of(source).filter(|newest| *newest != data.version)?;
            Some((source.name.clone(), format!("{newest:016x}")))
        });
        newer.collect()
    }

    fn of_stream(&self, stream: &Stream) -> StreamStatus {
        let state = stream.state();
        let mut last_error = state.refusal().map(|error| error.message.clone());
        let needs_overrides = last_error.take_if(|_| self.runs.need_overrides(&stream.name, &state));
        let first_weights = state.good.as_ref().map(|good| good.recipe.mixer().schedule.weights_at(0));
        let shown = match needs_overrides {
            Some(_) => self.runs.of_stream(&stream.name).first().and_then(|run| run.machine().newest().cloned()),
            None => state.good.clone(),
        };
        let sources = || shown.iter().flat_map(|version| &version.recipe.config().sources);
        StreamStatus {
            name: stream.name.clone(),
            state: match last_error {
                _ if stream.is_loading() || state.is_refreshing => Condition::Loading,
                _ if state.deleted => Condition::Deleted,
                None => Condition::Ready,
                Some(_) => Condition::Broken,
            },
            file: shown.as_ref().map(|version| version.text.file.to_string()),
            sources: sources().map(|source| source.name.clone()).collect(),
            versions: sources()
                .filter_map(|source| Some((source.name.clone(), format!("{:016x}", state.newest_version_of(source)?))))
                .collect(),
            last_error,
            needs_overrides,
            degraded: sources()
                .filter_map(|source| Some((source.name.clone(), self.graphs.degraded(source)?)))
                .collect(),
            reloads_applied: state.reloads_applied,
            reloads_refused: state.reloads_refused,
            first_weights: Some(first_weights.unwrap_or_default()),
            ..Default::default()
        }
    }
}
