//! Saving and restoring.

use serde_json::{Map, Value, json};

use super::*;

const GOLDEN_V1: &str = include_str!("../../../tests/golden/checkpoint-v1.json");
const GOLDEN: &str = include_str!("../../../tests/golden/checkpoint-v2.json");

fn golden_mixer() -> Mixer {
    constant_mixer(&[("acm", 100, 5.0), ("dblp", 30, 2.0)], 8)
}

/// As a serialiser that holds every number in a double would give it back.
fn through_doubles(value: Value) -> Value {
    match value {
        Value::Number(number) => json!(number.as_f64()),
        Value::Object(map) => map.into_iter().rev().map(|(key, value)| (key, through_doubles(value))).collect(),
        Value::Array(values) => values.into_iter().map(through_doubles).collect(),
        other => other,
    }
}

fn restored(state: &Checkpoint, mixer: &Mixer) -> Checkpoint {
    let mut state = serde_json::from_str(&through_doubles(json!(state)).to_string()).unwrap();
    mixer.check_fit(&state, &Map::new()).unwrap();
    mixer.adopt(&mut state);
    state
}

fn after(mixer: &Mixer, mut state: Checkpoint, steps: u64) -> Checkpoint {
    (0..steps).for_each(|_| drop(mixer.advance(&mut state)));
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
fn version_2_matches_its_golden_file_both_ways() {
    let state = after(&golden_mixer(), Checkpoint::new(7), 20);
    let state = after(&constant_mixer(&[("acm", 100, 1.0)], 8), state, 1);
    assert_eq!(json!(state), serde_json::from_str::<Value>(GOLDEN).unwrap());
    assert_eq!(serde_json::from_str::<Checkpoint>(GOLDEN).unwrap(), state);
    assert_eq!((state.step(), state.position("acm"), state.position("dblp")), (21, Some(122), Some(46)));
}

#[test]
fn version_1_goes_on_where_it_was_also_with_a_source_that_comes_back() {
    let (both, one) = (golden_mixer(), constant_mixer(&[("acm", 100, 1.0)], 8));
    let (stored, unbroken) = (serde_json::from_str(GOLDEN_V1).unwrap(), after(&both, Checkpoint::new(7), 10));
    assert_eq!(restored(&stored, &both), unbroken);
    let without = restored(&after(&one, restored(&stored, &one), 3), &one);
    assert_eq!(after(&both, without, 5), after(&both, after(&one, unbroken, 3), 5));
}

#[test]
fn a_wrong_type_and_a_newer_version_each_get_their_own_error() {
    let found = "`type` \"torchdata\"".into();
    assert_eq!(golden_error(|value| value["type"] = json!("torchdata")), CheckpointError::Type { found });
    assert_eq!(golden_error(|value| *value = json!([1])), CheckpointError::Type { found: "[1]".into() });

    // A newer version may have any other keys.
    let error = golden_error(|value| *value = json!({"type": value["type"], "version": 3}));
    assert_eq!(error, CheckpointError::Version { stored: 3, current: 2 });
    assert!(error.to_string().contains("has version 3, and this graphfeed reads versions 1 to 2"));
}

#[test]
fn each_missing_key_is_named() {
    let in_source = ["name", "version", "numbering", "fingerprint", "pass_size", "pass", "offset", "debt"]
        .map(|key| ("/sources", key, format!("sources.{key}")));
    let at_top =
        ["type", "version", "step", "seed", "mode", "settings", "sources"].map(|key| ("", key, key.to_string()));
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
        ("mode", json!("test")),
        ("settings", json!("[")),
        ("sources.name", json!(["acm", "acm"])),
        ("sources.offset", json!([3])),
        ("sources.offset.0", json!(u64::MAX)),
        ("sources.pass.1", json!(MAX_STEPS)),
        ("sources.debt.0", json!(0.25)),
        ("sources.debt.1", json!(i128::MIN.to_string())),
        ("sources.fingerprint.0", json!("ab")),
        ("sources.numbering.0", json!(5)),
    ];
    for (expected_key, bad) in cases {
        let error =
            golden_error(|value| *value.pointer_mut(&format!("/{}", expected_key.replace('.', "/"))).unwrap() = bad);
        assert!(matches!(&error, CheckpointError::Key { key, .. } if key == expected_key), "{error}");
    }
}

fn differences(mixer: &Mixer, state: &Checkpoint, asked: Value) -> Vec<String> {
    match mixer.check_fit(state, asked.as_object().unwrap()) {
        Err(CheckpointError::Data { differences }) => differences,
        outcome => outcome.map(|()| Vec::new()).unwrap(),
    }
}

#[test]
fn a_strict_load_names_each_difference_and_another_keeps_each_place_whose_seeds_are_the_same() {
    let sources = [("seeds", 30, 1.0), ("features", 40, 1.0), ("ids", 50, 1.0), ("same", 60, 1.0)];
    let mut mixer = constant_mixer(&sources, 8);
    let mut state = after(&mixer, Checkpoint::new(7), 10);
    mixer.sources[0].data.fingerprint = 1;
    mixer.sources[1].data.version = 1;
    mixer.sources[2].data.numbering = 1;
    mixer.settings = r#"{"fanouts":[3],"level":"sample","temporal.window":1}"#.into();
    let found = differences(&mixer, &state, json!({}));
    let expected = [
        "`fanouts` was [10,5], and is now [3]",
        "`temporal.window` was its default, and is now 1",
        "`seeds` has other seeds",
        "`features` has other data",
        "`ids` has other ids",
    ];
    assert!(found.len() == 5 && found.iter().zip(expected).all(|(found, part)| found.contains(part)), "{found:?}");
    assert_eq!(differences(&mixer, &state, json!({"fanouts": [3]})), found[1..]);

    mixer.adopt(&mut state);
    assert_eq!((state.step(), sources.map(|(name, ..)| state.position(name).unwrap())), (10, [0, 20, 20, 20]));
    assert!(differences(&mixer, &state, json!({})).is_empty());
}

#[test]
fn another_mode_or_no_source_in_common_does_not_fit() {
    let mut state = after(&golden_mixer(), Checkpoint::new(7), 10);
    let found = differences(&constant_mixer(&[("cora", 100, 1.0)], 8), &state, json!({}));
    assert_eq!(found, ["they have no source in common: it has `acm`, `dblp`, and the stream `cora`"]);

    let evaluating = Mixer { mode: Mode::Eval, ..golden_mixer() };
    let found = differences(&evaluating, &state, json!({"mode": "eval"}));
    assert_eq!(found, [r#"its `mode` is "train", and the loader's "eval""#]);
    evaluating.adopt(&mut state);
    assert_eq!((state.step(), state.position("acm"), state.position("dblp")), (0, Some(0), Some(0)));
}

#[test]
fn an_eval_pass_that_goes_on_with_another_batch_size_ends_at_its_last_step() {
    for (level, global_batch_size) in [(Level::Sample, 3), (Level::Sample, 50), (Level::Batch, 50)] {
        let before = Mixer { mode: Mode::Eval, level, ..golden_mixer() };
        let (mut state, mixer) = (after(&before, Checkpoint::new(7), 9), Mixer { global_batch_size, ..before });
        mixer.adopt(&mut state);
        let seed_count: u64 = std::iter::from_fn(|| mixer.advance(&mut state)).flat_map(|mix| mix.counts).sum();
        assert_eq!((seed_count, Some(state.step())), (130 - 72, mixer.end_step()));
    }
}

#[test]
fn the_latest_removed_sources_are_remembered_and_still_fit_in_a_message() {
    let mut state = Checkpoint::new(7);
    let name = |edit: usize, source: usize| format!("{edit}{source:0>254}");
    for edit in 0..4 {
        let names: Vec<_> = (0..1024).map(|source| name(edit, source)).collect();
        let sources: Vec<_> = names.iter().map(|name| (name.as_str(), 1 << 40, 1.0)).collect();
        state = after(&constant_mixer(&sources, 2051), state, 1);
    }
    assert_eq!([1, 2, 3].map(|edit| state.position(&name(edit, 1023))), [None, Some(2), Some(2)]);
    assert!(json!(state).to_string().len() < 900_000);
}
