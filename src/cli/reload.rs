//! `graphfeed reload`.

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use super::outcome::Outcome;
use crate::channel::{PROTOCOL_VERSION, Request};
use crate::client::ask_daemon;
use crate::monitor::status::ReloadReport;
use crate::text::printable;

/// Has the daemon read all its files again, and waits for the result; exits 1 if one was refused
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cp mix.yaml streams/ && graphfeed reload")]
pub struct Args {
    /// The daemon's socket [default: $GRAPHFEED_SOCKET, else the user's or the system's]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Prints the result as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Outcome {
    let answer = ask_daemon(args.socket.as_deref(), &Request::Reload { protocol: PROTOCOL_VERSION })?;
    let report: ReloadReport = serde_json::from_value(answer.clone())?;
    let lines = if args.json { vec![answer.to_string()] } else { describe(&report) };
    lines.iter().try_for_each(|line| writeln!(stdout(), "{}", printable(line)))?;
    Ok(if report.taken { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn describe(report: &ReloadReport) -> Vec<String> {
    let mut lines: Vec<_> = report.errors.iter().map(|error| format!("refused: {error}")).collect();
    lines.extend(report.changed.iter().map(|key| format!("`{key}` was applied")));
    lines.extend(report.needs_restart.iter().map(|key| format!("`{key}` needs a restart")));
    for stream in &report.streams {
        lines.push(match &stream.error {
            Some(error) => format!("{}: refused: {error}", stream.name),
            None => format!("{}: in force", stream.name),
        });
        lines.extend(stream.warnings.iter().map(|warning| format!("{}: {warning}", stream.name)));
    }
    lines
}
