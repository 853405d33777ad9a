//! The key `pad`, which gives batches fixed shapes.

use serde::Serialize;

use super::ConfigError;
use super::per_type::PerType;
use super::yaml::Node;

const MAX_MULTIPLE: usize = 1 << 30;

/// Each count is filled up to a multiple of its number here.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Pad {
    pub nodes: PerType<usize>,
    pub edges: PerType<usize>,
    pub graphs: Option<usize>,
}

impl Pad {
    pub(super) fn read(node: &Node) -> Result<Self, ConfigError> {
        if !node.value().is_mapping() {
            return Err(
                node.expected("a map such as {nodes: 4096, edges: 8192}; `graphfeed validate --data` suggests one")
            );
        }
        let fields = node.fields(&["nodes", "edges", "graphs"])?;
        let multiple = |node: &Node| node.integer(1..=MAX_MULTIPLE);
        Ok(Self {
            nodes: PerType::read(fields.require("nodes")?, multiple)?,
            edges: PerType::read(fields.require("edges")?, multiple)?,
            graphs: fields.read("graphs", multiple)?,
        })
    }
}
