//! Takes one batch through the three steps.

use super::BatchError;
use super::encode::{Encoder, FrameInputs, SizedFrame};
use super::expand::{Expanded, Hops};
use super::recipe::Recipe;
use super::seeds::{BatchSeeds, MixedSeeds, Turn};
use crate::config::Task;
use crate::mix::{Checkpoint, StepMix};
use crate::sample::{OverLimit, SizeLimit};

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

/// A worker's memory, which serves any recipe. Once it is warm, a batch allocates nothing large.
#[derive(Default)]
pub struct Scratch {
    mixed: MixedSeeds,
    seeds: BatchSeeds,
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

enum Failure {
    OverLimit,
    Seeds(String),
}

impl From<OverLimit> for Failure {
    fn from(_: OverLimit) -> Self {
        Self::OverLimit
    }
}

impl Recipe {
    pub fn sample<'a>(&'a self, spec: &BatchSpec<'a>, scratch: &'a mut Scratch) -> Result<SizedFrame<'a>, BatchError> {
        if scratch.usage.is_oversized() {
            *scratch = Scratch::default();
        }
        if let Err(failure) = self.take_steps(spec, scratch) {
            *scratch = Scratch::default();
            let (file, step) = (self.config.file.clone(), spec.mix.step);
            return Err(match failure {
                Failure::OverLimit => BatchError::TooLarge { file, step, limit_bytes: spec.max_frame_bytes },
                Failure::Seeds(problem) => BatchError::Stream { file, problem },
            });
        }
        Ok(scratch.encoder.frame(self.frame_inputs(spec, &scratch.seeds, &scratch.expanded)))
    }

    fn take_steps(&self, spec: &BatchSpec<'_>, scratch: &mut Scratch) -> Result<(), Failure> {
        let Scratch { mixed, seeds, hops, expanded, encoder, usage } = scratch;
        let (config, fields) = (&self.config.batch, self.frame_inputs(spec, seeds, expanded).fields);
        let (edge_details, limit) = (fields.edge_details, fields.size_limit(spec.max_frame_bytes));
        self.check_room_for_seeds(spec, limit)?;

        let turn = Turn { mixer: self.mixer(), mix: spec.mix, rank: spec.rank, world_size: spec.world_size };
        mixed.choose(&self.config, &self.sources, turn, seeds).map_err(Failure::Seeds)?;
        hops.expand(config, &self.sources, seeds, (edge_details, limit), expanded)?;
        usage.note(expanded.subgraphs.nodes.len() + expanded.subgraphs.senders.len() + expanded.label_index.len());
        let frame_bytes = encoder.lay_out(self.frame_inputs(spec, seeds, expanded));
        if frame_bytes > spec.max_frame_bytes { Err(Failure::OverLimit) } else { Ok(()) }
    }

    fn frame_inputs<'a>(
        &'a self,
        spec: &BatchSpec<'a>,
        seeds: &'a BatchSeeds,
        expanded: &'a Expanded,
    ) -> FrameInputs<'a> {
        // With `level: batch` the step's one source decides the fields, even on a rank that got none of its seeds.
        let leader = spec.mix.counts.iter().position(|&count| count > 0).unwrap_or(0);
        // Such a rank could not tell whose resident columns it should have, so it gets the empty ones.
        let is_resident = spec.resident_features && spec.mix.has_seeds_for(spec.rank, spec.world_size);
        FrameInputs {
            fields: &self.fields[leader][usize::from(is_resident)],
            sources: &self.sources,
            text_columns: &self.text_columns,
            leader: &self.sources[leader],
            weights: &spec.mix.weights,
            state_after: spec.state_after,
            digest: self.digest(),
            seeds,
            expanded,
        }
    }

    /// Refuses seeds that cannot fit, before any memory is spent on them.
    fn check_room_for_seeds(&self, spec: &BatchSpec<'_>, limit: SizeLimit) -> Result<(), OverLimit> {
        let fewest_seeds = |merged: bool| {
            let counts = self.sources.iter().zip(&spec.mix.counts).filter(|(source, _)| source.is_merged == merged);
            counts.map(|(_, count)| (count / u64::from(spec.world_size)) as usize).sum::<usize>()
        };
        let (merged, disjoint) = (fewest_seeds(true), fewest_seeds(false));
        match self.config.batch.task {
            Task::Node => limit.edges_beside(merged + disjoint)?,
            Task::Link => {
                // Merged ends may come to few nodes, but every end is in the label index.
                let leader = spec.mix.counts.iter().position(|&count| count > 0).unwrap_or(0);
                let pairs = 1 + self.sources[leader].negative_count;
                let subgraphs = if self.config.batch.negative_kind.is_triplet { 1 + pairs } else { 2 * pairs };
                limit.less_int64s(2 * pairs * (merged + disjoint))?.edges_beside(subgraphs * disjoint)?
            }
        };
        Ok(())
    }
}
