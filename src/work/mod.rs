//! Long work on several threads, and how far it has come.

pub mod heap;
mod pipeline;
mod progress;
mod scratch;

pub use heap::HUGE_PAGE_BYTES;
pub use pipeline::{Emit, ITEM_BYTES, Pipeline, PipelineError};
pub use progress::{Counter, Progress, ProgressStage};
pub use scratch::{ScratchWriter, spill_memory};
