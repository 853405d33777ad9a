//! `graphfeed validate`

use std::io::Write;
use std::process::ExitCode;

use super::graphs::StoreArgs;
use super::outcome::{Outcome, warn};
use crate::batch::{PadAdvice, Recipe};
use crate::config::{ConfigError, DaemonConfig, GraphConfig, MAX_FILE_BYTES, StreamConfig, yaml};
use crate::graph::OpenSource;
use crate::mix::{Mixer, Outlook};
use crate::storage::Location;
use crate::text::printable;

/// Checks a stream file, a graph.yaml or the daemon's own file, as the daemon would. Exits with 0 or 1.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  graphfeed validate citations.yaml
  graphfeed validate --data hdfs://cluster/streams/citations.yaml
  graphfeed validate /etc/graphfeed/graphfeed.yaml")]
pub struct Args {
    /// A local path, or an hdfs:// or s3:// URL
    #[arg(value_hint = clap::ValueHint::FilePath)]
    file: Location,
    /// Also opens the graphs, compiling them if need be, and checks the stream against them
    #[arg(long)]
    data: bool,
    /// The number of ranks that `--data` suggests sizes of `pad` for
    #[arg(long, value_name = "N", default_value_t = 1, requires = "data", value_parser = clap::value_parser!(u32).range(1..=1 << 20))]
    world_size: u32,
    #[command(flatten)]
    store: StoreArgs,
}

/// The kind of file, or None for a stream file.
fn check_other_kinds(bytes: &[u8], file: &Location) -> Result<Option<&'static str>, ConfigError> {
    if yaml::has_mostly(bytes, file, DaemonConfig::KEYS) {
        DaemonConfig::parse(bytes, file).map(|_| Some("daemon"))
    } else if yaml::has_mostly(bytes, file, GraphConfig::KEYS) {
        GraphConfig::parse(bytes, file).map(|_| Some("graph"))
    } else {
        Ok(None)
    }
}

pub fn run(args: Args) -> Outcome {
    let file = &args.file;
    let bytes = args.store.storage()?.read(file, MAX_FILE_BYTES)?;
    let mut stdout = std::io::stdout();
    if let Some(kind) = check_other_kinds(&bytes, file)? {
        if args.data {
            return Err(format!("{file}: `--data` needs a stream file, and this is a {kind} file").into());
        }
        writeln!(stdout, "{file}: a valid {kind} file")?;
        return Ok(ExitCode::SUCCESS);
    }
    let config = StreamConfig::parse(&bytes, file, &Default::default())?;
    warn(&config.warnings);
    let mut lines: Vec<_> =
        config.sources.iter().map(|source| format!("{}: {}", source.name, source.location)).collect();
    if args.data {
        let graphs = args.store.graphs()?.open_sources(&config, |_| Ok(()))?;
        let recipe = Recipe::new(config, graphs)?;
        warn(recipe.warnings());
        for ((line, source), OpenSource { graph, .. }) in
            lines.iter_mut().zip(&recipe.mixer().sources).zip(recipe.data())
        {
            let (seeds, nodes, edges) = (source.data.seed_count, graph.node_count(), graph.edge_count());
            *line += &format!(" ({seeds} seeds, {nodes} nodes, {edges} edges)");
        }
        if recipe.mixer().has_limits() {
            describe_limits(recipe.mixer(), recipe.config().seed, &mut lines);
        }
        lines.extend(recipe.advise_pad(args.world_size)?.map(|advice| describe_pad(&advice, args.world_size)));
    }
    writeln!(stdout, "{file}: a valid stream file")?;
    lines.iter().try_for_each(|line| writeln!(stdout, "  {}", printable(line)))?;
    Ok(ExitCode::SUCCESS)
}

/// `lines` has one for each source.
fn describe_limits(mixer: &Mixer, seed: u64, lines: &mut Vec<String>) {
    let Outlook { stop_steps, end_step, unknown_from } = mixer.outlook(seed, None);
    for (line, stop_step) in lines.iter_mut().zip(stop_steps) {
        line.extend(stop_step.map(|step| format!(", with no pass left after {step} steps")));
    }
    lines.push(match (end_step, unknown_from) {
        (Some(step), _) => format!("unless it is steered or edited, the stream ends after {step} steps"),
        (None, Some(step)) => format!("the stream has more than {step} steps"),
        (None, None) => "the stream has no end".to_owned(),
    });
}

fn describe_pad(PadAdvice { pad, batch_count, spare_nodes, spare_edges }: &PadAdvice, world_size: u32) -> String {
    format!(
        "for fixed shapes at world size {world_size} ({:.1}% spare nodes and {:.1}% spare edges in {batch_count} \
         batches), write pad: {pad}",
        100.0 * spare_nodes,
        100.0 * spare_edges
    )
}
