//! Finds a link whose rows lie in two splits, in a table whose links go both ways.
//!
//! The adjacency has a node's edges by sender, so rows with the same ends are side by side there. Only a row and its
//! mirror row are apart, and a sum over all rows tells for which splits those have to be looked up.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::context::CompileContext;
use super::links::{Links, NEARLY_ALL};
use super::spill::SpillVec;
use crate::compile::CompileError;
use crate::compile::catalog::SplitLink;
use crate::graph::TimeKind;
use crate::work::ITEM_BYTES;

const ITEM_NODES: usize = 1 << 14;

/// The first of each kind, in the order of the adjacency.
#[derive(Default)]
pub struct Found {
    pub link: Option<SplitLink>,
    /// Its rows have the same time too. Links at other times are other events, which a temporal stream keeps apart.
    pub event: Option<SplitLink>,
}

pub fn find(context: &CompileContext, table: &Links) -> Result<Found, CompileError> {
    let (catalog, mut found) = (table.catalog, Found::default());
    let is_in_use: [bool; 256] = {
        let codes: Vec<_> = table.code_counts().into_iter().map(|(code, _)| table.is_in_use(code)).collect();
        std::array::from_fn(|code| codes.get(code) == Some(&true))
    };
    if catalog.directed || catalog.from != catalog.to || is_in_use.iter().filter(|is_in_use| **is_in_use).count() < 2 {
        return Ok(found);
    }
    let without_loops: Vec<_> = table.sample.iter().copied().filter(|[src, dst]| src != dst).collect();
    if !catalog.undirected && table.share_backwards(&without_loops) < NEARLY_ALL {
        return Ok(found);
    }

    let needs_look_up = if catalog.undirected { None } else { codes_to_look_up(context, table, &is_in_use)? };
    let (search, is_done) = (Search { context, table, is_in_use, needs_look_up }, AtomicBool::new(false));
    let search = |nodes| if is_done.load(Relaxed) { Ok(Found::default()) } else { search.among(nodes) };
    context.pipeline.stretches(table.receiver_count, ITEM_NODES, search, |later| {
        found = Found { link: found.link.take().or(later.link), event: found.event.take().or(later.event) };
        is_done.store(found.event.is_some(), Relaxed);
        Ok(())
    })?;
    Ok(found)
}

/// A split that has each of its rows' mirror rows needs no look-up: a row of another split with those ends lies beside
/// one of the two. That leaves the pairs of uneven splits, and looking from the smaller of each is enough.
fn codes_to_look_up(
    context: &CompileContext,
    table: &Links,
    is_in_use: &[bool; 256],
) -> Result<Option<[bool; 256]>, CompileError> {
    let (src, dst, codes) = (table.src(), table.dst(), table.codes().unwrap_or_default());
    let sum_up = |rows: Range<usize>| {
        let mut sums = [0u64; 256];
        for ((&src, &dst), &code) in src[rows.clone()].iter().zip(&dst[rows.clone()]).zip(&codes[rows]) {
            let sum = &mut sums[usize::from(code)];
            *sum = sum.wrapping_add(hash(src, dst)).wrapping_sub(hash(dst, src));
        }
        Ok::<_, CompileError>(sums)
    };
    let mut totals = [0u64; 256];
    context.pipeline.stretches(codes.len(), ITEM_BYTES, sum_up, |sums| {
        totals.iter_mut().zip(sums).for_each(|(total, sum)| *total = total.wrapping_add(sum));
        Ok(())
    })?;

    let mut uneven = table.code_counts();
    uneven.retain(|&(code, _)| is_in_use[usize::from(code)] && totals[usize::from(code)] != 0);
    uneven.sort_by_key(|&(_, count)| count);
    uneven.pop();
    let is_listed = |code| uneven.iter().any(|&(listed, _)| usize::from(listed) == code);
    Ok((!uneven.is_empty()).then(|| std::array::from_fn(is_listed)))
}

#[inline]
fn hash(src: u32, dst: u32) -> u64 {
    let ends = u64::from(src) << 32 | u64::from(dst);
    let product = u128::from(ends ^ 0x2d35_8dcc_aa6c_78a5) * u128::from(ends ^ 0x8bb8_4b93_962e_acc9);
    (product >> 64) as u64 ^ product as u64
}

struct Search<'a> {
    context: &'a CompileContext<'a>,
    table: &'a Links<'a>,
    /// By code.
    is_in_use: [bool; 256],
    /// By code, if any does.
    needs_look_up: Option<[bool; 256]>,
}

impl Search<'_> {
    fn among(&self, receivers: Range<usize>) -> Result<Found, CompileError> {
        let (table, mut found) = (self.table, Found::default());
        let mut scratch = SpillVec::zeroed(self.context, 0)?;
        for receiver in receivers {
            let column = table.entries_to(receiver);
            let senders = &table.senders()[column.clone()];
            // Without an early exit the compiler compares many senders at once.
            let has_repeats = senders.windows(2).fold(false, |has_repeats, pair| has_repeats | (pair[0] == pair[1]));
            if !has_repeats && self.needs_look_up.is_none() {
                continue;
            }
            let mut next_entry = column.start;
            for parallel in senders.chunk_by(u32::eq) {
                let entries = next_entry..next_entry + parallel.len();
                next_entry = entries.end;
                let looks_up = (self.needs_look_up.as_ref())
                    .is_some_and(|codes| entries.clone().any(|entry| codes[usize::from(table.code_at(entry))]));
                let mirrored = if looks_up { table.entries_between([receiver as u32, parallel[0]]) } else { 0..0 };
                if entries.len() + mirrored.len() > 1 {
                    self.compare(entries.chain(mirrored), &mut scratch, &mut found)?;
                    if found.event.is_some() {
                        return Ok(found);
                    }
                }
            }
        }
        Ok(found)
    }

    /// `entries` all join the same two nodes.
    fn compare(
        &self,
        entries: impl Iterator<Item = usize> + Clone,
        scratch: &mut SpillVec<[u64; 3]>,
        found: &mut Found,
    ) -> Result<(), CompileError> {
        let (table, codes) = (self.table, self.table.codes().unwrap_or_default());
        let rows = entries.map(|entry| table.row(entry)).filter(|&row| self.is_in_use[usize::from(codes[row])]);
        let Some(first) = rows.clone().next() else { return Ok(()) };
        let Some(other) = rows.clone().find(|&row| codes[row] != codes[first]) else { return Ok(()) };
        let describe = |mut rows: [usize; 2]| {
            rows.sort_unstable();
            rows.map(|row| (row as u64, table.split_name(codes[row]).unwrap_or_default().to_owned()))
        };
        found.link.get_or_insert_with(|| describe([first, other]));

        let kind = table.time_kind().unwrap_or(TimeKind::Int);
        scratch.clear();
        for row in rows {
            scratch.extend(&[[table.time_key(row, kind) as u64, codes[row].into(), row as u64]])?;
        }
        scratch.sort_unstable();
        let clash = scratch.windows(2).find(|pair| pair[0][0] == pair[1][0] && pair[0][1] != pair[1][1]);
        found.event = clash.map(|pair| describe([pair[0][2] as usize, pair[1][2] as usize]));
        Ok(())
    }
}
