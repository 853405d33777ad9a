//! What the daemon does by the clock.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::blocking::blocking;
use super::report::Reporter;
use super::runs::RunRegistry;
use super::settings::LiveSettings;
use super::workers::{WorkerTime, Workers};
use super::{heap, systemd};
use crate::monitor::status::{RunStatus, Status};
use crate::monitor::{Totals, events};

const TICK: Duration = Duration::from_secs(1);
const TRIM_INTERVAL: Duration = Duration::from_secs(10);

pub fn start(runs: Arc<RunRegistry>, workers: Arc<Workers>, reporter: Arc<Reporter>, settings: LiveSettings) {
    systemd::ready(&reporter.summary());
    tokio::spawn(tick(runs, reporter, settings));
    tokio::spawn(trim_heap());
    if let Some(interval) = systemd::watchdog_interval() {
        tokio::spawn(feed_watchdog(workers, interval));
    }
}

async fn tick(runs: Arc<RunRegistry>, reporter: Arc<Reporter>, settings: LiveSettings) {
    let (mut told, mut reported_at) = (reporter.summary(), Instant::now());
    let mut reported = HashMap::new();
    loop {
        let has_absent = runs.all().iter().any(|run| run.machine().timeline().absent_seats().next().is_some());
        reporter.pool.lock().has_absent_loaders = has_absent;
        let report_interval = settings.borrow().report_interval;
        sleep(TICK.min(report_interval)).await;
        runs.sweep();
        let summary = reporter.summary();
        if summary != told {
            systemd::status(&summary);
            told = summary;
        }
        if reported_at.elapsed() >= report_interval {
            reported = report_mixes(reporter.status(None), &reported, reported_at.elapsed());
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
async fn feed_watchdog(workers: Arc<Workers>, interval: Duration) {
    let time = WorkerTime::new();
    while workers.run(&time, |_| ()).await.is_ok() {
        systemd::watchdog_ping();
        sleep(interval).await;
    }
}

type Reported = HashMap<(String, u32, String), Totals>;

/// Logs the mix of each run that has moved since the last report.
fn report_mixes(status: Status, before: &Reported, elapsed: Duration) -> Reported {
    let mut now = Reported::new();
    for stream in status.streams {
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
