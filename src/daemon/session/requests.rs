//! One rank's requests for batches of its own seeds, with their queue's outputs carried out.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::Poll;
use std::time::Instant;

use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Interval, sleep};

use super::categories::parse_categories;
use super::feeder::{POLL_INTERVAL, slot_owner, spare_ticks};
use super::info::{self, SentColumns};
use super::job::{self, JobContext, JobReceiver, RequestJob};
use super::link::{Fault, Link};
use super::slot_store::SlotStore;
use crate::channel::{ErrorKind, Refusal, Reply, SealedValues, SeedRequest};
use crate::daemon::runs::{Binder, LiveRun};
use crate::daemon::version::Version;
use crate::mix::Categories;
use crate::run::{
    JobOutcome, MemoryPool, RequestInput, RequestOutput, RequestQueue, RequestVersion, SlotId, Surroundings,
};

type SharedJob = Arc<RequestJob>;

pub struct RequestServer {
    queue: RequestQueue<SharedJob>,
    run: Arc<LiveRun>,
    seat: u32,
    pool: Arc<Mutex<MemoryPool>>,
    context: JobContext,
    slots: SlotStore,
    jobs: Vec<(SlotId, JobReceiver, SharedJob)>,
    has_met_damage: bool,
    /// What the last `sample_info` was of.
    described: (Weak<Version>, Categories),
    /// Those of the client's checkpoint.
    known_categories: Categories,
    /// The digest of the last request's version, and the known ones extended by its own.
    categories: Option<(u64, Categories)>,
    spare_ticks: Interval,
}

impl Drop for RequestServer {
    fn drop(&mut self) {
        self.queue.close(&mut self.pool.lock());
    }
}

impl RequestServer {
    pub fn new(run: Arc<LiveRun>, seat: u32, pool: Arc<Mutex<MemoryPool>>, context: JobContext) -> Self {
        let queue = RequestQueue::open(&mut pool.lock(), slot_owner(&run), seat, context.workers.count);
        Self {
            queue,
            run,
            seat,
            pool,
            context,
            slots: SlotStore::default(),
            jobs: Vec::new(),
            has_met_damage: false,
            described: Default::default(),
            known_categories: Categories::default(),
            categories: None,
            spare_ticks: spare_ticks(),
        }
    }

    /// Queues a request that has just been read from `link`, or refuses it.
    pub async fn admit(&mut self, link: &mut Link, binder: &Binder, mut request: SeedRequest) -> Result<(), Fault> {
        let id = request.id;
        if let Some(known) = request.categories.take() {
            (self.known_categories, self.categories) = (parse_categories(&known)?, None);
        }
        let file = match take_file(link, &request) {
            Ok(file) => file,
            Err(refusal) => return Ok(link.send(&failure(id, refusal)).await?),
        };
        let finding = self.find_version(binder, request.step);
        match link.with_progress(&binder.graphs, &self.run, "the stream's version", finding).await? {
            Ok(version) => {
                let job = RequestJob { categories: self.categories_in(&version), version, request, file };
                Ok(self.handle(RequestInput::Ask(id, Arc::new(job)))?)
            }
            Err(refusal) => Ok(link.send(&failure(id, refusal)).await?),
        }
    }

    /// Text has the codes that the batch of the request's step would give it.
    fn categories_in(&mut self, version: &Version) -> Categories {
        let recipe = &version.recipe;
        self.categories.take_if(|(digest, _)| *digest != recipe.digest());
        let extended = || (recipe.digest(), self.known_categories.extended(&recipe.mixer().categories));
        self.categories.get_or_insert_with(extended).1.clone()
    }

    async fn find_version(&self, binder: &Binder, step: u64) -> Result<Arc<Version>, Refusal> {
        loop {
            match self.run.act(|machine| machine.version_for_request(self.seat, step))? {
                RequestVersion::Pending => self.run.until_settled(step).await?,
                RequestVersion::Saving(ticket) => self.run.until_done(Some(ticket)).await?,
                RequestVersion::Closed(outline) => return binder.open(&self.run, &outline).await,
                RequestVersion::Open(version) => return Ok(version),
            }
        }
    }

    pub fn handle(&mut self, input: RequestInput<SharedJob>) -> Result<(), Refusal> {
        let run = &mut *self.run.machine();
        self.queue.handle(input, &mut Surroundings { run, pool: &mut self.pool.lock(), now: Instant::now() })
    }

    pub fn waiting_for(&self) -> Option<&'static str> {
        self.queue.waiting_for()
    }

    /// Waits for an input that does not come from the client. Loses nothing when cancelled.
    pub async fn next_input(&mut self) -> RequestInput<SharedJob> {
        let Self { queue, slots, jobs, has_met_damage, spare_ticks, .. } = self;
        let has_jobs = !jobs.is_empty();
        let any_job = poll_fn(|context| {
            let mut polls = jobs.iter_mut().map(|(_, receiver, _)| Pin::new(receiver).poll(context)).enumerate();
            let done =
                polls.find_map(|(index, poll)| if let Poll::Ready(done) = poll { Some((index, done)) } else { None });
            done.map_or(Poll::Pending, |(index, done)| Poll::Ready((jobs.remove(index), done)))
        });
        tokio::select! {
            biased;
            ((slot, _, job), done) = any_job, if has_jobs => {
                let (outcome, memory) = done.unwrap_or_else(|_| (JobOutcome::Failed(job::panicked()), None));
                *has_met_damage |= job::has_met_damage(&outcome, &job.version);
                RequestInput::JobDone { slot, is_created: slots.put_back(slot, memory), outcome }
            }
            () = async { sleep(POLL_INTERVAL).await }, if queue.needs_ticks() => RequestInput::Tick,
            _ = spare_ticks.tick(), if queue.has_spare_slots() => RequestInput::Tick,
            else => std::future::pending().await,
        }
    }

    pub async fn carry_out(&mut self, link: &mut Link, sent_columns: &mut SentColumns) -> io::Result<()> {
        while let Some(output) = self.queue.next_output() {
            match output {
                RequestOutput::StartJob { job, slot, slot_bytes } => {
                    let (memory, max_bytes) =
                        (self.slots.take_for_job(slot, slot_bytes), self.pool.lock().max_frame_bytes());
                    self.jobs.push((slot, self.context.submit_request(job.clone(), memory, max_bytes), job));
                }
                RequestOutput::Announce { slot, slot_bytes } => self.slots.announce(link, slot, slot_bytes).await?,
                RequestOutput::Batch { id, job, slot, frame_bytes, window } => {
                    if self.described.0.as_ptr() != Arc::as_ptr(&job.version) || self.described.1 != job.categories {
                        self.describe(link, sent_columns, &job).await?;
                    }
                    link.send(&Reply::Sampled { id, slot, bytes: frame_bytes, window }).await?;
                }
                // The client connects again, and its graphs are then opened anew.
                RequestOutput::Failed { refusal, .. } if self.has_met_damage => return Err(io::Error::other(refusal)),
                RequestOutput::Failed { id, refusal } => link.send(&failure(id, refusal)).await?,
                RequestOutput::Retire { slot, is_announced } => self.slots.retire(link, slot, is_announced).await?,
            }
        }
        Ok(())
    }

    async fn describe(&mut self, link: &mut Link, sent_columns: &mut SentColumns, job: &RequestJob) -> io::Result<()> {
        let RequestJob { version, categories, .. } = job;
        let mut info = info::info(&self.run.key.stream, version);
        if self.context.resident_features {
            sent_columns.send(link, version, &mut info).await?;
        }
        self.described = (Arc::downgrade(version), categories.clone());
        let categories = (!categories.is_empty()).then(|| json!(categories).to_string());
        link.send(&Reply::SampleInfo { info, categories }).await
    }
}

/// The file that has the request's values, unless it has them itself.
fn take_file(link: &mut Link, request: &SeedRequest) -> Result<Option<SealedValues>, Refusal> {
    let Some(values) = &request.values else {
        // It is taken first, or a refusal would leave it for the next request.
        let descriptor = link.take_descriptor()?;
        return SealedValues::check(descriptor, request.value_count()?).map(Some);
    };
    match request.value_count()? {
        count if count == values.len() => Ok(None),
        count => Err(ErrorKind::Protocol.because(format!("this `sample` needs {count} values, not {}", values.len()))),
    }
}

fn failure(id: u64, Refusal { kind, message }: Refusal) -> Reply {
    Reply::SampleError { id, kind, message }
}
