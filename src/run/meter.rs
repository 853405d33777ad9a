//! What a run has been given, and how long its trainers waited for it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::version::{RunVersion, StartedStep};
use crate::monitor::{SourceTotals, Totals, Waits};

/// Recent figures forget the past at this pace.
const RECENT_SECONDS: f64 = 5.0;

#[derive(Default)]
pub struct MadeFrame {
    pub bytes: usize,
    /// Each source's seeds.
    pub counts: Vec<i64>,
    /// Each source's nodes, where the weights are shares of those.
    pub node_counts: Vec<u64>,
    pub sampling: Duration,
    pub gathering: Duration,
}

pub struct Meter<V> {
    pub totals: Totals,
    /// By seat.
    pub ranks: BTreeMap<u32, RankMeter>,
    /// The step that was sent last.
    pub latest: Option<Arc<StartedStep<V>>>,
    /// Each batch that was sent, as a share of its step.
    pub steps_sent: f64,
    /// Whether a rank has steered. Prefetched batches may then become stale, and count only once they are asked for.
    pub has_been_steered: bool,
}

#[derive(Clone)]
pub struct RankMeter {
    pub pid: i32,
    pub is_welcomed: bool,
    /// The step that the trainer asked for last.
    pub step: Option<u64>,
    /// A step that is asked for from here on has had no batch yet.
    pub sent_below: u64,
    pub slots: usize,
    pub slot_bytes: u64,
    /// Those of its requests, and their bytes.
    pub request_slots: (usize, u64),
    /// What the rank is waiting for, and since when.
    pub waiting: Option<(&'static str, Instant)>,
    pub recent: Recent,
    /// Whether another rank had asked for a later step when `recent` was last brought up to date.
    is_behind: bool,
}

/// Sums over the last few seconds, older terms fading.
#[derive(Clone, Copy)]
pub struct Recent {
    at: Instant,
    pub seconds: f64,
    pub batches: f64,
    pub waits: Waits,
    pub behind_seconds: f64,
}

impl RankMeter {
    pub fn recent_at(&self, now: Instant) -> Recent {
        let Recent { at, seconds, batches, mut waits, behind_seconds } = self.recent;
        let keep = (-now.duration_since(at).as_secs_f64() / RECENT_SECONDS).exp();
        let new_seconds = RECENT_SECONDS * (1.0 - keep);
        waits.blend(keep, &Waits::default());
        Recent {
            at: now,
            seconds: seconds * keep + new_seconds,
            batches: batches * keep,
            waits,
            behind_seconds: behind_seconds * keep + if self.is_behind { new_seconds } else { 0.0 },
        }
    }
}

impl<V> Default for Meter<V> {
    fn default() -> Self {
        Self {
            totals: Totals::default(),
            ranks: BTreeMap::new(),
            latest: None,
            steps_sent: 0.0,
            has_been_steered: false,
        }
    }
}

impl<V: RunVersion> Meter<V> {
    pub fn join(&mut self, seat: u32, pid: i32, now: Instant) {
        let recent = Recent { at: now, seconds: 0.0, batches: 0.0, waits: Waits::default(), behind_seconds: 0.0 };
        let waiting = Some(("its graphs to open or compile", now));
        self.ranks.insert(
            seat,
            RankMeter {
                pid,
                is_welcomed: false,
                step: None,
                sent_below: 0,
                slots: 0,
                slot_bytes: 0,
                request_slots: (0, 0),
                waiting,
                recent,
                is_behind: false,
            },
        );
    }

    pub fn welcome(&mut self, seat: u32, waited: Duration, now: Instant) {
        self.totals.wait_seconds.compiling += waited.as_secs_f64();
        self.update(seat, |rank| (rank.is_welcomed, rank.waiting, rank.recent.at) = (true, None, now));
    }

    pub fn update(&mut self, seat: u32, change: impl FnOnce(&mut RankMeter)) {
        self.ranks.get_mut(&seat).map(change);
    }

    pub fn count_batch(
        &mut self,
        seat: u32,
        step: &Arc<StartedStep<V>>,
        MadeFrame { bytes, counts, node_counts, .. }: &MadeFrame,
        waits: Waits,
        now: Instant,
    ) {
        self.totals.batches += 1;
        self.totals.bytes += *bytes as u64;
        self.totals.wait_seconds.blend(1.0, &waits);
        let (all_seeds, all_nodes) = (counts.iter().sum::<i64>() as f64, node_counts.iter().sum::<u64>() as f64);
        let sources = step.version.mixer().sources.iter().zip(&step.mix.weights).zip(counts);
        for (index, ((source, weight), &seeds)) in sources.enumerate() {
            let more = SourceTotals {
                wanted_seeds: weight * all_seeds,
                seeds: seeds as u64,
                wanted_nodes: weight * all_nodes,
                nodes: node_counts.get(index).copied().unwrap_or(0),
            };
            self.totals.add_source(&source.name, more);
        }
        self.latest = Some(step.clone());
        self.steps_sent += 1.0 / self.ranks.len().max(1) as f64;
        // A batch is sent soon after each request, so this sees nearly every change of who is behind.
        let furthest_step = self.ranks.values().filter_map(|rank| rank.step).max();
        for rank in self.ranks.values_mut().filter(|rank| rank.is_behind != (rank.step < furthest_step)) {
            (rank.recent, rank.is_behind) = (rank.recent_at(now), !rank.is_behind);
        }
        self.update(seat, |rank| {
            rank.recent = rank.recent_at(now);
            rank.recent.batches += 1.0;
            rank.recent.waits.blend(1.0, &waits);
        });
    }
}
