//! Seeds to hops, on the CPU. docs/sampling.md says what is sampled.
//!
//! Each hop first *picks* edges for its columns, by one of a few small strategies, and then *numbers* their senders.

pub mod cpu;
mod exclusions;
mod hops;
mod labor;
mod look_ahead;
mod node_bits;
mod number;
mod pick;
mod picks;
mod plain;
mod random;
mod read_ahead;
mod subgraphs;
mod topology;
mod weighted;
mod whole;

pub use exclusions::Exclusions;
pub use hops::{OverLimit, Rules, Sampler, SizeLimit};
pub use random::{Draws, Key};
pub use subgraphs::{OwnLink, Subgraph, Subgraphs};
pub use topology::Topology;
pub use whole::{EdgeDetails, WholeTaker, prefetch_whole};
