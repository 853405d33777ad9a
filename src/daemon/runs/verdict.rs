//! What a run has made of its stream's file, or would make of another text.

use std::sync::Arc;

use super::binder::{Binder, NotTaken};
use super::live::LiveRun;
use super::reopen::parse;
use crate::daemon::streams::StreamState;
use crate::daemon::version::{StreamText, Version};
use crate::monitor::reload::{RunOutcome, RunReload};

const REFUSED: &str = "the file is refused";

/// Once the stream has judged its file, and its runs have followed.
pub async fn verdict(run: &LiveRun, state: &StreamState) -> RunReload {
    let is_judged = state.text.is_some() && *run.judged_text.lock() == state.text;
    let outcome = match (running_version(run), &state.text) {
        _ if state.deleted => not_taken("the file is gone, and the run keeps its version", false),
        (Err(outcome), _) => outcome,
        (Ok(running), Some(text)) if is_judged => {
            let (skipped, waiting, step) = {
                let machine = run.machine();
                let step = machine.timeline().versions().next_back().map_or(0, |(step, _)| step);
                (machine.skipped_edit().map(str::to_owned), machine.edit_not_taken(), step)
            };
            match (skipped, waiting) {
                (Some(reason), _) => not_taken(reason, changes_live_key(run, &running, text).await),
                (None, Some(reason)) => RunOutcome::Waiting { reason },
                (None, None) => RunOutcome::Taken { step },
            }
        }
        _ if state.error.is_some() => not_taken(REFUSED, true),
        _ => RunOutcome::Waiting { reason: "an edit is waiting: the run is opening its graphs".to_owned() },
    };
    RunReload { name: run.key.name.clone(), uid: run.key.uid, outcome }
}

/// It changes nothing. `text` is None if no overrides could make it right, and `loaded` if it is wrong without any.
pub async fn foresee(
    binder: &Binder,
    run: &LiveRun,
    text: Option<&StreamText>,
    loaded: Option<&Arc<Version>>,
) -> RunReload {
    let outcome = match (running_version(run), text.filter(|_| loaded.is_some() || !run.shape.overrides.is_empty())) {
        (Err(outcome), _) => outcome,
        (Ok(_), None) => not_taken(REFUSED, true),
        (Ok(running), Some(text)) => match binder.bind_edit(run, running.clone(), text, loaded.cloned()).await {
            Ok(version) => match run.machine().foresee_edit(&version) {
                Ok(step) => RunOutcome::Taken { step },
                Err(reason) => RunOutcome::Waiting { reason },
            },
            Err(NotTaken::Broken(_)) if loaded.is_none() => not_taken(REFUSED, true),
            Err(NotTaken::Broken(reason) | NotTaken::Unfit(reason)) => {
                not_taken(reason.message, changes_live_key(run, &running, text).await)
            }
        },
    };
    RunReload { name: run.key.name.clone(), uid: run.key.uid, outcome }
}

/// The error is what holds for the run whatever the file says.
fn running_version(run: &LiveRun) -> Result<Arc<Version>, RunOutcome> {
    if let Some(parent) = &run.shape.parent {
        return Err(not_taken(
            format!("it is derived from run `{parent}`, whose version each of its passes takes"),
            false,
        ));
    }
    let is_restored = run.saved.lock().is_some();
    let awaited =
        if is_restored { "a rank to come back after the daemon's restart" } else { "the run's graphs to open" };
    let newest = run.machine().newest().cloned();
    newest.ok_or_else(|| RunOutcome::Waiting { reason: format!("waiting for {awaited}") })
}

async fn changes_live_key(run: &LiveRun, running: &Version, text: &StreamText) -> bool {
    let (Ok(mut new), old) = (parse(text, &run.shape.overrides).await, running.recipe.config()) else { return true };
    // The stream's own `split` is a fixed key, though its sources inherit it.
    let inherited = new.split.clone();
    new.sources.iter_mut().filter(|source| source.split == inherited).for_each(|it| it.split.clone_from(&old.split));
    !old.changes_to(&new).live.is_empty()
}

fn not_taken(reason: impl Into<String>, misses_live_key: bool) -> RunOutcome {
    RunOutcome::NotTaken { reason: reason.into(), misses_live_key }
}
