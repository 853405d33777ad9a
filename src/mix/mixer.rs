//! Mixes one step after another, and deals a step's seeds to the ranks.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::apportion::{Claim, apportion};
use super::checkpoint::{Checkpoint, SourcePlace};
use super::schedule::Schedule;
use super::shuffle::{hash, permute};
use super::source::{Level, MixSource, Mode};

/// The arithmetic of one version of a stream. It holds no state: that is the [`Checkpoint`].
#[derive(Clone, Debug, PartialEq)]
pub struct Mixer {
    pub sources: Vec<MixSource>,
    pub schedule: Schedule,
    pub level: Level,
    pub mode: Mode,
    pub global_batch_size: u64,
    pub total_steps: Option<u64>,
    /// The keys that shape batches and are not live, as a JSON dictionary. Checkpoints hold it.
    pub settings: String,
}

/// One step over all ranks. Each list has an entry per source.
#[derive(Clone, Debug, PartialEq)]
pub struct StepMix {
    pub step: u64,
    pub seed: u64,
    /// In `eval` mode, each source's share of this step.
    pub weights: Vec<f64>,
    pub counts: Vec<u64>,
    /// How many seeds each source gave before this step.
    pub positions: Vec<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DrawnSeed {
    pub source: u32,
    /// Which of the source's seeds this is.
    pub index: u64,
    /// How many seeds the source gave before this one.
    pub position: u64,
}

impl StepMix {
    pub fn has_seeds_for(&self, rank: u32, world_size: u32) -> bool {
        self.first_seed_of(rank, world_size) < self.counts.iter().sum()
    }

    fn first_seed_of(&self, rank: u32, world_size: u32) -> u64 {
        let (rank, world_size) = (u64::from(rank), u64::from(world_size));
        (rank + world_size - hash(self.seed, self.step) % world_size) % world_size
    }
}

impl Mixer {
    /// The step before which the stream ends: `total_steps`, or the length of an `eval` pass.
    pub fn end_step(&self) -> Option<u64> {
        match self.mode {
            Mode::Train => self.total_steps,
            Mode::Eval => Some(self.steps_for(self.sources.iter().map(|source| source.data.seed_count))),
        }
    }

    /// The steps in which an `eval` pass takes so many seeds from each source.
    pub(super) fn steps_for(&self, seed_counts: impl Iterator<Item = u64>) -> u64 {
        match self.level {
            Level::Sample => seed_counts.sum::<u64>().div_ceil(self.global_batch_size),
            Level::Batch => seed_counts.map(|count| count.div_ceil(self.global_batch_size)).sum(),
        }
    }

    /// Mixes `state.step()` and moves `state` past it; None at the end of the stream. A source with no entry or with
    /// another fingerprint starts afresh. The cost does not grow with the batch size.
    pub fn advance(&self, state: &mut Checkpoint) -> Option<StepMix> {
        // A state past the end stays as it is, since an edit may yet give its step another version.
        if self.mode == Mode::Train && self.total_steps.is_some_and(|end| state.step >= end) {
            return None;
        }
        state.rebase(self.mode, &self.settings, &self.sources);
        let places = &mut state.places[..self.sources.len()];
        let (weights, counts) = match self.mode {
            Mode::Train => self.follow_schedule(state.step, places),
            Mode::Eval => self.take_in_order(places)?,
        };
        let positions = places.iter().map(|place| place.position).collect();
        for (place, count) in places.iter_mut().zip(&counts) {
            place.position += count;
        }
        let mix = StepMix { step: state.step, seed: state.seed, weights, counts, positions };
        state.step += 1;
        Some(mix)
    }

    /// Replaces `out` with this rank's share of the step, grouped by source in source order.
    ///
    /// The step's seeds are dealt to the ranks in turn. The first rank changes from step to step, or a rare source's
    /// one seed would always go to the same rank.
    pub fn rank_seeds(&self, mix: &StepMix, rank: u32, world_size: u32, out: &mut Vec<DrawnSeed>) {
        out.clear();
        // Counted from the start of the current source's group.
        let mut offset = mix.first_seed_of(rank, world_size);
        for (number, source) in self.sources.iter().enumerate() {
            let source_key = xxh3_64_with_seed(source.name.as_bytes(), mix.seed);
            while offset < mix.counts[number] {
                let position = mix.positions[number] + offset;
                let (pass, index) = (position / source.data.seed_count, position % source.data.seed_count);
                let index = match self.mode {
                    Mode::Train => permute(hash(source_key, pass), source.data.seed_count, index),
                    Mode::Eval => index,
                };
                out.push(DrawnSeed { source: number as u32, index, position });
                offset += u64::from(world_size);
            }
            offset -= mix.counts[number];
        }
    }

    fn follow_schedule(&self, step: u64, places: &mut [SourcePlace]) -> (Vec<f64>, Vec<u64>) {
        let weights = self.schedule.weights_at(step);
        let mut claims = Vec::with_capacity(weights.len());
        for (number, (source, &weight)) in self.sources.iter().zip(&weights).enumerate() {
            if weight > 0.0 && source.data.seed_count > 0 {
                claims.push(Claim {
                    source: number,
                    name: &source.name,
                    weight,
                    debt: places[number].debt,
                    granted: 0,
                });
            }
        }
        let (units, seeds_per_unit) = match self.level {
            Level::Sample => (self.global_batch_size, 1),
            Level::Batch => (1, self.global_batch_size),
        };
        apportion(&mut claims, units);
        let mut counts = vec![0; weights.len()];
        for claim in claims {
            places[claim.source].debt = claim.debt;
            counts[claim.source] = claim.granted * seeds_per_unit;
        }
        (weights, counts)
    }

    fn take_in_order(&self, places: &[SourcePlace]) -> Option<(Vec<f64>, Vec<u64>)> {
        let mut counts = vec![0; places.len()];
        let mut taken = 0;
        for ((count, source), place) in counts.iter_mut().zip(&self.sources).zip(places) {
            *count = source.data.seed_count.saturating_sub(place.position).min(self.global_batch_size - taken);
            taken += *count;
            if taken > 0 && self.level == Level::Batch {
                break;
            }
        }
        (taken > 0).then(|| (counts.iter().map(|count| *count as f64 / taken as f64).collect(), counts))
    }
}
