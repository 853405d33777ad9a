//! A snapshot of the daemon, for `graphfeed status`, `mix_report` and the metrics.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::Daemon;
use super::runs::Run;
use super::runs::meter::{Meter, RankMeter};
pub use super::runs::meter::{Totals, Waits};
use super::streams::Stream;

/// A rank that waits for more of its time than this is held back by the loader.
const BOTTLENECK_SHARE: f64 = 0.1;

#[derive(Deserialize, Serialize)]
pub struct Status {
    pub version: String,
    pub pid: u32,
    pub uptime_seconds: u64,
    pub threads: usize,
    pub connections: usize,
    pub shared_memory: SharedMemory,
    pub hdfs: Hdfs,
    /// The graphs that are being compiled or opened, with their progress.
    pub compiling: BTreeMap<String, String>,
    /// Why the streams' folder cannot be read.
    pub error: Option<String>,
    pub streams: Vec<StreamStatus>,
}

#[derive(Deserialize, Serialize)]
pub struct SharedMemory {
    pub limit_bytes: u64,
    /// In slots, or reserved for them.
    pub used_bytes: u64,
    pub slots: usize,
}

#[derive(Deserialize, Serialize)]
pub struct Hdfs {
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

/// `viewer` is the user who asks. Only root and the daemon's own user see other users' runs.
pub(super) fn report(daemon: &Daemon, viewer: Option<u32>) -> Status {
    let viewer = viewer.filter(|&uid| uid != 0 && uid != rustix::process::geteuid().as_raw());
    let (runs, ended) = daemon.runs.snapshot();
    let mut streams: BTreeMap<_, _> =
        daemon.streams.all().iter().map(|stream| (stream.name.clone(), of_stream(daemon, stream))).collect();
    let mut slots = 0;
    for run in runs {
        let status = of_run(&run);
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
    for (name, totals) in ended.iter().filter(|_| viewer.is_none()) {
        streams.entry(name.clone()).and_modify(|stream| stream.totals.add(totals));
    }
    let (usage, hdfs) = (daemon.budget.usage(), daemon.storage.hdfs_counters());
    Status {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        pid: std::process::id(),
        uptime_seconds: daemon.started.elapsed().as_secs(),
        threads: daemon.threads,
        connections: daemon.connections.load(Relaxed),
        shared_memory: SharedMemory { limit_bytes: usage.limit_bytes, used_bytes: usage.charged_bytes, slots },
        hdfs: Hdfs { reads: hdfs.reads, read_bytes: hdfs.read_bytes, errors: hdfs.errors },
        compiling: daemon.graphs.activity(),
        error: daemon.streams.listing_error(),
        streams: streams.into_values().collect(),
    }
}

fn of_stream(daemon: &Daemon, stream: &Stream) -> StreamStatus {
    let state = stream.state();
    let runs = daemon.runs.of_stream(&stream.name);
    let mut last_error = state.error.as_ref().map(|error| error.message.clone());
    let needs_overrides = last_error.take_if(|_| state.needs_overrides(&runs));
    let shown = if needs_overrides.is_some() { runs[0].newest().ok() } else { state.good };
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
            .filter_map(|source| Some((source.name.clone(), daemon.graphs.degraded(&source.location)?)))
            .collect(),
        reloads_applied: state.reloads_applied,
        reloads_refused: state.reloads_refused,
        ..Default::default()
    }
}

fn of_run(run: &Run) -> RunStatus {
    let state = run.state.lock();
    let (meter, now) = (&state.meter, Instant::now());
    let ranks: Vec<_> = meter.ranks.iter().map(|(&seat, rank)| of_rank(run.shape.rank_of(seat), rank, now)).collect();
    let absent: BTreeSet<_> = state.timeline.absent_seats().map(|(seat, _)| run.shape.rank_of(seat)).collect();
    let slowest = ranks.iter().zip(meter.ranks.values()).max_by(|a, b| a.0.waiting_share.total_cmp(&b.0.waiting_share));
    let (bottleneck, verdict) = match slowest {
        Some((rank, meter)) => judge(rank, meter),
        None if absent.is_empty() => (None, "its trainers have vanished".to_owned()),
        None => (None, format!("waiting for ranks {absent:?} to come back after the daemon's restart")),
    };
    RunStatus {
        name: run.key.name.clone(),
        uid: run.key.uid,
        world_size: run.shape.world_size,
        replicas: Some(run.shape.replicas),
        step: ranks.iter().filter_map(|rank| rank.step).max(),
        bottleneck,
        verdict,
        edit: run.edit_not_taken(&state),
        mix: mix(meter),
        totals: meter.totals.clone(),
        ranks,
    }
}

fn of_rank(number: u32, rank: &RankMeter, now: Instant) -> RankStatus {
    let recent = rank.recent.as_of(now);
    let waited_seconds = recent.waits.total() + rank.waiting.map_or(0.0, |(_, since)| (now - since).as_secs_f64());
    let seconds = recent.seconds.max(1e-3);
    RankStatus {
        rank: number,
        pid: rank.pid,
        step: rank.step,
        slots: rank.slots,
        slot_bytes: rank.slot_bytes,
        waiting_for: rank.waiting.map(|(what, _)| what.to_owned()),
        batches_per_second: recent.batches / seconds,
        waiting_share: (waited_seconds / seconds).min(1.0),
    }
}

fn judge(rank: &RankStatus, meter: &RankMeter) -> (Option<Bottleneck>, String) {
    let percent = rank.waiting_share * 100.0;
    match (rank.step, &rank.waiting_for) {
        (None, Some(what)) => (Some(Bottleneck::Loader), format!("rank {} is waiting for {what}", rank.rank)),
        (None, None) => (None, "no batch has been asked for yet".to_owned()),
        _ if rank.waiting_share <= BOTTLENECK_SHARE => (
            Some(Bottleneck::Trainer),
            format!("the trainer is the bottleneck: it waits for batches {percent:.0}% of its time"),
        ),
        _ => {
            let Waits { sampling, gathering, slot_shortage, .. } = meter.recent.waits;
            let advice = if slot_shortage > sampling.max(gathering) {
                "free slots; keep fewer batches or raise `shared_memory_limit`"
            } else if gathering > sampling {
                "gathering; try more `threads`, `feature_dtype: float16` or resident features"
            } else {
                "sampling; try more `threads` or smaller `fanouts`"
            };
            let verdict = format!(
                "the loader is the bottleneck: the trainer waits {percent:.0}% of its time, mostly for {advice}"
            );
            (Some(Bottleneck::Loader), verdict)
        }
    }
}

fn mix(meter: &Meter) -> Vec<SourceStatus> {
    let Some(work) = &meter.latest else { return Vec::new() };
    let sources = work.version.recipe.mixer().sources.iter().zip(&work.mix.weights);
    let describe = |(source, &weight): (&crate::mix::MixSource, &f64)| {
        let (wanted, delivered) = meter.totals.shares(&source.name);
        let passes = work.state_after.position(&source.name).unwrap_or(0) as f64 / source.seed_count.max(1) as f64;
        SourceStatus { name: source.name.clone(), weight, wanted, delivered, passes }
    };
    sources.map(describe).collect()
}
