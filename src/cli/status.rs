//! `graphfeed status`.

use std::io::{IsTerminal, Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use bytesize::ByteSize;

use super::outcome::Outcome;
use crate::channel::{PROTOCOL_VERSION, Request};
use crate::client::ask_daemon;
use crate::mix::Mode;
use crate::monitor::status::{Condition, RunStatus, Status, StreamStatus};
use crate::text::printable;

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

/// Shows the daemon's streams, runs and memory, and who is waiting for whom
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  graphfeed status --watch\n  graphfeed status --json | jq '.streams[].runs[].verdict'"
)]
pub struct Args {
    /// The daemon's socket [default: $GRAPHFEED_SOCKET, else the user's or the system's]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Prints it as one line of JSON
    #[arg(long)]
    json: bool,
    /// Shows it anew each second, through restarts of the daemon
    #[arg(long)]
    watch: bool,
}

pub fn run(args: Args) -> Outcome {
    loop {
        let lines = match ask_daemon(args.socket.as_deref(), &Request::Status { protocol: PROTOCOL_VERSION }) {
            Ok(report) if args.json => vec![report.to_string()],
            Ok(report) => describe(&serde_json::from_value(report)?),
            Err(error) if !args.watch => return Err(error.into()),
            Err(error) if args.json => vec![serde_json::json!({"error": error.to_string()}).to_string()],
            Err(error) => vec![error.to_string()],
        };
        let mut out = stdout().lock();
        if args.watch && !args.json {
            write!(out, "{}", if out.is_terminal() { CLEAR_SCREEN } else { "\n" })?;
        }
        lines.iter().try_for_each(|line| writeln!(out, "{}", printable(line)))?;
        if !args.watch {
            return Ok(ExitCode::SUCCESS);
        }
        std::thread::sleep(Duration::from_secs(1));
    }
}

fn describe(status: &Status) -> Vec<String> {
    let (uptime, memory) =
        (humantime::format_duration(Duration::from_secs(status.uptime_seconds)), &status.shared_memory);
    let mut lines = vec![
        format!("graphfeed {}, pid {}, up {uptime}, threads: {}", status.version, status.pid, status.threads),
        format!(
            "shared memory: {} of {}, slots: {}",
            ByteSize(memory.used_bytes),
            ByteSize(memory.limit_bytes),
            memory.slots
        ),
    ];
    lines.extend(status.compiling.iter().map(|(graph, progress)| format!("opening {graph}: {progress}")));
    lines.extend(status.error.iter().map(|error| format!("the streams cannot be listed: {error}")));
    for stream in &status.streams {
        lines.push(String::new());
        describe_stream(stream, &mut lines);
    }
    lines
}

fn describe_stream(stream: &StreamStatus, lines: &mut Vec<String>) {
    let state = match stream.state {
        Condition::Ready => "ready",
        Condition::Loading => "loading",
        Condition::Broken if stream.runs.is_empty() => "broken",
        Condition::Broken => "broken; running trainers go on",
        Condition::Deleted => "deleted; running trainers go on",
    };
    lines.push(format!("stream {}: {state}", stream.name));
    let with_version = |name: &String| {
        stream.versions.get(name).map_or_else(|| name.clone(), |version| format!("{name} (version {version})"))
    };
    let sources: Vec<_> = stream.sources.iter().map(with_version).collect();
    lines.extend(stream.file.iter().map(|file| format!("  {file}, with {}", sources.join(", "))));
    lines.extend(stream.last_error.iter().map(|error| format!("  last reload refused: {error}")));
    lines.extend(stream.needs_overrides.iter().map(|why| format!("  only loaders with overrides can use it: {why}")));
    lines.extend(
        stream.degraded.iter().map(|(source, reason)| format!("  {source} is served from the cache: {reason}")),
    );
    stream.runs.iter().for_each(|run| describe_run(run, lines));
}

fn describe_run(run: &RunStatus, lines: &mut Vec<String>) {
    let step = |step: Option<u64>| step.map_or("-".to_owned(), |step| step.to_string());
    let ranks = match (run.ranks.len(), run.world_size, run.replicas) {
        (here, ranks, Some(replicas @ 2..)) => format!("{here} loaders here, of {ranks} ranks with {replicas} each"),
        (here, ranks, _) => format!("{here} of {ranks} ranks here"),
    };
    let mode = if run.mode == Some(Mode::Eval) { ", eval" } else { "" };
    let steered = if run.steered { ", steered by its trainer" } else { "" };
    lines.push(format!("  run {} (user {}): step {}, {ranks}{mode}{steered}", run.name, run.uid, step(run.step)));
    lines.extend([&run.verdict].into_iter().chain(&run.edit).map(|sentence| format!("    {sentence}")));
    lines.extend(run.newer_versions.iter().map(|(source, newer)| {
        format!("    its data of {source} is not the newest: the tables now have version {newer}")
    }));
    let width = run.mix.iter().map(|source| source.name.chars().count()).fold("source".len(), usize::max);
    let has_limits = run.mix.iter().any(|source| source.passes_left.is_some());
    let if_limited = |cell: &str| if has_limits { format!("  {cell:>7}") } else { String::new() };
    if !run.mix.is_empty() {
        let left = if_limited("left");
        lines.push(format!("    {:width$}  weight now  wanted  delivered   passes{left}  version", "source"));
    }
    lines.extend(run.mix.iter().map(|source| {
        let [weight, wanted, delivered] = [source.weight, source.wanted, source.delivered].map(|share| share * 100.0);
        let (name, passes, version) =
            (&source.name, source.passes, run.versions.get(&source.name).map_or("", String::as_str));
        let left = if_limited(&source.passes_left.map_or("-".to_owned(), |passes| format!("{passes:.2}")));
        format!("    {name:width$}  {weight:9.1}%  {wanted:5.1}%  {delivered:8.1}%  {passes:7.2}{left}  {version}")
    }));
    lines.extend(run.ranks.iter().map(|rank| {
        let waiting = rank.waiting_for.as_ref().map(|what| format!(", waiting for {what}")).unwrap_or_default();
        let slots = format!("{} slots of {} in all", rank.slots, ByteSize(rank.slot_bytes));
        let pace = format!("step {}, {:.1} batches/s", step(rank.step), rank.batches_per_second);
        format!("    rank {} (pid {}): {pace}, {slots}{waiting}", rank.rank, rank.pid)
    }));
}
