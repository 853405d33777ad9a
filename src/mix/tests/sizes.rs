//! Steps of whole graphs: budgets, shares of nodes, and the deal to ranks.

use std::sync::Arc;

use super::*;
use crate::mix::deal::deal;

/// Mostly small, with a long tail in some sets.
fn random_sizes(rng: &mut Rng, count: usize) -> Vec<u32> {
    let (typical, tail) = (rng.u32(1..60), [0.1, 0.5, 1.0][rng.usize(..3)]);
    let normal = |rng: &mut Rng| (0..12).map(|_| rng.f64()).sum::<f64>() - 6.0;
    (0..count).map(|_| (f64::from(typical) * (tail * normal(rng)).exp()).ceil() as u32).collect()
}

/// With the size of its largest graph.
fn sized_mixer(rng: &mut Rng, level: Level, has_budget: bool) -> (Mixer, u64) {
    let (mut mixer, mut largest) = (Mixer { level, ..random_mixer(rng, 12) }, 0);
    for MixSource { data, .. } in &mut mixer.sources {
        let sizes = random_sizes(rng, data.seed_count as usize);
        largest = sizes.iter().fold(largest, |largest, &size| u64::from(size).max(largest));
        data.sizes = Some(Arc::new(SeedSizes::new(sizes.into_iter(), |piece| piece.into())));
    }
    if has_budget {
        mixer.global_batch_size = largest + rng.u64(..600);
        mixer.budget = Some(NodeBudget::new(mixer.global_batch_size, level, &mixer.sources));
    }
    (mixer, largest)
}

fn any_level(rng: &mut Rng) -> Level {
    [Level::Sample, Level::Batch, Level::Node][rng.usize(..3)]
}

fn seeds_of(mixer: &Mixer, mix: &StepMix, rank: u32, world_size: u32) -> Vec<DrawnSeed> {
    let mut seeds = Vec::new();
    mixer.rank_seeds(mix, rank, world_size, &mut seeds);
    seeds
}

#[test]
fn a_source_stays_within_a_few_graphs_of_its_share() {
    for seed in 0..200 {
        let rng = &mut Rng::with_seed(seed);
        let level = if seed % 4 == 0 { Level::Sample } else { Level::Node };
        let (mixer, largest) = sized_mixer(rng, level, seed % 4 != 1);
        let bound = (1.0 + (mixer.sources.len() as f64).ln()) * if level == Level::Node { largest as f64 } else { 1.0 };
        let (mut state, mut owed) = (Checkpoint::new(seed), vec![0.0; mixer.sources.len()]);
        for _ in 0..300 {
            let mix = mixer.advance(&mut state).unwrap();
            let given = if level == Level::Node { mixer.node_counts(&mix) } else { mix.counts.clone() };
            let total = given.iter().sum::<u64>() as f64;
            for ((owed, weight), given) in owed.iter_mut().zip(&mix.weights).zip(given) {
                *owed += weight * total - given as f64;
                assert!(owed.abs() <= bound + 1e-6, "seed {seed}: {owed} is over {bound}");
                assert!(*weight > 0.0 || given == 0);
            }
        }
    }
}

#[test]
fn steps_are_full_and_no_graph_is_skipped_or_repeated() {
    for seed in 0..150 {
        let rng = &mut Rng::with_seed(seed);
        let level = any_level(rng);
        let (mut mixer, largest) = sized_mixer(rng, level, true);
        let has_limits = rng.bool();
        mixer.sources.iter_mut().for_each(|source| source.max_passes = has_limits.then_some(2.0));
        let (mut state, mut taken) = (Checkpoint::new(seed), vec![Vec::new(); mixer.sources.len()]);
        for _ in 0..100 {
            let Some(mix) = mixer.advance(&mut state) else { break };
            let nodes: u64 = mixer.node_counts(&mix).iter().sum();
            assert!(0 < nodes && nodes <= mixer.global_batch_size);
            assert!(has_limits || nodes + largest > mixer.global_batch_size, "seed {seed}");
            assert!(level != Level::Batch || mix.counts.iter().filter(|count| **count > 0).count() == 1);
            seeds_of(&mixer, &mix, 0, 1).iter().for_each(|seed| taken[seed.source as usize].push(seed.index));
            // A checkpoint holds all that the next step needs.
            state = Checkpoint::from_json(&serde_json::to_value(&state).unwrap()).unwrap();
        }
        for (taken, source) in taken.iter_mut().zip(&mixer.sources) {
            let seed_count = source.data.seed_count as usize;
            assert!(!has_limits || taken.len() <= 2 * seed_count);
            for pass in taken.chunks_mut(seed_count) {
                pass.sort_unstable();
                assert!(pass.is_sorted_by(|left, right| left < right), "seed {seed}");
            }
        }
    }
}

#[test]
fn an_eval_pass_has_the_length_that_it_says_from_any_checkpoint() {
    for seed in 0..100 {
        let rng = &mut Rng::with_seed(seed);
        let level = any_level(rng);
        let mixer = Mixer { mode: Mode::Eval, ..sized_mixer(rng, level, true).0 };
        let (mut state, mut taken) = (Checkpoint::new(seed), Vec::new());
        while let Some(mix) = mixer.advance(&mut state) {
            assert!(mixer.node_counts(&mix).iter().sum::<u64>() <= mixer.global_batch_size);
            taken.extend(seeds_of(&mixer, &mix, 0, 1).iter().map(|seed| (seed.source, seed.index)));
            let mut resumed = state.clone();
            mixer.adopt(&mut resumed);
            assert_eq!(resumed.step(), state.step());
        }
        assert_eq!(mixer.end_step(), Some(state.step()));
        let all =
            mixer.sources.iter().zip(0..).flat_map(|(it, source)| (0..it.data.seed_count).map(move |at| (source, at)));
        assert_eq!(taken, Vec::from_iter(all));
    }
}

#[test]
fn ranks_share_the_very_graphs_of_one() {
    for seed in 0..100 {
        let rng = &mut Rng::with_seed(seed);
        let (level, has_budget, world_size) = (any_level(rng), rng.bool(), rng.u32(2..40));
        let (mixer, mut state) = (sized_mixer(rng, level, has_budget).0, Checkpoint::new(seed));
        for _ in 0..5 {
            let mix = mixer.advance(&mut state).unwrap();
            let hands: Vec<_> = (0..world_size).map(|rank| seeds_of(&mixer, &mix, rank, world_size)).collect();
            for (hand, rank) in hands.iter().zip(0..) {
                assert_eq!(mix.has_seeds_for(rank, world_size), !hand.is_empty());
                assert!(hand.is_sorted_by_key(|seed| (seed.source, seed.position)));
                assert!(has_budget || hand.len().abs_diff(mixer.global_batch_size as usize / world_size as usize) <= 1);
            }
            let mut dealt = hands.concat();
            dealt.sort_by_key(|seed| (seed.source, seed.position));
            assert_eq!(dealt, seeds_of(&mixer, &mix, 0, 1));
        }
    }
}

#[test]
fn the_fullest_of_hands_of_64_is_within_3_percent_of_the_mean() {
    for seed in 0..120 {
        let rng = &mut Rng::with_seed(seed);
        let (hand_count, is_count_even) = ([2, 3, 8, 32][rng.usize(..4)], rng.bool());
        let count = 64 * hand_count + rng.usize(..hand_count);
        let mut sizes = Vec::from_iter(random_sizes(rng, count).into_iter().map(u64::from));
        if rng.bool() {
            sizes[0] = sizes.iter().sum::<u64>() / hand_count as u64 / 8;
        }
        let nodes =
            |hand| deal(sizes.iter().copied(), hand, hand_count, is_count_even).iter().map(|&it| sizes[it]).sum();
        let fullest: u64 = (0..hand_count).map(nodes).max().unwrap();
        let mean = sizes.iter().sum::<u64>() as f64 / hand_count as f64;
        // No deal can do better than the largest graph with the smallest.
        sizes.sort_unstable();
        let least = sizes[count - 1] + if is_count_even { sizes[..64].iter().sum() } else { 0 };
        assert!(fullest as f64 <= 1.03 * mean.max(least as f64), "seed {seed}: {fullest} against {mean}");
    }
}
