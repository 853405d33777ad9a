//! What a worker does for one batch.

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::oneshot;

use crate::batch::{BatchSpec, Scratch};
use crate::channel::{ErrorKind, Refusal, Slot};
use crate::daemon::version::{Version, refusal};
use crate::daemon::workers::{WorkerTime, Workers};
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
            (make(version, &spec, scratch, &mut slot).unwrap_or_else(JobOutcome::Failed), slot.memory)
        })
    }
}

fn make(version: &Version, spec: &BatchSpec, scratch: &mut Scratch, slot: &mut JobSlot) -> Result<JobOutcome, Refusal> {
    let started = Instant::now();
    let frame = version.recipe.sample(spec, scratch).map_err(refusal)?;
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
    Ok(JobOutcome::Frame(MadeFrame { bytes, counts: frame.counts().to_vec(), sampling, gathering }))
}

/// What the client is told when its job's receiver fails. The panic itself is in the log.
pub fn panicked() -> Refusal {
    ErrorKind::Internal
        .because("making the batch failed with a panic, which is a bug in graphfeed; see the daemon's log")
}
