//! Run-length encoding, for the source, seed or type of each node.

use std::ops::Range;

/// An array in which equal values mostly come together.
#[derive(Default)]
pub struct RunLengths {
    /// Each value, with the index at which its run ends.
    ends: Vec<(i64, usize)>,
}

impl RunLengths {
    pub fn clear(&mut self) {
        self.ends.clear();
    }

    pub fn len(&self) -> usize {
        self.ends.last().map_or(0, |&(_, end)| end)
    }

    #[inline]
    pub fn push(&mut self, value: i64, count: usize) {
        match self.ends.last_mut() {
            _ if count == 0 => {}
            Some((last, end)) if *last == value => *end += count,
            _ => self.ends.push((value, self.len() + count)),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (i64, Range<usize>)> {
        self.ends.iter().scan(0, |start, &(value, end)| Some((value, std::mem::replace(start, end)..end)))
    }
}
