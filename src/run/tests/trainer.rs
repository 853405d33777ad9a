//! One rank as the daemon sees it: what it asks for, and in which order.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use serde_json::{Value, json};

use super::connection::{Arrival, Connection, Step, TRIAL_FRAME_BYTES};
use super::host::Host;
use super::model::PlainVersion;
use crate::channel::{ErrorKind, Reply, SwitchId};
use crate::client::{Route, Waypoint, put_pending, take_pending};
use crate::mix::{Call, Calls, Checkpoint};
use crate::run::place::{self, ReplayLeg, SeekRoute};
use crate::run::{Outset, SlotId, Ticket};

/// What a connection's next turn goes on with.
enum Phase {
    Joining(Ticket),
    Finding,
    Placing(Ticket, Checkpoint),
    Idle,
    Asking,
    Offering(Option<Ticket>),
    Switching(Option<Ticket>, String),
}

/// What a trainer wants, once its connection is free for it.
pub enum Wish {
    Batch,
    Offer,
    Switch(String),
    Nothing,
}

pub enum Answer {
    Batch(Step),
    End,
    Offered { current: String, ready: String },
    Switched,
}

pub struct Trainer {
    pub rank: u32,
    pub host: usize,
    /// Its checkpoint after each step that it has taken since the job began, the starting one first.
    pub states: Vec<Checkpoint>,
    /// The version of each of those steps.
    pub versions: Vec<PlainVersion>,
    /// By step, all its calls of `set_weights` that no later one has replaced, also those of earlier jobs.
    pub calls: BTreeMap<u64, Call>,
    /// The lap and the step at which it last thought of steering.
    pub steered_at: Option<(usize, u64)>,
    /// The version of its requests for its own seeds, if it has made any at the step where it is.
    pub sampled: Option<PlainVersion>,
    pub has_reconnected_in_a_rewind: bool,
    /// The Rust client's.
    route: Route,
    /// How many of the job's rewinds it has done.
    pub lap: usize,
    pub connection: Option<Connection>,
    /// Whether it goes to its place with `seek`, and not with a checkpoint.
    pub seeks: bool,
    pub max_kept_batches: usize,
    kept: VecDeque<SlotId>,
    phase: Phase,
    /// The last that it was told of, once it has joined.
    pub switch: Option<SwitchId>,
    /// As in the clients, it stays at its old place until the daemon has answered, and asks again after a reconnect.
    rewinding_to: Option<u64>,
}

impl Trainer {
    /// It loads `checkpoint`.
    pub fn new(rank: u32, host: usize, mut checkpoint: Value, calls: BTreeMap<u64, Call>) -> Self {
        let (mut route, pending) = (Route::default(), take_pending(&mut checkpoint).unwrap());
        let state = Checkpoint::from_json(&checkpoint).unwrap();
        route.note_load(waypoint(&state), pending, route.next_lap(0, state.step()));
        Self {
            rank,
            host,
            states: vec![state],
            versions: Vec::new(),
            calls,
            steered_at: None,
            sampled: None,
            has_reconnected_in_a_rewind: false,
            route,
            lap: 0,
            connection: None,
            seeks: false,
            max_kept_batches: 0,
            kept: VecDeque::new(),
            phase: Phase::Finding,
            switch: None,
            rewinding_to: None,
        }
    }

    pub fn state_dict(&self) -> Value {
        let mut checkpoint = json!(self.state());
        put_pending(&mut checkpoint, &self.route.calls_from(self.state().step()));
        checkpoint
    }

    pub fn set_weights(&mut self, call: Call) {
        self.calls.split_off(&call.step);
        self.calls.insert(call.step, call.clone());
        self.route.add(call.clone(), waypoint(self.state())).unwrap();
        self.connection.iter_mut().for_each(|connection| connection.steer(call.clone()));
    }

    pub fn state(&self) -> &Checkpoint {
        self.states.last().unwrap()
    }

    pub fn is_idle(&self) -> bool {
        self.connection.is_some() && matches!(self.phase, Phase::Idle)
    }

    /// None if it is refused.
    pub fn connect(&mut self, host: &mut Host, worker_count: usize) -> Option<()> {
        let resumed = self.switch.clone().map(|switch| (self.state().step(), switch));
        let (seat, ticket) = host.join_after_requests(self.rank, resumed, self.sampled.is_some())?;
        (self.connection, self.phase) = (Some(Connection::new(host, seat, worker_count)), Phase::Joining(ticket));
        self.kept.clear();
        self.has_reconnected_in_a_rewind |= self.rewinding_to.is_some();
        Some(())
    }

    pub fn disconnect(&mut self, host: &mut Host) {
        if let Some(mut connection) = self.connection.take() {
            connection.feed.close(&mut host.pool);
            connection.requester.queue.close(&mut host.pool);
            host.act(|run, now| run.leave(connection.seat, false, now));
        }
    }

    pub fn rewind(&mut self, host: &mut Host, step: u64) {
        (self.rewinding_to, self.sampled) = (Some(step), None);
        self.connection.as_mut().unwrap().stop(host);
        self.phase = Phase::Finding;
    }

    /// Asks for a batch of its own seeds, unless it or the daemon must wait.
    pub fn sample(&mut self, host: &mut Host, frame_bytes: usize) {
        let (step, is_idle) = (self.state().step(), self.is_idle());
        let Some(Connection { requester, .. }) = self.connection.as_mut().filter(|_| is_idle) else { return };
        if let Some(version) = requester.find_version(host, step) {
            check_is_unchanged(self.sampled.replace(version.clone()), &version);
            requester.ask(host, frame_bytes);
        }
    }

    /// Does one thing, or nothing if it must wait.
    pub fn take_turn(&mut self, host: &mut Host, wish: Wish) -> Option<Answer> {
        let state = self.states.iter().rfind(|state| self.rewinding_to.is_none_or(|step| state.step() == step))?;
        let connection = self.connection.as_mut()?;
        let step = state.step();
        connection.wake(host);
        connection.requester.wake(host);
        match (&self.phase, wish) {
            (&Phase::Joining(ticket), _) if host.lets_pass(ticket) => {
                if self.switch.is_none() {
                    connection.feed.reserve(&mut host.pool, TRIAL_FRAME_BYTES, host.now).ok()?;
                } else if host.run.meter.totals.batches == 0 {
                    host.pool.returned_at = Some(host.now);
                }
                host.run.welcome(connection.seat, Duration::ZERO, host.now);
                self.switch = self.switch.take().or(host.run.switch_id(0));
                self.phase = Phase::Finding;
            }
            (Phase::Finding, _) if !host.run.is_pending(step) => {
                let (_, welcomed) = host.run.timeline().versions().next().unwrap();
                // A new job's file may have none of the sources that its checkpoint has.
                let loaded =
                    place::load(&host.run, &welcomed.outline, state.clone(), step > self.states[0].step()).unwrap();
                self.phase = Phase::Placing(host.act(|run, _| run.place(connection.seat, step)), loaded);
            }
            (Phase::Placing(ticket, loaded), _) if host.lets_pass(*ticket) => {
                let sought = self.seeks.then(|| replay(host, &self.route, step, loaded.seed())).flatten();
                let (pending, lap) =
                    (self.route.calls_from(step), self.route.next_lap(self.states.last()?.step(), step));
                match (self.rewinding_to, &sought) {
                    (None, _) => {}
                    (_, Some(_)) => self.route.note_seek(step, lap),
                    (_, None) => self.route.note_load(waypoint(loaded), pending.clone(), lap),
                }
                let state = sought.unwrap_or_else(|| loaded.clone());
                host.run.outlines_from(step).iter().for_each(|version| host.run.reopen(version, version));
                self.switch = host.run.switch_id(step.saturating_sub(1));
                connection.start_steered(host, Outset { state, calls: recalled(pending), lap: self.route.lap });
                self.states.retain(|state| state.step() <= step);
                self.versions.truncate(self.states.len() - 1);
                self.lap += usize::from(self.rewinding_to.take().is_some());
                self.phase = Phase::Idle;
            }
            (Phase::Idle, Wish::Batch) => {
                connection.ask(host, step);
                self.phase = Phase::Asking;
            }
            (Phase::Idle, Wish::Offer) => self.phase = Phase::Offering(host.act(|run, _| run.offer())),
            (Phase::Idle, Wish::Switch(version)) => {
                self.sampled = None;
                self.phase = Phase::Switching(host.act(|run, _| run.switch(&version, step)).unwrap(), version);
            }
            (Phase::Asking, _) => return self.receive(host),
            (Phase::Offering(ticket), _) if ticket.is_none_or(|ticket| host.run.is_done(ticket)) => {
                let Reply::Offered { current, ready, automatic: false } = host.run.offered() else { unreachable!() };
                self.phase = Phase::Idle;
                return Some(Answer::Offered { current, ready });
            }
            (Phase::Switching(ticket, version), _) if ticket.is_none_or(|ticket| host.run.is_done(ticket)) => {
                let has_switched = host.run.switched(version, step).is_ok();
                connection.stop(host);
                self.phase = Phase::Finding;
                return has_switched.then_some(Answer::Switched);
            }
            _ => {}
        }
        None
    }

    fn receive(&mut self, host: &mut Host) -> Option<Answer> {
        let connection = self.connection.as_mut()?;
        let arrival = connection.next_arrival(host, self.states.last()?.step())?;
        self.phase = Phase::Idle;
        match arrival {
            Arrival::Batch(slot, batch) => {
                check_is_unchanged(self.sampled.take(), &batch.version);
                self.switch = host.run.switch_id(batch.mix.step);
                self.states.push(batch.state_after.clone());
                self.versions.push(batch.version.clone());
                self.kept.push_back(slot);
                connection.released.extend(self.kept.drain(..self.kept.len().saturating_sub(self.max_kept_batches)));
                Some(Answer::Batch(batch))
            }
            Arrival::End(step) => {
                assert_eq!(step, self.states.last()?.step(), "the end of a step that the trainer had not asked for");
                Some(Answer::End)
            }
            Arrival::Failure(step, refusal) => {
                assert_ne!(refusal.kind, ErrorKind::Run, "ranks that agree were refused");
                assert_eq!(step, self.states.last()?.step(), "a step failed that the trainer had not asked for");
                connection.released.extend(self.kept.drain(..));
                None
            }
        }
    }
}

/// Only a version whose frames do not fit may be undone at a step that has had requests.
fn check_is_unchanged(sampled: Option<PlainVersion>, version: &PlainVersion) {
    if let Some(sampled) = sampled.filter(|sampled| !sampled.is_oversized) {
        assert_eq!(sampled.number, version.number, "an edit has reached a step that had had requests");
    }
}

fn waypoint(state: &Checkpoint) -> Waypoint {
    let mut json = Vec::new();
    state.write_json(&mut json);
    Waypoint { step: state.step(), state: json }
}

fn recalled(calls: Vec<Call>) -> Calls {
    let mut recalled = Calls::default();
    calls.into_iter().for_each(|call| recalled.add(call).unwrap());
    recalled
}

/// None if the route no longer leads there.
fn replay(host: &Host, route: &Route, step: u64, seed: u64) -> Option<Checkpoint> {
    let origin = route.origin_for(step).ok()?.map(|origin| serde_json::from_slice(&origin.state).unwrap());
    let (mut state, calls) =
        (SeekRoute::to(&host.run, step, seed, origin).unwrap().from, recalled(route.calls_from(0)));
    while state.step() < step {
        state = ReplayLeg::after(&host.run, &state, step).unwrap().replay(state, &calls).unwrap();
    }
    Some(state)
}
