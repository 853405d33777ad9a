//! Frames: one rank's batch as bytes. docs/frame-format.md is the specification.

mod batch;
mod decode;
mod dtype;
mod header;
#[cfg(test)]
mod tests;
mod writer;

use serde::{Deserialize, Serialize};

pub use batch::{Batch, SampledSubgraph};
pub use decode::Array;
pub use dtype::{Dtype, Element};
pub use writer::{Extent, Field, FrameLayout, FrameSchema};

/// The schema's metadata key whose value is a [`Description`].
const DESCRIPTION_KEY: &str = "graphfeed";

/// Why some bytes are not a frame that this build can read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FrameError {
    #[error("this is not a graphfeed frame: it does not start with `GFEEDBAT`")]
    Magic,
    #[error(
        "the frame has format version {found}, but this client reads version {supported}; \
         use the same graphfeed release for the daemon and the client"
    )]
    Version { found: u32, supported: u32 },
    #[error("the frame is truncated: it has {found_bytes} bytes of {expected_bytes}")]
    Truncated { found_bytes: u64, expected_bytes: u64 },
    #[error("the frame's memory is not aligned to 8 bytes, so it cannot be read in place; use `Batch::decode`")]
    Misaligned,
    #[error("the frame is damaged: {0}")]
    Damaged(String),
}

/// What a frame's numbers refer to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Description {
    pub sources: Vec<String>,
    pub layout: String,
    pub task: String,
    pub typed: bool,
    pub node_types: Vec<String>,
    /// From, name and to.
    pub edge_types: Vec<[String; 3]>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seed_type: Option<usize>,
    /// The negatives of each seed edge if they all keep its `src`, and else 0. None for seed nodes, and for 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dst_negatives: Option<usize>,
}
