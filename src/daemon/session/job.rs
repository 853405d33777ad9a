//! What a worker does for one batch.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::oneshot;

use crate::batch::{BatchError, BatchSpec, RequestSpec, Scratch, SizedFrame};
use crate::channel::{ErrorKind, Refusal, SealedValues, SeedRequest, Slot};
use crate::daemon::version::{Version, refusal};
use crate::daemon::workers::{WorkerTime, Workers};
use crate::graph::{Graph, GraphError, WatchedFile};
use crate::mix::Categories;
use crate::run::{JobOutcome, MadeFrame, StartedStep};

/// What all of one rank's jobs have in common.
pub struct JobContext {
    pub workers: Arc<Workers>,
    pub worker_time: Arc<WorkerTime>,
    pub rank: u32,
    pub world_size: u32,
    pub resident_features: bool,
}

/// A slot of `bytes`. The worker creates it if there is none yet, since that takes as long as several batches.
#[derive(Default)]
pub struct JobSlot {
    pub memory: Option<Slot>,
    pub bytes: usize,
}

/// All that a batch of the trainer's own seeds is made of.
pub struct RequestJob {
    pub version: Arc<Version>,
    pub categories: Categories,
    pub request: SeedRequest,
    /// Unless the request has its values itself.
    pub file: Option<SealedValues>,
}

pub type JobReceiver = oneshot::Receiver<(JobOutcome, Option<Slot>)>;

impl JobContext {
    pub fn submit(
        &self,
        step: Arc<StartedStep<Arc<Version>>>,
        mut slot: JobSlot,
        max_frame_bytes: usize,
    ) -> JobReceiver {
        let Self { rank, world_size, resident_features, .. } = *self;
        self.workers.run(&self.worker_time, move |scratch| {
            let StartedStep { version, mix, state_after } = &*step;
            let spec = BatchSpec { mix, state_after, rank, world_size, resident_features, max_frame_bytes };
            let sources = (0..mix.counts.len()).filter(|&source| mix.counts[source] > 0).collect();
            let outcome = while_sound(version, sources, scratch, |scratch| {
                sample_and_write(|| version.recipe.sample(&spec, scratch), &mut slot)
            });
            (outcome.unwrap_or_else(JobOutcome::Failed), slot.memory)
        })
    }

    pub fn submit_request(&self, job: Arc<RequestJob>, mut slot: JobSlot, max_frame_bytes: usize) -> JobReceiver {
        let Self { rank, resident_features, .. } = *self;
        self.workers.run(&self.worker_time, move |scratch| {
            let RequestJob { version, categories, request, file } = &*job;
            let mut make = || {
                let target = version.recipe.target_of(request).map_err(refusal)?;
                let read = file.as_ref().map(|file| file.read(request.value_count()?)).transpose()?;
                let values = read.as_deref().or(request.values.as_deref()).unwrap_or_default();
                let spec = RequestSpec {
                    request,
                    target: &target,
                    categories,
                    values,
                    rank,
                    resident_features,
                    max_frame_bytes,
                };
                while_sound(version, vec![target.source], scratch, |scratch| {
                    sample_and_write(|| version.recipe.sample_requested(&spec, scratch), &mut slot)
                })
            };
            (make().unwrap_or_else(JobOutcome::Failed), slot.memory)
        })
    }
}

/// Whether a job has failed on a version that must be opened anew.
pub fn has_met_damage(outcome: &JobOutcome, version: &Version) -> bool {
    matches!(outcome, JobOutcome::Failed(_)) && version.recipe.data().iter().any(|open| open.is_damaged())
}

/// Gives a frame only if the graphs of these sources were sound all the while.
fn while_sound(
    version: &Version,
    sources: Vec<usize>,
    scratch: &mut Scratch,
    make: impl FnOnce(&mut Scratch) -> Result<JobOutcome, Refusal>,
) -> Result<JobOutcome, Refusal> {
    let (files, started) = (files_read(version, sources), Instant::now());
    // Only the check afterwards is needed for a right batch. This one spares the sampler numbers that make no sense.
    files.iter().try_for_each(|(graph, file)| file.check_if_due(started).map_err(|damage| damaged(graph, &damage)))?;
    let outcome = catch_unwind(AssertUnwindSafe(|| make(scratch)));
    let checked = files.iter().try_for_each(|(graph, file)| file.check().map_err(|damage| damaged(graph, &damage)));
    checked.inspect_err(|_| *scratch = Scratch::default())?;
    outcome.unwrap_or_else(|panic| resume_unwind(panic))
}

/// Each file with its graph.
fn files_read(version: &Version, mut sources: Vec<usize>) -> Vec<(&Graph, &WatchedFile)> {
    let data = version.recipe.data();
    let addresses =
        |source: &usize| (Arc::as_ptr(&data[*source].graph), data[*source].seed_table.as_ref().map(Arc::as_ptr));
    sources.sort_unstable_by_key(addresses);
    sources.dedup_by_key(|source| addresses(source));
    let files_of = |source| version.recipe.files_read(source).map(move |file| (&*data[source].graph, file));
    sources.into_iter().flat_map(files_of).collect()
}

fn damaged(graph: &Graph, damage: &GraphError) -> Refusal {
    ErrorKind::Stream.because(format!(
        "the cached copy of {} is damaged, so no batch is made of it: {damage}; find what writes to the cache",
        graph.location
    ))
}

fn sample_and_write<'a>(
    sample: impl FnOnce() -> Result<SizedFrame<'a>, BatchError>,
    slot: &mut JobSlot,
) -> Result<JobOutcome, Refusal> {
    let started = Instant::now();
    let frame = sample().map_err(refusal)?;
    let (bytes, sampling) = (frame.frame_bytes(), started.elapsed());
    if bytes > slot.bytes {
        return Ok(JobOutcome::TooLarge(bytes));
    }
    let memory = match &mut slot.memory {
        Some(memory) => memory,
        empty => empty.insert(Slot::create(slot.bytes).map_err(|error| {
            ErrorKind::Limit
                .because(format!("the host refused {} bytes of shared memory for a slot: {error}", slot.bytes))
        })?),
    };
    frame.write(&mut memory.bytes_mut()[..bytes]);
    let gathering = started.elapsed() - sampling;
    let (counts, node_counts) = (frame.counts().to_vec(), frame.weighed_nodes());
    Ok(JobOutcome::Frame(MadeFrame { bytes, counts, node_counts, sampling, gathering }))
}

/// What the client is told when its job's receiver fails. The panic itself is in the log.
pub fn panicked() -> Refusal {
    ErrorKind::Internal
        .because("making the batch failed with a panic, which is a bug in graphfeed; see the daemon's log")
}
