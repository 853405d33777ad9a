//! What a compile is doing, for other threads to show.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::text::printable;

/// Displays as a phrase such as "sorting the edges, 40%".
#[derive(Debug, Default)]
pub struct Progress {
    /// The activity, and its amount of work if that is known.
    stage: Mutex<Option<(String, u64)>>,
    done: Counter,
}

/// Progress at one moment.
#[derive(Debug, Deserialize, Serialize)]
pub struct ProgressStage {
    /// It has no control characters.
    pub activity: String,
    /// Of this activity, if its length is known.
    pub percent: Option<u8>,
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

    pub fn stage(&self) -> ProgressStage {
        let stage = self.stage.lock();
        let (activity, total) = stage.as_ref().map_or(("starting", 0), |(activity, total)| (activity, *total));
        let done = self.done.0.load(Ordering::Relaxed).min(total);
        let percent = (u128::from(done) * 100).checked_div(total.into());
        ProgressStage { activity: printable(activity), percent: percent.map(|percent| percent as u8) }
    }

    /// Shows the stage of work that is done elsewhere.
    pub fn set(&self, ProgressStage { activity, percent }: ProgressStage) {
        let mut stage = self.stage.lock();
        self.done.0.store(percent.unwrap_or(0).into(), Ordering::Relaxed);
        *stage = Some((activity, percent.map_or(0, |_| 100)));
    }
}

impl fmt::Display for Progress {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.stage() {
            ProgressStage { activity, percent: None } => formatter.write_str(&activity),
            ProgressStage { activity, percent: Some(percent) } => write!(formatter, "{activity}, {percent}%"),
        }
    }
}
