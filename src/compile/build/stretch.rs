//! A piece of an adjacency, on its way from a thread to the files.

use super::edge_rows::SortKey;

pub const ITEM_EDGES: usize = 1 << 17;

/// Some consecutive entries of the CSC.
#[derive(Default)]
pub struct Stretch {
    /// Receivers, each with a number of entries. Those may go on in the next stretches.
    pub runs: Vec<(u32, usize)>,
    pub senders: Vec<u32>,
    /// Two words each if they are wide.
    pub numbers: Vec<u32>,
    pub times: Vec<i64>,
}

impl Stretch {
    pub(super) fn new<K: SortKey>(runs: Vec<(u32, usize)>, keys: &[K], is_wide: bool, has_times: bool) -> Self {
        let edges = || keys.iter().map(|key| key.unpack());
        Self {
            runs,
            senders: edges().map(|edge| edge.sender).collect(),
            numbers: match is_wide {
                true => edges().flat_map(|edge| bytemuck::cast::<u64, [u32; 2]>(edge.number)).collect(),
                false => edges().map(|edge| edge.number as u32).collect(),
            },
            times: if has_times { edges().map(|edge| edge.time).collect() } else { Vec::new() },
        }
    }
}
