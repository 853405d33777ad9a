//! One rank's prefetch window: starts steps, has workers fill slots, and sends the batches in order.

use std::collections::VecDeque;
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use tokio::sync::oneshot;

use super::job::{self, Frame, Made, Order};
use super::link::Link;
use super::slots::{Lease, MAX_WORKERS_PER_RANK, Slots};
use super::tables::{self, Tables};
use crate::channel::{ErrorKind, Refusal, Reply, Slot};
use crate::daemon::budget::{Account, MAX_SLOTS, Need};
use crate::daemon::events;
use crate::daemon::runs::meter::Waits;
use crate::daemon::runs::{MAX_PREFETCH_STEPS, Work};
use crate::daemon::version::Version;
use crate::mix::Checkpoint;

/// How long a trainer waits for others to make room before it is told that there is none.
const SHORTAGE_PATIENCE: Duration = Duration::from_secs(2);
pub const SHORTAGE_POLL: Duration = Duration::from_millis(20);

/// A batch with a worker.
struct InFlight {
    /// None once the batch is no longer wanted, and only its slot is waited for.
    work: Option<Arc<Work>>,
    lease: Lease,
    outcome: oneshot::Receiver<(Made, Option<Slot>)>,
}

/// A trainer that has asked for a batch that was not ready.
#[derive(Clone, Copy)]
struct Demand {
    since: Instant,
    short_since: Option<Instant>,
    short_for: Duration,
}

pub struct Feed {
    order: Order,
    slots: Slots,
    tables: Tables,
    /// The state at the first step not yet started; None while nothing flows.
    cursor: Option<Checkpoint>,
    /// The steps below this have been asked for.
    asked_below: u64,
    sent_below: u64,
    in_flight: VecDeque<InFlight>,
    /// Steps that were started and must be made again, in order.
    redo: VecDeque<Arc<Work>>,
    /// After a failure, prefetching rests until a batch succeeds.
    failing: bool,
    demand: Option<Demand>,
    /// The version that the client has `info` of.
    described: Option<Arc<Version>>,
}

impl Feed {
    /// Sizes the slots by a trial batch and reserves them, so that a connection that cannot be served never begins.
    pub async fn open(order: Order, version: Arc<Version>, mut state: Checkpoint) -> Result<Self, Refusal> {
        let mut slots = Slots::new(Account::new(order.daemon.budget.clone()));
        let trial = version.recipe.mixer().advance(&mut state).map(|mix| Work { version, mix, state_after: state });
        if let Some(work) = trial {
            match order.submit(Arc::new(work), None, 0).await.map_err(|_| job::panicked())?.0 {
                Made::TooLarge(bytes) | Made::Frame(Frame { bytes, .. }) => slots.fit(bytes),
                Made::Failed(refusal) => return Err(refusal),
            }
        }
        let started = Instant::now();
        while !slots.reserve() {
            if started.elapsed() > SHORTAGE_PATIENCE {
                let slot_bytes = ByteSize(slots.slot_bytes() as u64);
                return Err(no_room(
                    &order,
                    format!("a new trainer needs two slots of {slot_bytes}"),
                    "close a trainer, lower `fanouts` or `global_batch_size`,",
                ));
            }
            tokio::time::sleep(SHORTAGE_POLL).await;
        }
        let (tables, in_flight, redo) = Default::default();
        let (cursor, demand, described) = (None, None, None);
        Ok(Self {
            order,
            slots,
            tables,
            cursor,
            asked_below: 0,
            sent_below: 0,
            in_flight,
            redo,
            failing: false,
            demand,
            described,
        })
    }

    pub fn stop(&mut self) {
        self.recall();
        self.redo.clear();
        self.end_demand();
        (self.cursor, self.described, self.failing) = (None, None, false);
    }

    pub fn start(&mut self, state: Checkpoint) {
        (self.asked_below, self.sent_below) = (state.step(), state.step());
        self.cursor = Some(state);
    }

    pub fn ask(&mut self, step: u64, released: &[u64]) -> Result<(), Refusal> {
        if let Some(slot) = released.iter().find(|&&slot| !self.slots.release(slot)) {
            return Err(
                ErrorKind::Protocol.because(format!("slot {slot} was released, but the client did not have it"))
            );
        }
        if self.cursor.is_none() || step > self.sent_below {
            return Err(
                ErrorKind::Protocol.because(format!("`next` for step {step} is out of turn; send `start` first"))
            );
        }
        self.asked_below = self.asked_below.max(step + 1);
        if step == self.sent_below {
            self.demand.get_or_insert(Demand { since: Instant::now(), short_since: None, short_for: Duration::ZERO });
        }
        Ok(())
    }

    /// What the trainer is waiting for, if it is.
    pub fn waiting_for(&self) -> Option<&'static str> {
        self.demand.map(|demand| if demand.short_since.is_some() { "a free slot" } else { "its batch to be made" })
    }

    pub fn is_short(&self) -> bool {
        self.demand.is_some_and(|demand| demand.short_since.is_some())
    }

    /// Starts all the steps that the window and the slots allow.
    pub async fn fill(&mut self, link: &mut Link) -> io::Result<()> {
        let window_steps = self.window_steps();
        let spare = Need::Spare { promised_bytes: self.missing_ranks().saturating_mul(self.slots.reserved_bytes()) };
        while let Some(cursor) = &mut self.cursor {
            let step = self.redo.front().map_or(cursor.step(), |work| work.mix.step);
            let is_awaited = self.demand.is_some() && step == self.sent_below;
            if !is_awaited && (self.failing || step >= self.asked_below + window_steps) {
                break;
            }
            let is_past_end = self.redo.is_empty() && is_past_end(&self.order, step);
            // Being told of the end takes no slot.
            let lease = if is_past_end { None } else { self.slots.take(if is_awaited { Need::Now } else { spare }) };
            if lease.is_none() && !is_past_end {
                if is_awaited {
                    self.bear_shortage(link).await?;
                }
                break;
            }
            let work = match self.redo.pop_front() {
                Some(work) => Ok(Some(work)),
                None => self.order.run.start_step(self.order.seat, cursor, is_awaited).map(|work| work.map(Arc::new)),
            };
            match (work, lease) {
                (Ok(Some(work)), Some(lease)) => self.submit(work, lease, is_awaited),
                // An edit has just moved the end.
                (Ok(Some(work)), None) => self.redo.push_back(work),
                (outcome, lease) => {
                    lease.into_iter().for_each(|lease| self.slots.give_back(lease));
                    match outcome.err() {
                        _ if !is_awaited => {}
                        Some(refusal) => self.fail(link, refusal).await?,
                        None => {
                            self.end_demand();
                            link.send(&Reply::End { step }).await?;
                        }
                    }
                    break;
                }
            }
        }
        self.slots.trim(window_steps as usize);
        for slot in std::mem::take(&mut self.slots.retired) {
            link.send(&Reply::Retire { slot }).await?;
        }
        self.show_progress();
        Ok(())
    }

    /// Waits for the oldest batch in flight, and for ever if there is none. Loses nothing when cancelled.
    pub async fn finished(&mut self) -> Made {
        let Some(oldest) = self.in_flight.front_mut() else { return std::future::pending().await };
        let (made, slot) = (&mut oldest.outcome).await.unwrap_or_else(|_| (Made::Failed(job::panicked()), None));
        oldest.lease.slot = slot;
        made
    }

    /// Acts on what [`Self::finished`] gave.
    pub async fn deliver(&mut self, link: &mut Link, made: Made) -> io::Result<()> {
        let Some(InFlight { work, lease, .. }) = self.in_flight.pop_front() else { return Ok(()) };
        match (work, made) {
            (Some(work), Made::Frame(frame)) => return self.send_batch(link, &work, lease, &frame).await,
            (Some(work), Made::TooLarge(bytes)) => {
                self.slots.fit(bytes);
                self.redo_from(work);
            }
            (Some(work), Made::Failed(refusal)) => {
                self.redo_from(work);
                self.failing = true;
                // Otherwise it is tried again, and reported, when the trainer gets there.
                if self.demand.is_some() {
                    self.fail(link, refusal).await?;
                }
            }
            (None, _) => {}
        }
        self.slots.give_back(lease);
        Ok(())
    }

    /// Enough to keep this rank's part of the workers busy, with one batch ready and one in hand.
    fn window_steps(&self) -> u64 {
        let threads = self.order.daemon.threads.div_ceil(self.order.run.local_seat_count()) as u64;
        (threads.min(MAX_WORKERS_PER_RANK) + 2).min(MAX_PREFETCH_STEPS - 1)
    }

    /// The run's ranks on this host that have not reserved their slots.
    fn missing_ranks(&self) -> u64 {
        let run = &self.order.run;
        let welcomed = run.state.lock().meter.ranks.values().filter(|rank| rank.is_welcomed).count();
        run.local_seat_count().saturating_sub(welcomed) as u64
    }

    fn submit(&mut self, work: Arc<Work>, mut lease: Lease, is_awaited: bool) {
        if is_awaited && let Some(demand) = &mut self.demand {
            demand.short_for += demand.short_since.take().map_or(Duration::ZERO, |since| since.elapsed());
        }
        let outcome = self.order.submit(work.clone(), lease.slot.take(), lease.bytes);
        self.in_flight.push_back(InFlight { work: Some(work), lease, outcome });
    }

    /// Takes back the steps in flight, so that batches still go out in order and the first gets a slot first.
    fn recall(&mut self) {
        for work in self.in_flight.iter_mut().rev().filter_map(|in_flight| in_flight.work.take()) {
            self.redo.push_front(work);
        }
    }

    fn redo_from(&mut self, work: Arc<Work>) {
        self.recall();
        self.redo.push_front(work);
    }

    async fn bear_shortage(&mut self, link: &mut Link) -> io::Result<()> {
        let Some(demand) = &mut self.demand else { return Ok(()) };
        let short_since = *demand.short_since.get_or_insert_with(Instant::now);
        if short_since.elapsed() < SHORTAGE_PATIENCE || !self.in_flight.is_empty() {
            return Ok(());
        }
        let (kept, slot_bytes) = (self.slots.lent_count(), ByteSize(self.slots.slot_bytes() as u64));
        let need = format!("this trainer keeps {kept} batches and needs another slot of {slot_bytes}");
        let remedy = "drop batches and their arrays, or copy what you keep";
        let refusal = match self.slots.are_too_many() {
            true => ErrorKind::Limit
                .because(format!("{need}, but the daemon is at its limit of {MAX_SLOTS} slots; {remedy}")),
            false => no_room(&self.order, need, &format!("{remedy},")),
        };
        self.fail(link, refusal).await
    }

    async fn fail(&mut self, link: &mut Link, refusal: Refusal) -> io::Result<()> {
        let step = self.sent_below;
        events::batch_failed(&self.order.run.key, self.order.rank, step, &refusal);
        self.end_demand();
        link.send(&Reply::BatchError { step, kind: refusal.kind, message: refusal.message }).await
    }

    async fn send_batch(&mut self, link: &mut Link, work: &Arc<Work>, lease: Lease, frame: &Frame) -> io::Result<()> {
        let step = work.mix.step;
        if !self.described.as_ref().is_some_and(|described| Arc::ptr_eq(described, &work.version)) {
            let mut info = tables::info(&self.order.run.key.stream, &work.version);
            if self.order.resident_features {
                self.tables.send(link, &work.version, &mut info).await?;
            }
            link.send(&Reply::Info { step, info }).await?;
            self.described = Some(work.version.clone());
        }
        let (slot, slot_bytes) = (lease.id, lease.bytes);
        if let Some(descriptor) = self.slots.lend(lease) {
            link.send_with(&Reply::Slot { slot, bytes: slot_bytes }, descriptor.as_fd()).await?;
        }
        link.send(&Reply::Batch { step, slot, bytes: frame.bytes }).await?;
        let waits = self.end_demand().map(|demand| split_wait(demand, frame)).unwrap_or_default();
        (self.sent_below, self.failing) = (step + 1, false);
        self.order.run.state.lock().meter.count_batch(self.order.seat, work, &frame.counts, frame.bytes, waits);
        Ok(())
    }

    fn end_demand(&mut self) -> Option<Demand> {
        self.slots.stop_waiting();
        self.demand.take()
    }

    fn show_progress(&self) {
        self.order.run.state.lock().meter.update(self.order.seat, |rank| {
            rank.step = self.cursor.as_ref().and(self.asked_below.checked_sub(1));
            rank.waiting = self.waiting_for().zip(self.demand.map(|demand| demand.since));
            (rank.slots, rank.slot_bytes) = (self.slots.count(), self.slots.held_bytes());
        });
    }
}

fn is_past_end(order: &Order, step: u64) -> bool {
    order.run.version_at(step).is_ok_and(|version| version.recipe.mixer().end_step().is_some_and(|end| step >= end))
}

/// Time in the workers' queue counts as the work that they are busy with.
fn split_wait(demand: Demand, frame: &Frame) -> Waits {
    let working_seconds = demand.since.elapsed().saturating_sub(demand.short_for).as_secs_f64();
    let sampling =
        working_seconds * frame.sampling.div_duration_f64(frame.sampling + frame.gathering + Duration::from_nanos(1));
    Waits {
        compiling: 0.0,
        sampling,
        gathering: working_seconds - sampling,
        slot_shortage: demand.short_for.as_secs_f64(),
    }
}

fn no_room(order: &Order, need: String, remedy: &str) -> Refusal {
    let usage = order.daemon.budget.usage();
    ErrorKind::Limit.because(format!(
        "{need}, but {} of the daemon's shared-memory limit of {} are in use; {remedy} or raise `shared_memory_limit`",
        ByteSize(usage.charged_bytes),
        ByteSize(usage.limit_bytes)
    ))
}
