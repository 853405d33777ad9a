//! `graphfeed plan`

mod svg;

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::{Map, Value, json};

use super::graphs::StoreArgs;
use super::outcome::{Outcome, warn};
use crate::batch::Recipe;
use crate::config::{MAX_FILE_BYTES, StreamConfig};
use crate::mix::{Checkpoint, Level, MAX_STEPS, Mixer, Mode, Outlook, SourceData, StepMix};
use crate::storage::Location;

/// For an endless stream whose schedule is shorter.
const DEFAULT_STEPS: u64 = 20;

/// Shows each source's weight and number of seeds at each step. Opens the graphs only if it needs their sizes.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  graphfeed plan citations.yaml --steps 20
  graphfeed plan citations.yaml --steps 5000 --json | jq .counts.acm
  graphfeed plan citations.yaml --svg schedule.svg")]
pub struct Args {
    /// A stream file: a local path, or an hdfs:// or s3:// URL
    #[arg(value_hint = clap::ValueHint::FilePath)]
    file: Location,
    /// How many steps to plan [default: all, or for an endless stream the schedule's length]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=MAX_STEPS))]
    steps: Option<u64>,
    /// Print a JSON line for each step instead of a table
    #[arg(long)]
    json: bool,
    /// Draw the weights into this file instead of printing a table
    #[arg(long, value_name = "OUT")]
    svg: Option<PathBuf>,
    #[command(flatten)]
    store: StoreArgs,
}

pub fn run(args: Args) -> Outcome {
    let file = &args.file;
    let config = StreamConfig::parse(&args.store.storage()?.read(file, MAX_FILE_BYTES)?, file, &Map::new())?;
    if config.mode == Mode::Eval {
        return Err(
            format!("{file}: `mode: eval` has no plan: it ignores the weights and gives every seed once").into()
        );
    }
    warn(&config.warnings);
    let seed = config.seed;
    let mixer = if config.needs_sizes() {
        let graphs = args.store.graphs()?.open_sources(&config, |_| Ok(()))?;
        Recipe::new(config, graphs)?.mixer().clone()
    } else {
        config.mixer(std::iter::repeat(SourceData { seed_count: 1, ..SourceData::default() }), Default::default())
    };
    let outlook =
        if mixer.has_limits() { mixer.outlook(seed, args.steps.or(mixer.total_steps)) } else { Outlook::default() };
    let end_step = outlook.end_step.or(mixer.total_steps);
    // An endless stream is shown until its weights no longer change.
    let last_change = outlook.stop_steps.iter().flatten().map(|step| step + DEFAULT_STEPS).chain(outlook.unknown_from);
    let endless_steps = last_change.chain(mixer.schedule.stage_ends().last().copied()).fold(DEFAULT_STEPS, u64::max);
    let steps = args.steps.or(end_step).unwrap_or(endless_steps).min(end_step.unwrap_or(MAX_STEPS));
    let names: Vec<_> = mixer.sources.iter().map(|source| source.name.as_str()).collect();

    let mut state = Checkpoint::new(seed);
    let mixes = (0..steps).map_while(|_| mixer.advance(&mut state));
    let mut out = BufWriter::new(io::stdout().lock());
    if let Some(path) = &args.svg {
        let picture = svg::draw(file.file_name(), &names, &mixer.schedule, &outlook.stop_steps, steps);
        std::fs::write(path, picture).map_err(|error| format!("cannot write {}: {error}", path.display()))?;
    }
    if args.json {
        write_json(&mut out, &names, &mixer, mixes)?;
    } else if args.svg.is_none() {
        write_table(&mut out, &names, &mixer, mixes, steps)?;
        if mixer.has_limits() && end_step == Some(steps) {
            writeln!(out, "the stream ends after {steps} steps")?;
        }
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

fn write_json(
    out: &mut impl Write,
    names: &[&str],
    mixer: &Mixer,
    mixes: impl Iterator<Item = StepMix>,
) -> io::Result<()> {
    fn by_name(names: &[&str], values: Vec<impl Into<Value>>) -> Map<String, Value> {
        names.iter().zip(values).map(|(name, value)| (name.to_string(), value.into())).collect()
    }
    for mix in mixes {
        let node_counts = mixer.counts_by_size().then(|| mixer.node_counts(&mix));
        let StepMix { step, weights, counts, .. } = mix;
        let mut line = json!({"step": step, "weights": by_name(names, weights), "counts": by_name(names, counts)});
        if let Some(node_counts) = node_counts {
            line["nodes"] = by_name(names, node_counts).into();
        }
        writeln!(out, "{line}")?;
    }
    Ok(())
}

fn write_table(
    out: &mut impl Write,
    names: &[&str],
    mixer: &Mixer,
    mixes: impl Iterator<Item = StepMix>,
    steps: u64,
) -> io::Result<()> {
    // It counts what the weights are shares of.
    let unit = if mixer.level == Level::Node { "nodes" } else { "seeds" };
    let digits = steps.saturating_mul(mixer.global_batch_size).to_string().len().max(unit.len());
    let cell = |weight: f64, seeds: u64| format!("{weight:.4} {seeds:>digits$}");
    let mut row = |first: &str, cells: Vec<String>| {
        write!(out, "{first:>digits$}")?;
        for (name, cell) in names.iter().zip(cells) {
            write!(out, "   {cell:>width$}", width = name.chars().count().max("weight ".len() + digits))?;
        }
        writeln!(out)
    };
    row("", names.iter().map(ToString::to_string).collect())?;
    row("step", vec![format!("weight {unit:>digits$}"); names.len()])?;
    let mut totals = vec![0; names.len()];
    for mut mix in mixes {
        if mixer.level == Level::Node {
            mix.counts = mixer.node_counts(&mix);
        }
        row(&mix.step.to_string(), mix.weights.iter().zip(&mix.counts).map(|(w, n)| cell(*w, *n)).collect())?;
        totals.iter_mut().zip(&mix.counts).for_each(|(total, count)| *total += count);
    }
    let total_seeds: u64 = totals.iter().sum::<u64>().max(1);
    row("total", totals.iter().map(|seeds| cell(*seeds as f64 / total_seeds as f64, *seeds)).collect())
}
