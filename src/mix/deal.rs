//! Deals graphs into hands of nearly equal numbers of nodes. Every rank does so by itself, with the same result.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Bounds the work where a few huge graphs leave no even deal to be found.
const MAX_SWAPS: usize = 512;
/// A hand that is over the mean by no more than one part in this many is left as it is.
const TOLERANCE_PARTS: u64 = 200;

#[derive(Clone, Default)]
struct Hand {
    nodes: u64,
    /// Each graph's size and index, the largest first.
    graphs: Vec<Reverse<(u64, usize)>>,
}

/// The ascending indexes of one hand's graphs. If there are fewer graphs than hands, the first hands get them.
///
/// With `is_count_even`, the hands' numbers of graphs differ by at most one.
pub fn deal(sizes: impl Iterator<Item = u64>, hand: usize, hand_count: usize, is_count_even: bool) -> Vec<usize> {
    let mut graphs: Vec<_> = sizes.zip(0..).map(Reverse).collect();
    graphs.sort_unstable();
    let (graph_count, mut hands) = (graphs.len(), vec![Hand::default(); hand_count.min(graphs.len())]);
    let most_graphs = |hand: usize| graph_count / hand_count + usize::from(hand < graph_count % hand_count);
    let mut open: BinaryHeap<_> = (0..hands.len()).map(|hand| Reverse((0, hand))).collect();
    for graph @ Reverse((size, _)) in graphs {
        let Some(Reverse((_, lightest))) = open.pop() else { break };
        let hand = &mut hands[lightest];
        hand.graphs.push(graph);
        hand.nodes += size;
        if !is_count_even || hand.graphs.len() < most_graphs(lightest) {
            open.push(Reverse((hand.nodes, lightest)));
        }
    }
    for _ in 0..MAX_SWAPS {
        if relieve_fullest(&mut hands).is_none() {
            break;
        }
    }
    let mut indexes = Vec::from_iter(hands.get(hand).into_iter().flat_map(|hand| &hand.graphs).map(|graph| graph.0.1));
    indexes.sort_unstable();
    indexes
}

/// Swaps a graph of the fullest hand for a smaller one of the lightest hand that has one to offer.
fn relieve_fullest(hands: &mut [Hand]) -> Option<()> {
    let mean = hands.iter().map(|hand| hand.nodes).sum::<u64>().checked_div(hands.len() as u64)?;
    let fullest = (0..hands.len()).max_by_key(|&hand| hands[hand].nodes)?;
    if hands[fullest].nodes <= mean + mean / TOLERANCE_PARTS {
        return None;
    }
    let mut others: Vec<_> = (0..hands.len()).filter(|&hand| hands[hand].nodes <= mean).collect();
    others.sort_by_key(|&hand| hands[hand].nodes);
    let (other, places) =
        others.into_iter().find_map(|hand| Some((hand, best_swap(&hands[fullest], &hands[hand])?)))?;
    let leaving = [hands[fullest].graphs.remove(places[0]), hands[other].graphs.remove(places[1])];
    for (hand, [gone, coming]) in [(fullest, leaving), (other, [leaving[1], leaving[0]])] {
        let Hand { nodes, graphs } = &mut hands[hand];
        *nodes = *nodes + coming.0.0 - gone.0.0;
        graphs.insert(graphs.partition_point(|graph| *graph < coming), coming);
    }
    Some(())
}

/// The places of the two graphs whose swap brings the hands closest, if any brings them closer.
fn best_swap(full: &Hand, light: &Hand) -> Option<[usize; 2]> {
    let gap = full.nodes - light.nodes;
    let gap_after = |[from, to]: [usize; 2]| {
        let moved = full.graphs[from].0.0.checked_sub(light.graphs.get(to)?.0.0)?;
        Some((gap.abs_diff(2 * moved), [from, to]))
    };
    let candidates = full.graphs.iter().enumerate().flat_map(|(from, Reverse((size, _)))| {
        let to = light.graphs.partition_point(|Reverse((other, _))| other + gap / 2 > *size);
        [[from, to.saturating_sub(1)], [from, to]]
    });
    candidates.filter_map(gap_after).min().filter(|(after, _)| *after < gap).map(|(_, places)| places)
}
