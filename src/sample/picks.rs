//! The edges that have been picked, but whose senders are not yet loaded.

use std::collections::HashSet;

/// Up to this many picks in a column, searching them beats hashing.
const FEW: usize = 128;

/// Indexes into a relation's arrays, for a few columns. The last column is the one being picked.
#[derive(Default)]
pub struct Picks {
    edges: Vec<usize>,
    column_start: usize,
    /// A bit for each of the column's picks, modulo 64, which spares most searches.
    filter: u64,
    /// The column's picks past the first few.
    overflow: HashSet<usize>,
}

impl Picks {
    pub fn clear(&mut self) {
        self.edges.clear();
    }

    #[inline(always)]
    pub fn start_column(&mut self) {
        self.column_start = self.edges.len();
        self.filter = 0;
        if !self.overflow.is_empty() {
            self.overflow.clear();
        }
    }

    #[inline(always)]
    pub fn all(&self) -> &[usize] {
        &self.edges
    }

    #[inline(always)]
    pub fn column(&self) -> &[usize] {
        &self.edges[self.column_start..]
    }

    /// Adds edges that [`Self::insert`] will not be asked about.
    #[inline(always)]
    pub fn extend(&mut self, edges: impl IntoIterator<Item = usize>) {
        self.edges.extend(edges);
    }

    /// Adds an edge unless the column has it, and tells whether it did.
    #[inline(always)]
    pub fn insert(&mut self, edge: usize) -> bool {
        let bit = 1 << (edge % 64);
        if (self.filter & bit != 0 || self.edges.len() - self.column_start >= FEW) && !self.admit(edge) {
            return false;
        }
        self.filter |= bit;
        self.edges.push(edge);
        true
    }

    #[inline(never)]
    fn admit(&mut self, edge: usize) -> bool {
        let column = &self.edges[self.column_start..];
        !column[..column.len().min(FEW)].contains(&edge) && (column.len() < FEW || self.overflow.insert(edge))
    }

    /// Drops the column's picks.
    pub fn restart_column(&mut self) {
        self.edges.truncate(self.column_start);
        self.start_column();
    }
}
