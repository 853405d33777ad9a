//! Says where each of a frame's arrays comes from, and writes them.

use std::collections::BTreeMap;

use bytemuck::cast_slice;

use super::fields::{ArrayKind, FrameFields, Scope};
use super::gather::RowNumbers;
use super::lists::Lists;
use super::padding::Padding;
use super::run_lengths::RunLengths;
use super::values::Values;
use crate::batch::codes::TextColumns;
use crate::batch::columns::ColumnPath;
use crate::batch::expand::Expanded;
use crate::batch::seeds::BatchSeeds;
use crate::batch::source::Source;
use crate::frame::{Extent, FrameLayout};
use crate::graph::Scales;
use crate::mix::{Categories, Checkpoint};
use crate::sample::cpu::Cpu;

/// What a frame is written from.
#[derive(Clone, Copy)]
pub struct FrameInputs<'a> {
    pub fields: &'a FrameFields,
    pub sources: &'a [Source],
    pub text_columns: &'a TextColumns,
    pub categories: &'a Categories,
    /// The index of a source that the fields fit.
    pub leader: usize,
    pub weights: &'a [f64],
    pub step: &'a u64,
    /// None for a trainer's own seeds, which have no place in the stream.
    pub state_after: Option<&'a Checkpoint>,
    /// Of the recipe.
    pub digest: u64,
    /// That any rank has at any step, or 0 where that is not known.
    pub most_seeds: usize,
    pub seeds: &'a BatchSeeds,
    pub expanded: &'a Expanded,
}

#[derive(Default)]
pub struct Encoder {
    pub cpu: Cpu,
    arrays: SmallArrays,
    layout: FrameLayout,
}

/// The arrays that are worked out before the frame's size is known.
#[derive(Default)]
struct SmallArrays {
    lists: Lists,
    padding: Padding,
    state: Vec<u8>,
    plan: u64,
    /// Seeds for each source.
    counts: Vec<i64>,
    seed_sources: RunLengths,
    /// The user's own values.
    seed_times: Vec<u64>,
    seed_rows: Vec<u64>,
}

/// A frame whose size is known, and which only waits for a slot.
pub struct SizedFrame<'a> {
    encoder: &'a Encoder,
    inputs: FrameInputs<'a>,
}

/// A batch's sizes before padding. Types have their names, but a plain graph's have an empty one.
pub struct BatchCounts {
    pub nodes: BTreeMap<String, usize>,
    pub edges: BTreeMap<String, usize>,
    pub seeds: usize,
}

impl Encoder {
    /// Returns the frame's size in bytes.
    pub fn lay_out(&mut self, inputs: FrameInputs<'_>) -> usize {
        self.arrays.fill(inputs);
        let extents = inputs.fields.kinds.iter().map(|&kind| {
            self.arrays.padding.rows(kind).map_or_else(|| self.arrays.values(inputs, kind).extent(), Extent::Own)
        });
        self.layout.arrange(&inputs.fields.schema, extents);
        self.layout.frame_bytes()
    }

    /// The frame that was last laid out, from those same inputs.
    pub fn frame<'a>(&'a self, inputs: FrameInputs<'a>) -> SizedFrame<'a> {
        SizedFrame { encoder: self, inputs }
    }
}

impl SizedFrame<'_> {
    pub fn frame_bytes(&self) -> usize {
        self.encoder.layout.frame_bytes()
    }

    /// Each source's seeds in this batch.
    pub fn counts(&self) -> &[i64] {
        &self.encoder.arrays.counts
    }

    /// Each source's nodes in this batch if the weights are shares of nodes, and else nothing.
    pub fn weighed_nodes(&self) -> Vec<u64> {
        let mut counts = Vec::new();
        if self.inputs.fields.weighs_nodes {
            counts.resize(self.inputs.sources.len(), 0);
            let runs = self.encoder.arrays.lists.nodes(Scope::Whole).sources.iter();
            runs.for_each(|(source, nodes)| counts[source as usize] += nodes.len() as u64);
        }
        counts
    }

    pub fn real_counts(&self) -> BatchCounts {
        let (lists, graph) = (&self.encoder.arrays.lists, &self.inputs.sources[self.inputs.leader].graph);
        let named = |index, name: &String| match self.inputs.fields.is_typed {
            true => (name.clone(), Scope::Type(index)),
            false => (String::new(), Scope::Whole),
        };
        let nodes = graph.node_types.iter().enumerate().map(|(index, nodes)| named(index, &nodes.name));
        let edges = graph.edge_types.iter().enumerate().map(|(index, edges)| named(index, &edges.name));
        BatchCounts {
            nodes: nodes.map(|(name, scope)| (name, lists.nodes(scope).sources.len())).collect(),
            edges: edges.map(|(name, scope)| (name, lists.edges(scope).sources.len())).collect(),
            seeds: self.inputs.seeds.seeds.len(),
        }
    }

    /// Writes the frame at the start of `slot`, which is aligned to at least 8 bytes. It writes every byte of the
    /// frame and reads none, since a trainer may have written to the slot.
    pub fn write(&self, slot: &mut [u8]) {
        let (Encoder { cpu, arrays, layout }, inputs) = (self.encoder, self.inputs);
        let codes = inputs.text_columns.codes(inputs.categories);
        layout.write(&inputs.fields.schema, slot, |field, out| {
            let kind = inputs.fields.kinds[field];
            let (values, padded_rows) = (arrays.values(inputs, kind), arrays.padding.rows(kind));
            cpu.run(
                #[inline(always)]
                || values.write(*cpu, (inputs.sources, codes.as_deref()), padded_rows, out),
            );
            arrays.padding.write(kind, out);
        });
    }
}

impl SmallArrays {
    fn fill(&mut self, inputs: FrameInputs<'_>) {
        let (FrameInputs { seeds, expanded, .. }, leader) = (inputs, &inputs.sources[inputs.leader]);
        self.lists.list_all(expanded);
        if inputs.fields.is_typed {
            self.lists.list_by_type(expanded, [leader.graph.node_types.len(), leader.graph.edge_types.len()]);
        }
        let spares_source = seeds.seeds.last().map_or(inputs.leader as u32, |seed| seed.source);
        let graphs = inputs.fields.has_whole_graphs.then_some([seeds.seeds.len(), inputs.most_seeds]);
        self.padding.work_out(&self.lists, leader, spares_source, graphs);
        self.state.clear();
        match inputs.state_after {
            Some(state) => state.write_json(&mut self.state),
            None => self.state.extend(b"{}"),
        }
        self.plan = inputs.state_after.map_or(0, |state| state.place_hash(inputs.sources.len(), inputs.digest));

        self.counts.clear();
        self.counts.resize(inputs.sources.len(), 0);
        self.seed_sources.clear();
        for own in seeds.seeds.chunk_by(|left, right| left.source == right.source) {
            self.counts[own[0].source as usize] = own.len() as i64;
            self.seed_sources.push(own[0].source.into(), own.len());
        }
        self.seed_times.clear();
        if let Some(kind) = leader.time_kind {
            let rows = seeds.seeds.iter().cycle().take(seeds.row_count());
            self.seed_times.extend(rows.filter_map(|seed| seed.time).map(|time| kind.value_bits(time)));
        }
        self.seed_rows.clear();
        self.seed_rows.extend(seeds.seeds.iter().map(|seed| seed.row));
    }

    fn values<'a>(&'a self, inputs: FrameInputs<'a>, kind: ArrayKind) -> Values<'a> {
        let Self { lists, state, plan, counts, seed_sources, seed_times, seed_rows, .. } = self;
        let (FrameInputs { weights, seeds, expanded, .. }, leader) = (inputs, &inputs.sources[inputs.leader]);
        let subgraphs = &expanded.subgraphs;
        let node_ids = |scope| if inputs.fields.is_typed { &lists.nodes(scope).ids } else { &subgraphs.nodes };
        let edge_numbers =
            |scope| if scope == Scope::Whole { &subgraphs.edge_numbers } else { &lists.edges(scope).numbers };
        let scales = |scope: Scope, index, part: fn(&Scales) -> &[u8]| {
            let path = ColumnPath::Node { node_type: scope.type_index(), index };
            Values::Scales { path, sources: seed_sources, part }
        };
        match kind {
            ArrayKind::Step => Values::copy(std::slice::from_ref(inputs.step)),
            ArrayKind::Plan => Values::copy(std::slice::from_ref(plan)),
            ArrayKind::State => Values::copy(state),
            ArrayKind::Weights => Values::copy(weights),
            ArrayKind::Counts => Values::copy(counts),
            ArrayKind::SeedTime => Values::copy(seed_times),
            ArrayKind::SeedRows => Values::copy(seed_rows),
            ArrayKind::SeedColumn(index) => {
                Values::gather(ColumnPath::Seed { index }, RowNumbers::Edges(seed_rows), seed_sources)
            }
            ArrayKind::GraphSource => Values::Runs32(seed_sources),
            ArrayKind::Ptr(scope) => Values::Starts { runs: &lists.nodes(scope).seeds, count: seeds.seeds.len() },
            ArrayKind::NodeMask(_) | ArrayKind::EdgeMask(_) | ArrayKind::GraphMask => Values::Mask,
            ArrayKind::EdgeLabel => {
                let (wanted, rows) = (RowNumbers::Edges(seed_rows), seeds.row_count());
                match leader.label {
                    Some(_) => Values::Gather { path: ColumnPath::Label, wanted, sources: seed_sources, rows },
                    None => Values::Ones { ones: seeds.links.len(), rows },
                }
            }
            ArrayKind::EdgeLabelIndex(Scope::Whole) => Values::widen(&expanded.label_index),
            ArrayKind::EdgeLabelIndex(Scope::Type(_)) => Values::widen(&lists.typed_label_index),
            ArrayKind::NodeCounts(scope) => Values::copy(&lists.nodes(scope).counts),
            ArrayKind::NodeIds(scope) => Values::widen(node_ids(scope)),
            ArrayKind::NodeSource(scope) => Values::Runs32(&lists.nodes(scope).sources),
            ArrayKind::NodeSeed(scope) => Values::Runs64(&lists.nodes(scope).seeds),
            ArrayKind::NodeType => Values::Runs32(&lists.node_types),
            ArrayKind::NodeColumn(scope, index) => {
                let path = ColumnPath::Node { node_type: scope.type_index(), index };
                Values::gather(path, RowNumbers::Nodes(node_ids(scope)), &lists.nodes(scope).sources)
            }
            ArrayKind::Scales(scope, index) => scales(scope, index, |it| cast_slice(&it.scales)),
            ArrayKind::Offsets(scope, index) => scales(scope, index, |it| cast_slice(&it.offsets)),
            ArrayKind::HasNan(scope, index) => scales(scope, index, |it| if it.has_nan { &[1] } else { &[0] }),
            ArrayKind::EdgeCounts(scope) => Values::copy(&lists.edges(scope).counts),
            ArrayKind::EdgeIndex(Scope::Whole) => Values::EdgeIndex(subgraphs),
            ArrayKind::EdgeIndex(scope) => {
                Values::WidenBoth([&lists.edges(scope).senders, &lists.edges(scope).receivers])
            }
            ArrayKind::EdgeIds(scope) => Values::copy(edge_numbers(scope)),
            ArrayKind::EdgeColumn(scope, index) => {
                let path = ColumnPath::Edge { edge_type: scope.type_index(), index };
                Values::gather(path, RowNumbers::Edges(edge_numbers(scope)), &lists.edges(scope).sources)
            }
            ArrayKind::Indptr { hop } => {
                let starts = subgraphs.column_starts(&subgraphs.hops[hop]);
                Values::Widen { values: starts, minus: starts[0] }
            }
            ArrayKind::TypePerEdge { hop } => Values::copy(&subgraphs.edge_types[subgraphs.hops[hop].edges.clone()]),
            ArrayKind::HopEdges { hop, of } => Values::Slice { of, rows: subgraphs.hops[hop].edges.clone() },
            ArrayKind::HopColumns { hop, of } => Values::Slice { of, rows: subgraphs.hops[hop].columns.clone() },
            ArrayKind::HopRows { hop, of } => Values::Slice { of, rows: 0..subgraphs.level(hop + 1).end },
        }
    }
}
