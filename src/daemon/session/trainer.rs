//! The conversation with one rank.

use std::os::fd::AsFd;
use std::pin::pin;
use std::sync::Arc;
use std::time::Instant;

use serde_json::{Value, json};
use tokio::time::{MissedTickBehavior, interval, sleep};

use super::feed::{Feed, SHORTAGE_POLL};
use super::job::Order;
use super::link::{Fault, HEARTBEAT, Link};
use super::{Peer, place, tables};
use crate::channel::{ErrorKind, Hello, PROTOCOL_VERSION, Refusal, Reply, Request};
use crate::daemon::runs::WarningReader;
use crate::daemon::version::Version;
use crate::daemon::{Daemon, events};
use crate::graph::NodeType;
use crate::mix::{Checkpoint, MAX_STEPS};

const REPLAY: &str = "the plan to be replayed";

struct Trainer<'a> {
    link: &'a mut Link,
    order: Order,
    feed: Feed,
    welcomed: Arc<Version>,
    warnings: WarningReader,
}

pub(super) async fn serve(daemon: &Arc<Daemon>, link: &mut Link, hello: &Hello, peer: Peer) -> Result<(), Fault> {
    let arrived = Instant::now();
    let mut membership = daemon.runs.join(daemon, hello, peer.uid, peer.pid).await?;
    let (run, rank, seat) = (membership.run.clone(), hello.rank, membership.seat);
    run.state.lock().meter.join(seat, peer.pid);
    let order =
        Order { daemon: daemon.clone(), run: run.clone(), rank, seat, resident_features: hello.resident_features };
    let opening = async {
        let newest = run.prepare(daemon).await?;
        // A rank that joins late begins where the others began.
        let version = run.version_at(0).unwrap_or(newest);
        let waited = arrived.elapsed();
        let feed = Feed::open(order.clone(), version.clone(), place::at_step_zero(&version)).await?;
        run.note_welcome(seat, waited);
        Ok::<_, Refusal>((feed, version))
    };
    let opened = link.with_heartbeat(daemon, "the stream's graphs", opening).await?;
    membership.closed = opened.is_err() && !hello.resume;
    let (feed, welcomed) = opened?;
    // Before the welcome, so that they show where the loader is made.
    let mut warnings = run.warnings.reader();
    while let Some(message) = warnings.try_next() {
        link.send(&Reply::Warning { message }).await?;
    }
    let (info, state) = (tables::info(&hello.stream, &welcomed), json!(place::at_step_zero(&welcomed)));
    link.send(&Reply::Welcome { protocol: PROTOCOL_VERSION, info, state }).await?;
    events::trainer_joined(&run.key, hello, peer.pid);

    let mut outcome = Trainer { link, order, feed, welcomed, warnings }.converse().await;
    if matches!(outcome, Err(Fault::Gone)) && link.has_unread_goodbye().await {
        outcome = Ok(());
    }
    membership.closed = outcome.is_ok();
    let reason = match &outcome {
        Ok(()) => "it closed",
        Err(Fault::Gone) => "its connection was lost",
        Err(Fault::Refused(_)) => "it broke the protocol",
    };
    events::trainer_left(&run.key, rank, reason);
    outcome
}

impl Trainer<'_> {
    /// Ends well only when the trainer says goodbye.
    async fn converse(mut self) -> Result<(), Fault> {
        let mut heartbeat = pin!(interval(HEARTBEAT));
        heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let (waiting_for, is_short) = (self.feed.waiting_for(), self.feed.is_short());
            tokio::select! {
                biased;
                message = self.warnings.next() => self.link.send(&Reply::Warning { message }).await?,
                made = self.feed.finished() => self.feed.deliver(self.link, made).await?,
                request = self.link.receive() => match request? {
                    Request::Close => return Ok(()),
                    request => self.answer(request).await?,
                },
                _ = heartbeat.tick(), if waiting_for.is_some() => {
                    let reason = format!("waiting for {}", waiting_for.unwrap_or_default());
                    self.link.send(&Reply::Waiting { reason }).await?;
                }
                () = async { sleep(SHORTAGE_POLL).await }, if is_short => {}
            }
            self.feed.fill(self.link).await?;
        }
    }

    async fn answer(&mut self, request: Request) -> Result<(), Fault> {
        let Order { daemon, run, .. } = &self.order;
        let answer = match request {
            Request::Next { step, released } => return Ok(self.feed.ask(step, &released)?),
            Request::Start { state, strict, step, seed } => {
                self.start(state, strict.unwrap_or(true), step, seed).await?
            }
            Request::Offer => run.offer(daemon).await,
            Request::Switch { version, step } => run.switch(daemon, version, step).await.map(|()| Reply::Switched),
            Request::Ids { source, node_type } => {
                let versions: Vec<_> =
                    run.state.lock().timeline.versions().map(|(_, version)| version.clone()).collect();
                match find_node_type(&versions, &source, node_type.as_deref()) {
                    Ok(found) => return Ok(self.link.send_with(&Reply::Ids, found.ids_file().as_fd()).await?),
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
        self.feed.stop();
        let (order, welcomed) = (&self.order, &self.welcomed);
        let (is_loading, own_seed) = (state.is_some(), welcomed.recipe.config().seed);
        let finding = async {
            let loaded = state.map(|state| place::load(order, welcomed, &state, strict)).transpose()?;
            let step = loaded.as_ref().map(Checkpoint::step).or(step).unwrap_or(0);
            let end_step = order.run.version_at(step)?.recipe.mixer().end_step().unwrap_or(MAX_STEPS);
            if loaded.is_none() && step > end_step {
                let stream = &order.run.key.stream;
                return Err(
                    ErrorKind::Stream.because(format!("cannot seek to step {step}: `{stream}` has {end_step} steps"))
                );
            }
            order.run.place(&order.daemon, order.seat, step).await;
            match loaded {
                Some(state) => Ok(state),
                None => {
                    let waiting = Some((REPLAY, Instant::now()));
                    order.run.state.lock().meter.update(order.seat, |rank| (rank.step, rank.waiting) = (None, waiting));
                    place::replay(order, step, seed.unwrap_or(own_seed)).await
                }
            }
        };
        let state = match self.link.with_heartbeat(&order.daemon, REPLAY, finding).await? {
            Ok(state) => state,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let stored = state.seed();
        if is_loading && stored != own_seed {
            let message =
                format!("going on with the checkpoint's `seed`, {stored}, in place of this loader's, {own_seed}");
            self.link.send(&Reply::Warning { message }).await?;
        }
        let started = Reply::Started { state: json!(state) };
        self.feed.start(state);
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
