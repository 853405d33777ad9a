//! How an edit lands in a run: only once the state folder has it, since no batch may use what a crash would forget.
//!
//! One write is under way at a time. It holds up only the steps at or after the switch that it carries, if any.

use std::time::Duration;

use super::timeline::{Hold, Timeline};
use super::version::{Remembered, RunVersion, VersionOutline};
use crate::channel::{ErrorKind, Refusal};

/// How long anyone waits for a write. It cannot count as failed then, since it may still reach the disk.
pub const WRITE_PATIENCE: Duration = Duration::from_secs(30);

/// What the state folder keeps of a run.
#[derive(Clone)]
pub struct Record<V: RunVersion> {
    pub timeline: Timeline<Remembered<V>>,
    /// What `sync` was last told is ready. Other hosts may act on that, so it must outlive a crash of this one.
    pub offered: Option<V>,
    /// Whether the run was made anew for loaders whose own run the daemon had no record of.
    pub is_rebuilt: bool,
}

/// What has become of the stream file's latest text in a run.
pub enum Edit<V> {
    InForce,
    /// It reaches new runs only, for this reason.
    Skipped(String),
    /// It has not been tried yet, or its first write is under way.
    New(V),
    /// It waits for `sync`, or for ranks to come back.
    Waiting(V),
    /// It could have landed, and is tried again at each tick.
    HeldUp {
        version: V,
        reason: String,
    },
}

pub enum RunOutput<V: RunVersion> {
    /// To be answered with [`Run::written`](super::Run::written).
    Write(Record<V>),
    /// `at_once` says that an edit landed at its first try.
    Switched {
        step: u64,
        at_once: bool,
    },
    HeldUp {
        reason: String,
    },
    /// For the run's trainers.
    Warning(String),
}

/// Names a write that has been asked for. Whoever asked waits until it has ended, well or not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

/// What holds once a write has ended well.
enum Promise<V> {
    Switch { step: u64, version: V, at_once: bool },
    Offer(V),
}

struct Write<V> {
    ticket: Ticket,
    promise: Option<Promise<V>>,
}

/// A step whose frame is too large for a rank, so that the run cannot get past it with that version.
#[derive(Clone, Copy)]
pub struct Impasse {
    pub seat: u32,
    pub step: u64,
    pub digest: u64,
}

pub struct Edits<V: RunVersion> {
    /// Its seats are as they are now. Its versions are those that have been written.
    pub record: Record<V>,
    pub edit: Edit<V>,
    pub outputs: Vec<RunOutput<V>>,
    pub impasse: Option<Impasse>,
    /// Where a rank was last told that the stream ends. Sources that run out end it at a step that no version knows.
    pub told_end_step: Option<u64>,
    follows_edits: bool,
    asked: Ticket,
    done: Ticket,
    writing: Option<Write<V>>,
    /// What `sync` wants of the next write.
    wanted: Option<Promise<V>>,
    /// Why the last write failed.
    failure: Option<String>,
}

impl<V> Edit<V> {
    /// The version that the run has yet to take.
    pub fn version(&self) -> Option<&V> {
        match self {
            Self::New(version) | Self::Waiting(version) | Self::HeldUp { version, .. } => Some(version),
            Self::InForce | Self::Skipped(_) => None,
        }
    }
}

impl<V: RunVersion> Edits<V> {
    pub fn new(timeline: Timeline<Remembered<V>>, follows_edits: bool) -> Self {
        Self {
            record: Record { timeline, offered: None, is_rebuilt: false },
            impasse: None,
            told_end_step: None,
            follows_edits,
            edit: Edit::InForce,
            outputs: Vec::new(),
            asked: Ticket::default(),
            done: Ticket::default(),
            writing: None,
            wanted: None,
            failure: None,
        }
    }

    /// Has the record written as it is now, with the edit in it if that can land.
    pub fn save(&mut self) -> Ticket {
        self.asked.0 += 1;
        self.begin_write();
        self.asked
    }

    pub fn is_done(&self, ticket: Ticket) -> bool {
        self.done >= ticket
    }

    pub fn failure(&self) -> Option<&str> {
        self.failure.as_deref()
    }

    /// Whether edits land without `sync`.
    pub fn is_automatic(&self) -> bool {
        self.follows_edits && self.record.timeline.is_complete()
    }

    /// Tries again what has failed.
    pub fn retry(&mut self) {
        let has_failed = self.failure.is_some() || matches!(self.edit, Edit::HeldUp { .. });
        if self.writing.is_none() && (has_failed || self.way_out().is_some()) {
            self.save();
        }
    }

    /// From this step on, nobody can tell yet which version holds.
    pub fn pending_step(&self) -> Option<u64> {
        match self.writing.as_ref()?.promise {
            Some(Promise::Switch { step, .. }) => Some(step),
            _ => None,
        }
    }

    /// None if there is nothing to offer that has not been.
    pub fn offer(&mut self) -> Option<Ticket> {
        let version = self.edit.version().filter(|version| !is_same(self.record.offered.as_ref(), *version))?;
        self.wanted.get_or_insert(Promise::Offer(version.clone()));
        Some(self.save())
    }

    pub fn switch(&mut self, step: u64, version: V) -> Result<Ticket, Hold> {
        self.record.timeline.check_room(step)?;
        self.wanted = Some(Promise::Switch { step, version, at_once: false });
        Ok(self.save())
    }

    pub fn written(&mut self, outcome: Result<(), String>) {
        let Some(Write { ticket, promise }) = self.writing.take() else { return };
        (self.done, self.failure) = (ticket, outcome.err());
        match (promise, self.failure.clone()) {
            (Some(Promise::Switch { step, version, at_once }), None) => self.finish_switch(step, version, at_once),
            (Some(Promise::Offer(version)), None) => self.record.offered = Some(version),
            (Some(Promise::Switch { version, .. }), Some(reason))
                if self.is_automatic() && is_same(self.edit.version(), &version) =>
            {
                self.hold_up(version, reason);
            }
            _ => {}
        }
        self.begin_write();
    }

    /// The step at which the edit would land now.
    pub fn landing_step(&self) -> Result<u64, Hold> {
        if !self.follows_edits {
            return Err(Hold::NotFollowing);
        }
        let timeline = &self.record.timeline;
        let step = timeline.first_unstarted_step()?;
        // An end that a rank was told of counts as started, and no rank would get to a switch behind it.
        let end_step = timeline.newest().and_then(|version| version.mixer().end_step());
        // A rank that connects again has not started that step, but its trainer has been told all the same.
        let is_told = self.told_end_step.is_some_and(|end| (end..=end + 1).contains(&step));
        if timeline.seat_count() > 1 && (is_told || end_step.is_some_and(|end| end + 1 == step)) {
            Err(Hold::Ended)
        } else if end_step.is_some_and(|end| end + 1 == step && timeline.is_sampled(end)) {
            Err(Hold::Sampling)
        } else {
            Ok(step)
        }
    }

    /// The version that has landed behind an impasse, and the step to bring it forward to, once no rank has that step.
    pub fn way_out(&self) -> Option<(u64, V)> {
        let (Impasse { step, digest, .. }, timeline) = (self.impasse?, &self.record.timeline);
        let newest = timeline.newest().filter(|newest| newest.digest() != digest)?;
        let is_free = timeline.version_at(step)?.digest() == digest && self.landing_step().ok()? <= step;
        is_free.then_some(step).zip(newest.open.clone())
    }

    fn begin_write(&mut self) {
        if self.writing.is_some() || self.done == self.asked {
            return;
        }
        // Each of a host's ranks asks for the same switch, perhaps while the first one's is being written.
        let wanted = self.wanted.take().filter(|wanted| match wanted {
            Promise::Switch { step, version, .. } => !is_same(self.record.timeline.version_at(*step), version),
            Promise::Offer(_) => true,
        });
        let way_out =
            |edits: &Self| edits.way_out().map(|(step, version)| Promise::Switch { step, version, at_once: false });
        let promise = wanted.or_else(|| self.try_landing()).or_else(|| way_out(self));
        let mut record = self.record.clone();
        match &promise {
            Some(Promise::Switch { step, version, .. }) => record.timeline.switch(*step, version.clone().into()),
            Some(Promise::Offer(version)) => record.offered = Some(version.clone()),
            None => {}
        }
        self.writing = Some(Write { ticket: self.asked, promise });
        self.outputs.push(RunOutput::Write(record));
    }

    fn try_landing(&mut self) -> Option<Promise<V>> {
        let (version, at_once) = (self.edit.version()?.clone(), matches!(self.edit, Edit::New(_)));
        if is_same(self.record.timeline.newest(), &version) {
            // No batch changes, but its graphs may be at other paths now.
            self.record
                .timeline
                .spans_mut()
                .last()
                .into_iter()
                .for_each(|(_, newest)| *newest = version.clone().into());
            self.edit = Edit::InForce;
            return None;
        }
        let Ok(step) = self.landing_step() else {
            if at_once {
                self.edit = Edit::Waiting(version);
            }
            return None;
        };
        if let Err(hold) = self.record.timeline.check_room(step) {
            self.hold_up(version, hold.to_string());
            return None;
        }
        Some(Promise::Switch { step, version, at_once })
    }

    fn finish_switch(&mut self, step: u64, version: V, at_once: bool) {
        match (&self.edit, self.record.timeline.newest().and_then(|newest| newest.open.as_ref())) {
            (edit, _) if is_same(edit.version(), &version) => self.edit = Edit::InForce,
            // The file went back to the running version after this one had been offered.
            (Edit::InForce, Some(running)) if !is_same(Some(running), &version) => {
                self.edit = Edit::Waiting(running.clone());
            }
            _ => {}
        }
        self.record.timeline.switch(step, version.into());
        self.outputs.push(RunOutput::Switched { step, at_once });
    }

    fn hold_up(&mut self, version: V, reason: String) {
        if !matches!(self.edit, Edit::HeldUp { .. }) {
            self.outputs.push(RunOutput::HeldUp { reason: reason.clone() });
        }
        self.edit = Edit::HeldUp { version, reason };
    }
}

pub fn is_same(one: Option<&impl VersionOutline>, other: &impl VersionOutline) -> bool {
    one.is_some_and(|one| one.digest() == other.digest())
}

pub fn write_overdue() -> Refusal {
    let seconds = WRITE_PATIENCE.as_secs();
    ErrorKind::Internal.because(format!(
        "a write to the daemon's state folder has not ended in {seconds} s; check its disk, and try again"
    ))
}
