//! Finds sizes for `pad` by sampling some of a stream's batches.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::BatchError;
use super::encode::BatchCounts;
use super::make::{BatchSpec, Scratch};
use super::recipe::Recipe;
use crate::mix::{Checkpoint, Level, MixSource, Mixer, Mode, Schedule, Stopping, Weights};

const MAX_MIXES: usize = 16;
/// For each mix.
const BATCHES: std::ops::RangeInclusive<usize> = 16..=256;
/// In nodes and edges, which take a few seconds to sample.
const MAX_WORK: usize = 100_000_000;
const MAX_FRAME_BYTES: usize = 4 << 30;
/// About one batch in 30,000 lies further above the mean, and gets a second shape.
const DEVIATIONS: f64 = 4.0;

pub struct PadAdvice {
    /// As a stream file takes it.
    pub pad: Value,
    pub batch_count: usize,
    /// The shares of the sampled batches' nodes and edges that would be spare.
    pub spare_nodes: f64,
    pub spare_edges: f64,
}

/// The batches of one mix.
struct Sampled {
    batches: Vec<BatchCounts>,
    /// Whether there are no others.
    is_complete: bool,
}

impl Recipe {
    /// None if the stream has no batches, or they are too large to try.
    pub fn advise_pad(&self, world_size: u32) -> Result<Option<PadAdvice>, BatchError> {
        let mixers = self.extreme_mixers(world_size);
        let sampled = mixers.iter().map(|mixer| self.count_batches(mixer, world_size, MAX_WORK / mixers.len()));
        let mixes = match sampled.collect::<Result<Vec<_>, _>>() {
            Err(error) if error.is_limit() => return Ok(None),
            mixes => mixes?,
        };
        let (nodes, spare_nodes) = sizes_by_type(&mixes, |batch| &batch.nodes, 1);
        let (edges, spare_edges) = sizes_by_type(&mixes, |batch| &batch.edges, 0);
        let mut pad = json!({"nodes": nodes, "edges": edges});
        if self.mixer().budget.is_some() {
            pad["graphs"] = json!(mixes.iter().map(|mix| mix.most(|batch| Some(batch.seeds)) + 1).max());
        }
        let batch_count = mixes.iter().map(|mix| mix.batches.len()).sum();
        Ok((batch_count > 0).then_some(PadAdvice { pad, batch_count, spare_nodes, spare_edges }))
    }

    /// A short `eval` pass as it is. Else the stream at each corner of its schedule, or with each source alone.
    fn extreme_mixers(&self, world_size: u32) -> Vec<Mixer> {
        let own = self.mixer();
        let is_short =
            own.end_step().is_some_and(|steps| steps.saturating_mul(world_size.into()) < *BATCHES.end() as u64);
        if own.mode == Mode::Eval && is_short || !self.config.has_seeds() {
            return vec![own.clone()];
        }
        let numbers = 0..own.sources.len();
        let mut mixes: Vec<Vec<f64>> = if own.level == Level::Batch || own.mode == Mode::Eval {
            let is_used = |&source: &usize| own.mode == Mode::Eval || own.schedule.gives_weight_from(0, source);
            let alone = |source| numbers.clone().map(|other| f64::from(other == source)).collect();
            numbers.clone().filter(is_used).map(alone).collect()
        } else {
            let corners = own.schedule.stages().iter().flat_map(|stage| [&stage.init, &stage.end]);
            corners.map(|weights| weights.as_slice().to_vec()).collect()
        };
        mixes.dedup();
        let endless = Mixer {
            sources: own.sources.iter().map(|source| MixSource { max_passes: None, ..source.clone() }).collect(),
            mode: Mode::Train,
            total_steps: None,
            stopping: Stopping::Never,
            ..own.clone()
        };
        let schedules = mixes.iter().filter_map(|weights| Weights::normalise(weights)).map(Schedule::constant);
        schedules.take(MAX_MIXES).map(|schedule| Mixer { schedule, ..endless.clone() }).collect()
    }

    fn count_batches(&self, mixer: &Mixer, world_size: u32, most_work: usize) -> Result<Sampled, BatchError> {
        let (mut state, scratch) = (Checkpoint::new(self.config.seed), &mut Scratch::default());
        let (mut batches, mut work) = (Vec::new(), 0);
        while let Some(mix) = mixer.advance(&mut state) {
            for rank in (0..world_size).filter(|&rank| mix.has_seeds_for(rank, world_size)) {
                if batches.len() == *BATCHES.end() || batches.len() >= *BATCHES.start() && work > most_work {
                    return Ok(Sampled { batches, is_complete: false });
                }
                let (state_after, max_frame_bytes) = (&state, MAX_FRAME_BYTES);
                let spec =
                    BatchSpec { mix: &mix, state_after, rank, world_size, resident_features: true, max_frame_bytes };
                let counts = self.sample(&spec, scratch)?.real_counts();
                work += counts.nodes.values().chain(counts.edges.values()).sum::<usize>();
                batches.push(counts);
            }
        }
        Ok(Sampled { batches, is_complete: true })
    }
}

impl Sampled {
    /// What nearly every batch of the mix stays within.
    fn most(&self, count: impl Fn(&BatchCounts) -> Option<usize>) -> usize {
        let counts: Vec<_> = self.batches.iter().filter_map(count).collect();
        let batch_count = counts.len().max(1) as f64;
        let mean = counts.iter().sum::<usize>() as f64 / batch_count;
        let variance = counts.iter().map(|&count| (count as f64 - mean).powi(2)).sum::<f64>() / batch_count;
        let unseen = if self.is_complete { 0.0 } else { mean + DEVIATIONS * variance.sqrt() };
        counts.into_iter().fold(unseen.ceil() as usize, usize::max)
    }
}

/// Sizes that leave `least_spare` rows over, and the share of all rows that are then spare.
fn sizes_by_type(
    mixes: &[Sampled],
    counts: impl Fn(&BatchCounts) -> &BTreeMap<String, usize>,
    least_spare: usize,
) -> (Value, f64) {
    let all_counts = || mixes.iter().flat_map(|mix| &mix.batches).flat_map(&counts);
    let mut sizes = BTreeMap::new();
    for (name, _) in all_counts() {
        sizes.entry(name.as_str()).or_insert_with(|| {
            let most = mixes.iter().map(|mix| mix.most(|batch| counts(batch).get(name).copied())).max();
            (most.unwrap_or(0) + least_spare).max(1)
        });
    }
    // A plain graph's type has no name here, so one number must then serve all.
    let for_all = sizes.values().max().filter(|_| sizes.contains_key(""));
    let padded: usize = all_counts().map(|(name, _)| for_all.unwrap_or(&sizes[name.as_str()])).sum();
    let real: usize = all_counts().map(|(_, count)| count).sum();
    (for_all.map_or_else(|| json!(sizes), |size| json!(size)), 1.0 - real as f64 / padded as f64)
}
