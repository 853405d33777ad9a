//! Graphs: tables are compiled once into a cache of flat files, and served from memory maps.

mod column;
mod error;
mod mapped;
mod model;
mod progress;
mod seeds;
mod store;
#[cfg(test)]
pub mod testing;
mod time;

pub use column::{Column, Columns};
pub use error::GraphError;
pub use model::{Csc, EdgeType, Graph, GraphOptions, Indexes, NodeType};
pub use progress::Progress;
pub use seeds::{SeedEdge, Seeds};
pub use store::{GraphStore, Opened, StoreSettings};
pub use time::TimeKind;
