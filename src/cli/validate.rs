//! `graphfeed validate`

use std::io::Write;
use std::process::ExitCode;

use super::Outcome;
use crate::config::{DaemonConfig, MAX_FILE_BYTES, StreamConfig};
use crate::storage::{Location, Storage};

/// Checks a stream file, or the daemon's own file, as the daemon would. Exits with 0 or 1.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  graphfeed validate citations.yaml
  graphfeed validate --data hdfs://cluster/streams/citations.yaml
  graphfeed validate /etc/graphfeed/graphfeed.yaml")]
pub struct Args {
    /// A local path or an hdfs:// URL
    #[arg(value_hint = clap::ValueHint::FilePath)]
    file: Location,
}

pub fn run(args: Args) -> Outcome {
    let file = &args.file;
    let bytes = Storage::default().read(file, MAX_FILE_BYTES)?;
    let mut stdout = std::io::stdout();
    if DaemonConfig::recognises(&bytes, file) {
        DaemonConfig::parse(&bytes, file)?;
        writeln!(stdout, "{file}: a valid daemon file")?;
        return Ok(ExitCode::SUCCESS);
    }
    let config = StreamConfig::parse(&bytes, file, &Default::default())?;
    for warning in &config.warnings {
        eprintln!("warning: {warning}");
    }
    writeln!(stdout, "{file}: a valid stream file")?;
    for source in &config.sources {
        writeln!(stdout, "  {}: {}", source.name, source.location)?;
    }
    Ok(ExitCode::SUCCESS)
}
