//! How a command ends, and what it says beside its output.

use std::io::{Write, stderr};
use std::process::ExitCode;

pub type Outcome = Result<ExitCode, Box<dyn std::error::Error + Send + Sync>>;

pub fn warn(warnings: &[String]) {
    // `eprintln!` would panic on a full disk.
    warnings.iter().for_each(|warning| _ = writeln!(stderr(), "warning: {warning}"));
}
