//! The few ways in which a frame's arrays are produced.

use std::ops::Range;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::gather::{RowNumbers, gather, gather_codes};
use super::run_lengths::RunLengths;
use crate::batch::codes::Codes;
use crate::batch::columns::ColumnPath;
use crate::batch::source::Source;
use crate::frame::Extent;
use crate::graph::Scales;
use crate::sample::Subgraphs;
use crate::sample::cpu::Cpu;

/// One array, before it is written.
pub enum Values<'a> {
    /// Rows of an earlier field.
    Slice {
        of: usize,
        rows: Range<usize>,
    },
    Copy {
        bytes: &'a [u8],
        rows: usize,
    },
    /// Each less `minus`, as int64.
    Widen {
        values: &'a [u32],
        minus: u32,
    },
    /// One list after the other, as int64.
    WidenBoth([&'a [u32]; 2]),
    /// All senders, then all receivers.
    EdgeIndex(&'a Subgraphs),
    Runs32(&'a RunLengths),
    Runs64(&'a RunLengths),
    /// As int64: where each value's run starts, for all below `count`, and then where the last ends.
    Starts {
        runs: &'a RunLengths,
        count: usize,
    },
    /// As float32: so many ones, then zeros.
    Ones {
        ones: usize,
        rows: usize,
    },
    /// One row for each of `sources`, from its column's [`Scales`].
    Scales {
        path: ColumnPath,
        sources: &'a RunLengths,
        part: fn(&Scales) -> &[u8],
    },
    /// Padding writes all of it.
    Mask,
    /// Rows of the sources' columns, then zeros up to `rows`.
    Gather {
        path: ColumnPath,
        wanted: RowNumbers<'a>,
        sources: &'a RunLengths,
        rows: usize,
    },
}

impl<'a> Values<'a> {
    pub fn copy<T: Pod>(values: &'a [T]) -> Self {
        Self::Copy { bytes: cast_slice(values), rows: values.len() }
    }

    pub fn widen(values: &'a [u32]) -> Self {
        Self::Widen { values, minus: 0 }
    }

    pub fn gather(path: ColumnPath, wanted: RowNumbers<'a>, sources: &'a RunLengths) -> Self {
        Self::Gather { path, wanted, sources, rows: sources.len() }
    }

    pub fn extent(self) -> Extent {
        Extent::Own(match self {
            Self::Slice { of, rows } => return Extent::Slice { of, rows },
            Self::Copy { rows, .. } | Self::Ones { rows, .. } | Self::Gather { rows, .. } => rows,
            Self::Widen { values, .. } => values.len(),
            Self::Starts { count, .. } => count + 1,
            Self::Scales { sources, .. } => sources.iter().count(),
            Self::Mask => 0,
            Self::WidenBoth([first, second]) => first.len() + second.len(),
            Self::EdgeIndex(subgraphs) => 2 * subgraphs.senders.len(),
            Self::Runs32(runs) | Self::Runs64(runs) => runs.len(),
        })
    }

    /// Writes every byte of `out` but those of spare rows, and reads none. A padded array has `padded_rows`.
    #[inline(always)]
    pub fn write(
        self,
        cpu: Cpu,
        (all_sources, codes): (&[Source], Option<&Codes>),
        padded_rows: Option<usize>,
        out: &mut [u8],
    ) {
        let half = out.len() / size_of::<i64>() / 2;
        match self {
            Self::Slice { .. } | Self::Mask => {}
            Self::Copy { bytes, .. } => out[..bytes.len()].copy_from_slice(bytes),
            Self::Scales { path, sources, part } => {
                let rows =
                    sources.iter().filter_map(|(source, _)| all_sources[source as usize].column(path).scales.as_ref());
                for (index, row) in rows.map(|scales| part(scales)).enumerate() {
                    out[index * row.len()..][..row.len()].copy_from_slice(row);
                }
            }
            Self::Starts { runs, count } => {
                let (starts, mut next) = (cast_slice_mut(out), 0);
                for (value, rows) in runs.iter() {
                    starts[next..=value as usize].fill(rows.start as i64);
                    next = value as usize + 1;
                }
                starts[next..=count].fill(runs.len() as i64);
            }
            Self::Widen { values, minus } => widen(values, minus, cast_slice_mut(out)),
            Self::WidenBoth([first, second]) => {
                let (first_out, second_out) = cast_slice_mut(out).split_at_mut(half);
                widen(first, 0, first_out);
                widen(second, 0, second_out);
            }
            Self::EdgeIndex(subgraphs) => {
                let (senders, receivers) = cast_slice_mut(out).split_at_mut(half);
                widen(&subgraphs.senders, 0, senders);
                write_receivers(subgraphs, receivers);
            }
            Self::Runs32(runs) => write_runs(runs, |value| value as i32, cast_slice_mut(out)),
            Self::Runs64(runs) => write_runs(runs, |value| value, cast_slice_mut(out)),
            Self::Ones { ones, .. } => {
                let (ones, zeros) = cast_slice_mut::<_, f32>(out).split_at_mut(ones);
                ones.fill(1.0);
                zeros.fill(0.0);
            }
            Self::Gather { path, wanted, sources, rows } => {
                let (gathered, zeros) = out.split_at_mut(out.len() / padded_rows.unwrap_or(rows) * sources.len());
                let runs = || sources.iter().map(|(source, rows)| (source as usize, rows));
                let column = |source: usize| all_sources[source].column(path);
                match codes.filter(|_| runs().next().is_some_and(|(source, _)| column(source).texts.is_some())) {
                    Some(codes) => runs().for_each(|(source, rows)| {
                        gather_codes(column(source), &codes[&(source, path)], wanted, rows, cast_slice_mut(gathered));
                    }),
                    None => gather(cpu, runs().map(|(source, rows)| (column(source), rows)), wanted, gathered),
                }
                if padded_rows.is_none() {
                    zeros.fill(0);
                }
            }
        }
    }
}

#[inline(always)]
fn widen(values: &[u32], minus: u32, out: &mut [i64]) {
    for (out, &value) in out.iter_mut().zip(values) {
        *out = (value - minus).into();
    }
}

#[inline(always)]
fn write_runs<T: Copy>(runs: &RunLengths, convert: impl Fn(i64) -> T, out: &mut [T]) {
    for (value, rows) in runs.iter() {
        fill_forwards(out, rows, convert(value));
    }
}

#[inline(always)]
fn write_receivers(subgraphs: &Subgraphs, out: &mut [i64]) {
    for hop in &subgraphs.hops {
        for (receiver, ends) in hop.columns.clone().zip(subgraphs.column_starts(hop).windows(2)) {
            fill_forwards(out, ends[0] as usize..ends[1] as usize, receiver as i64);
        }
    }
}

/// Fills a range, and perhaps a little of what follows it. Most ranges are short, and then need no loop.
#[inline(always)]
fn fill_forwards<T: Copy>(out: &mut [T], range: Range<usize>, value: T) {
    const SHORT: usize = 12;
    match out[range.start..].first_chunk_mut() {
        Some(chunk) if range.len() <= SHORT => *chunk = [value; SHORT],
        _ => out[range].fill(value),
    }
}
