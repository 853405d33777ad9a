//! The pure function from a stream, its data, a step and a rank to a frame.
//!
//! A [`Recipe`] is made once. For each batch it places the seeds, samples the hops, sorts the result into lists and
//! lays out the frame. Then [`sampled::Sampled::write`] produces each array straight into the slot.

mod checks;
mod error;
mod format;
mod gather;
mod lists;
mod negatives;
mod recipe;
mod sampled;
mod seeds;
mod source;
#[cfg(test)]
mod tests;
mod values;

pub use error::BatchError;
pub use recipe::Recipe;
pub use sampled::{Request, Scratch};
