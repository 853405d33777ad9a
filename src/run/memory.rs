//! The shared-memory limit, and each connection's part of it.

/// Each slot is a mapping, and Linux by default allows a process 65,530. Past that, even an allocation fails.
/// A slot of 8 MiB or more takes up to three, but too many of those would need over 170 GiB.
pub const MAX_SLOTS: usize = 32_768;

/// The memory of all connections' slots.
#[derive(Clone, Copy)]
pub struct MemoryPool {
    pub limit_bytes: u64,
    pub charged_bytes: u64,
    pub slot_count: usize,
    /// Connections that wait for memory. While there are any, the others give up what they prefetch with.
    waiting_count: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    /// A trainer cannot go on without it.
    Now,
    /// For prefetching. An idle trainer gives no slot back, so this leaves newcomers a quarter of the limit, or if it
    /// is more, what the run's missing ranks will need.
    Spare { promised_bytes: u64 },
}

impl MemoryPool {
    pub fn new(limit_bytes: u64) -> Self {
        Self { limit_bytes, charged_bytes: 0, slot_count: 0, waiting_count: 0 }
    }

    /// The largest frame of which a connection could have its two.
    pub fn max_frame_bytes(&self) -> usize {
        usize::try_from(self.limit_bytes / 2).unwrap_or(usize::MAX)
    }

    pub fn is_short(&self) -> bool {
        self.waiting_count > 0 || self.charged_bytes > self.limit_bytes
    }
}

/// What one connection is charged, until it is closed.
#[derive(Default)]
pub struct Account {
    charged_bytes: u64,
    slot_count: usize,
    is_waiting: bool,
}

impl Account {
    /// Makes the charge at least `bytes`, if the limit allows.
    pub fn raise_to(&mut self, pool: &mut MemoryPool, bytes: u64, need: Need) -> bool {
        if bytes <= self.charged_bytes {
            return true;
        }
        let ceiling_bytes = match need {
            Need::Now => pool.limit_bytes,
            Need::Spare { .. } if pool.waiting_count > 0 => 0,
            Need::Spare { promised_bytes } => pool.limit_bytes.saturating_sub(promised_bytes.max(pool.limit_bytes / 4)),
        };
        let total_bytes = pool.charged_bytes - self.charged_bytes + bytes;
        let granted = total_bytes <= ceiling_bytes;
        if granted {
            (pool.charged_bytes, self.charged_bytes) = (total_bytes, bytes);
        }
        granted
    }

    pub fn lower_to(&mut self, pool: &mut MemoryPool, bytes: u64) {
        if bytes < self.charged_bytes {
            pool.charged_bytes -= self.charged_bytes - bytes;
            self.charged_bytes = bytes;
        }
    }

    pub fn slot_count(&self) -> usize {
        self.slot_count
    }

    pub fn set_slot_count(&mut self, pool: &mut MemoryPool, slot_count: usize) {
        pool.slot_count = pool.slot_count + slot_count - std::mem::replace(&mut self.slot_count, slot_count);
    }

    pub fn set_waiting(&mut self, pool: &mut MemoryPool, is_waiting: bool) {
        pool.waiting_count = pool.waiting_count + usize::from(is_waiting) - usize::from(self.is_waiting);
        self.is_waiting = is_waiting;
    }

    pub fn close(&mut self, pool: &mut MemoryPool) {
        self.set_waiting(pool, false);
        self.lower_to(pool, 0);
        self.set_slot_count(pool, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prefetching_leaves_room_and_yields_to_a_waiting_trainer() {
        let pool = &mut MemoryPool::new(100);
        let (mut first, mut second) = (Account::default(), Account::default());
        let spare = |promised_bytes| Need::Spare { promised_bytes };
        assert!(!first.raise_to(pool, 76, spare(0)) && !first.raise_to(pool, 70, spare(31)));
        assert!(first.raise_to(pool, 70, spare(30)) && !second.raise_to(pool, 31, Need::Now));
        second.set_waiting(pool, true);
        assert!(pool.is_short() && !first.raise_to(pool, 71, spare(0)));
        first.lower_to(pool, 60);
        assert!(second.raise_to(pool, 40, Need::Now));
        [first, second].iter_mut().for_each(|account| account.close(pool));
        assert_eq!((pool.charged_bytes, pool.is_short()), (0, false));
    }
}
