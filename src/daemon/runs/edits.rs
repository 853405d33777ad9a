//! How an edit of its stream reaches a run.

use std::sync::Arc;

use super::run::{Run, RunState};
use super::saved::SavedRun;
use super::timeline::Hold;
use crate::channel::{ErrorKind, Refusal, Reply};
use crate::daemon::streams::StreamState;
use crate::daemon::version::{StreamText, Version};
use crate::daemon::{Daemon, blocking, events};
use crate::mix::Mode;

/// Why a run does not take an edit.
enum NotTaken {
    /// A new run with the same overrides could not use the file either.
    Broken(Refusal),
    /// It differs from the run's version in what cannot change in a run.
    Unfit(Refusal),
}

impl Run {
    /// Takes the stream's file if the run can, and gives the step of the switch if it is made at once.
    pub async fn follow(self: &Arc<Self>, daemon: &Arc<Daemon>) -> Option<u64> {
        // A run that is being prepared, perhaps for an hour of compiling, follows by itself afterwards.
        self.newest().ok()?;
        let _binding = self.binding.lock().await;
        let StreamState { text, good, error: stream_error, .. } = daemon.streams.get(&self.key.stream)?.state();
        let text = text.filter(|_| stream_error.is_none() || !self.shape.overrides.is_empty())?;
        if self.state.lock().followed.as_ref() == Some(&text) {
            return None;
        }
        let outcome = match (self.bind_edit(daemon, &text, good.filter(|good| good.text == text)).await, stream_error) {
            (Err(NotTaken::Broken(reason)), Some(logged)) => {
                if !reason.message.starts_with(&logged.message) {
                    events::reload_skipped(&self.key, &reason.message);
                }
                return None;
            }
            (Err(NotTaken::Broken(reason) | NotTaken::Unfit(reason)), _) => Err(reason),
            (Ok(version), _) => Ok(version),
        };
        {
            let mut state = self.state.lock();
            state.followed = Some(text.clone());
            state.skipped = outcome.as_ref().err().map(|refusal| refusal.message.clone());
            state.ready = outcome.clone().ok().flatten();
        }
        match outcome {
            Ok(_) => self.under_lock(daemon, Self::switch_if_ready).await.ok().flatten(),
            Err(reason) => {
                events::reload_skipped(&self.key, &reason.message);
                self.warnings.add(format!("the edit of {} reaches new runs only: {reason}", text.file));
                None
            }
        }
    }

    /// Whether the run has overrides, and with them found nothing wrong with this text.
    pub fn accepts_with_overrides(&self, text: &StreamText) -> bool {
        let state = self.state.lock();
        let was_skipped = state.ready.is_none() && state.skipped.is_some();
        !self.shape.overrides.is_empty() && state.followed.as_ref() == Some(text) && !was_skipped
    }

    /// The edit with this run's overrides and graphs; None if it changes no batch. `loaded` has its other graphs.
    async fn bind_edit(
        &self,
        daemon: &Daemon,
        text: &StreamText,
        loaded: Option<Arc<Version>>,
    ) -> Result<Option<Arc<Version>>, NotTaken> {
        let unfit = |reason: String| NotTaken::Unfit(ErrorKind::Stream.because(reason));
        let running = self.newest().map_err(NotTaken::Broken)?;
        let config = self.parse(text).await.map_err(NotTaken::Broken)?;
        let changes = running.recipe.config().changes_to(&config);
        if !changes.fixed.is_empty() {
            return Err(unfit(format!("{}, which cannot change in a run", changes.fixed.join("; "))));
        }
        let known: Vec<&Version> = [&*running].into_iter().chain(loaded.as_deref()).collect();
        let graphs = daemon.graphs.for_sources(&config, &known).await;
        let graphs = graphs.map_err(|error| NotTaken::Broken(error.refusal))?;
        let version = Version::bind(text.clone(), config, graphs).await.map_err(NotTaken::Broken)?;
        let (old, new) = (running.recipe.mixer(), version.recipe.mixer());
        let is_same =
            version.fingerprint() == running.fingerprint() || old.mode == Mode::Eval && old.sources == new.sources;
        if !is_same {
            if old.mode == Mode::Eval {
                return Err(unfit("an `eval` run keeps its sources, so that its passes can be compared".to_owned()));
            }
            version.recipe.check_follows(&running.recipe).map_err(|error| unfit(error.to_string()))?;
        }
        self.warn_of(daemon, &version);
        Ok((!is_same).then_some(version))
    }

    /// Saves the run after its ranks have changed, and takes an edit that was waiting for that.
    pub(super) async fn catch_up(self: &Arc<Self>, daemon: &Arc<Daemon>) {
        let switched = self.under_lock(daemon, |run, daemon, state| {
            let switched = run.switch_if_ready(daemon, state);
            if switched.is_none() {
                // A failure is logged. It matters only after a restart, and the trainer is warned then.
                run.save(daemon, state).ok();
            }
            switched
        });
        if let Ok(Some(step)) = switched.await {
            events::run_switched(&self.key.stream, &self.key.name, step);
        }
    }

    /// For `sync`: the fingerprints of the version in use and of the newest that the run could take.
    pub async fn offer(self: &Arc<Self>, daemon: &Arc<Daemon>) -> Result<Reply, Refusal> {
        self.under_lock(daemon, |run, daemon, state| {
            let fingerprint = |version: Option<&Arc<Version>>| version.map(|version| version.fingerprint());
            if state.timeline.is_complete() {
                // An edit may land between two ranks' offers, and clients compare them: so not the newest.
                let first = fingerprint(state.timeline.versions().next().map(|(_, first)| first)).unwrap_or_default();
                return Reply::Offered { current: first.clone(), ready: first, automatic: true };
            }
            let current = fingerprint(state.timeline.newest()).unwrap_or_default();
            let mut ready = fingerprint(state.ready.as_ref());
            if ready.is_some() && fingerprint(state.offered.as_ref()) != ready {
                let before = std::mem::replace(&mut state.offered, state.ready.clone());
                // Other hosts may act on the offer, so it must outlive a crash of this one.
                if run.save(daemon, state).is_err() {
                    (state.offered, ready) = (before, None);
                }
            }
            Reply::Offered { ready: ready.unwrap_or_else(|| current.clone()), current, automatic: false }
        })
        .await
    }

    /// For `sync`: uses an offered version from `step` on. Each of the host's ranks asks; the first makes the switch.
    pub async fn switch(self: &Arc<Self>, daemon: &Arc<Daemon>, fingerprint: String, step: u64) -> Result<(), Refusal> {
        self.under_lock(daemon, move |run, daemon, state| {
            let is_meant = |version: &Arc<Version>| version.fingerprint() == fingerprint;
            if state.timeline.version_at(step).is_some_and(is_meant) {
                return Ok(());
            }
            let version = state.offered.iter().chain(state.timeline.newest()).find(|version| is_meant(version));
            let version = version.filter(|_| !state.timeline.is_complete()).cloned();
            let version = version.ok_or_else(|| ErrorKind::Run.because("that version was not offered to this run"))?;
            run.commit(daemon, state, step, version)?;
            state.ready.take_if(|ready| is_meant(ready));
            events::run_switched(&run.key.stream, &run.key.name, step);
            Ok(())
        })
        .await?
    }

    fn switch_if_ready(&self, daemon: &Daemon, state: &mut RunState) -> Option<u64> {
        let version = state.ready.clone()?;
        let step = self.landing_step(state).ok()?;
        let Err(reason) = self.commit(daemon, state, step, version) else {
            (state.ready, state.skipped) = (None, None);
            return Some(step);
        };
        // The edit stays ready, and the sweep tries it again.
        if state.skipped.replace(reason.message.clone()).is_none() {
            events::reload_skipped(&self.key, &reason.message);
            self.warnings.add(format!("an edit of stream `{}` is held up: {reason}", self.key.stream));
        }
        None
    }

    fn landing_step(&self, state: &RunState) -> Result<u64, Hold> {
        let step = state.timeline.first_unstarted_step()?;
        // An end that a rank was told of counts as started, and no rank would get to a switch behind it.
        let end_step = state.timeline.newest().and_then(|version| version.recipe.mixer().end_step());
        if self.shape.seat_count() > 1 && end_step.is_some_and(|end| end + 1 == step) {
            Err(Hold::Ended)
        } else {
            Ok(step)
        }
    }

    /// In words, why the stream's latest edit is not in force in this run.
    pub fn edit_not_taken(&self, state: &RunState) -> Option<String> {
        Some(match (&state.ready, &state.skipped, self.landing_step(state)) {
            (None, skipped, _) => format!("the last edit is for new runs only: {}", skipped.as_ref()?),
            (_, _, Err(hold @ Hold::Incomplete { .. })) => format!("an edit is waiting for loader.sync(): {hold}"),
            (_, None, Err(Hold::Absent(seat))) => {
                format!("an edit is waiting: {}", Hold::Absent(self.shape.rank_of(seat)))
            }
            (_, Some(failure), _) => format!("an edit is waiting: {failure}"),
            (_, None, step) => format!("an edit is waiting: {}", step.err()?),
        })
    }

    /// Makes a switch, but only with its record written: no batch may use what a crash would forget.
    fn commit(&self, daemon: &Daemon, state: &mut RunState, step: u64, version: Arc<Version>) -> Result<(), Refusal> {
        let before = state.timeline.clone();
        state.timeline.switch(step, version).map_err(|hold| ErrorKind::Limit.because(hold))?;
        self.save(daemon, state).map_err(|error| {
            state.timeline = before;
            ErrorKind::Internal.because(format!("the state folder cannot be written: {error}"))
        })
    }

    fn save(&self, daemon: &Daemon, state: &RunState) -> std::io::Result<()> {
        if state.ended {
            return Ok(());
        }
        match &state.saved {
            Some(saved) => daemon.state.save(&self.key, &saved.with_ranks_of(&state.timeline)),
            None if state.timeline.newest().is_none() => Ok(()),
            None => daemon.state.save(&self.key, &SavedRun::of(self, state)),
        }
    }

    /// Runs something that writes to the state folder, off the runtime's thread and with no step starting meanwhile.
    async fn under_lock<T: Send + 'static>(
        self: &Arc<Self>,
        daemon: &Arc<Daemon>,
        action: impl FnOnce(&Self, &Daemon, &mut RunState) -> T + Send + 'static,
    ) -> Result<T, Refusal> {
        let (run, daemon) = (self.clone(), daemon.clone());
        blocking(move || action(&run, &daemon, &mut run.state.lock())).await
    }
}
