//! Long work on several threads, and how far it has come.

mod pipeline;
mod progress;
mod scratch;

pub use pipeline::{Emit, ITEM_BYTES, Pipeline, PipelineError};
pub use progress::{Counter, Progress};
pub use scratch::{ScratchWriter, spill_memory};
