//! Chooses how much of a mapped file a page fault reads.
//!
//! A fault usually reads two huge pages, since sampling is bound by TLB misses. In a file that does not fit in memory,
//! those would push out a thousand pages of rows that are about to be used, each of which would then fault in turn.

use std::sync::Arc;

use memmap2::Advice;
use parking_lot::Mutex;

use super::faults::GuardedMap;

#[derive(Debug)]
pub(super) struct PagedMap {
    pub guarded: GuardedMap,
    /// How many guards there are of each [`ReadOrder`].
    guard_counts: Mutex<[usize; 2]>,
}

#[derive(Clone, Copy)]
pub(super) enum ReadOrder {
    /// A fault reads only its own page.
    Scattered,
    /// It overrules the other, since it would take minutes page by page.
    Sequential,
}

/// While it lives, the mapping's faults suit its order.
#[must_use]
pub struct PagingGuard {
    map: Arc<PagedMap>,
    order: ReadOrder,
}

impl PagedMap {
    pub fn new(guarded: GuardedMap) -> Arc<Self> {
        let _ = guarded.map.advise(Advice::HugePage);
        Arc::new(Self { guarded, guard_counts: Mutex::default() })
    }

    pub fn read(self: &Arc<Self>, order: ReadOrder) -> PagingGuard {
        self.count(order, |count| count + 1);
        PagingGuard { map: self.clone(), order }
    }

    fn count(&self, order: ReadOrder, change: fn(usize) -> usize) {
        let is_by_page = |[scattered, sequential]: [usize; 2]| scattered > 0 && sequential == 0;
        let mut counts = self.guard_counts.lock();
        let was_by_page = is_by_page(*counts);
        counts[order as usize] = change(counts[order as usize]);
        let all_advice = match (was_by_page, is_by_page(*counts)) {
            (false, true) => [Advice::Random, Advice::NoHugePage],
            (true, false) => [Advice::HugePage, Advice::Normal],
            _ => return,
        };
        // Advice for a part would split the mapping. A kernel without huge pages refuses some, and all still works.
        for advice in all_advice {
            let _ = self.guarded.map.advise(advice);
        }
    }
}

impl Drop for PagingGuard {
    fn drop(&mut self) {
        self.map.count(self.order, |count| count - 1);
    }
}
