//! The command line: one file per command.

mod compile;
mod completions;
mod demo;
mod graphs;
mod history;
mod inspect;
mod outcome;
mod plan;
mod process;
mod pull;
mod reload;
mod serve;
mod status;
mod validate;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::error::{ContextKind, ContextValue};
use clap::{CommandFactory, Parser, Subcommand};

use crate::storage::LocationError;

/// Feeds graph neural network trainers with mixed subgraph batches through shared memory.
#[derive(Parser)]
#[command(
    name = "graphfeed",
    version,
    after_help = "Examples:
  graphfeed demo
  graphfeed validate --data streams/citations.yaml
  graphfeed serve streams/"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Serve(Box<serve::Args>),
    Demo(demo::Args),
    Status(status::Args),
    History(history::Args),
    Reload(reload::Args),
    Pull(pull::Args),
    Validate(validate::Args),
    Plan(plan::Args),
    Compile(compile::Args),
    Inspect(inspect::Args),
    Completions(completions::Args),
}

/// Runs the command that the process's arguments name.
pub fn main() -> ! {
    process::survive_file_size_limit();
    process::end(run_command() == ExitCode::SUCCESS)
}

fn run_command() -> ExitCode {
    let outcome = match Cli::try_parse().unwrap_or_else(|error| hide_password(error).exit()).command {
        Command::Serve(args) => serve::run(*args),
        Command::Demo(args) => demo::run(args),
        Command::Status(args) => status::run(args),
        Command::History(args) => history::run(args),
        Command::Reload(args) => reload::run(args),
        Command::Pull(args) => pull::run(args),
        Command::Validate(args) => validate::run(args),
        Command::Plan(args) => plan::run(args),
        Command::Compile(args) => compile::run(args),
        Command::Inspect(args) => inspect::run(args),
        Command::Completions(args) => completions::run(args, Cli::command()),
    };
    outcome.unwrap_or_else(|error| {
        let advice = match error.downcast_ref::<io::Error>().map(io::Error::kind) {
            // Whoever reads the output, such as `head`, has seen enough.
            Some(io::ErrorKind::BrokenPipe) => return ExitCode::SUCCESS,
            Some(io::ErrorKind::FileTooLarge) => "; raise the file size limit (`ulimit -f`)",
            _ => "",
        };
        // `eprintln!` would panic if this cannot be written either.
        writeln!(io::stderr(), "error: {error}{advice}").ok();
        ExitCode::FAILURE
    })
}

/// clap would repeat a refused URL whole, with any password in it.
fn hide_password(mut error: clap::Error) -> clap::Error {
    let cause = std::error::Error::source(&error).and_then(|cause| cause.downcast_ref::<LocationError>());
    if let Some(shown) = cause.map(|cause| cause.shown_text().to_owned()) {
        error.insert(ContextKind::InvalidValue, ContextValue::String(shown));
    }
    error
}
