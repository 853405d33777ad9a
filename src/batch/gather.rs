//! Copies rows of columns into a frame: the one copy that a feature goes through.

use std::ops::Range;

use crate::graph::Column;
use crate::sample::cpu::{Cpu, LINE_BYTES, prefetch};

/// Node or edge numbers.
#[derive(Clone, Copy)]
pub enum Rows<'a> {
    Nodes(&'a [u32]),
    Edges(&'a [u64]),
}

/// Each run names a column, and which of `rows` come from it. The columns have rows of one size.
pub fn gather<'a>(cpu: Cpu, runs: impl Iterator<Item = (&'a Column, Range<usize>)>, rows: Rows<'_>, out: &mut [u8]) {
    for (column, run) in runs {
        let out = &mut out[run.start * column.row_bytes()..run.end * column.row_bytes()];
        match rows {
            Rows::Nodes(rows) => gather_run(cpu, column, &rows[run], out),
            Rows::Edges(rows) => gather_run(cpu, column, &rows[run], out),
        }
    }
}

fn gather_run<R: Copy + Into<u64>>(cpu: Cpu, column: &Column, rows: &[R], out: &mut [u8]) {
    column.will_need(rows);
    let table = column.bytes();
    cpu.run(
        #[inline(always)]
        || match column.row_bytes() {
            1 => copy_rows(table, 1, rows, out),
            2 => copy_rows(table, 2, rows, out),
            4 => copy_rows(table, 4, rows, out),
            8 => copy_rows(table, 8, rows, out),
            row_bytes => copy_rows(table, row_bytes, rows, out),
        },
    );
}

#[inline(always)]
fn copy_rows<R: Copy + Into<u64>>(table: &[u8], row_bytes: usize, rows: &[R], out: &mut [u8]) {
    let prefetched_bytes = row_bytes.min(1024);
    let ahead = (4096 / prefetched_bytes).min(32);
    for (index, (&row, out)) in rows.iter().zip(out.chunks_exact_mut(row_bytes)).enumerate() {
        if let Some(&row) = rows.get(index + ahead) {
            let start = row.into() as usize * row_bytes;
            for offset in (0..prefetched_bytes).step_by(LINE_BYTES) {
                prefetch(table, start + offset);
            }
            prefetch(table, start + prefetched_bytes - 1);
        }
        out.copy_from_slice(&table[row.into() as usize * row_bytes..][..row_bytes]);
    }
}
