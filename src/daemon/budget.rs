//! The shared-memory limit, and each connection's part of it.

use std::sync::Arc;

use parking_lot::Mutex;

pub struct Budget(Mutex<Usage>);

#[derive(Clone, Copy)]
pub struct Usage {
    pub limit_bytes: u64,
    pub charged_bytes: u64,
    /// Connections that wait for memory. While there are any, the others give up what they prefetch with.
    waiting: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    /// A trainer cannot go on without it.
    Now,
    /// For prefetching, which leaves a quarter of the limit to newcomers: an idle trainer gives no slot back.
    Spare,
}

impl Budget {
    pub fn new(limit_bytes: u64) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Usage { limit_bytes, charged_bytes: 0, waiting: 0 })))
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
    waiting: bool,
}

impl Account {
    pub fn new(budget: Arc<Budget>) -> Self {
        Self { budget, charged_bytes: 0, waiting: false }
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
            Need::Spare if usage.waiting > 0 => 0,
            Need::Spare => usage.limit_bytes / 4 * 3,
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
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prefetching_leaves_room_and_yields_to_a_waiting_trainer() {
        let budget = Budget::new(100);
        let (mut first, mut second) = (Account::new(budget.clone()), Account::new(budget.clone()));
        assert!(!first.raise_to(76, Need::Spare) && first.raise_to(70, Need::Spare));
        assert!(!second.raise_to(31, Need::Now));
        second.set_waiting(true);
        assert!(budget.is_short() && !first.raise_to(71, Need::Spare));
        first.lower_to(60);
        assert!(second.raise_to(40, Need::Now));
        drop((first, second));
        assert_eq!((budget.usage().charged_bytes, budget.is_short()), (0, false));
    }
}
