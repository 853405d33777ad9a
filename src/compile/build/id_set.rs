//! Finds an id in a list by its hash.

use std::hint::black_box;

use bytemuck::{Pod, Zeroable};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::id_batch::Id;
use super::id_list::IdList;
use super::spill::SpillVec;
use crate::compile::CompileError;
use crate::graph::DROPPED;

/// Distinct ids, with a hash table over them that can live on disk too.
pub struct IdSet<'a> {
    pub ids: IdList<'a>,
    /// At most two thirds are in use.
    slots: SpillVec<'a, IdSlot>,
    /// Random, so that no set of ids is slow or collides twice.
    seed: u64,
}

/// An id is known by 96 bits of its hash, so a lookup reads no text and misses the cache once. Among a billion ids, two
/// have the same bits in one compile of 10^11.
#[derive(Clone, Copy, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
struct IdHash([u32; 3]);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct IdSlot {
    hash: IdHash,
    /// One more than an index into the list, or 0.
    held: u32,
}

impl<'a> IdSet<'a> {
    pub fn new(ids: IdList<'a>) -> Result<Self, CompileError> {
        let mut set = Self { slots: SpillVec::zeroed(ids.context, 2 * ids.len() + 2)?, ids, seed: fastrand::u64(..) };
        for index in 0..set.ids.len() {
            place(&mut set.slots, IdSlot { hash: hash(set.ids.get(index), set.seed), held: index as u32 + 1 });
        }
        Ok(set)
    }

    pub fn into_ids(self) -> IdList<'a> {
        self.ids
    }

    /// For each of `len` ids, its index in the list, or [`DROPPED`].
    #[inline]
    pub fn find_all<'i>(&self, len: usize, id_at: impl Fn(usize) -> Option<Id<'i>>) -> Vec<u32> {
        const GROUP: usize = 256;
        let (slots, mut indexes, mut hashes) = (&self.slots[..], Vec::with_capacity(len), Vec::with_capacity(GROUP));
        for start in (0..len).step_by(GROUP) {
            hashes.clear();
            hashes.extend((start..len.min(start + GROUP)).map(|at| id_at(at).map(|id| hash(id, self.seed))));
            // A first look at all their slots lets the misses of the cache overlap.
            black_box(hashes.iter().fold(0, |bits, hash| bits | slots[home(slots, hash.unwrap_or_default())].held));
            let held = hashes.iter().map(|hash| hash.map_or(0, |hash| slots[search(slots, hash)].held));
            indexes.extend(held.map(|held| held.checked_sub(1).unwrap_or(DROPPED)));
        }
        indexes
    }

    pub fn contains(&self, id: Id) -> bool {
        self.slots[search(&self.slots, hash(id, self.seed))].held != 0
    }

    /// Says whether it is new.
    pub fn insert(&mut self, id: Id) -> Result<bool, CompileError> {
        let hash = hash(id, self.seed);
        let at = search(&self.slots, hash);
        if self.slots[at].held != 0 {
            return Ok(false);
        }
        self.ids.push(id)?;
        self.slots[at] = IdSlot { hash, held: self.ids.len() as u32 };
        if 3 * self.ids.len() >= 2 * self.slots.len() {
            let mut larger = SpillVec::zeroed(self.ids.context, 2 * self.slots.len())?;
            self.slots.iter().filter(|slot| slot.held != 0).for_each(|slot| place(&mut larger, *slot));
            self.slots = larger;
        }
        Ok(true)
    }
}

#[inline]
fn hash(id: Id, seed: u64) -> IdHash {
    let bits = match id {
        Id::Integer(word) => xxh3_128_with_seed(&word.to_le_bytes(), seed),
        Id::Text(text) => xxh3_128_with_seed(text, seed),
    };
    IdHash([0, 32, 64].map(|shift| (bits >> shift) as u32))
}

/// Where the search for a hash starts. It rises with the hash, so a table that grows is written in order.
#[inline]
fn home(slots: &[IdSlot], IdHash([low, high, _]): IdHash) -> usize {
    ((u128::from(u64::from(high) << 32 | u64::from(low)) * slots.len() as u128) >> 64) as usize
}

/// The slot that holds the hash, or else the empty one that would.
#[inline]
fn search(slots: &[IdSlot], hash: IdHash) -> usize {
    let mut at = home(slots, hash);
    while slots[at].hash != hash && slots[at].held != 0 {
        at = if at + 1 == slots.len() { 0 } else { at + 1 };
    }
    at
}

fn place(slots: &mut [IdSlot], slot: IdSlot) {
    slots[search(slots, slot.hash)] = slot;
}
