//! The nodes that exist at a given time.

use std::sync::Arc;

use super::column::Column;
use super::mapped::Mapped;
use super::time::TimeKind;

/// A type's nodes in time order. Times are keys of the graph's [`TimeKind`].
#[derive(Debug)]
pub struct NodesByTime {
    pub times: Column,
    pub kind: TimeKind,
    pub order: Arc<Mapped>,
}

impl NodesByTime {
    pub fn time_of(&self, node: u32) -> i64 {
        self.times.time_key(node as usize, self.kind)
    }

    /// All their numbers, the oldest first.
    pub fn all(&self) -> &[u32] {
        self.order.values()
    }

    /// Those whose time is not after `time`, the oldest first.
    pub fn existing_at(&self, time: i64) -> &[u32] {
        &self.all()[..self.all().partition_point(|&node| self.time_of(node) <= time)]
    }
}
