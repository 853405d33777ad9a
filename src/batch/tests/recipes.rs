//! What a stream may ask of its graphs, and what it is told when it asks for more.

use serde_json::json;

use super::model::Model;
use super::*;
use crate::compile::testing::{features, ints, texts};

fn with_feat(width: usize) -> TestGraph {
    let feat = features(width, (0..2 * width).map(|value| value as f32));
    TestGraph::plain(2, &[(1, 0)]).table("nodes", [("id", ints(0..2)), ("feat", feat)])
}

#[track_caller]
fn assert_refused(graphs: &[&TestGraph], keys: &str, expected: &str) {
    let error = try_recipe(graphs, keys).err().expect("the stream was accepted");
    let message = error.to_string();
    assert!(
        message.starts_with("/streams/test.yaml: ") && message.contains(expected) && !error.is_limit(),
        "{message}"
    );
}

#[test]
fn sources_in_one_batch_must_match() {
    let (narrow, wide, bare, typed) =
        (with_feat(2), with_feat(3), TestGraph::plain(2, &[(0, 1)]), Model::random(0, true).files);
    assert_refused(&[&narrow, &wide], "", "node column `feat`: float32[2] in source `a`, but float32[3] in source `b`");
    assert_refused(&[&bare, &wide], "", "node column `feat`: missing in source `a`, but float32[3] in source `b`");
    let two = |first, second| format!("sources: [{first}, {second}]; names: [a, b]; mode: eval; node_columns: []");
    assert_refused(&[&typed, &bare], &two("{path: x, type: user}", "y"), "[user, item] in source `a`, but missing in");
    let types = two("{path: x, type: user}", "{path: x, type: item}");
    assert_refused(&[&typed, &typed], &types, "`type`: `user` in source `a`, but `item` in source `b`");
    assert_eq!(first_batch(&[&narrow, &wide], "node_columns: []").nodes("feat"), None);
}

#[test]
fn with_level_batch_each_source_has_its_own_columns_even_on_a_rank_without_seeds() {
    let recipe = recipe(&[&with_feat(2), &with_feat(3)], "level: batch; global_batch_size: 1");
    for step in steps(&recipe).take(4) {
        let width = if step.mix.counts[0] == 1 { 2 } else { 3 };
        for batch in [0, 1].map(|rank| make(&recipe, &step.spec(rank, 2))) {
            let expected: Vec<_> =
                batch.node_ids().iter().flat_map(|id| id * width..(id + 1) * width).map(|x| x as f32).collect();
            assert_eq!(batch.nodes("feat").unwrap().width(), Some(width as usize));
            assert_eq!(values::<f32>(&batch, "nodes/feat"), expected);
        }
    }
}

#[test]
fn an_edit_must_match_the_running_columns() {
    let (narrow, wide) = (with_feat(2), with_feat(3));
    let running = recipe(&[&narrow], "");
    recipe(&[&narrow, &narrow], "").check_follows(&running).unwrap();
    let message = recipe(&[&wide], "names_weights: {z: 1}").check_follows(&running).unwrap_err().to_string();
    assert!(message.contains("float32[3] in source `z`, but float32[2] in source `a`"), "{message}");
    recipe(&[&narrow, &wide], "level: batch").check_follows(&recipe(&[&narrow], "level: batch")).unwrap();
}

#[test]
fn unknown_columns_and_types_are_named() {
    let (plain, typed) = (with_feat(2), Model::random(0, true).files);
    assert_refused(&[&plain], "node_columns: [age]", "no column `age`");
    assert_refused(&[&plain], "edge_columns: [age]", "source `a`: `edge_columns`: ");
    assert_refused(&[&plain], "task: link; negatives: 0; label_column: age", "source `a`: `label_column`: ");
    assert_refused(&[&plain], "node_columns: {user: [feat]}", "`node_columns` names the unknown node type \"user\"");
    for (keys, expected) in [
        ("node_columns: [age]", "no type of its graph has a column `age`"),
        ("node_columns: {item: [feat]}", "no column `feat`"),
        ("fanouts: {rates: [1]}", "`fanouts` has no list for edge type `rated_by`"),
        ("fanouts: {rats: [1]}", "unknown edge type \"rats\"; the edge types are `follows`, `likens`, "),
    ] {
        assert_refused(&[&typed], &format!("sources: [{{path: x, type: user}}]; names: [a]; {keys}"), expected);
    }
}

#[test]
fn temporal_node_seeds_need_times() {
    let graph = TestGraph::new().table("edges", [("src", ints([0])), ("dst", ints([1])), ("time", ints([5]))]);
    assert_refused(&[&graph], "temporal: true", "no column `time`");
}

#[test]
fn only_a_source_without_weight_may_have_no_seeds() {
    let full = TestGraph::plain(2, &[(0, 1)]).table("nodes", [("id", ints(0..2)), ("split", texts(["train"; 2]))]);
    let empty = TestGraph::plain(2, &[(0, 1)]).table("nodes", [("id", ints(0..2)), ("split", texts(["val"; 2]))]);
    assert_refused(&[&full, &empty], "", "source `b` has weight but no seeds: ");
    assert_refused(&[&full, &empty], "mode: eval; split: train", "source `b` has no seeds to evaluate on: ");
    assert_eq!(first_batch(&[&full, &empty], "names_weights: {a: 1, b: 0}; global_batch_size: 2").counts(), [2, 0]);
}

#[test]
fn a_batch_size_above_all_seeds_is_a_warning() {
    let graph = with_feat(1);
    assert!(recipe(&[&graph], "global_batch_size: 2").warnings().is_empty());
    assert!(recipe(&[&graph], "global_batch_size: 3").warnings()[0].contains("is 3, but the stream has only 2 seeds"));
}

#[test]
fn the_digest_follows_keys_and_data_but_no_path() {
    let digest = |graph: TestGraph, keys| recipe(&[&graph], keys).digest();
    let base = digest(with_feat(2), "");
    assert_eq!(digest(with_feat(2), "data_root: /elsewhere"), base);
    assert_ne!(digest(with_feat(3), ""), base);
    for keys in ["seed: 1", "fanouts: [1]", "concat_sources: [false]", "names_weights: {z: 1}", "total_steps: 9"] {
        assert_ne!(digest(with_feat(2), keys), base, "with {keys}");
    }
}

#[test]
fn info_tells_how_to_size_a_model() {
    let recipe =
        recipe(&[&with_feat(3)], "mode: eval; global_batch_size: 1; fanouts: {edge: [4]}; node_columns: [Feat]");
    let source = json!({
        "path": "/streams/a",
        "version": "9a4f50d355e26568",
        "numbering": "4c8a91b2ca277c1b",
        "splits": "831154110e30ac6a",
        "label_range": null,
        "seed_columns": {},
        "seeds": 2,
        "max_passes": null,
        "seed_type": "node",
        "node_types": {"node": {"count": 2, "columns": {"Feat": {"dtype": "float32", "shape": [2, 3]}}}},
        "edge_types": {"edge": {"from": "node", "to": "node", "count": 1, "columns": {}}},
    });
    let expected = json!({
        "mode": "eval", "task": "node", "layout": "subgraph", "fanouts": {"edge": [4]},
        "global_batch_size": 1, "global_batch_nodes": null, "seed": 0, "steps": 2, "sources": {"a": source},
    });
    assert_eq!(recipe.info(), expected);
    let names: Vec<_> = recipe.node_columns(0).map(|(nodes, column)| (&*nodes.name, &*column.name)).collect();
    assert_eq!(names, [("node", "Feat")]);
}
