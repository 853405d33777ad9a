//! An edge table that has just been compiled, with its edges found by their two ends.

use std::ops::Range;
use std::sync::OnceLock;

use crate::compile::CompileError;
use crate::compile::cache::Staging;
use crate::compile::catalog::{Catalog, ColumnCatalog, EdgeCatalog, FileNames};
use crate::graph::mapped::Mapped;
use crate::graph::{DROPPED, Indexes, Number, TimeKind};
use crate::graph::{NO_SPLIT, UNMASKED_SPLIT};

/// So many edges tell a share to within a few percent, whatever the table's size.
const SAMPLE_EDGES: u64 = 1024;
/// It leaves room for a table that was filtered after its rows were doubled.
pub const NEARLY_ALL: f64 = 0.8;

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
    times: Option<(Mapped, &'a ColumnCatalog)>,
    /// The distinct ends of evenly spread rows.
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
            times: times.map(|column| staging.map(&column.file).map(|values| (values, column))).transpose()?,
            sample: Vec::new(),
            samples_by_code: OnceLock::new(),
        };
        let rows = (0..catalog.row_count as usize).step_by(stride(links.edge_count()));
        links.sample = rows.filter_map(|row| links.ends(row)).collect();
        links.sample.sort_unstable();
        links.sample.dedup();
        Ok(links)
    }

    pub fn edge_count(&self) -> u64 {
        self.catalog.row_count - self.catalog.dropped_count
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
        let unsplit = self.edge_count() - counts().sum::<u64>();
        (NO_SPLIT..=u8::MAX).zip([unsplit].into_iter().chain(counts())).collect()
    }

    pub fn split_name(&self, code: u8) -> Option<&str> {
        Some(&self.catalog.columns.splits.as_ref()?[usize::from(code.checked_sub(1)?)].0)
    }

    /// Whether rows with this code are meant for anything: to carry messages, or to be trained or tested on.
    pub fn is_in_use(&self, code: u8) -> bool {
        self.split_name(code).is_some_and(|name| name != UNMASKED_SPLIT)
    }

    pub fn time_kind(&self) -> Option<TimeKind> {
        self.times.as_ref().map(|(_, column)| TimeKind::of(column.dtype, column.duration_unit))
    }

    /// The same for all rows of a table that has no times.
    pub fn time_key(&self, row: usize, kind: TimeKind) -> i64 {
        let Some((values, ColumnCatalog { dtype, duration_unit, .. })) = &self.times else { return 0 };
        let size = dtype.size_bytes();
        kind.key(Number::read(*dtype, &values.bytes()[row * size..][..size]), *duration_unit)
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

    /// The share of those edges that this table has backwards, or 0 once it is plainly small.
    pub fn share_backwards(&self, sample: &[Ends]) -> f64 {
        // Most pairs of types have nothing in common, and a graph may have thousands of pairs.
        const GLANCE_EDGES: usize = 24;
        let is_found = |&&[src, dst]: &&Ends| !self.entries_between([dst, src]).is_empty();
        if !sample.iter().step_by((sample.len() / GLANCE_EDGES).max(1)).any(|ends| is_found(&ends)) {
            return 0.0;
        }
        sample.iter().filter(is_found).count() as f64 / sample.len() as f64
    }
}

/// Odd, since a link's two rows often alternate.
fn stride(row_count: u64) -> usize {
    (row_count / SAMPLE_EDGES) as usize | 1
}
