//! One run: who is in it, which steps they have started, and what `sync` may ask of it.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::edits::{Edit, Edits, RunOutput, Ticket, is_same};
use super::meter::Meter;
use super::shape::Shape;
use super::timeline::{Hold, MAX_SWITCHES, Timeline};
use super::version::{RunVersion, StartedStep};
use crate::channel::{ErrorKind, Hello, Refusal, Reply};
use crate::mix::Checkpoint;

/// How long a run outlives ranks that vanished without closing.
const LINGER: Duration = Duration::from_secs(3);
/// For this long after a run has begun, memory is kept for the ranks that are expected on this daemon.
const ARRIVAL_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub struct RunKey {
    pub uid: u32,
    pub stream: String,
    pub name: String,
}

/// After any call that takes it mutably, [`Self::take_outputs`] has what the caller must do.
pub struct Run<V> {
    pub key: RunKey,
    pub shape: Shape,
    pub meter: Meter<V>,
    edits: Edits<V>,
    /// Whether it has had a version, under this daemon or an earlier one.
    has_begun: bool,
    deserted_at: Option<Instant>,
    /// When its first rank was welcomed by this daemon.
    first_welcome_at: Option<Instant>,
}

impl<V: RunVersion> Run<V> {
    /// It has no version until [`Self::prepare`].
    pub fn new(key: RunKey, shape: Shape) -> Self {
        Self {
            edits: Edits::new(Timeline::new(shape.seat_count())),
            key,
            shape,
            meter: Meter::default(),
            has_begun: false,
            deserted_at: None,
            first_welcome_at: None,
        }
    }

    /// A run from before the daemon started, with the seats of `saved`. It too must be prepared.
    pub fn restored<W>(key: RunKey, shape: Shape, saved: &Timeline<W>, now: Instant) -> Self {
        let edits = Edits::new(saved.with_versions([]).with_seat_count(shape.seat_count()));
        let mut run = Self { edits, has_begun: true, ..Self::new(key, shape) };
        run.note_desertion(now);
        run
    }

    /// `versions` has each with its first step.
    pub fn prepare(&mut self, versions: Vec<(u64, V)>, offered: Option<V>) {
        let record = &mut self.edits.record;
        (record.timeline, record.offered) = (record.timeline.with_versions(versions), offered);
        self.has_begun = true;
    }

    pub fn timeline(&self) -> &Timeline<V> {
        &self.edits.record.timeline
    }

    pub fn take_outputs(&mut self) -> Vec<RunOutput<V>> {
        std::mem::take(&mut self.edits.outputs)
    }

    /// Whether a new loader is the start of another job that uses the same name.
    pub fn is_over_for(&self, hello: &Hello, shape: &Shape) -> bool {
        let (timeline, mut seats) = (self.timeline(), shape.seats_of(hello.rank));
        let nobody_is_here = timeline.connected_seats().next().is_none();
        let was_here = timeline.seat_of(seats.clone(), hello.loader.as_deref()).is_some();
        let is_stranger =
            self.shape.disagreement(shape).is_some() || !was_here && seats.all(|seat| timeline.has_seen(seat));
        self.deserted_at.is_some() || nobody_is_here && is_stranger
    }

    /// Gives the loader's seat. It is welcomed only after a [`Self::save`].
    pub fn join(&mut self, hello: &Hello, shape: &Shape, pid: i32, now: Instant) -> Result<u32, Refusal> {
        let (rank, RunKey { stream, name, .. }) = (hello.rank, &self.key);
        let Edits { record, outputs, .. } = &mut self.edits;
        let problem = if let Some(disagreement) = self.shape.disagreement(shape) {
            disagreement
        } else if let Some(seat) = record.timeline.free_seat(shape.seats_of(rank), hello.loader.as_deref()) {
            if !hello.resume && record.timeline.has_seen(seat) && record.timeline.versions().count() > 1 {
                outputs.push(RunOutput::Warning(format!(
                    "rank {rank} has joined run `{name}` again while other ranks were still in it, so it gets the run's \
                     edits at the steps where they happened; to start from the file as it is now, use another `run`"
                )));
            }
            record.timeline.join(seat, hello.loader.clone(), pid, hello.resume.then_some(hello.step));
            self.meter.join(seat, pid, now);
            self.deserted_at = None;
            return Ok(seat);
        } else {
            self.shape.excess()
        };
        Err(ErrorKind::Run.because(format!(
            "run `{name}` of stream `{stream}`: rank {rank} {problem}; if this is another job or loader, give it its \
             own `run`"
        )))
    }

    pub fn welcome(&mut self, seat: u32, waited: Duration, now: Instant) {
        self.first_welcome_at.get_or_insert(now);
        self.meter.welcome(seat, waited, now);
    }

    /// Takes a rank out, and says whether that ends the run. `closed` says that it said goodbye.
    pub fn leave(&mut self, seat: u32, closed: bool, now: Instant) -> bool {
        self.edits.record.timeline.leave(seat);
        self.meter.ranks.remove(&seat);
        self.note_desertion(now);
        let is_over = self.deserted_at.is_some() && (closed || !self.has_begun);
        if !is_over {
            self.save();
        }
        is_over
    }

    /// To be called about once a second. Says whether the run has ended, since nobody has come back to it.
    pub fn tick(&mut self, now: Instant) -> bool {
        let is_over = self.deserted_at.is_some_and(|at| now - at > LINGER);
        if !is_over {
            self.edits.retry();
        }
        is_over
    }

    /// How many of its loaders share this daemon: those that are here, and at first those that are expected.
    pub fn local_seat_count(&self, now: Instant) -> usize {
        let is_young = self.first_welcome_at.is_none_or(|at| now - at < ARRIVAL_PATIENCE);
        let expected = if is_young { self.shape.expected_local_seats() } else { 0 };
        self.meter.ranks.len().max(expected as usize).max(1)
    }

    /// Has the seats written down, and lands an edit that was waiting for them.
    pub fn save(&mut self) -> Ticket {
        self.edits.save()
    }

    /// Answers [`RunOutput::Write`].
    pub fn written(&mut self, outcome: Result<(), String>) {
        self.edits.written(outcome.map_err(|error| format!("the state folder cannot be written: {error}")));
    }

    pub fn is_done(&self, ticket: Ticket) -> bool {
        self.edits.is_done(ticket)
    }

    /// Notes where a rank goes on from. From here on, no edit picks a step before that. The rank's feed starts only
    /// once the ticket is done, or a crash could forget how far the rank had been.
    pub fn place(&mut self, seat: u32, step: u64) -> Ticket {
        self.edits.record.timeline.place(seat, step);
        self.save()
    }

    /// Whether the version of that step depends on a write that is under way.
    pub fn is_pending(&self, step: u64) -> bool {
        self.edits.pending_step().is_some_and(|pending| pending <= step)
    }

    pub fn version_at(&self, step: u64) -> Result<&V, Refusal> {
        self.timeline().version_at(step).ok_or_else(|| {
            ErrorKind::Limit.because(format!(
                "this run no longer has its stream as it was at step {step} (it remembers {MAX_SWITCHES} edits); \
                 load a later checkpoint, or open a new loader"
            ))
        })
    }

    /// Starts the step at `cursor`, which is not pending, and moves past it. None at the stream's end.
    ///
    /// An end that the trainer is told of (`is_awaited`) binds the other ranks as a batch would.
    pub(super) fn start_step(
        &mut self,
        seat: u32,
        cursor: &mut Checkpoint,
        is_awaited: bool,
    ) -> Result<Option<StartedStep<V>>, Refusal> {
        let step = cursor.step();
        let version = self.version_at(step)?.clone();
        let mix = version.mixer().advance(cursor);
        if mix.is_some() || is_awaited && self.shape.seat_count() > 1 {
            self.edits.record.timeline.mark_started(seat, step);
        }
        Ok(mix.map(|mix| StartedStep { version, mix, state_after: cursor.clone() }))
    }

    /// The file now gives this version. If it can land at once, it has by the time that the ticket is done.
    pub fn take_edit(&mut self, version: V) -> Ticket {
        self.edits.edit = Edit::New(version);
        self.save()
    }

    pub fn skip_edit(&mut self, reason: String) {
        self.edits.edit = Edit::Skipped(reason);
    }

    pub fn has_skipped_edit(&self) -> bool {
        matches!(self.edits.edit, Edit::Skipped(_))
    }

    /// In words, why the stream's latest edit is not in force in this run.
    pub fn edit_not_taken(&self) -> Option<String> {
        Some(match (&self.edits.edit, self.edits.landing_step()) {
            (Edit::InForce, _) => return None,
            (Edit::Skipped(reason), _) => format!("the last edit is for new runs only: {reason}"),
            (_, Err(hold @ Hold::Incomplete { .. })) => format!("an edit is waiting for loader.sync(): {hold}"),
            (Edit::HeldUp { reason, .. }, _) => format!("an edit is waiting: {reason}"),
            (_, Err(Hold::Absent(seat))) => format!("an edit is waiting: {}", Hold::Absent(self.shape.rank_of(seat))),
            (_, step) => format!("an edit is waiting: {}", step.err()?),
        })
    }

    /// The first half of an offer to `sync`. [`Self::offered`] is the answer, once any ticket is done.
    pub fn offer(&mut self) -> Option<Ticket> {
        if self.timeline().is_complete() { None } else { self.edits.offer() }
    }

    /// The fingerprints of the version in use, and of the newest that the run could take.
    pub fn offered(&self) -> Reply {
        let (record, fingerprint) = (&self.edits.record, |version: Option<&V>| version.map(V::fingerprint));
        if record.timeline.is_complete() {
            // An edit may land between two ranks' offers, and clients compare them: so not the newest.
            let first = fingerprint(record.timeline.versions().next().map(|(_, first)| first)).unwrap_or_default();
            return Reply::Offered { current: first.clone(), ready: first, automatic: true };
        }
        let current = fingerprint(record.timeline.newest()).unwrap_or_default();
        let ready = self.edits.edit.version().filter(|version| is_same(record.offered.as_ref(), version));
        Reply::Offered { ready: fingerprint(ready).unwrap_or_else(|| current.clone()), current, automatic: false }
    }

    /// The first half of `sync`'s switch to an offered version. [`Self::switched`] is the answer, once any ticket is done.
    pub fn switch(&mut self, fingerprint: &str, step: u64) -> Result<Option<Ticket>, Refusal> {
        if self.switched(fingerprint, step).is_ok() {
            return Ok(None);
        }
        let record = &self.edits.record;
        let version =
            record.offered.iter().chain(record.timeline.newest()).find(|known| known.fingerprint() == fingerprint);
        let version = version.filter(|_| !record.timeline.is_complete()).cloned();
        let version = version.ok_or_else(|| ErrorKind::Run.because("that version was not offered to this run"))?;
        self.edits.switch(step, version).map(Some).map_err(|hold| ErrorKind::Limit.because(hold))
    }

    pub fn switched(&self, fingerprint: &str, step: u64) -> Result<Reply, Refusal> {
        if self.timeline().version_at(step).is_some_and(|version| version.fingerprint() == fingerprint) {
            return Ok(Reply::Switched);
        }
        Err(ErrorKind::Internal.because(self.edits.failure().unwrap_or("the switch could not be written; try again")))
    }

    fn note_desertion(&mut self, now: Instant) {
        if self.timeline().connected_seats().next().is_none() && self.timeline().absent_seats().next().is_none() {
            self.deserted_at = Some(now);
        }
    }
}
