//! Statistical tests. Their seeds are fixed, and their bound is five standard deviations.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;

use super::*;
use crate::compile::testing::{floats, ints, texts};

const TRIALS: usize = 6_000;

/// Checks how often each outcome came, and that no other did.
fn assert_shares<T: Ord + Debug>(outcomes: impl IntoIterator<Item = T>, shares: impl IntoIterator<Item = (T, f64)>) {
    let mut counts = BTreeMap::new();
    outcomes.into_iter().for_each(|outcome| *counts.entry(outcome).or_insert(0.0) += 1.0);
    let total: f64 = counts.values().sum();
    assert!(total >= 1_000.0, "only {total} trials");
    for (outcome, share) in shares {
        let (found, expected) = (counts.remove(&outcome).unwrap_or(0.0), total * share);
        let bound = 5.0 * (expected * (1.0 - share)).sqrt();
        assert!((found - expected).abs() <= bound, "{outcome:?} came {found} times, not about {expected}");
    }
    assert!(counts.is_empty(), "these should never come: {counts:?}");
}

/// Nodes 0, 1, ... send with these weights to each of 100 more nodes, which are the seeds.
fn fans(weights: &[f64]) -> TestGraph {
    let degree = weights.len() as i64;
    let edges = (degree..degree + 100).flat_map(|dst| (0..degree).map(move |src| (src, dst)));
    let split = texts((0..degree + 100).map(|node| if node < degree { "none" } else { "train" }));
    TestGraph::new().table("nodes", [("id", ints(0..degree + 100)), ("split", split)]).table(
        "edges",
        [
            ("src", ints(edges.clone().map(|edge| edge.0))),
            ("dst", ints(edges.clone().map(|edge| edge.1))),
            ("weight", floats(edges.map(|edge| weights[edge.0 as usize]))),
        ],
    )
}

/// What the seeds of [`fans`] drew.
fn choices(weights: &[f64], keys: &str) -> Vec<Vec<i64>> {
    let recipe = recipe(&[&fans(weights)], &format!("global_batch_size: 100; {keys}"));
    batches(&recipe).flat_map(|batch| senders_by_column(&batch, 0)).take(TRIALS).collect()
}

/// The share of each pair of edges, when one is drawn by weight and then another.
fn pair_shares(weights: &[f64], replace: bool) -> BTreeMap<Vec<i64>, f64> {
    let (mut shares, total) = (BTreeMap::new(), weights.iter().sum::<f64>());
    for first in 0..weights.len() {
        let others = (0..weights.len()).filter(|&second| replace || second != first);
        let left: f64 = others.clone().map(|second| weights[second]).sum();
        for second in others {
            let pair = vec![first.min(second) as i64, first.max(second) as i64];
            *shares.entry(pair).or_insert(0.0) += weights[first] / total * weights[second] / left;
        }
    }
    shares
}

#[test]
fn with_degree_4_and_fanout_2_all_six_pairs_are_equally_likely() {
    let pairs = [[0, 1], [0, 2], [0, 3], [1, 2], [1, 3], [2, 3]].map(|pair| (pair.to_vec(), 1.0 / 6.0));
    for keys in ["fanouts: [2]", "fanouts: [2]; concat_sources: [false]"] {
        assert_shares(choices(&[1.0; 4], keys), pairs.clone());
    }
}

#[test]
fn with_replacement_draws_are_independent() {
    assert_shares(choices(&[1.0; 3], "fanouts: [2]; replace: true"), pair_shares(&[1.0; 3], true));
}

#[test]
fn a_large_fanout_gives_distinct_and_equally_likely_edges() {
    let recipe = recipe(&[&fans(&[1.0; 200])], "global_batch_size: 100; fanouts: [198]");
    let left_out = batches(&recipe).take(10).flat_map(|batch| senders_by_column(&batch, 0)).flat_map(|senders| {
        assert!(senders.len() == 198 && senders.is_sorted_by(|left, right| left < right));
        (0..200).filter(move |node| senders.binary_search(node).is_err())
    });
    assert_shares(left_out.map(|node| node / 20), (0..10).map(|tenth| (tenth, 0.1)));
}

#[test]
fn weighted_pairs_come_as_often_as_successive_draws_give_them() {
    for weights in [[0.0, 1.0, 2.0, 0.0, 3.0, 4.0, 0.0], [1.0, 0.0, 1e12, 2.0, 0.0, 0.0, 3.0]] {
        for replace in [false, true] {
            let keys = format!("sampler: weighted; fanouts: [2]; replace: {replace}");
            assert_shares(choices(&weights, &keys), pair_shares(&weights, replace));
        }
    }
}

#[test]
fn zero_weights_are_never_drawn_even_if_the_fanout_stays_unfilled() {
    for fanout in [3, 4, -1] {
        let keys = format!("sampler: weighted; fanouts: [{fanout}]");
        assert_shares(choices(&[0.0, 0.0, 1.0, 3.0], &keys), [(vec![2, 3], 1.0)]);
    }
    assert_shares(choices(&[0.0; 4], "sampler: weighted; fanouts: [2]; replace: true"), [(vec![], 1.0)]);
}

#[test]
fn a_weighted_fanout_is_filled_from_light_edges_once_the_heavy_ones_are_taken() {
    // Each edge from 10 on outweighs all before it, so filling the fanout takes many rounds.
    let weights: Vec<_> = (0..40).map(|edge| if edge < 10 { 1.0 } else { 1e6f64.powi(edge - 9) }).collect();
    let recipe = recipe(&[&fans(&weights)], "global_batch_size: 100; sampler: weighted; fanouts: [31]");
    let lightest = batches(&recipe).take(10).flat_map(|batch| senders_by_column(&batch, 0)).map(|senders| {
        assert_eq!(senders[1..], Vec::from_iter(10..40));
        senders[0]
    });
    assert_shares(lightest, (0..10).map(|node| (node, 0.1)));
}

#[test]
fn labor_is_uniform_for_one_node_and_shares_senders_between_nodes() {
    let keys = "global_batch_size: 2; sampler: labor; fanouts: [2]";
    for (degree, groups) in [(4, 4), (40, 4)] {
        let recipe = recipe(&[&fans(&vec![1.0; degree])], keys);
        let pairs = batches(&recipe).take(1_500).map(|batch| {
            let [first, second] = &senders_by_column(&batch, 0)[..] else { panic!("there are two seeds") };
            assert_eq!(first, second);
            let mut groups: Vec<_> = first.iter().map(|node| node % groups).collect();
            groups.sort();
            groups
        });
        let (size, pairs_in_all) = (degree as f64 / 4.0, (degree * (degree - 1) / 2) as f64);
        let share = |one, other| if one == other { size * (size - 1.0) / 2.0 } else { size * size } / pairs_in_all;
        assert_shares(pairs, (0..4).flat_map(|one| (one..4).map(move |other| (vec![one, other], share(one, other)))));
    }
}

#[test]
fn hops_sources_and_disjoint_seeds_draw_independently() {
    let graph = fans(&[1.0; 2]);
    let quarters = || [[0, 0], [0, 1], [1, 0], [1, 1]].map(|pair| (pair, 0.25));
    let by_node = |batch: &Batch, hop| {
        let seeds = batch.node_ids().iter().zip(senders_by_column(batch, hop)).take(batch.num_seeds());
        let mut draws = BTreeMap::<_, Vec<_>>::new();
        seeds.for_each(|(&node, senders)| draws.entry(node).or_default().extend(senders));
        draws.into_values()
    };
    for (graphs, keys) in [(&[&graph, &graph][..], ""), (&[&graph], "; concat_sources: [false]")] {
        let recipe = recipe(graphs, &format!("global_batch_size: 200; fanouts: [1]{keys}"));
        assert_shares(
            batches(&recipe).take(20).flat_map(|batch| by_node(&batch, 0)).map(|two| [two[0], two[1]]),
            quarters(),
        );
    }
    let recipe = recipe(&[&graph], "global_batch_size: 100; fanouts: [1, 1]; layout: blocks");
    let both_hops = batches(&recipe).take(20).flat_map(|batch| by_node(&batch, 0).zip(by_node(&batch, 1)));
    assert_shares(both_hops.map(|(first, second)| [first[0], second[0]]), quarters());
}

/// Nodes 0 to 3 send to node 5 with weights 1 to 4. So does node 4, by `parallel` edges of which the first is the seed.
fn excluded_fan(parallel: usize) -> TestGraph {
    let senders = || (0..4).chain(std::iter::repeat_n(4, parallel));
    let columns = [
        ("src", ints(senders())),
        ("dst", ints(senders().map(|_| 5))),
        ("weight", floats(senders().map(|src| src as f64 + 1.0))),
        ("split", texts((0..4 + parallel).map(|edge| if edge == 4 { "seed" } else { "train" }))),
    ];
    TestGraph::new().table("edges", columns)
}

#[test]
fn exclusion_samples_as_if_the_edges_were_not_there() {
    for parallel in [2, 300] {
        let graph = excluded_fan(parallel);
        for (sampler, weights) in [("uniform", [1.0; 4]), ("weighted", [1.0, 2.0, 3.0, 4.0])] {
            for replace in [false, true] {
                let keys = format!(
                    "task: link; split: seed; negatives: 0; global_batch_size: {TRIALS}; concat_sources: [false]; \
                     message_splits: [seed, train]; fanouts: [2]; sampler: {sampler}; replace: {replace}"
                );
                let destinations = senders_by_column(&first_batch(&[&graph], &keys), 0).split_off(TRIALS);
                assert_shares(destinations, pair_shares(&weights, replace));
            }
        }
    }
}

#[test]
fn negatives_are_uniform_over_all_but_their_positive_and_independent() {
    let keys = format!("task: link; split: seed; negatives: 2; global_batch_size: {TRIALS}; fanouts: []");
    let batch = first_batch(&[&excluded_fan(1)], &keys);
    let [sources, destinations] = batch.edge_label_index().unwrap();
    let node = |position: i64| batch.node_ids()[position as usize];
    assert_eq!(BTreeSet::from_iter(sources.iter().copied().map(node)), [4].into());
    let pairs = (0..TRIALS).map(|seed| [1, 2].map(|round| node(destinations[round * TRIALS + seed])));
    assert_shares(pairs, (0..25).map(|pair| ([pair / 5, pair % 5], 1.0 / 25.0)));
}

#[test]
fn temporal_negatives_are_uniform_over_the_nodes_that_exist() {
    let nodes = [("id", ints(0..8)), ("time", ints([9, 1, 5, 7, 3, 6, 2, 8]))];
    for (dst, temporal, allowed) in [
        (4, "true", vec![1, 2, 6]),
        (2, "true", vec![1, 4, 6]),
        (0, "true", vec![1, 2, 4, 6]),
        (7, "{nodes: false}", Vec::from_iter(0..7)),
    ] {
        let edges = [("src", ints([1])), ("dst", ints([dst])), ("time", ints([5]))];
        let graph = TestGraph::new().table("nodes", nodes.clone()).table("edges", edges);
        let keys = format!("task: link; temporal: {temporal}; global_batch_size: {TRIALS}; fanouts: []");
        let batch = first_batch(&[&graph], &keys);
        let negatives = batch.edge_label_index().unwrap()[1][TRIALS..].iter();
        let share = 1.0 / allowed.len() as f64;
        assert_shares(
            negatives.map(|&at| batch.node_ids()[at as usize]),
            allowed.into_iter().map(|node| (node, share)),
        );
    }
}

#[test]
fn two_splits_have_independent_negatives() {
    let split = texts(["train", "test"]);
    let graph = TestGraph::new().table("edges", [("src", ints([0, 1])), ("dst", ints([1, 2])), ("split", split)]);
    let [train, test] = ["train", "test"].map(|split| {
        let batch =
            first_batch(&[&graph], &format!("task: link; split: {split}; global_batch_size: {TRIALS}; fanouts: []"));
        let negatives = &batch.edge_label_index().unwrap()[1][TRIALS..];
        Vec::from_iter(negatives.iter().map(|&position| batch.node_ids()[position as usize]))
    });
    assert_shares(train.into_iter().zip(test), [(0, 0), (0, 1), (2, 0), (2, 1)].map(|pair| (pair, 0.25)));
}

/// Edge ids of 64 bits take a stream off the tight loop of `sample/plain.rs`.
#[test]
fn the_tight_loop_picks_what_the_general_one_does() {
    let mut random = fastrand::Rng::with_seed(0);
    // Degrees from none to hundreds, with parallel edges.
    let edges: Vec<_> = (0..12_000).map(|_| (random.u32(..600), (random.f64().powi(3) * 590.0) as u32)).collect();
    let [narrow, wide] = [false, true].map(|is_wide| TestGraph::plain(600, &edges).wide(is_wide));
    for fanouts in ["[15, 10, 5]", "[1, 0, 3]", "[32, 33]", "[2, -1]"] {
        for layout in ["subgraph", "blocks"] {
            // The second source has too few seeds for the tight loop, so a hop takes both loops in turn.
            let keys = format!(
                "names_weights: {{a: 40, b: 2, c: 20}}; global_batch_size: 62; fanouts: {fanouts}; layout: {layout}"
            );
            let [general, with, without] = [(&wide, true), (&narrow, true), (&narrow, false)]
                .map(|(graph, ids)| recipe(&[graph; 3], &format!("{keys}; edge_ids: {ids}")));
            for ((general, with), without) in batches(&general).zip(batches(&with)).zip(batches(&without)).take(5) {
                assert!(values::<i64>(&general, "edge_ids") == values::<i64>(&with, "edge_ids"), "{keys}");
                for tight in [with, without] {
                    assert!(
                        tight.node_ids() == general.node_ids() && tight.edge_index() == general.edge_index(),
                        "{keys}"
                    );
                }
            }
        }
    }
}
