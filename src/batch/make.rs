//! Takes one batch through the three steps.

use super::BatchError;
use super::encode::{Encoder, FrameFields, FrameInputs, SizedFrame};
use super::expand::{Expanded, Hops, expand_whole};
use super::recipe::Recipe;
use super::request::RequestTarget;
use super::seeds::{BatchSeeds, MixedSeeds, RequestedSeeds, Turn};
use super::source::Source;
use crate::channel::SeedRequest;
use crate::config::Task;
use crate::mix::{Categories, Checkpoint, StepMix};
use crate::sample::OverLimit;

/// All that a batch depends on, beside its recipe.
pub struct BatchSpec<'a> {
    pub mix: &'a StepMix,
    pub state_after: &'a Checkpoint,
    pub rank: u32,
    pub world_size: u32,
    /// Leaves the node columns out.
    pub resident_features: bool,
    /// Sampling gives up as soon as the frame is sure to be larger.
    pub max_frame_bytes: usize,
}

/// All that a batch of a trainer's own seeds depends on, beside its recipe. The last two are as in [`BatchSpec`].
#[derive(Clone, Copy)]
pub struct RequestSpec<'a> {
    pub request: &'a SeedRequest,
    pub target: &'a RequestTarget<'a>,
    /// The run's, extended by the recipe's own.
    pub categories: &'a Categories,
    /// As many as the request says, wherever they came from.
    pub values: &'a [i64],
    pub rank: u32,
    pub resident_features: bool,
    pub max_frame_bytes: usize,
}

/// What the steps after the first need to know, whichever way the seeds were chosen.
#[derive(Clone, Copy)]
struct FrameHead<'a> {
    fields: &'a FrameFields,
    sources: &'a [Source],
    categories: &'a Categories,
    leader: usize,
    step: &'a u64,
    state_after: Option<&'a Checkpoint>,
    max_frame_bytes: usize,
    /// That any rank has at any step, where that is known.
    most_seeds: usize,
}

/// A worker's memory, which serves any recipe. Once it is warm, a batch allocates nothing large.
#[derive(Default)]
pub struct Scratch {
    mixed: MixedSeeds,
    seeds: BatchSeeds,
    weights: Vec<f64>,
    pub(super) hops: Hops,
    pub(super) expanded: Expanded,
    pub(super) encoder: Encoder,
    usage: ScratchUsage,
}

/// Tells when scratch has long been far larger than its batches need. Sizes are in nodes and edges.
#[derive(Default)]
struct ScratchUsage {
    peak: usize,
    small_since_large: usize,
}

impl ScratchUsage {
    fn note(&mut self, size: usize) {
        self.peak = self.peak.max(size);
        self.small_since_large = if size < self.peak / 4 { self.small_since_large + size } else { 0 };
    }

    /// Shrinks only after 16 times the peak in small batches, so that regrowing is cheap by comparison.
    fn is_oversized(&self) -> bool {
        self.peak > 1 << 16 && self.small_since_large > 16 * self.peak
    }
}

impl Scratch {
    fn shrink_if_oversized(&mut self) {
        if self.usage.is_oversized() {
            *self = Self::default();
        }
    }
}

impl Recipe {
    pub fn sample<'a>(&'a self, spec: &BatchSpec<'a>, scratch: &'a mut Scratch) -> Result<SizedFrame<'a>, BatchError> {
        let BatchSpec { mix, state_after, rank, world_size, max_frame_bytes, .. } = *spec;
        // With `level: batch` the step's one source decides the fields, even on a rank that got none of its seeds.
        let leader = mix.counts.iter().position(|&count| count > 0).unwrap_or(0);
        // Such a rank could not tell whose resident columns it should have, so it gets the empty ones.
        let is_resident = spec.resident_features && mix.has_seeds_for(rank, world_size);
        let (fields, sources) = (&self.fields[leader][usize::from(is_resident)], &self.sources);
        let head = FrameHead {
            fields,
            sources,
            categories: state_after.categories(),
            leader,
            step: &mix.step,
            state_after: Some(state_after),
            most_seeds: self.config.global_batch_size.unwrap_or(0).div_ceil(world_size.into()) as usize,
            max_frame_bytes,
        };
        let too_large = |OverLimit| BatchError::TooLarge {
            file: self.config.file.clone(),
            step: mix.step,
            limit_bytes: max_frame_bytes,
        };
        let fewest_seeds = mix.counts.iter().map(|count| (count / u64::from(world_size)) as usize);
        let negatives = sources[leader].negative_count;
        self.check_room_for_seeds(head, sources.iter().zip(fewest_seeds), negatives).map_err(too_large)?;

        scratch.shrink_if_oversized();
        scratch.weights.clone_from(&mix.weights);
        let turn = Turn { mixer: self.mixer(), mix, rank, world_size };
        let chosen = scratch.mixed.choose(&self.config, sources, turn, &mut scratch.seeds);
        chosen.map_err(|problem| BatchError::Stream { file: self.config.file.clone(), problem })?;
        self.expand_and_lay_out(head, scratch).map_err(too_large)
    }

    pub fn target_of(&self, request: &SeedRequest) -> Result<RequestTarget<'_>, BatchError> {
        self.request_targets.find(&self.config, &self.sources, request).map_err(BatchError::BadSeeds)
    }

    pub fn sample_requested<'a>(
        &'a self,
        spec: &RequestSpec<'a>,
        scratch: &'a mut Scratch,
    ) -> Result<SizedFrame<'a>, BatchError> {
        let RequestSpec { request, target, categories, values, rank, max_frame_bytes, .. } = *spec;
        let &RequestTarget { source: leader, sources, negative_count, .. } = target;
        let (fields, source) =
            (&target.fields[usize::from(spec.resident_features && request.count > 0)], &sources[leader]);
        let head = FrameHead {
            fields,
            sources,
            categories,
            leader,
            step: &request.step,
            state_after: None,
            max_frame_bytes,
            most_seeds: 0,
        };
        let too_large =
            |OverLimit| BatchError::TooManySeeds { seed_count: request.count, limit_bytes: max_frame_bytes };
        let seeds = RequestedSeeds {
            request,
            values,
            rank,
            config: &self.config,
            source,
            source_index: leader as u32,
            negative_count,
        };
        let counts = std::iter::once((source, request.count as usize));
        self.check_room_for_seeds(head, counts, negative_count).map_err(too_large)?;

        scratch.shrink_if_oversized();
        scratch.weights.clear();
        scratch.weights.extend((0..sources.len()).map(|index| f64::from(index == leader)));
        seeds.choose(&mut scratch.seeds).map_err(BatchError::BadSeeds)?;
        self.expand_and_lay_out(head, scratch).map_err(too_large)
    }

    fn expand_and_lay_out<'a>(
        &'a self,
        head: FrameHead<'a>,
        scratch: &'a mut Scratch,
    ) -> Result<SizedFrame<'a>, OverLimit> {
        if self.take_steps(head, scratch).is_err() {
            *scratch = Scratch::default();
            return Err(OverLimit);
        }
        Ok(scratch.encoder.frame(self.frame_inputs(head, &scratch.weights, &scratch.seeds, &scratch.expanded)))
    }

    fn take_steps(&self, head: FrameHead<'_>, scratch: &mut Scratch) -> Result<(), OverLimit> {
        let Scratch { seeds, weights, hops, expanded, encoder, usage, .. } = scratch;
        let (edge_details, limit) = (head.fields.edge_details, head.fields.size_limit(head.max_frame_bytes));
        match self.config.batch.task {
            Task::Graph => expand_whole(head.sources, seeds, (edge_details, limit), expanded)?,
            Task::Node | Task::Link => {
                hops.expand(&self.config.batch, head.sources, seeds, (edge_details, limit), expanded)?;
            }
        }
        usage.note(expanded.subgraphs.nodes.len() + expanded.subgraphs.senders.len() + expanded.label_index.len());
        let frame_bytes = encoder.lay_out(self.frame_inputs(head, weights, seeds, expanded));
        if frame_bytes > head.max_frame_bytes { Err(OverLimit) } else { Ok(()) }
    }

    fn frame_inputs<'a>(
        &'a self,
        FrameHead { fields, sources, categories, leader, step, state_after, most_seeds, .. }: FrameHead<'a>,
        weights: &'a [f64],
        seeds: &'a BatchSeeds,
        expanded: &'a Expanded,
    ) -> FrameInputs<'a> {
        let (text_columns, digest) = (&self.text_columns, self.digest());
        FrameInputs {
            fields,
            sources,
            text_columns,
            categories,
            leader,
            weights,
            step,
            state_after,
            digest,
            most_seeds,
            seeds,
            expanded,
        }
    }

    /// Refuses seeds that cannot fit, before any memory is spent on them.
    fn check_room_for_seeds<'a>(
        &self,
        head: FrameHead<'_>,
        seed_counts: impl Iterator<Item = (&'a Source, usize)>,
        negatives: usize,
    ) -> Result<(), OverLimit> {
        let (limit, mut merged, mut disjoint) = (head.fields.size_limit(head.max_frame_bytes), 0, 0);
        for (source, count) in seed_counts {
            *if source.is_merged { &mut merged } else { &mut disjoint } += count;
        }
        match self.config.batch.task {
            Task::Node | Task::Graph => limit.edges_beside(merged + disjoint)?,
            Task::Link => {
                // Merged ends may come to few nodes, but every end is in the label index.
                let pairs = 1 + negatives;
                let subgraphs = if self.config.batch.negative_kind.is_triplet { 1 + pairs } else { 2 * pairs };
                limit.less_int64s(2 * pairs * (merged + disjoint))?.edges_beside(subgraphs * disjoint)?
            }
        };
        Ok(())
    }
}
