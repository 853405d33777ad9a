//! Which version of its stream a run uses at each step, and where a new one may begin.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// How many versions a run remembers, for ranks that lag and for going back.
pub const MAX_SWITCHES: usize = 256;
/// How far a rank may be ahead of its trainer, and so how far back a reconnect may take it.
pub const MAX_PREFETCH_STEPS: u64 = 128;

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Timeline<V> {
    /// Of the whole run, on all daemons. The names in the state folder are those of its version 1.
    #[serde(rename = "local_world_size")]
    seat_count: u32,
    /// By ascending step.
    switches: Vec<Switch<V>>,
    /// Every step that any rank has started is below this, or below that rank's `next_step`.
    started_below: u64,
    /// Those that have been filled on this daemon.
    #[serde(rename = "ranks")]
    seats: BTreeMap<u32, Seat>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
struct Switch<V> {
    step: u64,
    version: V,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
struct Seat {
    /// The loader that had it last, if that gave a name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    loader: Option<String>,
    /// None once it has left.
    pid: Option<i32>,
    /// None until it has said where it starts.
    next_step: Option<u64>,
    /// The last step at which it has asked for batches of its own seeds. That step's version is fixed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    sampled_step: Option<u64>,
    /// How often it has said so. None after a reconnect, whose start cannot be told from a seek.
    #[serde(skip)]
    starts: Option<u64>,
    #[serde(skip)]
    connected: bool,
}

impl Seat {
    /// No edit may reach its steps below this.
    fn fixed_below(&self) -> Option<u64> {
        self.next_step.max(self.sampled_step.map(|step| step.saturating_add(1)))
    }
}

/// Why a run cannot switch now.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Hold {
    #[error("only {joined} of its {all} loaders have joined this daemon")]
    Incomplete { joined: usize, all: u32 },
    #[error("rank {0} has not come back since the daemon restarted")]
    Absent(u32),
    #[error("its loaders have `follow_edits=False`")]
    NotFollowing,
    #[error("a rank is {MAX_SWITCHES} edits behind the others")]
    Lagging,
    #[error("the ranks have been told that the stream has ended; open new loaders from a checkpoint")]
    Ended,
    #[error("its loaders ask for their own seeds and have no step left; with `follow_edits=False`, sync() takes edits")]
    Sampling,
}

impl<V> Timeline<V> {
    pub fn new(seat_count: u32) -> Self {
        Self { seat_count, switches: Vec::new(), started_below: 0, seats: BTreeMap::new() }
    }

    pub fn with_seat_count(self, seat_count: u32) -> Self {
        Self { seat_count, ..self }
    }

    pub fn seat_count(&self) -> u32 {
        self.seat_count
    }

    /// Whether every seat has been filled on this daemon. Only then does it know every step that was started.
    pub fn is_complete(&self) -> bool {
        self.seats.len() == self.seat_count as usize
    }

    /// None before the first version that the run still remembers.
    pub fn version_at(&self, step: u64) -> Option<&V> {
        self.switch_at(step).map(|(_, version)| version)
    }

    /// The version at `step`, with its first step.
    pub fn switch_at(&self, step: u64) -> Option<(u64, &V)> {
        self.versions().rfind(|&(first_step, _)| first_step <= step)
    }

    pub fn newest(&self) -> Option<&V> {
        self.switches.last().map(|switch| &switch.version)
    }

    /// Each version with its first step.
    pub fn versions(&self) -> impl DoubleEndedIterator<Item = (u64, &V)> {
        self.switches.iter().map(|switch| (switch.step, &switch.version))
    }

    /// Each version with its steps.
    pub fn spans_mut(&mut self) -> impl Iterator<Item = (Range<u64>, &mut V)> {
        let ends: Vec<_> = self.switches.iter().skip(1).map(|next| next.step).chain([u64::MAX]).collect();
        self.switches.iter_mut().zip(ends).map(|(switch, end)| (switch.step..end, &mut switch.version))
    }

    /// The same ranks, with other versions in step order.
    pub fn with_versions<W>(&self, versions: impl IntoIterator<Item = (u64, W)>) -> Timeline<W> {
        Timeline {
            seat_count: self.seat_count,
            switches: versions.into_iter().map(|(step, version)| Switch { step, version }).collect(),
            started_below: self.started_below,
            seats: self.seats.clone(),
        }
    }

    pub fn has_seen(&self, seat: u32) -> bool {
        self.seats.contains_key(&seat)
    }

    /// The one among `seats` that this loader has had.
    pub fn seat_of(&self, seats: Range<u32>, loader: Option<&str>) -> Option<u32> {
        let is_own = |seat: &Seat| loader.is_some() && seat.loader.as_deref() == loader;
        self.seats.range(seats).find(|(_, seat)| is_own(seat)).map(|(&number, _)| number)
    }

    /// Where among `seats` a loader may join. A seat that was left goes before a new one, so that loaders that come
    /// and go never pass for replicas on other daemons.
    pub fn free_seat(&self, seats: Range<u32>, loader: Option<&str>) -> Option<u32> {
        let seats = self.seat_of(seats.clone(), loader).map_or(seats, |own| own..own + 1);
        let with_order = seats.filter_map(|number| match self.seats.get(&number) {
            Some(Seat { connected: true, .. }) => None,
            Some(Seat { pid: None, .. }) => Some((0, number)),
            None => Some((1, number)),
            Some(_absent) => Some((2, number)),
        });
        with_order.min().map(|(_, number)| number)
    }

    pub fn connected_seats(&self) -> impl Iterator<Item = u32> {
        self.seats.iter().filter(|(_, seat)| seat.connected).map(|(&number, _)| number)
    }

    /// The ranks, with their processes, that were connected when the daemon stopped and have not come back.
    pub fn absent_seats(&self) -> impl Iterator<Item = (u32, i32)> {
        self.seats.iter().filter(|(_, seat)| !seat.connected).filter_map(|(&number, seat)| Some((number, seat.pid?)))
    }

    pub fn left_seats(&self) -> impl Iterator<Item = u32> {
        self.seats.iter().filter(|(_, seat)| seat.pid.is_none()).map(|(&number, _)| number)
    }

    /// `resumed_at` is how far a rank that lost its connection had got, which may be further than was saved.
    pub fn join(&mut self, seat: u32, loader: Option<String>, pid: i32, resumed_at: Option<u64>) {
        let is_new = !self.has_seen(seat) && resumed_at.is_none();
        // A rank that comes back has dropped what was prefetched for it.
        if resumed_at.is_none() {
            self.keep_started(seat);
        }
        let starts = is_new.then_some(0);
        self.seats.insert(
            seat,
            Seat { loader, pid: Some(pid), next_step: resumed_at, sampled_step: None, connected: true, starts },
        );
    }

    pub fn leave(&mut self, seat: u32) {
        let seat = self.seats.entry(seat).or_default();
        (seat.pid, seat.connected) = (None, false);
    }

    /// Notes that the rank goes on from `step`. Says whether all ranks have now said so equally often.
    pub fn place(&mut self, seat: u32, step: u64) -> bool {
        self.keep_started(seat);
        let seat = self.seats.entry(seat).or_default();
        (seat.next_step, seat.starts) = (Some(step), seat.starts.map(|starts| starts + 1));
        // No other rank shares its requests, so they bind a step only while it stays there.
        seat.sampled_step.take_if(|own| *own != step);
        // Once all ranks have gone back, the steps that they took before no longer keep an edit waiting.
        let starts = seat.starts;
        let as_far = self.seats.values().filter(|seat| starts.is_some() && seat.starts == starts).count();
        let have_all_moved = self.seat_count == 1 || as_far == self.seat_count as usize;
        if have_all_moved {
            self.started_below = 0;
        }
        have_all_moved
    }

    /// Fixes the version of `step`: no edit will reach it any more.
    pub fn mark_started(&mut self, seat: u32, step: u64) {
        self.seats.entry(seat).or_default().next_step = Some(step.saturating_add(1));
    }

    /// Fixes the version of the step at which a rank asks for batches of its own seeds. Says whether the seat must be
    /// written down for that: otherwise a restarted daemon already waits for the rank to tell how far it had come.
    pub fn mark_sampled(&mut self, seat: u32, step: u64) -> bool {
        let seat = self.seats.entry(seat).or_default();
        seat.sampled_step.replace(step).or(seat.next_step).is_none()
    }

    pub fn is_sampled(&self, step: u64) -> bool {
        self.seats.values().any(|seat| seat.sampled_step == Some(step))
    }

    /// Lets an edit reach that step again.
    pub fn unmark_sampled(&mut self, seat: u32, step: u64) {
        self.seats.entry(seat).or_default().sampled_step.take_if(|own| *own == step);
    }

    /// Keeps edits from step 0, until all ranks have said where they start.
    pub fn fix_first_step(&mut self) {
        self.started_below = self.started_below.max(1);
    }

    /// Takes back the steps from `step` on, which the rank has started and its trainer will not get.
    pub fn take_back(&mut self, seat: u32, step: u64) {
        self.seats.entry(seat).or_default().next_step = Some(step);
    }

    /// The first step that no rank has started or is about to pass over.
    pub fn first_unstarted_step(&self) -> Result<u64, Hold> {
        if !self.is_complete() {
            return Err(Hold::Incomplete { joined: self.seats.len(), all: self.seat_count });
        }
        let mut step = self.started_below;
        for (&number, seat) in &self.seats {
            if seat.pid.is_some() && seat.fixed_below().is_some() && !seat.connected {
                return Err(Hold::Absent(number));
            }
            step = step.max(seat.fixed_below().unwrap_or(0));
        }
        Ok(step)
    }

    /// Whether a switch at `step` would make the run forget no version that a rank still needs.
    pub fn check_room(&self, step: u64) -> Result<(), Hold> {
        let is_full = self.switches.partition_point(|switch| switch.step < step) == MAX_SWITCHES;
        if is_full && self.lowest_needed_step() < self.switches[1].step { Err(Hold::Lagging) } else { Ok(()) }
    }

    /// Uses `version` from `step` on, in place of any that was to begin there or later.
    pub fn switch(&mut self, step: u64, version: V) {
        self.switches.retain(|switch| switch.step < step);
        if self.switches.len() == MAX_SWITCHES {
            self.switches.remove(0);
        }
        self.switches.push(Switch { step, version });
    }

    /// The first step that a rank may yet ask for. `asked_step` gives the one that a connected rank asked for last.
    pub fn first_wanted_step(&self, asked_step: impl Fn(u32) -> Option<u64>) -> u64 {
        let wanted = |(&number, seat): (&u32, &Seat)| {
            // Prefetched steps may have to be made again, also before a rank has asked for any.
            let earliest_step = seat.next_step.unwrap_or(0).saturating_sub(MAX_PREFETCH_STEPS);
            asked_step(number).filter(|_| seat.connected).unwrap_or(earliest_step)
        };
        self.seats.iter().filter(|(_, seat)| seat.pid.is_some()).map(wanted).min().unwrap_or(0)
    }

    fn keep_started(&mut self, seat: u32) {
        let next_step = self.seats.get(&seat).and_then(|seat| seat.next_step);
        self.started_below = self.started_below.max(next_step.unwrap_or(0));
    }

    fn lowest_needed_step(&self) -> u64 {
        let present = self.seats.values().filter(|seat| seat.pid.is_some());
        let slowest = present.map(|seat| seat.next_step.unwrap_or(0)).min().unwrap_or(u64::MAX);
        slowest.saturating_sub(MAX_PREFETCH_STEPS)
    }
}
