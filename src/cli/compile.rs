//! `graphfeed compile`

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Instant;

use super::graphs::{JustOpened, StoreArgs};
use super::outcome::Outcome;
use crate::compile::{Opened, OpenedSeeds};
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
    let mut report = |opened: JustOpened| {
        let seconds = std::mem::replace(&mut started, Instant::now()).elapsed().as_secs_f64();
        print_outcome(opened, seconds)
    };
    match at.file_name() {
        "graph.yaml" | "graph.yml" => report(JustOpened::Graph(&graphs.open(&at.parent(), &GraphOptions::default())?))?,
        name if name.ends_with(".yaml") || name.ends_with(".yml") => {
            let stream = StreamConfig::parse(&graphs.storage.read(&at, MAX_FILE_BYTES)?, &at, &Default::default())?;
            graphs.open_sources(&stream, report)?;
        }
        _ => report(JustOpened::Graph(&graphs.open(&at, &GraphOptions::default())?))?,
    }
    Ok(ExitCode::SUCCESS)
}

fn print_outcome(opened: JustOpened, seconds: f64) -> io::Result<()> {
    let dropped = |count| if count == 0 { String::new() } else { format!(" ({count} dangling dropped)") };
    let (summary, compiled) = match opened {
        JustOpened::Graph(Opened { graph, compiled, .. }) => {
            let (nodes, edges, size) = (graph.node_count(), graph.edge_count(), bytesize::ByteSize(graph.size_bytes));
            let graphs = graph.whole.as_ref().map_or(String::new(), |whole| format!("{} graphs, ", whole.table.count));
            (
                format!(
                    "{}: {graphs}{nodes} nodes, {edges} edges{}, {size}",
                    graph.location,
                    dropped(graph.dropped_count())
                ),
                compiled,
            )
        }
        JustOpened::Seeds(at, OpenedSeeds { table, compiled, .. }) => {
            let rows = table.row_count() - table.dropped_count;
            (format!("{at}: {rows} rows of seeds{}", dropped(table.dropped_count)), compiled)
        }
    };
    let outcome = if *compiled { format!("compiled in {seconds:.1} s") } else { "already in the cache".to_owned() };
    writeln!(io::stdout(), "{summary}; {outcome}")
}
