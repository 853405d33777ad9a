//! Saving and restoring.

use serde_json::{Value, json};

use super::*;

const GOLDEN: &str = include_str!("../../../tests/golden/checkpoint-v1.json");

fn golden_mixer() -> Mixer {
    constant_mixer(&[("acm", 100, 5.0), ("dblp", 30, 2.0)], 8)
}

/// As a serialiser that holds every number in a double would give it back.
fn through_doubles(value: Value) -> Value {
    match value {
        Value::Number(number) => json!(number.as_f64()),
        Value::Object(map) => map.into_iter().rev().map(|(key, value)| (key, through_doubles(value))).collect(),
        other => other,
    }
}

fn restored(state: &Checkpoint, mixer: &Mixer) -> Checkpoint {
    let mut state = serde_json::from_str(&through_doubles(json!(state)).to_string()).unwrap();
    mixer.adopt(&mut state, true).unwrap();
    state
}

fn golden_error(edit: impl FnOnce(&mut Value)) -> CheckpointError {
    let mut value = serde_json::from_str(GOLDEN).unwrap();
    edit(&mut value);
    Checkpoint::from_json(&value).unwrap_err()
}

#[test]
fn restoring_at_every_step_gives_the_seeds_of_one_unbroken_run() {
    for seed in 0..30 {
        let rng = &mut Rng::with_seed(seed);
        let mixer = random_mixer(rng, 6);
        let mut unbroken = Checkpoint::new(rng.u64(..) >> (seed * 2));
        let mut resumed = unbroken.clone();
        for step in 0..120 {
            resumed = restored(&resumed, &mixer);
            let world_size = [8, 3, 6][step / 40];
            assert_eq!(
                next_seeds(&mixer, &mut resumed, world_size),
                next_seeds(&mixer, &mut unbroken, 1),
                "seed {seed}"
            );
            assert_eq!(resumed, unbroken, "seed {seed}");
        }
    }
}

#[test]
fn version_1_matches_its_golden_file_both_ways() {
    let (mixer, mut state) = (golden_mixer(), Checkpoint::new(7));
    (0..10).for_each(|_| drop(mixer.advance(&mut state)));
    assert_eq!(serde_json::to_string_pretty(&state).unwrap(), GOLDEN.trim_end());
    assert_eq!(serde_json::from_str::<Checkpoint>(GOLDEN).unwrap(), state);
    assert_eq!((state.step(), state.position("acm"), state.position("dblp")), (10, Some(57), Some(23)));
}

#[test]
fn a_wrong_type_and_a_newer_version_each_get_their_own_error() {
    let found = "`type` \"torchdata\"".into();
    assert_eq!(golden_error(|value| value["type"] = json!("torchdata")), CheckpointError::Type { found });
    assert_eq!(golden_error(|value| *value = json!([1])), CheckpointError::Type { found: "[1]".into() });

    // A newer version may have any other keys.
    let error = golden_error(|value| *value = json!({"type": value["type"], "version": 2}));
    assert_eq!(error, CheckpointError::Version { stored: 2, current: 1 });
    assert!(error.to_string().contains("has version 2, and this graphfeed reads version 1"));
}

#[test]
fn each_missing_key_is_named() {
    let in_source =
        ["position", "debt", "fingerprint"].map(|key| ("/sources/dblp", key, format!("sources.dblp.{key}")));
    let at_top = ["type", "version", "step", "seed", "sources"].map(|key| ("", key, key.to_string()));
    for (parent, name, key) in at_top.into_iter().chain(in_source) {
        let error =
            golden_error(|value| drop(value.pointer_mut(parent).unwrap().as_object_mut().unwrap().remove(name)));
        assert_eq!(error, CheckpointError::Key { key, problem: "is missing".into() });
    }
}

#[test]
fn each_malformed_value_is_named() {
    let cases = [
        ("version", json!("1")),
        ("step", json!(-1)),
        ("step", json!(1.5)),
        ("step", json!(u64::MAX)),
        ("seed", json!(null)),
        ("sources", json!([])),
        ("sources.acm", json!(3)),
        ("sources.acm.position", json!(u64::MAX)),
        ("sources.acm.debt", json!(0.25)),
        ("sources.acm.debt", json!(i128::MIN.to_string())),
        ("sources.acm.fingerprint", json!("ab")),
    ];
    for (expected_key, bad) in cases {
        let error =
            golden_error(|value| *value.pointer_mut(&format!("/{}", expected_key.replace('.', "/"))).unwrap() = bad);
        assert!(matches!(&error, CheckpointError::Key { key, .. } if key == expected_key), "{error}");
    }
}

#[test]
fn changed_data_is_an_error_unless_that_source_may_start_afresh() {
    let stored: Checkpoint = serde_json::from_str(GOLDEN).unwrap();
    let mixer = constant_mixer(&[("new", 5, 1.0), ("acm", 100, 5.0), ("dblp", 31, 2.0)], 8);
    let mut state = stored.clone();
    let error = mixer.adopt(&mut state, true).unwrap_err();
    assert_eq!(error, CheckpointError::Data { name: "dblp".into(), stored: u64::MAX - 30, current: u64::MAX - 31 });
    assert_eq!(state, stored);

    mixer.adopt(&mut state, false).unwrap();
    assert_eq!(["new", "acm", "dblp"].map(|name| state.position(name)), [Some(0), Some(57), Some(0)]);
    assert_eq!(state.step(), 10);
}
