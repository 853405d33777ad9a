//! Batches as bytes.

use std::path::Path;

use arrow_ipc::reader::StreamReader;

use super::model::Model;
use super::*;
use crate::compile::testing::{features, floats, ints};

/// Six users rate five items, by a formula.
fn ratings() -> TestGraph {
    let edges = || 0..24i64;
    TestGraph::new()
        .yaml("nodes: [{type: user}, {type: item}]\nedges: [{type: rates, from: user, to: item, reverse: rated_by}]")
        .table("user", [("id", ints(0..6))])
        .table("item", [("id", ints(0..5)), ("feat", features(2, (0..10).map(|value| value as f32)))])
        .table(
            "rates",
            [
                ("src", ints(edges().map(|edge| edge % 6))),
                ("dst", ints(edges().map(|edge| edge % 5))),
                ("time", ints(edges().map(|edge| edge * 7 % 24))),
                ("weight", floats(edges().map(|edge| (edge % 4) as f64))),
            ],
        )
}

/// Forty nodes with seven in-neighbours each, by a formula.
fn ring() -> TestGraph {
    let edges: Vec<_> = (0..280).map(|edge| ((edge * edge + edge / 7) % 40, edge / 7)).collect();
    let feat = features(3, (0..120).map(|value| value as f32 / 2.0));
    TestGraph::plain(40, &edges)
        .table("nodes", [("id", ints(0..40)), ("feat", feat), ("label", ints((0..40).map(|id| id % 3)))])
}

/// The stored frames pin the format and the random draws.
#[test]
fn golden_frames_are_written_as_they_were() {
    let (ring, ratings) = (ring(), ratings());
    let streams = [
        ("nodes", &[&ring, &ring][..], "fanouts: [3, 2]; concat_sources: [true, false]"),
        ("blocks", &[&ring], "fanouts: [3, 2]; layout: blocks; sampler: labor; edge_ids: true"),
        (
            "links",
            &[&ratings],
            "fanouts: [2, 2]; task: link; temporal: true; exclude: all; sampler: weighted; edge_columns: [time]",
        ),
    ];
    for (name, graphs, keys) in streams {
        let recipe = recipe(graphs, &format!("global_batch_size: 4; seed: 7; {keys}"));
        let batch = batches(&recipe).nth(2).unwrap();
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/golden/frame-v1-{name}.bin"));
        let stored = Batch::decode(&std::fs::read(&path).unwrap()).unwrap();
        assert_eq!(
            (stored.node_ids(), stored.hops()),
            (batch.node_ids(), batch.hops()),
            "the draws of `{name}` changed"
        );
        assert!(unchanging_parts(&stored) == unchanging_parts(&batch), "the bytes of `{name}` changed");
        let [stored, state] =
            [&stored, &batch].map(|batch| serde_json::from_slice::<Checkpoint>(batch.state()).unwrap());
        assert!(stored.is_at_same_place(&state) && recipe.mixer().check_fit(&stored, &Default::default()).is_ok());
    }
}

/// A frame's schema, and its columns but for the two that follow the checkpoint's version and the stream file's keys.
fn unchanging_parts(batch: &Batch) -> impl PartialEq {
    let table = StreamReader::try_new(&batch.frame()[64..], None).unwrap().next().unwrap().unwrap();
    let names = table.schema_ref().fields().iter().map(|field| field.name());
    let columns = names.zip(table.columns()).filter(|(name, _)| !["plan", "state"].contains(&name.as_str()));
    (batch.frame()[..12].to_vec(), table.schema(), Vec::from_iter(columns.map(|(_, column)| column.to_data())))
}

#[test]
fn arrow_reads_a_typed_frame() {
    let batch = first_batch(&[&ratings()], "global_batch_size: 3; task: link; edge_ids: true; edge_columns: [weight]");
    let table = StreamReader::try_new(&batch.frame()[64..], None).unwrap().next().unwrap().unwrap();
    assert!(table.num_columns() > 40);
    for (field, column) in table.schema().fields().iter().zip(table.columns()) {
        let rows = column.to_data().child_data()[0].clone();
        let values = rows.child_data().first().unwrap_or(&rows).buffers()[0].clone();
        assert_eq!(values.as_slice(), batch.array(field.name()).unwrap().bytes(), "in `{}`", field.name());
    }
}

#[test]
fn resident_features_leave_out_the_node_columns_and_nothing_else() {
    let recipe = recipe(&[&Model::random(5, false).files], "global_batch_size: 8; edge_columns: [mark]");
    let step = steps(&recipe).next().unwrap();
    let [full, bare] =
        [false, true].map(|resident_features| make(&recipe, &BatchSpec { resident_features, ..step.spec(0, 1) }));
    assert!(full.nodes("feat").is_some() && bare.nodes("feat").is_none() && bare.edges("mark").is_some());
    assert_eq!((bare.plan(), bare.hops(), bare.edges("mark")), (full.plan(), full.hops(), full.edges("mark")));
}

#[test]
fn the_plan_fingerprint_follows_the_step_and_the_stream() {
    let graph = ring();
    let mixes = |keys| Vec::from_iter(batches(&recipe(&[&graph], keys)).take(2).map(|batch| batch.plan()));
    let (first, other) = (mixes("global_batch_size: 2; fanouts: [1]"), mixes("global_batch_size: 2; fanouts: [2]"));
    assert!(first[0] != first[1] && first[0] != other[0]);
}
