//! graphfeed feeds graph neural network trainers with mixed subgraph batches through shared memory.

mod batch;
mod channel;
#[doc(hidden)]
pub mod cli;
mod client;
mod compile;
mod config;
mod daemon;
mod frame;
#[cfg(any(test, fuzzing))]
mod fuzz;
mod graph;
mod mix;
mod monitor;
mod run;
mod sample;
mod storage;
mod tables;
mod text;
mod work;

pub use channel::ErrorKind;
pub use client::{Error, Loader, LoaderOptions, OriginalId, SeedTimes, Seeds, SyncOffer};
pub use frame::{Array, Batch, Dtype, Element, FrameError, SampledSubgraph};
