//! Folders of many small graphs, against what their tables say.

use std::sync::Arc;

use arrow_array::ArrayRef;

use super::growth::contents;
use crate::compile::StoreSettings;
use crate::compile::testing::{TestGraph, features, ints, texts};
use crate::config::FeatureDtype;
use crate::frame::Dtype;
use crate::graph::{Graph, GraphOptions, MemberNodes, NodeType};
use crate::work::Progress;

const TYPES: &str = "nodes: [{type: atom}, {type: ring}]\nedges: [{type: lies_in, from: atom, to: ring, reverse: has}]";

/// Some graphs' rows in random order. Each node is its key and its graph's, and each edge an atom and a ring.
struct RandomRows {
    graphs: Vec<i64>,
    nodes: [Vec<[i64; 2]>; 2],
    edges: Vec<[[i64; 2]; 2]>,
}

impl RandomRows {
    /// Takes its keys from `unused`.
    fn new(random: &mut fastrand::Rng, unused: &mut Vec<i64>) -> Self {
        let graphs = unused.split_off(unused.len() - random.usize(1..7));
        let nodes = [1, 0].map(|least| {
            let keys = unused.split_off(unused.len() - random.usize(least..20));
            Vec::from_iter(keys.into_iter().map(|key| [key, *random.choice(&graphs).unwrap()]))
        });
        let pairs = nodes[0].iter().flat_map(|&atom| nodes[1].iter().map(move |&ring| [atom, ring]));
        let mut edges: Vec<_> = pairs.filter(|[atom, ring]| atom[1] == ring[1] && random.bool()).collect();
        random.shuffle(&mut edges);
        Self { graphs, nodes, edges }
    }

    /// Each table has its keys in the column `key` too, whatever `ids` makes of them.
    fn write(&self, mut files: TestGraph, part: usize, ids: impl Fn(Vec<i64>) -> ArrayRef) -> TestGraph {
        for (name, nodes) in ["atom", "ring"].into_iter().zip(&self.nodes) {
            let [keys, graphs] = [0, 1].map(|at| Vec::from_iter(nodes.iter().map(|node| node[at])));
            let columns = [("id", ids(keys.clone())), ("graph", ids(graphs)), ("key", ints(keys))];
            files = files.table(&format!("{name}/{part}"), columns);
        }
        let [src, dst] = [0, 1].map(|end| ids(self.edges.iter().map(|edge| edge[end][0]).collect()));
        let splits = texts(self.graphs.iter().map(|key| ["train", "val", "test"][*key as usize % 3]));
        let graphs = [("id", ids(self.graphs.clone())), ("key", ints(self.graphs.clone())), ("split", splits)];
        files.table(&format!("lies_in/{part}"), [("src", src), ("dst", dst)]).table(&format!("graphs/{part}"), graphs)
    }
}

fn keys_of(nodes: &NodeType) -> &[i64] {
    bytemuck::cast_slice(nodes.columns.iter().find(|column| column.name == "key").unwrap().bytes())
}

fn members_of(graph: &Graph, node_type: usize, number: u32) -> Vec<u32> {
    match graph.whole.as_ref().unwrap().members[node_type].of(number) {
        MemberNodes::Run(run) => run.collect(),
        MemberNodes::Listed(nodes) => nodes.to_vec(),
    }
}

fn assert_has_members(graph: &Graph, parts: &[RandomRows]) {
    let graph_keys = keys_of(&graph.whole.as_ref().unwrap().table);
    assert_eq!(graph_keys.len(), parts.iter().map(|part| part.graphs.len()).sum::<usize>());
    for (node_type, nodes) in graph.node_types.iter().enumerate() {
        let mut found = Vec::new();
        for (number, &graph_key) in (0..).zip(graph_keys) {
            let members = members_of(graph, node_type, number);
            assert!(members.is_sorted());
            found.extend(members.into_iter().map(|node| [keys_of(nodes)[node as usize], graph_key]));
        }
        let mut expected: Vec<_> = parts.iter().flat_map(|part| part.nodes[node_type].clone()).collect();
        [&mut found, &mut expected].into_iter().for_each(|nodes| nodes.sort_unstable());
        assert_eq!(found, expected);
    }
}

fn open_with_random_means(files: &TestGraph, random: &mut fastrand::Rng) -> Arc<Graph> {
    let memory_limit_bytes = [None, Some(4 << 10)][random.usize(..2)];
    let settings = StoreSettings { memory_limit_bytes, threads: random.usize(1..4), ..files.settings() };
    files.store(settings).open(&files.location(), &GraphOptions::default(), &Progress::default()).unwrap().graph
}

fn shuffled_keys(random: &mut fastrand::Rng) -> Vec<i64> {
    let mut keys: Vec<i64> = (0..300).collect();
    random.shuffle(&mut keys);
    keys
}

fn ids_in_form(form: u64) -> impl Fn(Vec<i64>) -> ArrayRef + Copy {
    move |keys| if form.is_multiple_of(2) { ints(keys) } else { texts(keys.iter().map(|key| format!("k{key}"))) }
}

#[test]
fn each_graph_has_the_nodes_that_name_it_in_whatever_order_they_come() {
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut unused = shuffled_keys(&mut random);
        let parts = [0; 2].map(|_| RandomRows::new(&mut random, &mut unused));
        let files = TestGraph::new().yaml(TYPES);
        let files = parts.iter().enumerate().fold(files, |files, (at, part)| part.write(files, at, ids_in_form(seed)));
        assert_has_members(&open_with_random_means(&files, &mut random), &parts);
    }
}

#[test]
fn graphs_added_in_steps_are_those_compiled_at_once_and_keep_their_numbers() {
    for seed in 0..12 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut unused, mut parts, mut before) = (shuffled_keys(&mut random), Vec::new(), None::<Arc<Graph>>);
        let mut files = TestGraph::new().yaml(&format!("append: true\n{TYPES}"));
        for day in 0..4 {
            parts.push(RandomRows::new(&mut random, &mut unused));
            files = parts[day].write(files, day, ids_in_form(seed));
            let grown = open_with_random_means(&files, &mut random);
            assert_has_members(&grown, &parts);

            let (options, empty_cache) = (GraphOptions::default(), tempfile::tempdir().unwrap());
            let fresh = files.store(StoreSettings { cache_dir: empty_cache.path().into(), ..files.settings() });
            let at_once = fresh.open(&files.location(), &options, &Progress::default()).unwrap().graph;
            assert!(contents(&grown) == contents(&at_once), "seed {seed}, day {day}");
            if let Some(before) = before.replace(grown.clone()) {
                let [old, new] = [&before, &grown].map(|graph| keys_of(&graph.whole.as_ref().unwrap().table));
                assert!(new.starts_with(old) && grown.numbering() == before.numbering(), "seed {seed}, day {day}");
                let counts = before.part_counts().unwrap();
                let again = fresh.open_first_parts(&files.location(), counts, &options, &Progress::default());
                assert!(contents(&again.unwrap().unwrap()) == contents(&before), "seed {seed}, day {day}");
            }
        }
    }
}

/// The table is long enough to be read in several pieces, in each of which a row must know its place.
#[test]
fn local_ids_lead_to_the_nodes_of_their_own_graph() {
    const GRAPH_COUNT: i64 = 40_000;
    let mut random = fastrand::Rng::with_seed(0);
    let mut nodes: Vec<_> = (0..GRAPH_COUNT).flat_map(|graph| [3, 10, 11].map(|id| [graph, id + graph % 2])).collect();
    random.shuffle(&mut nodes);
    let key = |[graph, id]: [i64; 2]| 100 * graph + id;
    let edges: Vec<_> = nodes.iter().map(|&node @ [graph, _]| [node, [graph, 10 + graph % 2]]).collect();

    let mut files = TestGraph::new().yaml("local_ids: true");
    for (part, (nodes, edges)) in nodes.chunks(100_000).zip(edges.chunks(100_000)).enumerate() {
        let [graphs, ids] = [0, 1].map(|at| ints(nodes.iter().map(|node| node[at])));
        let [src, dst] = [0, 1].map(|end| ints(edges.iter().map(|edge| edge[end][1])));
        let keys = ints(nodes.iter().copied().map(key));
        files = files.table(&format!("nodes/{part}"), [("id", ids), ("graph", graphs.clone()), ("key", keys)]);
        files = files.table(&format!("edges/{part}"), [("src", src), ("dst", dst), ("graph", graphs)]);
    }
    let graph = files.open(&GraphOptions::default());
    let keys = keys_of(&graph.node_types[0]);
    assert!(keys.is_sorted() && members_of(&graph, 0, 5) == [15, 16, 17]);
    for (end, numbers) in [&graph.edge_types[0].src, &graph.edge_types[0].dst].into_iter().enumerate() {
        let found = numbers.values::<u32>().iter().map(|&node| keys[node as usize]);
        assert!(found.eq(edges.iter().map(|edge| key(edge[end]))));
    }
}

fn two_graphs(graphs: &str) -> TestGraph {
    let files = TestGraph::new().file("nodes.csv", "id,graph\n0,5\n1,5\n2,7\n").file("edges.csv", "src,dst\n0,1\n");
    files.file("graphs.csv", graphs)
}

#[test]
fn the_graphs_count_in_each_hash_but_that_of_old_state_folders() {
    let hashes = |files: TestGraph| {
        let graph = files.open(&GraphOptions::default());
        [graph.content_hash, graph.numbering(), graph.splits_hash(), graph.hash_of_numbers]
    };
    let table = "id,label,split,name\n5,0,train,a\n7,1,test,b\n";
    let first = hashes(two_graphs(table));
    let differences = |files| Vec::from_iter(hashes(files).into_iter().zip(first).map(|(new, old)| new != old));
    assert_eq!(differences(two_graphs("id,label,split,name\n7,1,test,b\n5,0,train,a\n")), [false; 4]);
    assert_eq!(differences(two_graphs(&table.replace("7,1", "7,2"))), [true, false, false, false]);
    assert_eq!(differences(two_graphs(&table.replace(",b", ",c"))), [true, false, false, false]);
    assert_eq!(differences(two_graphs(&table.replace("test", "val"))), [true, false, true, false]);
    assert_eq!(differences(two_graphs(&format!("{table}9,0,test,c\n"))), [true, true, true, false]);
    assert_eq!(differences(two_graphs(table).yaml("graphs: false")), [true, true, true, false]);
}

#[test]
fn the_features_of_graphs_are_converted_as_the_others_are() {
    let files = TestGraph::new().table("graphs", [("id", ints([5])), ("feat", features(1, [1.5]))]);
    let options = GraphOptions { feature_dtype: Some(FeatureDtype::Float16), ..Default::default() };
    let graph = files.file("nodes.csv", "id,graph\n0,5\n").open(&options);
    let column = &graph.whole.as_ref().unwrap().table.columns[0];
    assert_eq!((column.dtype, column.bytes()), (Dtype::Float16, &half::f16::from_f32(1.5).to_le_bytes()[..]));
}
