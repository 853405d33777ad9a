//! The conversation with one rank.

use std::pin::pin;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{MissedTickBehavior, interval};

use super::feeder::Feeder;
use super::info::{info, send_ids};
use super::job::JobContext;
use super::link::{Fault, HEARTBEAT, Link, Peer};
use super::place::{PlaceFinder, REPLAY};
use crate::channel::{ErrorKind, Hello, PROTOCOL_VERSION, Refusal, Reply, Request};
use crate::daemon::graphs::Graphs;
use crate::daemon::runs::{Binder, Membership, RunRegistry, WarningReader};
use crate::daemon::version::Version;
use crate::daemon::workers::Workers;
use crate::graph::NodeType;
use crate::mix::{Checkpoint, MAX_STEPS};
use crate::monitor::events;
use crate::run::{FeedInput, MemoryPool, Run, place};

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
    warnings: WarningReader,
}

impl TrainerServices {
    pub(super) async fn serve(&self, link: &mut Link, hello: &Hello, peer: Peer) -> Result<(), Fault> {
        let arrived = Instant::now();
        let mut membership = self.runs.join(hello, peer.uid, peer.pid).await?;
        let (run, seat) = (membership.run.clone(), membership.seat);
        let opening = self.open(&membership, hello, arrived);
        let opened = link.with_heartbeat(&self.binder.graphs, "the stream's graphs", opening).await?;
        membership.closed = opened.is_err() && !hello.resume;
        let (feeder, welcomed) = opened?;
        // Before the welcome, so that they show where the loader is made.
        let mut warnings = run.warnings.reader();
        while let Some(message) = warnings.try_next() {
            link.send(&Reply::Warning { message }).await?;
        }
        let (info, state) = (info(&hello.stream, &welcomed), json!(at_step_zero(&welcomed)));
        link.send(&Reply::Welcome { protocol: PROTOCOL_VERSION, info, state }).await?;
        events::trainer_joined(hello, peer.uid, peer.pid);

        let place_finder = PlaceFinder { workers: self.workers.clone(), run, seat, welcomed };
        let mut outcome =
            Trainer { link, graphs: &self.binder.graphs, place_finder, feeder, warnings }.converse().await;
        if matches!(outcome, Err(Fault::Gone)) && link.has_unread_goodbye().await {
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
        self.binder.prepare(run).await?;
        // A rank that joins late begins where the others began.
        let version = {
            let machine = run.machine();
            machine.version_at(0).or_else(|_| machine.version_at(MAX_STEPS))?.clone()
        };
        let waited = arrived.elapsed();
        let context = JobContext {
            workers: self.workers.clone(),
            worker_time: run.worker_time.clone(),
            rank: hello.rank,
            world_size: hello.world_size,
            resident_features: hello.resident_features,
        };
        let mut feeder = Feeder::new(run.clone(), *seat, self.pool.clone(), context);
        feeder.reserve(version.clone(), at_step_zero(&version)).await?;
        run.machine().welcome(*seat, waited, Instant::now());
        Ok((feeder, version))
    }
}

fn at_step_zero(version: &Arc<Version>) -> Checkpoint {
    place::first_state(version, version.recipe.config().seed)
}

impl Trainer<'_> {
    /// Ends well only when the trainer says goodbye.
    async fn converse(mut self) -> Result<(), Fault> {
        let mut heartbeat = pin!(interval(HEARTBEAT));
        heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let waiting_for = self.feeder.waiting_for();
            tokio::select! {
                biased;
                message = self.warnings.next() => self.link.send(&Reply::Warning { message }).await?,
                input = self.feeder.next_input() => self.feeder.handle(input)?,
                request = self.link.receive() => match request? {
                    Request::Close => return Ok(()),
                    request => self.answer(request).await?,
                },
                _ = heartbeat.tick(), if waiting_for.is_some() => {
                    let reason = format!("waiting for {}", waiting_for.unwrap_or_default());
                    self.link.send(&Reply::Waiting { reason }).await?;
                }
            }
            self.feeder.carry_out(self.link).await?;
        }
    }

    async fn answer(&mut self, request: Request) -> Result<(), Fault> {
        let (run, graphs) = (&self.place_finder.run, self.graphs);
        let answer = match request {
            Request::Next { step, released } => return Ok(self.feeder.handle(FeedInput::Next { step, released })?),
            Request::Start { state, strict, step, seed } => {
                self.start(state, strict.unwrap_or(true), step, seed).await?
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
            Request::Ids { source, node_type } => {
                let versions: Vec<_> =
                    run.machine().timeline().versions().map(|(_, version)| version.clone()).collect();
                match find_node_type(&versions, &source, node_type.as_deref()) {
                    Ok(found) => return Ok(send_ids(self.link, found).await?),
                    Err(refusal) => Err(refusal),
                }
            }
            _ => return Err(ErrorKind::Protocol.because("that message can only be a connection's first").into()),
        };
        Ok(self.link.send(&answer.unwrap_or_else(Reply::Error)).await?)
    }

    async fn start(
        &mut self,
        state: Option<Value>,
        strict: bool,
        step: Option<u64>,
        seed: Option<u64>,
    ) -> Result<Result<Reply, Refusal>, Fault> {
        self.feeder.handle(FeedInput::Stop)?;
        let finder = &self.place_finder;
        let own_seed = finder.welcomed.recipe.config().seed;
        let finding = async {
            match &state {
                Some(checkpoint) => finder.load(checkpoint, strict).await,
                None => finder.seek(step.unwrap_or(0), seed.unwrap_or(own_seed)).await,
            }
        };
        let found = match self.link.with_heartbeat(self.graphs, REPLAY, finding).await? {
            Ok(found) => found,
            Err(refusal) => {
                self.feeder.handle(FeedInput::Tick)?;
                return Ok(Err(refusal));
            }
        };
        let stored = found.seed();
        if state.is_some() && stored != own_seed {
            let message =
                format!("going on with the checkpoint's `seed`, {stored}, in place of this loader's, {own_seed}");
            self.link.send(&Reply::Warning { message }).await?;
        }
        let started = Reply::Started { state: json!(found) };
        self.feeder.handle(FeedInput::Start(found))?;
        Ok(Ok(started))
    }
}

/// Looks in older versions too: a source that was removed may still be in the batches on their way.
fn find_node_type<'a>(versions: &'a [Arc<Version>], source: &str, name: Option<&str>) -> Result<&'a NodeType, Refusal> {
    let sources = || {
        versions.iter().rev().flat_map(|version| version.recipe.config().sources.iter().zip(version.recipe.graphs()))
    };
    let Some((_, graph)) = sources().find(|(config, _)| config.name == source) else {
        let names: std::collections::BTreeSet<_> = sources().map(|(config, _)| &config.name).collect();
        return Err(ErrorKind::Stream.because(format!("there is no source `{source}`; the stream has {names:?}")));
    };
    let found = match (name, graph.node_types.as_slice()) {
        (None, [only]) => Some(only),
        (name, all) => all.iter().find(|node_type| Some(node_type.name.as_str()) == name),
    };
    found.ok_or_else(|| {
        let names: Vec<_> = graph.node_types.iter().map(|node_type| &node_type.name).collect();
        ErrorKind::Stream.because(format!("name one of the node types of source `{source}`: {names:?}"))
    })
}
