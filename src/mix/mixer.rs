//! Mixes one step after another, and deals a step's seeds to the ranks.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::apportion::{Claim, apportion};
use super::budget::NodeBudget;
use super::calls::Call;
use super::categories::Categories;
use super::checkpoint::{Checkpoint, SourcePlace};
use super::deal::deal;
use super::schedule::{Schedule, Weights};
use super::shuffle::{hash, permute};
use super::source::{Level, MixSource, Mode, Stopping};

/// The arithmetic of one version of a stream. It holds no state: that is the [`Checkpoint`].
#[derive(Clone, Debug, PartialEq)]
pub struct Mixer {
    pub sources: Vec<MixSource>,
    pub schedule: Schedule,
    pub level: Level,
    pub mode: Mode,
    /// Under a budget, the most that a step can have.
    pub global_batch_size: u64,
    pub budget: Option<NodeBudget>,
    pub total_steps: Option<u64>,
    pub stopping: Stopping,
    /// The keys that shape batches and are not live, as a JSON dictionary. Checkpoints hold it.
    pub settings: String,
    /// Of the text columns that it gathers, as a new run would code them.
    pub categories: Categories,
}

/// One step over all ranks. Each list has an entry per source.
#[derive(Clone, Debug, PartialEq)]
pub struct StepMix {
    pub step: u64,
    pub seed: u64,
    /// 0 for a source that has no pass left. In `eval` mode, each source's share of this step.
    pub weights: Vec<f64>,
    /// Whether they come from `set_weights`.
    pub is_steered: bool,
    /// Whether a call begins at this step.
    pub has_call: bool,
    pub counts: Vec<u64>,
    /// How many seeds each source gave before this step.
    pub positions: Vec<u64>,
    /// The sources that have grown since their pass began, each with that pass's size.
    pub short_passes: Vec<(usize, u64)>,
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
    /// Of the weights and the seeds. It is equal for ranks that have made the same calls.
    pub fn seeds_hash(&self) -> u64 {
        let weights = self.weights.iter().map(|weight| weight.to_bits());
        weights.chain(self.positions.iter().chain(&self.counts).copied()).fold(0, hash)
    }

    pub fn has_seeds_for(&self, rank: u32, world_size: u32) -> bool {
        self.first_seed_of(rank, world_size) < self.counts.iter().sum()
    }

    fn first_seed_of(&self, rank: u32, world_size: u32) -> u64 {
        let (rank, world_size) = (u64::from(rank), u64::from(world_size));
        (rank + world_size - hash(self.seed, self.step) % world_size) % world_size
    }
}

impl Mixer {
    /// The step before which the stream ends at the latest: `total_steps`, or the length of an `eval` pass.
    pub fn end_step(&self) -> Option<u64> {
        match self.mode {
            Mode::Train => self.total_steps,
            Mode::Eval => Some(self.pass_steps()),
        }
    }

    pub(super) fn pass_steps(&self) -> u64 {
        self.budget.map_or_else(|| self.steps_from(std::iter::repeat(0)), |budget| budget.pass_steps)
    }

    /// The steps that are left of an `eval` pass, given each source's position.
    pub(super) fn steps_from(&self, positions: impl Iterator<Item = u64>) -> u64 {
        if let Some(budget) = self.budget {
            return budget.steps_from(self.level, &self.sources, positions);
        }
        let left = self.sources.iter().zip(positions).map(|(source, at)| source.data.seed_count.saturating_sub(at));
        match self.level {
            Level::Sample | Level::Node => left.sum::<u64>().div_ceil(self.global_batch_size),
            Level::Batch => left.map(|count| count.div_ceil(self.global_batch_size)).sum(),
        }
    }

    /// Mixes `state.step()` and moves `state` past it; None at the end of the stream. A source with no entry or with
    /// another fingerprint starts afresh. Unless it [`Self::counts_by_size`], the cost does not grow with the batch.
    pub fn advance(&self, state: &mut Checkpoint) -> Option<StepMix> {
        self.advance_steered(state, None)
    }

    /// `call` is the one that begins at this step. A source that the stream lacks loses its steered weight.
    pub fn advance_steered(&self, state: &mut Checkpoint, call: Option<&Call>) -> Option<StepMix> {
        if self.mode == Mode::Train && self.total_steps.is_some_and(|end| state.step >= end) {
            return None;
        }
        let before = state.rebase(self.mode, &self.settings, &self.sources, &self.categories);
        let mix = self.mix_step(state, call);
        // An end leaves no trace, since an edit or a call may yet give the step another mix.
        if let (None, Some(before)) = (&mix, before) {
            *state = before;
        }
        mix
    }

    /// `state` is one of this stream, and stays as it is at the end.
    fn mix_step(&self, state: &mut Checkpoint, call: Option<&Call>) -> Option<StepMix> {
        let was_steered = state.is_steered();
        let places = &mut state.places[..self.sources.len()];
        let steered = if was_steered || call.is_some() { self.steered_weights(places, call) } else { Vec::new() };
        let normalised = Weights::normalise(&steered);
        let is_steered = normalised.is_some();
        let (weights, counts) = match self.mode {
            Mode::Train => {
                let weights = normalised.map_or_else(|| self.schedule.weights_at(state.step), Weights::into_vec);
                self.follow_weights((state.step, state.seed), weights, places)?
            }
            Mode::Eval => self.take_in_order(places)?,
        };
        let positions = places.iter().map(|place| place.position).collect();
        let short_passes =
            places.iter().enumerate().filter_map(|(source, place)| Some((source, place.short_pass?))).collect();
        for ((place, count), source) in places.iter_mut().zip(&counts).zip(&self.sources) {
            (place.position, place.short_pass) = place.after(*count, source.data.seed_count);
        }
        if was_steered || is_steered {
            let weights = steered.into_iter().chain(std::iter::repeat(0.0));
            state.places.iter_mut().zip(weights).for_each(|(place, weight)| place.steered_weight = weight);
        }
        let mix = StepMix {
            step: state.step,
            seed: state.seed,
            weights,
            is_steered,
            has_call: call.is_some(),
            counts,
            positions,
            short_passes,
        };
        state.step += 1;
        Some(mix)
    }

    /// Replaces `out` with this rank's share of the step, grouped by source in source order.
    pub fn rank_seeds(&self, mix: &StepMix, rank: u32, world_size: u32, out: &mut Vec<DrawnSeed>) {
        if world_size == 1 || self.sources.iter().all(|source| source.data.sizes.is_none()) {
            return self.deal_in_turn(mix, rank, world_size, out);
        }
        self.deal_in_turn(mix, 0, 1, out);
        let sizes = out.iter().map(|seed| self.sources[seed.source as usize].data.size_of(seed.index));
        let own = deal(sizes, mix.first_seed_of(rank, world_size) as usize, world_size as usize, self.budget.is_none());
        *out = own.into_iter().map(|index| out[index]).collect();
    }

    /// Each source's nodes in a step of whole graphs.
    pub fn node_counts(&self, mix: &StepMix) -> Vec<u64> {
        let (mut seeds, mut counts) = (Vec::new(), vec![0; self.sources.len()]);
        self.deal_in_turn(mix, 0, 1, &mut seeds);
        for DrawnSeed { source, index, .. } in seeds {
            counts[source as usize] += self.sources[source as usize].data.size_of(index);
        }
        counts
    }

    /// The first rank changes from step to step, or a rare source's one seed would always go to the same rank.
    fn deal_in_turn(&self, mix: &StepMix, rank: u32, world_size: u32, out: &mut Vec<DrawnSeed>) {
        out.clear();
        // Counted from the start of the current source's group.
        let mut offset = mix.first_seed_of(rank, world_size);
        let mut short_passes = mix.short_passes.iter().peekable();
        for (number, source) in self.sources.iter().enumerate() {
            let first = out.len();
            if let Some(&(_, size)) = short_passes.next_if(|(source, _)| *source == number) {
                let place =
                    SourcePlace { position: mix.positions[number], short_pass: Some(size), ..Default::default() };
                while offset < mix.counts[number] {
                    out.push(shuffled_seed(source, number, mix.seed, place.after(offset, source.data.seed_count)));
                    offset += u64::from(world_size);
                }
                offset -= mix.counts[number];
                continue;
            }
            while offset < mix.counts[number] {
                let position = mix.positions[number] + offset;
                out.push(DrawnSeed { source: number as u32, index: position % source.data.seed_count, position });
                offset += u64::from(world_size);
            }
            if self.mode == Mode::Train && out.len() > first {
                let source_key = xxh3_64_with_seed(source.name.as_bytes(), mix.seed);
                let (fours, rest) = out[first..].as_chunks_mut::<4>();
                fours.iter_mut().for_each(|seeds| shuffle(source_key, source.data.seed_count, seeds));
                rest.iter_mut()
                    .for_each(|seed| shuffle(source_key, source.data.seed_count, std::array::from_mut(seed)));
            }
            offset -= mix.counts[number];
        }
    }

    fn steered_weights(&self, places: &[SourcePlace], call: Option<&Call>) -> Vec<f64> {
        let weight = |(source, place): (&MixSource, &SourcePlace)| match call {
            _ if self.mode == Mode::Eval || source.data.seed_count == 0 => 0.0,
            Some(call) => {
                call.weights.as_ref().and_then(|weights| weights.get(&source.name)).map_or(0.0, |it| it.abs())
            }
            None => place.steered_weight,
        };
        self.sources.iter().zip(places).map(weight).collect()
    }

    /// The weights without the sources that have stopped, and each source's seeds. None if the stream has ended.
    fn follow_weights(
        &self,
        (step, seed): (u64, u64),
        mut weights: Vec<f64>,
        places: &mut [SourcePlace],
    ) -> Option<(Vec<f64>, Vec<u64>)> {
        let mut counts = vec![0; weights.len()];
        let has_limits = self.has_limits();
        if has_limits {
            if self.is_exhausted(step, &weights, places) {
                return None;
            }
            weights = Weights::without(weights, |source| self.seeds_left(source, &places[source]) == 0)?;
        }
        if self.counts_by_size() {
            let counts = self.fill_step(seed, &weights, places);
            return Some((weights, counts));
        }
        if !has_limits {
            settle(self.claims(&weights, self.global_batch_size, places), places, &mut counts);
            return Some((weights, counts));
        }

        let seeds_left: Vec<_> = places.iter().enumerate().map(|(source, it)| self.seeds_left(source, it)).collect();
        // A source that runs out within the step gives what it has, and the others share the rest of the step anew.
        let (mut sharers, mut unshared_seeds) = (Some(weights.clone()), self.global_batch_size);
        while let Some(shares) = sharers {
            let mut claims = self.claims(&shares, unshared_seeds, places);
            let is_short = |claim: &Claim| claim.granted > seeds_left[claim.source];
            if self.level == Level::Batch || !claims.iter().any(is_short) {
                claims.iter_mut().for_each(|claim| claim.granted = claim.granted.min(seeds_left[claim.source]));
                settle(claims, places, &mut counts);
                break;
            }
            for claim in claims.into_iter().filter(is_short) {
                counts[claim.source] = seeds_left[claim.source];
                unshared_seeds -= seeds_left[claim.source];
            }
            sharers = Weights::without(shares, |source| counts[source] > 0);
        }
        Some((weights, counts))
    }

    /// Of the sources that have weight, with nothing granted yet.
    pub(super) fn open_claims(&self, weights: &[f64], places: &[SourcePlace]) -> Vec<Claim<'_>> {
        let mut claims = Vec::with_capacity(weights.len());
        for (number, (source, &weight)) in self.sources.iter().zip(weights).enumerate() {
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
        claims
    }

    /// Each with the seeds that it is granted, and its debt after them.
    pub(super) fn claims(&self, weights: &[f64], seed_count: u64, places: &[SourcePlace]) -> Vec<Claim<'_>> {
        let mut claims = self.open_claims(weights, places);
        match self.level {
            Level::Sample | Level::Node => apportion(&mut claims, seed_count),
            Level::Batch => {
                apportion(&mut claims, 1);
                claims.iter_mut().for_each(|claim| claim.granted *= seed_count);
            }
        }
        claims
    }

    fn take_in_order(&self, places: &[SourcePlace]) -> Option<(Vec<f64>, Vec<u64>)> {
        let mut counts = vec![0; places.len()];
        let (mut taken, mut room) = (0, self.budget.map_or(self.global_batch_size, |budget| budget.nodes));
        for ((count, MixSource { data, .. }), place) in counts.iter_mut().zip(&self.sources).zip(places) {
            let left = data.seed_count.saturating_sub(place.position);
            let mut fits = |index: &u64| room.checked_sub(data.size_of(*index)).map(|rest| room = rest).is_some();
            *count = match self.budget {
                Some(_) => (place.position..data.seed_count).take_while(&mut fits).count() as u64,
                None => left.min(self.global_batch_size - taken),
            };
            taken += *count;
            if *count < left || taken > 0 && self.level == Level::Batch {
                break;
            }
        }
        (taken > 0).then(|| (counts.iter().map(|count| *count as f64 / taken as f64).collect(), counts))
    }
}

pub(super) fn settle(claims: Vec<Claim>, places: &mut [SourcePlace], counts: &mut [u64]) {
    for claim in claims {
        (places[claim.source].debt, counts[claim.source]) = (claim.debt, claim.granted);
    }
}

/// Serves a source that has grown too.
pub(super) fn shuffled_seed(
    source: &MixSource,
    number: usize,
    seed: u64,
    (position, short_pass): (u64, Option<u64>),
) -> DrawnSeed {
    let seed_count = source.data.seed_count;
    let key = hash(xxh3_64_with_seed(source.name.as_bytes(), seed), position / seed_count);
    let [index] = permute([key], short_pass.unwrap_or(seed_count), [position % seed_count]);
    DrawnSeed { source: number as u32, index, position }
}

/// Puts the seeds' indices in the order of their passes.
fn shuffle<const N: usize>(source_key: u64, seed_count: u64, seeds: &mut [DrawnSeed; N]) {
    let keys = seeds.map(|seed| hash(source_key, seed.position / seed_count));
    let indices = permute(keys, seed_count, seeds.map(|seed| seed.index));
    seeds.iter_mut().zip(indices).for_each(|(seed, index)| seed.index = index);
}
