//! `graphfeed history`.

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::{Map, Value, json};

use super::outcome::Outcome;
use crate::channel::{PROTOCOL_VERSION, Request};
use crate::client::ask_daemon;
use crate::mix::{Mode, Stopping};
use crate::monitor::history::{HistoryEntry, HistoryReport, MixChange, Move, MoveCause, RunHistory, RunSummary, Steps};
use crate::text::{printable, quoted};

const MAX_LISTED_CHANGES: usize = 20;

/// Tells which weights, settings and data held at which steps of live and ended runs, and where they resumed
#[derive(clap::Args)]
#[command(after_help = "Examples:
  graphfeed history
  graphfeed history my-job
  graphfeed history my-job --step 12000 --json | jq '.runs[].entries[].weights'")]
pub struct Args {
    /// A run's name or id [default: a list of the runs]
    run: Option<String>,
    /// Tells only of this step, with its exact weights; exits 1 if no run is known to have had it
    #[arg(long, value_name = "N")]
    step: Option<u64>,
    /// The daemon's socket [default: $GRAPHFEED_SOCKET, else the user's or the system's]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Prints it as one line of JSON
    #[arg(long)]
    json: bool,
}

pub fn run(Args { run, step, socket, json }: Args) -> Outcome {
    let request = Request::History { protocol: PROTOCOL_VERSION, run: run.clone(), step };
    let answer = ask_daemon(socket.as_deref(), &request)?;
    let report: HistoryReport = serde_json::from_value(answer.clone())?;
    if let Some(run) = run.filter(|_| report.runs.is_empty()) {
        return Err(format!(
            "the history has no run {} that you may see; `graphfeed history` lists them",
            quoted(&run)
        )
        .into());
    }
    let lines = if json { vec![answer.to_string()] } else { describe(&report, step) };
    lines.iter().try_for_each(|line| writeln!(stdout(), "{}", printable(line)))?;
    Ok(if step.is_none() || report.runs.iter().any(has_steps) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn has_steps(run: &RunHistory) -> bool {
    run.entries.iter().flatten().any(|entry| matches!(entry, HistoryEntry::Steps(_)))
}

fn describe(report: &HistoryReport, step: Option<u64>) -> Vec<String> {
    let mut lines = Vec::new();
    match report.runs_left_out {
        0 if report.runs.is_empty() => lines.push("the history has no runs".to_owned()),
        0 => {}
        count => lines.push(format!("{count} earlier runs are left out; ask for one by its id")),
    }
    for run in &report.runs {
        lines.push(describe_run(&run.summary));
        if run.entries_left_out > 0 {
            lines.push(format!("  {} earlier entries are left out; ask for a step with --step", run.entries_left_out));
        }
        let mut previous = None;
        for entry in run.entries.iter().flatten() {
            match entry {
                HistoryEntry::Steps(steps) => describe_steps(steps, previous.replace(steps), step, &mut lines),
                HistoryEntry::Move(moved) => lines.push(describe_move(moved)),
                HistoryEntry::Gap => lines.push("  some entries are lost here".to_owned()),
                HistoryEntry::Unknown => lines.push("  an entry that only a newer graphfeed can show".to_owned()),
            }
        }
        lines.extend(step.filter(|_| !has_steps(run)).map(|step| format!("  it is not known to have had step {step}")));
    }
    lines
}

fn describe_run(run: &RunSummary) -> String {
    let RunSummary { id, name, stream, uid, world_size, next_step, .. } = run;
    let mode = if run.mode == Mode::Eval { "eval" } else { "train" };
    let parent = run.parent.as_ref().map(|parent| format!(", derived from {parent}")).unwrap_or_default();
    let end = run.ended.as_deref().map_or("live".to_owned(), |time| format!("ended {}", to_second(time)));
    let steered = if run.steered { ", steered" } else { "" };
    let passes: Vec<_> = run.passes_left.iter().map(|(source, passes)| format!("{source} {passes:.2}")).collect();
    let passes = if passes.is_empty() { String::new() } else { format!("; passes left: {}", passes.join(", ")) };
    format!(
        "run {name} (id {id}, user {uid}): stream {stream}, {mode}{steered}, world size {world_size}{parent}, started {}, {end}, \
         next step {next_step}{}{passes}",
        to_second(&run.started),
        if run.may_be_further { " or later" } else { "" }
    )
}

fn describe_move(Move { time, cause, rank, from_step, step, .. }: &Move) -> String {
    let what = match (cause, step < from_step) {
        (MoveCause::Resume, false) => format!("resumed from a checkpoint at step {step}"),
        (MoveCause::Resume, true) => format!("went back from step {from_step} to a checkpoint at step {step}"),
        (MoveCause::Seek, false) => format!("skipped from step {from_step} to step {step}"),
        (MoveCause::Seek, true) => format!("went back from step {from_step} to step {step}"),
        (MoveCause::Rebuild, _) => format!("went on at step {step} from a run of which the daemon had no record"),
    };
    format!("  {what} ({}, rank {rank} first)", to_second(time))
}

/// Leaves out the data and settings that `previous` has too.
fn describe_steps(steps: &Steps, previous: Option<&Steps>, step: Option<u64>, lines: &mut Vec<String>) {
    let Steps { first_step, facts, .. } = steps;
    let which = match (step, steps.last_step) {
        (Some(step), Some(last_step)) => format!("step {step}, among steps {first_step} to {last_step}"),
        (Some(step), None) => format!("step {step}, if the run comes to it"),
        (None, Some(last_step)) => format!("steps {first_step} to {last_step}"),
        (None, None) => format!("from step {first_step}, if the run comes to it"),
    };
    lines.push(format!("  {which}: {} as of {}", facts.file, to_second(&steps.time)));
    let rounded = |weights: &[f64]| {
        let shares = facts.sources.iter().zip(weights).map(|(source, weight)| format!("{} {weight:.4}", source.name));
        shares.collect::<Vec<_>>().join(", ")
    };
    match (&steps.weights, &facts.schedule[..]) {
        (None, _) => {}
        (Some(weights), _) if step.is_some() => lines.push(format!("    weights: {}", pairs(weights))),
        (_, [only]) if only.end_weights.is_none() => {
            lines.push(format!("    weights: {}", rounded(&only.init_weights)))
        }
        (_, stages) => {
            let mut stage_step = 0u64;
            for stage in stages {
                let end = stage.end_weights.as_ref().map(|end| format!(", changing to {}", rounded(end)));
                let weights = rounded(&stage.init_weights) + &end.unwrap_or_default();
                lines.push(format!("    schedule from step {stage_step}, for {} steps: {weights}", stage.steps));
                stage_step = stage_step.saturating_add(stage.steps);
            }
        }
    }
    let left_out_count = steps.mix_changes.len().saturating_sub(MAX_LISTED_CHANGES);
    if left_out_count > 0 {
        lines.push(format!("    {left_out_count} earlier changes of the mix are left out; ask with --step or --json"));
    }
    lines.extend(steps.mix_changes[left_out_count..].iter().map(describe_change));
    let earlier = previous.filter(|_| step.is_none());
    if earlier.is_none_or(|earlier| earlier.facts.sources != facts.sources) {
        lines.extend(facts.sources.iter().map(|source| {
            let keys = if source.keys.is_empty() { String::new() } else { format!(", {}", pairs(&source.keys)) };
            let (name, path, version, numbering) = (&source.name, &source.path, &source.version, &source.numbering);
            format!("    source {name}: {path}, version {version}, numbering {numbering}, {} seeds{keys}", source.seeds)
        }));
    }
    if earlier.is_none_or(|earlier| settings(earlier) != settings(steps)) {
        lines.push(format!("    settings: {}", pairs(&settings(steps))));
    }
}

fn describe_change(MixChange { step, steered_weights, stopped, spacing }: &MixChange) -> String {
    let mut line = format!("    from step {step}: ");
    line += &steered_weights.as_ref().map_or("the schedule".to_owned(), |weights| {
        let pairs: Vec<_> = weights.iter().map(|(source, weight)| format!("{source} {weight}")).collect();
        format!("steered to {}", pairs.join(", "))
    });
    if !stopped.is_empty() {
        line += &format!("; no pass is left of {}", stopped.join(", "));
    }
    if *spacing > 1 {
        line += &format!("; any other change before step {} was not kept", step.saturating_add(*spacing));
    }
    line
}

fn settings(steps: &Steps) -> Map<String, Value> {
    let mut settings = (*steps.facts.settings).clone();
    settings.insert("seed".into(), steps.seed.into());
    settings.insert("total_steps".into(), steps.facts.total_steps.into());
    if steps.facts.stopping_strategy != Stopping::Never {
        settings.insert("stopping_strategy".into(), json!(steps.facts.stopping_strategy));
    }
    settings
}

fn pairs(values: &Map<String, Value>) -> String {
    let pair = |(key, value): (&String, &Value)| match value {
        Value::Null => None,
        Value::String(text) => Some(format!("{key} {text}")),
        _ => Some(format!("{key} {value}")),
    };
    values.iter().filter_map(pair).collect::<Vec<_>>().join(", ")
}

fn to_second(time: &str) -> String {
    time.split_once('.').map_or_else(|| time.to_owned(), |(second, _)| format!("{second}Z"))
}
