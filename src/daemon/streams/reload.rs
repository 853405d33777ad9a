//! A reload as a transaction: everything new is parsed, checked and loaded while the old version serves.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Map;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::files::Content;
use super::{Stream, Wanted};
use crate::channel::ErrorKind;
use crate::daemon::graphs::LoadError;
use crate::daemon::state::Record;
use crate::daemon::version::{StreamText, Version};
use crate::daemon::{Daemon, blocking, events};
use crate::storage::Location;

const FIRST_RETRY: Duration = Duration::from_secs(1);
const SLOWEST_RETRY: Duration = Duration::from_secs(60);
/// A file that comes back sooner is an edit, as when an editor deletes it and writes it anew.
const FORGET_DELETED_AFTER: Duration = Duration::from_secs(60);

/// A stream's last good version.
#[derive(Deserialize, Serialize)]
pub struct SavedStream {
    pub name: String,
    pub root: Location,
    #[serde(flatten)]
    pub text: StreamText,
}

impl Record for SavedStream {
    const FOLDER: &str = "streams";
    const DURABLE: bool = true;
}

/// What came of a look at the file: a version to serve, a reason that the file is not served, both or neither.
#[derive(Default)]
struct Attempt {
    version: Option<Arc<Version>>,
    error: Option<LoadError>,
}

/// Runs for as long as the stream exists. `saved` is its last good version from before the daemon started.
pub async fn follow_file(daemon: Arc<Daemon>, stream: Arc<Stream>, saved: Option<StreamText>) {
    let mut wanted = stream.wanted.subscribe();
    let mut retry_after = FIRST_RETRY;
    loop {
        let Wanted { revision, content } = wanted.borrow_and_update().clone();
        let attempt = tokio::select! {
            attempt = attempt(&daemon, &stream, &content, saved.as_ref()) => attempt,
            _ = wanted.changed() => continue,
        };
        let will_retry = attempt.error.as_ref().is_some_and(|error| error.transient);
        if let Some(error) = &attempt.error {
            events::reload_refused(&stream.name, &error.refusal, will_retry.then_some(retry_after));
        }
        let (was_deleted, deleted) = (stream.state().deleted, content == Content::Deleted);
        if let Some(version) = attempt.version {
            apply(&daemon, &stream, version).await;
        } else if deleted && !was_deleted {
            events::stream_removed(&stream.name);
        }
        stream.state.send_modify(|state| {
            state.reloads_refused += u64::from(attempt.error.is_some());
            state.error = attempt.error.map(|error| error.refusal);
            (state.revision, state.deleted) = (revision, deleted);
        });
        tokio::select! {
            biased;
            _ = wanted.changed() => retry_after = FIRST_RETRY,
            () = sleep(retry_after), if will_retry => retry_after = (retry_after * 2).min(SLOWEST_RETRY),
            () = sleep(FORGET_DELETED_AFTER), if deleted => if daemon.runs.of_stream(&stream.name).is_empty() {
                daemon.streams.by_name.lock().remove(&stream.name);
                daemon.runs.forget_totals(&stream.name);
                return daemon.state.remove::<SavedStream>(&stream.name);
            },
        }
    }
}

async fn attempt(daemon: &Daemon, stream: &Stream, content: &Content, saved: Option<&StreamText>) -> Attempt {
    let state = stream.state();
    let good = state.good.as_deref();
    let error = match content {
        Content::Unseen => std::future::pending().await,
        Content::Deleted => return Attempt::default(),
        // Undoing a refused edit is worth a line in the log, like any other edit.
        Content::Text(text) if good.is_some_and(|good| good.text == *text) => {
            return Attempt { version: state.good.filter(|_| state.error.is_some() || state.deleted), error: None };
        }
        Content::Text(text) => match load(daemon, text, good).await {
            Ok(version) => return Attempt { version: Some(version), error: None },
            Err(error) if Some(text) == saved => return Attempt { version: None, error: Some(error) },
            Err(error) => error,
        },
        Content::Unreadable(reason) => ErrorKind::Stream.because(reason).into(),
        Content::Unreachable => {
            let reason = format!("the file of stream `{}` cannot be read: its storage does not answer", stream.name);
            ErrorKind::Stream.because(reason).into()
        }
    };
    let fallback = match saved.filter(|_| good.is_none()) {
        Some(saved) => load(daemon, saved, None).await.ok(),
        None => None,
    };
    Attempt { version: fallback, error: Some(error) }
}

async fn load(daemon: &Daemon, text: &StreamText, good: Option<&Version>) -> Result<Arc<Version>, LoadError> {
    let to_parse = text.clone();
    let config =
        blocking(move || to_parse.parse(&Map::new())).await?.map_err(|error| ErrorKind::Stream.because(error))?;
    // With the graphs at hand a new weight needs no storage; but the edit may name a column that only newer data has.
    if let Some(good) = good {
        let graphs = daemon.graphs.for_sources(&config, &[good]).await?;
        if let Ok(version) = Version::bind(text.clone(), config.clone(), graphs).await {
            return Ok(version);
        }
    }
    let graphs = daemon.graphs.for_sources(&config, &[]).await?;
    Ok(Version::bind(text.clone(), config, graphs).await?)
}

async fn apply(daemon: &Arc<Daemon>, stream: &Stream, version: Arc<Version>) {
    let record =
        SavedStream { name: stream.name.clone(), root: daemon.streams.root.clone(), text: version.text.clone() };
    let saver = daemon.clone();
    // A failure is logged, and costs only the fallback after a restart.
    blocking(move || saver.state.save(&record.name, &record)).await.ok();
    let mut previous = None;
    stream.state.send_modify(|state| {
        previous = state.good.replace(version.clone());
        state.reloads_applied += u64::from(previous.is_some());
    });
    for warning in version.warnings() {
        events::stream_warning(&stream.name, warning);
    }
    // All at once: one run may have to open a graph, which must not keep the edit from the others.
    let mut following = JoinSet::new();
    for run in daemon.runs.of_stream(&stream.name) {
        let daemon = daemon.clone();
        following.spawn(async move { run.follow(&daemon).await.map(|step| (run.key.name.clone(), step)) });
    }
    let mut switches = Vec::new();
    while let Some(followed) = following.join_next().await {
        switches.extend(followed.ok().flatten());
    }
    switches.sort();
    match previous {
        Some(previous) => {
            let changes = previous.recipe.config().changes_to(version.recipe.config());
            events::reload_applied(&stream.name, &changes, &switches);
        }
        None => {
            events::stream_loaded(&stream.name, &version);
            switches.iter().for_each(|(run, step)| events::run_switched(&stream.name, run, *step));
        }
    }
}
