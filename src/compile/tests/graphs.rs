//! Compiled graphs against plain references. The forms that tables come in are tested from Python.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use crate::compile::testing::{TestGraph, features, floats, ints, texts};
use crate::compile::*;
use crate::config::{SourceConfig, Task, Time};
use crate::graph::{Csc, GraphOptions, Indexes, OpenSource, mapped};
use crate::work::Progress;

const SPLITS: [&str; 3] = ["train", "val", "test"];

struct Edge {
    src: usize,
    dst: usize,
    time: i64,
    weight: f64,
    split: &'static str,
}

/// Half of the edges go to one hub. An end of `node_count` is dangling.
fn random_edges(random: &mut fastrand::Rng, node_count: usize, edge_count: usize) -> Vec<Edge> {
    let edge = |row| Edge {
        src: if row == 0 { 0 } else { random.usize(..=node_count) },
        dst: if random.bool() { node_count / 2 } else { random.usize(..node_count) },
        time: random.i64(-5..5),
        weight: random.u8(..4).into(),
        split: if row == 0 { "train" } else { SPLITS[random.usize(..3)] },
    };
    (0..edge_count).map(edge).collect()
}

/// Nodes are shuffled, have ids that sort as their numbers do, and have that number as their feature.
fn write(random: &mut fastrand::Rng, node_count: usize, edges: &[Edge], keys: &str) -> TestGraph {
    let id_form = random.u8(..3);
    let ids = |numbers: Vec<usize>| match id_form {
        0 => ints(numbers.into_iter().map(|number| number as i64 - 3)),
        1 => ints(numbers.into_iter().map(|number| (number * number) as i64 * (1 << 28))),
        _ => texts(numbers.into_iter().map(|number| format!("node/{}/{number:012}", number / 1000))),
    };
    let mut nodes: Vec<_> = (0..node_count).collect();
    random.shuffle(&mut nodes);
    let feat = features(1, nodes.iter().map(|&number| number as f32));
    let edge_columns = [
        ("src", ids(edges.iter().map(|edge| edge.src).collect())),
        ("dst", ids(edges.iter().map(|edge| edge.dst).collect())),
        ("time", ints(edges.iter().map(|edge| edge.time))),
        ("weight", floats(edges.iter().map(|edge| edge.weight))),
        ("split", texts(edges.iter().map(|edge| edge.split))),
    ];
    let graph = TestGraph::new().table("nodes", [("id", ids(nodes)), ("feat", feat)]).table("edges", edge_columns);
    graph.yaml(&format!("edges: [{{dangling: drop, {keys}}}]"))
}

/// Receiver, time, sender and edge number.
type CscEntry = (usize, i64, usize, u64);

fn entries(csc: &Csc, node_count: usize) -> Vec<CscEntry> {
    let offsets = csc.offsets();
    assert_eq!((offsets.get(0), offsets.get(node_count)), (0, csc.senders().len() as u64));
    let column = |node| {
        (offsets.get(node) as usize..offsets.get(node + 1) as usize).map(move |at| {
            (node, csc.times().map_or(0, |times| times[at]), csc.senders()[at] as usize, csc.edge_numbers().get(at))
        })
    };
    (0..node_count).flat_map(column).collect()
}

#[test]
fn the_adjacency_is_the_sorted_edges_for_any_threads_memory_and_index_width() {
    for seed in 0..72 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (node_count, edge_count) =
            if seed == 0 { (70_000, 140_000) } else { (random.usize(1..300), random.usize(1..2000)) };
        let mut edges = random_edges(&mut random, node_count, edge_count);
        if seed % 4 == 1 {
            edges.sort_by_key(|edge| (edge.dst, edge.src));
        }
        let (is_undirected, is_wide) = (seed % 3 == 1, random.bool());
        if is_undirected {
            edges.iter_mut().for_each(|edge| edge.split = SPLITS[(edge.src + edge.dst) % 3]);
        }
        let keys = if is_undirected { "undirected: true" } else { "reverse: back, directed: true" };
        let files = write(&mut random, node_count, &edges, keys).wide(is_wide);
        let message_splits = SPLITS[..random.usize(..3)].iter().map(|split| split.to_string()).collect();
        let options = GraphOptions { message_splits, by_time: random.bool(), weighted: true, ..Default::default() };
        let memory_limit_bytes = [None, Some(4 << 10), Some(64 << 10)][seed as usize / 3 % 3];
        let store = files.store(StoreSettings { memory_limit_bytes, threads: random.usize(1..5), ..files.settings() });
        let graph = store.open(&files.location(), &options, &Progress::default()).unwrap().graph;

        let feat: &[f32] = bytemuck::cast_slice(graph.node_types[0].columns.find("feat").unwrap().bytes());
        assert!(feat.iter().copied().eq((0..node_count).map(|number| number as f32)), "seed {seed}");
        for edge_type in &graph.edge_types {
            let mut expected = BTreeSet::new();
            for (number, edge) in (0..).zip(&edges).filter(|(_, edge)| edge.src < node_count) {
                if options.message_splits.is_empty() || options.message_splits.iter().any(|split| split == edge.split) {
                    let time = if options.by_time { edge.time } else { 0 };
                    let is_reverse = edge_type.reverse_of.is_some();
                    expected.extend((!is_reverse).then_some((edge.dst, time, edge.src, number)));
                    expected.extend((is_reverse || is_undirected).then_some((edge.src, time, edge.dst, number)));
                }
            }
            let expected = Vec::from_iter(expected);
            assert!(entries(&edge_type.csc, node_count) == expected, "seed {seed}");
            assert_eq!(matches!(edge_type.csc.offsets(), Indexes::U64(_)), is_wide);

            let sums = expected.chunk_by(|left, right| left.0 == right.0).flat_map(|column| {
                column.iter().scan(0.0, |sum, entry| {
                    *sum += edges[entry.3 as usize].weight;
                    Some(*sum)
                })
            });
            assert!(sums.eq(edge_type.csc.cumulative_weights().unwrap().iter().copied()), "seed {seed}");
        }
    }
}

#[test]
fn a_link_in_two_splits_is_found_exactly_when_there_is_one() {
    let mut outcomes = BTreeSet::new();
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (node_count, is_undirected) = (if seed < 4 { 40_000 } else { 60 }, seed % 3 == 0);
        let mut edges = Vec::new();
        for _ in 0..300 {
            let (src, dst, time) = (random.usize(..node_count), random.usize(..node_count), random.i64(0..2));
            let split = SPLITS[(src + dst) % 3];
            edges.push(Edge { src, dst, time, weight: 1.0, split });
            // A few rows lack their mirror, which leaves their splits uneven.
            if !is_undirected && (seed % 2 == 0 || random.u8(..40) > 0) {
                edges.push(Edge { src: dst, dst: src, time, weight: 1.0, split });
            }
        }
        for _ in 0..random.usize(..3) {
            let row = random.usize(..edges.len());
            (edges[row].split, edges[row].time) =
                (["train", "val", "test", "none", ""][random.usize(..5)], random.i64(0..3));
        }
        random.shuffle(&mut edges);
        let files = write(&mut random, node_count, &edges, &format!("undirected: {is_undirected}")).wide(random.bool());
        let memory_limit_bytes = [None, Some(4 << 10)][random.usize(..2)];
        let store = files.store(StoreSettings { memory_limit_bytes, threads: random.usize(1..4), ..files.settings() });

        for temporal in [false, true] {
            let link = |edge: &Edge| (edge.src.min(edge.dst), edge.src.max(edge.dst), temporal.then_some(edge.time));
            let in_use = edges.iter().filter(|edge| SPLITS.contains(&edge.split));
            let with_splits = BTreeSet::from_iter(in_use.clone().map(|edge| (link(edge), edge.split)));
            let is_split = with_splits.len() > BTreeSet::from_iter(in_use.map(link)).len();
            let options = GraphOptions { message_splits: vec!["train".into()], temporal, ..Default::default() };
            match store.open(&files.location(), &options, &Progress::default()) {
                Ok(_) => assert!(!is_split, "seed {seed}"),
                Err(error) => {
                    assert!(is_split && error.to_string().contains("join the same two"), "seed {seed}: {error}")
                }
            }
            outcomes.insert((is_undirected, temporal, is_split));
        }
    }
    assert_eq!(outcomes.len(), 8);
}

#[test]
fn seeds_are_the_rows_in_the_split_and_the_time_range() {
    for seed in 0..24 {
        let mut random = fastrand::Rng::with_seed(seed);
        let edges = random_edges(&mut random, 20, [1, 63, 64, 512, 513, 3000][seed as usize % 6]);
        let files = write(&mut random, 20, &edges, "reverse: back");
        let graph = files.open(&GraphOptions::default());
        let (from, to) = (random.i64(-6..1), random.i64(0..6));
        for split in ["all", "train", "val"] {
            let source = SourceConfig {
                has_seeds: true,
                max_passes: None,
                name: "source".to_owned(),
                location: files.location(),
                split: Some(split.to_owned()),
                seed_type: None,
                seed_table: None,
                time_range: Some([Some(Time::Float(from as f64 - 0.5)), Some(Time::Int(to))]),
                merged: true,
            };
            let seeds = OpenSource::from(graph.clone()).seeds(&source, Task::Link).unwrap();
            let found =
                (0..seeds.len()).map(|index| seeds.row(index)).map(|row| (row, seeds.pair(row), seeds.time(row)));
            let found = found.map(|(row, [src, dst], time)| (row, src as usize, dst as usize, time));
            let is_seed =
                |edge: &Edge| edge.src < 20 && ["all", edge.split].contains(&split) && (from..to).contains(&edge.time);
            let expected = (0..).zip(&edges).filter(|(_, edge)| is_seed(edge));
            assert!(found.eq(expected.map(|(row, edge)| (row, edge.src, edge.dst, Some(edge.time)))), "seed {seed}");
        }
    }
}

#[test]
fn streams_with_other_options_share_the_mappings_that_they_have_in_common() {
    let mut random = fastrand::Rng::with_seed(0);
    let edges = random_edges(&mut random, 10, 50);
    let files = write(&mut random, 10, &edges, "");
    let store = files.store(files.settings());
    let [plain, timed] = [false, true].map(|by_time| {
        let options = GraphOptions { by_time, ..Default::default() };
        store.open(&files.location(), &options, &Progress::default()).unwrap().graph
    });
    assert_eq!(plain.node_types[0].columns[0].bytes().as_ptr(), timed.node_types[0].columns[0].bytes().as_ptr());
    assert!(plain.edge_types[0].csc.times().is_none() && timed.edge_types[0].csc.times().is_some());
}

#[test]
fn a_cold_column_is_read_by_rows_or_whole_by_how_much_of_it_a_batch_touches() {
    const ROWS: u32 = 4096;
    let feat = features(1024, std::iter::repeat_n(1.0, 1024 * ROWS as usize));
    let files = TestGraph::plain(1, &[(0, 0)]).table("nodes", [("id", ints(0..ROWS.into())), ("feat", feat)]);
    // The temporary folder may be in memory itself.
    let cache_dir = tempfile::tempdir_in(std::env::current_exe().unwrap().parent().unwrap()).unwrap();
    let store = files.store(StoreSettings { cache_dir: cache_dir.path().into(), ..files.settings() });
    let graph = store.open(&files.location(), &GraphOptions::default(), &Progress::default()).unwrap().graph;
    let column = &graph.node_types[0].columns[0];
    let file = column.stored().share_for_long().unwrap();
    let map = mapped::Mapped::new(&file).unwrap();
    let rows_in_memory = || (0..ROWS).filter(|&row| map.is_in_memory(row as usize * 4096)).collect::<Vec<_>>();
    file.sync_all().unwrap();
    rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed).unwrap();
    assert!(rows_in_memory().is_empty());

    let paging = column.will_need(&[3000u32, 7, 1000]);
    let deadline = Instant::now() + Duration::from_secs(60);
    while ![7, 1000, 3000].iter().all(|row| map.is_in_memory(row * 4096)) {
        assert!(Instant::now() < deadline, "the rows were not read");
        std::thread::yield_now();
    }
    assert!(rows_in_memory().len() < 100);

    // A row that has been pushed out of memory since then must not bring a thousand others with it.
    let rows_read_with = |row: usize| {
        let count_before = rows_in_memory().len();
        std::hint::black_box(column.bytes()[row * 4096]);
        rows_in_memory().len() - count_before
    };
    assert_eq!(rows_read_with(2200), 1);
    drop(paging);
    assert!(rows_read_with(3800) > 1);

    assert!(column.will_need(&(0..ROWS / 4).collect::<Vec<_>>()).is_none());
    assert_eq!(rows_in_memory().len(), ROWS as usize);
}
