//! Small graphs whose batches can be worked out by hand. In `eval` mode seeds come in order.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::{ArrayRef, TimestampMillisecondArray};

use super::model::Model;
use super::*;
use crate::compile::testing::{floats, ints, texts};
use crate::frame::Dtype;

/// ```text
/// 3 -> 2 -> 1 => 0     1 => 0 is two parallel edges; 2 has a self loop; 4 is isolated
/// ```
fn chain() -> TestGraph {
    TestGraph::plain(5, &[(1, 0), (1, 0), (2, 1), (2, 2), (3, 2)])
}

#[test]
fn subgraph_expands_each_node_once_and_keeps_parallel_edges_and_self_loops() {
    let batch = first_batch(&[&chain()], "mode: eval; global_batch_size: 1; fanouts: [-1, -1, -1, -1]; edge_ids: true");
    assert_eq!(batch.node_ids(), [0, 1, 2, 3]);
    assert_eq!(batch.edge_index(), [[1, 1, 2, 2, 3], [0, 0, 1, 2, 2]]);
    assert_eq!(values::<i64>(&batch, "edge_ids"), [0, 1, 2, 3, 4]);
    assert_eq!((batch.num_sampled_nodes(), batch.num_sampled_edges()), (&[1, 1, 1, 1, 0][..], &[2, 1, 2, 0][..]));
}

#[test]
fn blocks_expands_every_node_found_so_far() {
    let batch = first_batch(&[&chain()], "mode: eval; global_batch_size: 1; fanouts: [-1, -1]; layout: blocks");
    let hop = batch.hops()[1];
    assert_eq!((hop.reverse_column_node_ids, hop.reverse_row_node_ids), (&[0, 1][..], Some(&[0, 1, 2][..])));
    assert_eq!((hop.indptr, hop.indices), (&[0, 2, 3][..], &[1, 1, 2][..]));
    assert_eq!((hop.reverse_edge_ids, hop.type_per_edge), (None, None));
}

#[test]
fn induced_has_every_edge_among_the_nodes_in_a_last_hop() {
    let keys = "mode: eval; global_batch_size: 1; layout: induced; edge_ids: true";
    let batch = first_batch(&[&chain()], &format!("{keys}; fanouts: [1, 1]"));
    assert_eq!((batch.node_ids(), batch.edge_index()), (&[0, 1, 2][..], [&[1, 1, 2, 2][..], &[0, 0, 1, 2][..]]));
    assert_eq!((batch.num_sampled_nodes(), batch.num_sampled_edges()), (&[1, 1, 1, 0][..], &[0, 0, 4][..]));
    assert_eq!(batch.hops()[2].indptr, [0, 2, 3, 4]);
}

#[test]
fn only_the_induced_edges_of_a_hub_count_toward_the_frame_size_limit() {
    let edges: Vec<_> = (0..20_000).map(|edge| (1 + u32::from(edge > 0), 0)).collect();
    let graph = TestGraph::plain(3, &edges);
    let fits = |seed_count| {
        let keys = format!("mode: eval; layout: induced; fanouts: []; global_batch_size: {seed_count}");
        let recipe = recipe(&[&graph], &keys);
        let step = steps(&recipe).next().unwrap();
        recipe.sample(&BatchSpec { max_frame_bytes: 50_000, ..step.spec(0, 1) }, &mut Scratch::default()).is_ok()
    };
    assert!(fits(2) && !fits(3));
}

#[test]
fn an_isolated_seed_has_its_row_and_empty_hops() {
    let recipe = recipe(&[&chain()], "mode: eval; global_batch_size: 1; fanouts: [2, 2]; edge_ids: true");
    let batch = batches(&recipe).last().unwrap();
    assert_eq!((batch.node_ids(), batch.num_sampled_nodes()), (&[4][..], &[1, 0, 0][..]));
    assert_eq!((batch.hops()[0].indptr, batch.hops()[1].indptr), (&[0, 0][..], &[0][..]));
    assert_eq!(batch.hops()[1].reverse_edge_ids, Some(&[][..]));
}

#[test]
fn a_seed_drawn_twice_keeps_both_rows_and_both_get_neighbours() {
    let graph = TestGraph::plain(1, &[(0, 0)]);
    let batch = first_batch(&[&graph], "global_batch_size: 2; fanouts: [-1]");
    assert_eq!((batch.node_ids(), batch.edge_index()), (&[0, 0][..], [&[0, 0][..], &[0, 1][..]]));
    let disjoint = first_batch(&[&graph], "global_batch_size: 2; fanouts: [-1]; concat_sources: [false]");
    assert_eq!(disjoint.edge_index(), [[0, 1], [0, 1]]);
}

#[test]
fn sources_that_share_a_graph_share_no_nodes() {
    let split = texts(["train", "none"]);
    let graph = TestGraph::plain(2, &[(1, 0)]).table("nodes", [("id", ints(0..2)), ("split", split)]);
    let batch = first_batch(&[&graph, &graph], "global_batch_size: 2; fanouts: [1]; concat_sources: [true, false]");
    assert_eq!((batch.node_ids(), batch.node_source()), (&[0, 0, 1, 1][..], &[0, 1, 0, 1][..]));
    assert_eq!(values::<i64>(&batch, "node_seed"), [-1, 1, -1, 1]);
    assert_eq!(batch.edge_index(), [[2, 3], [0, 1]]);
}

#[test]
fn draws_follow_the_source_name_and_not_its_index_or_the_rank() {
    let (x, y) = (Model::random(1, false), Model::random(2, false));
    let draws_of_b = |graphs: &[&TestGraph], names: &str, world_size| {
        let recipe = recipe(graphs, &format!("names_weights: {names}; global_batch_size: 20; fanouts: [1]"));
        let step = steps(&recipe).nth(3).unwrap();
        let mut draws = BTreeMap::new();
        for batch in (0..world_size).map(|rank| make(&recipe, &step.spec(rank, world_size))) {
            let columns = senders_by_column(&batch, 0).into_iter().zip(batch.node_ids()).zip(batch.node_source());
            let of_b = columns.filter(|(_, source)| batch.sources()[**source as usize] == "b");
            draws.extend(of_b.map(|((senders, &node), _)| (node, senders)));
        }
        draws
    };
    let expected = draws_of_b(&[&x.files, &y.files], "{a: 1, b: 1}", 1);
    assert!(expected.len() >= 5);
    assert_eq!(draws_of_b(&[&y.files, &x.files], "{b: 1, c: 1}", 3), expected);
}

#[test]
fn a_rank_without_seeds_gets_a_whole_empty_frame() {
    let model = Model::random(1, true);
    let keys = "sources: [{path: x, type: rates}]; names: [a]; task: link; temporal: true; global_batch_size: 1";
    let recipe = recipe(&[&model.files], keys);
    let step = steps(&recipe).next().unwrap();
    let mut pair = [0, 1].map(|rank| make(&recipe, &step.spec(rank, 2)));
    pair.sort_by_key(Batch::num_seeds);
    let [empty, other] = pair;
    assert_eq!((empty.counts(), other.counts(), empty.plan()), (&[0][..], &[1][..], other.plan()));
    assert!(empty.hops().iter().all(|hop| hop.indptr == [0] && hop.type_per_edge == Some(&[])));
    let feat = empty.array("node_type/0/nodes/feat").unwrap();
    assert_eq!((feat.rows(), feat.width(), empty.seed_time().unwrap().rows()), (0, Some(3), 0));
}

/// Nodes 1 to 4 send to node 0 at the third, first, fourth and second of four times. The seed is the first edge.
fn timed_fan(times: ArrayRef) -> TestGraph {
    let split = texts(["seed", "train", "train", "train", "train"]);
    TestGraph::new()
        .table("edges", [("src", ints([5, 1, 2, 3, 4])), ("dst", ints([0; 5])), ("time", times), ("split", split)])
}

#[test]
fn no_edge_at_or_after_the_seed_time_is_seen_for_any_type_of_time() {
    let timestamps = Arc::new(TimestampMillisecondArray::from(vec![3, 3, 1, 4, 2]));
    for (times, dtype, seed_time) in [
        (ints([-3, -3, -9, 4, -4]), Dtype::Int64, (-3i64).to_le_bytes()),
        (floats([-0.25, -0.25, -1.5, 0.0, -0.5]), Dtype::Float64, (-0.25f64).to_le_bytes()),
        (timestamps, Dtype::TimestampNs, 3_000_000i64.to_le_bytes()),
    ] {
        let graph = timed_fan(times);
        let sampled =
            |keys| first_batch(&[&graph], &format!("task: link; split: seed; negatives: 0; mode: eval; {keys}"));
        let batch = sampled("temporal: true; fanouts: [-1]");
        assert_eq!(senders_by_column(&batch, 0), [vec![], vec![2, 4]]);
        assert_eq!(batch.seed_time().map(|times| (times.dtype(), times.bytes())), Some((dtype, &seed_time[..])));
        assert_eq!(senders_by_column(&sampled("temporal: true; sampler: recent; fanouts: [1]"), 0)[1], [4]);
        assert_eq!(senders_by_column(&sampled("sampler: recent; fanouts: [2]"), 0)[0], [1, 3]);
    }
}

#[test]
fn exclusion_works_both_ways_and_still_fills_the_fanout() {
    // The seed is 0 -> 1. Edges 0 -> 1, 1 -> 0 and 1 -> 0 join its ends too; 2 -> 0 and 3 -> 1 do not.
    let split = texts(["seed", "train", "train", "train", "train", "train"]);
    let columns = [("src", ints([0, 0, 1, 1, 2, 3])), ("dst", ints([1, 1, 0, 0, 0, 1])), ("split", split)];
    let graph = TestGraph::new().table("edges", columns);
    let keys = "task: link; split: seed; negatives: 0; global_batch_size: 1; message_splits: [seed, train]";
    for batch in batches(&recipe(&[&graph], &format!("{keys}; fanouts: [1]"))).take(30) {
        assert_eq!(senders_by_column(&batch, 0), [[2], [3]]);
    }
    let batch = first_batch(&[&graph], &format!("{keys}; fanouts: [-1]; exclude: false"));
    assert_eq!(senders_by_column(&batch, 0), [[1, 1, 2], [0, 0, 3]]);
}

#[test]
fn a_runaway_batch_is_refused_before_it_is_sampled_and_scratch_is_given_back() {
    let graph = TestGraph::plain(2, &[(0, 0), (1, 1)]);
    let too_large = [
        "global_batch_size: 16000000; fanouts: [1]",
        "global_batch_size: 10000; fanouts: [1]; task: link; negatives: 10000",
        "global_batch_size: 1000; fanouts: [1]; task: link; negatives: 1000; concat_sources: [false]",
        "global_batch_size: 10000; fanouts: [1000000, 1000000]; replace: true",
    ];
    for keys in too_large {
        let recipe = recipe(&[&graph], keys);
        let (step, mut scratch) = (steps(&recipe).next().unwrap(), Scratch::default());
        let spec = BatchSpec { max_frame_bytes: 20 << 20, ..step.spec(0, 1) };
        let error = recipe.sample(&spec, &mut scratch).err().unwrap();
        assert!(error.is_limit());
        assert!(error.to_string().contains("step 0 is over the frame size limit of 20.0 MiB"), "{error}");
        assert_eq!(scratch.expanded.subgraphs.senders.capacity(), 0);
    }
}

#[test]
fn the_frame_size_limit_is_exact() {
    let recipe = recipe(&[&Model::random(3, false).files], "global_batch_size: 64");
    let step = steps(&recipe).next().unwrap();
    let frame_bytes = make(&recipe, &step.spec(0, 1)).frame().len();
    let fits = |max_frame_bytes| {
        recipe.sample(&BatchSpec { max_frame_bytes, ..step.spec(0, 1) }, &mut Scratch::default()).is_ok()
    };
    assert!(fits(frame_bytes) && !fits(frame_bytes - 1));
}

#[test]
fn scratch_shrinks_after_a_freak_batch_but_not_between_regular_large_ones() {
    let graph = TestGraph::plain(1, &[(0, 0)]);
    let [large, small] = [80_000, 16_000]
        .map(|edges| recipe(&[&graph], &format!("global_batch_size: 1; fanouts: [{edges}]; replace: true")));
    let mut scratch = Scratch::default();
    let mut capacity_after = |recipe: &Recipe, count| {
        for step in steps(recipe).take(count) {
            recipe.sample(&step.spec(0, 1), &mut scratch).unwrap();
        }
        scratch.expanded.subgraphs.senders.capacity()
    };
    for _ in 0..2 {
        assert!(capacity_after(&large, 1) >= 80_000 && capacity_after(&small, 50) >= 80_000);
    }
    assert!(capacity_after(&small, 40) < 40_000);
}
