//! The second step: the nodes and edges around the seeds. Each way of finding them fills an [`Expanded`].

mod expanded;
mod hops;
mod whole;

pub use expanded::{Expanded, Owner};
pub use hops::Hops;
pub use whole::expand_whole;
