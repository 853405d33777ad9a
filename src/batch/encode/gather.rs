//! Copies rows of columns into a frame: the one copy that a feature goes through.

use std::ops::Range;

use crate::graph::Column;
use crate::sample::cpu::{Cpu, LINE_BYTES, PAGES_AT_ONCE, prefetch, stream};

/// How much of the table is being prefetched at any time, and how far ahead the frame is.
const AHEAD_BYTES: usize = 3072;
const MOST_ROWS_AHEAD: usize = 32;
const VALUES_AHEAD: usize = 192;
/// A smaller array is better left in the cache, where the trainer will find it.
const STREAMED_FROM_BYTES: usize = 4 << 20;

/// Node or edge numbers.
#[derive(Clone, Copy)]
pub enum RowNumbers<'a> {
    Nodes(&'a [u32]),
    Edges(&'a [u64]),
}

/// Each run names a column, and which of `rows` come from it. The columns have rows of one size.
pub fn gather<'a>(
    cpu: Cpu,
    runs: impl Iterator<Item = (&'a Column, Range<usize>)>,
    rows: RowNumbers<'_>,
    out: &mut [u8],
) {
    let streams = cpu.likes_streaming && out.len() >= STREAMED_FROM_BYTES;
    for (column, run) in runs {
        let out = &mut out[run.start * column.row_bytes()..run.end * column.row_bytes()];
        match rows {
            RowNumbers::Nodes(rows) => gather_run(cpu, streams, column, &rows[run], out),
            RowNumbers::Edges(rows) => gather_run(cpu, streams, column, &rows[run], out),
        }
    }
}

/// For one run of a column of text. `codes` has the code of each of its values.
pub fn gather_codes(column: &Column, codes: &[i64], rows: RowNumbers<'_>, run: Range<usize>, out: &mut [i64]) {
    fn look_up<R: Copy + Into<u64>>(column: &Column, codes: &[i64], rows: &[R], out: &mut [i64]) {
        let _paging = column.will_need(rows);
        let indexes: &[i32] = bytemuck::cast_slice(column.bytes());
        for (&row, out) in rows.iter().zip(out) {
            *out = usize::try_from(indexes[row.into() as usize]).map_or(-1, |index| codes[index]);
        }
    }
    match rows {
        RowNumbers::Nodes(rows) => look_up(column, codes, &rows[run.clone()], &mut out[run]),
        RowNumbers::Edges(rows) => look_up(column, codes, &rows[run.clone()], &mut out[run]),
    }
}

fn gather_run<R: Copy + Into<u64>>(cpu: Cpu, streams: bool, column: &Column, rows: &[R], out: &mut [u8]) {
    let _paging = column.will_need(rows);
    copy_rows(cpu, streams, column.bytes(), column.row_bytes(), rows, out);
}

fn copy_rows<R: Copy + Into<u64>>(cpu: Cpu, streams: bool, table: &[u8], row_bytes: usize, rows: &[R], out: &mut [u8]) {
    cpu.run(
        #[inline(always)]
        || match row_bytes {
            // With its size known, a single value is copied by one instruction.
            1 => copy_values::<1, _>(table, rows, out),
            2 => copy_values::<2, _>(table, rows, out),
            4 => copy_values::<4, _>(table, rows, out),
            8 => copy_values::<8, _>(table, rows, out),
            _ if streams => stream(prefetched(table, row_bytes, rows), out),
            _ => {
                for (row, out) in prefetched(table, row_bytes, rows).zip(out.chunks_exact_mut(row_bytes)) {
                    // A store has to read its line first.
                    prefetch_lines(out, AHEAD_BYTES, row_bytes.min(AHEAD_BYTES));
                    out.copy_from_slice(row);
                }
            }
        },
    );
}

#[inline(always)]
fn copy_values<const BYTES: usize, R: Copy + Into<u64>>(table: &[u8], rows: &[R], out: &mut [u8]) {
    let values = table.as_chunks::<BYTES>().0;
    for (index, (&row, out)) in rows.iter().zip(out.as_chunks_mut().0).enumerate() {
        if let Some(&later) = rows.get(index + VALUES_AHEAD) {
            prefetch(values, later.into() as usize);
        }
        *out = values[row.into() as usize];
    }
}

/// The rows' bytes. Taking one starts the loading of a later one; the processor itself follows a long row.
#[inline(always)]
fn prefetched<'a, R: Copy + Into<u64>>(
    table: &'a [u8],
    row_bytes: usize,
    rows: &[R],
) -> impl Iterator<Item = &'a [u8]> {
    let prefetched_bytes = row_bytes.min(AHEAD_BYTES / 2);
    let ahead = AHEAD_BYTES.div_ceil(prefetched_bytes).min(MOST_ROWS_AHEAD);
    rows.iter().enumerate().map(
        #[inline(always)]
        move |(index, &row)| {
            if index % PAGES_AT_ONCE == 0 {
                prefetch_pages(table, row_bytes, rows.get(index + ahead + PAGES_AT_ONCE..).unwrap_or_default());
            }
            if let Some(&later) = rows.get(index + ahead) {
                let start = later.into() as usize * row_bytes;
                prefetch_lines(table, start, prefetched_bytes);
                prefetch(table, start + prefetched_bytes - 1);
            }
            &table[row.into() as usize * row_bytes..][..row_bytes]
        },
    )
}

/// Inlined, it would keep the loop over rows from being inlined.
#[inline(never)]
fn prefetch_pages<R: Copy + Into<u64>>(table: &[u8], row_bytes: usize, rows: &[R]) {
    rows.iter().take(PAGES_AT_ONCE).for_each(|&row| prefetch(table, row.into() as usize * row_bytes));
}

#[inline(always)]
fn prefetch_lines(bytes: &[u8], start: usize, length: usize) {
    for line in 0..length.div_ceil(LINE_BYTES) {
        prefetch(bytes, start + line * LINE_BYTES);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_of_copying_gives_the_rows_at_any_size_and_alignment() {
        let mut random = fastrand::Rng::with_seed(0);
        for row_bytes in [1, 2, 3, 4, 8, 12, 31, 32, 33, 64, 200, 400, 2048, 5732] {
            let mut table = vec![0; 50 * row_bytes];
            random.fill(&mut table);
            for (count, offset) in [(0, 0), (1, 5), (40, 0), (41, 16), (300, 63)] {
                let rows: Vec<_> = (0..count).map(|_| random.u32(..50)).collect();
                let expected = rows.iter().map(|&row| &table[row as usize * row_bytes..][..row_bytes]);
                let expected = [vec![7; offset], expected.collect::<Vec<_>>().concat(), vec![7; 64]].concat();
                for (cpu, streams) in
                    [Cpu::default(), Cpu::PORTABLE].into_iter().flat_map(|cpu| [(cpu, false), (cpu, true)])
                {
                    let mut out = vec![7; expected.len()];
                    copy_rows(cpu, streams, &table, row_bytes, &rows, &mut out[offset..][..count * row_bytes]);
                    assert!(out == expected, "{count} rows of {row_bytes} bytes on {cpu:?}, streaming: {streams}");
                }
            }
        }
    }
}
