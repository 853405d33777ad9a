//! The columns of a node or edge type.

use std::ops::Deref;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Instant;

use parking_lot::Mutex;

use super::error::GraphError;
use super::mapped::Mapped;
use super::number::Number;
use super::paging::PagingGuard;
use super::scales::Scales;
use super::stored::StoredArray;
use super::texts::Texts;
use super::time::{DurationUnit, TimeKind};
use crate::frame::Dtype;
use crate::text::{listed, plain_name, quoted};

/// The code in a `split` column of a row that is in no split.
pub const NO_SPLIT: u8 = 0;
/// The split of the rows that no mask has.
pub const UNMASKED_SPLIT: &str = "none";

/// Values of one type and width for each row, row after row.
#[derive(Clone, Debug)]
pub struct Column {
    /// In lower case. Where `graph.yaml` gave the column a role, the role's name.
    pub name: String,
    pub dtype: Dtype,
    /// None for a column of single values.
    pub width: Option<usize>,
    /// If it holds durations.
    pub duration_unit: Option<DurationUnit>,
    /// Its name in the table, if that is another.
    pub alias: Option<String>,
    /// Of the columns that it joins, if the table gives them names.
    pub feature_names: Arc<[String]>,
    pub data: Arc<ColumnData>,
    /// If it holds text.
    pub texts: Option<Arc<Texts>>,
    /// If it holds the codes of `feature_dtype: int8`.
    pub scales: Option<Arc<Scales>>,
}

#[derive(Debug)]
pub struct ColumnData {
    stored: Arc<StoredArray>,
    map: Mapped,
    /// Until then, in milliseconds of [`CLOCK`], the column is taken to be in memory.
    trusted_until_ms: AtomicU64,
    /// Locked while the column is read whole, so that no other thread breaks its pages up.
    may_fit: Mutex<bool>,
    integer_range: OnceLock<Option<[i128; 2]>>,
}

static CLOCK: LazyLock<Instant> = LazyLock::new(Instant::now);

impl ColumnData {
    pub fn new(stored: Arc<StoredArray>) -> Arc<Self> {
        let (trusted_until_ms, may_fit) = (AtomicU64::new(0), Mutex::new(true));
        let map = Mapped::clone(&stored.map);
        Arc::new(Self { stored, map, trusted_until_ms, may_fit, integer_range: OnceLock::new() })
    }
}

impl Column {
    pub fn row_bytes(&self) -> usize {
        self.dtype.size_bytes() * self.width.unwrap_or(1)
    }

    /// Its type in batches, where text has codes.
    pub fn served_dtype(&self) -> Dtype {
        if self.texts.is_some() { Dtype::Int64 } else { self.dtype }
    }

    pub fn bytes(&self) -> &[u8] {
        self.data.map.bytes()
    }

    pub fn stored(&self) -> &Arc<StoredArray> {
        &self.data.stored
    }

    /// Keep the result while gathering these rows. If the column is not in memory this starts all their reads at once,
    /// where page faults would make one at a time. If it is, this costs a look at the clock, and a few probes a second.
    #[must_use]
    pub fn will_need<R: Copy + Into<u64>>(&self, rows: &[R]) -> Option<PagingGuard> {
        const TRUST_MS: u64 = 250;
        let now_ms = CLOCK.elapsed().as_millis() as u64;
        if rows.is_empty() || now_ms < self.data.trusted_until_ms.load(Ordering::Relaxed) {
            return None;
        }
        let (map, row_bytes) = (&self.data.map, self.row_bytes());
        if seem_in_memory(map, row_bytes, rows) || self.load_whole(rows) {
            self.data.trusted_until_ms.store(now_ms + TRUST_MS, Ordering::Relaxed);
            return None;
        }
        Some(read_rows_ahead(map, row_bytes, rows))
    }

    /// Pages that are read ahead are small ones, and stay so. So a column of which these rows touch a good share is
    /// read whole, into huge pages, until it proves not to fit. Returns whether the rows are now in memory.
    fn load_whole<R: Copy + Into<u64>>(&self, rows: &[R]) -> bool {
        let (map, row_bytes) = (&self.data.map, self.row_bytes());
        if 4 * rows.len() * row_bytes.max(rustix::param::page_size()) < map.bytes().len() {
            return false;
        }
        let mut may_fit = self.data.may_fit.lock();
        *may_fit = *may_fit && map.load(0, map.bytes().len()) && seem_in_memory(map, row_bytes, rows);
        *may_fit
    }

    /// Whether `feature_dtype` applies: to `feat`, and to other lists of floats that are not labels.
    pub fn is_feature(&self) -> bool {
        self.name == "feat" || self.dtype.is_float() && self.width.is_some() && self.name != "label"
    }

    /// The value at a row of a column of single values.
    pub fn number(&self, row: usize) -> Number {
        let size = self.dtype.size_bytes();
        Number::read(self.dtype, &self.bytes()[row * size..][..size])
    }

    /// The least and the greatest value, if it has whole numbers. Only the first call reads the column.
    pub fn integer_range(&self) -> Option<[i128; 2]> {
        fn range<T: bytemuck::Pod + Ord + Into<i128>>(map: &Mapped) -> Option<[i128; 2]> {
            let values = map.values::<T>().iter().copied();
            Some([values.clone().min()?.into(), values.max()?.into()])
        }
        let map = &self.data.map;
        *self.data.integer_range.get_or_init(|| match self.dtype {
            _ if self.texts.is_some() => None,
            Dtype::Bool | Dtype::Uint8 => range::<u8>(map),
            Dtype::Uint16 => range::<u16>(map),
            Dtype::Uint32 => range::<u32>(map),
            Dtype::Uint64 => range::<u64>(map),
            Dtype::Int8 => range::<i8>(map),
            Dtype::Int16 => range::<i16>(map),
            Dtype::Int32 => range::<i32>(map),
            Dtype::Int64 => range::<i64>(map),
            Dtype::Float16 | Dtype::Bfloat16 | Dtype::Float32 | Dtype::Float64 | Dtype::TimestampNs => None,
        })
    }

    /// The value at a row of a `time` column, as a key of the graph's kind.
    #[inline]
    pub fn time_key(&self, row: usize, kind: TimeKind) -> i64 {
        kind.key(self.number(row), self.duration_unit)
    }
}

/// Whether a sample of the rows is all in memory.
pub fn seem_in_memory<R: Copy + Into<u64>>(map: &Mapped, row_bytes: usize, rows: &[R]) -> bool {
    const PROBES: usize = 256;
    let mut sample = rows.iter().step_by(rows.len().div_ceil(PROBES).max(1));
    sample.all(|&row| map.is_in_memory(row.into() as usize * row_bytes))
}

/// Starts reading all the rows, and waits for none. Keep the result until they have been used.
pub fn read_rows_ahead<R: Copy + Into<u64>>(map: &Mapped, row_bytes: usize, rows: &[R]) -> PagingGuard {
    let starts = rows.iter().map(|&row| row.into() as usize * row_bytes);
    let mut ranges: Vec<_> = starts.map(|start| start..start + row_bytes).collect();
    ranges.sort_unstable_by_key(|range| range.start);
    map.read_ranges_ahead(&ranges)
}

/// The `split` column: a code for each row, which is [`NO_SPLIT`] or one more than an index into `names`.
#[derive(Clone, Debug)]
pub struct Splits {
    /// Sorted, trimmed, and in lower case as far as they are ASCII.
    pub names: Vec<String>,
    pub counts: Vec<u64>,
    pub codes: Arc<Mapped>,
    pub codes_hash: u64,
}

impl Splits {
    pub fn code(&self, name: &str) -> Option<u8> {
        self.names.iter().position(|known| known.eq_ignore_ascii_case(name)).map(|index| index as u8 + 1)
    }

    /// For each code, whether it is that of one of these splits.
    pub fn select(&self, names: &[String]) -> [bool; 256] {
        let mut is_selected = [false; 256];
        names.iter().filter_map(|name| self.code(name)).for_each(|code| is_selected[usize::from(code)] = true);
        is_selected
    }

    /// The rows of the selected splits.
    pub fn count(&self, is_selected: &[bool; 256]) -> u64 {
        self.counts.iter().zip(&is_selected[1..]).filter(|(_, is_selected)| **is_selected).map(|(count, _)| count).sum()
    }
}

/// A type's columns. It derefs to those that can be gathered.
#[derive(Clone, Debug)]
pub struct Columns {
    /// The start of a message about them, such as "/data/cora: the nodes".
    pub owner: String,
    pub usable: Vec<Column>,
    /// Names, each with the whole message that says why the column cannot be gathered.
    pub unusable: Vec<(String, String)>,
    /// Likewise for `weight`, `time` and `split`, where they cannot play that role.
    pub unfit: Vec<(String, String)>,
    pub splits: Option<Splits>,
    /// The roles that `graph.yaml` sets to `false`.
    pub denied_roles: Vec<String>,
    /// Where nothing says whether the table has a `time`: the columns that look like one.
    pub date_columns: Vec<String>,
}

impl Columns {
    /// Whether the table has such a column, be it one that cannot be gathered.
    pub fn has(&self, name: &str) -> bool {
        let name = plain_name(name);
        self.usable(&name).is_some() || reason(&self.unusable, &name).is_some()
    }

    /// The column with this name, whatever its case and padding, or why there is none to gather.
    pub fn find(&self, name: &str) -> Result<&Column, GraphError> {
        let name = plain_name(name);
        self.usable(&name).ok_or_else(|| {
            reason(&self.unusable, &name).unwrap_or_else(|| {
                let known = listed(self.usable.iter().map(|column| &column.name));
                GraphError(format!("{} have no column {}; they have {known}", self.owner, quoted(&name)))
            })
        })
    }

    /// The `weight`, `label` or `time` column, if there is one.
    pub fn role(&self, role: &str) -> Result<Option<&Column>, GraphError> {
        match reason(&self.unfit, role) {
            _ if self.denies(role) => Ok(None),
            Some(error) => Err(error),
            None => self.has(role).then(|| self.find(role)).transpose(),
        }
    }

    pub fn denies(&self, role: &str) -> bool {
        self.denied_roles.iter().any(|denied| denied == role)
    }

    /// None if the rows have no split.
    pub fn split_names(&self) -> Option<&[String]> {
        self.splits.as_ref().map(|splits| &splits.names[..])
    }

    pub fn splits(&self) -> Result<Option<&Splits>, GraphError> {
        reason(&self.unfit, "split").map_or(Ok(self.splits.as_ref()), Err)
    }

    fn usable(&self, name: &str) -> Option<&Column> {
        let by_alias = || self.usable.iter().find(|column| column.alias.as_deref() == Some(name));
        self.usable.iter().find(|column| column.name == name).or_else(by_alias)
    }
}

fn reason(reasons: &[(String, String)], name: &str) -> Option<GraphError> {
    reasons.iter().find(|(known, _)| known == name).map(|(_, message)| GraphError(message.clone()))
}

impl Deref for Columns {
    type Target = [Column];

    fn deref(&self) -> &[Column] {
        &self.usable
    }
}
