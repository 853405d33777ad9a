//! What a graph holds, for people and for scripts.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use super::{Columns, EdgeType, Graph, NodeType, WholeGraphs};
use crate::frame::Dtype;
use crate::storage::Location;
use crate::text::printable;

#[derive(Debug, Serialize)]
pub struct Summary {
    graph: Location,
    nodes: u64,
    /// Reverse types are not counted again.
    edges: u64,
    cache_bytes: u64,
    /// Where the folder holds many small ones.
    #[serde(skip_serializing_if = "Option::is_none")]
    graphs: Option<GraphsSummary>,
    node_types: BTreeMap<String, NodeSummary>,
    edge_types: BTreeMap<String, EdgeSummary>,
}

#[derive(Debug, Serialize)]
struct NodeSummary {
    count: u32,
    id_type: String,
    #[serde(flatten)]
    columns: ColumnsSummary,
}

#[derive(Debug, Serialize)]
struct GraphsSummary {
    #[serde(flatten)]
    table: NodeSummary,
    /// Of all types.
    nodes_per_graph: NodesPerGraph,
}

#[derive(Debug, Serialize)]
struct NodesPerGraph {
    min: u32,
    mean: f64,
    max: u32,
}

#[derive(Debug, Serialize)]
struct EdgeSummary {
    from: String,
    to: String,
    count: u64,
    dropped: u64,
    reverse_of: Option<String>,
    #[serde(flatten)]
    columns: ColumnsSummary,
    in_degree: Degrees,
    out_degree: Degrees,
}

#[derive(Debug, Serialize)]
struct ColumnsSummary {
    columns: BTreeMap<String, ColumnSummary>,
    splits: BTreeMap<String, u64>,
    /// Why a column cannot be gathered, or cannot play its role.
    problems: BTreeMap<String, String>,
}

#[derive(Debug, Serialize)]
struct ColumnSummary {
    dtype: Dtype,
    width: Option<usize>,
}

#[derive(Debug, Default, Serialize)]
struct Degrees {
    min: u64,
    median: u64,
    mean: f64,
    max: u64,
    /// How many nodes have degree 0.
    zero: u64,
}

impl Graph {
    pub fn node_count(&self) -> u64 {
        self.node_types.iter().map(|nodes| u64::from(nodes.count)).sum()
    }

    /// Reverse types are not counted again.
    pub fn edge_count(&self) -> u64 {
        self.edge_types.iter().filter(|edges| edges.reverse_of.is_none()).map(|edges| edges.count).sum()
    }

    /// The edges that `dangling: drop` left out.
    pub fn dropped_count(&self) -> u64 {
        self.edge_types.iter().filter(|edges| edges.reverse_of.is_none()).map(|edges| edges.dropped_count).sum()
    }

    /// Reads all the edges, for their degrees.
    pub fn summary(&self) -> Summary {
        let node_types = self.node_types.iter().map(|nodes| (nodes.name.clone(), NodeSummary::new(nodes)));
        Summary {
            graph: self.location.clone(),
            nodes: self.node_count(),
            edges: self.edge_count(),
            cache_bytes: self.size_bytes,
            graphs: self.whole.as_ref().map(|whole| GraphsSummary::new(whole, self.node_count())),
            node_types: node_types.collect(),
            edge_types: self.edge_types.iter().map(|edges| (edges.name.clone(), self.edge_summary(edges))).collect(),
        }
    }

    fn edge_summary(&self, edges: &EdgeType) -> EdgeSummary {
        let (from, to) = (&self.node_types[edges.from], &self.node_types[edges.to]);
        let mut columns = ColumnsSummary::new(&edges.columns);
        columns.problems.extend(edges.split_link.clone().map(|problem| ("split".to_owned(), problem)));
        let mut out_degrees = vec![0u64; from.count as usize];
        edges.csc.senders().iter().for_each(|&sender| out_degrees[sender as usize] += 1);
        EdgeSummary {
            from: from.name.clone(),
            to: to.name.clone(),
            count: edges.count,
            dropped: edges.dropped_count,
            reverse_of: edges.reverse_of.map(|index| self.edge_types[index].name.clone()),
            columns,
            out_degree: Degrees::new(out_degrees),
            in_degree: Degrees::new((0..to.count).map(|node| edges.csc.in_degree(node)).collect()),
        }
    }
}

impl NodeSummary {
    fn new(nodes: &NodeType) -> Self {
        Self { count: nodes.count, id_type: nodes.id_type.clone(), columns: ColumnsSummary::new(&nodes.columns) }
    }
}

impl GraphsSummary {
    fn new(whole: &WholeGraphs, node_count: u64) -> Self {
        let sizes = || (0..whole.table.count).map(|graph| whole.node_count(graph));
        let nodes_per_graph = NodesPerGraph {
            min: sizes().min().unwrap_or(0),
            mean: node_count as f64 / f64::from(whole.table.count.max(1)),
            max: sizes().max().unwrap_or(0),
        };
        Self { table: NodeSummary::new(&whole.table), nodes_per_graph }
    }
}

impl ColumnsSummary {
    fn new(columns: &Columns) -> Self {
        let usable = columns
            .iter()
            .map(|column| (column.name.clone(), ColumnSummary { dtype: column.dtype, width: column.width }));
        let splits =
            columns.splits.iter().flat_map(|splits| splits.names.iter().cloned().zip(splits.counts.iter().copied()));
        // Text is what a `split` column should hold.
        let unusable = columns.unusable.iter().filter(|(name, _)| name != "split");
        Self {
            columns: usable.collect(),
            splits: splits.collect(),
            problems: unusable.chain(&columns.unfit).cloned().collect(),
        }
    }
}

impl Degrees {
    fn new(mut degrees: Vec<u64>) -> Self {
        let (Some(&min), Some(&max)) = (degrees.iter().min(), degrees.iter().max()) else { return Self::default() };
        let count = degrees.len();
        let mean = degrees.iter().sum::<u64>() as f64 / count as f64;
        let zero = degrees.iter().filter(|&&degree| degree == 0).count() as u64;
        Self { min, median: *degrees.select_nth_unstable((count - 1) / 2).1, mean, max, zero }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = bytesize::ByteSize(self.cache_bytes);
        writeln!(out, "{}: {} nodes, {} edges, {size} compiled", self.graph, self.nodes, self.edges)?;
        if let Some(GraphsSummary { table, nodes_per_graph: NodesPerGraph { min, mean, max } }) = &self.graphs {
            write!(out, "\ngraphs: {} graphs, {} ids\n{}", table.count, table.id_type, table.columns)?;
            writeln!(out, "  nodes each  min {min}, mean {mean:.1}, max {max}")?;
        }
        for (name, nodes) in &self.node_types {
            write!(out, "\nnode type {name}: {} nodes, {} ids\n{}", nodes.count, nodes.id_type, nodes.columns)?;
        }
        for (name, edges) in &self.edge_types {
            write!(out, "\nedge type {name} ({} -> {}): {} edges", edges.from, edges.to, edges.count)?;
            match &edges.reverse_of {
                Some(forward) => writeln!(out, ", the reverse of {forward}")?,
                None if edges.dropped > 0 => {
                    write!(out, ", after dropping {} dangling\n{}", edges.dropped, edges.columns)?
                }
                None => write!(out, "\n{}", edges.columns)?,
            }
            writeln!(out, "  in-degree   {}\n  out-degree  {}", edges.in_degree, edges.out_degree)?;
        }
        Ok(())
    }
}

impl fmt::Display for ColumnsSummary {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, ColumnSummary { dtype, width }) in &self.columns {
            let width = width.map_or(String::new(), |width| format!(" [{width}]"));
            writeln!(out, "  column      {}: {dtype}{width}", name.escape_debug())?;
        }
        for (name, count) in &self.splits {
            writeln!(out, "  split       {}: {count}", name.escape_debug())?;
        }
        self.problems.iter().try_for_each(|(name, problem)| {
            writeln!(out, "  unusable    {}: {}", name.escape_debug(), printable(problem))
        })
    }
}

impl fmt::Display for Degrees {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { min, median, mean, max, zero } = self;
        write!(out, "min {min}, median {median}, mean {mean:.1}, max {max}; {zero} nodes have none")
    }
}
