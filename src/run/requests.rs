//! One rank's requests for batches of its own seeds: which of them get a slot and a worker, and when each is sent.
//!
//! They have slots of their own, since their frames may be of quite another size than the stream's.

use std::collections::VecDeque;
use std::time::Instant;

use super::feed::{SHORTAGE_PATIENCE, Surroundings, window_of};
use super::feed_messages::JobOutcome;
use super::memory::{MemoryPool, Need, SlotOwner};
use super::slots::{SlotId, SlotLease, Slots};
use super::version::RunVersion;
use crate::channel::{ErrorKind, Refusal};

/// The feed's slots have the numbers below this.
pub const FIRST_REQUEST_SLOT: SlotId = 1 << 48;
/// Of one connection, that are not yet answered. Each may hold a descriptor.
const MAX_OPEN_REQUESTS: usize = 64;

pub type RequestId = u64;

/// `J` is all that a worker needs to make a request's batch.
pub enum RequestInput<J> {
    Ask(RequestId, J),
    /// The trainer waits for this one, unless it has been answered.
    Take(RequestId),
    /// The trainer no longer wants these.
    Cancel(Vec<RequestId>),
    Release(Vec<SlotId>),
    JobDone {
        slot: SlotId,
        is_created: bool,
        outcome: JobOutcome,
    },
    Tick,
}

pub enum RequestOutput<J> {
    /// To be answered with [`RequestInput::JobDone`].
    StartJob {
        job: J,
        slot: SlotId,
        slot_bytes: usize,
    },
    Announce {
        slot: SlotId,
        slot_bytes: usize,
    },
    /// `window` is how many requests keep this rank's share of the workers busy.
    Batch {
        id: RequestId,
        job: J,
        slot: SlotId,
        frame_bytes: usize,
        window: u64,
    },
    Failed {
        id: RequestId,
        refusal: Refusal,
    },
    Retire {
        slot: SlotId,
        is_announced: bool,
    },
}

struct OpenRequest<J> {
    id: RequestId,
    job: J,
    /// Its frame's size, once a worker has found that.
    frame_bytes: usize,
    /// None while it is queued.
    lease: Option<SlotLease>,
    is_made: bool,
    is_cancelled: bool,
}

pub struct RequestQueue<J> {
    seat: u32,
    worker_count: usize,
    slots: Slots,
    /// The oldest first.
    open: VecDeque<OpenRequest<J>>,
    awaited: Option<RequestId>,
    /// Since when the awaited one has had no slot.
    short_since: Option<Instant>,
    outputs: VecDeque<RequestOutput<J>>,
}

impl<J: Clone> RequestQueue<J> {
    /// It must be closed. It has no memory until its first request.
    pub fn open(pool: &mut MemoryPool, owner: SlotOwner, seat: u32, worker_count: usize) -> Self {
        Self {
            seat,
            worker_count,
            slots: Slots::open(pool, owner).numbered_from(FIRST_REQUEST_SLOT),
            open: VecDeque::new(),
            awaited: None,
            short_since: None,
            outputs: VecDeque::new(),
        }
    }

    pub fn close(&mut self, pool: &mut MemoryPool) {
        self.slots.close(pool);
    }

    /// An error is the client's breach of the protocol, and ends the connection.
    pub fn handle<V: RunVersion>(
        &mut self,
        input: RequestInput<J>,
        around: &mut Surroundings<'_, V>,
    ) -> Result<(), Refusal> {
        match input {
            RequestInput::Ask(id, job) => self.add(id, job)?,
            RequestInput::Take(id) if self.awaited != Some(id) => {
                self.stop_waiting(around.pool);
                self.awaited = self.position_of(id).map(|_| id);
            }
            RequestInput::Cancel(ids) => self.cancel(&ids, around.pool),
            RequestInput::Release(slots) => self.slots.release_all(around.pool, &slots)?,
            RequestInput::JobDone { slot, is_created, outcome } => self.end_job(slot, is_created, outcome, around),
            RequestInput::Take(_) | RequestInput::Tick => {}
        }
        let window = window_of(self.worker_count, around.run.local_seat_count(around.now));
        self.deliver(window, around);
        self.start_awaited(around);
        self.start_ahead(window as usize, around.pool);
        self.slots.trim(around.pool, window as usize);
        let retire = |lease: SlotLease| RequestOutput::Retire { slot: lease.id, is_announced: lease.is_announced };
        self.outputs.extend(self.slots.retired.drain(..).map(retire));
        around.run.meter.update(self.seat, |rank| rank.request_slots = (self.slots.count(), self.slots.held_bytes()));
        Ok(())
    }

    pub fn next_output(&mut self) -> Option<RequestOutput<J>> {
        self.outputs.pop_front()
    }

    /// What the trainer is waiting for, if it is.
    pub fn waiting_for(&self) -> Option<&'static str> {
        self.awaited.map(|_| if self.short_since.is_some() { "a free slot" } else { "its batch to be made" })
    }

    /// Whether the trainer waits for room. That wait has a deadline.
    pub fn needs_ticks(&self) -> bool {
        self.short_since.is_some()
    }

    /// Whether it has memory that it would give up for others. It then needs a tick now and then, even when idle.
    pub fn has_spare_slots(&self) -> bool {
        self.slots.has_spare()
    }

    fn position_of(&self, id: RequestId) -> Option<usize> {
        self.open.iter().position(|request| request.id == id && !request.is_cancelled)
    }

    fn add(&mut self, id: RequestId, job: J) -> Result<(), Refusal> {
        if self.position_of(id).is_some() {
            return Err(ErrorKind::Protocol.because(format!("request {id} is already under way")));
        }
        // Those that are cancelled only wait for their workers, and the window bounds them.
        if self.open.iter().filter(|request| !request.is_cancelled).count() >= MAX_OPEN_REQUESTS {
            let problem = format!("a loader may have {MAX_OPEN_REQUESTS} requests under way; take some batches first");
            self.outputs.push_back(RequestOutput::Failed { id, refusal: ErrorKind::Limit.because(problem) });
        } else {
            let request = OpenRequest { id, job, frame_bytes: 0, lease: None, is_made: false, is_cancelled: false };
            self.open.push_back(request);
        }
        Ok(())
    }

    fn cancel(&mut self, ids: &[RequestId], pool: &mut MemoryPool) {
        for &id in ids {
            let Some(index) = self.position_of(id) else { continue };
            let request = &mut self.open[index];
            if request.lease.is_some() && !request.is_made {
                request.is_cancelled = true;
            } else {
                self.remove(index, pool);
            }
            if self.awaited == Some(id) {
                self.stop_waiting(pool);
            }
        }
    }

    fn end_job<V: RunVersion>(
        &mut self,
        slot: SlotId,
        is_created: bool,
        outcome: JobOutcome,
        around: &mut Surroundings<'_, V>,
    ) {
        let has_slot = |request: &OpenRequest<J>| request.lease.as_ref().is_some_and(|lease| lease.id == slot);
        let Some(index) = self.open.iter().position(has_slot) else { return };
        let request = &mut self.open[index];
        request.lease.iter_mut().for_each(|lease| lease.is_created = is_created);
        match outcome {
            _ if request.is_cancelled => self.remove(index, around.pool),
            JobOutcome::Frame(frame) => (request.frame_bytes, request.is_made) = (frame.bytes, true),
            JobOutcome::TooLarge(frame_bytes) => {
                request.frame_bytes = frame_bytes;
                self.requeue(index, around.pool);
                self.slots.fit_if_larger(around.pool, frame_bytes, around.now);
            }
            JobOutcome::Failed(refusal) => self.fail(index, refusal, around.pool),
        }
    }

    /// A batch that has been sent cannot be taken back. So none passes an earlier one that may yet need its memory,
    /// unless the trainer waits for it, and none is sent early while loaders are expected back.
    fn deliver<V: RunVersion>(&mut self, window: u64, around: &mut Surroundings<'_, V>) {
        let awaited = self.awaited.and_then(|id| self.position_of(id));
        if let Some(index) = awaited.filter(|&index| self.open[index].is_made) {
            self.stop_waiting(around.pool);
            self.send(index, window, around.pool);
        }
        if around.pool.is_short() {
            return self.requeue_made(around.pool);
        }
        while self.open.front().is_some_and(|request| request.is_made)
            && !(self.slots.are_reserved_lent() && around.pool.expects_returns(around.now))
        {
            self.send(0, window, around.pool);
        }
    }

    fn send(&mut self, index: usize, window: u64, pool: &mut MemoryPool) {
        let Some(OpenRequest { id, job, frame_bytes, lease: Some(lease), .. }) = self.open.remove(index) else {
            return;
        };
        if !lease.is_announced {
            self.outputs.push_back(RequestOutput::Announce { slot: lease.id, slot_bytes: lease.bytes });
        }
        self.outputs.push_back(RequestOutput::Batch { id, job, slot: lease.id, frame_bytes, window });
        self.slots.lend(pool, lease, frame_bytes);
    }

    fn start_awaited<V: RunVersion>(&mut self, around: &mut Surroundings<'_, V>) {
        let awaited = self.awaited.and_then(|id| self.position_of(id));
        let Some(index) = awaited.filter(|&index| self.open[index].lease.is_none()) else { return };
        let mut has_started = self.start(index, Need::Now, around.pool);
        if !has_started {
            self.requeue_made(around.pool);
            has_started = self.start(index, Need::Now, around.pool);
        }
        if has_started {
            self.short_since = None;
            return;
        }
        let is_overdue = around.now - *self.short_since.get_or_insert(around.now) >= SHORTAGE_PATIENCE;
        if is_overdue && self.open.iter().all(|request| request.lease.is_none()) {
            self.fail(index, self.slots.shortage(around.pool), around.pool);
        }
    }

    fn start_ahead(&mut self, window: usize, pool: &mut MemoryPool) {
        // Until the slots have a size, a job only measures its frame. One that is made while others wait is dropped.
        let most = if self.slots.are_sized() { window } else { 1 };
        while !pool.is_short()
            && self.open.iter().filter(|request| request.lease.is_some()).count() < most
            && let Some(index) = self.open.iter().position(|request| request.lease.is_none())
            && self.start(index, Need::Spare { promised_bytes: 0 }, pool)
        {}
    }

    fn start(&mut self, index: usize, need: Need, pool: &mut MemoryPool) -> bool {
        let request = &mut self.open[index];
        request.lease = self.slots.take_for(pool, need, request.frame_bytes);
        if let Some(lease) = &request.lease {
            let job = request.job.clone();
            self.outputs.push_back(RequestOutput::StartJob { job, slot: lease.id, slot_bytes: lease.bytes });
        }
        request.lease.is_some()
    }

    fn requeue(&mut self, index: usize, pool: &mut MemoryPool) {
        let request = &mut self.open[index];
        request.is_made = false;
        request.lease.take().into_iter().for_each(|lease| self.slots.give_back(pool, lease));
    }

    fn requeue_made(&mut self, pool: &mut MemoryPool) {
        for index in 0..self.open.len() {
            if self.open[index].is_made {
                self.requeue(index, pool);
            }
        }
    }

    fn remove(&mut self, index: usize, pool: &mut MemoryPool) {
        self.requeue(index, pool);
        self.open.remove(index);
    }

    fn fail(&mut self, index: usize, refusal: Refusal, pool: &mut MemoryPool) {
        let id = self.open[index].id;
        self.remove(index, pool);
        if self.awaited == Some(id) {
            self.stop_waiting(pool);
        }
        self.outputs.push_back(RequestOutput::Failed { id, refusal });
    }

    fn stop_waiting(&mut self, pool: &mut MemoryPool) {
        self.slots.stop_waiting(pool);
        (self.awaited, self.short_since) = (None, None);
    }
}
