//! The first step: which nodes or edges a batch is about. Each way of choosing them fills a [`BatchSeeds`].

mod batch_seeds;
mod links;
mod mixed;
mod negatives;
mod requested;
mod true_pairs;

pub use batch_seeds::{BatchSeeds, Purpose, Seed};
pub use mixed::{MixedSeeds, Turn};
pub use requested::RequestedSeeds;
