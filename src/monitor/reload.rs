//! What `graphfeed reload` is told.

use serde::{Deserialize, Serialize};

#[derive(Default, Deserialize, Serialize)]
pub struct ReloadReport {
    /// Whether every file is now in force as it stands, and no run has missed a change of a live key.
    pub taken: bool,
    pub streams: Vec<StreamReload>,
    /// Why the streams' folder or the daemon's file could not be read.
    pub errors: Vec<String>,
    /// Keys of the daemon's file that were applied.
    pub changed: Vec<String>,
    pub needs_restart: Vec<String>,
}

#[derive(Deserialize, Serialize)]
pub struct StreamReload {
    pub name: String,
    pub error: Option<String>,
    /// Its file is gone, and it is listed for its runs.
    #[serde(default)]
    pub deleted: bool,
    /// Why running trainers do not get the file as it is, or new ones may not.
    pub warnings: Vec<String>,
    #[serde(default)]
    pub runs: Vec<RunReload>,
}

#[derive(Deserialize, Serialize)]
pub struct RunReload {
    pub name: String,
    pub uid: u32,
    #[serde(flatten)]
    pub outcome: RunOutcome,
}

#[derive(Deserialize, Serialize)]
#[serde(tag = "outcome", rename_all = "snake_case")]
pub enum RunOutcome {
    Taken { step: u64 },
    Waiting { reason: String },
    NotTaken { reason: String, misses_live_key: bool },
}

impl ReloadReport {
    pub fn conclude(&mut self) {
        let is_missed = |run: &RunReload| matches!(run.outcome, RunOutcome::NotTaken { misses_live_key: true, .. });
        let is_taken = |stream: &StreamReload| stream.error.is_none() && !stream.runs.iter().any(is_missed);
        self.taken = self.errors.is_empty() && self.streams.iter().all(is_taken);
    }
}

impl StreamReload {
    /// For a file that is refused as it stands, but that all its runs accept with their overrides.
    pub fn excuse_for_overrides(&mut self) {
        self.warnings.extend(self.error.take().map(|error| format!("only loaders with overrides can use it: {error}")));
    }
}
