//! One run: who is in it, which steps they have started, and what `sync` may ask of it.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::accord::Accord;
use super::edits::{Edit, Edits, Impasse, RunOutput, Ticket, is_same};
use super::meter::Meter;
use super::shape::Shape;
use super::timeline::{Hold, MAX_SWITCHES, Timeline};
use super::version::{Remembered, RunVersion, StartedStep, VersionOutline};
use crate::channel::{ErrorKind, Hello, Lap, Refusal, Reply, SwitchId};
use crate::mix::{Call, Checkpoint, Mode};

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

/// The version that makes a batch of the trainer's own seeds, or what to wait for before asking again.
pub enum RequestVersion<V: RunVersion> {
    /// The step is pending.
    Pending,
    Saving(Ticket),
    /// Its graphs must be opened again.
    Closed(V::Outline),
    Open(V),
}

/// After any call that takes it mutably, [`Self::take_outputs`] has what the caller must do.
pub struct Run<V: RunVersion> {
    pub key: RunKey,
    pub shape: Shape,
    pub meter: Meter<V>,
    pub(super) accord: Accord,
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
            edits: Edits::new(Timeline::new(shape.seat_count()), shape.follow_edits),
            key,
            shape,
            meter: Meter::default(),
            accord: Accord::default(),
            has_begun: false,
            deserted_at: None,
            first_welcome_at: None,
        }
    }

    /// A run from before the daemon started, with the seats of `saved`. It too must be prepared.
    pub fn restored<W>(key: RunKey, shape: Shape, saved: &Timeline<W>, is_rebuilt: bool, now: Instant) -> Self {
        let mut edits = Edits::new(saved.with_versions([]).with_seat_count(shape.seat_count()), shape.follow_edits);
        edits.record.is_rebuilt = is_rebuilt;
        let mut run = Self { edits, has_begun: true, ..Self::new(key, shape) };
        run.note_desertion(now);
        run
    }

    /// `versions` has each with its first step. The last is open.
    pub fn prepare(&mut self, versions: Vec<(u64, Remembered<V>)>, offered: Option<V>) {
        let record = &mut self.edits.record;
        (record.timeline, record.offered) = (record.timeline.with_versions(versions), offered);
        self.has_begun = true;
    }

    pub fn timeline(&self) -> &Timeline<Remembered<V>> {
        &self.edits.record.timeline
    }

    /// None until it is prepared.
    pub fn newest(&self) -> Option<&V> {
        self.timeline().newest()?.open.as_ref()
    }

    /// None until it is prepared.
    pub fn mode(&self) -> Option<Mode> {
        Some(self.timeline().newest()?.mixer().mode)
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
        let had_seats = self.has_begun || record.timeline.connected_seats().next().is_some();
        let problem = if let Some(disagreement) = self.shape.disagreement(shape) {
            disagreement
        } else if let Some(seat) = record.timeline.free_seat(shape.seats_of(rank), hello.loader.as_deref()) {
            if !hello.resume && record.timeline.has_seen(seat) && record.timeline.versions().count() > 1 {
                outputs.push(RunOutput::Warning(format!(
                    "rank {rank} has joined run `{name}` again while other ranks were still in it, so it gets the run's \
                     edits at the steps where they happened; to start from the file as it is now, use another `run`"
                )));
            }
            if hello.resume && !record.timeline.has_seen(seat) {
                record.is_rebuilt |= !had_seats || hello.switch.is_some();
            }
            record.timeline.join(seat, hello.loader.clone(), pid, hello.resume.then_some(hello.step));
            if hello.resume && hello.has_sampled {
                record.timeline.mark_sampled(seat, hello.step);
            }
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

    /// Once the run is prepared: whether a loader that comes back gets the very batches that it would have had.
    pub fn check_return(&self, hello: &Hello) -> Result<(), Refusal> {
        let is_own = |(step, version): (u64, &Remembered<V>)| {
            hello.switch.as_ref().is_some_and(|switch| switch.step == step && switch.version == version.fingerprint())
        };
        if !hello.resume || !self.edits.record.is_rebuilt || self.timeline().versions().any(is_own) {
            return Ok(());
        }
        let RunKey { stream, name, .. } = &self.key;
        Err(ErrorKind::Run.because(format!(
            "the daemon has lost its record of run `{name}`, and stream `{stream}` or its data may no longer be what \
             this loader had at step {}; to go on with them as they are now, load state_dict() into new loaders. \
             Keep the daemon's state folder across restarts",
            hello.step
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
            self.close_passed_versions();
        }
        is_over
    }

    /// Whether no rank is still on its way back to its batches after a restart.
    pub fn have_all_returned(&self) -> bool {
        self.timeline().absent_seats().next().is_none() && self.meter.ranks.values().all(|rank| rank.step.is_some())
    }

    /// The versions from `step` on. A rank that is placed there starts only once they are all open.
    pub fn outlines_from(&self, step: u64) -> Vec<V::Outline> {
        let first_step = self.timeline().switch_at(step).map_or(0, |(first_step, _)| first_step);
        let versions = self.timeline().versions().filter(|(at, _)| *at >= first_step);
        versions.map(|(_, version)| version.outline.clone()).collect()
    }

    /// Uses `version` wherever the timeline has that outline. Each switch keeps its own text and paths.
    pub fn reopen(&mut self, outline: &V::Outline, version: &V) {
        let spans = self.edits.record.timeline.spans_mut();
        spans
            .filter(|(_, known)| known.digest() == outline.digest())
            .for_each(|(_, known)| known.open = Some(version.clone()));
    }

    fn close_passed_versions(&mut self) {
        let wanted_step = self.timeline().first_wanted_step(|seat| self.meter.ranks.get(&seat)?.step);
        let spans = self.edits.record.timeline.spans_mut();
        spans.filter(|(steps, _)| steps.end <= wanted_step).for_each(|(_, version)| version.open = None);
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
        if self.edits.record.timeline.place(seat, step) {
            self.edits.told_end_step = None;
        }
        self.save()
    }

    /// Whether the version of that step depends on a write that is under way.
    pub fn is_pending(&self, step: u64) -> bool {
        self.edits.pending_step().is_some_and(|pending| pending <= step)
    }

    pub fn version_at(&self, step: u64) -> Result<&Remembered<V>, Refusal> {
        self.timeline().version_at(step).ok_or_else(|| {
            ErrorKind::Limit.because(format!(
                "this run no longer has its stream as it was at step {step} (it remembers {MAX_SWITCHES} edits, \
                 while the state folder lasts); load a later checkpoint, or open a new loader"
            ))
        })
    }

    /// The version for a derived loader. A parent at step 0 has taken no batch that would fix it for the other ranks.
    pub fn derive_at(&mut self, step: u64) -> Result<V::Outline, Refusal> {
        let outline = self.version_at(step)?.outline.clone();
        self.edits.record.timeline.fix_first_step();
        Ok(outline)
    }

    /// Fixes the version of a rank's step as its batch would, so that equal requests there give equal batches.
    pub fn version_for_request(&mut self, seat: u32, step: u64) -> Result<RequestVersion<V>, Refusal> {
        if self.is_pending(step) {
            return Ok(RequestVersion::Pending);
        }
        let Remembered { outline, open } = self.version_at(step)?.clone();
        if self.edits.record.timeline.mark_sampled(seat, step) {
            return Ok(RequestVersion::Saving(self.save()));
        }
        Ok(open.map_or(RequestVersion::Closed(outline), RequestVersion::Open))
    }

    /// The switch by which the run came to the version that it has at `step`.
    pub fn switch_id(&self, step: u64) -> Option<SwitchId> {
        let (step, version) = self.timeline().switch_at(step).or_else(|| self.timeline().versions().next())?;
        Some(SwitchId { step, version: version.fingerprint() })
    }

    /// Starts the step at `cursor`, which is not pending, and moves past it. None at the stream's end.
    ///
    /// An end that the trainer is told of (`is_awaited`) binds the other ranks as a batch would.
    pub(super) fn start_step(
        &mut self,
        seat: u32,
        cursor: &mut Checkpoint,
        call: Option<&Call>,
        is_awaited: bool,
    ) -> Result<Option<StartedStep<V>>, Refusal> {
        let step = cursor.step();
        let closed = || ErrorKind::Internal.because(format!("the graphs of step {step} are closed; seek to it"));
        let version = self.version_at(step)?.open.clone().ok_or_else(closed)?;
        let mix = version.mixer().advance_steered(cursor, call);
        if mix.is_some() {
            self.edits.told_end_step.take_if(|end_step| *end_step == step);
        } else if is_awaited {
            self.edits.told_end_step = Some(step);
        }
        if mix.is_some() || is_awaited && self.shape.seat_count() > 1 {
            self.edits.record.timeline.mark_started(seat, step);
        }
        Ok(mix.map(|mix| StartedStep { version, mix, state_after: cursor.clone() }))
    }

    /// A rank gives up the steps from `step` on, so an edit may reach them again. If that step's frame `is_too_large`,
    /// even one that has landed later does. Says whether that is under way.
    pub(super) fn take_back(&mut self, seat: u32, step: u64, is_too_large: bool) -> bool {
        self.edits.record.timeline.take_back(seat, step);
        if is_too_large && let Ok(version) = self.version_at(step) {
            self.edits.impasse = Some(Impasse { seat, step, digest: version.digest() });
            self.edits.record.timeline.unmark_sampled(seat, step);
        }
        let has_way_out = is_too_large && self.edits.failure().is_none() && self.edits.way_out().is_some();
        if has_way_out {
            self.save();
        }
        has_way_out && self.is_pending(step)
    }

    /// Ranks that go back to such a step one by one must not prefetch it, or an undo would never find it free.
    pub(super) fn is_impasse(&self, step: u64) -> bool {
        let is_in_force = |digest| self.timeline().version_at(step).is_some_and(|version| version.digest() == digest);
        self.edits.impasse.is_some_and(|impasse| impasse.step == step && is_in_force(impasse.digest))
    }

    /// The error says that the ranks steer differently.
    pub(super) fn note_taken(&mut self, lap: Lap, step: &StartedStep<V>) -> Result<(), Refusal> {
        if self.shape.seat_count() > 1 { self.accord.note_taken(lap, step) } else { Ok(()) }
    }

    pub(super) fn note_sent(&mut self, seat: u32, step: u64) {
        self.edits.impasse.take_if(|impasse| (impasse.seat, impasse.step) == (seat, step));
    }

    /// The file now gives this version. If it can land at once, it has by the time that the ticket is done.
    pub fn take_edit(&mut self, version: V) -> Ticket {
        self.edits.edit = Edit::New(version);
        self.save()
    }

    pub fn skip_edit(&mut self, reason: String) {
        self.edits.edit = Edit::Skipped(reason);
    }

    /// The version that the run has been given and has yet to take.
    pub fn waiting_edit(&self) -> Option<&V> {
        self.edits.edit.version()
    }

    /// Why the stream's latest edit reaches new runs only.
    pub fn skipped_edit(&self) -> Option<&str> {
        if let Edit::Skipped(reason) = &self.edits.edit { Some(reason) } else { None }
    }

    /// In words, why the stream's latest edit is not in force in this run.
    pub fn edit_not_taken(&self) -> Option<String> {
        Some(match (&self.edits.edit, self.edits.landing_step()) {
            (Edit::InForce, _) => return None,
            (Edit::Skipped(reason), _) => format!("the last edit is for new runs only: {reason}"),
            (_, Err(hold @ (Hold::Incomplete { .. } | Hold::NotFollowing))) => self.describe_hold(hold),
            (Edit::HeldUp { reason, .. }, _) => format!("an edit is waiting: {reason}"),
            (_, Err(hold)) => self.describe_hold(hold),
            (_, Ok(_)) => "an edit is waiting: the state folder is being written".to_owned(),
        })
    }

    /// The step from which the run would have `version` if it were given it now, or in words what that would wait for.
    pub fn foresee_edit(&self, version: &V) -> Result<u64, String> {
        match self.timeline().versions().next_back() {
            Some((step, newest)) if newest.digest() == version.digest() => return Ok(step),
            _ => {}
        }
        let step = self.edits.landing_step().and_then(|step| self.timeline().check_room(step).map(|()| step));
        let step = step.map_err(|hold| self.describe_hold(hold))?;
        self.edits.failure().map_or(Ok(step), |failure| Err(format!("an edit is waiting: {failure}")))
    }

    fn describe_hold(&self, hold: Hold) -> String {
        match hold {
            Hold::Incomplete { .. } | Hold::NotFollowing => format!("an edit is waiting for loader.sync(): {hold}"),
            Hold::Absent(seat) => format!("an edit is waiting: {}", Hold::Absent(self.shape.rank_of(seat))),
            Hold::Lagging | Hold::Ended | Hold::Sampling => format!("an edit is waiting: {hold}"),
        }
    }

    /// The first half of an offer to `sync`. [`Self::offered`] is the answer, once any ticket is done.
    pub fn offer(&mut self) -> Option<Ticket> {
        if self.edits.is_automatic() { None } else { self.edits.offer() }
    }

    /// The fingerprints of the version in use, and of the newest that the run could take.
    pub fn offered(&self) -> Reply {
        let record = &self.edits.record;
        if self.edits.is_automatic() {
            // An edit may land between two ranks' offers, and clients compare them: so not the newest.
            let first = self.switch_id(0).map(|first| first.version).unwrap_or_default();
            return Reply::Offered { current: first.clone(), ready: first, automatic: true };
        }
        let current = self.newest().map(V::fingerprint).unwrap_or_default();
        let ready = self.edits.edit.version().filter(|version| is_same(record.offered.as_ref(), *version));
        Reply::Offered { ready: ready.map_or_else(|| current.clone(), V::fingerprint), current, automatic: false }
    }

    /// The first half of `sync`'s switch to an offered version. [`Self::switched`] is the answer, once any ticket is done.
    pub fn switch(&mut self, fingerprint: &str, step: u64) -> Result<Option<Ticket>, Refusal> {
        if self.switched(fingerprint, step).is_ok() {
            return Ok(None);
        }
        let version =
            self.edits.record.offered.iter().chain(self.newest()).find(|known| known.fingerprint() == fingerprint);
        let version = version.filter(|_| !self.edits.is_automatic()).cloned();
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
