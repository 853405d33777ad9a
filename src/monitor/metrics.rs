//! Prometheus metrics. Each scrape reads the daemon's status afresh, so batches pay nothing for them.

use std::collections::BTreeSet;
use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, prometheus_text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use super::status::{Status, StreamStatus};
use super::{Totals, TotalsByMode};
use crate::mix::Mode;

pub fn text(status: &Status) -> String {
    let (mut registry, mut text) = (Registry::with_prefix("graphfeed"), String::new());
    registry.register_collector(Box::new(measure(status)));
    prometheus_text::encode(&mut text, &registry).expect("writing to a string cannot fail");
    text
}

fn measure(status: &Status) -> Scrape {
    let (memory, hdfs) = (&status.shared_memory, &status.hdfs);
    let mut scrape = Scrape::default();
    for (kind, name, help, value) in [
        (Gauge, "threads", "Threads that make batches", status.threads as u64),
        (Gauge, "connections", "Open connections to the socket", status.connections as u64),
        (Gauge, "slots", "Shared-memory slots", memory.slots as u64),
        (Gauge, "shared_memory_bytes", "Memory in slots or reserved for them", memory.used_bytes),
        (Gauge, "shared_memory_limit_bytes", "The limit on that memory", memory.limit_bytes),
        (Gauge, "graphs_opening", "Graphs being compiled or opened", status.compiling.len() as u64),
        (Counter, "hdfs_reads", "Reads from HDFS", hdfs.reads),
        (Counter, "hdfs_read_bytes", "Bytes read from HDFS", hdfs.read_bytes),
        (Counter, "hdfs_errors", "HDFS calls that failed", hdfs.errors),
        (Counter, "s3_requests", "Requests to S3", status.s3_requests),
        (Counter, "s3_errors", "Those that were throttled, cut short or not answered", status.s3_errors),
        (Counter, "log_lines_dropped", "Log lines lost to a slow reader", status.dropped_log_lines),
    ] {
        scrape.add(kind, name, help, &[], value as f64);
    }
    for stream in &status.streams {
        // A client may ask for any name, and only those of files may become labels.
        let Some(first_weights) = &stream.first_weights else { continue };
        measure_stream(&mut scrape, stream);
        measure_sources(&mut scrape, stream, first_weights);
    }
    scrape
}

fn measure_stream(scrape: &mut Scrape, stream: &StreamStatus) {
    let (label, totals) = (("stream", stream.name.as_str()), &stream.totals);
    let TotalsByMode { train, eval } = &stream.by_mode;
    let ranks = || stream.runs.iter().flat_map(|run| &run.ranks);
    let waiting = ranks().filter(|rank| rank.waiting_for.is_some()).count();
    let steered = stream.runs.iter().filter(|run| run.steered).count();
    for (kind, name, help, value) in [
        (Counter, "batches", "Batches sent to training runs", train.batches),
        (Counter, "batch_bytes", "Bytes in those batches", train.bytes),
        (Counter, "eval_batches", "Batches sent to eval runs", eval.batches),
        (Counter, "eval_batch_bytes", "Bytes in those batches", eval.bytes),
        (Gauge, "runs", "Live runs", stream.runs.len() as u64),
        (Gauge, "runs_steered", "Live runs whose weights come from set_weights", steered as u64),
        (Gauge, "trainers", "Connected ranks", ranks().count() as u64),
        (Gauge, "trainers_waiting", "Ranks that are waiting for the daemon now", waiting as u64),
        (Gauge, "stream_refused", "1 while the stream's file or data is refused", stream.last_error.is_some().into()),
    ] {
        scrape.add(kind, name, help, &[label], value as f64);
    }
    for (outcome, count) in [("applied", stream.reloads_applied), ("refused", stream.reloads_refused)] {
        scrape.add(Counter, "reloads", "Edits of the stream's file", &[label, ("outcome", outcome)], count as f64);
    }
    for (cause, seconds) in totals.wait_seconds.by_cause() {
        // When a run ends the sum's order changes, and a counter that fell in its last bit would count as reset.
        let seconds = (seconds * 1e6).round() / 1e6;
        scrape.add(Counter, "wait_seconds", "Time that trainers waited", &[label, ("cause", cause)], seconds);
    }
}

/// Only for sources that the file or a live run has now, so that edits cannot pile labels up.
fn measure_sources(scrape: &mut Scrape, stream: &StreamStatus, first_weights: &[f64]) {
    let training = || stream.runs.iter().filter(|run| run.mode == Some(Mode::Train) && !run.mix.is_empty());
    let run_count = training().count();
    let in_runs = stream.runs.iter().flat_map(|run| &run.mix).map(|source| &source.name);
    let names: BTreeSet<_> = stream.sources.iter().chain(in_runs).collect();
    for name in names {
        let in_training = || training().flat_map(|run| &run.mix).filter(|source| source.name == *name);
        let weight = if run_count == 0 {
            stream.sources.iter().zip(first_weights).find(|(source, _)| *source == name).map_or(0.0, |found| *found.1)
        } else {
            in_training().fold(0.0, |sum, source| sum + source.weight) / run_count as f64
        };
        let seeds = |totals: &Totals| totals.sources.get(name).map_or(0, |source| source.seeds) as f64;
        let labels = [("stream", stream.name.as_str()), ("source", name)];
        scrape.add(Counter, "source_seeds", "Seeds sent to training runs", &labels, seeds(&stream.by_mode.train));
        scrape.add(Counter, "eval_source_seeds", "Seeds sent to eval runs", &labels, seeds(&stream.by_mode.eval));
        scrape.add(Gauge, "source_weight", "Mean weight over live training runs, else that of step 0", &labels, weight);
        if let Some(passes) = in_training().filter_map(|source| source.passes_left).min_by(f64::total_cmp) {
            scrape.add(Gauge, "source_passes_left", "The fewest that a live training run has left", &labels, passes);
        }
        let degraded = stream.degraded.contains_key(name).into();
        scrape.add(Gauge, "source_degraded", "1 while served from the cache unchecked", &labels, degraded);
    }
}

#[derive(Debug, Default)]
struct Scrape(Vec<Family>);

#[derive(Debug)]
struct Family {
    kind: MetricType,
    name: &'static str,
    help: &'static str,
    series: Vec<(Vec<(&'static str, String)>, f64)>,
}

impl Scrape {
    fn add(
        &mut self,
        kind: MetricType,
        name: &'static str,
        help: &'static str,
        labels: &[(&'static str, &str)],
        value: f64,
    ) {
        let series = (labels.iter().map(|&(key, text)| (key, text.to_owned())).collect(), value);
        match self.0.iter_mut().find(|family| family.name == name) {
            Some(family) => family.series.push(series),
            None => self.0.push(Family { kind, name, help, series: vec![series] }),
        }
    }
}

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for family in &self.0 {
            let mut encoder = encoder.encode_descriptor(family.name, family.help, None, family.kind)?;
            for (labels, value) in &family.series {
                let encoder = encoder.encode_family(labels)?;
                match family.kind {
                    Counter => ConstCounter::new(*value).encode(encoder)?,
                    _ => ConstGauge::new(*value).encode(encoder)?,
                }
            }
        }
        Ok(())
    }
}
