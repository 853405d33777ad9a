//! The second step: the nodes and edges around the seeds. Each way of finding them fills an [`Expanded`].

mod expanded;
mod hops;

pub use expanded::{Expanded, Owner};
pub use hops::{EdgeDetails, Hops};
