//! A reload as a transaction: everything new is parsed, checked and loaded while the old version serves.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use tokio::time::sleep;

use super::load::StreamLoader;
use super::tables::{PAUSE_PER_STREAM, TableWatch};
use crate::channel::Refusal;
use crate::config::SourceConfig;
use crate::daemon::graphs::LoadError;
use crate::daemon::runs::{Binder, RunRegistry, Skipped};
use crate::daemon::settings::LiveSettings;
use crate::daemon::streams::{FileContent, Stream, Streams, Wanted};
use crate::daemon::version::{StreamText, Version};
use crate::monitor::events;
use crate::storage::Storage;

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
    pub loader: StreamLoader,
    pub runs: Arc<RunRegistry>,
    pub binder: Binder,
    pub storage: Storage,
    pub settings: LiveSettings,
    /// One job's own daemon should not take its cores and memory to compile tables that it will not use.
    pub serves_one_job: bool,
}

impl Reloader {
    /// Runs for as long as the stream exists.
    pub async fn follow_file(self, stream: Arc<Stream>) {
        let mut wanted = stream.wanted.subscribe();
        let (mut retry_after, mut tables) = (FIRST_RETRY, TableWatch::new(self.storage.clone()));
        loop {
            let Wanted { revision, content } = wanted.borrow_and_update().clone();
            let attempt = tokio::select! {
                attempt = self.attempt(&stream, content, &mut tables) => attempt.unwrap_or_else(Attempt::Failed),
                _ = wanted.changed() => continue,
            };
            let will_retry = matches!(&attempt, Attempt::Failed(error) if error.transient);
            let deleted = matches!(attempt, Attempt::Deleted);
            let error = self.act_on(&stream, attempt, will_retry.then_some(retry_after)).await;
            stream.state.send_modify(|state| {
                state.reloads_refused += u64::from(error.is_some());
                (state.revision, state.error, state.deleted) = (revision, error, deleted);
                state.is_refreshing = false;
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
                    stream.state.send_modify(|state| state.checks_done = u64::MAX);
                    return self.runs.forget_totals(&stream.name);
                },
                () = self.follow_tables(&stream, &mut tables, will_retry) => {}
            }
        }
    }

    async fn attempt(
        &self,
        stream: &Stream,
        content: FileContent,
        tables: &mut TableWatch,
    ) -> Result<Attempt, LoadError> {
        let text = content.into_text(&stream.name).inspect_err(|_| tables.clear())?;
        let Some(text) = text else {
            tables.clear();
            return Ok(Attempt::Deleted);
        };
        let state = stream.state();
        if state.refusal().is_some() || state.deleted {
            // The graphs at hand are from before that, and their tables may not have been watched since.
            tables.is_stale |= state.good.is_some();
        }
        if let Some(good) = state.good.as_ref().filter(|good| good.text == text) {
            tables.cover(good.recipe.config()).await;
            // Undoing a refused edit is worth a line in the log, like any other edit.
            let is_undoing = state.error.is_some() || state.deleted;
            return Ok(if is_undoing { Attempt::Loaded(good.clone()) } else { Attempt::Unchanged });
        }
        let config = match self.loader.parse(&text).await {
            Ok(config) => config,
            Err(refusal) => {
                tables.clear();
                return Ok(Attempt::Refused(text, refusal));
            }
        };
        tables.cover(&config).await;
        if let Some(version) = self.loader.with_graphs_of(state.good.as_deref(), &text, &config).await? {
            return Ok(Attempt::Loaded(version));
        }
        let (newest_data, bound) = self.loader.with_tables_now(&text, config).await?;
        tables.is_stale = false;
        stream.state.send_modify(|state| (state.newest_data, state.data_error) = (newest_data, None));
        Ok(bound.map_or_else(|refusal| Attempt::Refused(text, refusal), Attempt::Loaded))
    }

    /// Keeps what the stream says of its data true, and answers checks. Ends when a refused file is worth another try.
    async fn follow_tables(&self, stream: &Stream, tables: &mut TableWatch, will_retry: bool) {
        let mut checks_asked = stream.checks_asked.subscribe();
        let least_pause = || self.settings.borrow().poll_interval.max(PAUSE_PER_STREAM * self.streams.count() as u32);
        loop {
            let state = stream.state();
            let is_refused = state.error.is_some();
            let good = state.good.clone().filter(|_| !is_refused && !state.deleted);
            let (checks_done, is_troubled) = (state.checks_done, state.refusal().is_some());
            let follows = good.as_ref().is_some_and(|good| good.recipe.config().follow);
            let is_watching = !will_retry && (is_troubled || follows || !self.serves_one_job);
            drop(state);
            tokio::select! {
                biased;
                Ok(()) = async { checks_asked.wait_for(|asked| *asked > checks_done).await.map(drop) } => {}
                () = async {}, if tables.is_stale && good.is_some() => {}
                () = tables.until_changed(least_pause, is_troubled), if is_watching => if is_refused {
                    return;
                },
            }
            let asked = *checks_asked.borrow();
            if let Some(good) = good {
                // Whoever asks may have mended what no listing shows, such as the cache's permissions.
                if tables.is_stale || tables.have_changed().await || is_troubled {
                    self.refresh(stream, &good, tables).await;
                }
            }
            for (run, step) in self.have_runs_follow(stream, Skipped::IsJudgedAgain).await {
                events::run_switched(&stream.name, &run, step);
            }
            stream.state.send_modify(|state| state.checks_done = asked);
        }
    }

    /// Binds the file that is in force to its tables as they are now, as a new run would.
    async fn refresh(&self, stream: &Stream, good: &Version, tables: &mut TableWatch) {
        tables.is_stale = true;
        stream.state.send_modify(|state| state.is_refreshing = true);
        let (before, started) = (stream.state(), Instant::now());
        let (newest_data, bound) = match self.loader.with_tables_now(&good.text, good.recipe.config().clone()).await {
            Ok((newest_data, bound)) => (newest_data, bound.map_err(LoadError::from)),
            Err(error) => (before.newest_data.clone(), Err(error)),
        };
        tables.note_refresh(started.elapsed(), bound.as_ref().is_err_and(|error| error.transient));
        let bound = bound.map_err(|error| error.refusal);
        let is_newly_refused = bound.as_ref().is_err_and(|refusal| before.data_error.as_ref() != Some(refusal));
        match &bound {
            Ok(version) if before.data_error.is_some() || version.recipe.digest() != good.recipe.digest() => {
                events::data_changed(&stream.name, version.recipe.mixer());
            }
            Err(refusal) if is_newly_refused => events::reload_refused(&stream.name, refusal, None),
            _ => {}
        }
        stream.state.send_modify(|state| {
            (state.newest_data, state.is_refreshing) = (newest_data, false);
            state.reloads_refused += u64::from(is_newly_refused);
            state.data_error = bound.map(|version| state.good = Some(version)).err();
        });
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
        for (run, step) in self.have_runs_follow(stream, Skipped::Stands).await {
            events::run_switched(&stream.name, &run, step);
        }
        refusal
    }

    async fn apply(&self, stream: &Stream, version: Arc<Version>) {
        let mut previous = None;
        stream.state.send_modify(|state| {
            state.good = Some(version.clone());
            let keys: HashSet<_> = version.recipe.config().sources.iter().map(SourceConfig::data_key).collect();
            Arc::make_mut(&mut state.newest_data).retain(|key, _| keys.contains(key));
            previous = state.good_config.replace(Arc::new(version.recipe.config().clone()));
            (state.text, state.error) = (Some(version.text.clone()), None);
            state.reloads_applied += u64::from(previous.is_some());
        });
        for warning in version.warnings() {
            events::stream_warning(&stream.name, None, warning);
        }
        let switches = self.have_runs_follow(stream, Skipped::Stands).await;
        match previous {
            Some(previous) => {
                let changes = previous.changes_to(version.recipe.config());
                events::reload_applied(&stream.name, version.recipe.mixer(), &changes, &switches);
            }
            None => {
                events::stream_loaded(&stream.name, &version.text.file, version.recipe.mixer());
                switches.iter().for_each(|(run, step)| events::run_switched(&stream.name, run, *step));
            }
        }
    }

    /// Gives the runs that switched at once, each with its first step.
    async fn have_runs_follow(&self, stream: &Stream, skipped: Skipped) -> Vec<(String, u64)> {
        // All at once: one run may have to open a graph, which must not keep the edit from the others.
        let mut following = JoinSet::new();
        for run in self.runs.of_stream(&stream.name) {
            let binder = self.binder.clone();
            following.spawn(async move { binder.follow(&run, skipped).await.map(|step| (run.key.name.clone(), step)) });
        }
        let mut switches = Vec::new();
        while let Some(followed) = following.join_next().await {
            switches.extend(followed.ok().flatten());
        }
        switches.sort();
        switches
    }
}
