//! `graphfeed reload`.

use std::fs::File;
use std::io::{Read, Write, stdout};
use std::path::{self, PathBuf};
use std::process::ExitCode;

use super::outcome::Outcome;
use crate::channel::{MAX_REQUEST_BYTES, PROTOCOL_VERSION, Request, encode_line};
use crate::client::ask_daemon;
use crate::config::{MAX_FILE_BYTES, yaml};
use crate::monitor::reload::{ReloadReport, RunOutcome, RunReload, StreamReload};
use crate::storage::Location;
use crate::text::printable;

/// Has the daemon read all its files again, and tells what each run makes of them; exits 1 if a file was refused, or a
/// run cannot take a changed live key
#[derive(clap::Args)]
#[command(after_help = "Examples:
  graphfeed reload --dry-run mix draft.yaml
  cp draft.yaml streams/mix.yaml && graphfeed reload")]
pub struct Args {
    /// Changes nothing, and tells what would happen if the local FILE were saved as STREAM's file
    #[arg(long, num_args = 2, value_names = ["STREAM", "FILE"], action = clap::ArgAction::Set)]
    dry_run: Option<Vec<String>>,
    /// The daemon's socket [default: $GRAPHFEED_SOCKET, else the user's or the system's]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Prints the result as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Outcome {
    let request = match args.dry_run.as_deref() {
        Some([stream, file]) => dry_run(stream, file)?,
        _ => Request::Reload { protocol: PROTOCOL_VERSION },
    };
    let answer = ask_daemon(args.socket.as_deref(), &request)?;
    let report: ReloadReport = serde_json::from_value(answer.clone())?;
    let mut lines = if args.json { vec![answer.to_string()] } else { describe(&report) };
    lines.extend((args.dry_run.is_some() && !args.json).then(|| "that was a dry run: nothing has changed".to_owned()));
    lines.iter().try_for_each(|line| writeln!(stdout(), "{}", printable(line)))?;
    Ok(if report.taken { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn dry_run(stream: &str, file: &str) -> Result<Request, Box<dyn std::error::Error + Send + Sync>> {
    let mut bytes = Vec::new();
    let read = File::open(file).and_then(|opened| opened.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    read.map_err(|error| format!("cannot read {file}: {error}"))?;
    let too_long =
        || format!("{file} does not fit in a message of {MAX_REQUEST_BYTES} bytes; use `graphfeed validate`");
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(too_long().into());
    }
    let text = yaml::decode(&bytes, &Location::parse(&path::absolute(file)?.to_string_lossy())?)?;
    let request = Request::DryRun { protocol: PROTOCOL_VERSION, stream: stream.to_owned(), text };
    if encode_line(&request)?.len() as u64 > MAX_REQUEST_BYTES { Err(too_long().into()) } else { Ok(request) }
}

fn describe(report: &ReloadReport) -> Vec<String> {
    let mut lines: Vec<_> = report.errors.iter().map(|error| format!("refused: {error}")).collect();
    lines.extend(report.changed.iter().map(|key| format!("`{key}` was applied")));
    lines.extend(report.needs_restart.iter().map(|key| format!("`{key}` needs a restart")));
    for stream in &report.streams {
        lines.extend(describe_stream(stream).iter().map(|line| format!("{}: {line}", stream.name)));
    }
    lines
}

fn describe_stream(stream: &StreamReload) -> Vec<String> {
    let mut lines = vec![match &stream.error {
        Some(error) => format!("refused: {error}"),
        None if stream.deleted => "deleted".to_owned(),
        None => "in force".to_owned(),
    }];
    // Those that remain are about the file, or about other users' runs.
    let is_on_a_runs_line = |warning: &String| {
        stream.runs.iter().any(|run| match &run.outcome {
            RunOutcome::Waiting { reason } | RunOutcome::NotTaken { reason, .. } => warning.ends_with(reason),
            RunOutcome::Taken { .. } => false,
        })
    };
    lines.extend(stream.warnings.iter().filter(|warning| !is_on_a_runs_line(warning)).cloned());
    lines.extend(stream.runs.iter().map(|RunReload { name, uid, outcome }| {
        let outcome = match outcome {
            RunOutcome::Taken { step } => format!("taken from step {step}"),
            RunOutcome::Waiting { reason } => reason.clone(),
            RunOutcome::NotTaken { reason, .. } => format!("not taken: {reason}"),
        };
        format!("run {name} (user {uid}): {outcome}")
    }));
    lines
}
