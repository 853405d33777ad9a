//! Writes edges by receiver, as CSC files.

use std::ops::Range;

use super::adjacency_merge::merge_range;
use super::context::CompileContext;
use super::edge_rows::{Edges, PlainKey, SortKey, TimedKey, WideKey};
use super::edge_sort::{self, SortedRange};
use super::stretch::{ITEM_EDGES, Stretch};
use crate::compile::CompileError;
use crate::compile::cache::Writer;
use crate::compile::catalog::FileNames;
use crate::graph::Csc;
use crate::work::Emit;

pub fn write(context: &CompileContext, edges: &Edges, names: &FileNames) -> Result<(), CompileError> {
    let is_wide = is_wide(context, edges);
    let mut files = Files::create(context, names, is_wide, edges.times.is_some())?;
    match (is_wide, edges.times) {
        (true, _) => write_entries::<WideKey>(context, edges, &mut files),
        (false, Some(_)) => write_entries::<TimedKey>(context, edges, &mut files),
        (false, None) => write_entries::<PlainKey>(context, edges, &mut files),
    }?;
    files.finish(edges.receiver_count)
}

/// The `old` lists, with the edges that have come since.
pub fn write_merged(context: &CompileContext, new: &Edges, old: &Csc, names: &FileNames) -> Result<(), CompileError> {
    let is_wide = is_wide(context, new);
    let mut files = Files::create(context, names, is_wide, false)?;
    let append = |stretch| files.append(stretch);
    match is_wide {
        true => {
            edge_sort::sort(context, new, |range, emit| Ok(merge_range::<WideKey>(range, old, true, emit)?), append)
        }
        false => {
            edge_sort::sort(context, new, |range, emit| Ok(merge_range::<PlainKey>(range, old, false, emit)?), append)
        }
    }?;
    files.finish(new.receiver_count)
}

fn is_wide(context: &CompileContext, edges: &Edges) -> bool {
    context.allowance.is_always_wide || u32::try_from((edges.first_row + edges.row_count()) * edges.copies()).is_err()
}

fn write_entries<K: SortKey>(context: &CompileContext, edges: &Edges, files: &mut Files) -> Result<(), CompileError> {
    let (is_wide, has_times) = (files.is_wide, files.times.is_some());
    if !edges.is_sorted || has_times {
        let pack = |SortedRange { first_receiver, ends, keys }: SortedRange<K>, emit: Emit<Stretch>| {
            let mut runs = Vec::new();
            ends.iter().zip(first_receiver..).fold(0, |start, (&end, receiver)| {
                runs.extend((end > start).then_some((receiver, end - start)));
                end
            });
            let mut stretches =
                keys.chunks(ITEM_EDGES).map(|keys| Stretch::new(std::mem::take(&mut runs), keys, is_wide, has_times));
            Ok(stretches.try_for_each(emit)?)
        };
        return edge_sort::sort(context, edges, pack, |stretch| files.append(stretch));
    }

    context.progress.begin(format!("indexing {}", edges.title), edges.row_count() as u64);
    let collect = |rows: Range<usize>| {
        context.progress.advance(rows.len() as u64);
        let (mut runs, mut keys) = (Vec::new(), Vec::<K>::with_capacity(rows.len()));
        edges.for_each(rows, |receiver, key| {
            match runs.last_mut() {
                Some((last, len)) if *last == receiver => *len += 1,
                _ => runs.push((receiver, 1)),
            }
            keys.push(key);
        });
        Ok(Stretch::new(runs, &keys, is_wide, false))
    };
    context.pipeline.stretches(edges.row_count(), ITEM_EDGES, collect, |stretch| files.append(stretch))
}

struct Files<'a> {
    is_wide: bool,
    offsets: Writer<'a>,
    senders: Writer<'a>,
    numbers: Writer<'a>,
    times: Option<Writer<'a>>,
    offset_count: u64,
    entry_count: u64,
}

impl<'a> Files<'a> {
    fn create(
        context: &CompileContext<'a>,
        names: &FileNames,
        is_wide: bool,
        has_times: bool,
    ) -> Result<Self, CompileError> {
        let create = |kind| context.staging.create(&names.file(kind));
        let (offsets, senders, numbers) = (create("offsets")?, create("senders")?, create("numbers")?);
        let times = has_times.then(|| create("times")).transpose()?;
        Ok(Self { is_wide, offsets, senders, numbers, times, offset_count: 0, entry_count: 0 })
    }

    fn append(&mut self, stretch: Stretch) -> Result<(), CompileError> {
        for (receiver, len) in stretch.runs {
            self.start_columns_through(receiver)?;
            self.entry_count += len as u64;
        }
        self.senders.append(&stretch.senders)?;
        self.numbers.append(&stretch.numbers)?;
        self.times.as_mut().map_or(Ok(()), |times| times.append(&stretch.times))
    }

    fn start_columns_through(&mut self, receiver: u32) -> Result<(), CompileError> {
        while self.offset_count <= receiver.into() {
            match self.is_wide {
                true => self.offsets.append(&[self.entry_count])?,
                false => self.offsets.append(&[self.entry_count as u32])?,
            }
            self.offset_count += 1;
        }
        Ok(())
    }

    fn finish(mut self, receiver_count: u32) -> Result<(), CompileError> {
        self.start_columns_through(receiver_count)?;
        [self.offsets, self.senders, self.numbers]
            .into_iter()
            .chain(self.times)
            .try_for_each(|file| file.finish().map(drop))
    }
}
