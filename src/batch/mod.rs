//! The pure function from a stream, its data, a step and a rank to a frame.
//!
//! A [`Recipe`] is made once. Each batch then takes three steps, which know nothing of each other's variants:
//!
//! ```text
//! seeds ── BatchSeeds ──► expand ── Expanded ──► encode ──► a frame, written straight into the slot
//! ```

mod checks;
mod codes;
mod columns;
mod encode;
mod error;
mod expand;
mod graph_sizes;
mod info;
mod link_checks;
mod make;
mod pad_advice;
mod recipe;
mod request;
mod seeds;
mod source;
#[cfg(test)]
mod tests;
mod times;

pub use encode::SizedFrame;
pub use error::BatchError;
pub use make::{BatchSpec, RequestSpec, Scratch};
pub use pad_advice::PadAdvice;
pub use recipe::Recipe;
