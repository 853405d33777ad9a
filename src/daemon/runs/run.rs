//! One run: who is in it, and the lock under which steps start and edits land.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::meter::Meter;
use super::saved::SavedRun;
use super::timeline::{MAX_SWITCHES, Timeline};
use super::warnings::Warnings;
use super::{RunKey, Shape};
use crate::channel::{ErrorKind, Hello, Refusal};
use crate::daemon::version::{StreamText, Version};
use crate::daemon::workers::Share;
use crate::daemon::{Daemon, blocking, events};
use crate::mix::{Checkpoint, StepMix};

/// For this long after a run has begun, memory is kept for the ranks that are expected on this daemon.
const ARRIVAL_PATIENCE: Duration = Duration::from_secs(60);

pub struct Run {
    pub key: RunKey,
    pub shape: Shape,
    pub share: Arc<Share>,
    pub warnings: Warnings,
    pub state: Mutex<RunState>,
    /// Held while graphs are opened for the run, so that its versions are made one at a time and in order.
    pub(super) binding: tokio::sync::Mutex<()>,
}

pub struct RunState {
    /// Has no version until the run is prepared.
    pub timeline: Timeline<Arc<Version>>,
    pub meter: Meter,
    /// An edit that waits for `sync`, or for a rank to come back.
    pub ready: Option<Arc<Version>>,
    /// Why the stream's latest edit does not reach this run.
    pub skipped: Option<String>,
    /// What `sync` last told a rank was ready.
    pub(super) offered: Option<Arc<Version>>,
    /// The last text of the stream that the run took or skipped.
    pub(super) followed: Option<StreamText>,
    /// The run's record from before a restart, until its graphs are open again.
    pub(super) saved: Option<SavedRun>,
    pub(super) deserted_at: Option<Instant>,
    pub(super) ended: bool,
    /// When its first rank was welcomed by this daemon.
    first_welcome_at: Option<Instant>,
}

/// A step that has been started: all that its batch depends on.
pub struct Work {
    pub version: Arc<Version>,
    pub mix: StepMix,
    pub state_after: Checkpoint,
}

impl Run {
    /// `resumed` says that its first rank expected to find it here.
    pub(super) fn new(key: RunKey, shape: Shape, resumed: bool) -> Arc<Self> {
        let state = RunState {
            timeline: Timeline::new(shape.seat_count()),
            meter: Meter::default(),
            ready: None,
            skipped: None,
            offered: None,
            followed: None,
            saved: None,
            deserted_at: None,
            ended: false,
            first_welcome_at: None,
        };
        let warnings = Warnings::default();
        if resumed {
            warnings.add(format!(
                "the daemon has no record of run `{}`, so it goes on with stream `{}` as its file is now; \
                 keep the daemon's state folder across restarts",
                key.name, key.stream
            ));
        }
        let share = Share::new();
        Arc::new(Self { key, shape, share, warnings, state: Mutex::new(state), binding: Default::default() })
    }

    pub(super) fn from_saved(saved: SavedRun) -> Arc<Self> {
        let run = Self::new(saved.key.clone(), saved.shape.clone(), false);
        let mut state = run.state.lock();
        state.timeline = saved.timeline.with_versions([]).with_seat_count(saved.shape.seat_count());
        state.note_desertion();
        state.saved = Some(saved);
        drop(state);
        run
    }

    /// Whether a new loader is the start of another job that uses the same name.
    pub(super) fn is_over_for(&self, hello: &Hello, shape: &Shape) -> bool {
        let state = self.state.lock();
        let (timeline, mut seats) = (&state.timeline, shape.seats_of(hello.rank));
        let nobody_is_here = timeline.connected_seats().next().is_none();
        let was_here = timeline.seat_of(seats.clone(), hello.loader.as_deref()).is_some();
        let is_stranger =
            self.shape.disagreement(shape).is_some() || !was_here && seats.all(|seat| timeline.has_seen(seat));
        state.deserted_at.is_some() || nobody_is_here && is_stranger
    }

    /// Gives the loader's seat.
    pub(super) fn admit(&self, hello: &Hello, shape: &Shape, pid: i32) -> Result<u32, Refusal> {
        let (mut state, rank) = (self.state.lock(), hello.rank);
        let problem = if let Some(disagreement) = self.shape.disagreement(shape) {
            disagreement
        } else if let Some(seat) = state.timeline.free_seat(shape.seats_of(rank), hello.loader.as_deref()) {
            if !hello.resume && state.timeline.has_seen(seat) && state.timeline.versions().count() > 1 {
                self.warnings.add(format!(
                    "rank {rank} has joined run `{}` again while other ranks were still in it, so it gets the run's \
                     edits at the steps where they happened; to start from the file as it is now, use another `run`",
                    self.key.name
                ));
            }
            state.timeline.join(seat, hello.loader.clone(), pid, hello.resume.then_some(hello.step));
            state.deserted_at = None;
            return Ok(seat);
        } else {
            self.shape.excess()
        };
        let RunKey { stream, name, .. } = &self.key;
        Err(ErrorKind::Run.because(format!(
            "run `{name}` of stream `{stream}`: rank {rank} {problem}; if this is another job or loader, give it its \
             own `run`"
        )))
    }

    pub fn note_welcome(&self, seat: u32, waited: Duration) {
        let mut state = self.state.lock();
        state.first_welcome_at.get_or_insert_with(Instant::now);
        state.meter.welcome(seat, waited);
    }

    /// How many of its loaders share this daemon: those that are here, and at first those that are expected.
    pub fn local_seat_count(&self) -> usize {
        let state = self.state.lock();
        let is_young = state.first_welcome_at.is_none_or(|at| at.elapsed() < ARRIVAL_PATIENCE);
        let expected = if is_young { self.shape.expected_local_seats() } else { 0 };
        state.meter.ranks.len().max(expected as usize).max(1)
    }

    /// Takes a rank out, and says whether that ends the run.
    pub(super) fn dismiss(&self, seat: u32, closed: bool) -> bool {
        let mut state = self.state.lock();
        state.timeline.leave(seat);
        state.meter.ranks.remove(&seat);
        state.note_desertion();
        let never_began = state.timeline.newest().is_none() && state.saved.is_none();
        state.deserted_at.is_some() && (closed || never_began)
    }

    /// Gives the run its versions, unless another rank has, and returns the newest.
    pub async fn prepare(self: &Arc<Self>, daemon: &Arc<Daemon>) -> Result<Arc<Version>, Refusal> {
        let binding = self.binding.lock().await;
        if self.newest().is_err() {
            let saved = self.state.lock().saved.clone();
            let (versions, offered) = match saved {
                Some(saved) => saved.reopen(daemon).await?,
                None => (vec![(0, self.first_version(daemon).await?)], None),
            };
            versions.iter().for_each(|(_, version)| self.warn_of(daemon, version));
            let mut state = self.state.lock();
            state.timeline = state.timeline.with_versions(versions);
            state.followed = state.timeline.newest().map(|version| version.text.clone());
            (state.offered, state.saved) = (offered, None);
        }
        drop(binding);
        // The file may have changed meanwhile.
        if let Some(step) = self.follow(daemon).await {
            events::run_switched(&self.key.stream, &self.key.name, step);
        }
        self.catch_up(daemon).await;
        self.newest()
    }

    /// The file and its data as they are now, with the run's overrides.
    async fn first_version(&self, daemon: &Daemon) -> Result<Arc<Version>, Refusal> {
        loop {
            let (stream, text) = daemon.streams.read_now(&self.key.stream).await?;
            let binding = async {
                let config = self.parse(&text).await?;
                let graphs = daemon.graphs.for_sources(&config, &[]).await.map_err(|error| error.refusal)?;
                Version::bind(text.clone(), config, graphs).await
            };
            // Until the stream has judged this text too, the run would follow it back to an older one.
            let judged = async { tokio::join!(binding, stream.settled()).0 };
            tokio::select! {
                biased;
                // A compile may take an hour, and what is saved meanwhile counts.
                () = stream.changed_from(&text) => {}
                version = judged => return version,
            }
        }
    }

    /// Tells the trainers of a version's warnings, and the log of those that the file alone does not have.
    pub(super) fn warn_of(&self, daemon: &Daemon, version: &Version) {
        let good = daemon.streams.get(&self.key.stream).and_then(|stream| stream.state().good);
        let logged = good.as_ref().map(|good| good.warnings()).unwrap_or_default();
        for warning in version.warnings() {
            if self.warnings.add(warning.clone()) && !logged.contains(&warning) {
                events::stream_warning(&self.key.stream, Some(&self.key.name), warning);
            }
        }
    }

    pub(super) async fn parse(&self, text: &StreamText) -> Result<crate::config::StreamConfig, Refusal> {
        let (text, overrides) = (text.clone(), self.shape.overrides.clone());
        blocking(move || text.parse(&overrides)).await?.map_err(|error| ErrorKind::Stream.because(error))
    }

    pub fn newest(&self) -> Result<Arc<Version>, Refusal> {
        let newest = self.state.lock().timeline.newest().cloned();
        newest.ok_or_else(|| ErrorKind::Internal.because("the run has no version yet"))
    }

    pub fn version_at(&self, step: u64) -> Result<Arc<Version>, Refusal> {
        self.state.lock().version_at(step).cloned()
    }

    /// Notes where a rank goes on from. From here on, no edit reaches a step before that.
    pub async fn place(self: &Arc<Self>, daemon: &Arc<Daemon>, seat: u32, step: u64) {
        self.state.lock().timeline.place(seat, step);
        self.catch_up(daemon).await;
    }

    /// Starts the step at `cursor` and moves past it; None at the stream's end.
    ///
    /// An end that the trainer is told of (`is_awaited`) binds the other ranks as a batch would.
    pub fn start_step(&self, seat: u32, cursor: &mut Checkpoint, is_awaited: bool) -> Result<Option<Work>, Refusal> {
        let mut state = self.state.lock();
        let step = cursor.step();
        let version = state.version_at(step)?.clone();
        let mix = version.recipe.mixer().advance(cursor);
        if mix.is_some() || is_awaited && self.shape.seat_count() > 1 {
            state.timeline.mark_started(seat, step);
        }
        drop(state);
        Ok(mix.map(|mix| Work { version, mix, state_after: cursor.clone() }))
    }
}

impl RunState {
    fn version_at(&self, step: u64) -> Result<&Arc<Version>, Refusal> {
        self.timeline.version_at(step).ok_or_else(|| {
            ErrorKind::Limit.because(format!(
                "this run no longer has its stream as it was at step {step} (it remembers {MAX_SWITCHES} edits); \
                 load a later checkpoint, or open a new loader"
            ))
        })
    }

    fn note_desertion(&mut self) {
        if self.timeline.connected_seats().next().is_none() && self.timeline.absent_seats().next().is_none() {
            self.deserted_at = Some(Instant::now());
        }
    }
}
