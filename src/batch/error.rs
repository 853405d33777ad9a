//! Why a stream cannot give batches, or one batch cannot be made.

use bytesize::ByteSize;

use crate::storage::Location;

#[derive(Debug, thiserror::Error)]
pub enum BatchError {
    /// The stream asks for something that its graphs cannot give.
    #[error("{file}: {problem}")]
    Stream { file: Location, problem: String },
    #[error(
        "{file}: the batch of step {step} is over the frame size limit of {}; lower `fanouts` or `global_batch_size`, \
         or `global_batch_nodes` or `pad` where it has those, gather fewer columns, or raise the daemon's `--shared-memory-limit`",
        ByteSize(*limit_bytes as u64)
    )]
    TooLarge { file: Location, step: u64, limit_bytes: usize },
    /// A trainer's own seeds do not fit the stream.
    #[error("{0}")]
    BadSeeds(String),
    #[error(
        "the batch of these {seed_count} seeds is over the frame size limit of {}; pass fewer at a time, or raise the \
         daemon's `--shared-memory-limit`",
        ByteSize(*limit_bytes as u64)
    )]
    TooManySeeds { seed_count: u64, limit_bytes: usize },
}

impl BatchError {
    pub fn is_limit(&self) -> bool {
        matches!(self, Self::TooLarge { .. } | Self::TooManySeeds { .. })
    }
}
