//! What live and ended runs trained on, kept in the state folder. A write that fails stops no run.
//!
//! ```text
//! history/ID/run.json    the run's summary, which is small and is replaced as a whole
//! history/ID/N.jsonl     its segments: lines that are only ever added, each segment readable by itself
//! ```

mod archive;
mod book;
mod files;
mod lines;
mod mixes;
mod replay;
#[cfg(test)]
mod tests;

pub use archive::{Archive, Question};
pub use lines::{Mark, now};
pub use mixes::TakenMix;
