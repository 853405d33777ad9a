//! What the daemon does by the clock.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::runs::meter::Totals;
use super::status::{self, RunStatus};
use super::workers::Share;
use super::{Daemon, blocking, events, heap, systemd};

const TICK: Duration = Duration::from_secs(1);
const TRIM_INTERVAL: Duration = Duration::from_secs(10);

pub fn start(daemon: &Arc<Daemon>) {
    systemd::ready(&summary(daemon));
    tokio::spawn(tick(daemon.clone()));
    tokio::spawn(trim_heap());
    if let Some(interval) = systemd::watchdog_interval() {
        tokio::spawn(feed_watchdog(daemon.clone(), interval));
    }
}

async fn tick(daemon: Arc<Daemon>) {
    let (mut told, mut reported_at) = (summary(&daemon), Instant::now());
    let mut reported = HashMap::new();
    loop {
        let report_interval = daemon.settings().report_interval;
        sleep(TICK.min(report_interval)).await;
        daemon.runs.sweep(&daemon);
        let summary = summary(&daemon);
        if summary != told {
            systemd::status(&summary);
            told = summary;
        }
        if reported_at.elapsed() >= report_interval {
            reported = report_mixes(&daemon, &reported, reported_at.elapsed());
            reported_at = Instant::now();
        }
    }
}

async fn trim_heap() {
    loop {
        sleep(TRIM_INTERVAL).await;
        blocking(heap::release_free_pages).await.ok();
    }
}

/// Each ping has been through the workers' queue, so it stops when they do.
async fn feed_watchdog(daemon: Arc<Daemon>, interval: Duration) {
    let share = Share::new();
    while daemon.workers.run(&share, |_| ()).await.is_ok() {
        systemd::watchdog_ping();
        sleep(interval).await;
    }
}

/// One line for `systemctl status`.
pub fn summary(daemon: &Daemon) -> String {
    let (mut serving, mut refused) = (0, 0);
    for stream in daemon.streams.all() {
        let state = stream.state();
        let needs_overrides = state.needs_overrides(&daemon.runs.of_stream(&stream.name));
        serving += usize::from(!state.deleted && (state.good.is_some() || needs_overrides));
        refused += usize::from(state.error.is_some() && !needs_overrides);
    }
    let (runs, compiling) = (daemon.runs.snapshot().0.len(), daemon.graphs.activity().len());
    format!("streams: {serving}, refused files: {refused}, runs: {runs}, graphs opening: {compiling}")
}

type Reported = HashMap<(String, u32, String), Totals>;

/// Logs the mix of each run that has moved since the last report.
fn report_mixes(daemon: &Daemon, before: &Reported, elapsed: Duration) -> Reported {
    let mut now = Reported::new();
    for stream in status::report(daemon, None).streams {
        for run in stream.runs {
            let key = (stream.name.clone(), run.uid, run.name.clone());
            // More than now means that an earlier run had the same name.
            let before =
                before.get(&key).filter(|before| before.batches <= run.totals.batches).cloned().unwrap_or_default();
            if run.totals.batches > before.batches {
                report_mix(&stream.name, &run, &before, elapsed);
            }
            now.insert(key, run.totals);
        }
    }
    now
}

fn report_mix(stream: &str, run: &RunStatus, before: &Totals, elapsed: Duration) {
    let mut recent = run.totals.clone();
    for (name, source) in &mut recent.sources {
        let before = before.sources.get(name).copied().unwrap_or_default();
        (source.wanted_seeds, source.seeds) =
            (source.wanted_seeds - before.wanted_seeds, source.seeds - before.seeds.min(source.seeds));
    }
    let shares = run.mix.iter().map(|source| {
        let (wanted, delivered) = recent.shares(&source.name);
        (source.name.clone(), serde_json::json!({"wanted": wanted, "delivered": delivered, "passes": source.passes}))
    });
    let per_second = |now: u64, before: u64| now.saturating_sub(before) as f64 / elapsed.as_secs_f64();
    let rates = (per_second(run.totals.batches, before.batches), per_second(run.totals.bytes, before.bytes));
    events::mix_report(stream, run, &shares.collect(), rates.0, rates.1);
}
