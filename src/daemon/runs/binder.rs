//! Makes a run's versions: the stream's text, with the run's overrides and graphs.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use parking_lot::Mutex;

use super::growth::grown_graphs;
use super::live::LiveRun;
use super::names::{earlier_graphs, earlier_seeds};
use super::reopen::{Reopener, parse};
use super::trial::Trial;
use crate::channel::{ErrorKind, Refusal};
use crate::config::SourceConfig;
use crate::daemon::blocking::blocking;
use crate::daemon::graphs::Graphs;
use crate::daemon::streams::{StreamState, Streams};
use crate::daemon::version::{Outline, SavedGraph, StreamText, Version};
use crate::graph::GraphOptions;
use crate::mix::Mode;
use crate::monitor::events;
use crate::run::{MemoryPool, Run, RunKey, RunVersion, VersionOutline};

#[derive(Clone)]
pub struct Binder {
    pub streams: Arc<Streams>,
    pub graphs: Arc<Graphs>,
    pub pool: Arc<Mutex<MemoryPool>>,
}

/// Where a new run gets its first version from.
#[derive(Default)]
pub struct RunOrigin {
    /// A version of its parent's. With none, it takes the file and the data as they are now.
    pub inherited: Option<Arc<Outline>>,
    /// Above 0 only for a run that is rebuilt for loaders that have taken an edit.
    pub first_step: u64,
}

/// Why a run does not take an edit.
pub(super) enum NotTaken {
    /// A new run with the same overrides could not use the file either.
    Broken(Refusal),
    /// It differs from the run's version in what cannot change in a run.
    Unfit(Refusal),
}

/// What becomes of an edit that a run has skipped.
#[derive(Clone, Copy, PartialEq)]
pub enum Skipped {
    Stands,
    /// Its data may have been mended, or a limit raised.
    IsJudgedAgain,
}

impl Binder {
    /// Gives the run its versions, unless another rank has, and has its seats written down.
    pub async fn prepare(&self, run: &Arc<LiveRun>, origin: RunOrigin) -> Result<(), Refusal> {
        let binding = run.binding.lock().await;
        if newest(run).is_none() {
            let saved = run.saved.lock().clone();
            let (versions, offered) = match (saved, origin.inherited) {
                (Some(saved), _) => self.reopener(run).restore(&saved).await?,
                (None, Some(inherited)) => {
                    let version = self.reopener(run).reopen(&inherited.saved).await?;
                    (vec![(0, version.into())], None)
                }
                (None, None) => (vec![(origin.first_step, self.first_version(run).await?.into())], None),
            };
            versions.iter().flat_map(|(_, version)| &version.open).for_each(|version| self.warn_of(run, version));
            versions.iter().for_each(|(_, version)| run.names.lock().note_version(&version.outline));
            *run.judged_text.lock() = versions.last().map(|(_, version)| version.outline.saved.text.clone());
            *run.saved.lock() = None;
            run.act(|machine| machine.prepare(versions, offered));
            run.note_versions();
        }
        drop(binding);
        // The file may have changed meanwhile.
        if let Some(step) = self.follow(run, Skipped::Stands).await {
            events::run_switched(&run.key.stream, &run.key.name, step);
        }
        run.until_done(Some(run.act(Run::save))).await
    }

    /// The version with sound graphs. The run may have closed them, or their files in the cache may have been damaged.
    pub async fn open(&self, run: &LiveRun, outline: &Arc<Outline>) -> Result<Arc<Version>, Refusal> {
        let is_meant = |open: &Arc<Version>| open.digest() == outline.digest();
        let held = run.machine().timeline().versions().rev().find_map(|(_, known)| known.open.clone().filter(is_meant));
        let version = match held {
            Some(version) if version.is_sound().await => version,
            _ => self.reopener(run).reopen(&outline.saved).await?,
        };
        run.machine().reopen(outline, &version);
        Ok(version)
    }

    /// Opens all that a rank needs from the step at which it has been placed.
    pub async fn open_from(&self, run: &LiveRun, step: u64) -> Result<(), Refusal> {
        let outlines = run.machine().outlines_from(step);
        for outline in outlines {
            self.open(run, &outline).await?;
        }
        Ok(())
    }

    /// Takes the stream's file and its graphs' new parts if the run can, and gives the step of a switch made at once.
    pub async fn follow(&self, run: &Arc<LiveRun>, skipped: Skipped) -> Option<u64> {
        let edited = self.follow_file(run, skipped).await;
        self.follow_growth(run).await.or(edited)
    }

    /// Gives the step of the switch if it is made at once. The run keeps its own text, whatever the file says now.
    async fn follow_growth(&self, run: &Arc<LiveRun>) -> Option<u64> {
        run.machine().newest().filter(|_| run.shape.parent.is_none())?;
        let _binding = run.binding.lock().await;
        let (running, waiting, skipped) = {
            let machine = run.machine();
            (machine.newest()?.clone(), machine.waiting_edit().cloned(), machine.skipped_edit().map(str::to_owned))
        };
        let base = waiting.unwrap_or_else(|| running.clone());
        let grown = grown_graphs(&self.graphs, self.streams.get(&run.key.stream)?.state(), &base).await?;
        grown.passed_over.iter().for_each(|reason| warn_of_new_parts(run, reason));
        let bound = match Version::bind(base.text.clone(), base.recipe.config().clone(), grown.data?).await {
            Ok(version) => self.check_edit(run, running, version).await,
            Err(refusal) => Err(NotTaken::Unfit(refusal)),
        };
        let version = match bound {
            Ok(version) => version,
            Err(NotTaken::Broken(reason) | NotTaken::Unfit(reason)) => {
                warn_of_new_parts(run, &reason.message);
                return None;
            }
        };
        let step = run.take_edit(version).await;
        if let Some(reason) = skipped.filter(|_| step.is_some()) {
            run.act(|machine| machine.skip_edit(reason));
        }
        step
    }

    async fn follow_file(&self, run: &Arc<LiveRun>, skipped: Skipped) -> Option<u64> {
        // A run that is being prepared, perhaps for an hour of compiling, follows by itself afterwards.
        newest(run).filter(|_| run.shape.parent.is_none())?;
        let _binding = run.binding.lock().await;
        let RunKey { stream, name, .. } = &run.key;
        let StreamState { text, good, error: stream_error, .. } = self.streams.get(stream)?.state();
        let text = text.filter(|_| stream_error.is_none() || !run.shape.overrides.is_empty())?;
        let is_judged = run.judged_text.lock().as_ref() == Some(&text);
        let earlier_reason = run.machine().skipped_edit().filter(|_| is_judged).map(str::to_owned);
        if is_judged && (skipped == Skipped::Stands || earlier_reason.is_none()) {
            return None;
        }
        let bound = self.bind_edit(run, newest(run)?, &text, good.filter(|good| good.text == text)).await;
        if let (Err(NotTaken::Broken(reason)), Some(logged)) = (&bound, stream_error) {
            if !reason.message.starts_with(&logged.message) {
                events::reload_skipped(stream, name, &reason.message);
            }
            return None;
        }
        *run.judged_text.lock() = Some(text.clone());
        match bound {
            Ok(version) => {
                self.warn_of(run, &version);
                run.take_edit(version).await
            }
            Err(NotTaken::Broken(reason) | NotTaken::Unfit(reason))
                if earlier_reason.as_ref() == Some(&reason.message) =>
            {
                None
            }
            Err(NotTaken::Broken(reason) | NotTaken::Unfit(reason)) => {
                events::reload_skipped(stream, name, &reason.message);
                run.warnings.add(format!("the edit of {} reaches new runs only: {reason}", text.file));
                run.act(|machine| machine.skip_edit(reason.message));
                None
            }
        }
    }

    /// The file and its data as they are now, with the run's overrides.
    async fn first_version(&self, run: &LiveRun) -> Result<Arc<Version>, Refusal> {
        loop {
            let (stream, text) = self.streams.read_now(&run.key.stream).await?;
            let binding = async {
                let config = parse(&text, &run.shape.overrides).await?;
                run.wanted_graphs.note(&config);
                let graphs = self.graphs.for_sources(&config, &[]).await.map_err(|error| error.refusal)?;
                Version::bind(text.clone(), config, graphs).await
            };
            // Until the stream has judged this text too, the run would follow it back to an older one.
            let judged = async { tokio::join!(binding, stream.settled()).0 };
            tokio::select! {
                biased;
                // A compile may take an hour, and what is saved meanwhile counts.
                () = stream.changed_from(&text) => {}
                version = judged => {
                    stream.compare_with_new_run(version.as_deref().ok()).await;
                    return version;
                }
            }
        }
    }

    /// The edit with this run's overrides and graphs. `loaded` has the graphs that the run has never had.
    pub(super) async fn bind_edit(
        &self,
        run: &LiveRun,
        running: Arc<Version>,
        text: &StreamText,
        loaded: Option<Arc<Version>>,
    ) -> Result<Arc<Version>, NotTaken> {
        let config = parse(text, &run.shape.overrides).await.map_err(NotTaken::Broken)?;
        let changes = running.recipe.config().changes_to(&config);
        if !changes.fixed.is_empty() {
            return Err(unfit(format!("{}, which cannot change in a run", changes.fixed.join("; "))));
        }
        run.wanted_graphs.note(&config);
        let known: Vec<&Version> = [&*running].into_iter().chain(loaded.as_deref()).collect();
        let mut graphs =
            self.graphs.graphs_of(&config, &known).await.map_err(|error| NotTaken::Broken(error.refusal))?;
        let (outlines, options) = (run.machine().outlines_from(0), GraphOptions::for_stream(&config.batch));
        for ((source, graph), earlier) in
            config.sources.iter().zip(&mut graphs).zip(earlier_graphs(&outlines, &config.sources))
        {
            // A source that comes back gets the data that it had, as if it had never left.
            let is_other = |earlier: &&SavedGraph| earlier.content_hash != format!("{:016x}", graph.content_hash);
            if let Some(earlier) = earlier.filter(is_other) {
                let reopened = self.graphs.reopen(&source.location, &options, earlier.wanted());
                *graph = reopened.await.map_err(|refusal| gone(source, refusal))?;
            }
        }
        let data = self.graphs.with_seed_tables(&config, graphs, &known).await;
        let mut data = data.map_err(|error| NotTaken::Broken(error.refusal))?;
        for (source, open) in config.sources.iter().zip(&mut data) {
            if let (Some(table), Some(now)) = (&source.seed_table, &mut open.seed_table)
                && let Some(earlier) = earlier_seeds(&outlines, source).filter(|earlier| !earlier.is(now))
            {
                let reopened = self.graphs.open_seeds(source, table, &open.graph, Some(earlier.clone())).await;
                *now = reopened.map_err(|error| gone(source, error.refusal))?;
            }
        }
        let version = Version::bind(text.clone(), config, data).await.map_err(NotTaken::Broken)?;
        self.check_edit(run, running, version).await
    }

    /// Gives the version that the run is to have.
    async fn check_edit(
        &self,
        run: &LiveRun,
        running: Arc<Version>,
        version: Arc<Version>,
    ) -> Result<Arc<Version>, NotTaken> {
        let (old, new, outlines) = (running.mixer(), version.mixer(), run.machine().outlines_from(0));
        if version.digest() != running.digest() {
            if old.mode == Mode::Eval {
                let reason = "an `eval` run keeps its sources, so that its passes can be compared";
                return if old.sources == new.sources { Ok(running) } else { Err(unfit(reason.to_owned())) };
            }
            run.names.lock().conflict(&version.outline()).map_or(Ok(()), |conflict| Err(unfit(conflict)))?;
            let reached = run.machine().meter.latest.as_ref().map(|latest| latest.state_after.categories().clone());
            let categories = reached.unwrap_or_default().extended(&old.categories);
            categories.conflict_with(&new.categories).map_or(Ok(()), |conflict| Err(unfit(conflict)))?;
            version.recipe.check_follows(&running.recipe).map_err(|error| unfit(error.to_string()))?;
            // Going back to a version that the run has had always passes.
            if outlines.iter().all(|outline| outline.digest() != version.digest()) {
                let (trial, edit) = (self.trial_for(run), version.clone());
                let objection = blocking(move || trial.objection(&edit.recipe, &running.recipe)).await;
                objection.map_err(NotTaken::Unfit)?.map_or(Ok(()), |objection| Err(unfit(objection)))?;
            }
        }
        Ok(version)
    }

    fn reopener<'a>(&'a self, run: &'a LiveRun) -> Reopener<'a> {
        Reopener {
            graphs: &self.graphs,
            streams: &self.streams,
            stream: &run.key.stream,
            overrides: &run.shape.overrides,
            wanted_graphs: &run.wanted_graphs,
        }
    }

    fn trial_for(&self, run: &LiveRun) -> Trial {
        let machine = run.machine();
        Trial {
            step: machine.meter.latest.as_ref().map_or(0, |latest| latest.mix.step),
            world_size: run.shape.world_size,
            resident_features: !run.gathers_node_columns.load(Relaxed),
            max_frame_bytes: self.pool.lock().max_frame_bytes() / machine.local_seat_count(Instant::now()),
        }
    }

    /// Tells the trainers of a version's warnings, and the log of those that the file alone does not have.
    fn warn_of(&self, run: &LiveRun, version: &Version) {
        let RunKey { stream, name, .. } = &run.key;
        let good = self.streams.get(stream).and_then(|stream| stream.state().good);
        let logged = good.as_ref().map(|good| good.warnings()).unwrap_or_default();
        for warning in version.warnings() {
            if run.warnings.add(warning.clone()) && !logged.contains(&warning) {
                events::stream_warning(stream, Some(name), warning);
            }
        }
        // The log has this as `source_degraded`.
        for source in &version.recipe.config().sources {
            if let Some(reason) = self.graphs.degraded(source) {
                run.warnings.add(format!(
                    "source `{}` is served from the cache, and may be out of date: {reason}",
                    source.name
                ));
            }
        }
    }
}

fn warn_of_new_parts(run: &LiveRun, reason: &str) {
    let reason = format!("new parts are not taken: {reason}");
    if run.warnings.add(reason.clone()) {
        events::reload_skipped(&run.key.stream, &run.key.name, &reason);
    }
}

fn unfit(reason: String) -> NotTaken {
    NotTaken::Unfit(ErrorKind::Stream.because(reason))
}

fn gone(source: &SourceConfig, refusal: Refusal) -> NotTaken {
    unfit(format!("source `{}`: {refusal}, or give the new data a new name", source.name))
}

fn newest(run: &LiveRun) -> Option<Arc<Version>> {
    run.machine().newest().cloned()
}
