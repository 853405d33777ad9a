//! One rank's prefetch window: starts steps, has workers fill slots, and sends the batches in order.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::edits::{WRITE_PATIENCE, write_overdue};
use super::feed_messages::{FeedInput, FeedOutput, JobOutcome};
use super::machine::Run;
use super::memory::{MemoryPool, Need, SlotOwner};
use super::meter::MadeFrame;
use super::slots::{SlotId, SlotLease, Slots};
use super::timeline::MAX_PREFETCH_STEPS;
use super::trail::{SentStep, Trail};
use super::version::{Remembered, RunVersion, StartedStep, VersionOutline};
use crate::channel::{ErrorKind, Refusal};
use crate::mix::{Call, CallError};
use crate::monitor::Waits;

/// How long a trainer waits for others to make room before it is told that there is none.
pub const SHORTAGE_PATIENCE: Duration = Duration::from_secs(2);
/// A rank needs a slot for each worker that it keeps busy, and a trainer on a GPU page-locks them all. This many
/// workers gather faster than a GPU's link carries, so more slots would only hold memory.
const MAX_WORKERS_PER_RANK: u64 = 16;

/// What a feed shares with others, lent to it for one input.
pub struct Surroundings<'a, V: RunVersion> {
    pub run: &'a mut Run<V>,
    pub pool: &'a mut MemoryPool,
    pub now: Instant,
}

/// A batch with a worker.
struct InFlight<V> {
    /// None once the batch is no longer wanted, and only its slot is waited for.
    step: Option<Arc<StartedStep<V>>>,
    lease: SlotLease,
    /// Kept until the batches before it have been sent.
    outcome: Option<JobOutcome>,
}

/// A trainer that has asked for a batch that was not ready.
#[derive(Clone, Copy)]
struct Demand {
    since: Instant,
    short_since: Option<Instant>,
    short_for: Duration,
}

pub struct Feed<V> {
    seat: u32,
    worker_count: usize,
    slots: Slots,
    /// None while nothing flows.
    trail: Option<Trail<V>>,
    /// How many steps ahead to start. A trainer that has just steered may soon do so again, with the same delay.
    lead_steps: u64,
    /// Whether the trainer has steered since it last asked for a new step.
    has_steered: bool,
    /// Set once the ranks have differed. No more steps are sent.
    dispute: Option<Refusal>,
    /// The steps below this have been asked for.
    asked_below: u64,
    sent_below: u64,
    in_flight: VecDeque<InFlight<V>>,
    /// Steps that were started and must be made again, in order.
    redo: VecDeque<Arc<StartedStep<V>>>,
    /// After a failure, prefetching rests until a batch succeeds.
    is_failing: bool,
    pending_step: Option<u64>,
    demand: Option<Demand>,
    /// The digest of the version that the client has been told of.
    described: Option<u64>,
    outputs: VecDeque<FeedOutput<V>>,
}

impl<V: RunVersion> Feed<V> {
    /// It must be closed.
    pub fn open(pool: &mut MemoryPool, owner: SlotOwner, seat: u32, worker_count: usize) -> Self {
        Self {
            seat,
            worker_count,
            slots: Slots::open(pool, owner),
            trail: None,
            lead_steps: u64::MAX,
            has_steered: false,
            dispute: None,
            asked_below: 0,
            sent_below: 0,
            in_flight: VecDeque::new(),
            redo: VecDeque::new(),
            is_failing: false,
            pending_step: None,
            demand: None,
            described: None,
            outputs: VecDeque::new(),
        }
    }

    /// Reserves slots for frames of about this size, so that a connection that cannot be served never begins. While
    /// that is refused, other feeds make room.
    pub fn reserve(&mut self, pool: &mut MemoryPool, frame_bytes: usize, now: Instant) -> Result<(), Refusal> {
        self.slots.reserve(pool, frame_bytes, now)
    }

    /// Gives all its memory back.
    pub fn close(&mut self, pool: &mut MemoryPool) {
        self.slots.close(pool);
    }

    /// An error is the client's breach of the protocol, and ends the connection.
    pub fn handle(&mut self, input: FeedInput, around: &mut Surroundings<'_, V>) -> Result<(), Refusal> {
        match input {
            FeedInput::Stop => {
                if self.trail.is_some() {
                    around.run.take_back(self.seat, self.sent_below.min(self.asked_below), false);
                }
                self.drop_unsent();
                self.end_demand(around.pool);
                (self.trail, self.described, self.dispute, self.is_failing) = (None, None, None, false);
            }
            FeedInput::Start(outset) => {
                (self.asked_below, self.sent_below) = (outset.state.step(), outset.state.step());
                (self.trail, self.lead_steps) = (Some(Trail::new(outset)), u64::MAX);
            }
            // A request for a step comes with it, and only that starts any.
            FeedInput::Steer(call) => return self.steer(call, around),
            FeedInput::Next { step, released } => self.ask(step, &released, around)?,
            FeedInput::Release(slots) => self.slots.release_all(around.pool, &slots)?,
            FeedInput::JobDone { slot, is_created, outcome } => {
                if let Some(job) = self.in_flight.iter_mut().find(|job| job.lease.id == slot) {
                    (job.lease.is_created, job.outcome) = (is_created, Some(outcome));
                }
            }
            FeedInput::Tick => {}
        }
        self.deliver_in_order(around);
        self.fill(around);
        if let Some(dispute) = self.dispute.as_ref().filter(|_| self.demand.is_some()) {
            self.fail(dispute.clone(), around.pool);
        }
        around.run.meter.update(self.seat, |rank| {
            rank.step = self.trail.as_ref().and(self.asked_below.checked_sub(1));
            rank.sent_below = self.sent_below;
            rank.waiting = self.waiting_for().zip(self.demand.map(|demand| demand.since));
            (rank.slots, rank.slot_bytes) = (self.slots.count(), self.slots.held_bytes());
        });
        Ok(())
    }

    pub fn next_output(&mut self) -> Option<FeedOutput<V>> {
        self.outputs.pop_front()
    }

    /// What the trainer is waiting for, if it is.
    pub fn waiting_for(&self) -> Option<&'static str> {
        self.demand.map(|demand| match demand.short_since {
            _ if self.pending_step == Some(self.sent_below) => "the state folder",
            Some(_) => "a free slot",
            None => "its batch to be made",
        })
    }

    /// Whether the trainer waits for room or for a write. Both waits have deadlines.
    pub fn needs_ticks(&self) -> bool {
        self.demand.is_some_and(|demand| demand.short_since.is_some() || self.pending_step == Some(self.sent_below))
    }

    /// Whether it has memory that it would give up for others. It then needs a tick now and then, even when idle.
    pub fn has_spare_slots(&self) -> bool {
        self.slots.has_spare()
    }

    /// A step that it would start but for a write of the run's. It needs a tick once that step is no longer pending.
    pub fn pending_step(&self) -> Option<u64> {
        self.pending_step
    }

    fn ask(&mut self, step: u64, released: &[SlotId], around: &mut Surroundings<'_, V>) -> Result<(), Refusal> {
        self.slots.release_all(around.pool, released)?;
        if self.trail.is_none() || step > self.sent_below {
            return Err(
                ErrorKind::Protocol.because(format!("`next` for step {step} is out of turn; send `start` first"))
            );
        }
        if step >= self.asked_below {
            self.lead_steps = self.lead_steps.saturating_add((!std::mem::take(&mut self.has_steered)).into());
            self.asked_below = step + 1;
            self.take(step, around);
        }
        if step == self.sent_below {
            self.demand.get_or_insert(Demand { since: around.now, short_since: None, short_for: Duration::ZERO });
        }
        Ok(())
    }

    /// The trainer asks for a new step, which may have been sent already.
    fn take(&mut self, step: u64, around: &mut Surroundings<'_, V>) {
        let Some(trail) = &mut self.trail else { return };
        let lap = trail.lap;
        let Some(SentStep { step, uncounted }) = trail.pass_to(step) else { return };
        if let Some(frame) = uncounted.take() {
            around.run.meter.count_batch(self.seat, step, &frame, Waits::default(), around.now);
        }
        let outcome = around.run.note_taken(lap, step);
        self.outputs.push_back(FeedOutput::Taken(step.clone()));
        if let Err(dispute) = outcome {
            self.stop_for(dispute);
        }
    }

    fn stop_for(&mut self, dispute: Refusal) {
        self.drop_unsent();
        self.dispute = Some(dispute);
    }

    /// Makes the steps from the call's on anew, if any has been started. The client drops those that it was sent.
    fn steer(&mut self, call: Call, around: &mut Surroundings<'_, V>) -> Result<(), Refusal> {
        let step = call.step;
        let trail = self.trail.as_mut().filter(|trail| step >= trail.first_open_step());
        let out_of_turn = || ErrorKind::Protocol.because(format!("`steer` for step {step} is out of turn"));
        let trail = trail.ok_or_else(out_of_turn)?;
        trail.calls.add(call).map_err(call_refusal)?;
        (trail.call_count, around.run.meter.has_been_steered) = (trail.call_count + 1, true);
        if step < self.asked_below.min(self.sent_below) {
            around.run.accord.retract(trail.lap, step);
        }
        self.asked_below = self.asked_below.min(step);
        (self.lead_steps, self.has_steered) = (step - self.asked_below, true);
        if step < trail.cursor.step() {
            if step < self.sent_below {
                (self.sent_below, self.described) = (step, None);
            }
            trail.go_back_to(self.sent_below);
            self.drop_unsent();
            self.end_demand(around.pool);
        }
        Ok(())
    }

    /// Starts all the steps that the window and the slots allow.
    fn fill(&mut self, around: &mut Surroundings<'_, V>) {
        let local_seats = around.run.local_seat_count(around.now);
        let window_steps = window_of(self.worker_count, local_seats);
        let missing_ranks =
            local_seats.saturating_sub(around.run.meter.ranks.values().filter(|rank| rank.is_welcomed).count());
        let spare = Need::Spare { promised_bytes: (missing_ranks as u64).saturating_mul(self.slots.reserved_bytes()) };

        self.pending_step = None;
        while let Some(Trail { cursor, .. }) = self.trail.as_ref().filter(|_| self.dispute.is_none()) {
            let step = self.redo.front().map_or(cursor.step(), |started| started.mix.step);
            let is_awaited = self.demand.is_some() && step == self.sent_below;
            let may_prefetch = !self.is_failing
                && (self.slots.are_sized() || self.in_flight.is_empty())
                && !around.run.is_impasse(step);
            let is_wanted = is_awaited || may_prefetch && step < self.asked_below + window_steps.min(self.lead_steps);
            if !is_wanted || !self.start(step, if is_awaited { Need::Now } else { spare }, around) {
                break;
            }
        }
        self.slots.trim(around.pool, window_steps as usize);
        let retire = |lease: SlotLease| FeedOutput::Retire { slot: lease.id, is_announced: lease.is_announced };
        self.outputs.extend(self.slots.retired.drain(..).map(retire));
    }

    /// Says whether the step has gone to a worker. If it has not and is needed now, the trainer may be told why.
    fn start(&mut self, step: u64, need: Need, around: &mut Surroundings<'_, V>) -> bool {
        let (is_awaited, is_new) = (need == Need::Now, self.redo.is_empty());
        if is_new && around.run.is_pending(step) {
            self.pending_step = Some(step);
            if is_awaited && self.demand.is_some_and(|demand| around.now - demand.since >= WRITE_PATIENCE) {
                self.fail(write_overdue(), around.pool);
            }
            return false;
        }
        // Being told of the end, or of a version that is forgotten, takes no slot.
        let has_step = |version: &Remembered<V>| version.mixer().end_step().is_none_or(|end| step < end);
        let needs_slot = !is_new || around.run.version_at(step).is_ok_and(has_step);
        let lease = if needs_slot { self.slots.take(around.pool, need) } else { None };
        if needs_slot && lease.is_none() {
            if is_awaited {
                self.bear_shortage(around);
            }
            return false;
        }
        let started = match (self.redo.pop_front(), &mut self.trail) {
            (None, Some(Trail { cursor, calls, .. })) => {
                around.run.start_step(self.seat, cursor, calls.at(step), is_awaited).map(|new| new.map(Arc::new))
            }
            (again, _) => Ok(again),
        };
        match (started, lease) {
            (Ok(Some(started)), Some(lease)) => {
                self.submit(started, lease, is_awaited, around.now);
                return true;
            }
            (outcome, lease) => {
                lease.into_iter().for_each(|lease| self.slots.give_back(around.pool, lease));
                match outcome.err() {
                    _ if !is_awaited => {}
                    Some(refusal) => self.fail(refusal, around.pool),
                    None => {
                        self.end_demand(around.pool);
                        self.outputs.push_back(FeedOutput::End { step, call_count: self.call_count() });
                    }
                }
            }
        }
        false
    }

    fn submit(&mut self, step: Arc<StartedStep<V>>, lease: SlotLease, is_awaited: bool, now: Instant) {
        if is_awaited && let Some(demand) = &mut self.demand {
            demand.short_for += demand.short_since.take().map_or(Duration::ZERO, |since| now - since);
        }
        self.outputs.push_back(FeedOutput::StartJob { step: step.clone(), slot: lease.id, slot_bytes: lease.bytes });
        self.in_flight.push_back(InFlight { step: Some(step), lease, outcome: None });
    }

    /// A batch that has been sent cannot be taken back from an idle trainer. So while loaders are expected back, batches
    /// beyond the reserved slots wait here until they are asked for, and are dropped if others need the memory.
    fn deliver_in_order(&mut self, around: &mut Surroundings<'_, V>) {
        while let Some(InFlight { step, outcome: Some(outcome), .. }) = self.in_flight.front() {
            let is_early = step.is_some() && matches!(outcome, JobOutcome::Frame(_)) && self.demand.is_none();
            if is_early && self.slots.are_reserved_lent() && around.pool.expects_returns(around.now) {
                if !around.pool.is_short() {
                    return;
                }
                self.recall();
            }
            if let Some(job) = self.in_flight.pop_front() {
                self.deliver(job, around);
            }
        }
    }

    fn deliver(&mut self, InFlight { step, lease, outcome }: InFlight<V>, around: &mut Surroundings<'_, V>) {
        match step.zip(outcome) {
            Some((step, JobOutcome::Frame(frame))) => {
                let lap = self.trail.as_ref().map(|trail| trail.lap).filter(|_| self.demand.is_some());
                match lap.map_or(Ok(()), |lap| around.run.note_taken(lap, &step)) {
                    Ok(()) => return self.send_batch(step, lease, frame, around),
                    Err(dispute) => self.stop_for(dispute),
                }
            }
            Some((step, JobOutcome::TooLarge(bytes))) => {
                self.slots.fit(around.pool, bytes, around.now);
                self.redo_from(step);
            }
            Some((_, JobOutcome::Failed(refusal))) => {
                let has_way_out = self.take_back(refusal.kind == ErrorKind::Limit, around);
                // Otherwise it is tried again, and reported, when the trainer gets there.
                if self.demand.is_some() && !has_way_out {
                    self.fail(refusal, around.pool);
                }
            }
            None => {}
        }
        self.slots.give_back(around.pool, lease);
    }

    /// Takes back the steps in flight, so that batches still go out in order and the first gets a slot first.
    fn recall(&mut self) {
        for step in self.in_flight.iter_mut().rev().filter_map(|job| job.step.take()) {
            self.redo.push_front(step);
        }
    }

    fn redo_from(&mut self, step: Arc<StartedStep<V>>) {
        self.recall();
        self.redo.push_front(step);
    }

    fn drop_unsent(&mut self) {
        self.recall();
        self.redo.clear();
        self.slots.forget_outlier();
    }

    /// Gives up all steps that were not sent. Says whether the first of them is about to get another version.
    fn take_back(&mut self, is_too_large: bool, around: &mut Surroundings<'_, V>) -> bool {
        self.drop_unsent();
        self.trail.iter_mut().for_each(|trail| trail.go_back_to(self.sent_below));
        self.is_failing = true;
        around.run.take_back(self.seat, self.sent_below, is_too_large)
    }

    fn bear_shortage(&mut self, around: &mut Surroundings<'_, V>) {
        let Some(demand) = &mut self.demand else { return };
        let short_since = *demand.short_since.get_or_insert(around.now);
        if around.now - short_since < SHORTAGE_PATIENCE || !self.in_flight.is_empty() {
            return;
        }
        let refusal = self.slots.shortage(around.pool);
        // A trainer that keeps no more than the batch in use is short only because its frames have grown.
        if self.take_back(!self.slots.are_reserved_lent(), around) {
            self.pending_step = Some(self.sent_below);
        } else {
            self.fail(refusal, around.pool);
        }
    }

    fn fail(&mut self, refusal: Refusal, pool: &mut MemoryPool) {
        self.end_demand(pool);
        self.outputs.push_back(FeedOutput::Failed { step: self.sent_below, refusal, call_count: self.call_count() });
    }

    fn call_count(&self) -> u64 {
        self.trail.as_ref().map_or(0, |trail| trail.call_count)
    }

    fn send_batch(
        &mut self,
        started: Arc<StartedStep<V>>,
        lease: SlotLease,
        frame: MadeFrame,
        around: &mut Surroundings<'_, V>,
    ) {
        let (step, version, call_count) = (started.mix.step, &started.version, self.call_count());
        if self.described.replace(version.digest()) != Some(version.digest()) {
            self.outputs.push_back(FeedOutput::Describe { step, version: version.clone() });
        }
        if !lease.is_announced {
            self.outputs.push_back(FeedOutput::Announce { slot: lease.id, slot_bytes: lease.bytes });
        }
        self.outputs.push_back(FeedOutput::Batch { step, slot: lease.id, frame_bytes: frame.bytes, call_count });
        self.slots.lend(around.pool, lease, frame.bytes);
        let waits = self.end_demand(around.pool).map(|demand| split_wait(demand, &frame, around.now));
        (self.sent_below, self.is_failing) = (step + 1, false);
        around.run.note_sent(self.seat, step);
        self.outputs.extend(waits.map(|_| FeedOutput::Taken(started.clone())));
        let is_counted = waits.is_some() || !(around.run.meter.has_been_steered || started.mix.is_steered);
        if is_counted {
            let waits = waits.unwrap_or_default();
            around.run.meter.count_batch(self.seat, &started, &frame, waits, around.now);
        }
        if let Some(trail) = &mut self.trail {
            trail.note_sent(SentStep { step: started, uncounted: (!is_counted).then_some(frame) });
        }
    }

    fn end_demand(&mut self, pool: &mut MemoryPool) -> Option<Demand> {
        self.slots.stop_waiting(pool);
        self.demand.take()
    }
}

/// Enough batches to keep one rank's part of the workers busy, with one ready and one in hand.
pub(super) fn window_of(worker_count: usize, local_seats: usize) -> u64 {
    let workers = (worker_count.div_ceil(local_seats) as u64).min(MAX_WORKERS_PER_RANK);
    (workers + 2).min(MAX_PREFETCH_STEPS - 1)
}

/// Time in the workers' queue counts as the work that they are busy with.
fn split_wait(demand: Demand, frame: &MadeFrame, now: Instant) -> Waits {
    let working_seconds = (now - demand.since).saturating_sub(demand.short_for).as_secs_f64();
    let sampling =
        working_seconds * frame.sampling.div_duration_f64(frame.sampling + frame.gathering + Duration::from_nanos(1));
    Waits {
        compiling: 0.0,
        sampling,
        gathering: working_seconds - sampling,
        slot_shortage: demand.short_for.as_secs_f64(),
    }
}

pub fn call_refusal(error: CallError) -> Refusal {
    if error == CallError::TooMany { ErrorKind::Limit } else { ErrorKind::Protocol }.because(error)
}
