//! Reads YAML as PyYAML does, and checks it key by key.
//!
//! ```text
//! let document = yaml::parse(bytes, file)?;
//! let fields = yaml::Node::root(&document, file).fields(&["seed", "names"])?;
//! let seed = fields.read("seed", |node| node.integer(0..=u64::MAX))?.unwrap_or(0);
//! let names = fields.require("names")?.list_of(yaml::Node::text)?;
//! ```

mod events;
mod limits;
mod load;
mod node;

pub use load::{decode, has_mostly, parse};
pub use node::{Fields, Node};
