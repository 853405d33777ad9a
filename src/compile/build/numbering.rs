//! Gathers the distinct ids of a node type, and gives each its number.

use arrow_array::ArrayRef;
use parking_lot::RwLock;

use super::context::CompileContext;
use super::id_batch::{Id, IdBatch, SIGN_BIT, zero_of};
use super::id_list::IdList;
use super::id_set::IdSet;
use super::spill::SpillVec;
use crate::compile::CompileError;
use crate::graph::DROPPED;
use crate::tables::IdKind;

/// A bit for each possible id is faster than a hash table, and no larger while they are no more than this far apart.
const BITS_PER_ID: u64 = 64;
const FIRST_BITS: u64 = 1 << 24;

/// Threads first leave out the ids that it has, and one thread then adds the others.
pub struct DistinctIds<'a>(RwLock<SeenIds<'a>>);

struct SeenIds<'a> {
    kind: IdKind,
    /// A bit for each of the small integers from 0, which most graphs have.
    small: SpillVec<'a, u64>,
    small_count: u64,
    others: IdSet<'a>,
}

/// A batch, and its rows whose ids were new when it was looked at.
pub struct NewIds(IdBatch, Vec<u32>);

impl<'a> DistinctIds<'a> {
    pub fn new(context: &'a CompileContext<'a>, kind: IdKind) -> Result<Self, CompileError> {
        let (small, others) = (SpillVec::zeroed(context, 0)?, IdSet::new(IdList::new(context, kind)?)?);
        Ok(Self(RwLock::new(SeenIds { kind, small, small_count: 0, others })))
    }

    pub fn find_new(&self, column: &ArrayRef) -> NewIds {
        let kind = self.0.read().kind;
        let batch = IdBatch::new(column, kind);
        let found = self.0.read();
        let mut rows: Vec<u32> = match batch.as_words() {
            Some(words) => {
                let small = &found.small[..];
                let is_known =
                    |word: u64| small.get((word / 64) as usize).is_some_and(|bits| bits >> (word % 64) & 1 == 1);
                (0..).zip(words).filter(|(_, word)| !is_known(**word)).map(|(row, _)| row).collect()
            }
            None => (0..batch.len() as u32).collect(),
        };
        if found.others.ids.len() > 0 {
            let mut indexes = found.others.find_all(rows.len(), |at| batch.get(rows[at] as usize)).into_iter();
            rows.retain(|_| indexes.next() == Some(DROPPED));
        }
        NewIds(batch, rows)
    }

    /// Calls `on_new` for each id that it did not have. What is no id is left out.
    pub fn add(
        &self,
        NewIds(batch, rows): NewIds,
        mut on_new: impl FnMut(Id) -> Result<(), CompileError>,
    ) -> Result<(), CompileError> {
        // Asking for the lock to write holds up those who read.
        if rows.is_empty() {
            return Ok(());
        }
        let found = &mut *self.0.write();
        rows.into_iter()
            .filter_map(|row| batch.get(row as usize))
            .try_for_each(|id| if found.add(id)? { on_new(id) } else { Ok(()) })
    }

    pub fn add_list(&self, ids: &IdList) -> Result<(), CompileError> {
        let found = &mut *self.0.write();
        (0..ids.len()).try_for_each(|index| found.add(ids.get(index)).map(drop))
    }

    pub fn sorted(self) -> Result<IdList<'a>, CompileError> {
        let SeenIds { kind, small, others, .. } = self.0.into_inner();
        let (mut ids, zero) = (others.into_ids(), zero_of(kind));
        let is_in_order = ids.len() == 0;
        for (first, &bits) in (0..).step_by(64).zip(&small[..]).filter(|(_, bits)| **bits != 0) {
            (0..64)
                .filter(|bit| bits >> bit & 1 == 1)
                .try_for_each(|bit| ids.push(Id::Integer((first + bit) ^ zero)))?;
        }
        if is_in_order { Ok(ids) } else { Ok(ids.sorted()?.0) }
    }
}

impl SeenIds<'_> {
    /// Says whether it is new.
    #[inline]
    fn add(&mut self, id: Id) -> Result<bool, CompileError> {
        let reach = FIRST_BITS + BITS_PER_ID * (self.small_count + self.others.ids.len() as u64);
        let value = match id {
            Id::Integer(word) if word ^ zero_of(self.kind) < reach => word ^ zero_of(self.kind),
            _ => return self.others.insert(id),
        };
        let (index, bit) = ((value / 64) as usize, 1 << (value % 64));
        while self.small.len() <= index {
            self.small.extend(&[0; 512])?;
        }
        // It may have been met before the bits reached this far.
        let is_new = self.small[index] & bit == 0 && (self.others.ids.len() == 0 || !self.others.contains(id));
        if is_new {
            self.small_count += 1;
            self.small[index] |= bit;
        }
        Ok(is_new)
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
    /// For each 32 integers from the first: how many ids come before them, and a bit for each that is an id.
    Dense {
        kind: IdKind,
        first: u64,
        groups: SpillVec<'a, [u32; 2]>,
    },
    Table(IdSet<'a>),
}

impl<'a> Numbering<'a> {
    pub fn new(context: &'a CompileContext<'a>, ids: IdList<'a>) -> Result<Self, CompileError> {
        let (kind, count) = (ids.kind, ids.len() as u64);
        let Some(words @ &[first, .., last] | words @ &[first @ last]) =
            ids.integers().filter(|words| words.is_sorted())
        else {
            return IdSet::new(ids).map(Self::Table);
        };
        if last - first == count - 1 {
            return Ok(Self::Consecutive { kind, first, count });
        }
        if (last - first) / count > BITS_PER_ID {
            return IdSet::new(ids).map(Self::Table);
        }
        let mut groups = SpillVec::<[u32; 2]>::zeroed(context, ((last - first) / 32) as usize + 1)?;
        for (number, offset) in words.iter().map(|word| word - first).enumerate().rev() {
            let [before, bits] = &mut groups[(offset / 32) as usize];
            (*before, *bits) = (number as u32, *bits | 1 << (offset % 32));
        }
        Ok(Self::Dense { kind, first, groups })
    }

    /// For edges that hold node numbers already.
    pub fn identity(count: usize) -> Self {
        Self::Consecutive { kind: IdKind::Signed, first: SIGN_BIT, count: count as u64 }
    }

    /// The values of a column of counts or places, with [`DROPPED`] for one that is null or no such number.
    pub fn whole_numbers(column: &ArrayRef) -> Vec<u32> {
        Self::identity(DROPPED as usize).numbers(column)
    }

    pub fn kind(&self) -> IdKind {
        match self {
            Self::Consecutive { kind, .. } | Self::Dense { kind, .. } => *kind,
            Self::Table(set) => set.ids.kind,
        }
    }

    /// The number of each id in a column, or [`DROPPED`] for one that is null or unknown.
    pub fn numbers(&self, column: &ArrayRef) -> Vec<u32> {
        let ids = IdBatch::new(column, self.kind());
        match self {
            &Self::Consecutive { kind, first, count } => {
                by_offset(&ids, kind, first, |offset| if offset < count { offset as u32 } else { DROPPED })
            }
            Self::Dense { kind, first, groups } => {
                let groups = &groups[..];
                by_offset(&ids, *kind, *first, |offset| {
                    match (groups.get((offset / 32) as usize), 1 << (offset % 32)) {
                        (Some([before, bits]), bit) if bits & bit != 0 => before + (bits & (bit - 1)).count_ones(),
                        _ => DROPPED,
                    }
                })
            }
            Self::Table(set) => set.find_all(ids.len(), |row| ids.get(row)),
        }
    }
}

/// `number` takes an id's distance from the first.
#[inline]
fn by_offset(ids: &IdBatch, kind: IdKind, first: u64, number: impl Fn(u64) -> u32) -> Vec<u32> {
    if let Some(words) = ids.as_words() {
        let first = first ^ zero_of(kind);
        return words.iter().map(|word| number(word.wrapping_sub(first))).collect();
    }
    let number = |row| match ids.get(row) {
        Some(Id::Integer(word)) => number(word.wrapping_sub(first)),
        _ => DROPPED,
    };
    (0..ids.len()).map(number).collect()
}
