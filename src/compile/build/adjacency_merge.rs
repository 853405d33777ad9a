//! Merges sorted new edges into the lists that their receivers had.

use std::ops::Range;

use super::edge_rows::{SortKey, WideKey};
use super::edge_sort::SortedRange;
use super::stretch::{ITEM_EDGES, Stretch};
use crate::graph::{Csc, Indexes};
use crate::work::{Emit, PipelineError};

pub fn merge_range<K: SortKey>(
    new: SortedRange<K>,
    old: &Csc,
    is_wide: bool,
    emit: Emit<Stretch>,
) -> Result<(), PipelineError> {
    let (offsets, senders, numbers) = (old.offsets(), old.senders(), old.edge_numbers());
    let old_receivers = old.offsets.bytes().len() / if old.is_wide { 8 } else { 4 } - 1;
    let offset = |receiver: u32| offsets.get((receiver as usize).min(old_receivers)) as usize;
    let mut merger = Merger { senders, numbers, is_wide, stretch: Stretch::default(), emit };

    // Old entries are copied in runs that reach from one new edge to the next, over any number of receivers.
    let (mut copied, mut start) = (offset(new.first_receiver), 0);
    for (&end, receiver) in new.ends.iter().zip(new.first_receiver..) {
        let list = offset(receiver)..offset(receiver + 1);
        merger.stretch.runs.push((receiver, list.len() + end - start));
        for edge in new.keys[start..end].iter().map(|key| key.unpack()) {
            // Its number is higher than any old one, so it goes after the old edges of its sender.
            let from = copied.max(list.start);
            let place = from + senders[from..list.end].partition_point(|&sender| sender <= edge.sender);
            merger.copy(std::mem::replace(&mut copied, place)..place)?;
            merger.push(edge);
        }
        start = end;
    }
    merger.copy(copied..offset(new.first_receiver + new.ends.len() as u32))?;
    (merger.emit)(merger.stretch)
}

struct Merger<'a> {
    senders: &'a [u32],
    numbers: Indexes<'a>,
    is_wide: bool,
    stretch: Stretch,
    emit: Emit<'a, Stretch>,
}

impl Merger<'_> {
    fn copy(&mut self, mut entries: Range<usize>) -> Result<(), PipelineError> {
        loop {
            if self.stretch.senders.len() >= ITEM_EDGES {
                let (senders, numbers) = (Vec::with_capacity(2 * ITEM_EDGES), Vec::with_capacity(2 * ITEM_EDGES));
                (self.emit)(std::mem::replace(&mut self.stretch, Stretch { senders, numbers, ..Stretch::default() }))?;
            }
            if entries.is_empty() {
                return Ok(());
            }
            let piece = entries.start..entries.end.min(entries.start + ITEM_EDGES);
            entries.start = piece.end;
            self.stretch.senders.extend_from_slice(&self.senders[piece.clone()]);
            match (self.numbers, self.is_wide) {
                (Indexes::U32(numbers), false) => self.stretch.numbers.extend_from_slice(&numbers[piece]),
                (numbers, _) => piece.for_each(|entry| self.push_number(numbers.get(entry))),
            }
        }
    }

    fn push(&mut self, edge: WideKey) {
        self.stretch.senders.push(edge.sender);
        self.push_number(edge.number);
    }

    fn push_number(&mut self, number: u64) {
        self.stretch.numbers.extend(&[number as u32, (number >> 32) as u32][..1 + usize::from(self.is_wide)]);
    }
}
