//! Sorts edges by receiver, within the memory limit.
//!
//! It is a distribution sort. Receivers are cut into ranges with about equally many edges. A first pass groups each
//! stretch of rows by range, and keeps it in memory while there is room, else in a scratch file. A second collects each
//! range, deals it out by receiver, and sorts each receiver's list.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use parking_lot::Mutex;

use super::context::CompileContext;
use super::edge_rows::{Edges, PlainKey, SortKey};
use super::spill::SpillVec;
use crate::compile::CompileError;
use crate::work::Emit;

/// A range of so many edges fits in the processor's cache.
const RANGE_EDGES: usize = 1 << 16;
/// With more, the reads of the second pass would be small.
const MAX_RANGES: usize = 1024;
/// A range of receivers with few edges still needs a counter for each.
const MAX_RANGE_RECEIVERS: u32 = 1 << 20;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct EdgeRecord<K> {
    receiver: u32,
    key: K,
}

/// The edges of some consecutive receivers, in order.
pub struct SortedRange<'a, K> {
    pub first_receiver: u32,
    /// Where each receiver's list ends in `keys`.
    pub ends: &'a [usize],
    pub keys: &'a [K],
}

/// One stretch of rows.
struct Grouped<'a, K> {
    /// Where each range's records start, then where the last end.
    starts: Vec<u32>,
    place: GroupedPlace<'a, K>,
}

enum GroupedPlace<'a, K> {
    Memory(SpillVec<'a, EdgeRecord<K>>),
    File { offset: u64 },
}

struct Sorter<'a, K> {
    context: &'a CompileContext<'a>,
    edges: &'a Edges<'a>,
    ranges: Ranges,
    scratch: File,
    scratch_bytes: AtomicU64,
    /// What threads have finished with. Memory that is new to the process is slow to touch.
    spare_records: Mutex<Vec<Vec<EdgeRecord<K>>>>,
    spare_keys: Mutex<Vec<SpillVec<'a, K>>>,
}

/// `pack` runs on other threads, and `consume` takes what it makes in the receivers' order.
pub fn sort<K: SortKey, T: Send>(
    context: &CompileContext,
    edges: &Edges,
    pack: impl Fn(SortedRange<K>, Emit<T>) -> Result<(), CompileError> + Sync,
    consume: impl FnMut(T) -> Result<(), CompileError>,
) -> Result<(), CompileError> {
    let CompileContext { staging, pipeline, progress, .. } = context;
    let row_count = edges.row_count();
    let thread_records = context.share_bytes() / pipeline.threads / size_of::<EdgeRecord<K>>();
    let range_records = (thread_records / 2).clamp(16, RANGE_EDGES).max(row_count * edges.copies() / MAX_RANGES);
    let sorter = Sorter::<K> {
        context,
        edges,
        ranges: Ranges::new(edges, range_records),
        scratch: tempfile::tempfile_in(staging.scratch_folder()).map_err(|error| staging.error(error))?,
        scratch_bytes: AtomicU64::new(0),
        spare_records: Mutex::default(),
        spare_keys: Mutex::default(),
    };
    progress.begin(format!("sorting {}", edges.title), 3 * row_count as u64);

    // The second pass needs room too.
    let kept_free_bytes = 2 * pipeline.threads * range_records * size_of::<K>();
    let stretch_records = thread_records.min((row_count / 256).clamp(1 << 20, 1 << 22)).max(4 * sorter.ranges.count());
    let mut stretches = Vec::new();
    let group = |rows| sorter.group(rows, kept_free_bytes);
    pipeline.stretches(row_count, stretch_records / edges.copies(), group, |grouped| {
        stretches.push(grouped);
        Ok(())
    })?;
    let sort_range = |range, emit: Emit<T>| sorter.sort_range(range, &stretches, |sorted| pack(sorted, emit));
    pipeline.in_order(sorter.ranges.count(), sort_range, consume)
}

impl<'a, K: SortKey> Sorter<'a, K> {
    fn group(&self, rows: Range<usize>, kept_free_bytes: usize) -> Result<Grouped<'a, K>, CompileError> {
        let (by_block, shift) = (&self.ranges.by_block[..], self.ranges.shift);
        let range_of = |receiver: u32| usize::from(by_block[(receiver >> shift) as usize]);
        let mut starts = vec![0u32; self.ranges.count() + 1];
        let counts = &mut starts[1..];
        self.edges.for_each(rows.clone(), |receiver, _: PlainKey| counts[range_of(receiver)] += 1);
        (1..starts.len()).for_each(|range| starts[range] += starts[range - 1]);

        let len = starts[self.ranges.count()] as usize;
        let fill = |records: &mut [EdgeRecord<K>]| {
            let nexts = &mut starts.clone()[..];
            self.edges.for_each(rows.clone(), |receiver, key| {
                let next = &mut nexts[range_of(receiver)];
                records[*next as usize] = EdgeRecord { receiver, key };
                *next += 1;
            });
            self.context.progress.advance(rows.len() as u64);
        };
        if let Some(mut records) = SpillVec::zeroed_on_heap(self.context, len, kept_free_bytes) {
            fill(&mut records);
            return Ok(Grouped { starts, place: GroupedPlace::Memory(records) });
        }
        let mut records = self.spare_records.lock().pop().unwrap_or_default();
        records.resize(len, EdgeRecord::zeroed());
        fill(&mut records);
        let offset = self.scratch_bytes.fetch_add(size_of_val(&records[..]) as u64, Ordering::Relaxed);
        self.scratch.write_all_at(cast_slice(&records), offset).map_err(|error| self.context.staging.error(error))?;
        self.spare_records.lock().push(records);
        Ok(Grouped { starts, place: GroupedPlace::File { offset } })
    }

    fn sort_range(
        &self,
        range: usize,
        stretches: &[Grouped<K>],
        take: impl FnOnce(SortedRange<K>) -> Result<(), CompileError>,
    ) -> Result<(), CompileError> {
        let receivers = self.ranges.receivers(range);
        let first_receiver = receivers.start;
        let mut buffer = self.spare_records.lock().pop().unwrap_or_default();
        // Each becomes where its receiver's list starts, and then where it ends.
        let mut places = vec![0; receivers.len()];
        self.for_each_piece(range, stretches, &mut buffer, |records| {
            let places = &mut places[..];
            records.iter().for_each(|record| places[(record.receiver - first_receiver) as usize] += 1);
        })?;
        let len = places.iter_mut().fold(0, |start, place| start + std::mem::replace(place, start));

        let spare = self.spare_keys.lock().pop().filter(|keys| keys.len() >= len);
        let mut room = spare.map_or_else(|| SpillVec::zeroed(self.context, len + len / 2), Ok)?;
        let keys = &mut room[..len];
        self.for_each_piece(range, stretches, &mut buffer, |records| {
            let (places, keys) = (&mut places[..], &mut keys[..]);
            for &EdgeRecord { receiver, key } in records {
                let place = &mut places[(receiver - first_receiver) as usize];
                keys[*place] = key;
                *place += 1;
            }
        })?;
        places.iter().fold(0, |start, &end| {
            keys[start..end].sort_unstable();
            end
        });
        self.context.progress.advance((2 * len / self.edges.copies()) as u64);
        take(SortedRange { first_receiver, ends: &places, keys })?;
        self.spare_records.lock().push(buffer);
        self.spare_keys.lock().push(room);
        Ok(())
    }

    fn for_each_piece(
        &self,
        range: usize,
        stretches: &[Grouped<K>],
        buffer: &mut Vec<EdgeRecord<K>>,
        mut visit: impl FnMut(&[EdgeRecord<K>]),
    ) -> Result<(), CompileError> {
        for Grouped { starts, place } in stretches {
            let piece = starts[range] as usize..starts[range + 1] as usize;
            match place {
                GroupedPlace::Memory(records) => visit(&records[piece]),
                GroupedPlace::File { offset } => {
                    buffer.resize(piece.len(), EdgeRecord::zeroed());
                    let offset = offset + (piece.start * size_of::<EdgeRecord<K>>()) as u64;
                    let read = self.scratch.read_exact_at(cast_slice_mut(buffer), offset);
                    read.map_err(|error| self.context.staging.error(error))?;
                    visit(buffer);
                }
            }
        }
        Ok(())
    }
}

/// Consecutive ranges of receivers.
struct Ranges {
    /// The range of each block of `1 << shift` receivers.
    by_block: Vec<u16>,
    shift: u32,
    /// Each range's first receiver, then their number.
    firsts: Vec<u32>,
}

impl Ranges {
    /// Cuts by a sample of the rows, so that each range has about `range_records` edges. One with a hub has more.
    fn new(edges: &Edges, range_records: usize) -> Self {
        // So few blocks keep their table in the fastest cache.
        const BLOCK_COUNT_BITS: u32 = 13;
        let shift = (u32::BITS - edges.receiver_count.leading_zeros()).saturating_sub(BLOCK_COUNT_BITS);
        let stride = (range_records / 64) | 1;
        let mut sampled = vec![0; (edges.receiver_count >> shift) as usize + 1];
        let rows = (0..edges.row_count()).step_by(stride);
        edges.for_each(rows, |receiver, _: PlainKey| sampled[(receiver >> shift) as usize] += stride);

        let (mut by_block, mut firsts, mut filled) = (Vec::new(), vec![0], 0);
        for (block, records) in (0u32..).zip(sampled) {
            let is_wide = (block << shift) - firsts[firsts.len() - 1] >= MAX_RANGE_RECEIVERS;
            if is_wide || filled > 0 && filled + records > range_records {
                firsts.push(block << shift);
                filled = 0;
            }
            filled += records;
            by_block.push(firsts.len() as u16 - 1);
        }
        firsts.push(edges.receiver_count);
        Self { by_block, shift, firsts }
    }

    fn count(&self) -> usize {
        self.firsts.len() - 1
    }

    fn receivers(&self, range: usize) -> Range<u32> {
        self.firsts[range]..self.firsts[range + 1]
    }
}
