//! Node ids that start anew in each graph.

use arrow_array::UInt64Array;

use super::id_batch::{IdBatch, shown};
use super::numbering::Numbering;
use crate::compile::CompileError;
use crate::graph::DROPPED;
use crate::graph::mapped::Mapped;
use crate::tables::Rows;

/// How an edge names a node within its graph.
pub enum LocalIds {
    /// By its place there, counted from this number.
    Places(u32),
    /// By its id. These are the nodes' as u32, which ascend within each graph.
    Written(Mapped),
}

/// Tells a node from all others of its type, and sorts by graph and then by id. Its low half is the id.
pub fn key(graph: u32, id: u32) -> u64 {
    u64::from(graph) << 32 | u64::from(id)
}

/// `rows` starts with the nodes' ids.
pub fn keys(rows: &Rows, graph_by_row: &[u32]) -> Result<IdBatch, CompileError> {
    let ids = Numbering::whole_numbers(&rows.columns[0]);
    if let Some(row) = ids.iter().position(|&id| id == DROPPED) {
        let problem = format!(
            "the id is {}, but with `local_ids` each is a whole number from 0 to {}; number each graph's nodes, or give \
             every node an id of its own and remove that key",
            shown(&rows.columns[0], row).unwrap_or("null".to_owned()),
            DROPPED - 1
        );
        return Err(CompileError::data(rows.places.at(row), problem));
    }
    let graphs = graphs_of(rows, graph_by_row)?;
    Ok(IdBatch::Unsigned(UInt64Array::from_iter_values(graphs.iter().zip(ids).map(|(&graph, id)| key(graph, id)))))
}

/// Those of some rows, from an earlier reading of the same table.
pub fn graphs_of<'a>(rows: &Rows, graph_by_row: &'a [u32]) -> Result<&'a [u32], CompileError> {
    let graphs = graph_by_row.get(rows.places.table_row..).and_then(|rest| rest.get(..rows.places.len));
    graphs.ok_or_else(|| CompileError::Changed(rows.places.file.clone()))
}
