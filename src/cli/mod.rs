//! The command line: one file per command.

use std::process::ExitCode;

use clap::{Parser, Subcommand};

type Outcome = Result<ExitCode, Box<dyn std::error::Error + Send + Sync>>;

/// Feeds graph neural network trainers with mixed subgraph batches through shared memory.
#[derive(Parser)]
#[command(name = "graphfeed", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let outcome: Outcome = match Cli::parse().command {};
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error}");
        ExitCode::FAILURE
    })
}
