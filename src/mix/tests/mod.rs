//! Property tests. Each random case comes from a seed that a failure prints.

mod checkpoints;
mod growth;
mod limits;
mod order;
mod shares;
mod sizes;
mod steering;

use fastrand::Rng;

use super::*;

fn weights(written: &[f64]) -> Weights {
    Weights::normalise(written).unwrap()
}

fn source(name: &str, seed_count: u64) -> MixSource {
    let data = SourceData {
        seed_count,
        fingerprint: u64::MAX - seed_count,
        version: 0xda7a,
        numbering: 0x1d5,
        ..Default::default()
    };
    MixSource { name: name.into(), data, max_passes: None }
}

/// An endless mixer of (name, seed count, weight).
fn constant_mixer(sources: &[(&str, u64, f64)], global_batch_size: u64) -> Mixer {
    Mixer {
        sources: sources.iter().map(|(name, seed_count, _)| source(name, *seed_count)).collect(),
        schedule: Schedule::constant(weights(&sources.iter().map(|source| source.2).collect::<Vec<_>>())),
        level: Level::Sample,
        mode: Mode::Train,
        global_batch_size,
        budget: None,
        total_steps: None,
        stopping: Stopping::Never,
        settings: r#"{"fanouts":[10,5],"level":"sample"}"#.into(),
        categories: Default::default(),
    }
}

fn random_weights(rng: &mut Rng, count: usize) -> Weights {
    let mut written: Vec<_> = (0..count).map(|_| [0.0, 0.001, 1.0, 1.0, 20.0][rng.usize(..5)] * rng.f64()).collect();
    written[rng.usize(..count)] += 0.1;
    weights(&written)
}

fn random_mixer(rng: &mut Rng, max_sources: usize) -> Mixer {
    let count = rng.usize(1..=max_sources);
    let stages = (0..rng.usize(1..5)).map(|_| {
        let init = random_weights(rng, count);
        let end = if rng.bool() { init.clone() } else { random_weights(rng, count) };
        Stage { init, end, steps: rng.u64(1..40) }
    });
    Mixer {
        schedule: Schedule::new(stages.collect()),
        sources: (0..count).map(|number| source(&format!("s{number}"), rng.u64(1..200))).collect(),
        level: if rng.u8(..4) == 0 { Level::Batch } else { Level::Sample },
        mode: Mode::Train,
        global_batch_size: rng.u64(1..70),
        budget: None,
        total_steps: None,
        stopping: Stopping::Never,
        settings: r#"{"fanouts":[10,5],"level":"sample"}"#.into(),
        categories: Default::default(),
    }
}

fn rank_seeds(mixer: &Mixer, mix: &StepMix, rank: u32, world_size: u32) -> Vec<DrawnSeed> {
    let mut seeds = Vec::new();
    mixer.rank_seeds(mix, rank, world_size, &mut seeds);
    seeds
}

/// The next step's seeds over all ranks, in the order that one rank alone would get them.
fn next_seeds(mixer: &Mixer, state: &mut Checkpoint, world_size: u32) -> Vec<DrawnSeed> {
    let mix = mixer.advance(state).unwrap();
    let mut seeds: Vec<_> = (0..world_size).flat_map(|rank| rank_seeds(mixer, &mix, rank, world_size)).collect();
    seeds.sort_by_key(|seed| (seed.source, seed.position));
    seeds
}
