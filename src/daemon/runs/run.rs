//! One run: who is in it, and the lock under which steps start and edits land.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use serde_json::json;

use super::meter::Meter;
use super::saved::SavedRun;
use super::timeline::{MAX_SWITCHES, Timeline};
use super::warnings::Warnings;
use super::{RunKey, Shape};
use crate::channel::{ErrorKind, Refusal};
use crate::daemon::version::{StreamText, Version};
use crate::daemon::workers::Share;
use crate::daemon::{Daemon, blocking, events};
use crate::mix::{Checkpoint, StepMix};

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
            timeline: Timeline::new(shape.local_world_size),
            meter: Meter::default(),
            ready: None,
            skipped: None,
            offered: None,
            followed: None,
            saved: None,
            deserted_at: None,
            ended: false,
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
        state.timeline = saved.timeline.with_versions([]);
        state.note_desertion();
        state.saved = Some(saved);
        drop(state);
        run
    }

    /// Whether a new loader with this rank and shape is the start of another job that uses the same name.
    pub(super) fn is_over_for(&self, rank: u32, shape: &Shape) -> bool {
        let state = self.state.lock();
        let nobody_is_here = state.timeline.connected_ranks().next().is_none();
        state.deserted_at.is_some() || nobody_is_here && (state.timeline.has_seen(rank) || *shape != self.shape)
    }

    pub(super) fn admit(&self, rank: u32, pid: i32, shape: &Shape, resumed_at: Option<u64>) -> Result<(), Refusal> {
        let mut state = self.state.lock();
        let (own, connected) = (&self.shape, state.timeline.connected_ranks().collect::<Vec<_>>());
        let compared = [
            ("`world_size`", json!(shape.world_size), json!(own.world_size)),
            ("`local_world_size`", json!(shape.local_world_size), json!(own.local_world_size)),
            ("overrides", json!(shape.overrides), json!(own.overrides)),
        ];
        let problem = if let Some((what, theirs, ours)) = compared.iter().find(|(_, theirs, ours)| theirs != ours) {
            format!("rank {rank} has {what} {theirs}, but the other ranks have {ours}")
        } else if connected.contains(&rank) {
            format!("rank {rank} is already connected (a duplicate rank)")
        } else if connected.len() >= own.local_world_size as usize {
            format!("rank {rank} is one more than `local_world_size`, {}", own.local_world_size)
        } else {
            if resumed_at.is_none() && state.timeline.has_seen(rank) && state.timeline.versions().count() > 1 {
                self.warnings.add(format!(
                    "rank {rank} has joined run `{}` again while other ranks were still in it, so it gets the run's \
                     edits at the steps where they happened; to start from the file as it is now, use another `run`",
                    self.key.name
                ));
            }
            state.timeline.join(rank, pid, resumed_at);
            state.deserted_at = None;
            return Ok(());
        };
        let RunKey { stream, name, .. } = &self.key;
        Err(ErrorKind::Run.because(format!(
            "run `{name}` of stream `{stream}`: {problem}; if this is another job or loader, give it its own `run`"
        )))
    }

    /// Takes a rank out, and says whether that ends the run.
    pub(super) fn dismiss(&self, rank: u32, closed: bool) -> bool {
        let mut state = self.state.lock();
        state.timeline.leave(rank);
        state.meter.ranks.remove(&rank);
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
    pub async fn place(self: &Arc<Self>, daemon: &Arc<Daemon>, rank: u32, step: u64) {
        self.state.lock().timeline.place(rank, step);
        self.catch_up(daemon).await;
    }

    /// Starts the step at `cursor` and moves past it; None at the stream's end.
    ///
    /// An end that the trainer is told of (`is_awaited`) binds the other ranks as a batch would.
    pub fn start_step(&self, rank: u32, cursor: &mut Checkpoint, is_awaited: bool) -> Result<Option<Work>, Refusal> {
        let mut state = self.state.lock();
        let step = cursor.step();
        let version = state.version_at(step)?.clone();
        let mix = version.recipe.mixer().advance(cursor);
        if mix.is_some() || is_awaited && self.shape.world_size > 1 {
            state.timeline.mark_started(rank, step);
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
        if self.timeline.connected_ranks().next().is_none() && self.timeline.absent_ranks().next().is_none() {
            self.deserted_at = Some(Instant::now());
        }
    }
}
