//! Tables to the flat files of a cache entry.
//!
//! There is one path for all sizes. Files are written in sequence and read back through maps, threads hand their work
//! on in order, and whatever grows with the graph is a [`spill::SpillVec`], which moves to disk past the memory limit.

pub mod adjacency;
mod adjacency_merge;
mod appended;
mod appended_columns;
mod appended_graphs;
mod appended_nodes;
mod columns;
mod context;
mod dates;
pub mod derived;
mod edge_graphs;
pub mod edge_rows;
mod edge_sort;
mod edge_tables;
mod edges;
mod finder;
mod graph;
mod graph_ids;
mod graph_sizes;
mod graph_sources;
mod id_batch;
mod id_file;
mod id_list;
mod id_set;
mod input;
pub mod int8;
mod joins;
mod kernels;
mod keys;
mod links;
mod listed_negatives;
mod local_ids;
mod members;
mod mirrors;
mod node_tables;
mod node_types;
mod nodes;
mod nodes_of_edges;
mod numbering;
mod roles;
mod seed_rows;
mod spill;
mod split_links;
mod splits;
mod stretch;
mod texts;
mod values;

pub use appended::compile_appended;
pub use appended_nodes::Earlier;
pub use context::{Allowance, CompileContext};
pub use graph::compile;
pub use seed_rows::compile_seeds;
