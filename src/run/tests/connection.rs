//! Carries out one real feed's outputs, and checks each against what the workers and the client hold.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::host::Host;
use super::model::PlainVersion;
use super::requester::Requester;
use crate::channel::{ErrorKind, Refusal};
use crate::client::Unheard;
use crate::mix::{Call, Calls, Checkpoint};
use crate::run::{
    Feed, FeedInput, FeedOutput, JobOutcome, MadeFrame, Outset, SlotId, SlotOwner, StartedStep, VersionOutline,
};

pub type Step = Arc<StartedStep<PlainVersion>>;

/// The frame by which slots are first sized. Some steps have up to six times as much.
pub const TRIAL_FRAME_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Holder {
    Feed,
    Worker,
    Client,
}

struct SlotState {
    bytes: usize,
    holder: Holder,
    is_created: bool,
    is_announced: bool,
    frame: Option<Step>,
}

pub enum Arrival {
    Batch(SlotId, Step),
    Failure(u64, Refusal),
    End(u64),
}

pub struct Connection {
    pub seat: u32,
    pub feed: Feed<PlainVersion>,
    pub requester: Requester,
    pub jobs: Vec<(SlotId, Step)>,
    /// Each with the number of calls that it knows of.
    pub arrived: VecDeque<(Arrival, u64)>,
    /// Whether the feed has sent an end since this was last cleared.
    pub has_met_end: bool,
    unsent_calls: Vec<Call>,
    unheard: Unheard,
    /// What the client tells the feed of in its next request.
    pub released: Vec<SlotId>,
    pub frame_bytes: fn(&Step) -> usize,
    /// Of all slots that were ever sent to the client.
    pub announced_bytes: u64,
    slots: BTreeMap<SlotId, SlotState>,
    next_sent_step: u64,
    described: Option<u64>,
}

/// Large frames come at first, and then so rarely that slots shrink.
fn uneven_frame_bytes(step: &Step) -> usize {
    let step = step.mix.step as usize;
    let is_large = step % 13 == 12 && !(30..120).contains(&(step % 150));
    TRIAL_FRAME_BYTES * if is_large { 2 + step % 5 } else { 1 }
}

impl Connection {
    pub fn new(host: &mut Host, seat: u32, worker_count: usize) -> Self {
        let owner = SlotOwner { run: host.run.key.clone(), sees_all_runs: false };
        Self {
            seat,
            feed: Feed::open(&mut host.pool, owner, seat, worker_count),
            requester: Requester::new(host, seat, worker_count),
            jobs: Vec::new(),
            arrived: VecDeque::new(),
            has_met_end: false,
            unsent_calls: Vec::new(),
            unheard: Unheard::default(),
            released: Vec::new(),
            frame_bytes: uneven_frame_bytes,
            announced_bytes: 0,
            slots: BTreeMap::new(),
            next_sent_step: 0,
            described: None,
        }
    }

    pub fn held_bytes(&self) -> u64 {
        self.slots.values().map(|slot| slot.bytes as u64).sum::<u64>() + self.requester.held_bytes()
    }

    pub fn stop(&mut self, host: &mut Host) {
        for (arrival, _) in self.arrived.drain(..) {
            if let Arrival::Batch(slot, _) = arrival {
                self.released.push(slot);
            }
        }
        self.described = None;
        self.handle(host, FeedInput::Stop);
    }

    pub fn start(&mut self, host: &mut Host, state: Checkpoint) {
        self.start_steered(host, Outset { state, calls: Calls::default(), lap: [0; 3] });
    }

    pub fn start_steered(&mut self, host: &mut Host, outset: Outset) {
        (self.next_sent_step, self.unsent_calls, self.unheard) = (outset.state.step(), Vec::new(), Unheard::default());
        self.handle(host, FeedInput::Start(outset));
    }

    pub fn steer(&mut self, call: Call) {
        self.unsent_calls.push(call);
    }

    /// The next answer that no call has made stale. `step` has been asked for.
    pub fn next_arrival(&mut self, host: &mut Host, step: u64) -> Option<Arrival> {
        loop {
            let (arrival, call_count) = self.arrived.pop_front()?;
            match arrival {
                Arrival::Batch(slot, batch) if self.unheard.is_stale(batch.mix.step, call_count) => {
                    self.released.push(slot);
                    self.ask(host, step);
                }
                Arrival::Failure(at, _) | Arrival::End(at) if self.unheard.is_stale(at, call_count) || at < step => {}
                arrival => return Some(arrival),
            }
        }
    }

    pub fn ask(&mut self, host: &mut Host, step: u64) {
        for call in std::mem::take(&mut self.unsent_calls) {
            self.unheard.add(call.step);
            self.next_sent_step = self.next_sent_step.min(call.step);
            self.handle(host, FeedInput::Steer(call));
        }
        let released = std::mem::take(&mut self.released);
        for &slot in &released {
            self.pass(slot, Holder::Client, Holder::Feed);
        }
        self.handle(host, FeedInput::Next { step, released });
    }

    /// The next batch, if one has arrived. It is released with the next request.
    pub fn take_batch(&mut self) -> Option<Step> {
        let Arrival::Batch(slot, batch) = self.arrived.pop_front()?.0 else { return None };
        self.released.push(slot);
        Some(batch)
    }

    /// Ticks only when the feed asks for it, as the daemon does, so that a lost wake-up shows as a rank that is stuck.
    pub fn wake(&mut self, host: &mut Host) {
        let is_written = self.feed.pending_step().is_some_and(|step| !host.run.is_pending(step));
        if self.feed.needs_ticks() || self.feed.has_spare_slots() || is_written {
            self.handle(host, FeedInput::Tick);
        }
    }

    pub fn end_job(&mut self, host: &mut Host, index: usize, is_success: bool) {
        let (slot, step) = self.jobs.remove(index);
        let (bytes, state) = ((self.frame_bytes)(&step), self.pass(slot, Holder::Worker, Holder::Feed));
        let is_oversized = step.version.is_oversized && host.is_alone;
        state.is_created |= is_success && !is_oversized && bytes <= state.bytes;
        let is_created = state.is_created;
        let outcome = if is_oversized {
            JobOutcome::Failed(ErrorKind::Limit.because("the frame is too large"))
        } else if !is_success {
            JobOutcome::Failed(ErrorKind::Internal.because("a worker failed"))
        } else if bytes > state.bytes {
            JobOutcome::TooLarge(bytes)
        } else {
            let counts = step.mix.counts.iter().map(|&count| count as i64).collect();
            state.frame = Some(step);
            JobOutcome::Frame(MadeFrame { bytes, counts, ..MadeFrame::default() })
        };
        self.handle(host, FeedInput::JobDone { slot, is_created, outcome });
    }

    fn handle(&mut self, host: &mut Host, input: FeedInput) {
        self.feed.handle(input, &mut host.surroundings()).unwrap();
        host.act(|_, _| ());
        while let Some(output) = self.feed.next_output() {
            match output {
                FeedOutput::StartJob { step, slot, slot_bytes } => {
                    let new = SlotState {
                        bytes: slot_bytes,
                        holder: Holder::Feed,
                        is_created: false,
                        is_announced: false,
                        frame: None,
                    };
                    assert_eq!(self.slots.entry(slot).or_insert(new).bytes, slot_bytes, "slot {slot} changed its size");
                    self.pass(slot, Holder::Feed, Holder::Worker).frame = None;
                    self.jobs.push((slot, step));
                }
                FeedOutput::Describe { version, .. } => self.described = Some(version.digest()),
                FeedOutput::Announce { slot, slot_bytes } => {
                    self.announced_bytes += slot_bytes as u64;
                    let state = self.pass(slot, Holder::Feed, Holder::Feed);
                    assert!(!std::mem::replace(&mut state.is_announced, true), "slot {slot} was announced twice");
                }
                FeedOutput::Batch { step, slot, call_count, .. } => self.receive(step, slot, call_count),
                FeedOutput::Failed { step, refusal, call_count } => {
                    self.arrived.push_back((Arrival::Failure(step, refusal), call_count));
                }
                FeedOutput::End { step, call_count } => {
                    self.has_met_end = true;
                    self.arrived.push_back((Arrival::End(step), call_count));
                }
                FeedOutput::Taken(_) => {}
                FeedOutput::Retire { slot, is_announced } => {
                    // A slot that was taken for a step which then could not start has never been to a worker.
                    let known = self.slots.remove(&slot).map(|state| (state.holder, state.is_announced));
                    assert_eq!(known.unwrap_or((Holder::Feed, false)), (Holder::Feed, is_announced), "slot {slot}");
                }
            }
        }
    }

    fn receive(&mut self, step: u64, slot: SlotId, call_count: u64) {
        let state = self.pass(slot, Holder::Feed, Holder::Client);
        assert!(state.is_announced, "the client has not mapped slot {slot}");
        let frame = state.frame.take().expect("a slot with no frame was sent");
        assert_eq!([step, frame.mix.step], [self.next_sent_step; 2], "a batch is out of order");
        assert_eq!(self.described, Some(frame.version.digest()), "step {step} has a version that was not described");
        self.next_sent_step += 1;
        self.arrived.push_back((Arrival::Batch(slot, frame), call_count));
    }

    fn pass(&mut self, slot: SlotId, from: Holder, to: Holder) -> &mut SlotState {
        let state = self.slots.get_mut(&slot).expect("a slot was used after it had been retired");
        assert_eq!(std::mem::replace(&mut state.holder, to), from, "the holder of slot {slot}");
        state
    }
}
