//! Graphs: tables are compiled once into a cache of flat files, and served from memory maps.

mod assemble;
mod cache;
mod column;
mod compile;
mod derive;
mod error;
mod layout;
mod leaks;
mod mapped;
mod model;
mod nodes_by_time;
mod number;
mod progress;
mod seeds;
mod store;
mod summary;
mod tables;
#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;
mod time;
mod workers;

pub use column::{Column, Columns};
pub use error::{GraphError, listed};
pub use model::{Csc, EdgeType, Graph, GraphOptions, Indexes, NodeType};
pub use nodes_by_time::NodesByTime;
pub use progress::Progress;
pub use seeds::Seeds;
pub use store::{GraphStore, Opened, StoreSettings};
pub use time::TimeKind;
