//! What the mixer and a checkpoint know of a stream.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    /// Sources mix inside each batch.
    Sample,
    /// Each step takes all its seeds from one source.
    Batch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Shuffled passes that follow the schedule.
    Train,
    /// Every seed of every source once, in order.
    Eval,
}

/// VeOmni's `stopping_strategy`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub enum Stopping {
    #[default]
    #[serde(rename = "never_exhausted")]
    Never,
    /// The stream ends once a source with weight has run out.
    #[serde(rename = "first_exhausted")]
    AtFirst,
    /// Sources start over until each has made a pass.
    #[serde(rename = "all_exhausted")]
    AtLast,
}

#[derive(Clone, Debug, PartialEq)]
pub struct MixSource {
    pub name: String,
    pub data: SourceData,
    pub max_passes: Option<f64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct SourceData {
    pub seed_count: u64,
    /// Of the seeds and their ids: a position means nothing under another one.
    pub fingerprint: u64,
    /// Of all the graph's data.
    pub version: u64,
    /// Of the ids of all the graph's node types.
    pub numbering: u64,
}
