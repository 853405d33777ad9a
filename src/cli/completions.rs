//! `graphfeed completions`

use std::io::Write;
use std::process::ExitCode;

use super::outcome::Outcome;

/// Prints a script that completes commands and flags in a shell.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  graphfeed completions bash > ~/.local/share/bash-completion/completions/graphfeed
  graphfeed completions fish > ~/.config/fish/completions/graphfeed.fish")]
pub struct Args {
    shell: clap_complete::Shell,
}

pub fn run(args: Args, mut commands: clap::Command) -> Outcome {
    // `generate` panics if it cannot write, so it gets a buffer.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut commands, "graphfeed", &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}
