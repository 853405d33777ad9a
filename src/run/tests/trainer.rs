//! One rank as the daemon sees it: what it asks for, and in which order.

use std::collections::VecDeque;
use std::time::Duration;

use super::connection::{Arrival, Connection, Step, TRIAL_FRAME_BYTES};
use super::host::Host;
use super::model::PlainVersion;
use crate::channel::{Reply, SwitchId};
use crate::mix::Checkpoint;
use crate::run::place::{self, ReplayLeg, SeekRoute};
use crate::run::{SlotId, Ticket};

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
    /// As in the clients, it stays at its old place until the daemon has answered.
    rewinding_to: Option<u64>,
}

impl Trainer {
    pub fn new(rank: u32, host: usize, state: Checkpoint) -> Self {
        let (lap, connection, seeks, max_kept_batches, kept, switch, rewinding_to) = Default::default();
        let (states, versions, phase) = (vec![state], Vec::new(), Phase::Finding);
        Self {
            rank,
            host,
            states,
            versions,
            lap,
            connection,
            seeks,
            max_kept_batches,
            kept,
            phase,
            switch,
            rewinding_to,
        }
    }

    pub fn state(&self) -> &Checkpoint {
        self.states.last().unwrap()
    }

    pub fn is_idle(&self) -> bool {
        self.connection.is_some() && matches!(self.phase, Phase::Idle)
    }

    /// None if it is refused.
    pub fn connect(&mut self, host: &mut Host, worker_count: usize) -> Option<()> {
        let (seat, ticket) = host.join(self.rank, self.switch.clone().map(|switch| (self.state().step(), switch)))?;
        (self.connection, self.phase) = (Some(Connection::new(host, seat, worker_count)), Phase::Joining(ticket));
        self.kept.clear();
        self.rewinding_to = None;
        Some(())
    }

    pub fn disconnect(&mut self, host: &mut Host) {
        if let Some(mut connection) = self.connection.take() {
            connection.feed.close(&mut host.pool);
            host.act(|run, now| run.leave(connection.seat, false, now));
        }
    }

    pub fn rewind(&mut self, host: &mut Host, step: u64) {
        self.rewinding_to = Some(step);
        self.connection.as_mut().unwrap().stop(host);
        self.phase = Phase::Finding;
    }

    /// Does one thing, or nothing if it must wait.
    pub fn take_turn(&mut self, host: &mut Host, wish: Wish) -> Option<Answer> {
        let state = self.states.iter().rfind(|state| self.rewinding_to.is_none_or(|step| state.step() == step))?;
        let connection = self.connection.as_mut()?;
        let step = state.step();
        connection.wake(host);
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
                let found = if self.seeks { replay(host, step, &self.states[0]) } else { loaded.clone() };
                host.run.outlines_from(step).iter().for_each(|version| host.run.reopen(version, version));
                self.switch = host.run.switch_id(step.saturating_sub(1));
                connection.start(host, found);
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

    fn receive(&mut self, host: &Host) -> Option<Answer> {
        let connection = self.connection.as_mut()?;
        let arrival = connection.arrived.pop_front()?;
        self.phase = Phase::Idle;
        match arrival {
            Arrival::Batch(slot, batch) => {
                self.switch = host.run.switch_id(batch.mix.step);
                self.states.push(batch.state_after.clone());
                self.versions.push(batch.version.clone());
                self.kept.push_back(slot);
                connection.released.extend(self.kept.drain(..self.kept.len().saturating_sub(self.max_kept_batches)));
                Some(Answer::Batch(batch))
            }
            Arrival::Failure(step, _) => {
                assert_eq!(step, self.states.last()?.step(), "a step failed that the trainer had not asked for");
                connection.released.extend(self.kept.drain(..));
                None
            }
        }
    }
}

fn replay(host: &Host, step: u64, origin: &Checkpoint) -> Checkpoint {
    let mut state = SeekRoute::to(&host.run, step, origin.seed(), Some(origin.clone())).unwrap().from;
    while state.step() < step {
        state = ReplayLeg::after(&host.run, &state, step).unwrap().replay(state).unwrap();
    }
    state
}
