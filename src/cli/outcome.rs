//! How a command ends, and what it says beside its output.

use std::process::ExitCode;

pub type Outcome = Result<ExitCode, Box<dyn std::error::Error + Send + Sync>>;

pub fn warn(warnings: &[String]) {
    warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
}
