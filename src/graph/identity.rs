//! Hashes that tell whether two graphs mean the same by a node's number and by a split.

use serde_json::json;
use xxhash_rust::xxh3::xxh3_64;

use super::column::Columns;
use super::model::Graph;

impl Graph {
    /// Of the ids of all its node types and its small graphs, or with `append` of its first parts. Checkpoints store
    /// it, so its value must never change.
    pub fn numbering(&self) -> u64 {
        if let Some(lineage) = &self.lineage {
            return lineage.origin();
        }
        let mut types: Vec<_> = self.node_types.iter().map(|nodes| (&nodes.name, nodes.ids_hash)).collect();
        types.sort();
        types.extend(self.whole.iter().map(|whole| (&whole.table.name, whole.table.ids_hash)));
        xxh3_64(json!(types).to_string().as_bytes())
    }

    /// Whether it is the graph of that version and those parts, with more parts.
    pub fn has_grown_from(&self, version: u64, part_counts: Option<&[u32]>) -> bool {
        let earlier = self.lineage.as_ref().zip(part_counts).and_then(|(lineage, counts)| lineage.version_at(counts));
        earlier == Some(version) && self.content_hash != version
    }

    pub fn part_counts(&self) -> Option<&[u32]> {
        self.lineage.as_ref().map(|lineage| &*lineage.part_counts)
    }

    /// Of which nodes, edges and small graphs are in which split. Growth moves none.
    pub fn splits_hash(&self) -> u64 {
        if let Some(lineage) = &self.lineage {
            return lineage.origin();
        }
        let of = |columns: &Columns| columns.splits.as_ref().map(|splits| json!([splits.names, splits.codes_hash]));
        let nodes = self.node_types.iter().filter_map(|nodes| Some(json!([nodes.name, of(&nodes.columns)?])));
        let written = self.edge_types.iter().filter(|edges| edges.reverse_of.is_none());
        let edges = written.filter_map(|edges| Some(json!([edges.name, edges.ends_hash, of(&edges.columns)?])));
        let graphs = self.whole.iter().filter_map(|whole| of(&whole.table.columns));
        xxh3_64(json!(Vec::from_iter(nodes.chain(edges).chain(graphs))).to_string().as_bytes())
    }
}
