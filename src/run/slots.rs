//! One connection's slots, by number and size. They never pass to another: the trainer can write to them.

use std::collections::HashMap;
use std::time::Instant;

use super::memory::{Account, MAX_SLOTS, MemoryPool, Need, SlotOwner};
use super::shortage;
use super::slot_size::{SlotSize, roomy_bytes, tight_bytes};
use crate::channel::{ErrorKind, Refusal};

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

pub struct Slots {
    owner: SlotOwner,
    account: Account,
    /// Of ordinary slots. It grows only when two of the new size can be reserved.
    size: SlotSize,
    /// The size of the next slot, if its frame is to have one of its own.
    outlier_bytes: Option<usize>,
    last_id: SlotId,
    held_bytes: u64,
    free: Vec<SlotLease>,
    lent: HashMap<SlotId, SlotLease>,
    /// Those that have yet to be unmapped.
    pub retired: Vec<SlotLease>,
}

impl Slots {
    pub fn open(pool: &mut MemoryPool, owner: SlotOwner) -> Self {
        Self {
            account: Account::open(pool, owner.run.clone()),
            owner,
            size: SlotSize::default(),
            outlier_bytes: None,
            last_id: 0,
            held_bytes: 0,
            free: Vec::new(),
            lent: HashMap::new(),
            retired: Vec::new(),
        }
    }

    /// For a connection's second set of slots.
    pub fn numbered_from(self, first_id: SlotId) -> Self {
        Self { last_id: first_id - 1, ..self }
    }

    /// Until they are, a slot has no bytes, and its job only measures the frame.
    pub fn are_sized(&self) -> bool {
        self.size.bytes() > 0
    }

    /// All leases that are out: free, with a worker, or lent.
    pub fn count(&self) -> usize {
        self.account.slot_count()
    }

    pub fn held_bytes(&self) -> u64 {
        self.held_bytes
    }

    /// Whether the client has all the slots that it is sure of.
    pub fn are_reserved_lent(&self) -> bool {
        self.lent.len() >= RESERVED_SLOTS
    }

    /// Whether it has slots that it could give up without the client's help.
    pub fn has_spare(&self) -> bool {
        self.count() > RESERVED_SLOTS.max(self.lent.len())
    }

    pub fn reserved_bytes(&self) -> u64 {
        (RESERVED_SLOTS * self.size.bytes()) as u64
    }

    /// Makes sure of two slots for such frames. While that fails, others are asked to make room.
    pub fn reserve(&mut self, pool: &mut MemoryPool, frame_bytes: usize, now: Instant) -> Result<(), Refusal> {
        let granted = self.grow(pool, frame_bytes, now);
        self.account.set_waiting(pool, !granted);
        let slot_bytes = tight_bytes(frame_bytes, pool.max_frame_bytes());
        if granted { Ok(()) } else { Err(shortage::for_new_trainer(pool, &self.owner, slot_bytes)) }
    }

    /// Makes the next slot large enough for a frame that did not fit, and the later ones if such frames are common.
    pub fn fit(&mut self, pool: &mut MemoryPool, frame_bytes: usize, now: Instant) {
        if self.size.note_misfit(frame_bytes) || !self.grow(pool, frame_bytes, now) {
            self.outlier_bytes = Some(tight_bytes(frame_bytes, pool.max_frame_bytes()));
        }
    }

    /// Like [`Self::fit`], where the slots may have grown since the frame did not fit.
    pub fn fit_if_larger(&mut self, pool: &mut MemoryPool, frame_bytes: usize, now: Instant) {
        if frame_bytes > self.size.bytes() {
            self.fit(pool, frame_bytes, now);
        }
    }

    /// Like [`Self::take`], for frames that come in any order. `frame_bytes` is 0 if it is not known.
    pub fn take_for(&mut self, pool: &mut MemoryPool, need: Need, frame_bytes: usize) -> Option<SlotLease> {
        self.outlier_bytes =
            (frame_bytes > self.size.bytes()).then(|| tight_bytes(frame_bytes, pool.max_frame_bytes()));
        self.take(pool, need)
    }

    /// The frame that did not fit is no longer wanted.
    pub fn forget_outlier(&mut self) {
        self.outlier_bytes = None;
    }

    pub fn take(&mut self, pool: &mut MemoryPool, need: Need) -> Option<SlotLease> {
        let headroom_bytes = self.headroom_bytes(pool);
        if let Need::Spare { promised_bytes } = need {
            return self.find(pool, Need::Spare { promised_bytes: promised_bytes.max(headroom_bytes) });
        }
        let need = if self.are_reserved_lent() { Need::Keeping { headroom_bytes } } else { need };
        let lease = self.find(pool, need).or_else(|| {
            // Any free slots are too small for this frame.
            self.free.split_off(0).into_iter().for_each(|lease| self.retire(pool, lease));
            self.find(pool, need)
        });
        self.account.set_waiting(pool, lease.is_none());
        lease
    }

    /// Why a slot that is needed now cannot be had.
    pub fn shortage(&self, pool: &MemoryPool) -> Refusal {
        let slot_bytes = self.outlier_bytes.unwrap_or(self.size.bytes());
        match self.are_reserved_lent() {
            true => shortage::for_keeper(pool, &self.owner, self.lent.len(), slot_bytes, self.headroom_bytes(pool)),
            false => shortage::for_large_frame(pool, &self.owner, slot_bytes),
        }
    }

    pub fn stop_waiting(&mut self, pool: &mut MemoryPool) {
        self.account.set_waiting(pool, false);
    }

    /// Hands a slot to the client.
    pub fn lend(&mut self, pool: &mut MemoryPool, lease: SlotLease, frame_bytes: usize) {
        self.lent.insert(lease.id, SlotLease { is_announced: true, ..lease });
        if self.size.note_batch(frame_bytes) {
            self.follow_size(pool);
        }
    }

    /// The error is the client's breach of the protocol.
    pub fn release_all(&mut self, pool: &mut MemoryPool, ids: &[SlotId]) -> Result<(), Refusal> {
        for id in ids {
            let breach =
                || ErrorKind::Protocol.because(format!("slot {id} was released, but the client did not have it"));
            let lease = self.lent.remove(id).ok_or_else(breach)?;
            self.give_back(pool, lease);
        }
        Ok(())
    }

    pub fn give_back(&mut self, pool: &mut MemoryPool, lease: SlotLease) {
        let is_spare = self.count() > RESERVED_SLOTS;
        if !lease.is_created || lease.bytes != self.size.bytes() || is_spare && pool.is_short() {
            self.retire(pool, lease);
        } else {
            self.free.push(lease);
        }
    }

    /// Frees what a trainer that kept many batches has let go of, and all spare slots that others wait for.
    pub fn trim(&mut self, pool: &mut MemoryPool, kept_free: usize) {
        while (self.free.len() > kept_free || self.has_spare() && pool.is_short())
            && let Some(lease) = self.free.pop()
        {
            self.retire(pool, lease);
        }
    }

    pub fn close(&mut self, pool: &mut MemoryPool) {
        self.account.close(pool);
    }

    /// Leaves room for the spread of sizes where it can. Says whether two such slots are reserved.
    fn grow(&mut self, pool: &mut MemoryPool, frame_bytes: usize, now: Instant) -> bool {
        let tight = tight_bytes(frame_bytes, pool.max_frame_bytes());
        let roomy = if pool.expects_returns(now) { tight } else { roomy_bytes(frame_bytes, pool.max_frame_bytes()) };
        let is_granted = |&bytes: &usize| self.account.raise_to(pool, (RESERVED_SLOTS * bytes) as u64, Need::Now);
        let Some(bytes) = [roomy, tight].into_iter().find(is_granted) else { return false };
        self.size.grow_to(bytes);
        self.follow_size(pool);
        true
    }

    fn follow_size(&mut self, pool: &mut MemoryPool) {
        for lease in std::mem::take(&mut self.free) {
            self.give_back(pool, lease);
        }
        self.account.lower_to(pool, self.held_bytes.max(self.reserved_bytes()));
    }

    fn find(&mut self, pool: &mut MemoryPool, need: Need) -> Option<SlotLease> {
        if self.outlier_bytes.is_none()
            && let Some(lease) = self.free.pop()
        {
            return Some(lease);
        }
        let bytes = self.outlier_bytes.unwrap_or(self.size.bytes());
        let held_bytes = self.held_bytes + bytes as u64;
        let are_too_many = self.count() >= RESERVED_SLOTS && pool.slot_count >= MAX_SLOTS;
        (!are_too_many && self.account.raise_to(pool, held_bytes, need)).then(|| {
            (self.held_bytes, self.last_id, self.outlier_bytes) = (held_bytes, self.last_id + 1, None);
            self.account.set_slot_count(pool, self.count() + 1);
            SlotLease { id: self.last_id, bytes, is_created: false, is_announced: false }
        })
    }

    /// What kept and prefetched batches leave for newcomers: an eighth of the limit, and enough for a trainer like this one if the
    /// limit allows for two.
    fn headroom_bytes(&self, pool: &MemoryPool) -> u64 {
        let alike_bytes = Some(self.reserved_bytes()).filter(|&bytes| bytes <= pool.limit_bytes / 2);
        alike_bytes.unwrap_or(0).max(pool.limit_bytes / 8)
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
    use crate::run::RunKey;

    #[test]
    fn the_number_of_slots_is_limited_but_each_connection_has_its_two() {
        let pool = &mut MemoryPool::new(u64::MAX);
        let owner =
            || SlotOwner { run: RunKey { uid: 0, stream: "mix".into(), name: "job".into() }, sees_all_runs: false };
        let (mut keeper, mut other) = (Slots::open(pool, owner()), Slots::open(pool, owner()));
        let take_all = |slots: &mut Slots, pool: &mut _| {
            std::iter::from_fn(|| slots.take(pool, Need::Now)).take(2 * MAX_SLOTS).count()
        };
        assert_eq!([take_all(&mut keeper, pool), take_all(&mut other, pool)], [MAX_SLOTS, RESERVED_SLOTS]);
        keeper.close(pool);
        assert_eq!(take_all(&mut other, pool), MAX_SLOTS - RESERVED_SLOTS);
    }
}
