//! One rank's feed, with its outputs carried out: jobs go to the workers, and the rest to the socket.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::time::{Interval, MissedTickBehavior, interval, sleep};

use super::info::{self, SentColumns};
use super::job::{self, JobContext, JobReceiver, JobSlot};
use super::link::Link;
use super::slot_store::SlotStore;
use crate::channel::{Refusal, Reply};
use crate::daemon::runs::LiveRun;
use crate::daemon::version::Version;
use crate::mix::Checkpoint;
use crate::monitor::events;
use crate::run::{
    Feed, FeedInput, FeedOutput, JobOutcome, MadeFrame, MemoryPool, SHORTAGE_PATIENCE, SlotId, SlotOwner, StartedStep,
    Surroundings, VersionOutline,
};

pub const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// How often a feed with spare slots looks whether others need the memory. They wait several times as long.
const SPARE_INTERVAL: Duration = Duration::from_millis(250);

pub struct Feeder {
    feed: Feed<Arc<Version>>,
    run: Arc<LiveRun>,
    seat: u32,
    pool: Arc<Mutex<MemoryPool>>,
    context: JobContext,
    slots: SlotStore,
    /// The oldest first.
    jobs: VecDeque<(SlotId, JobReceiver, Arc<Version>)>,
    has_met_damage: bool,
    /// The first step, the digest and the version of the last `info`.
    described: Option<(u64, u64, Weak<Version>)>,
    spare_ticks: Interval,
}

pub fn slot_owner(run: &LiveRun) -> SlotOwner {
    SlotOwner { run: run.key.clone(), sees_all_runs: [0, rustix::process::geteuid().as_raw()].contains(&run.key.uid) }
}

pub fn spare_ticks() -> Interval {
    let mut ticks = interval(SPARE_INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}

impl Drop for Feeder {
    fn drop(&mut self) {
        self.feed.close(&mut self.pool.lock());
    }
}

impl Feeder {
    pub fn new(run: Arc<LiveRun>, seat: u32, pool: Arc<Mutex<MemoryPool>>, context: JobContext) -> Self {
        let feed = Feed::open(&mut pool.lock(), slot_owner(&run), seat, context.workers.count);
        Self {
            feed,
            run,
            seat,
            pool,
            context,
            slots: SlotStore::default(),
            jobs: VecDeque::new(),
            has_met_damage: false,
            described: None,
            spare_ticks: spare_ticks(),
        }
    }

    /// Sizes the slots by a trial batch, and waits for the memory.
    ///
    /// A loader that `is_returning` has no trial. Its first real batch sizes its slots, since that of step 0 may be
    /// larger than any that it still has, and it must get in even if its batches fail, since an edit may mend that.
    pub async fn reserve(&mut self, version: Arc<Version>, is_returning: bool) -> Result<(), Refusal> {
        if is_returning {
            // A run that has had batches of this daemon has only lost a connection.
            if self.run.machine().meter.totals.batches == 0 {
                self.pool.lock().returned_at = Some(Instant::now());
            }
            return Ok(());
        }
        let mut state = Checkpoint::new(version.recipe.config().seed);
        let Some(mix) = version.recipe.mixer().advance(&mut state) else { return Ok(()) };
        let trial = self.submit(Arc::new(StartedStep { version, mix, state_after: state }), JobSlot::default());
        let frame_bytes = match trial.await.map_err(|_| job::panicked())?.0 {
            JobOutcome::TooLarge(bytes) | JobOutcome::Frame(MadeFrame { bytes, .. }) => bytes,
            JobOutcome::Failed(refusal) => return Err(refusal),
        };
        let started = Instant::now();
        loop {
            let outcome = self.feed.reserve(&mut self.pool.lock(), frame_bytes, Instant::now());
            if outcome.is_ok() || started.elapsed() > SHORTAGE_PATIENCE {
                return outcome;
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    pub fn handle(&mut self, input: FeedInput) -> Result<(), Refusal> {
        self.run.act(|run| {
            self.feed.handle(input, &mut Surroundings { run, pool: &mut self.pool.lock(), now: Instant::now() })
        })
    }

    pub fn waiting_for(&self) -> Option<&'static str> {
        self.feed.waiting_for()
    }

    /// Waits for an input that does not come from the client. Loses nothing when cancelled.
    pub async fn next_input(&mut self) -> FeedInput {
        let Self { feed, run, slots, jobs, has_met_damage, spare_ticks, .. } = self;
        let pending_step = feed.pending_step();
        tokio::select! {
            biased;
            // Batches go out in order, so no later job is worth waking for.
            Some(done) = async { Some((&mut jobs.front_mut()?.1).await) } => {
                let (outcome, memory) = done.unwrap_or_else(|_| (JobOutcome::Failed(job::panicked()), None));
                let Some((slot, _, version)) = jobs.pop_front() else { return FeedInput::Tick };
                *has_met_damage |= job::has_met_damage(&outcome, &version);
                FeedInput::JobDone { slot, is_created: slots.put_back(slot, memory), outcome }
            }
            Some(_) = async { Some(run.until_settled(pending_step?).await) } => FeedInput::Tick,
            () = async { sleep(POLL_INTERVAL).await }, if feed.needs_ticks() => FeedInput::Tick,
            _ = spare_ticks.tick(), if feed.has_spare_slots() => FeedInput::Tick,
            else => std::future::pending().await,
        }
    }

    pub async fn carry_out(&mut self, link: &mut Link, sent_columns: &mut SentColumns) -> io::Result<()> {
        while let Some(output) = self.feed.next_output() {
            match output {
                FeedOutput::StartJob { step, slot, slot_bytes } => {
                    let (memory, version) = (self.slots.take_for_job(slot, slot_bytes), step.version.clone());
                    self.jobs.push_back((slot, self.submit(step, memory), version.clone()));
                    if let Some(step) = self.step_to_describe_again(&version) {
                        self.describe(link, sent_columns, step, &version).await?;
                    }
                }
                FeedOutput::Describe { step, version } => self.describe(link, sent_columns, step, &version).await?,
                FeedOutput::Announce { slot, slot_bytes } => self.slots.announce(link, slot, slot_bytes).await?,
                FeedOutput::Batch { step, slot, frame_bytes, call_count } => {
                    link.send(&Reply::Batch { step, slot, bytes: frame_bytes, calls: call_count }).await?
                }
                FeedOutput::End { step, call_count } => link.send(&Reply::End { step, calls: call_count }).await?,
                FeedOutput::Taken(step) => self.run.chronicle.note_mix(self.seat, &step),
                FeedOutput::Failed { step, refusal, call_count } => {
                    events::batch_failed(&self.run.key.stream, &self.run.key.name, self.context.rank, step, &refusal);
                    if self.has_met_damage {
                        // The client is waiting, so it comes straight back, and its graphs are then opened anew.
                        return Err(io::Error::other(refusal));
                    }
                    let Refusal { kind, message } = refusal;
                    link.send(&Reply::BatchError { step, kind, message, calls: call_count }).await?;
                }
                FeedOutput::Retire { slot, is_announced } => self.slots.retire(link, slot, is_announced).await?,
            }
        }
        Ok(())
    }

    async fn describe(
        &mut self,
        link: &mut Link,
        sent_columns: &mut SentColumns,
        step: u64,
        version: &Arc<Version>,
    ) -> io::Result<()> {
        let mut info = info::info(&self.run.key.stream, version);
        if self.context.resident_features {
            sent_columns.send(link, version, &mut info).await?;
        }
        self.described = Some((step, version.digest(), Arc::downgrade(version)));
        let switch = self.run.machine().switch_id(step);
        link.send(&Reply::Info { step, info, switch }).await
    }

    /// If the described version has been opened anew, a client must leave its resident columns, which may be damaged.
    fn step_to_describe_again(&self, version: &Arc<Version>) -> Option<u64> {
        let (step, digest, described) = self.described.as_ref().filter(|_| self.context.resident_features)?;
        (*digest == version.digest() && described.as_ptr() != Arc::as_ptr(version)).then_some(*step)
    }

    fn submit(&self, step: Arc<StartedStep<Arc<Version>>>, slot: JobSlot) -> JobReceiver {
        let max_frame_bytes = self.pool.lock().max_frame_bytes();
        self.context.submit(step, slot, max_frame_bytes)
    }
}
