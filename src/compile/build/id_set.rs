//! Finds an id in a list by its hash.

use std::array::from_fn;
use std::hint::black_box;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::id_batch::Id;
use super::id_list::IdList;
use super::spill::SpillVec;
use crate::compile::CompileError;
use crate::graph::DROPPED;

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

    pub fn into_ids(self) -> IdList<'a> {
        self.ids
    }

    /// For each of `len` ids, its index in `ids`, or [`DROPPED`].
    pub fn find_all<'i>(&self, len: usize, id_at: impl Fn(usize) -> Option<Id<'i>>) -> Vec<u32> {
        const GROUP: usize = 128;
        let mut indexes = Vec::with_capacity(len);
        for start in (0..len).step_by(GROUP) {
            // A lookup is up to three cache misses in a row. Taking each step for a whole group lets them overlap.
            let ids: [_; GROUP] = from_fn(|at| (start + at < len).then(|| id_at(start + at)).flatten());
            let homes = ids.map(|id| id.map_or(0, |id| self.home(id)));
            let held = homes.map(|slot| self.slots[slot]);
            let held = held.map(|held| held.checked_sub(1).map(|index| self.ids.get(index as usize)));
            black_box((&held, held.map(|id| if let Some(Id::Text(text)) = id { text.first().copied() } else { None })));
            let find = |(id, home): (Option<Id>, usize)| id.map_or(0, |id| self.slots[self.slot(id, home)]);
            indexes.extend(ids.into_iter().zip(homes).map(|pair| find(pair).checked_sub(1).unwrap_or(DROPPED)));
        }
        indexes.truncate(len);
        indexes
    }

    pub fn insert(&mut self, id: Id) -> Result<(), CompileError> {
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
