//! Tells whether a node is in one subgraph.

/// A bit for each of a graph's nodes. Refilling it takes time by its members alone, whatever the graph's size.
#[derive(Default)]
pub struct NodeBits {
    words: Vec<u64>,
    members: Vec<u32>,
}

impl NodeBits {
    /// `nodes` are flat numbers below `node_count`.
    pub fn refill(&mut self, node_count: usize, nodes: impl Iterator<Item = u32>) {
        for node in self.members.drain(..) {
            self.words[node as usize / 64] = 0;
        }
        if self.words.len() < node_count.div_ceil(64) {
            // New zeroed memory takes no pages until they are written to, which `resize` would do.
            self.words = vec![0; node_count.div_ceil(64)];
        }
        self.members.extend(nodes);
        for &node in &self.members {
            self.words[node as usize / 64] |= 1 << (node % 64);
        }
    }

    #[inline(always)]
    pub fn contains(&self, node: u32) -> bool {
        self.words[node as usize / 64] & 1 << (node % 64) != 0
    }
}
