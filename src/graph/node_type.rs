//! The nodes of one type: their ids and their columns.

use std::sync::Arc;

use super::column::{Column, Columns};
use super::error::GraphError;
use super::nodes_by_time::NodesByTime;
use super::stored::StoredArray;

#[derive(Debug)]
pub struct NodeType {
    pub name: String,
    pub count: u32,
    pub columns: Columns,
    /// With [`orders_nodes`](super::GraphOptions::orders_nodes), where the nodes have a `time`.
    pub by_time: Option<NodesByTime>,
    pub id_type: String,
    /// An Arrow IPC stream of the original ids, by node number.
    pub ids: Arc<StoredArray>,
    pub ids_hash: u64,
}

impl NodeType {
    /// From when each node exists.
    pub fn times(&self) -> Result<Option<&Column>, GraphError> {
        self.columns.role("time").map_err(|fault| {
            GraphError(format!(
                "{fault}. Under `temporal` a node exists from its `time` on; if that is not meant, write \
                 `temporal: {{nodes: false}}`, or `time: false` in graph.yaml"
            ))
        })
    }
}
