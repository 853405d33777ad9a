//! Sorts edges by receiver into CSC files.
//!
//! It is a distribution sort. Receivers are cut into ranges with about equally many edges. A first pass groups each
//! stretch of rows by range and writes it to a scratch file; a second collects each range and sorts it on its own.
//! Rows that are in order already skip both.

use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::{Pod, Zeroable};

use super::context::CompileContext;
use super::spill::SpillVec;
use crate::compile::CompileError;
use crate::compile::cache::Writer;
use crate::compile::catalog::{Catalog, FileNames, title};
use crate::graph::DROPPED;
use crate::graph::{Column, TimeKind};
use crate::work::Emit;

const ITEM_EDGES: usize = 1 << 17;

/// One direction of an edge type. The slices are by edge number.
pub struct Edges<'a> {
    title: String,
    senders: &'a [u32],
    receivers: &'a [u32],
    receiver_count: u32,
    is_undirected: bool,
    is_sorted: bool,
    /// Each row's split code, and whether each code is to be kept.
    pub splits: Option<(&'a [u8], [bool; 256])>,
    /// To sort by before the sender.
    pub times: Option<(EdgeTimes<'a>, TimeKind)>,
}

/// Where an edge's time comes from.
#[derive(Clone, Copy)]
pub enum EdgeTimes<'a> {
    Own(&'a Column),
    /// A column of the senders' node type.
    OfSender(&'a Column),
}

impl<'a> Edges<'a> {
    pub fn all(catalog: &Catalog, index: usize, is_reverse: bool, [src, dst]: [&'a [u32]; 2]) -> Self {
        let edges = &catalog.edges[index];
        let (senders, receivers, receiver_type) =
            if is_reverse { (dst, src, edges.from) } else { (src, dst, edges.to) };
        let noun = if is_reverse { "edges in reverse" } else { "edges" };
        Self {
            title: title(noun, &edges.name, catalog.edges.len()),
            senders,
            receivers,
            receiver_count: catalog.nodes[receiver_type].count,
            is_undirected: edges.undirected,
            is_sorted: edges.is_sorted && !is_reverse && !edges.undirected,
            splits: None,
            times: None,
        }
    }

    fn copies(&self) -> usize {
        1 + usize::from(self.is_undirected)
    }

    #[inline]
    fn for_each<R: SortKey>(&self, rows: impl Iterator<Item = usize>, mut visit: impl FnMut(R)) {
        for row in rows {
            let (sender, receiver) = (self.senders[row], self.receivers[row]);
            if sender == DROPPED || self.splits.as_ref().is_some_and(|(codes, kept)| !kept[usize::from(codes[row])]) {
                continue;
            }
            let time = |sender: u32| match self.times {
                None => 0,
                Some((EdgeTimes::Own(column), kind)) => column.time_key(row, kind),
                Some((EdgeTimes::OfSender(column), kind)) => column.time_key(sender as usize, kind),
            };
            visit(R::pack(Timed { receiver, time: time(sender), sender, number: row as u64 }));
            if self.is_undirected && sender != receiver {
                visit(R::pack(Timed { receiver: sender, time: time(receiver), sender: receiver, number: row as u64 }));
            }
        }
    }
}

/// An edge, in a form that sorts into CSC order.
trait SortKey: Pod + Ord + Send {
    fn pack(edge: Timed) -> Self;
    fn unpack(self) -> Timed;
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C, packed)]
struct Timed {
    receiver: u32,
    time: i64,
    sender: u32,
    number: u64,
}

impl SortKey for Timed {
    fn pack(edge: Timed) -> Self {
        edge
    }

    fn unpack(self) -> Timed {
        self
    }
}

/// Without a time an edge is one integer, which sorts without branches. It is not a bare `u128`, whose sort rustc
/// would take from arrow-ord, which is built unoptimised.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(transparent)]
struct Untimed(u128);

impl SortKey for Untimed {
    #[inline]
    fn pack(edge: Timed) -> Self {
        Self(u128::from(edge.receiver) << 96 | u128::from(edge.sender) << 64 | u128::from(edge.number))
    }

    #[inline]
    fn unpack(self) -> Timed {
        Timed { receiver: (self.0 >> 96) as u32, time: 0, sender: (self.0 >> 64) as u32, number: self.0 as u64 }
    }
}

pub fn write(context: &CompileContext, edges: &Edges, names: &FileNames) -> Result<(), CompileError> {
    let row_count = edges.senders.len();
    let is_wide = context.allowance.is_always_wide || u32::try_from(row_count * edges.copies()).is_err();
    let mut files = Files::create(context, names, is_wide, edges.times.is_some())?;
    match edges.times {
        Some(_) => sort::<Timed>(context, edges, &mut files)?,
        None if !edges.is_sorted => sort::<Untimed>(context, edges, &mut files)?,
        None => {
            context.progress.begin(format!("indexing {}", edges.title), row_count as u64);
            let collect = |rows: Range<usize>| {
                context.progress.advance(rows.len() as u64);
                let mut records = Vec::<Untimed>::with_capacity(rows.len());
                edges.for_each(rows, |record| records.push(record));
                Ok(Stretch::new(&records, is_wide, false))
            };
            context.pipeline.stretches(row_count, ITEM_EDGES, collect, |stretch| files.append(stretch))?;
        }
    }
    files.finish(edges.receiver_count)
}

fn sort<R: SortKey>(context: &CompileContext, edges: &Edges, files: &mut Files) -> Result<(), CompileError> {
    let CompileContext { staging, pipeline, progress, .. } = context;
    let row_count = edges.senders.len();
    let thread_records = context.share_bytes() / pipeline.threads / size_of::<R>();
    // A range should fit in the processor's cache, but very many would make the reads of the second pass small.
    let range_records = (thread_records / 2).clamp(16, 1 << 18).max(row_count / 1024);
    let ranges = Ranges::new(edges, range_records);
    let scratch = tempfile::tempfile_in(staging.scratch_folder()).map_err(|error| staging.error(error))?;
    progress.begin(format!("sorting {}", edges.title), 3 * row_count as u64);

    // For each stretch of rows: where in the file each range's records start, then where the last end.
    let mut stretches: Vec<Vec<u64>> = Vec::new();
    let record_count = AtomicU64::new(0);
    let group = |rows: Range<usize>| {
        let mut starts = vec![0; ranges.count + 1];
        edges.for_each(rows.clone(), |record: R| starts[ranges.of(record) + 1] += 1);
        (1..starts.len()).for_each(|range| starts[range] += starts[range - 1]);
        let (mut records, mut next) = (vec![R::zeroed(); starts[ranges.count]], starts.clone());
        edges.for_each(rows.clone(), |record: R| {
            let next = &mut next[ranges.of(record)];
            records[*next] = record;
            *next += 1;
        });
        let first = record_count.fetch_add(records.len() as u64, Ordering::Relaxed);
        let written = scratch.write_all_at(bytemuck::cast_slice(&records), first * size_of::<R>() as u64);
        progress.advance(rows.len() as u64);
        written
            .map(|()| starts.iter().map(|&start| first + start as u64).collect())
            .map_err(|error| staging.error(error))
    };
    let stretch_records = thread_records.min((row_count / 256).clamp(1 << 20, 1 << 22)).max(4 * ranges.count);
    pipeline.stretches(row_count, stretch_records / edges.copies(), group, |starts| {
        stretches.push(starts);
        Ok(())
    })?;

    let (is_wide, has_times) = (files.is_wide, files.times.is_some());
    let sort_range = |range: usize, emit: Emit<Stretch>| {
        let pieces = || stretches.iter().map(|starts| (starts[range], (starts[range + 1] - starts[range]) as usize));
        let mut records = SpillVec::<R>::zeroed(context, pieces().map(|(_, len)| len).sum())?;
        let mut filled = 0;
        for (start, len) in pieces() {
            let piece = bytemuck::cast_slice_mut(&mut records[filled..filled + len]);
            scratch.read_exact_at(piece, start * size_of::<R>() as u64).map_err(|error| staging.error(error))?;
            filled += len;
        }
        records.sort_unstable();
        progress.advance((2 * records.len() / edges.copies()) as u64);
        Ok(records.chunks(ITEM_EDGES).try_for_each(|records| emit(Stretch::new(records, is_wide, has_times)))?)
    };
    pipeline.in_order(ranges.count, sort_range, |stretch| files.append(stretch))
}

/// Consecutive ranges of receivers.
struct Ranges {
    /// The range of each block of `1 << shift` receivers.
    by_block: Vec<u32>,
    shift: u32,
    count: usize,
}

impl Ranges {
    /// Cuts by a sample of the rows, so that each range has about `range_records` edges. One with a hub has more.
    fn new(edges: &Edges, range_records: usize) -> Self {
        let shift = (u32::BITS - edges.receiver_count.leading_zeros()).saturating_sub(16);
        let stride = (range_records / 64) | 1;
        let mut sampled = vec![0; (edges.receiver_count >> shift) as usize + 1];
        let rows = (0..edges.senders.len()).step_by(stride);
        edges.for_each(rows, |edge: Timed| sampled[(edge.receiver >> shift) as usize] += stride);

        let (mut range, mut filled) = (0, 0);
        let assign = |records: usize| {
            if filled > 0 && filled + records > range_records {
                (range, filled) = (range + 1, 0);
            }
            filled += records;
            range
        };
        let by_block = sampled.into_iter().map(assign).collect();
        Self { by_block, shift, count: range as usize + 1 }
    }

    #[inline]
    fn of(&self, record: impl SortKey) -> usize {
        self.by_block[(record.unpack().receiver >> self.shift) as usize] as usize
    }
}

/// Some consecutive entries of the CSC.
struct Stretch {
    /// Receivers, each with its number of entries.
    runs: Vec<(u32, u32)>,
    senders: Vec<u32>,
    /// Two words each if they are wide.
    numbers: Vec<u32>,
    times: Vec<i64>,
}

impl Stretch {
    fn new<R: SortKey>(sorted: &[R], is_wide: bool, has_times: bool) -> Self {
        let edges = || sorted.iter().map(|record| record.unpack());
        let runs = sorted.chunk_by(|left, right| left.unpack().receiver == right.unpack().receiver);
        Self {
            runs: runs.map(|run| (run[0].unpack().receiver, run.len() as u32)).collect(),
            senders: edges().map(|edge| edge.sender).collect(),
            numbers: match is_wide {
                true => edges().flat_map(|edge| bytemuck::cast::<u64, [u32; 2]>(edge.number)).collect(),
                false => edges().map(|edge| edge.number as u32).collect(),
            },
            times: if has_times { edges().map(|edge| edge.time).collect() } else { Vec::new() },
        }
    }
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
            self.entry_count += u64::from(len);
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
