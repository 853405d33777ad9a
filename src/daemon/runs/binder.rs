//! Makes a run's versions: the stream's text, with the run's overrides and graphs.

use std::sync::Arc;

use super::live::LiveRun;
use crate::channel::{ErrorKind, Refusal};
use crate::config::StreamConfig;
use crate::daemon::blocking::blocking;
use crate::daemon::graphs::Graphs;
use crate::daemon::streams::{StreamState, Streams};
use crate::daemon::version::{StreamText, Version};
use crate::mix::Mode;
use crate::monitor::events;
use crate::run::{Run, RunKey};

#[derive(Clone)]
pub struct Binder {
    pub streams: Arc<Streams>,
    pub graphs: Arc<Graphs>,
}

/// Why a run does not take an edit.
enum NotTaken {
    /// A new run with the same overrides could not use the file either.
    Broken(Refusal),
    /// It differs from the run's version in what cannot change in a run.
    Unfit(Refusal),
}

impl Binder {
    /// Gives the run its versions, unless another rank has, and has its seats written down.
    pub async fn prepare(&self, run: &Arc<LiveRun>) -> Result<(), Refusal> {
        let binding = run.binding.lock().await;
        if newest(run).is_none() {
            let saved = run.saved.lock().clone();
            let (versions, offered) = match saved {
                Some(saved) => saved.reopen(&self.graphs).await?,
                None => (vec![(0, self.first_version(run).await?)], None),
            };
            versions.iter().for_each(|(_, version)| self.warn_of(run, version));
            *run.judged_text.lock() = versions.last().map(|(_, version)| version.text.clone());
            *run.saved.lock() = None;
            run.act(|machine| machine.prepare(versions, offered));
        }
        drop(binding);
        // The file may have changed meanwhile.
        if let Some(step) = self.follow(run).await {
            events::run_switched(&run.key.stream, &run.key.name, step);
        }
        run.until_done(Some(run.act(Run::save))).await
    }

    /// Takes the stream's file if the run can, and gives the step of the switch if it is made at once.
    pub async fn follow(&self, run: &Arc<LiveRun>) -> Option<u64> {
        // A run that is being prepared, perhaps for an hour of compiling, follows by itself afterwards.
        newest(run)?;
        let _binding = run.binding.lock().await;
        let RunKey { stream, name, .. } = &run.key;
        let StreamState { text, good, error: stream_error, .. } = self.streams.get(stream)?.state();
        let text = text.filter(|_| stream_error.is_none() || !run.shape.overrides.is_empty())?;
        if run.judged_text.lock().as_ref() == Some(&text) {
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
            Ok(version) => run.take_edit(version).await,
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
                let config = parse(run, &text).await?;
                let graphs = self.graphs.for_sources(&config, &[]).await.map_err(|error| error.refusal)?;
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

    /// The edit with this run's overrides and graphs, or `running` if it changes no batch. `loaded` has its other graphs.
    async fn bind_edit(
        &self,
        run: &LiveRun,
        running: Arc<Version>,
        text: &StreamText,
        loaded: Option<Arc<Version>>,
    ) -> Result<Arc<Version>, NotTaken> {
        let unfit = |reason: String| NotTaken::Unfit(ErrorKind::Stream.because(reason));
        let config = parse(run, text).await.map_err(NotTaken::Broken)?;
        let changes = running.recipe.config().changes_to(&config);
        if !changes.fixed.is_empty() {
            return Err(unfit(format!("{}, which cannot change in a run", changes.fixed.join("; "))));
        }
        let known: Vec<&Version> = [&*running].into_iter().chain(loaded.as_deref()).collect();
        let graphs = self.graphs.for_sources(&config, &known).await.map_err(|error| NotTaken::Broken(error.refusal))?;
        let version = Version::bind(text.clone(), config, graphs).await.map_err(NotTaken::Broken)?;
        let (old, new) = (running.recipe.mixer(), version.recipe.mixer());
        let is_same =
            version.recipe.digest() == running.recipe.digest() || old.mode == Mode::Eval && old.sources == new.sources;
        if !is_same {
            if old.mode == Mode::Eval {
                return Err(unfit("an `eval` run keeps its sources, so that its passes can be compared".to_owned()));
            }
            version.recipe.check_follows(&running.recipe).map_err(|error| unfit(error.to_string()))?;
        }
        self.warn_of(run, &version);
        Ok(if is_same { running } else { version })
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
            if let Some(reason) = self.graphs.degraded(&source.location) {
                run.warnings.add(format!(
                    "source `{}` is served from the cache, and may be out of date: {reason}",
                    source.name
                ));
            }
        }
    }
}

fn newest(run: &LiveRun) -> Option<Arc<Version>> {
    run.machine().timeline().newest().cloned()
}

async fn parse(run: &LiveRun, text: &StreamText) -> Result<StreamConfig, Refusal> {
    let (text, overrides) = (text.clone(), run.shape.overrides.clone());
    blocking(move || text.parse(&overrides)).await?.map_err(|error| ErrorKind::Stream.because(error))
}
