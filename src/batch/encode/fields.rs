//! Which arrays a stream's frames have: the tables of docs/frame-format.md.

use crate::batch::columns::Gathered;
use crate::batch::source::Source;
use crate::config::{Side, StreamConfig, Task};
use crate::frame::Dtype::{Bool, Float32, Float64, Int32, Int64, Uint8, Uint64};
use crate::frame::{Description, Dtype, Field, FrameSchema};
use crate::graph::Column;
use crate::mix::Level;
use crate::sample::{EdgeDetails, SizeLimit};

/// The whole batch, or the share of one node or edge type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    Whole,
    Type(usize),
}

impl Scope {
    /// The type whose columns are gathered here. Only a graph of one type has any for the whole batch.
    pub fn type_index(self) -> usize {
        match self {
            Self::Whole => 0,
            Self::Type(index) => index,
        }
    }
}

/// What an array holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ArrayKind {
    Step,
    Plan,
    State,
    Weights,
    Counts,
    SeedTime,
    SeedRows,
    SeedColumn(usize),
    GraphSource,
    GraphMask,
    /// Where each whole graph's nodes start.
    Ptr(Scope),
    NodeMask(Scope),
    EdgeMask(Scope),
    EdgeLabel,
    EdgeLabelIndex(Scope),
    NodeCounts(Scope),
    NodeIds(Scope),
    NodeSource(Scope),
    NodeSeed(Scope),
    NodeType,
    /// One of the gathered columns, by its index.
    NodeColumn(Scope, usize),
    /// Of one that holds int8 codes, with a row for each source that is in the batch.
    Scales(Scope, usize),
    Offsets(Scope, usize),
    HasNan(Scope, usize),
    EdgeCounts(Scope),
    EdgeIndex(Scope),
    EdgeIds(Scope),
    EdgeColumn(Scope, usize),
    Indptr {
        hop: usize,
    },
    TypePerEdge {
        hop: usize,
    },
    /// A slice of the field with the index `of`.
    HopEdges {
        hop: usize,
        of: usize,
    },
    HopColumns {
        hop: usize,
        of: usize,
    },
    HopRows {
        hop: usize,
        of: usize,
    },
}

pub struct FrameFields {
    pub schema: FrameSchema,
    /// One for each of the schema's fields.
    pub kinds: Vec<ArrayKind>,
    pub is_typed: bool,
    pub has_whole_graphs: bool,
    pub weighs_nodes: bool,
    pub edge_details: EdgeDetails,
    node_bytes: usize,
    edge_bytes: usize,
}

impl FrameFields {
    /// The fields of frames whose sources match `source`.
    pub fn new(config: &StreamConfig, source: &Source, has_node_columns: bool) -> Self {
        // The codes of text belong to a run, so no file has them for a client to keep.
        let is_sent = |column: &Column| has_node_columns || column.texts.is_some();
        let mut fields =
            FieldList { config, source, is_node_column_sent: &is_sent, fields: Vec::new(), kinds: Vec::new() };
        fields.add_all();
        let description = Description {
            sources: config.sources.iter().map(|source| source.name.clone()).collect(),
            layout: config.batch.layout.to_string(),
            task: config.batch.task.to_string(),
            typed: source.is_typed(),
            node_types: source.node_type_names(),
            edge_types: source.edge_type_names(),
            seed_type: source.is_typed().then_some(source.seeds.type_index),
            dst_negatives: Some(if config.batch.negative_kind.side == Side::Dst { source.negative_count } else { 0 })
                .filter(|count| config.batch.task == Task::Link && *count != 1),
        };
        let narrowest = |types: &Gathered, is_sent: &dyn Fn(&Column) -> bool| {
            let row_bytes =
                |columns: &Vec<Column>| columns.iter().filter(|it| is_sent(it)).map(Column::row_bytes).sum();
            types.iter().map(row_bytes).min().unwrap_or(0usize)
        };
        let copies = if source.is_typed() { 2 } else { 1 };
        Self {
            schema: FrameSchema::new(&description, fields.fields),
            kinds: fields.kinds,
            is_typed: source.is_typed(),
            has_whole_graphs: config.batch.task == Task::Graph,
            weighs_nodes: config.level == Level::Node,
            edge_details: EdgeDetails {
                numbers: config.batch.edge_ids || source.edge_columns.iter().any(|columns| !columns.is_empty()),
                types: source.is_typed(),
            },
            // An id, a source and perhaps a seed for a node; two positions and perhaps an id for an edge.
            node_bytes: copies * if has_node_seed(config) { 20 } else { 12 }
                + narrowest(&source.node_columns, &is_sent),
            edge_bytes: copies * if config.batch.edge_ids { 24 } else { 16 }
                + narrowest(&source.edge_columns, &|_| true),
        }
    }

    pub fn size_limit(&self, limit_bytes: usize) -> SizeLimit {
        SizeLimit { limit_bytes, node_bytes: self.node_bytes, edge_bytes: self.edge_bytes }
    }
}

fn has_node_seed(config: &StreamConfig) -> bool {
    config.sources.iter().any(|source| !source.merged)
}

struct FieldList<'a> {
    config: &'a StreamConfig,
    source: &'a Source,
    is_node_column_sent: &'a dyn Fn(&Column) -> bool,
    fields: Vec<Field>,
    kinds: Vec<ArrayKind>,
}

impl FieldList<'_> {
    fn add(&mut self, name: impl Into<String>, dtype: Dtype, kind: ArrayKind) {
        self.fields.push(Field { name: name.into(), dtype, width: None });
        self.kinds.push(kind);
    }

    fn add_column(&mut self, name: String, column: &Column, kind: ArrayKind) {
        self.fields.push(Field { name, dtype: column.served_dtype(), width: column.width });
        self.kinds.push(kind);
    }

    fn add_all(&mut self) {
        let (source, batch) = (self.source, &self.config.batch);
        self.add("step", Uint64, ArrayKind::Step);
        self.add("plan", Uint64, ArrayKind::Plan);
        self.add("state", Uint8, ArrayKind::State);
        self.add("weights", Float64, ArrayKind::Weights);
        self.add("counts", Int64, ArrayKind::Counts);
        if let Some(kind) = source.time_kind {
            self.add("seed_time", kind.dtype(), ArrayKind::SeedTime);
        }
        if let Some(columns) = &source.seed_columns {
            let (rows, folder) =
                if batch.task == Task::Graph { ("graph_ids", "graphs") } else { ("seed_rows", "seeds") };
            self.add(rows, Int64, ArrayKind::SeedRows);
            for (index, column) in columns.iter().enumerate() {
                self.add_column(format!("{folder}/{}", column.name), column, ArrayKind::SeedColumn(index));
            }
        }
        match (batch.task, &source.label) {
            (Task::Node, _) => {}
            (Task::Graph, _) => {
                self.add("graph_source", Int32, ArrayKind::GraphSource);
                batch.pad.iter().for_each(|_| self.add("graph_mask", Bool, ArrayKind::GraphMask));
            }
            (Task::Link, Some(label)) => self.add_column("edge_label".into(), label, ArrayKind::EdgeLabel),
            (Task::Link, None) => self.add("edge_label", Float32, ArrayKind::EdgeLabel),
        }
        self.add_nodes("", Scope::Whole);
        self.add_edges("", Scope::Whole);
        (0..batch.hop_count()).for_each(|hop| self.add_hop(hop));
        if source.is_typed() {
            self.add("node_type", Int32, ArrayKind::NodeType);
            (0..source.node_columns.len()).for_each(|t| self.add_nodes(&format!("node_type/{t}/"), Scope::Type(t)));
            (0..source.edge_columns.len()).for_each(|t| self.add_edges(&format!("edge_type/{t}/"), Scope::Type(t)));
        }
    }

    /// The columns that are gathered in a scope. A typed frame has none for the whole batch.
    fn columns_in<'c>(&self, scope: Scope, gathered: &'c Gathered) -> &'c [Column] {
        if scope == Scope::Whole && self.source.is_typed() { &[] } else { &gathered[scope.type_index()] }
    }

    fn add_nodes(&mut self, prefix: &str, scope: Scope) {
        self.add(format!("{prefix}num_sampled_nodes"), Int64, ArrayKind::NodeCounts(scope));
        self.add(format!("{prefix}node_ids"), Int64, ArrayKind::NodeIds(scope));
        self.add(format!("{prefix}node_source"), Int32, ArrayKind::NodeSource(scope));
        if has_node_seed(self.config) {
            self.add(format!("{prefix}node_seed"), Int64, ArrayKind::NodeSeed(scope));
        }
        if self.config.batch.task == Task::Graph {
            self.add(format!("{prefix}ptr"), Int64, ArrayKind::Ptr(scope));
        }
        if self.config.batch.pad.is_some() {
            self.add(format!("{prefix}node_mask"), Bool, ArrayKind::NodeMask(scope));
        }
        let (columns, is_sent) = (self.columns_in(scope, &self.source.node_columns), self.is_node_column_sent);
        for (index, column) in columns.iter().enumerate().filter(|(_, column)| is_sent(column)) {
            self.add_column(format!("{prefix}nodes/{}", column.name), column, ArrayKind::NodeColumn(scope, index));
        }
        for (index, column) in columns.iter().enumerate().filter(|(_, column)| column.scales.is_some()) {
            let start = format!("{prefix}scales/{}", column.name);
            for (name, kind) in
                [("scale", ArrayKind::Scales(scope, index)), ("offset", ArrayKind::Offsets(scope, index))]
            {
                self.fields.push(Field { name: format!("{start}/{name}"), dtype: Float32, width: column.width });
                self.kinds.push(kind);
            }
            self.add(format!("{start}/has_nan"), Bool, ArrayKind::HasNan(scope, index));
        }
    }

    fn add_edges(&mut self, prefix: &str, scope: Scope) {
        let (source, batch) = (self.source, &self.config.batch);
        self.add(format!("{prefix}num_sampled_edges"), Int64, ArrayKind::EdgeCounts(scope));
        self.add(format!("{prefix}edge_index"), Int64, ArrayKind::EdgeIndex(scope));
        if batch.pad.is_some() {
            self.add(format!("{prefix}edge_mask"), Bool, ArrayKind::EdgeMask(scope));
        }
        if batch.edge_ids {
            self.add(format!("{prefix}edge_ids"), Int64, ArrayKind::EdgeIds(scope));
        }
        if batch.task == Task::Link && [Scope::Whole, Scope::Type(source.seeds.type_index)].contains(&scope) {
            self.add(format!("{prefix}edge_label_index"), Int64, ArrayKind::EdgeLabelIndex(scope));
        }
        for (index, column) in self.columns_in(scope, &source.edge_columns).iter().enumerate() {
            self.add_column(format!("{prefix}edges/{}", column.name), column, ArrayKind::EdgeColumn(scope, index));
        }
    }

    fn add_hop(&mut self, hop: usize) {
        let name = |field| format!("hop/{hop}/{field}");
        let [edge_index, node_ids, edge_ids] = [ArrayKind::EdgeIndex, ArrayKind::NodeIds, ArrayKind::EdgeIds]
            .map(|kind| self.kinds.iter().position(|other| *other == kind(Scope::Whole)));
        self.add(name("indptr"), Int64, ArrayKind::Indptr { hop });
        let slices = [
            ("indices", edge_index.map(|of| ArrayKind::HopEdges { hop, of })),
            ("reverse_column_node_ids", node_ids.map(|of| ArrayKind::HopColumns { hop, of })),
            ("reverse_row_node_ids", node_ids.map(|of| ArrayKind::HopRows { hop, of })),
            ("reverse_edge_ids", edge_ids.map(|of| ArrayKind::HopEdges { hop, of })),
        ];
        for (field, kind) in slices {
            kind.into_iter().for_each(|kind| self.add(name(field), Int64, kind));
        }
        if self.source.is_typed() {
            self.add(name("type_per_edge"), Int32, ArrayKind::TypePerEdge { hop });
        }
    }
}
