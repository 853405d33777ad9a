//! What a compile is doing, for other threads to show.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

/// Displays as a phrase such as "sorting the edges, 40%".
#[derive(Debug, Default)]
pub struct Progress {
    /// The activity, and its amount of work if that is known.
    stage: Mutex<Option<(String, u64)>>,
    done: Counter,
}

/// Counts units of work done.
#[derive(Clone, Debug, Default)]
pub struct Counter(Arc<AtomicU64>);

impl Counter {
    pub fn add(&self, units: u64) {
        self.0.fetch_add(units, Ordering::Relaxed);
    }
}

impl Progress {
    /// Starts an activity of `total` units of work, or of no known length if that is 0.
    pub fn begin(&self, activity: impl Into<String>, total: u64) {
        let mut stage = self.stage.lock();
        self.done.0.store(0, Ordering::Relaxed);
        *stage = Some((activity.into(), total));
    }

    pub fn advance(&self, units: u64) {
        self.done.add(units);
    }

    pub fn counter(&self) -> Counter {
        self.done.clone()
    }
}

impl fmt::Display for Progress {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.stage.lock() {
            None => formatter.write_str("starting"),
            Some((activity, 0)) => formatter.write_str(activity),
            Some((activity, total)) => {
                write!(formatter, "{activity}, {}%", self.done.0.load(Ordering::Relaxed).min(*total) * 100 / total)
            }
        }
    }
}
