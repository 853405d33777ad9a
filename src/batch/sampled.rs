//! Makes one batch.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::BatchError;
use super::format::{Content, Format, Scope};
use super::gather::Rows;
use super::lists::Lists;
use super::recipe::Recipe;
use super::seeds::Seeds;
use super::values::{ColumnPath, Values};
use crate::config::Task;
use crate::frame::FrameLayout;
use crate::mix::{Checkpoint, StepPlan};
use crate::sample::cpu::Cpu;
use crate::sample::{Budget, OverBudget, Rules, Sampler, Subgraphs};

pub struct Request<'a> {
    pub plan: &'a StepPlan,
    pub state_after: &'a Checkpoint,
    pub rank: u32,
    pub world_size: u32,
    /// Leaves the node columns out.
    pub resident_features: bool,
    /// Sampling gives up as soon as the frame is sure to be larger.
    pub max_frame_bytes: usize,
}

/// A worker's memory, which serves any recipe. Once it is warm, a batch allocates nothing large.
#[derive(Default)]
pub struct Scratch {
    sampler: Sampler,
    pub(super) makings: Makings,
    layout: FrameLayout,
    pub(super) wear: Wear,
}

/// What a frame is written from.
#[derive(Default)]
pub(super) struct Makings {
    pub cpu: Cpu,
    seeds: Seeds,
    pub subgraphs: Subgraphs,
    lists: Lists,
    state: Vec<u8>,
    plan: u64,
}

/// Tells when scratch has long been far larger than its batches need. Sizes are in nodes and edges.
#[derive(Default)]
pub(super) struct Wear {
    pub peak: usize,
    small_since_large: usize,
}

impl Wear {
    fn note(&mut self, size: usize) {
        self.peak = self.peak.max(size);
        self.small_since_large = if size < self.peak / 4 { self.small_since_large + size } else { 0 };
    }

    /// It waits for so much work that growing again, should a large batch follow, costs little beside it.
    fn is_oversized(&self) -> bool {
        self.peak > 1 << 16 && self.small_since_large > 16 * self.peak
    }
}

/// A batch whose size is known, and which only waits for a slot.
pub struct Sampled<'a> {
    arrays: Arrays<'a>,
    layout: &'a FrameLayout,
}

impl Recipe {
    pub fn sample<'a>(&'a self, request: &Request<'a>, scratch: &'a mut Scratch) -> Result<Sampled<'a>, BatchError> {
        // With `level: batch` the step's one source decides the format, even on a rank that got none of its seeds.
        let leader = request.plan.counts.iter().position(|&count| count > 0).unwrap_or(0);
        // Such a rank could not tell whose resident columns it should have, so it gets the empty ones.
        let has_seeds = request.plan.has_seeds_for(request.rank, request.world_size);
        let format = &self.formats[leader][usize::from(request.resident_features && has_seeds)];
        if scratch.wear.is_oversized() {
            *scratch = Scratch::default();
        }
        if self.fill(request, leader, format, scratch).is_err() {
            *scratch = Scratch::default();
            let (file, step) = (self.config.file.clone(), request.plan.step);
            return Err(BatchError::TooLarge { file, step, limit_bytes: request.max_frame_bytes });
        }
        let arrays = Arrays { recipe: self, format, plan: request.plan, leader, makings: &scratch.makings };
        Ok(Sampled { arrays, layout: &scratch.layout })
    }

    /// Refuses seeds that cannot fit, before any memory is spent on them.
    fn check_room_for_seeds(&self, request: &Request<'_>, budget: Budget) -> Result<(), OverBudget> {
        let fewest_seeds = |merged: bool| {
            let counts = self.sources.iter().zip(&request.plan.counts).filter(|(source, _)| source.is_merged == merged);
            counts.map(|(_, count)| (count / u64::from(request.world_size)) as usize).sum::<usize>()
        };
        let (merged, disjoint) = (fewest_seeds(true), fewest_seeds(false));
        match self.config.batch.task {
            Task::Node => budget.edges_beside(merged + disjoint)?,
            Task::Link => {
                // Merged ends may come to few nodes, but every end is in the label index.
                let ends = 2 * (1 + self.config.batch.negatives as usize);
                budget.less_int64s(ends * (merged + disjoint))?.edges_beside(ends * disjoint)?
            }
        };
        Ok(())
    }

    fn fill(
        &self,
        request: &Request<'_>,
        leader: usize,
        format: &Format,
        scratch: &mut Scratch,
    ) -> Result<(), OverBudget> {
        let Scratch { sampler, makings, layout, wear } = scratch;
        let (batch, source, plan) = (&self.config.batch, &self.sources[leader], request.plan);
        let budget = format.budget(request.max_frame_bytes);

        self.check_room_for_seeds(request, budget)?;
        self.mixer().rank_seeds(plan, request.rank, request.world_size, &mut makings.seeds.drawn);
        let topologies = makings.seeds.place(self, plan, &mut makings.subgraphs);

        let rules = Rules {
            hop_count: batch.hop_count(),
            layout: batch.layout,
            kind: batch.sampler,
            replace: batch.replace,
            keeps_edge_numbers: batch.edge_ids || source.edge_columns.iter().any(|columns| !columns.is_empty()),
            keeps_edge_types: format.is_typed,
        };
        sampler.expand(makings.cpu, rules, budget, &topologies, &makings.seeds.exclusions, &mut makings.subgraphs)?;
        wear.note(makings.subgraphs.nodes.len() + makings.subgraphs.senders.len() + makings.seeds.label_index.len());

        makings.lists.list_all(&makings.subgraphs, &makings.seeds.owners);
        if format.is_typed {
            let type_counts = [source.graph.node_types.len(), source.graph.edge_types.len()];
            makings.lists.list_by_type(&makings.subgraphs, &makings.seeds, &topologies, type_counts);
        }
        makings.state.clear();
        serde_json::to_writer(&mut makings.state, request.state_after).expect("a checkpoint is plain JSON values");
        makings.plan = xxh3_64_with_seed(&makings.state, self.digest());

        let arrays = Arrays { recipe: self, format, plan, leader, makings };
        layout.arrange(&format.schema, format.contents.iter().map(|&content| arrays.values(content).extent()));
        if layout.frame_bytes() > request.max_frame_bytes { Err(OverBudget) } else { Ok(()) }
    }
}

impl Sampled<'_> {
    pub fn frame_bytes(&self) -> usize {
        self.layout.frame_bytes()
    }

    /// Each source's seeds in this batch.
    pub fn counts(&self) -> &[i64] {
        &self.arrays.makings.seeds.counts
    }

    /// Writes the frame at the start of `slot`, which is aligned to at least 8 bytes. It writes every byte of the
    /// frame and reads none, since a trainer may have written to the slot.
    pub fn write(&self, slot: &mut [u8]) {
        let Arrays { recipe, format, makings, .. } = self.arrays;
        self.layout.write(&format.schema, slot, |field, out| {
            let values = self.arrays.values(format.contents[field]);
            makings.cpu.run(
                #[inline(always)]
                || values.write(makings.cpu, &recipe.sources, out),
            );
        });
    }
}

/// Says where each of a frame's arrays comes from.
#[derive(Clone, Copy)]
struct Arrays<'a> {
    recipe: &'a Recipe,
    format: &'a Format,
    plan: &'a StepPlan,
    /// A source that the format fits.
    leader: usize,
    makings: &'a Makings,
}

impl<'a> Arrays<'a> {
    fn values(self, content: Content) -> Values<'a> {
        let Makings { seeds, subgraphs, lists, state, plan, .. } = self.makings;
        let node_ids = |scope| if self.format.is_typed { &lists.nodes(scope).ids } else { &subgraphs.nodes };
        let edge_numbers =
            |scope| if scope == Scope::Whole { &subgraphs.edge_numbers } else { &lists.edges(scope).numbers };
        match content {
            Content::Step => Values::copy(std::slice::from_ref(&self.plan.step)),
            Content::Plan => Values::copy(std::slice::from_ref(plan)),
            Content::State => Values::copy(state),
            Content::Weights => Values::copy(&self.plan.weights),
            Content::Counts => Values::copy(&seeds.counts),
            Content::SeedTime => Values::copy(&seeds.times),
            Content::EdgeLabel => {
                let (wanted, rows) = (Rows::Edges(&seeds.edge_numbers), seeds.label_index.len() / 2);
                match self.recipe.sources[self.leader].label {
                    Some(_) => Values::Gather { path: ColumnPath::Label, wanted, sources: &seeds.edge_sources, rows },
                    None => Values::Ones { ones: seeds.drawn.len(), rows },
                }
            }
            Content::EdgeLabelIndex(Scope::Whole) => Values::widen(&seeds.label_index),
            Content::EdgeLabelIndex(Scope::Type(_)) => Values::widen(&lists.typed_label_index),
            Content::NodeCounts(scope) => Values::copy(&lists.nodes(scope).counts),
            Content::NodeIds(scope) => Values::widen(node_ids(scope)),
            Content::NodeSource(scope) => Values::Runs32(&lists.nodes(scope).sources),
            Content::NodeSeed(scope) => Values::Runs64(&lists.nodes(scope).seeds),
            Content::NodeType => Values::Runs32(&lists.node_types),
            Content::NodeColumn(scope, index) => {
                let path = ColumnPath::Node { node_type: scope.type_index(), index };
                Values::gather(path, Rows::Nodes(node_ids(scope)), &lists.nodes(scope).sources)
            }
            Content::EdgeCounts(scope) => Values::copy(&lists.edges(scope).counts),
            Content::EdgeIndex(Scope::Whole) => Values::EdgeIndex(subgraphs),
            Content::EdgeIndex(scope) => {
                Values::WidenBoth([&lists.edges(scope).senders, &lists.edges(scope).receivers])
            }
            Content::EdgeIds(scope) => Values::copy(edge_numbers(scope)),
            Content::EdgeColumn(scope, index) => {
                let path = ColumnPath::Edge { edge_type: scope.type_index(), index };
                Values::gather(path, Rows::Edges(edge_numbers(scope)), &lists.edges(scope).sources)
            }
            Content::Indptr { hop } => {
                let starts = subgraphs.column_starts(&subgraphs.hops[hop]);
                Values::Widen { values: starts, minus: starts[0] }
            }
            Content::TypePerEdge { hop } => Values::copy(&subgraphs.edge_types[subgraphs.hops[hop].edges.clone()]),
            Content::HopEdges { hop, of } => Values::Slice { of, rows: subgraphs.hops[hop].edges.clone() },
            Content::HopColumns { hop, of } => Values::Slice { of, rows: subgraphs.hops[hop].columns.clone() },
            Content::HopRows { hop, of } => Values::Slice { of, rows: 0..subgraphs.level(hop + 1).end },
        }
    }
}
