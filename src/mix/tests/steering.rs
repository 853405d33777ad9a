//! Weights from the trainer.

use serde_json::json;

use super::*;

fn call(step: u64, weights: &[(&str, f64)]) -> Call {
    Call { step, weights: Some(weights.iter().map(|(name, weight)| (name.to_string(), *weight)).collect()) }
}

fn counts(mixer: &Mixer, state: &mut Checkpoint, call: Option<Call>) -> Vec<u64> {
    mixer.advance_steered(state, call.as_ref()).unwrap().counts
}

#[test]
fn a_call_gives_the_seeds_of_a_schedule_with_its_weights_until_the_next_one() {
    for seed in 0..100 {
        let rng = &mut Rng::with_seed(seed);
        let mixer = random_mixer(rng, 6);
        let (mut steered, mut edited, mut stand_in) = (Checkpoint::new(seed), Checkpoint::new(seed), mixer.clone());
        for step in 0..100 {
            let written = random_weights(rng, mixer.sources.len()).into_vec();
            let named = mixer.sources.iter().map(|source| source.name.clone()).zip(written.clone());
            let call = (rng.u8(..8) == 0).then(|| Call { step, weights: (rng.u8(..4) > 0).then(|| named.collect()) });
            match &call {
                Some(Call { weights: Some(_), .. }) => stand_in.schedule = Schedule::constant(weights(&written)),
                Some(_) => stand_in.schedule = mixer.schedule.clone(),
                None => {}
            }
            steered = Checkpoint::from_json(&json!(steered)).unwrap();
            let mix = mixer.advance_steered(&mut steered, call.as_ref()).unwrap();
            assert_eq!(
                StepMix { is_steered: false, has_call: false, ..mix },
                stand_in.advance(&mut edited).unwrap(),
                "seed {seed}"
            );
        }
    }
}

#[test]
fn a_removed_source_loses_its_steered_weight_and_with_none_left_the_schedule_holds() {
    let (a, b, c) = (("a", 50, 1.0), ("b", 50, 1.0), ("c", 50, 2.0));
    let (all, state) = (constant_mixer(&[a, b, c], 12), &mut Checkpoint::new(0));
    assert_eq!(counts(&all, state, Some(call(0, &[("a", 1.0), ("b", 2.0)]))), [4, 8, 0]);
    assert_eq!(counts(&constant_mixer(&[c, a], 12), state, None), [0, 12]);
    assert_eq!(counts(&all, state, None), [12, 0, 0]);
    assert_eq!(counts(&constant_mixer(&[b, c], 12), state, None), [4, 8]);
    assert_eq!((counts(&all, state, None), state.is_steered()), (vec![3, 3, 6], false));
}

#[test]
fn only_a_step_takes_a_weight_away_since_an_edit_may_still_change_the_step_that_a_checkpoint_is_loaded_at() {
    let (both, state) = (constant_mixer(&[("a", 50, 1.0), ("b", 50, 1.0)], 4), &mut Checkpoint::new(0));
    counts(&both, state, Some(call(0, &[("a", 1.0), ("b", 3.0)])));
    constant_mixer(&[("a", 50, 1.0)], 4).adopt(state);
    assert_eq!(counts(&both, state, None), [1, 3]);
}

#[test]
fn a_call_replaces_those_that_were_to_begin_at_its_step_or_later() {
    let mut calls = Calls::default();
    [3, 5, 9, 5].into_iter().enumerate().for_each(|(n, step)| calls.add(call(step, &[("a", 1.0 + n as f64)])).unwrap());
    assert_eq!(
        [3, 5, 9].map(|step| calls.at(step).cloned()),
        [Some(call(3, &[("a", 1.0)])), Some(call(5, &[("a", 4.0)])), None]
    );
    for weight in [0.0, -1.0, f64::NAN, f64::INFINITY] {
        assert_eq!(calls.add(call(0, &[("a", weight)])), Err(CallError::Malformed));
    }
    assert_eq!((6..2000).try_for_each(|step| calls.add(call(step, &[("a", 1.0)]))), Err(CallError::TooMany));
}
