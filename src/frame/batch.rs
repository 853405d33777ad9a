//! A frame as a Rust trainer reads it.

use std::collections::HashMap;
use std::fmt;

use arrow_buffer::Buffer;

use super::decode::{self, damaged};
use super::{Array, Description, Dtype, Element, FrameError, header};

/// The columns that every frame has, apart from those of its hops.
const REQUIRED: [(&str, Dtype); 10] = [
    ("step", Dtype::Uint64),
    ("plan", Dtype::Uint64),
    ("state", Dtype::Uint8),
    ("weights", Dtype::Float64),
    ("counts", Dtype::Int64),
    ("num_sampled_nodes", Dtype::Int64),
    ("num_sampled_edges", Dtype::Int64),
    ("node_ids", Dtype::Int64),
    ("node_source", Dtype::Int32),
    ("edge_index", Dtype::Int64),
];

/// One hop's edges as CSC, in the form that DGL's GraphBolt uses.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct SampledSubgraph<'a> {
    /// Column j's sampled in-neighbours are `indices[indptr[j]..indptr[j + 1]]`.
    pub indptr: &'a [i64],
    /// The senders' positions in the batch.
    pub indices: &'a [i64],
    /// Each column's node number in its graph.
    pub reverse_column_node_ids: &'a [i64],
    /// Each row's node number in its graph.
    pub reverse_row_node_ids: Option<&'a [i64]>,
    /// Each edge's number in its graph.
    pub reverse_edge_ids: Option<&'a [i64]>,
    /// Each edge's index in [`Batch::edge_types`].
    pub type_per_edge: Option<&'a [i32]>,
}

/// One rank's share of one step. Its arrays are views of the frame, and a clone shares them.
#[derive(Clone)]
pub struct Batch {
    frame: Buffer,
    description: Description,
    arrays: HashMap<String, Array>,
}

impl Batch {
    /// Reads a copy of the frame at the start of `bytes`.
    pub fn decode(bytes: &[u8]) -> Result<Self, FrameError> {
        let end = header::payload_range(bytes)?.end;
        Self::from_buffer(Buffer::from(&bytes[..end]))
    }

    /// Reads the frame at the start of `buffer` in place.
    pub(crate) fn from_buffer(buffer: Buffer) -> Result<Self, FrameError> {
        let payload = header::payload_range(&buffer)?;
        if !buffer.as_ptr().cast::<u64>().is_aligned() {
            return Err(FrameError::Misaligned);
        }
        let (description, arrays) = decode::payload(&buffer.slice_with_length(payload.start, payload.len()))?;
        let batch = Self { frame: buffer.slice_with_length(0, payload.end), description, arrays };
        batch.check()?;
        Ok(batch)
    }

    /// Checks all that the accessors rely on.
    fn check(&self) -> Result<(), FrameError> {
        for (name, dtype) in REQUIRED {
            if !self.array(name).is_some_and(|array| array.dtype() == dtype && array.width().is_none()) {
                return Err(damaged(format_args!("it has no {dtype} column `{name}`")));
            }
        }
        let (sources, hops) = (self.sources().len(), self.num_sampled_edges().len());
        let lengths = [
            ("step", 1),
            ("plan", 1),
            ("weights", sources),
            ("counts", sources),
            ("num_sampled_nodes", hops + 1),
            ("node_source", self.node_ids().len()),
        ];
        for (name, expected) in lengths {
            let found = self.arrays[name].rows();
            if found != expected {
                return Err(damaged(format_args!("column `{name}` has {found} values instead of {expected}")));
            }
        }
        match (0..hops).find(|&hop| self.hop(hop).is_none()) {
            Some(hop) => Err(damaged(format_args!("the columns of hop {hop} are missing or do not fit together"))),
            None => Ok(()),
        }
    }

    fn values<T: Element>(&self, name: &str) -> Option<&[T]> {
        self.array(name)?.values()
    }

    fn required<T: Element>(&self, name: &str) -> &[T] {
        self.values(name).expect("decoding checked the required columns")
    }

    fn hop(&self, hop: usize) -> Option<SampledSubgraph<'_>> {
        let field = |name| self.values(&format!("hop/{hop}/{name}"));
        let subgraph = SampledSubgraph {
            indptr: field("indptr")?,
            indices: field("indices")?,
            reverse_column_node_ids: field("reverse_column_node_ids")?,
            reverse_row_node_ids: field("reverse_row_node_ids"),
            reverse_edge_ids: field("reverse_edge_ids"),
            type_per_edge: self.values(&format!("hop/{hop}/type_per_edge")),
        };
        (subgraph.indptr.len() == subgraph.reverse_column_node_ids.len() + 1).then_some(subgraph)
    }

    /// The frame's bytes, which [`Batch::decode`] reads back.
    pub fn frame(&self) -> &[u8] {
        &self.frame
    }

    /// Any column, by its name in docs/frame-format.md. `None` means absent, which is not the same as empty.
    pub fn array(&self, name: &str) -> Option<&Array> {
        self.arrays.get(name)
    }

    /// The step, counted from 0.
    pub fn step(&self) -> u64 {
        self.required("step")[0]
    }

    /// A fingerprint of the plan and the position in it, equal on all ranks that agree.
    pub fn plan(&self) -> u64 {
        self.required("plan")[0]
    }

    /// The checkpoint after this step, as JSON.
    pub fn state(&self) -> &[u8] {
        self.required("state")
    }

    /// The sources' names.
    pub fn sources(&self) -> &[String] {
        &self.description.sources
    }

    /// The node types' names.
    pub fn node_types(&self) -> &[String] {
        &self.description.node_types
    }

    /// The edge types, each as from, name and to.
    pub fn edge_types(&self) -> &[[String; 3]] {
        &self.description.edge_types
    }

    /// Each source's normalised weight at this step.
    pub fn weights(&self) -> &[f64] {
        self.required("weights")
    }

    /// Each source's seeds in this batch.
    pub fn counts(&self) -> &[i64] {
        self.required("counts")
    }

    /// How many of the first nodes are seeds or, for link prediction, ends of seed edges. Or the real graphs.
    pub fn num_seeds(&self) -> usize {
        if self.ptr().is_some() { total(self.counts()) } else { self.num_sampled_nodes()[0] as usize }
    }

    /// The seed nodes, then the nodes that each hop added.
    pub fn num_sampled_nodes(&self) -> &[i64] {
        self.required("num_sampled_nodes")
    }

    /// The edges of each hop.
    pub fn num_sampled_edges(&self) -> &[i64] {
        self.required("num_sampled_edges")
    }

    /// Each node's number in its graph.
    pub fn node_ids(&self) -> &[i64] {
        self.required("node_ids")
    }

    /// Each node's index in [`Batch::sources`].
    pub fn node_source(&self) -> &[i32] {
        self.required("node_source")
    }

    /// The source and number of each real node, or with the name `graph` of each real graph. None if there is no such
    /// type, or none was named where there are several.
    pub(crate) fn nodes_of_type(&self, name: Option<&str>) -> Option<impl Iterator<Item = (i32, i64)>> {
        let types = self.node_types();
        let (start, counts) = match types.iter().position(|known| name.map_or(types.len() == 1, |name| name == known)) {
            Some(_) if types.len() == 1 => ("node".to_owned(), "num_sampled_nodes".to_owned()),
            Some(index) => (format!("node_type/{index}/node"), format!("node_type/{index}/num_sampled_nodes")),
            None => (name.filter(|name| *name == "graph")?.to_owned(), "counts".to_owned()),
        };
        let sources = self.values::<i32>(&format!("{start}_source"))?.iter().copied();
        let numbers = self.values::<i64>(&format!("{start}_ids"))?.iter().copied();
        Some(sources.zip(numbers).take(total(self.values(&counts)?)))
    }

    /// The senders' and the receivers' positions in the batch, hop by hop.
    pub fn edge_index(&self) -> [&[i64]; 2] {
        halves(self.required("edge_index"))
    }

    /// The hops, nearest the seeds first.
    pub fn hops(&self) -> Vec<SampledSubgraph<'_>> {
        (0..self.num_sampled_edges().len()).filter_map(|hop| self.hop(hop)).collect()
    }

    /// A gathered node column of a graph with one node type and one edge type.
    pub fn nodes(&self, column: &str) -> Option<&Array> {
        self.array(&format!("nodes/{column}"))
    }

    /// A gathered edge column of a graph with one node type and one edge type.
    pub fn edges(&self, column: &str) -> Option<&Array> {
        self.array(&format!("edges/{column}"))
    }

    /// For link prediction, the positions of the sources and the destinations: positives, then negatives.
    pub fn edge_label_index(&self) -> Option<[&[i64]; 2]> {
        self.values("edge_label_index").map(halves)
    }

    /// For link prediction, the label of each column of [`Batch::edge_label_index`].
    pub fn edge_label(&self) -> Option<&Array> {
        self.array("edge_label")
    }

    /// Each seed's row in its seed table, or with `seed_columns` alone its node's or edge's number.
    pub fn seed_rows(&self) -> Option<&[i64]> {
        self.values("seed_rows")
    }

    /// A gathered column of the seeds' rows.
    pub fn seeds(&self, column: &str) -> Option<&Array> {
        self.array(&format!("seeds/{column}"))
    }

    /// For `task: graph`, each graph's number in its source.
    pub fn graph_ids(&self) -> Option<&[i64]> {
        self.values("graph_ids")
    }

    /// For `task: graph`, the position of each graph's first node, and then the number of nodes.
    pub fn ptr(&self) -> Option<&[i64]> {
        self.values("ptr")
    }

    /// A gathered column of the graphs.
    pub fn graphs(&self, column: &str) -> Option<&Array> {
        self.array(&format!("graphs/{column}"))
    }

    /// For a temporal stream, each seed's time.
    pub fn seed_time(&self) -> Option<&Array> {
        self.array("seed_time")
    }
}

/// A damaged frame may have any counts.
fn total(counts: &[i64]) -> usize {
    counts.iter().fold(0, |total, &count| total.saturating_add(count as usize))
}

fn halves(values: &[i64]) -> [&[i64]; 2] {
    values.split_at(values.len() / 2).into()
}

impl fmt::Debug for Batch {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Batch")
            .field("step", &self.step())
            .field("sources", &self.sources())
            .field("counts", &self.counts())
            .field("num_sampled_nodes", &self.num_sampled_nodes())
            .field("num_sampled_edges", &self.num_sampled_edges())
            .finish_non_exhaustive()
    }
}
