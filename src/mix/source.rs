//! What the mixer and a checkpoint know of a stream.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::lineage::Lineage;
use super::sizes::SeedSizes;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    /// Sources mix inside each batch.
    Sample,
    /// Each step takes all its seeds from one source.
    Batch,
    /// Whole graphs mix inside each batch, and weights are shares of their nodes.
    Node,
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

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct SourceData {
    pub seed_count: u64,
    /// Of the seeds and their ids: a position means nothing under another one.
    pub fingerprint: u64,
    /// Of all the graph's data.
    pub version: u64,
    /// Of the ids of all the graph's node types.
    pub numbering: u64,
    /// Of a graph with `append`. Growth leaves `fingerprint` and `numbering` as they are, and new seeds come last.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lineage: Option<Arc<Lineage>>,
    /// Where the seeds are whole graphs.
    #[serde(skip)]
    pub sizes: Option<Arc<SeedSizes>>,
}

impl SourceData {
    /// A seed's nodes.
    #[inline]
    pub fn size_of(&self, index: u64) -> u64 {
        self.sizes.as_ref().map_or(1, |sizes| sizes.of(index))
    }

    /// Of all its seeds.
    pub fn node_count(&self) -> u64 {
        self.sizes.as_ref().map_or(self.seed_count, |sizes| sizes.total())
    }

    /// Whether this is the graph of that version and those parts, or has grown out of it.
    pub fn contains(&self, version: u64, part_counts: Option<&[u32]>) -> bool {
        let earlier = self.lineage.as_ref().zip(part_counts).and_then(|(lineage, counts)| lineage.version_at(counts));
        self.version == version || earlier == Some(version)
    }

    pub fn part_counts(&self) -> Option<&[u32]> {
        self.lineage.as_ref().map(|lineage| &*lineage.part_counts)
    }
}
