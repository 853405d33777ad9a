//! `max_passes` and `stopping_strategy`.

use super::*;

/// Of (seed count, weight, max_passes).
fn limited(sources: &[(u64, f64, Option<f64>)], stopping: Stopping, global_batch_size: u64) -> Mixer {
    let named: Vec<_> = ["a", "b", "c"].into_iter().zip(sources).map(|(name, it)| (name, it.0, it.1)).collect();
    let mut mixer = Mixer { stopping, ..constant_mixer(&named, global_batch_size) };
    mixer.sources.iter_mut().zip(sources).for_each(|(source, written)| source.max_passes = written.2);
    mixer
}

fn all_counts(mixer: &Mixer) -> Vec<Vec<u64>> {
    let mut state = Checkpoint::new(0);
    (0..20).map_while(|_| mixer.advance(&mut state)).map(|mix| mix.counts).collect()
}

#[test]
fn the_others_share_a_stopped_sources_weight_from_its_last_step_on() {
    let sources = [(5, 2.0, Some(2.0)), (10, 1.0, Some(1.5)), (20, 1.0, Some(1.0))];
    let mixer = limited(&sources, Stopping::Never, 8);
    assert_eq!(all_counts(&mixer), [[4, 2, 2], [4, 2, 2], [2, 3, 3], [0, 4, 4], [0, 4, 4], [0, 0, 5]]);
    let outlook = Outlook { stop_steps: vec![Some(3), Some(5), Some(6)], end_step: Some(6), unknown_from: None };
    assert_eq!((mixer.outlook(0, None), mixer.known_end_step()), (outlook, None));
}

#[test]
fn with_level_batch_a_sources_last_step_is_short() {
    let mixer =
        Mixer { level: Level::Batch, ..limited(&[(6, 1.0, Some(1.0)), (9, 1.0, Some(1.0))], Stopping::Never, 4) };
    assert_eq!(all_counts(&mixer), [[4, 0], [0, 4], [2, 0], [0, 4], [0, 1]]);
}

#[test]
fn veomnis_strategies_end_with_the_first_or_the_last_source_that_has_weight() {
    let sources = [(5, 1.0, None), (8, 1.0, None), (1, 0.0, None)];
    assert_eq!(all_counts(&limited(&sources, Stopping::AtFirst, 4)), [[2, 2, 0], [2, 2, 0], [1, 3, 0]]);
    assert_eq!(all_counts(&limited(&sources, Stopping::AtLast, 4)), [[2, 2, 0]; 4]);
    assert_eq!(all_counts(&limited(&sources, Stopping::Never, 4)).len(), 20);
}

#[test]
fn all_exhausted_waits_for_a_source_of_a_later_stage() {
    let stage = |written: [f64; 2]| Stage { init: weights(&written), end: weights(&written), steps: 3 };
    let schedule = Schedule::new(vec![stage([1.0, 0.0]), stage([0.0, 1.0])]);
    let mixer = Mixer { schedule, ..limited(&[(4, 1.0, None), (8, 1.0, None)], Stopping::AtLast, 4) };
    assert_eq!(all_counts(&mixer), [[4, 0], [4, 0], [4, 0], [0, 4], [0, 4]]);
}

#[test]
fn the_end_is_known_while_some_source_always_goes_on() {
    let mixer =
        Mixer { total_steps: Some(7), ..limited(&[(100, 1.0, Some(0.29)), (3, 1.0, None)], Stopping::Never, 20) };
    assert_eq!(
        (mixer.known_end_step(), mixer.outlook(0, None).end_step, mixer.seed_limit(0)),
        (Some(7), Some(7), Some(29))
    );
    assert_eq!(Mixer { mode: Mode::Eval, ..mixer }.seed_limit(0), None);
}

#[test]
fn steps_are_full_while_sources_with_weight_have_seeds_and_none_passes_its_limit() {
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let endless = random_mixer(rng, 8);
        let mut mixer = endless.clone();
        mixer.sources.iter_mut().for_each(|source| source.max_passes = Some(0.01 + 4.0 * rng.f64()));
        let limits: Vec<_> = (0..mixer.sources.len()).map(|source| mixer.seed_limit(source).unwrap()).collect();
        let (mut state, mut unlimited, mut left) = (Checkpoint::new(seed), Checkpoint::new(seed), limits);
        loop {
            let weights = mixer.schedule.weights_at(state.step());
            let on_offer: u64 = left.iter().zip(&weights).filter(|(_, weight)| **weight > 0.0).map(|it| it.0).sum();
            let Some(mix) = mixer.advance(&mut state) else { break assert_eq!(on_offer, 0, "seed {seed}") };
            if mixer.level == Level::Sample {
                assert_eq!(mix.counts.iter().sum::<u64>(), on_offer.min(mixer.global_batch_size), "seed {seed}");
            }
            left.iter_mut().zip(&mix.counts).for_each(|(left, count)| *left = left.checked_sub(*count).unwrap());
            if !left.contains(&0) {
                assert_eq!(
                    Some(mix),
                    endless.advance(&mut unlimited),
                    "a limit that is not reached changes seed {seed}"
                );
            }
        }
    }
}

#[test]
fn a_version_that_ends_the_stream_at_once_leaves_the_state_to_the_edit_that_replaces_it() {
    let running = constant_mixer(&[("a", 20, 1.0), ("b", 30, 1.0)], 8);
    let mut state = Checkpoint::new(0);
    (0..6).for_each(|_| _ = running.advance(&mut state));

    // A step of this version would restart the pass of `a`, and put `b` among the removed sources.
    let mut ending = constant_mixer(&[("a", 20, 1.0), ("c", 5, 0.0)], 8);
    (ending.sources[0].data.seed_count, ending.sources[0].max_passes) = (10, Some(1.0));
    let before = state.clone();
    assert!(ending.advance(&mut state).is_none());
    assert_eq!(state, before);
    assert_eq!(running.advance(&mut state).unwrap().positions, [24, 24]);
}
