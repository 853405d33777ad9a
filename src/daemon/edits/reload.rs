//! A reload as a transaction: everything new is parsed, checked and loaded while the old version serves.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Map;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::channel::{ErrorKind, Refusal};
use crate::daemon::blocking::blocking;
use crate::daemon::graphs::{Graphs, LoadError};
use crate::daemon::runs::{Binder, RunRegistry};
use crate::daemon::streams::{FileContent, Stream, Streams, Wanted};
use crate::daemon::version::{StreamText, Version};
use crate::monitor::events;

const FIRST_RETRY: Duration = Duration::from_secs(1);
const SLOWEST_RETRY: Duration = Duration::from_secs(60);
/// A file that comes back sooner is an edit, as when an editor deletes it and writes it anew.
const FORGET_DELETED_AFTER: Duration = Duration::from_secs(60);
/// Its graphs go sooner, since they hold descriptors and `Loader.from_file` may go through hundreds of streams.
const CLOSE_DELETED_AFTER: Duration = Duration::from_secs(1);

/// What came of a look at the file.
enum Attempt {
    Loaded(Arc<Version>),
    Unchanged,
    Deleted,
    /// Its keys are refused as they stand, but a run's overrides may replace the one at fault.
    Refused(StreamText, Refusal),
    /// It or its graphs cannot be read, whatever the overrides.
    Failed(LoadError),
}

#[derive(Clone)]
pub struct Reloader {
    pub streams: Arc<Streams>,
    pub graphs: Arc<Graphs>,
    pub runs: Arc<RunRegistry>,
    pub binder: Binder,
}

impl Reloader {
    /// Runs for as long as the stream exists.
    pub async fn follow_file(self, stream: Arc<Stream>) {
        let mut wanted = stream.wanted.subscribe();
        let mut retry_after = FIRST_RETRY;
        loop {
            let Wanted { revision, content } = wanted.borrow_and_update().clone();
            let attempt = tokio::select! {
                attempt = self.attempt(&stream, content) => attempt.unwrap_or_else(Attempt::Failed),
                _ = wanted.changed() => continue,
            };
            let will_retry = matches!(&attempt, Attempt::Failed(error) if error.transient);
            let deleted = matches!(attempt, Attempt::Deleted);
            let error = self.act_on(&stream, attempt, will_retry.then_some(retry_after)).await;
            stream.state.send_modify(|state| {
                state.reloads_refused += u64::from(error.is_some());
                (state.revision, state.error, state.deleted) = (revision, error, deleted);
            });
            let has_graphs = stream.state().good.is_some();
            tokio::select! {
                biased;
                _ = wanted.changed() => retry_after = FIRST_RETRY,
                () = sleep(retry_after), if will_retry => retry_after = (retry_after * 2).min(SLOWEST_RETRY),
                () = sleep(CLOSE_DELETED_AFTER), if deleted && has_graphs => if self.runs.of_stream(&stream.name).is_empty() {
                    stream.state.send_modify(|state| state.good = None);
                },
                () = sleep(FORGET_DELETED_AFTER), if deleted => if self.runs.of_stream(&stream.name).is_empty() {
                    self.streams.forget(&stream.name);
                    return self.runs.forget_totals(&stream.name);
                },
            }
        }
    }

    async fn attempt(&self, stream: &Stream, content: FileContent) -> Result<Attempt, LoadError> {
        let Some(text) = content.into_text(&stream.name)? else { return Ok(Attempt::Deleted) };
        let state = stream.state();
        if let Some(good) = state.good.as_ref().filter(|good| good.text == text) {
            // Undoing a refused edit is worth a line in the log, like any other edit.
            let is_undoing = state.error.is_some() || state.deleted;
            return Ok(if is_undoing { Attempt::Loaded(good.clone()) } else { Attempt::Unchanged });
        }
        let to_parse = text.clone();
        let config = match blocking(move || to_parse.parse(&Map::new())).await? {
            Ok(config) => config,
            Err(error) => return Ok(Attempt::Refused(text, ErrorKind::Stream.because(error))),
        };
        // With the graphs at hand a new weight needs no storage; but the edit may name a column that only newer data has.
        if let Some(good) = &state.good {
            let graphs = self.graphs.for_sources(&config, &[good]).await?;
            if let Ok(version) = Version::bind(text.clone(), config.clone(), graphs).await {
                return Ok(Attempt::Loaded(version));
            }
        }
        let graphs = self.graphs.for_sources(&config, &[]).await?;
        let bound = Version::bind(text.clone(), config, graphs).await;
        Ok(bound.map_or_else(|refusal| Attempt::Refused(text, refusal), Attempt::Loaded))
    }

    /// Tells the log and the runs, and gives the reason if the file is refused.
    async fn act_on(&self, stream: &Stream, attempt: Attempt, retry_after: Option<Duration>) -> Option<Refusal> {
        let (text, refusal) = match attempt {
            Attempt::Unchanged => return None,
            Attempt::Loaded(version) => {
                self.apply(stream, version).await;
                return None;
            }
            Attempt::Deleted => (None, None),
            Attempt::Refused(text, refusal) => (Some(text), Some(refusal)),
            Attempt::Failed(error) => (None, Some(error.refusal)),
        };
        match &refusal {
            Some(refusal) => events::reload_refused(&stream.name, refusal, retry_after),
            None if stream.state().deleted => {}
            None => events::stream_removed(&stream.name),
        }
        stream.state.send_modify(|state| (state.text, state.error) = (text, refusal.clone()));
        for (run, step) in self.have_runs_follow(stream).await {
            events::run_switched(&stream.name, &run, step);
        }
        refusal
    }

    async fn apply(&self, stream: &Stream, version: Arc<Version>) {
        let mut previous = None;
        stream.state.send_modify(|state| {
            state.good = Some(version.clone());
            previous = state.good_config.replace(Arc::new(version.recipe.config().clone()));
            (state.text, state.error) = (Some(version.text.clone()), None);
            state.reloads_applied += u64::from(previous.is_some());
        });
        for warning in version.warnings() {
            events::stream_warning(&stream.name, None, warning);
        }
        let switches = self.have_runs_follow(stream).await;
        match previous {
            Some(previous) => {
                let changes = previous.changes_to(version.recipe.config());
                events::reload_applied(&stream.name, &changes, &switches);
            }
            None => {
                events::stream_loaded(&stream.name, version.recipe.config());
                switches.iter().for_each(|(run, step)| events::run_switched(&stream.name, run, *step));
            }
        }
    }

    /// Gives the runs that switched at once, each with its first step.
    async fn have_runs_follow(&self, stream: &Stream) -> Vec<(String, u64)> {
        // All at once: one run may have to open a graph, which must not keep the edit from the others.
        let mut following = JoinSet::new();
        for run in self.runs.of_stream(&stream.name) {
            let binder = self.binder.clone();
            following.spawn(async move { binder.follow(&run).await.map(|step| (run.key.name.clone(), step)) });
        }
        let mut switches = Vec::new();
        while let Some(followed) = following.join_next().await {
            switches.extend(followed.ok().flatten());
        }
        switches.sort();
        switches
    }
}
