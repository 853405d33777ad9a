//! The shared-memory limit, and each connection's part of it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::machine::RunKey;

/// Each slot is a mapping, and Linux by default allows a process 65,530. Past that, even an allocation fails.
/// A slot of 8 MiB or more takes up to three, but too many of those would need over 170 GiB.
pub const MAX_SLOTS: usize = 32_768;
/// For this long after a run has come back from an earlier daemon, more are expected, even with no record of them.
pub const RETURN_PATIENCE: Duration = Duration::from_secs(30);

/// The memory of all connections' slots.
pub struct MemoryPool {
    pub limit_bytes: u64,
    pub charged_bytes: u64,
    pub slot_count: usize,
    /// Whether a loader of an earlier daemon is alive and has not come back. An idle one may take hours.
    pub has_absent_loaders: bool,
    /// When a run last came back from an earlier daemon.
    pub returned_at: Option<Instant>,
    /// Connections that wait for memory. While there are any, the others give up what they prefetch with.
    waiting_count: usize,
    holdings: BTreeMap<u64, Holding>,
    last_account_id: u64,
}

/// Whose a connection's slots are.
pub struct SlotOwner {
    pub run: RunKey,
    /// Whether its user may know of other users' runs.
    pub sees_all_runs: bool,
}

/// A copy of one account, for telling others who has the memory.
pub struct Holding {
    pub run: RunKey,
    pub charged_bytes: u64,
    pub slot_count: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    /// A trainer cannot go on without it.
    Now,
    /// A trainer cannot go on without it, but only because it keeps earlier batches.
    Keeping { headroom_bytes: u64 },
    /// For prefetching. An idle trainer gives no slot back, so this leaves newcomers a quarter of the limit, or if it
    /// is more, what is promised to them.
    Spare { promised_bytes: u64 },
}

impl MemoryPool {
    pub fn new(limit_bytes: u64) -> Self {
        Self {
            limit_bytes,
            charged_bytes: 0,
            slot_count: 0,
            has_absent_loaders: false,
            returned_at: None,
            waiting_count: 0,
            holdings: BTreeMap::new(),
            last_account_id: 0,
        }
    }

    /// The largest frame of which a connection could have its two.
    pub fn max_frame_bytes(&self) -> usize {
        usize::try_from(self.limit_bytes / 2).unwrap_or(usize::MAX)
    }

    pub fn is_short(&self) -> bool {
        self.waiting_count > 0 || self.charged_bytes > self.limit_bytes
    }

    /// Whether memory must be kept for loaders that may yet come back. Nothing says how much they need, so feeds then
    /// hand out only what they had before for certain. A loader that stays away slows no daemon that is nearly empty.
    pub fn expects_returns(&self, now: Instant) -> bool {
        self.returned_at.is_some_and(|at| now < at + RETURN_PATIENCE)
            || self.has_absent_loaders && self.charged_bytes > self.limit_bytes / 16
    }

    pub fn holdings(&self) -> impl Iterator<Item = &Holding> {
        self.holdings.values()
    }
}

/// What one connection is charged, until it is closed.
pub struct Account {
    id: u64,
    charged_bytes: u64,
    slot_count: usize,
    is_waiting: bool,
}

impl Account {
    pub fn open(pool: &mut MemoryPool, run: RunKey) -> Self {
        pool.last_account_id += 1;
        pool.holdings.insert(pool.last_account_id, Holding { run, charged_bytes: 0, slot_count: 0 });
        Self { id: pool.last_account_id, charged_bytes: 0, slot_count: 0, is_waiting: false }
    }

    /// Makes the charge at least `bytes`, if the limit allows.
    pub fn raise_to(&mut self, pool: &mut MemoryPool, bytes: u64, need: Need) -> bool {
        if bytes <= self.charged_bytes {
            return true;
        }
        let ceiling_bytes = match need {
            Need::Now => pool.limit_bytes,
            Need::Keeping { headroom_bytes } => pool.limit_bytes.saturating_sub(headroom_bytes),
            Need::Spare { .. } if pool.waiting_count > 0 => 0,
            Need::Spare { promised_bytes } => pool.limit_bytes.saturating_sub(promised_bytes.max(pool.limit_bytes / 4)),
        };
        let total_bytes = pool.charged_bytes - self.charged_bytes + bytes;
        let granted = total_bytes <= ceiling_bytes;
        if granted {
            (pool.charged_bytes, self.charged_bytes) = (total_bytes, bytes);
            self.publish(pool);
        }
        granted
    }

    pub fn lower_to(&mut self, pool: &mut MemoryPool, bytes: u64) {
        if bytes < self.charged_bytes {
            pool.charged_bytes -= self.charged_bytes - bytes;
            self.charged_bytes = bytes;
            self.publish(pool);
        }
    }

    pub fn slot_count(&self) -> usize {
        self.slot_count
    }

    pub fn set_slot_count(&mut self, pool: &mut MemoryPool, slot_count: usize) {
        pool.slot_count = pool.slot_count + slot_count - std::mem::replace(&mut self.slot_count, slot_count);
        self.publish(pool);
    }

    pub fn set_waiting(&mut self, pool: &mut MemoryPool, is_waiting: bool) {
        pool.waiting_count = pool.waiting_count + usize::from(is_waiting) - usize::from(self.is_waiting);
        self.is_waiting = is_waiting;
    }

    pub fn close(&mut self, pool: &mut MemoryPool) {
        self.set_waiting(pool, false);
        self.lower_to(pool, 0);
        self.set_slot_count(pool, 0);
        pool.holdings.remove(&self.id);
    }

    fn publish(&self, pool: &mut MemoryPool) {
        if let Some(holding) = pool.holdings.get_mut(&self.id) {
            (holding.charged_bytes, holding.slot_count) = (self.charged_bytes, self.slot_count);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prefetching_leaves_room_and_yields_to_a_waiting_trainer() {
        let pool = &mut MemoryPool::new(100);
        let run = RunKey { uid: 0, stream: "mix".into(), name: "job".into() };
        let (mut first, mut second) = (Account::open(pool, run.clone()), Account::open(pool, run));
        let spare = |promised_bytes| Need::Spare { promised_bytes };
        assert!(!first.raise_to(pool, 76, spare(0)) && !first.raise_to(pool, 70, spare(31)));
        assert!(first.raise_to(pool, 70, spare(30)) && !second.raise_to(pool, 31, Need::Now));
        second.set_waiting(pool, true);
        assert!(pool.is_short() && !first.raise_to(pool, 71, spare(0)));
        first.lower_to(pool, 60);
        assert!(second.raise_to(pool, 40, Need::Now));
        [first, second].iter_mut().for_each(|account| account.close(pool));
        assert_eq!((pool.charged_bytes, pool.is_short(), pool.holdings().count()), (0, false, 0));
    }
}
