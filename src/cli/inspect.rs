//! `graphfeed inspect`

use std::io::{self, Write};
use std::process::ExitCode;

use super::graphs::StoreArgs;
use super::outcome::Outcome;
use crate::graph::GraphOptions;
use crate::storage::Location;

/// Shows a graph's types, counts, columns, splits and degrees. It is compiled first if need be.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  graphfeed inspect graphs/cora
  graphfeed inspect hdfs://cluster/graphs/papers --json")]
pub struct Args {
    /// A graph's folder, local, hdfs:// or s3://
    #[arg(value_hint = clap::ValueHint::DirPath)]
    graph: Location,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    store: StoreArgs,
}

pub fn run(args: Args) -> Outcome {
    let summary = args.store.graphs()?.open(&args.graph, &GraphOptions::default())?.graph.summary();
    if args.json {
        writeln!(io::stdout(), "{}", serde_json::to_string(&summary)?)?;
    } else {
        write!(io::stdout(), "{summary}")?;
    }
    Ok(ExitCode::SUCCESS)
}
