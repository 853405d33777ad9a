//! Hashes that tell whether two graphs mean the same by a node's number and by a split.

use serde_json::json;
use xxhash_rust::xxh3::xxh3_64;

use super::column::Columns;
use super::model::Graph;

impl Graph {
    /// Of the ids of all its node types. Checkpoints store it, so its value must never change.
    pub fn numbering(&self) -> u64 {
        let mut types: Vec<_> = self.node_types.iter().map(|nodes| (&nodes.name, nodes.ids_hash)).collect();
        types.sort();
        xxh3_64(json!(types).to_string().as_bytes())
    }

    /// Of which nodes and edges are in which split.
    pub fn splits_hash(&self) -> u64 {
        let of = |columns: &Columns| columns.splits.as_ref().map(|splits| json!([splits.names, splits.codes_hash]));
        let nodes = self.node_types.iter().filter_map(|nodes| Some(json!([nodes.name, of(&nodes.columns)?])));
        let written = self.edge_types.iter().filter(|edges| edges.reverse_of.is_none());
        let edges = written.filter_map(|edges| Some(json!([edges.name, edges.ends_hash, of(&edges.columns)?])));
        xxh3_64(json!(Vec::from_iter(nodes.chain(edges))).to_string().as_bytes())
    }
}
