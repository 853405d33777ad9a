//! Carries out one real request queue's outputs, and checks each against what the workers and the client hold.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;

use super::host::Host;
use super::model::PlainVersion;
use crate::channel::ErrorKind;
use crate::run::{
    JobOutcome, MadeFrame, RequestInput, RequestOutput, RequestQueue, RequestVersion, SlotId, SlotOwner, Ticket,
};

/// A request's id, and the size of its frame.
type Job = (u64, usize);

#[derive(Default)]
struct RequestSlot {
    bytes: usize,
    is_created: bool,
    is_announced: bool,
    /// The request whose frame it has.
    frame: Option<u64>,
}

pub struct Requester {
    seat: u32,
    pub queue: RequestQueue<Job>,
    pub jobs: Vec<(SlotId, Job)>,
    /// Asked for, and neither answered nor cancelled.
    pub open: BTreeSet<u64>,
    /// In the order in which they came. A failure has no slot.
    pub answers: Vec<(u64, Result<SlotId, ErrorKind>)>,
    slots: BTreeMap<SlotId, RequestSlot>,
    last_id: u64,
    saving: Option<Ticket>,
}

impl Requester {
    pub fn new(host: &mut Host, seat: u32, worker_count: usize) -> Self {
        let owner = SlotOwner { run: host.run.key.clone(), sees_all_runs: false };
        Self {
            seat,
            queue: RequestQueue::open(&mut host.pool, owner, seat, worker_count),
            jobs: Vec::new(),
            open: BTreeSet::new(),
            answers: Vec::new(),
            slots: BTreeMap::new(),
            last_id: 0,
            saving: None,
        }
    }

    pub fn held_bytes(&self) -> u64 {
        self.slots.values().map(|slot| slot.bytes as u64).sum()
    }

    /// None while the daemon would wait.
    pub fn find_version(&mut self, host: &mut Host, step: u64) -> Option<PlainVersion> {
        if self.saving.is_some_and(|ticket| !host.lets_pass(ticket)) {
            return None;
        }
        self.saving = None;
        match host.act(|run, _| run.version_for_request(self.seat, step)).unwrap() {
            RequestVersion::Pending => {}
            RequestVersion::Saving(ticket) => self.saving = Some(ticket),
            RequestVersion::Closed(outline) => host.run.reopen(&outline, &outline),
            RequestVersion::Open(version) => return Some(version),
        }
        None
    }

    pub fn ask(&mut self, host: &mut Host, frame_bytes: usize) -> u64 {
        self.last_id += 1;
        self.open.insert(self.last_id);
        self.handle(host, RequestInput::Ask(self.last_id, (self.last_id, frame_bytes)));
        self.last_id
    }

    pub fn cancel(&mut self, host: &mut Host, id: u64) {
        self.open.remove(&id);
        self.handle(host, RequestInput::Cancel(vec![id]));
    }

    /// Drops all the batches that have come, and says how many there were.
    pub fn release(&mut self, host: &mut Host) -> usize {
        let slots = Vec::from_iter(self.answers.drain(..).filter_map(|(_, slot)| slot.ok()));
        let count = slots.len();
        self.handle(host, RequestInput::Release(slots));
        count
    }

    pub fn end_job(&mut self, host: &mut Host, index: usize, is_success: bool) {
        let (slot, (id, bytes)) = self.jobs.remove(index);
        let state = self.slots.get_mut(&slot).expect("a slot was retired while a worker had it");
        let outcome = match is_success {
            false => JobOutcome::Failed(ErrorKind::Internal.because("a worker failed")),
            true if bytes > state.bytes => JobOutcome::TooLarge(bytes),
            true => {
                (state.is_created, state.frame) = (true, Some(id));
                JobOutcome::Frame(MadeFrame { bytes, ..MadeFrame::default() })
            }
        };
        let is_created = state.is_created;
        self.handle(host, RequestInput::JobDone { slot, is_created, outcome });
    }

    /// Ticks only when the queue asks for it, as the daemon does.
    pub fn wake(&mut self, host: &mut Host) {
        if self.queue.needs_ticks() || self.queue.has_spare_slots() {
            self.handle(host, RequestInput::Tick);
        }
    }

    /// Does one thing that a worker or the client might, and says how many batches the client has used.
    pub fn go_on(&mut self, host: &mut Host, random: &mut Rng) -> usize {
        self.wake(host);
        match (random.u8(..20), random.choice(&self.open).copied()) {
            (0..10, _) if !self.jobs.is_empty() => {
                self.end_job(host, random.usize(..self.jobs.len()), random.u8(..20) > 0)
            }
            (10..14, Some(id)) => self.handle(host, RequestInput::Take(id)),
            (14, Some(id)) => self.cancel(host, id),
            (15.., _) => return self.release(host),
            _ => {}
        }
        0
    }

    /// Waits for each open request in turn, as a trainer that keeps no batch. Gives the answers.
    pub fn take_all(&mut self, host: &mut Host) -> Vec<(u64, Option<ErrorKind>)> {
        let mut taken = Vec::new();
        for _ in 0..10_000 {
            taken.extend(self.answers.iter().map(|(id, answer)| (*id, answer.err())));
            self.release(host);
            let Some(&id) = self.open.first() else { return taken };
            self.handle(host, RequestInput::Take(id));
            if self.jobs.is_empty() {
                host.now += Duration::from_millis(100);
                self.wake(host);
            } else {
                self.end_job(host, self.jobs.len() - 1, true);
            }
        }
        panic!("a request was never answered");
    }

    pub fn handle(&mut self, host: &mut Host, input: RequestInput<Job>) {
        self.queue.handle(input, &mut host.surroundings()).unwrap();
        while let Some(output) = self.queue.next_output() {
            match output {
                RequestOutput::StartJob { job, slot, slot_bytes } => {
                    self.check_is_idle(slot);
                    let state =
                        self.slots.entry(slot).or_insert(RequestSlot { bytes: slot_bytes, ..Default::default() });
                    assert_eq!(state.bytes, slot_bytes, "slot {slot} changed its size");
                    state.frame = None;
                    self.jobs.push((slot, job));
                }
                RequestOutput::Announce { slot, .. } => {
                    assert!(!std::mem::replace(&mut self.slots.get_mut(&slot).unwrap().is_announced, true));
                }
                RequestOutput::Batch { id, slot, .. } => {
                    self.check_is_idle(slot);
                    assert_eq!((self.slots[&slot].frame, self.slots[&slot].is_announced), (Some(id), true));
                    self.answer(id, Ok(slot));
                }
                RequestOutput::Failed { id, refusal } => self.answer(id, Err(refusal.kind)),
                RequestOutput::Retire { slot, is_announced } => {
                    self.check_is_idle(slot);
                    assert_eq!(self.slots.remove(&slot).map(|state| state.is_announced), Some(is_announced));
                }
            }
        }
    }

    fn answer(&mut self, id: u64, answer: Result<SlotId, ErrorKind>) {
        assert!(self.open.remove(&id), "request {id} was answered twice, or after it was cancelled");
        self.answers.push((id, answer));
    }

    fn check_is_idle(&self, slot: SlotId) {
        assert!(self.jobs.iter().all(|(other, _)| *other != slot), "a worker has slot {slot}");
        assert!(self.answers.iter().all(|(_, answer)| *answer != Ok(slot)), "the client has slot {slot}");
    }
}
