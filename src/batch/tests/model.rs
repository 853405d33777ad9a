//! Random graphs as plain lists, which are also written out as tables.

use fastrand::Rng;

use crate::compile::testing::{TestGraph, features, floats, ints, texts};

#[derive(Clone, Copy, Debug)]
pub struct Edge {
    pub src: i64,
    pub dst: i64,
    pub time: i64,
    pub weight: f64,
    pub is_train: bool,
}

pub struct EdgeType {
    pub name: &'static str,
    pub from: usize,
    pub to: usize,
    /// Whether its table has `time`, `weight`, `split` and `mark`.
    pub has_columns: bool,
    pub edges: Vec<Edge>,
}

/// Node type 0 has `feat` and `time`, and the others only ids. The seeds are of node type 0 or edge type 0.
pub struct Model {
    /// Sets this graph's features apart from those of others.
    pub salt: i64,
    pub node_counts: Vec<i64>,
    pub edge_types: Vec<EdgeType>,
    pub files: TestGraph,
}

const NODE_TYPES: [&str; 2] = ["user", "item"];

impl Model {
    /// Small enough that self loops, parallel edges, isolated nodes and equal times are all common. It has a hub too.
    pub fn random(salt: i64, is_typed: bool) -> Self {
        let random = &mut Rng::with_seed(salt as u64);
        let node_counts =
            if is_typed { vec![random.i64(8..30), random.i64(60..90)] } else { vec![random.i64(10..200)] };
        let mut edge_type = |name, from: usize, to: usize, has_columns: bool, count| {
            let edge = |index: usize| Edge {
                src: random.i64(0..node_counts[from]),
                dst: if index.is_multiple_of(5) { 1 } else { random.i64(1..node_counts[to]) },
                time: random.i64(0..12),
                weight: [0.0, 0.5, 1.0, 1e6][random.usize(..4)],
                is_train: !has_columns || !index.is_multiple_of(4),
            };
            EdgeType { name, from, to, has_columns, edges: (0..count).map(edge).collect() }
        };
        let edge_types = if is_typed {
            let rates = edge_type("rates", 0, 1, true, 200);
            let reversed = rates.edges.iter().map(|edge| Edge { src: edge.dst, dst: edge.src, ..*edge }).collect();
            let rated_by = EdgeType { name: "rated_by", from: 1, to: 0, has_columns: true, edges: reversed };
            let others = [("tags", 0, 1, false, 150), ("follows", 0, 0, false, 40), ("likens", 1, 1, false, 0)];
            let others =
                others.map(|(name, from, to, has_columns, count)| edge_type(name, from, to, has_columns, count));
            [rates, rated_by].into_iter().chain(others).collect()
        } else {
            vec![edge_type("edges", 0, 0, true, 400)]
        };
        let mut model = Self { salt, node_counts, edge_types, files: TestGraph::new() };
        model.files = model.write();
        model
    }

    pub fn is_typed(&self) -> bool {
        self.node_counts.len() > 1
    }

    pub fn feat(&self, node: i64) -> [f32; 3] {
        [self.salt as f32, node as f32, -1.0]
    }

    pub fn node_time(node: i64) -> i64 {
        node % 13
    }

    pub fn mark(&self, edge: i64) -> i64 {
        self.salt * 1_000 + edge
    }

    fn write(&self) -> TestGraph {
        let nodes = 0..self.node_counts[0];
        let mut files = TestGraph::new().wide(self.salt % 2 == 1).table(
            if self.is_typed() { NODE_TYPES[0] } else { "nodes" },
            [
                ("id", ints(nodes.clone())),
                ("feat", features(3, nodes.clone().flat_map(|node| self.feat(node)))),
                ("time", ints(nodes.map(Self::node_time))),
            ],
        );
        let mut yaml = "nodes: [{type: user}, {type: item}]\nedges:\n".to_owned();
        for edge_type in self.edge_types.iter().filter(|edge_type| edge_type.name != "rated_by") {
            let EdgeType { name, from, to, has_columns, edges } = edge_type;
            let columns = [
                ("src", ints(edges.iter().map(|edge| edge.src))),
                ("dst", ints(edges.iter().map(|edge| edge.dst))),
                ("time", ints(edges.iter().map(|edge| edge.time))),
                ("weight", floats(edges.iter().map(|edge| edge.weight))),
                ("split", texts(edges.iter().map(|edge| if edge.is_train { "train" } else { "test" }))),
                ("mark", ints((0..edges.len() as i64).map(|edge| self.mark(edge)))),
            ];
            files = files.table(name, columns.into_iter().take(if *has_columns { 6 } else { 2 }));
            let reverse = if *name == "rates" { ", reverse: rated_by" } else { "" };
            yaml += &format!("  - {{type: {name}, from: {}, to: {}{reverse}}}\n", NODE_TYPES[*from], NODE_TYPES[*to]);
        }
        if self.is_typed() {
            files.table(NODE_TYPES[1], [("id", ints(0..self.node_counts[1]))]).yaml(&yaml)
        } else {
            files
        }
    }
}
