use serde_json::json;

use super::*;

#[test]
fn each_pass_has_the_seeds_that_there_were_when_it_began() {
    for seed in 0..200 {
        let rng = &mut Rng::with_seed(seed);
        let mut mixer = constant_mixer(&[("a", rng.u64(1..30), 1.0)], rng.u64(1..50));
        mixer.sources[0].max_passes = rng.bool().then_some(6.0);
        let (mut state, mut drawn) = (Checkpoint::new(seed), Vec::new());
        // Each seed's index, with the source's size at its step.
        let mut given = Vec::new();
        for _ in 0..40 {
            mixer.sources[0].data.seed_count += [0, 0, rng.u64(1..40)][rng.usize(..3)];
            if rng.bool() {
                state = Checkpoint::from_json(&json!(state)).unwrap();
                mixer.adopt(&mut state);
            }
            let Some(mix) = mixer.advance(&mut state) else { break };
            let (world_size, mut step) = (rng.u32(1..4), Vec::new());
            for rank in 0..world_size {
                mixer.rank_seeds(&mix, rank, world_size, &mut drawn);
                step.append(&mut drawn);
            }
            step.sort_by_key(|seed| seed.position);
            given.extend(step.iter().map(|seed| (seed.index, mixer.sources[0].data.seed_count)));
        }

        let (mut rest, mut pass_count) = (&given[..], 0);
        while let Some(&(_, size)) = rest.first() {
            let (pass, later) = rest.split_at(rest.len().min(size as usize));
            let indexes = std::collections::BTreeSet::from_iter(pass.iter().map(|(index, _)| *index));
            assert!(indexes.len() == pass.len() && indexes.last() < Some(&size), "seed {seed}");
            (rest, pass_count) = (later, pass_count + u64::from(pass.len() as u64 == size));
        }
        let has_ended = mixer.advance(&mut state).is_none();
        assert!(!has_ended || pass_count == 6 && mixer.sources[0].max_passes.is_some(), "seed {seed}");
    }
}

#[test]
fn a_load_onto_fewer_seeds_restarts_no_pass_that_an_edit_still_saves() {
    let larger = constant_mixer(&[("a", 20, 1.0)], 4);
    let mut smaller = larger.clone();
    smaller.sources[0].data.seed_count = 10;
    let mut state = Checkpoint::new(0);
    larger.advance(&mut state);
    smaller.adopt(&mut state);
    let state = Checkpoint::from_json(&json!(state)).unwrap();
    assert_eq!([larger, smaller].map(|mixer| mixer.advance(&mut state.clone()).unwrap().positions[0]), [4, 0]);
}
