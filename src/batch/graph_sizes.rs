//! Gives the mixer the sizes of a source's graphs.
//!
//! A run can replay the steps of versions whose graphs it has closed, so the sizes are copied out of the maps.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use arrow_cast::display::array_value_to_string;
use arrow_ipc::reader::StreamReader;
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_128;

use crate::graph::{NodeType, SeedSet, WholeGraphs};
use crate::mix::SeedSizes;
use crate::text::quoted;

/// By their hashes. Runs and versions with the same graphs so keep one copy.
static PIECES: Mutex<BTreeMap<u128, Weak<[u32]>>> = Mutex::new(BTreeMap::new());

/// Refuses a graph that is over `budget_nodes`.
pub fn seed_sizes(whole: &WholeGraphs, seeds: &SeedSet, budget_nodes: Option<u64>) -> Result<SeedSizes, String> {
    let graphs = || seeds.rows().map(|row| row as u32);
    if let Some(budget) = budget_nodes
        && let Some(largest) = graphs().max_by_key(|&graph| whole.node_count(graph))
        && u64::from(whole.node_count(largest)) > budget
    {
        return Err(format!(
            "its graph {} has {} nodes, and `global_batch_nodes` is {budget}; raise that, since no graph is ever cut",
            show_id(&whole.table, largest).unwrap_or_else(|| format!("numbered {largest}")),
            whole.node_count(largest)
        ));
    }
    PIECES.lock().retain(|_, piece| piece.strong_count() > 0);
    Ok(SeedSizes::new(graphs().map(|graph| whole.node_count(graph)), shared))
}

fn shared(sizes: &[u32]) -> Arc<[u32]> {
    let (hash, mut pieces) = (xxh3_128(bytemuck::cast_slice(sizes)), PIECES.lock());
    let piece = pieces.get(&hash).and_then(Weak::upgrade).unwrap_or_else(|| sizes.into());
    pieces.insert(hash, Arc::downgrade(&piece));
    piece
}

fn show_id(table: &NodeType, number: u32) -> Option<String> {
    let mut row = number as usize;
    for rows in StreamReader::try_new(table.ids.map.bytes(), None).ok()? {
        let rows = rows.ok()?;
        match row.checked_sub(rows.num_rows()) {
            Some(later) => row = later,
            None => return array_value_to_string(rows.columns().first()?, row).ok().map(|id| quoted(&id)),
        }
    }
    None
}
