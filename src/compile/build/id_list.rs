//! A list of node ids that can live on disk, and putting it in order.

use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, LargeStringArray, UInt64Array};
use rayon::slice::ParallelSliceMut;

use super::context::CompileContext;
use super::id_batch::{Id, SIGN_BIT};
use super::spill::SpillVec;
use crate::compile::CompileError;
use crate::graph::DROPPED;
use crate::tables::IdKind;

pub struct IdList<'a> {
    pub context: &'a CompileContext<'a>,
    pub kind: IdKind,
    /// The integers, or where each id's text ends.
    words: SpillVec<'a, u64>,
    text: SpillVec<'a, u8>,
}

impl<'a> IdList<'a> {
    pub fn new(context: &'a CompileContext<'a>, kind: IdKind) -> Result<Self, CompileError> {
        Ok(Self { context, kind, words: SpillVec::zeroed(context, 0)?, text: SpillVec::zeroed(context, 0)? })
    }

    /// For what has no other ids than its place.
    pub fn of_places(
        context: &'a CompileContext<'a>,
        mut places: impl Iterator<Item = u32>,
    ) -> Result<Self, CompileError> {
        let mut ids = Self::new(context, IdKind::Signed)?;
        places.try_for_each(|place| ids.push(Id::Integer(u64::from(place) ^ SIGN_BIT)))?;
        Ok(ids)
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

    /// Each as an [`Id::Integer`] holds it. None for strings.
    pub fn integers(&self) -> Option<&[u64]> {
        (self.kind != IdKind::Text).then_some(&self.words)
    }

    /// Where a stretch of ids ends that is within both limits, or has one id.
    pub fn stretch_end(&self, start: usize, max_len: usize, max_text_bytes: u64) -> usize {
        let ends = &self.words[start..self.len().min(start + max_len)];
        let len = match (self.kind, ends.first()) {
            (IdKind::Text, Some(first)) => ends.partition_point(|end| end - first <= max_text_bytes),
            _ => ends.len(),
        };
        start + len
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

    /// Takes the outcome of [`Self::sorted`] to the order of parts, and of ids within each. `part_ends` says where each
    /// part ends in this list.
    pub fn by_part(
        &self,
        sorted_order: &[u32],
        part_ends: &[usize],
    ) -> Result<(Self, SpillVec<'a, u32>), CompileError> {
        let mut places: Vec<_> = [0].iter().chain(part_ends).copied().collect();
        let mut order = SpillVec::zeroed(self.context, self.len())?;
        for &index in sorted_order {
            let place = &mut places[part_ends.partition_point(|&end| end <= index as usize)];
            order[*place] = index;
            *place += 1;
        }
        let mut ids = Self::new(self.context, self.kind)?;
        order.iter().try_for_each(|&index| ids.push(self.get(index as usize)))?;
        Ok((ids, order))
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
