//! What a run has been given, and how long its trainers waited for it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::Work;

/// Recent figures forget the past at this pace.
const RECENT_SECONDS: f64 = 5.0;

/// Seconds that trainers waited, by what for.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct Waits {
    pub compiling: f64,
    pub sampling: f64,
    pub gathering: f64,
    pub slot_shortage: f64,
}

impl Waits {
    pub fn by_cause(&self) -> [(&'static str, f64); 4] {
        let Self { compiling, sampling, gathering, slot_shortage } = *self;
        [("compiling", compiling), ("sampling", sampling), ("gathering", gathering), ("slot_shortage", slot_shortage)]
    }

    pub fn total(&self) -> f64 {
        self.by_cause().iter().map(|(_, seconds)| seconds).sum()
    }

    /// This, times `keep`, plus the other.
    fn blend(&mut self, keep: f64, other: &Self) {
        self.compiling = self.compiling * keep + other.compiling;
        self.sampling = self.sampling * keep + other.sampling;
        self.gathering = self.gathering * keep + other.gathering;
        self.slot_shortage = self.slot_shortage * keep + other.slot_shortage;
    }
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct SourceTotals {
    /// What the weights asked for.
    pub wanted_seeds: f64,
    pub seeds: u64,
}

/// Counts of what was sent, prefetched batches included.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Totals {
    pub batches: u64,
    pub bytes: u64,
    pub wait_seconds: Waits,
    pub sources: BTreeMap<String, SourceTotals>,
}

impl Totals {
    pub fn add(&mut self, other: &Self) {
        self.batches += other.batches;
        self.bytes += other.bytes;
        self.wait_seconds.blend(1.0, &other.wait_seconds);
        other.sources.iter().for_each(|(name, source)| self.add_source(name, *source));
    }

    /// A source's share of the seeds: as the weights asked, and as delivered.
    pub fn shares(&self, name: &str) -> (f64, f64) {
        let all_seeds = self.sources.values().map(|source| source.seeds).sum::<u64>().max(1) as f64;
        let source = self.sources.get(name).copied().unwrap_or_default();
        (source.wanted_seeds / all_seeds, source.seeds as f64 / all_seeds)
    }

    fn add_source(&mut self, name: &str, more: SourceTotals) {
        match self.sources.get_mut(name) {
            Some(source) => {
                source.wanted_seeds += more.wanted_seeds;
                source.seeds += more.seeds;
            }
            None => drop(self.sources.insert(name.to_owned(), more)),
        }
    }
}

#[derive(Default)]
pub struct Meter {
    pub totals: Totals,
    /// By seat.
    pub ranks: BTreeMap<u32, RankMeter>,
    /// The step that was sent last.
    pub latest: Option<Arc<Work>>,
}

#[derive(Clone)]
pub struct RankMeter {
    pub pid: i32,
    pub is_welcomed: bool,
    /// The step that the trainer asked for last.
    pub step: Option<u64>,
    pub slots: usize,
    pub slot_bytes: u64,
    /// What the rank is waiting for, and since when.
    pub waiting: Option<(&'static str, Instant)>,
    pub recent: Recent,
}

/// Sums over the last few seconds, older terms fading.
#[derive(Clone, Copy)]
pub struct Recent {
    at: Instant,
    pub seconds: f64,
    pub batches: f64,
    pub waits: Waits,
}

impl Recent {
    pub fn as_of(mut self, now: Instant) -> Self {
        let keep = (-now.duration_since(self.at).as_secs_f64() / RECENT_SECONDS).exp();
        self.waits.blend(keep, &Waits::default());
        Self {
            at: now,
            seconds: self.seconds * keep + RECENT_SECONDS * (1.0 - keep),
            batches: self.batches * keep,
            ..self
        }
    }
}

impl Meter {
    pub fn join(&mut self, seat: u32, pid: i32) {
        let now = Instant::now();
        let recent = Recent { at: now, seconds: 0.0, batches: 0.0, waits: Waits::default() };
        let waiting = Some(("its graphs to open or compile", now));
        self.ranks
            .insert(seat, RankMeter { pid, is_welcomed: false, step: None, slots: 0, slot_bytes: 0, waiting, recent });
    }

    pub fn welcome(&mut self, seat: u32, waited: Duration) {
        self.totals.wait_seconds.compiling += waited.as_secs_f64();
        self.update(seat, |rank| (rank.is_welcomed, rank.waiting, rank.recent.at) = (true, None, Instant::now()));
    }

    pub fn update(&mut self, seat: u32, change: impl FnOnce(&mut RankMeter)) {
        self.ranks.get_mut(&seat).map(change);
    }

    pub fn count_batch(&mut self, seat: u32, work: &Arc<Work>, counts: &[i64], bytes: usize, waits: Waits) {
        self.totals.batches += 1;
        self.totals.bytes += bytes as u64;
        self.totals.wait_seconds.blend(1.0, &waits);
        let seeds = counts.iter().sum::<i64>() as f64;
        for ((source, weight), &count) in work.version.recipe.mixer().sources.iter().zip(&work.mix.weights).zip(counts)
        {
            self.totals.add_source(&source.name, SourceTotals { wanted_seeds: weight * seeds, seeds: count as u64 });
        }
        self.latest = Some(work.clone());
        self.update(seat, |rank| {
            rank.recent = rank.recent.as_of(Instant::now());
            rank.recent.batches += 1.0;
            rank.recent.waits.blend(1.0, &waits);
        });
    }
}
