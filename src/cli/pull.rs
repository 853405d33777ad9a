//! `graphfeed pull`.

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use serde_json::{Map, json};

use super::outcome::Outcome;
use crate::client::Loader;
use crate::frame::Batch;
use crate::text::printable;

/// Takes batches as a trainer would, and prints what came and how fast
#[derive(clap::Args)]
#[command(after_help = "Examples:
  graphfeed pull citations --steps 5
  graphfeed pull citations --steps 1000 --quiet
  graphfeed pull citations --steps 5 --run trial --rank 1 --world-size 4 --json")]
pub struct Args {
    /// The stream's name: its file's name without .yaml
    stream: String,
    /// Stops after this many batches, or at the stream's end
    #[arg(long, value_name = "N", default_value_t = 10)]
    steps: u64,
    /// The daemon's socket [default: $GRAPHFEED_SOCKET, else the user's or the system's]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Joins this run [default: one of its own]
    #[arg(long, value_name = "NAME")]
    run: Option<String>,
    #[arg(long, value_name = "N", default_value_t = 0)]
    rank: u32,
    #[arg(long, value_name = "N", default_value_t = 1)]
    world_size: u32,
    /// How long the daemon may be silent or away
    #[arg(long, value_name = "TIME", default_value = "2min", value_parser = humantime::parse_duration)]
    timeout: Duration,
    /// Prints a line of JSON for each batch, and no summary
    #[arg(long)]
    json: bool,
    /// Prints only the summary
    #[arg(long, conflicts_with = "json")]
    quiet: bool,
}

pub fn run(args: Args) -> Outcome {
    // The client passes on the daemon's warnings as tracing events.
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr).without_time().with_target(false).with_ansi(false);
    log.log_internal_errors(false).init();
    let run = args.run.unwrap_or_else(|| format!("pull-{}", std::process::id()));
    let mut options = Loader::options(args.stream).run(run, args.rank, args.world_size).timeout(args.timeout);
    if let Some(socket) = args.socket {
        options = options.socket(socket);
    }
    let mut loader = options.connect()?;
    let mut out = stdout().lock();
    let (started, mut batches, mut bytes) = (Instant::now(), 0, 0);
    while batches < args.steps
        && let Some(batch) = loader.next_batch()?
    {
        (batches, bytes) = (batches + 1, bytes + batch.frame().len() as u64);
        if args.json {
            writeln!(out, "{}", as_json(&batch))?;
        } else if !args.quiet {
            writeln!(out, "{}", printable(&as_text(&batch)))?;
        }
    }
    if !args.json {
        let seconds = started.elapsed().as_secs_f64();
        let (rate, byte_rate) = (batches as f64 / seconds, ByteSize((bytes as f64 / seconds) as u64));
        writeln!(out, "{batches} batches in {seconds:.2} s: {rate:.1} batches/s, {byte_rate}/s")?;
    }
    Ok(ExitCode::SUCCESS)
}

fn edge_count(batch: &Batch) -> usize {
    batch.hops().iter().map(|hop| hop.indices.len()).sum()
}

fn as_text(batch: &Batch) -> String {
    let counts: Vec<_> =
        batch.sources().iter().zip(batch.counts()).map(|(name, count)| format!("{name} {count}")).collect();
    let (nodes, edges, bytes) = (batch.node_ids().len(), edge_count(batch), ByteSize(batch.frame().len() as u64));
    format!("step {}: seeds {}; {nodes} nodes, {edges} edges, {bytes}", batch.step(), counts.join(", "))
}

fn as_json(batch: &Batch) -> serde_json::Value {
    let counts: Map<_, _> =
        batch.sources().iter().cloned().zip(batch.counts().iter().map(|count| json!(count))).collect();
    let (nodes, edges, bytes) = (batch.node_ids().len(), edge_count(batch), batch.frame().len());
    let checksum = format!("{:016x}", xxhash_rust::xxh3::xxh3_64(batch.frame()));
    json!({"step": batch.step(), "counts": counts, "nodes": nodes, "edges": edges, "bytes": bytes, "checksum": checksum})
}
