//! An edge table that has just been compiled, with its edges found by their two ends.

use std::ops::Range;
use std::sync::OnceLock;

use crate::compile::CompileError;
use crate::compile::cache::Staging;
use crate::compile::catalog::{Catalog, EdgeCatalog, FileNames};
use crate::graph::mapped::Mapped;
use crate::graph::{DROPPED, Indexes};
use crate::graph::{NO_SPLIT, UNMASKED_SPLIT};

/// So many edges tell a share to within a few percent, whatever the table's size.
const SAMPLE_EDGES: u64 = 1024;

/// An edge's `src` and `dst`.
pub type Ends = [u32; 2];

pub struct Links<'a> {
    pub catalog: &'a EdgeCatalog,
    pub receiver_count: usize,
    src: Mapped,
    dst: Mapped,
    offsets: Mapped,
    senders: Mapped,
    numbers: Mapped,
    codes: Option<Mapped>,
    /// With the size of one value.
    times: Option<(Mapped, usize)>,
    /// The ends of evenly spread rows.
    pub sample: Vec<Ends>,
    samples_by_code: OnceLock<Vec<Vec<Ends>>>,
}

impl<'a> Links<'a> {
    pub fn open(staging: &Staging, graph: &'a Catalog, index: usize) -> Result<Self, CompileError> {
        let (catalog, names) = (&graph.edges[index], FileNames::edges(index));
        let map = |kind| staging.map(&names.file(kind));
        let (columns, times) = (&catalog.columns, catalog.columns.times());
        let mut links = Self {
            catalog,
            receiver_count: graph.nodes[catalog.to].count as usize,
            src: map("src")?,
            dst: map("dst")?,
            offsets: map("offsets")?,
            senders: map("senders")?,
            numbers: map("numbers")?,
            codes: columns.splits.as_ref().map(|_| map("split")).transpose()?,
            times: times
                .map(|times| staging.map(&times.file).map(|map| (map, times.dtype.size_bytes())))
                .transpose()?,
            sample: Vec::new(),
            samples_by_code: OnceLock::new(),
        };
        let rows = (0..catalog.row_count as usize).step_by(stride(catalog.row_count - catalog.dropped_count));
        links.sample = rows.filter_map(|row| links.ends(row)).collect();
        Ok(links)
    }

    pub fn src(&self) -> &[u32] {
        self.src.values()
    }

    pub fn dst(&self) -> &[u32] {
        self.dst.values()
    }

    /// None for a row that was dropped.
    fn ends(&self, row: usize) -> Option<Ends> {
        Some([self.src()[row], self.dst()[row]]).filter(|&[src, _]| src != DROPPED)
    }

    #[inline]
    fn indexes<'m>(&self, file: &'m Mapped) -> Indexes<'m> {
        let is_wide = self.offsets.bytes().len() == 8 * (self.receiver_count + 1);
        if is_wide { Indexes::U64(file.values()) } else { Indexes::U32(file.values()) }
    }

    /// By entry of the adjacency.
    #[inline]
    pub fn senders(&self) -> &[u32] {
        self.senders.values()
    }

    #[inline]
    pub fn entries_to(&self, receiver: usize) -> Range<usize> {
        let offsets = self.indexes(&self.offsets);
        offsets.get(receiver) as usize..offsets.get(receiver + 1) as usize
    }

    #[inline]
    pub fn entries_between(&self, [src, dst]: Ends) -> Range<usize> {
        let column = self.entries_to(dst as usize);
        let start = column.start + self.senders()[column.clone()].partition_point(|&sender| sender < src);
        start..start + self.senders()[start..column.end].partition_point(|&sender| sender == src)
    }

    #[inline]
    pub fn row(&self, entry: usize) -> usize {
        self.indexes(&self.numbers).get(entry) as usize
    }

    /// By row. None if the table has no splits.
    #[inline]
    pub fn codes(&self) -> Option<&[u8]> {
        self.codes.as_ref().map(Mapped::bytes)
    }

    #[inline]
    pub fn code_at(&self, entry: usize) -> u8 {
        self.codes().map_or(NO_SPLIT, |codes| codes[self.row(entry)])
    }

    /// Each code, with its number of edges.
    pub fn code_counts(&self) -> Vec<(u8, u64)> {
        let counts = || self.catalog.columns.splits.iter().flatten().map(|(_, count)| *count);
        let unsplit = self.catalog.row_count - self.catalog.dropped_count - counts().sum::<u64>();
        (NO_SPLIT..=u8::MAX).zip([unsplit].into_iter().chain(counts())).collect()
    }

    pub fn split_name(&self, code: u8) -> Option<&str> {
        Some(&self.catalog.columns.splits.as_ref()?[usize::from(code.checked_sub(1)?)].0)
    }

    /// Whether rows with this code are meant for anything: to carry messages, or to be trained or tested on.
    pub fn is_in_use(&self, code: u8) -> bool {
        self.split_name(code).is_some_and(|name| name != UNMASKED_SPLIT)
    }

    /// Equal for rows with equal times, and for all rows of a table that has none.
    pub fn time_bits(&self, row: usize) -> u64 {
        let bytes = self.times.iter().flat_map(|(times, size)| &times.bytes()[row * size..][..*size]);
        bytes.fold(0, |bits, &byte| bits << 8 | u64::from(byte))
    }

    /// The distinct ends of evenly spread rows of one split. A small test split would be missed by [`Self::sample`].
    pub fn sample_of(&self, code: u8) -> &[Ends] {
        let take_samples = || {
            let strides: Vec<_> = self.code_counts().into_iter().map(|(_, count)| stride(count)).collect();
            let (mut samples, mut to_skip) = (vec![Vec::new(); strides.len()], vec![0; strides.len()]);
            for (row, code) in self.codes().unwrap_or_default().iter().map(|&code| usize::from(code)).enumerate() {
                if to_skip[code] == 0 {
                    samples[code].extend(self.ends(row));
                    to_skip[code] = strides[code];
                }
                to_skip[code] -= 1;
            }
            for sample in &mut samples {
                sample.sort_unstable();
                sample.dedup();
            }
            samples
        };
        match self.codes {
            Some(_) => &self.samples_by_code.get_or_init(take_samples)[usize::from(code)],
            None => &self.sample,
        }
    }

    /// Whether this table has at least nine in ten of those edges backwards.
    pub fn has_nearly_all_backwards(&self, sample: &[Ends]) -> bool {
        const CHANCE_MISSES: usize = 24;
        let mut misses = 0;
        for (seen, &[src, dst]) in sample.iter().enumerate() {
            misses += usize::from(self.entries_between([dst, src]).is_empty());
            // Most pairs of types have nothing in common, and a graph may have thousands of pairs.
            if 10 * misses > sample.len() || misses > CHANCE_MISSES && misses > seen {
                return false;
            }
        }
        !sample.is_empty()
    }
}

/// Odd, since a link's two rows often alternate.
fn stride(row_count: u64) -> usize {
    (row_count / SAMPLE_EDGES) as usize | 1
}
