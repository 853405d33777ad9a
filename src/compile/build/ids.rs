//! Node ids: reading them, putting them in order, and finding an id's number.

use std::array::from_fn;
use std::hint::black_box;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_array::{Array, ArrayRef, Int64Array, LargeStringArray, UInt64Array, new_null_array};
use arrow_cast::display::array_value_to_string;
use arrow_schema::DataType;
use rayon::slice::ParallelSliceMut;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::context::CompileContext;
use super::kernels::cast;
use super::spill::SpillVec;
use crate::compile::CompileError;
use crate::graph::DROPPED;
use crate::tables::{IdKind, without_zero_fraction};
use crate::text::quoted;

/// Flipping it makes signed integers sort as unsigned ones.
const SIGN_BIT: u64 = 1 << 63;

/// An id in a form that sorts as ids are numbered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Id<'a> {
    Integer(u64),
    Text(&'a [u8]),
}

/// A column's values as ids of one kind. One that is null, or is no id of that kind, is null.
pub enum IdBatch {
    Signed(Int64Array),
    Unsigned(UInt64Array),
    Text(LargeStringArray),
}

impl IdBatch {
    pub fn new(array: &ArrayRef, kind: IdKind) -> Self {
        let cast = |array: &ArrayRef, to| cast(array, &to).unwrap_or_else(|_| new_null_array(&to, array.len()));
        let texts = || cast(array, DataType::LargeUtf8).as_string::<i64>().clone();
        let stored = match array.data_type() {
            DataType::Dictionary(_, values) => values,
            stored => stored,
        };
        let array = match stored {
            DataType::Decimal64(_, 0) | DataType::Decimal128(_, 0) | DataType::Decimal256(_, 0) => array.clone(),
            _ if stored.is_integer() => array.clone(),
            // pandas turns integers into floats when one is missing. Beyond their precision they are no longer ids.
            _ if stored.is_numeric() => {
                let limit = 2f64.powi(if *stored == DataType::Float32 { 24 } else { 53 });
                let whole = |value: f64| (value.fract() == 0.0 && value.abs() < limit).then_some(value as i64);
                let floats = cast(array, DataType::Float64);
                Arc::new(floats.as_primitive::<Float64Type>().iter().map(|value| whole(value?)).collect::<Int64Array>())
            }
            _ => {
                return match kind {
                    IdKind::Signed => Self::Signed(texts().iter().map(parse_integer).collect()),
                    IdKind::Unsigned => Self::Unsigned(texts().iter().map(parse_integer).collect()),
                    IdKind::Text => Self::Text(texts()),
                };
            }
        };
        match kind {
            IdKind::Signed => Self::Signed(cast(&array, DataType::Int64).as_primitive().clone()),
            IdKind::Unsigned => Self::Unsigned(cast(&array, DataType::UInt64).as_primitive().clone()),
            IdKind::Text => Self::Text(cast(&array, DataType::LargeUtf8).as_string().clone()),
        }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Signed(ids) => ids.len(),
            Self::Unsigned(ids) => ids.len(),
            Self::Text(ids) => ids.len(),
        }
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<Id<'_>> {
        match self {
            Self::Signed(ids) => ids.is_valid(index).then(|| Id::Integer(ids.value(index) as u64 ^ SIGN_BIT)),
            Self::Unsigned(ids) => ids.is_valid(index).then(|| Id::Integer(ids.value(index))),
            Self::Text(ids) => ids.is_valid(index).then(|| Id::Text(ids.value(index).as_bytes())),
        }
    }
}

fn parse_integer<T: std::str::FromStr>(text: Option<&str>) -> Option<T> {
    without_zero_fraction(text?).parse().ok()
}

/// A value for a message, in quotes; None if it is null.
pub fn shown(array: &ArrayRef, index: usize) -> Option<String> {
    let mut value = array.slice(index, 1);
    // Arrow cannot print a time in a named zone without a table of zones.
    if let DataType::Timestamp(unit, Some(_)) = value.data_type() {
        value = cast(&value, &DataType::Timestamp(*unit, None)).ok()?;
    }
    (value.logical_null_count() == 0).then(|| quoted(&array_value_to_string(&value, 0).unwrap_or_default()))
}

pub struct IdList<'a> {
    context: &'a CompileContext<'a>,
    pub kind: IdKind,
    /// The integers, or where each id's text ends.
    words: SpillVec<'a, u64>,
    text: SpillVec<'a, u8>,
}

impl<'a> IdList<'a> {
    pub fn new(context: &'a CompileContext<'a>, kind: IdKind) -> Result<Self, CompileError> {
        Ok(Self { context, kind, words: SpillVec::zeroed(context, 0)?, text: SpillVec::zeroed(context, 0)? })
    }

    pub fn keep_off_heap(&mut self) {
        self.words.keep_off_heap();
        self.text.keep_off_heap();
    }

    pub fn len(&self) -> usize {
        self.words.len()
    }

    #[inline]
    pub fn get(&self, index: usize) -> Id<'_> {
        if self.kind != IdKind::Text {
            return Id::Integer(self.words[index]);
        }
        let start = index.checked_sub(1).map_or(0, |before| self.words[before]);
        Id::Text(&self.text[start as usize..self.words[index] as usize])
    }

    pub fn push(&mut self, id: Id) -> Result<(), CompileError> {
        if self.len() == DROPPED as usize {
            return Err(CompileError::message(format!(
                "a node type is over the limit of {DROPPED} nodes; split it in two"
            )));
        }
        match id {
            Id::Integer(word) => self.words.extend(&[word]),
            Id::Text(text) => self.text.extend(text).and_then(|()| self.words.extend(&[self.text.len() as u64])),
        }
    }

    /// Some of the ids, as the user wrote them.
    pub fn to_arrow(&self, range: std::ops::Range<usize>) -> ArrayRef {
        let words = self.words[range.clone()].iter().copied();
        let text = |index| if let Id::Text(text) = self.get(index) { String::from_utf8_lossy(text) } else { "".into() };
        match self.kind {
            IdKind::Signed => Arc::new(Int64Array::from_iter_values(words.map(|word| (word ^ SIGN_BIT) as i64))),
            IdKind::Unsigned => Arc::new(UInt64Array::from_iter_values(words)),
            IdKind::Text => Arc::new(LargeStringArray::from_iter_values(range.map(text))),
        }
    }

    /// The ids in order, and the index that each had here. Equal ids keep their order.
    pub fn sorted(&self) -> Result<(Self, SpillVec<'a, u32>), CompileError> {
        // Sorting by the first 8 bytes that can differ spares most comparisons a look at the text.
        let shared_len = (1..self.len()).fold(usize::MAX, |len, index| match (self.get(0), self.get(index)) {
            (Id::Text(first), Id::Text(text)) => first.iter().zip(text).take(len).take_while(|(a, b)| a == b).count(),
            _ => 0,
        });
        let mut keys = SpillVec::<[u64; 2]>::zeroed(self.context, self.len())?;
        for (index, key) in keys.iter_mut().enumerate() {
            let start = match self.get(index) {
                Id::Integer(word) => word,
                Id::Text(text) => {
                    let bytes = text.iter().skip(shared_len).chain([&0; 8]).take(8);
                    bytes.fold(0, |word, &byte| word << 8 | u64::from(byte))
                }
            };
            *key = [start, index as u64];
        }

        let threads = rayon::ThreadPoolBuilder::new().num_threads(self.context.pipeline.threads).build();
        let threads =
            threads.map_err(|error| CompileError::message(format!("cannot start threads to sort with: {error}")))?;
        let whole = |index: u64| (self.get(index as usize), index);
        let keys = &mut keys[..];
        threads
            .install(|| keys.par_sort_unstable_by(|a, b| a[0].cmp(&b[0]).then_with(|| whole(a[1]).cmp(&whole(b[1])))));

        let (mut sorted, mut order) =
            (Self::new(self.context, self.kind)?, SpillVec::zeroed(self.context, self.len())?);
        for (&[_, index], place) in keys.iter().zip(order.iter_mut()) {
            sorted.push(self.get(index as usize))?;
            *place = index as u32;
        }
        Ok((sorted, order))
    }
}

/// Distinct ids, with a hash table over them that can live on disk too.
pub struct IdSet<'a> {
    pub ids: IdList<'a>,
    /// One more than an index into `ids`, or 0. A power of two of them, at most half in use.
    slots: SpillVec<'a, u32>,
    /// Random, so that no set of ids is slow.
    seed: u64,
}

impl<'a> IdSet<'a> {
    pub fn new(ids: IdList<'a>) -> Result<Self, CompileError> {
        let mut set = Self { slots: SpillVec::zeroed(ids.context, 0)?, ids, seed: fastrand::u64(..) };
        set.rehash()?;
        Ok(set)
    }

    pub fn insert_all(&mut self, batch: &IdBatch) -> Result<(), CompileError> {
        let unknown = self.find_all(batch).into_iter().enumerate().filter(|(_, index)| *index == DROPPED);
        unknown.filter_map(|(row, _)| batch.get(row)).try_for_each(|id| self.insert(id))
    }

    /// Each id's index in `ids`, or [`DROPPED`].
    fn find_all(&self, batch: &IdBatch) -> Vec<u32> {
        const GROUP: usize = 128;
        let mut indexes = Vec::with_capacity(batch.len());
        for start in (0..batch.len()).step_by(GROUP) {
            // A lookup is up to three cache misses in a row. Taking each step for a whole group lets them overlap.
            let ids: [_; GROUP] = from_fn(|at| (start + at < batch.len()).then(|| batch.get(start + at)).flatten());
            let homes = ids.map(|id| id.map_or(0, |id| self.home(id)));
            let held = homes.map(|slot| self.slots[slot]);
            let held = held.map(|held| held.checked_sub(1).map(|index| self.ids.get(index as usize)));
            black_box((&held, held.map(|id| if let Some(Id::Text(text)) = id { text.first().copied() } else { None })));
            let find = |(id, home): (Option<Id>, usize)| id.map_or(0, |id| self.slots[self.slot(id, home)]);
            indexes.extend(ids.into_iter().zip(homes).map(|pair| find(pair).checked_sub(1).unwrap_or(DROPPED)));
        }
        indexes.truncate(batch.len());
        indexes
    }

    fn insert(&mut self, id: Id) -> Result<(), CompileError> {
        let slot = self.slot(id, self.home(id));
        if self.slots[slot] == 0 {
            self.ids.push(id)?;
            self.slots[slot] = self.ids.len() as u32;
            if 2 * self.ids.len() > self.slots.len() {
                self.rehash()?;
            }
        }
        Ok(())
    }

    fn rehash(&mut self) -> Result<(), CompileError> {
        self.slots = SpillVec::zeroed(self.ids.context, (2 * self.ids.len() + 2).next_power_of_two())?;
        for index in 0..self.ids.len() {
            let id = self.ids.get(index);
            let slot = self.slot(id, self.home(id));
            self.slots[slot] = index as u32 + 1;
        }
        Ok(())
    }

    /// The slot where the search for an id starts.
    #[inline]
    fn home(&self, id: Id) -> usize {
        let hash = match id {
            Id::Integer(word) => xxh3_64_with_seed(&word.to_le_bytes(), self.seed),
            Id::Text(text) => xxh3_64_with_seed(text, self.seed),
        };
        hash as usize & (self.slots.len() - 1)
    }

    /// The slot that holds the id, or else the empty one that would.
    #[inline]
    fn slot(&self, id: Id, home: usize) -> usize {
        let (slots, mut slot) = (&self.slots[..], home);
        while slots[slot] != 0 && self.ids.get(slots[slot] as usize - 1) != id {
            slot = (slot + 1) & (slots.len() - 1);
        }
        slot
    }
}

/// Gives each id of a node type its number.
pub enum Numbering<'a> {
    /// Integers with no gap need no table.
    Consecutive {
        kind: IdKind,
        first: u64,
        count: u64,
    },
    Table(IdSet<'a>),
}

impl<'a> Numbering<'a> {
    pub fn new(sorted: IdList<'a>) -> Result<Self, CompileError> {
        let count = sorted.len() as u64;
        match (sorted.kind, sorted.words.first(), sorted.words.last()) {
            (kind, Some(&first), Some(&last)) if kind != IdKind::Text && last - first == count - 1 => {
                Ok(Self::Consecutive { kind, first, count })
            }
            _ => IdSet::new(sorted).map(Self::Table),
        }
    }

    /// For edges that hold node numbers already.
    pub fn identity(count: usize) -> Self {
        Self::Consecutive { kind: IdKind::Signed, first: SIGN_BIT, count: count as u64 }
    }

    pub fn kind(&self) -> IdKind {
        match self {
            Self::Consecutive { kind, .. } => *kind,
            Self::Table(set) => set.ids.kind,
        }
    }

    /// The number of each id in a column, or [`DROPPED`] for one that is null or unknown.
    pub fn numbers(&self, column: &ArrayRef) -> Vec<u32> {
        let ids = IdBatch::new(column, self.kind());
        let (first, count) = match self {
            Self::Consecutive { first, count, .. } => (*first, *count),
            Self::Table(set) => return set.find_all(&ids),
        };
        let number = |row| match ids.get(row) {
            Some(Id::Integer(word)) if word.wrapping_sub(first) < count => word.wrapping_sub(first) as u32,
            _ => DROPPED,
        };
        (0..ids.len()).map(number).collect()
    }
}
