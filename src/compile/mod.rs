//! Tables to graphs, and their cache. [`GraphStore`] is the way in.

mod assemble;
mod build;
mod cache;
mod catalog;
mod derive;
mod error;
mod growth;
mod leaks;
mod seed_tables;
mod store;
#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;

pub use cache::CacheHold;
pub use error::CompileError;
pub use seed_tables::{OpenedSeeds, SeedsOf};
pub use store::{DEFAULT_MEMORY_BYTES, GraphStore, Opened, StoreSettings};
