//! Tables to the flat files of a cache entry.
//!
//! There is one path for all sizes. Files are written in sequence and read back through maps, threads hand their work
//! on in order, and whatever grows with the graph is a [`spill::SpillVec`], which moves to disk past the memory limit.

pub mod adjacency;
mod columns;
mod context;
mod dates;
pub mod derived;
mod edges;
mod graph;
mod ids;
mod input;
mod kernels;
mod links;
mod mirrors;
mod nodes;
mod roles;
mod spill;
mod split_links;
mod splits;
mod values;

pub use context::{Allowance, CompileContext};
pub use graph::compile;
