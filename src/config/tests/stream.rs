use serde_json::{Value, json};

use super::*;
use crate::mix::{Level, Mode};

const ONE: &str = "sources: [g]\nnames: [a]\n";
const TWO: &str = "sources: [g, h]\nnames: [a, b]\n";

fn parse_with(text: &str, overrides: Value) -> Result<StreamConfig, ConfigError> {
    StreamConfig::parse(text.as_bytes(), &at("/s/a.yaml"), overrides.as_object().unwrap())
}

fn parse(text: &str) -> Result<StreamConfig, ConfigError> {
    parse_with(text, json!({}))
}

fn config(parts: &[&str]) -> StreamConfig {
    parse(&parts.concat()).unwrap()
}

fn sources(config: &StreamConfig) -> Vec<String> {
    let line = |source: &SourceConfig| format!("{} {} {}", source.name, source.location, source.merged);
    config.sources.iter().map(line).collect()
}

#[test]
fn one_source_needs_nothing_else() {
    let config = config(&[ONE]);
    assert_eq!((config.level, config.mode, config.global_batch_size), (Level::Sample, Mode::Train, Some(1024)));
    assert_eq!((config.total_steps, config.seed, &config.sources[0].split), (None, 0, &None));
    assert_eq!((config.schedule.with_sizes(&[]).weights_at(0), &config.batch), (vec![1.0], &BatchConfig::default()));
    assert_eq!((sources(&config), config.warnings), (vec!["a /s/g true".into()], vec![]));
}

#[test]
fn sources_inherit_the_root_and_the_split() {
    let config = config(&["data_root: hdfs://c/graphs\nsplit: val\nmode: eval\nconcat_sources: [yes, no, yes]
sources: [g, {path: /local, split: test, type: rates, time_range: [2024-01-31, null]}, {path: ../h, time_range: [1, 2.5]}]
names: [a, b, 2024]"]);
    assert_eq!(sources(&config), ["a hdfs://c/graphs/g true", "b /local false", "2024 hdfs://c/h true"]);
    let [a, b, c] = &config.sources[..] else { panic!() };
    assert_eq!([&a.split, &b.split, &b.seed_type].map(Option::as_deref), ["val", "test", "rates"].map(Some));
    assert_eq!(b.time_range, Some([Some(Time::Timestamp { unix_ns: 1_706_659_200_000_000_000 }), None]));
    assert_eq!(c.time_range, Some([Some(Time::Int(1)), Some(Time::Float(2.5))]));
}

#[test]
fn names_weights_takes_every_shape_in_written_order() {
    for shape in ["{z: 3, a: 1}", "[[z, 3], [a, 1]]", "[{z: 3}, {a: 1}]"] {
        let config = config(&["data_root: d\nconcat_sources: [no, yes]\nnames_weights: ", shape]);
        assert_eq!(sources(&config), ["z /s/d/z false", "a /s/d/a true"]);
        assert_eq!(config.schedule.with_sizes(&[]).weights_at(9), [0.75, 0.25]);
    }
}

#[test]
fn a_temperature_stands_for_any_list_of_weights_but_not_for_a_source_of_that_name() {
    let weights_at = |text, step| config(&[TWO, text]).schedule.with_sizes(&[900, 100]).weights_at(step);
    let ramp = "schedule: [{schedule_type: changing, init_weights: {temperature: 1}, end_weights: [0, 1], steps: 2}]";
    assert_eq!([weights_at(ramp, 0), weights_at(ramp, 1)], [[0.9, 0.1], [0.0, 1.0]]);
    assert_eq!(weights_at("names_weights: {temperature: 2}", 0), [0.75, 0.25]);
    assert_eq!(weights_at("names_weights: {temperature: 1e-9}", 0), [1.0, 0.0]);
    for text in
        ["names_weights: {temperature: 2}", "sources: [g]\nnames: [temperature]\nnames_weights: {temperature: 2}"]
    {
        let config = config(&[text]);
        assert_eq!((&*config.sources[0].name, config.needs_sizes()), ("temperature", false));
    }
}

#[test]
fn a_sources_max_passes_wins_over_the_streams() {
    let text = "sources: [{path: a, max_passes: 0.5, x-owner: me}, b]\nnames: [a, b]\nnames_weights: {a: 1, b: 1}\n";
    let limits = |rest| Vec::from_iter(config(&[text, rest]).sources.iter().map(|source| source.max_passes));
    assert_eq!([limits(""), limits("max_passes: 4")], [[Some(0.5), None], [Some(0.5), Some(4.0)]]);
}

#[test]
fn names_weights_looks_names_up_and_wins_over_the_schedule() {
    let rest = "concat_sources: [no, yes]\nschedule: [{schedule_type: const, weights: [1, 0]}]\nnames_weights: ";
    let reversed = config(&[TWO, rest, "{b: 3, a: 1}"]);
    assert_eq!(sources(&reversed), ["b /s/h true", "a /s/g false"]);
    assert_eq!(reversed.warnings, ["/s/a.yaml: `schedule` has no effect, since `names_weights` wins over it"]);
    assert_errors(
        |weights| parse(&[TWO, rest, weights].concat()),
        &[
            (
                "{a: 1}",
                "`names_weights`: it leaves out \"b\", which is in `names`; to draw nothing from it, give it weight 0",
            ),
            ("{c: 1, b: 1, a: 1}", "`names_weights`: \"c\" is not in `names`"),
        ],
    );
}

#[test]
fn stages_without_steps_share_the_rest_and_earlier_ones_take_the_remainder() {
    let stages = "x-c: &c {schedule_type: const, weights: [1]}\nschedule: [*c, {<<: *c, steps: 10}, *c, *c]\n";
    assert_eq!(config(&[ONE, stages, "total_steps: 21"]).schedule.with_sizes(&[]).stage_ends(), [4, 14, 18, 21]);
    let short = config(&[ONE, stages, "total_steps: 12"]);
    assert_eq!(short.warnings, ["/s/a.yaml: `schedule[3]` is never reached: `total_steps` leaves it no steps"]);
}

#[test]
fn veomni_keys_warn_and_temporal_makes_every_source_disjoint() {
    let config = config(&[ONE, "upstream_sharded: true\ntemporal: yes\nconcat_sources: [true]"]);
    assert_eq!(sources(&config), ["a /s/g false"]);
    assert_eq!(config.warnings[0], "/s/a.yaml: `upstream_sharded` has no effect in graphfeed");
    assert!(config.warnings[1].contains("`concat_sources` has no effect"));
}

#[test]
fn fanouts_and_columns_may_go_by_type() {
    let batch = config(&[ONE, "fanouts: {rates: [5, -1], about: [0, 2]}\nnode_columns: {movie: [feat]}"]).batch;
    assert_eq!(
        (batch.hop_count(), batch.fanouts.get("rates"), batch.fanouts.get("other")),
        (2, Some(&vec![5, -1]), None)
    );
    assert_eq!(batch.node_columns, Some(PerType::ByType(vec![("movie".into(), vec!["feat".into()])])));
    assert_eq!(config(&[ONE, "node_columns: []"]).batch.node_columns, Some(PerType::All(vec![])));
}

#[test]
fn a_loader_overrides_five_keys_and_no_other() {
    let text =
        "sources: [g, {path: g, split: 'NO'}]\nnames: [a, b]\nsplit: train\nseed: 1\nnames_weights: {a: 1, b: 1}";
    let overrides = json!({"split": "no", "mode": "eval", "seed": u64::MAX, "fanouts": [-1], "global_batch_size": 9});
    let config = parse_with(text, overrides).unwrap();
    assert_eq!(
        config.sources.iter().map(|source| source.split.as_deref()).collect::<Vec<_>>(),
        [Some("no"), Some("NO")]
    );
    assert_eq!((config.mode, config.seed, config.global_batch_size), (Mode::Eval, u64::MAX, Some(9)));
    assert_eq!(config.batch.fanouts, PerType::All(vec![-1]));
    assert_eq!(parse_with(text, json!({"seed": null})).unwrap().seed, 1);

    let message = |overrides| parse_with(text, overrides).unwrap_err().to_string();
    assert!(message(json!({"sources": ["/etc"]})).contains("a loader cannot override \"sources\""));
    assert!(message(json!({"split": "val"})).contains("the split \"val\", but source `b` has its own `split`, \"NO\""));
    assert!(message(json!({"mode": "test"})).ends_with("found \"test\" (the loader overrides `mode`)"));
}

#[test]
fn errors_about_sources_name_the_key_and_the_values() {
    let many = format!("names_weights: {{{}}}", (0..1025).map(|n| format!("s{n}: 1, ")).collect::<String>());
    assert_errors(
        parse,
        &[
            ("", "the file is empty"),
            ("# soon\n", "the file is empty"),
            ("[a]", "expected a map of keys to values, found [\"a\"]"),
            ("seed: 1", "`sources` is missing"),
            ("sources: [g]", "`names` is missing"),
            ("sources: g\nnames: [a]", "`sources`: expected a list, found \"g\""),
            ("sources: []\nnames: []", "`sources`: expected at least one source"),
            ("sources: [g, h]\nnames: [a]", "`names`: expected a list of 2 (one name per source), found a list of 1"),
            ("sources: [g, h]\nnames: [a, a]", "`names`: expected unique names, found \"a\" twice"),
            ("sources: [g]\nnames: [no]", "`names[0]`: expected text, found false; put it in quotes"),
            ("sources: [g]\nnames: [\"a\\nb\"]", "`names`: the name \"a\\nb\" has a control character"),
            ("sources: [gs://b/g]\nnames: [a]", "`sources[0]`: "),
            ("sources: [{paht: g}]\nnames: [a]", "`sources[0].paht`: unknown key; did you mean `path`?"),
            ("sources: [{path: g, time_range: [5, 5]}]\nnames: [a]", "`sources[0].time_range`: expected a start that"),
            ("sources: [{path: g, time_range: [5, 2024-01-01]}]\nnames: [a]", "`sources[0].time_range`: expected two"),
            ("sources: [{path: g, time_range: [01/02/2024, ~]}]\nnames: [a]", "`sources[0].time_range[0]`: expected a"),
            ("names_weights: {a: 0}", "`names_weights`: expected at least one weight above 0"),
            ("names_weights: [a, 1]", "`names_weights[0]`: expected a pair such as [acm, 0.5], found \"a\""),
            ("names_weights: {a: 1}\nconcat_sources: []", "`concat_sources`: expected a list of 1"),
            (&many, "`names_weights`: 1025 sources are over the limit of 1024"),
            (TWO, "`schedule` is missing; 2 sources need it or `names_weights`"),
        ],
    );
}

#[test]
fn errors_about_the_schedule_name_the_stage() {
    assert_errors(
        |stages| parse(&format!("{TWO}schedule: [{}]", stages.replace("type", "schedule_type"))),
        &[
            ("", "`schedule`: expected at least one stage"),
            ("{weights: [1, 1]}", "`schedule[0]`: `schedule_type` is missing"),
            ("{type: linear}", "`schedule[0].schedule_type`: expected one of `const`, `changing`, found \"linear\""),
            (
                "{type: const, weights: [1]}",
                "`schedule[0].weights`: expected a list of 2 (one weight per source), found",
            ),
            (
                "{type: const, weights: [1, -2]}",
                "`schedule[0].weights[1]`: expected a finite weight of 0 or more, found -2",
            ),
            ("{type: const, weights: [1, .nan]}", "`schedule[0].weights[1]`: expected a finite weight"),
            (
                "{type: const, weights: {temperature: 0}}",
                "`schedule[0].weights.temperature`: expected a finite number above",
            ),
            (
                "{type: const, weights: {a: 1, b: 1}}",
                "`schedule[0].weights`: expected a list with a weight for each source, or",
            ),
            ("{type: const, weights: [0, 0]}", "`schedule[0].weights`: expected at least one weight above 0"),
            ("{type: const, weights: [1, 1], steps: 0}", "`schedule[0].steps`: expected a whole number from 1"),
            ("{type: changing, weights: [1, 1]}", "`schedule[0].weights`: a `changing` stage takes `init_weights` and"),
            ("{type: changing, init_weights: [1, 1]}", "`schedule[0]`: `end_weights` is missing"),
            (
                "{type: changing, init_weights: [1, 1], end_weights: [1, 2]}",
                "`schedule[0]`: the stage has no length; give it `steps`, or give the stream `total_steps`",
            ),
            (
                "{type: const, weights: [1, 1]}, {type: const, weights: [1, 1]}",
                "`schedule[0]`: the stage has no length",
            ),
        ],
    );
}

#[test]
fn bad_values_and_senseless_combinations_are_refused_by_name() {
    assert_errors(
        |keys| parse(&format!("{ONE}{keys}")),
        &[
            ("fanout: [1]", "`fanout`: unknown key; did you mean `fanouts`?"),
            ("batch_size: 1", "`batch_size`: unknown key; did you mean `global_batch_size`?"),
            ("zzz: 1", "`zzz`: unknown key; expected one of `sources`, `names`"),
            ("max_passes: 0", "`max_passes`: expected a finite number above 0, found 0"),
            (
                "global_batch_size: 1e9",
                "`global_batch_size`: expected a whole number from 1 to 16777216, found 1000000000",
            ),
            ("negatives: '2'", "`negatives`: expected a whole number from 0 to 10000, found \"2\"; write it without"),
            ("seed: 1.5", "`seed`: expected a whole number"),
            ("fanouts: [5, -2]", "`fanouts[1]`: expected a whole number from -1 to 1000000, found -2"),
            (&format!("fanouts: {:?}", [1; 17]), "`fanouts`: 17 hops are over the limit of 16"),
            ("fanouts: {a: [1], b: [1, 1]}", "`fanouts`: expected the same number of hops for each edge type"),
            ("node_columns: [x, x]", "`node_columns`: expected unique names"),
            ("message_splits: []", "`message_splits`: expected at least one split"),
            ("replace: 1", "`replace`: expected true or false, found 1"),
            ("sampler: labor\nreplace: yes", "`replace: true` cannot go with `sampler: labor`"),
            ("sampler: labor\ntemporal: yes", "`sampler: labor` cannot go with `temporal: true`"),
            ("sampler: labor\nconcat_sources: [no]", "`sampler: labor` cannot go with `concat_sources`"),
            ("negatives: 5", "`negatives`: applies to `task: link` only"),
            ("task: link\nlabel_column: y", "`label_column`: needs `negatives` beside it"),
            ("task: link\nexclude: both", "`exclude`: expected true, false or `all`, found \"both\""),
            ("temporal: {node: no}", "`temporal.node`: unknown key; did you mean `nodes`?"),
            ("temporal: nodes", "`temporal`: expected true, false or a map"),
            ("stopping_strategy: never", "`stopping_strategy`: expected one of `first_exhausted`"),
            ("label_column: y", "`label_column`: applies to `task: link` only"),
        ],
    );
}

#[test]
fn an_edit_is_split_into_live_and_fixed_changes() {
    let old = config(&["names_weights: {a: 1, b: 1, c: 2}\nseed: 7"]);
    let changes = |text| old.changes_to(&config(&[text]));
    assert_eq!(changes("# doubled\nseed: 7\nnames_weights: {a: 2, b: 2, c: 4}\ntemporal: false"), Changes::default());

    let live = changes("names_weights: {c: 1, a: 1, d: 2}\nconcat_sources: [yes, no, yes]\nseed: 7\ntotal_steps: 5");
    let expected = [
        "removed source `b`",
        "changed `concat_sources` of source `a`",
        "added source `d`",
        "reordered the sources",
        "changed the weights to c 0.2500, a 0.2500, d 0.5000",
        "`total_steps` changed from its default to 5",
    ];
    assert_eq!((live.live, live.fixed), (expected.map(String::from).to_vec(), vec![]));

    let fixed = changes("names_weights: {a: 1, b: 1, c: 2}\nseed: 8\nfanouts: [2]\nsplit: val").fixed;
    let expected = [
        "`split` changed from its default to \"val\"",
        "`seed` changed from 7 to 8",
        "`fanouts` changed from [15,10,5] to [2]",
    ];
    assert_eq!(fixed, expected);
}

#[test]
fn taking_a_sources_seeds_away_is_a_live_change() {
    let [with, without] = ["{path: g}", "{path: g, seeds: false}"].map(|source| {
        let text = format!("{{sources: [{source}], names: [g]}}");
        StreamConfig::parse(text.as_bytes(), &crate::storage::Location::parse("/s.yaml").unwrap(), &Default::default())
    });
    assert_eq!(with.unwrap().changes_to(&without.unwrap()).live, ["changed `seeds` of source `g`"]);
}
