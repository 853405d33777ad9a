//! What the daemon does by the clock.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;
use tokio::time::sleep;

use super::blocking::blocking;
use super::report::Reporter;
use super::runs::RunRegistry;
use super::settings::LiveSettings;
use super::systemd;
use super::workers::{WorkerTime, Workers};
use crate::monitor::status::{RunStatus, SourceStatus, Status};
use crate::monitor::{Totals, events};
use crate::work::heap;

const TICK: Duration = Duration::from_secs(1);
const TRIM_INTERVAL: Duration = Duration::from_secs(10);

pub fn start(runs: Arc<RunRegistry>, workers: Arc<Workers>, reporter: Arc<Reporter>, settings: LiveSettings) {
    systemd::ready(&reporter.summary());
    tokio::spawn(runs.archive.clone().keep_written());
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

/// By run id: its totals, and the steps that it has been sent.
type Reported = HashMap<String, (Totals, f64)>;

/// Logs the mix of each run that has moved since the last report.
fn report_mixes(status: Status, before: &Reported, elapsed: Duration) -> Reported {
    let mut now = Reported::new();
    for stream in status.streams {
        for run in stream.runs {
            let (totals, steps_sent) = before.get(&run.id).cloned().unwrap_or_default();
            if run.totals.batches > totals.batches {
                report_mix(&stream.name, &run, &totals, run.steps_sent - steps_sent, elapsed);
            }
            now.insert(run.id, (run.totals, run.steps_sent));
        }
    }
    now
}

fn report_mix(stream: &str, run: &RunStatus, before: &Totals, steps: f64, elapsed: Duration) {
    let mut recent = run.totals.clone();
    for (name, source) in &mut recent.sources {
        let before = before.sources.get(name).copied().unwrap_or_default();
        (source.wanted_seeds, source.seeds) =
            (source.wanted_seeds - before.wanted_seeds, source.seeds - before.seeds.min(source.seeds));
    }
    let shares = run.mix.iter().map(|source| {
        let (wanted, delivered) = recent.shares(&source.name);
        let SourceStatus { name, passes, passes_left, .. } = source;
        (name.clone(), json!({"wanted": wanted, "delivered": delivered, "passes": passes, "passes_left": passes_left}))
    });
    let [steps_per_second, bytes_per_second] =
        [steps, run.totals.bytes.saturating_sub(before.bytes) as f64].map(|count| count / elapsed.as_secs_f64());
    events::mix_report(stream, run, &shares.collect(), steps_per_second, bytes_per_second);
}
