//! `graphfeed compile`

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Instant;

use super::graphs::StoreArgs;
use super::outcome::Outcome;
use crate::compile::Opened;
use crate::config::{MAX_FILE_BYTES, StreamConfig};
use crate::graph::GraphOptions;
use crate::storage::Location;

/// Fills the cache ahead of time, so that no trainer waits for a compile.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  graphfeed compile graphs/cora
  graphfeed compile hdfs://cluster/graphs/papers --memory-limit 2GiB --cache-dir /scratch/graphfeed
  graphfeed compile streams/citations.yaml --config /etc/graphfeed/graphfeed.yaml")]
pub struct Args {
    /// A graph's folder, or a stream file for all that its sources need; local, hdfs:// or s3://
    #[arg(value_hint = clap::ValueHint::AnyPath)]
    graph: Location,
    #[command(flatten)]
    store: StoreArgs,
}

pub fn run(args: Args) -> Outcome {
    let (graphs, at) = (args.store.graphs()?, args.graph);
    let mut started = Instant::now();
    let mut report = |opened: &Opened| {
        let seconds = std::mem::replace(&mut started, Instant::now()).elapsed().as_secs_f64();
        print_outcome(opened, seconds)
    };
    match at.file_name() {
        "graph.yaml" | "graph.yml" => report(&graphs.open(&at.parent(), &GraphOptions::default())?)?,
        name if name.ends_with(".yaml") || name.ends_with(".yml") => {
            let stream = StreamConfig::parse(&graphs.storage.read(&at, MAX_FILE_BYTES)?, &at, &Default::default())?;
            graphs.open_sources(&stream, report)?;
        }
        _ => report(&graphs.open(&at, &GraphOptions::default())?)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn print_outcome(Opened { graph, compiled, .. }: &Opened, seconds: f64) -> io::Result<()> {
    let (nodes, edges, size) = (graph.node_count(), graph.edge_count(), bytesize::ByteSize(graph.size_bytes));
    let dropped = match graph.dropped_count() {
        0 => String::new(),
        count => format!(" ({count} dangling dropped)"),
    };
    let outcome = if *compiled { format!("compiled in {seconds:.1} s") } else { "already in the cache".to_owned() };
    writeln!(io::stdout(), "{}: {nodes} nodes, {edges} edges{dropped}, {size}; {outcome}", graph.location)
}
