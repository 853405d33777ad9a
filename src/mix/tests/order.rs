//! Which seeds a source gives, and which rank gets them.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::{Value, json};

use super::super::shuffle::{self, hash};
use super::*;

/// Fails if Pearson's statistic for equal frequencies is more than five standard deviations from its mean.
fn assert_uniform<K>(counts: &HashMap<K, u64>, outcomes: u64, what: &str) {
    let expected = counts.values().sum::<u64>() as f64 / outcomes as f64;
    let seen: f64 = counts.values().map(|count| (*count as f64 - expected).powi(2) / expected).sum();
    let statistic = seen + (outcomes - counts.len() as u64) as f64 * expected;
    let freedom = (outcomes - 1) as f64;
    assert!((statistic - freedom).abs() < 5.0 * (2.0 * freedom).sqrt(), "{what}: {statistic} for {freedom}");
}

fn permute(key: u64, length: u64, index: u64) -> u64 {
    shuffle::permute([key], length, [index])[0]
}

#[test]
fn every_length_is_permuted() {
    for length in (1..140).chain([255, 256, 257, 4097, 65_537]) {
        let mut order: Vec<_> = (0..length).map(|index| permute(length, length, index)).collect();
        order.sort();
        assert!(order.into_iter().eq(0..length), "length {length}");
    }
    assert!(permute(1, u64::MAX, 5) != permute(1, u64::MAX, 6));
}

#[test]
fn all_orders_of_a_tiny_source_are_equally_likely() {
    for length in 2..=6 {
        let mut counts = HashMap::new();
        for pass in 0..30_000 {
            let order: Vec<_> = (0..length).map(|index| permute(hash(7, pass), length, index)).collect();
            *counts.entry(order).or_default() += 1;
        }
        assert_uniform(&counts, (1..=length).product(), &format!("length {length}"));
    }
}

#[test]
fn all_pairs_of_seeds_are_equally_likely_to_be_neighbours() {
    for (length, first, second) in [(32, 0, 1), (33, 0, 1), (64, 0, 1), (64, 3, 11), (65, 63, 64), (128, 0, 64)] {
        let mut counts = HashMap::new();
        for key in (0..150_000).map(|pass| hash(7, pass)) {
            *counts.entry((permute(key, length, first), permute(key, length, second))).or_default() += 1;
        }
        assert_uniform(&counts, length * (length - 1), &format!("length {length}"));
    }
}

#[test]
fn a_source_gives_each_seed_once_before_it_repeats_any() {
    for seed in 0..60 {
        let mixer = random_mixer(&mut Rng::with_seed(seed), 5);
        let mut state = Checkpoint::new(seed);
        let seeds: Vec<_> = (0..80).flat_map(|_| next_seeds(&mixer, &mut state, 1)).collect();
        for (number, source) in mixer.sources.iter().enumerate() {
            let given: Vec<_> = seeds.iter().filter(|seed| seed.source as usize == number).collect();
            assert!(given.iter().map(|seed| seed.position).eq(0..given.len() as u64), "seed {seed}");
            for pass in given.chunks(source.data.seed_count as usize) {
                assert_eq!(pass.iter().map(|seed| seed.index).collect::<HashSet<_>>().len(), pass.len(), "seed {seed}");
                assert!(pass.iter().all(|seed| seed.index < source.data.seed_count));
            }
        }
    }
}

#[test]
fn a_source_smaller_than_its_share_goes_through_several_passes_in_a_step() {
    let seeds = next_seeds(&constant_mixer(&[("tiny", 3, 1.0), ("big", 999, 1.0)], 60), &mut Checkpoint::new(0), 1);
    for index in 0..3 {
        assert_eq!(seeds.iter().filter(|seed| (seed.source, seed.index) == (0, index)).count(), 10);
    }
}

#[test]
fn each_pass_source_and_random_seed_has_its_own_order() {
    let mixer = constant_mixer(&[("a", 50, 1.0), ("b", 50, 1.0)], 200);
    let seeds = [0, 1].map(|seed| next_seeds(&mixer, &mut Checkpoint::new(seed), 1)).concat();
    let orders: HashSet<Vec<_>> = seeds.chunks(50).map(|pass| pass.iter().map(|seed| seed.index).collect()).collect();
    assert_eq!(orders.len(), 8);
}

#[test]
fn a_steps_seeds_are_the_same_for_any_world_size_and_dealt_evenly() {
    for seed in 0..60 {
        let mixer = random_mixer(&mut Rng::with_seed(seed), 6);
        let mut state = Checkpoint::new(seed);
        for world_size in [2, 3, 8, 100].repeat(5) {
            assert_eq!(next_seeds(&mixer, &mut state.clone(), world_size), next_seeds(&mixer, &mut state.clone(), 1));
            let mix = mixer.advance(&mut state).unwrap();
            for rank in 0..world_size {
                let seeds = rank_seeds(&mixer, &mix, rank, world_size);
                let is_even = |own: usize, all: u64| (own as f64 - all as f64 / f64::from(world_size)).abs() < 1.0;
                assert!(seeds.is_sorted_by_key(|seed| seed.source));
                assert!(is_even(seeds.len(), mixer.global_batch_size), "seed {seed}");
                let first_source = seeds.iter().filter(|seed| seed.source == 0).count();
                assert!(is_even(first_source, mix.counts[0]), "seed {seed}");
            }
        }
    }
}

#[test]
fn every_rank_sees_a_source_that_gives_one_seed_every_eighth_step() {
    let mixer = constant_mixer(&[("common", 999, 63.0), ("rare", 999, 1.0)], 8);
    let (mut state, mut counts) = (Checkpoint::new(0), HashMap::new());
    for _ in 0..4000 {
        let mix = mixer.advance(&mut state).unwrap();
        for rank in (0..8).filter(|rank| rank_seeds(&mixer, &mix, *rank, 8)[0].source == 1) {
            *counts.entry(rank).or_default() += 1;
        }
    }
    assert_eq!(counts.len(), 8);
    assert_uniform(&counts, 8, "ranks");
}

#[test]
fn eval_gives_4097_seeds_to_four_ranks_once_each_in_equal_steps() {
    let mixer = Mixer { mode: Mode::Eval, total_steps: Some(2), ..constant_mixer(&[("a", 4097, 1.0)], 1024) };
    let mut state = Checkpoint::new(0);
    let mixes: Vec<_> = std::iter::from_fn(|| mixer.advance(&mut state)).collect();
    assert_eq!((mixes.len(), mixer.end_step()), (5, Some(5)));
    let shares = mixes.iter().flat_map(|mix| (0..4).map(|rank| rank_seeds(&mixer, mix, rank, 4)));
    let shares: Vec<_> = shares.collect();
    assert_eq!(shares[16..].iter().filter(|share| share.is_empty()).count(), 3);
    let mut indexes: Vec<_> = shares.concat().iter().map(|seed| seed.index).collect();
    indexes.sort();
    assert!(indexes.into_iter().eq(0..4097));
}

#[test]
fn eval_ignores_weights_and_keeps_sources_apart_at_level_batch() {
    let sources = [("a", 5, 0.0), ("empty", 0, 1.0), ("b", 6, 1.0)];
    let by_sample = vec![[4, 0, 0], [1, 0, 3], [0, 0, 3]];
    let by_batch = vec![[4, 0, 0], [1, 0, 0], [0, 0, 4], [0, 0, 2]];
    for (level, expected) in [(Level::Sample, by_sample), (Level::Batch, by_batch)] {
        let mixer = Mixer { mode: Mode::Eval, level, ..constant_mixer(&sources, 4) };
        let mut state = Checkpoint::new(0);
        let counts: Vec<_> = std::iter::from_fn(|| mixer.advance(&mut state)).map(|mix| mix.counts).collect();
        assert_eq!(counts, expected);
        assert_eq!(mixer.end_step(), Some(expected.len() as u64));
    }
}

#[test]
fn adding_removing_and_reordering_sources_never_skips_or_repeats_a_seed() {
    let mut pool = [("a", 7, 0.0), ("b", 40, 0.0), ("c", 100, 0.0), ("d", 1, 0.0), ("e", 33, 0.0)];
    for seed in 0..40 {
        let rng = &mut Rng::with_seed(seed);
        let (mut state, mut given) = (Checkpoint::new(seed), BTreeMap::<_, Vec<_>>::new());
        for _edit in 0..20 {
            rng.shuffle(&mut pool);
            pool.iter_mut().for_each(|source| source.2 = 0.01 + rng.f64());
            let sources = &pool[..rng.usize(1..=pool.len())];
            let mixer = constant_mixer(sources, 13);
            for drawn in (0..rng.usize(..6)).flat_map(|_| next_seeds(&mixer, &mut state, 3)) {
                let (name, seed_count, _) = sources[drawn.source as usize];
                given.entry((name, seed_count)).or_default().push(drawn.index);
            }
        }
        for ((name, seed_count), indexes) in given {
            let alone = constant_mixer(&[(name, seed_count, 1.0)], indexes.len() as u64);
            let unbroken = next_seeds(&alone, &mut Checkpoint::new(seed), 1);
            assert!(unbroken.iter().map(|drawn| drawn.index).eq(indexes), "seed {seed}, source {name}");
        }
    }
}

#[test]
fn the_order_in_which_sources_are_written_changes_no_count() {
    let mut sources = [("a", 9, 0.1), ("b", 9, 0.1), ("c", 9, 0.3), ("d", 9, 0.3), ("e", 9, 0.7)];
    let (written, mut state, mut shuffled_state) =
        (constant_mixer(&sources, 3), Checkpoint::new(0), Checkpoint::new(0));
    for step in 0..300 {
        Rng::with_seed(step).shuffle(&mut sources);
        constant_mixer(&sources, 3).advance(&mut shuffled_state);
        written.advance(&mut state);
        assert!(shuffled_state.is_at_same_place(&state));
    }
}

/// Stored checkpoints hold positions in this order. If this fails, they need a new version.
#[test]
fn the_seed_order_matches_its_golden_file() {
    let mixer = constant_mixer(&[("tiny", 5, 3.0), ("small", 100, 2.0), ("huge", 6_000_000_000, 2.0)], 9);
    let mut state = Checkpoint::new(7);
    let step = |_| {
        let mix = mixer.advance(&mut state).unwrap();
        let pairs = |rank| rank_seeds(&mixer, &mix, rank, 2).iter().map(|s| json!([s.source, s.index])).collect();
        json!([0, 1].map(|rank| -> Value { pairs(rank) })).to_string() + "\n"
    };
    let text: String = (0..8).map(step).collect();
    assert_eq!(text, include_str!("../../../tests/golden/seed-order-v1.jsonl"));
}
