//! One connection's slots. They never pass to another: the trainer can write to them.

use std::collections::HashMap;
use std::os::fd::OwnedFd;

use crate::channel::Slot;
use crate::daemon::budget::{Account, MAX_SLOTS, Need};

/// The batch in use and the next: a loop asks for one before it lets go of the other.
const RESERVED_SLOTS: usize = 2;

/// A rank needs a slot for each worker that it keeps busy, and a trainer on a GPU page-locks them all. This many
/// workers gather faster than a GPU's link carries, so more slots would only hold memory.
pub const MAX_WORKERS_PER_RANK: u64 = 16;

/// The right to one slot, which a worker creates when it is first used.
pub struct Lease {
    pub id: u64,
    pub bytes: usize,
    pub slot: Option<Slot>,
    /// Whether the client has mapped it.
    announced: bool,
}

pub struct Slots {
    account: Account,
    /// The size of new slots. It only grows.
    slot_bytes: usize,
    next_id: u64,
    held_bytes: u64,
    free: Vec<Lease>,
    lent: HashMap<u64, Lease>,
    /// Slots that the client has yet to be told to unmap.
    pub retired: Vec<u64>,
}

impl Slots {
    pub fn new(account: Account) -> Self {
        let (free, lent, retired) = Default::default();
        Self { account, slot_bytes: 0, next_id: 0, held_bytes: 0, free, lent, retired }
    }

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

    /// Makes new slots large enough for such a frame, with room for the spread of sizes where the limit allows.
    pub fn fit(&mut self, frame_bytes: usize) {
        let roomy_bytes = Slot::rounded_bytes(frame_bytes + frame_bytes / 8);
        self.slot_bytes =
            self.slot_bytes.max(roomy_bytes.min(self.account.budget().max_frame_bytes()).max(frame_bytes));
        for lease in std::mem::take(&mut self.free) {
            self.give_back(lease);
        }
        // If this is refused, the slots are asked for again when they are needed.
        self.account.raise_to(self.reserved_bytes(), Need::Now);
    }

    /// Makes sure of the slots that the connection needs to go on. While that fails, others are asked to make room.
    pub fn reserve(&mut self) -> bool {
        let granted = self.account.raise_to(self.reserved_bytes(), Need::Now);
        self.account.set_waiting(!granted);
        granted
    }

    pub fn take(&mut self, need: Need) -> Option<Lease> {
        let lease = self.free.pop().or_else(|| {
            let held_bytes = self.held_bytes + self.slot_bytes as u64;
            (!self.are_too_many() && self.account.raise_to(held_bytes, need)).then(|| {
                (self.held_bytes, self.next_id) = (held_bytes, self.next_id + 1);
                self.account.set_slot_count(self.count() + 1);
                Lease { id: self.next_id, bytes: self.slot_bytes, slot: None, announced: false }
            })
        });
        if need == Need::Now {
            self.account.set_waiting(lease.is_none());
        }
        lease
    }

    /// Whether it is the number of slots, and not their size, that keeps this connection from having another.
    pub fn are_too_many(&self) -> bool {
        self.count() >= RESERVED_SLOTS && self.account.budget().usage().slots >= MAX_SLOTS
    }

    pub fn stop_waiting(&mut self) {
        self.account.set_waiting(false);
    }

    /// Hands a slot to the client, and gives its descriptor if the client does not have it yet.
    pub fn lend(&mut self, mut lease: Lease) -> Option<OwnedFd> {
        let descriptor = lease.slot.as_mut().and_then(Slot::take_descriptor);
        lease.announced = true;
        self.lent.insert(lease.id, lease);
        descriptor
    }

    /// False if the client did not have that slot.
    pub fn release(&mut self, id: u64) -> bool {
        self.lent.remove(&id).map(|lease| self.give_back(lease)).is_some()
    }

    pub fn give_back(&mut self, lease: Lease) {
        let is_spare = self.count() > RESERVED_SLOTS;
        if lease.slot.is_none() || lease.bytes < self.slot_bytes || is_spare && self.account.budget().is_short() {
            self.retire(lease);
        } else {
            self.free.push(lease);
        }
    }

    /// Frees what a trainer that kept many batches has let go of.
    pub fn trim(&mut self, kept_free: usize) {
        for lease in self.free.split_off(self.free.len().min(kept_free.max(RESERVED_SLOTS))) {
            self.retire(lease);
        }
    }

    fn retire(&mut self, lease: Lease) {
        self.retired.extend(lease.announced.then_some(lease.id));
        self.held_bytes -= lease.bytes as u64;
        self.account.set_slot_count(self.count() - 1);
        self.account.lower_to(self.held_bytes.max(self.reserved_bytes()));
    }

    pub fn reserved_bytes(&self) -> u64 {
        (RESERVED_SLOTS * self.slot_bytes) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::daemon::budget::Budget;

    #[test]
    fn the_number_of_slots_is_limited_but_each_connection_has_its_two() {
        let budget = Budget::new(u64::MAX);
        let [mut keeper, mut other] = [(); 2].map(|()| Slots::new(Account::new(budget.clone())));
        let take_all = |slots: &mut Slots| std::iter::from_fn(|| slots.take(Need::Now)).take(2 * MAX_SLOTS).count();
        assert_eq!([take_all(&mut keeper), take_all(&mut other)], [MAX_SLOTS, RESERVED_SLOTS]);
        drop(keeper);
        assert_eq!(take_all(&mut other), MAX_SLOTS - RESERVED_SLOTS);
    }
}
