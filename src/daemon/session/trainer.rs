//! The conversation with one rank.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{MissedTickBehavior, interval, timeout};

use super::categories::{find_categories, parse_categories};
use super::feeder::Feeder;
use super::ids::{find_graph, find_node_type};
use super::info::{SentColumns, info, send_ids};
use super::job::JobContext;
use super::link::{Fault, HEARTBEAT, Link, Peer};
use super::place::{PlaceFinder, REPLAY};
use super::requests::RequestServer;
use crate::channel::{ErrorKind, Hello, Lap, PROTOCOL_VERSION, Refusal, Reply, Request};
use crate::daemon::graphs::Graphs;
use crate::daemon::runs::{Binder, LiveRun, Membership, RunOrigin, RunRegistry, WarningReader};
use crate::daemon::version::Version;
use crate::daemon::workers::Workers;
use crate::mix::{Calls, MAX_STEPS};
use crate::monitor::events;
use crate::run::{
    FIRST_REQUEST_SLOT, FeedInput, MemoryPool, Outset, RequestInput, Run, RunKey, RunVersion, SlotId, call_refusal,
    place,
};

/// What serving a trainer takes.
pub struct TrainerServices {
    pub runs: Arc<RunRegistry>,
    pub binder: Binder,
    pub workers: Arc<Workers>,
    pub pool: Arc<Mutex<MemoryPool>>,
}

struct Trainer<'a> {
    link: &'a mut Link,
    graphs: &'a Graphs,
    place_finder: PlaceFinder,
    feeder: Feeder,
    requests: RequestServer,
    sent_columns: SentColumns,
    warnings: WarningReader,
    /// For the next `start`.
    recalled: Calls,
}

/// Where a `start` wants to go on.
enum Target {
    Checkpoint { state: Value, strict: bool },
    Step { step: u64, seed: Option<u64>, origin: Option<Value>, categories: Option<String> },
}

impl TrainerServices {
    pub(super) async fn serve(&self, link: &mut Link, hello: &Hello, peer: Peer) -> Result<(), Fault> {
        let arrived = Instant::now();
        let mut membership = self.runs.join(hello, peer.uid, peer.pid).await?;
        let (run, seat) = (membership.run.clone(), membership.seat);
        let opening = self.open(&membership, hello, arrived);
        let opened = link.with_progress(&self.binder.graphs, &run, "the stream's graphs", opening).await?;
        membership.closed = opened.is_err() && !hello.resume;
        let (feeder, version) = opened?;
        let (info, welcomed) = (info(&hello.stream, &version), version.outline());
        drop(version);
        // Before the welcome, so that they show where the loader is made.
        let mut warnings = run.warnings.reader();
        while let Some(message) = warnings.try_next() {
            link.send(&Reply::Warning { message }).await?;
        }
        let state = json!(place::first_state(&welcomed, welcomed.config.seed));
        let switch = run.machine().switch_id(0);
        link.send(&Reply::Welcome { protocol: PROTOCOL_VERSION, info, state, switch }).await?;
        events::trainer_joined(hello, peer.uid, peer.pid);

        let requests = RequestServer::new(run.clone(), seat, self.pool.clone(), self.job_context(&run, hello));
        let place_finder =
            PlaceFinder { workers: self.workers.clone(), binder: self.binder.clone(), run, seat, welcomed };
        let (graphs, sent_columns, recalled) = (&self.binder.graphs, SentColumns::default(), Calls::default());
        let trainer = Trainer { link, graphs, place_finder, feeder, requests, sent_columns, warnings, recalled };
        let mut outcome = trainer.converse().await;
        if matches!(outcome, Err(Fault::Gone)) && read_last_requests(link, &membership).await {
            outcome = Ok(());
        }
        membership.closed = outcome.is_ok();
        let reason = match &outcome {
            Ok(()) => "it closed",
            Err(Fault::Gone) => "its connection was lost",
            Err(Fault::Refused(_)) => "it broke the protocol",
        };
        events::trainer_left(&hello.stream, &hello.run, hello.rank, reason);
        outcome
    }

    async fn open(
        &self,
        member: &Membership,
        hello: &Hello,
        arrived: Instant,
    ) -> Result<(Feeder, Arc<Version>), Refusal> {
        let Membership { run, seat, .. } = member;
        run.gathers_node_columns.fetch_or(!hello.resident_features, Relaxed);
        self.binder.prepare(run, self.origin_of(run, hello).await?).await?;
        // A rank that joins late begins where the others began.
        let outline = {
            let (machine, step) = (run.machine(), if hello.resume { hello.step } else { 0 });
            machine.check_return(hello)?;
            machine.version_at(step).or_else(|_| machine.version_at(MAX_STEPS))?.outline.clone()
        };
        let version = self.binder.open(run, &outline).await?;
        let waited = arrived.elapsed();
        let mut feeder = Feeder::new(run.clone(), *seat, self.pool.clone(), self.job_context(run, hello));
        feeder.reserve(version.clone(), hello.resume).await?;
        run.machine().welcome(*seat, waited, Instant::now());
        run.chronicle.note_welcome(&run.machine(), *seat, hello);
        Ok((feeder, version))
    }

    /// Requests are charged to the run as its steps are, so they get no more of the workers than another run.
    fn job_context(&self, run: &LiveRun, hello: &Hello) -> JobContext {
        JobContext {
            workers: self.workers.clone(),
            worker_time: run.worker_time.clone(),
            rank: hello.rank,
            world_size: hello.world_size,
            resident_features: hello.resident_features,
        }
    }

    async fn origin_of(&self, run: &LiveRun, hello: &Hello) -> Result<RunOrigin, Refusal> {
        if hello.resume {
            return Ok(RunOrigin {
                inherited: None,
                first_step: hello.switch.as_ref().map_or(0, |switch| switch.step),
            });
        }
        let Some(parent) = hello.parent.as_ref().filter(|_| run.machine().newest().is_none()) else {
            return Ok(RunOrigin::default());
        };
        let parents_run = self.runs.get(&RunKey { name: parent.run.clone(), ..run.key.clone() }).ok_or_else(|| {
            ErrorKind::Run.because(format!(
                "run `{}`, from which this loader is derived, has ended; keep its loader open for as long as this one",
                parent.run
            ))
        })?;
        // After a restart, the parent's loaders may not be back yet.
        self.binder.prepare(&parents_run, RunOrigin::default()).await?;
        parents_run.until_settled(parent.step).await?;
        let inherited = parents_run.machine().derive_at(parent.step)?;
        Ok(RunOrigin { inherited: Some(inherited), first_step: 0 })
    }
}

/// A send can fail before all is read that a client said. Notes how far it came, and tells whether it said goodbye.
async fn read_last_requests(link: &mut Link, member: &Membership) -> bool {
    while let Ok(Ok(request)) = timeout(HEARTBEAT, link.receive()).await {
        match request {
            Request::Next { step, .. } => member.run.machine().meter.update(member.seat, |rank| rank.step = Some(step)),
            Request::Close => return true,
            _ => {}
        }
    }
    false
}

impl Trainer<'_> {
    /// Ends well only when the trainer says goodbye.
    async fn converse(mut self) -> Result<(), Fault> {
        let mut heartbeat = pin!(interval(HEARTBEAT));
        heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let waiting_for = self.feeder.waiting_for().or(self.requests.waiting_for());
            tokio::select! {
                biased;
                message = self.warnings.next() => self.link.send(&Reply::Warning { message }).await?,
                input = self.feeder.next_input() => self.feeder.handle(input)?,
                input = self.requests.next_input() => self.requests.handle(input)?,
                request = self.link.receive() => {
                    let mut request = request?;
                    // A call has no output, and comes in one piece with a `next`.
                    while matches!(request, Request::Steer(_)) && self.link.has_request() {
                        self.answer(request).await?;
                        request = self.link.receive().await?;
                    }
                    match request {
                        Request::Close => return Ok(()),
                        request => self.answer(request).await?,
                    }
                }
                _ = heartbeat.tick(), if waiting_for.is_some() => {
                    let reason = format!("waiting for {}", waiting_for.unwrap_or_default());
                    self.link.send(&Reply::Waiting { reason, progress: None }).await?;
                }
            }
            self.feeder.carry_out(self.link, &mut self.sent_columns).await?;
            self.requests.carry_out(self.link, &mut self.sent_columns).await?;
        }
    }

    async fn answer(&mut self, request: Request) -> Result<(), Fault> {
        let (run, graphs) = (&self.place_finder.run, self.graphs);
        let answer = match request {
            Request::Next { step, released } => {
                let released = self.release_requests_slots(released)?;
                return Ok(self.feeder.handle(FeedInput::Next { step, released })?);
            }
            Request::Sample(request) => {
                return self.requests.admit(self.link, &self.place_finder.binder, *request).await;
            }
            Request::Take { id, released } => {
                let released = self.release_requests_slots(released)?;
                if !released.is_empty() {
                    self.feeder.handle(FeedInput::Release(released))?;
                }
                return Ok(self.requests.handle(RequestInput::Take(id))?);
            }
            Request::Cancel { ids } => return Ok(self.requests.handle(RequestInput::Cancel(ids))?),
            Request::Steer(call) => return Ok(self.feeder.handle(FeedInput::Steer(call))?),
            Request::Recall(call) => return Ok(self.recalled.add(call).map_err(call_refusal)?),
            Request::Start { state: Some(state), strict, lap, .. } => {
                self.start(Target::Checkpoint { state, strict: strict.unwrap_or(true) }, lap).await?
            }
            Request::Start { step, seed, origin, categories, lap, .. } => {
                self.start(Target::Step { step: step.unwrap_or(0), seed, origin, categories }, lap).await?
            }
            Request::Offer => {
                let written = run.until_done(run.act(Run::offer));
                self.link.with_heartbeat(graphs, "the state folder", written).await?.map(|()| run.machine().offered())
            }
            Request::Switch { version, step } => match run.act(|machine| machine.switch(&version, step)) {
                Ok(ticket) => {
                    let written = self.link.with_heartbeat(graphs, "the state folder", run.until_done(ticket)).await?;
                    written.and_then(|()| run.machine().switched(&version, step))
                }
                Err(refusal) => Err(refusal),
            },
            Request::Categories(request) => {
                let finding = find_categories(&self.place_finder.binder, run, request);
                self.link.with_progress(graphs, run, "the source's graph", finding).await?
            }
            Request::Ids { source, node_type } => {
                let finding = find_graph(&self.place_finder.binder, run, &source);
                let graph = self.link.with_progress(graphs, run, "the source's graph", finding).await?;
                match graph
                    .as_ref()
                    .map_err(Refusal::clone)
                    .and_then(|graph| find_node_type(graph, &source, node_type.as_deref()))
                {
                    Ok(found) => return Ok(send_ids(self.link, found).await?),
                    Err(refusal) => Err(refusal),
                }
            }
            _ => return Err(ErrorKind::Protocol.because("that message can only be a connection's first").into()),
        };
        Ok(self.link.send(&answer.unwrap_or_else(Reply::Error)).await?)
    }

    /// Gives the other slots, which are the feed's.
    fn release_requests_slots(&mut self, mut slots: Vec<SlotId>) -> Result<Vec<SlotId>, Refusal> {
        let of_requests: Vec<_> = slots.extract_if(.., |slot| *slot >= FIRST_REQUEST_SLOT).collect();
        if !of_requests.is_empty() {
            self.requests.handle(RequestInput::Release(of_requests))?;
        }
        Ok(slots)
    }

    async fn start(&mut self, target: Target, lap: Lap) -> Result<Result<Reply, Refusal>, Fault> {
        let (finder, calls) = (&self.place_finder, Arc::new(std::mem::take(&mut self.recalled)));
        finder.run.chronicle.note_progress(&finder.run.machine());
        self.feeder.handle(FeedInput::Stop)?;
        let own_seed = finder.welcomed.config.seed;
        let finding = async {
            match &target {
                Target::Checkpoint { state, strict } => finder.load(state, *strict).await,
                Target::Step { step, seed, origin, categories } => {
                    let known = parse_categories(categories.as_deref().unwrap_or("{}"))?;
                    finder.seek(*step, seed.unwrap_or(own_seed), origin.as_ref(), &known, &calls).await
                }
            }
        };
        let found = match self.link.with_progress(self.graphs, &finder.run, REPLAY, finding).await? {
            Ok(found) => found,
            Err(refusal) => {
                self.feeder.handle(FeedInput::Tick)?;
                return Ok(Err(refusal));
            }
        };
        let stored = found.seed();
        if matches!(target, Target::Checkpoint { .. }) && stored != own_seed {
            let message =
                format!("going on with the checkpoint's `seed`, {stored}, in place of this loader's, {own_seed}");
            self.link.send(&Reply::Warning { message }).await?;
        }
        // An edit may yet reach the coming step, but not the one before.
        let switch = finder.run.machine().switch_id(found.step().saturating_sub(1));
        let started = Reply::Started { state: json!(found), switch };
        self.feeder.handle(FeedInput::Start(Outset { state: found, calls: Arc::unwrap_or_clone(calls), lap }))?;
        Ok(Ok(started))
    }
}
