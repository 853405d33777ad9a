//! What a worker does for one batch.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use crate::batch::{BatchSpec, Scratch};
use crate::channel::{ErrorKind, Refusal, Slot};
use crate::daemon::Daemon;
use crate::daemon::runs::{Run, Work};
use crate::daemon::version::refusal;

/// Whose batches they are.
#[derive(Clone)]
pub struct Order {
    pub daemon: Arc<Daemon>,
    pub run: Arc<Run>,
    pub rank: u32,
    /// Tells the replicas of a rank apart.
    pub seat: u32,
    pub resident_features: bool,
}

pub enum Made {
    Frame(Frame),
    /// The frame has this many bytes, which is more than the slot.
    TooLarge(usize),
    Failed(Refusal),
}

pub struct Frame {
    pub bytes: usize,
    pub counts: Vec<i64>,
    pub sampling: Duration,
    pub gathering: Duration,
}

impl Order {
    /// Has a worker make the batch, in a slot of `slot_bytes`. The worker creates the slot if there is none yet, since
    /// that takes as long as several batches.
    pub fn submit(
        &self,
        work: Arc<Work>,
        mut slot: Option<Slot>,
        slot_bytes: usize,
    ) -> oneshot::Receiver<(Made, Option<Slot>)> {
        let (rank, world_size, resident_features) = (self.rank, self.run.shape.world_size, self.resident_features);
        let max_frame_bytes = self.daemon.budget.max_frame_bytes();
        self.daemon.workers.run(&self.run.share, move |scratch| {
            let (mix, state_after) = (&work.mix, &work.state_after);
            let spec = BatchSpec { mix, state_after, rank, world_size, resident_features, max_frame_bytes };
            let made = make(&work, &spec, scratch, &mut slot, slot_bytes);
            (made.unwrap_or_else(Made::Failed), slot)
        })
    }
}

fn make(
    work: &Work,
    spec: &BatchSpec,
    scratch: &mut Scratch,
    slot: &mut Option<Slot>,
    slot_bytes: usize,
) -> Result<Made, Refusal> {
    let started = Instant::now();
    let sampled = work.version.recipe.sample(spec, scratch).map_err(refusal)?;
    let (bytes, sampling) = (sampled.frame_bytes(), started.elapsed());
    if bytes > slot_bytes {
        return Ok(Made::TooLarge(bytes));
    }
    let slot = match slot {
        Some(slot) => slot,
        None => slot.insert(Slot::create(slot_bytes).map_err(|error| {
            ErrorKind::Limit
                .because(format!("the host refused {slot_bytes} bytes of shared memory for a slot: {error}"))
        })?),
    };
    sampled.write(&mut slot.bytes_mut()[..bytes]);
    let gathering = started.elapsed() - sampling;
    Ok(Made::Frame(Frame { bytes, counts: sampled.counts().to_vec(), sampling, gathering }))
}

/// What the client is told when its job's receiver fails. The panic itself is in the log.
pub fn panicked() -> Refusal {
    ErrorKind::Internal
        .because("making the batch failed with a panic, which is a bug in graphfeed; see the daemon's log")
}
