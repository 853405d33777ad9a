//! The shared-memory limit, and each connection's part of it.

use std::sync::Arc;

use parking_lot::Mutex;

/// Each slot is a mapping, and Linux by default allows a process 65,530. Past that, even an allocation fails.
/// A slot of 8 MiB or more takes up to three, but too many of those would need over 170 GiB.
pub const MAX_SLOTS: usize = 32_768;

pub struct Budget(Mutex<Usage>);

#[derive(Clone, Copy)]
pub struct Usage {
    pub limit_bytes: u64,
    pub charged_bytes: u64,
    pub slots: usize,
    /// Connections that wait for memory. While there are any, the others give up what they prefetch with.
    waiting: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    /// A trainer cannot go on without it.
    Now,
    /// For prefetching. An idle trainer gives no slot back, so this leaves newcomers a quarter of the limit, or if it
    /// is more, what the run's missing ranks will need.
    Spare { promised_bytes: u64 },
}

impl Budget {
    pub fn new(limit_bytes: u64) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Usage { limit_bytes, charged_bytes: 0, slots: 0, waiting: 0 })))
    }

    pub fn usage(&self) -> Usage {
        *self.0.lock()
    }

    pub fn set_limit(&self, limit_bytes: u64) {
        self.0.lock().limit_bytes = limit_bytes;
    }

    /// The largest frame of which a connection could have its two.
    pub fn max_frame_bytes(&self) -> usize {
        usize::try_from(self.usage().limit_bytes / 2).unwrap_or(usize::MAX)
    }

    pub fn is_short(&self) -> bool {
        let usage = self.usage();
        usage.waiting > 0 || usage.charged_bytes > usage.limit_bytes
    }
}

/// What one connection is charged; given back on drop.
pub struct Account {
    budget: Arc<Budget>,
    charged_bytes: u64,
    slots: usize,
    waiting: bool,
}

impl Account {
    pub fn new(budget: Arc<Budget>) -> Self {
        Self { budget, charged_bytes: 0, slots: 0, waiting: false }
    }

    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    /// Makes the charge at least `bytes`, if the limit allows.
    pub fn raise_to(&mut self, bytes: u64, need: Need) -> bool {
        if bytes <= self.charged_bytes {
            return true;
        }
        let mut usage = self.budget.0.lock();
        let ceiling_bytes = match need {
            Need::Now => usage.limit_bytes,
            Need::Spare { .. } if usage.waiting > 0 => 0,
            Need::Spare { promised_bytes } => {
                usage.limit_bytes.saturating_sub(promised_bytes.max(usage.limit_bytes / 4))
            }
        };
        let total_bytes = usage.charged_bytes - self.charged_bytes + bytes;
        let granted = total_bytes <= ceiling_bytes;
        if granted {
            (usage.charged_bytes, self.charged_bytes) = (total_bytes, bytes);
        }
        granted
    }

    pub fn lower_to(&mut self, bytes: u64) {
        if bytes < self.charged_bytes {
            self.budget.0.lock().charged_bytes -= self.charged_bytes - bytes;
            self.charged_bytes = bytes;
        }
    }

    pub fn slot_count(&self) -> usize {
        self.slots
    }

    pub fn set_slot_count(&mut self, slots: usize) {
        let mut usage = self.budget.0.lock();
        usage.slots = usage.slots + slots - std::mem::replace(&mut self.slots, slots);
    }

    pub fn set_waiting(&mut self, waiting: bool) {
        if waiting != self.waiting {
            let mut usage = self.budget.0.lock();
            usage.waiting = usage.waiting + usize::from(waiting) - usize::from(self.waiting);
            self.waiting = waiting;
        }
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.set_waiting(false);
        self.lower_to(0);
        self.set_slot_count(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prefetching_leaves_room_and_yields_to_a_waiting_trainer() {
        let budget = Budget::new(100);
        let (mut first, mut second) = (Account::new(budget.clone()), Account::new(budget.clone()));
        let spare = |promised_bytes| Need::Spare { promised_bytes };
        assert!(!first.raise_to(76, spare(0)) && !first.raise_to(70, spare(31)) && first.raise_to(70, spare(30)));
        assert!(!second.raise_to(31, Need::Now));
        second.set_waiting(true);
        assert!(budget.is_short() && !first.raise_to(71, spare(0)));
        first.lower_to(60);
        assert!(second.raise_to(40, Need::Now));
        drop((first, second));
        assert_eq!((budget.usage().charged_bytes, budget.is_short()), (0, false));
    }
}
