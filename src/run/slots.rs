//! One connection's slots, by number and size. They never pass to another: the trainer can write to them.

use std::collections::HashMap;

use super::memory::{Account, MAX_SLOTS, MemoryPool, Need};
use crate::channel::Slot;

/// The batch in use and the next: a loop asks for one before it lets go of the other.
const RESERVED_SLOTS: usize = 2;

pub type SlotId = u64;

/// The right to one slot, which a worker creates when it is first used.
pub struct SlotLease {
    pub id: SlotId,
    pub bytes: usize,
    pub is_created: bool,
    /// Whether the client has mapped it.
    pub is_announced: bool,
}

#[derive(Default)]
pub struct Slots {
    account: Account,
    /// The size of new slots. It only grows.
    slot_bytes: usize,
    last_id: SlotId,
    held_bytes: u64,
    free: Vec<SlotLease>,
    lent: HashMap<SlotId, SlotLease>,
    /// Those that have yet to be unmapped.
    pub retired: Vec<SlotLease>,
}

impl Slots {
    pub fn slot_bytes(&self) -> usize {
        self.slot_bytes
    }

    /// All leases that are out: free, with a worker, or lent.
    pub fn count(&self) -> usize {
        self.account.slot_count()
    }

    pub fn held_bytes(&self) -> u64 {
        self.held_bytes
    }

    pub fn lent_count(&self) -> usize {
        self.lent.len()
    }

    pub fn reserved_bytes(&self) -> u64 {
        (RESERVED_SLOTS * self.slot_bytes) as u64
    }

    /// Makes new slots large enough for such a frame, with room for the spread of sizes where the limit allows.
    pub fn fit(&mut self, pool: &mut MemoryPool, frame_bytes: usize) {
        let roomy_bytes = Slot::rounded_bytes(frame_bytes + frame_bytes / 8);
        self.slot_bytes = self.slot_bytes.max(roomy_bytes.min(pool.max_frame_bytes()).max(frame_bytes));
        for lease in std::mem::take(&mut self.free) {
            self.give_back(pool, lease);
        }
        // If this is refused, the slots are asked for again when they are needed.
        self.account.raise_to(pool, self.reserved_bytes(), Need::Now);
    }

    /// Makes sure of the slots that the connection needs to go on. While that fails, others are asked to make room.
    pub fn reserve(&mut self, pool: &mut MemoryPool) -> bool {
        let granted = self.account.raise_to(pool, self.reserved_bytes(), Need::Now);
        self.account.set_waiting(pool, !granted);
        granted
    }

    pub fn take(&mut self, pool: &mut MemoryPool, need: Need) -> Option<SlotLease> {
        let lease = self.free.pop().or_else(|| {
            let held_bytes = self.held_bytes + self.slot_bytes as u64;
            (!self.are_too_many(pool) && self.account.raise_to(pool, held_bytes, need)).then(|| {
                (self.held_bytes, self.last_id) = (held_bytes, self.last_id + 1);
                self.account.set_slot_count(pool, self.count() + 1);
                SlotLease { id: self.last_id, bytes: self.slot_bytes, is_created: false, is_announced: false }
            })
        });
        if need == Need::Now {
            self.account.set_waiting(pool, lease.is_none());
        }
        lease
    }

    /// Whether it is the number of slots, and not their size, that keeps this connection from having another.
    pub fn are_too_many(&self, pool: &MemoryPool) -> bool {
        self.count() >= RESERVED_SLOTS && pool.slot_count >= MAX_SLOTS
    }

    pub fn stop_waiting(&mut self, pool: &mut MemoryPool) {
        self.account.set_waiting(pool, false);
    }

    /// Hands a slot to the client.
    pub fn lend(&mut self, lease: SlotLease) {
        self.lent.insert(lease.id, SlotLease { is_announced: true, ..lease });
    }

    /// False if the client did not have that slot.
    pub fn release(&mut self, pool: &mut MemoryPool, id: SlotId) -> bool {
        self.lent.remove(&id).map(|lease| self.give_back(pool, lease)).is_some()
    }

    pub fn give_back(&mut self, pool: &mut MemoryPool, lease: SlotLease) {
        let is_spare = self.count() > RESERVED_SLOTS;
        if !lease.is_created || lease.bytes < self.slot_bytes || is_spare && pool.is_short() {
            self.retire(pool, lease);
        } else {
            self.free.push(lease);
        }
    }

    /// Frees what a trainer that kept many batches has let go of.
    pub fn trim(&mut self, pool: &mut MemoryPool, kept_free: usize) {
        for lease in self.free.split_off(self.free.len().min(kept_free.max(RESERVED_SLOTS))) {
            self.retire(pool, lease);
        }
    }

    pub fn close(&mut self, pool: &mut MemoryPool) {
        self.account.close(pool);
    }

    fn retire(&mut self, pool: &mut MemoryPool, lease: SlotLease) {
        self.held_bytes -= lease.bytes as u64;
        self.account.set_slot_count(pool, self.count() - 1);
        self.account.lower_to(pool, self.held_bytes.max(self.reserved_bytes()));
        self.retired.push(lease);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_number_of_slots_is_limited_but_each_connection_has_its_two() {
        let pool = &mut MemoryPool::new(u64::MAX);
        let (mut keeper, mut other) = (Slots::default(), Slots::default());
        let take_all = |slots: &mut Slots, pool: &mut _| {
            std::iter::from_fn(|| slots.take(pool, Need::Now)).take(2 * MAX_SLOTS).count()
        };
        assert_eq!([take_all(&mut keeper, pool), take_all(&mut other, pool)], [MAX_SLOTS, RESERVED_SLOTS]);
        keeper.close(pool);
        assert_eq!(take_all(&mut other, pool), MAX_SLOTS - RESERVED_SLOTS);
    }
}
