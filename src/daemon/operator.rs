//! A reload that an operator asks for, by `graphfeed reload` or SIGHUP.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::signal::unix::Signal;
use tokio::sync::watch;

use super::blocking::blocking;
use super::report::{Reporter, is_privileged};
use super::runs::{RunRegistry, verdict};
use super::settings::{Launch, Settings};
use super::streams::{StreamState, Streams};
use super::systemd;
use crate::channel::ErrorKind;
use crate::monitor::events;
use crate::monitor::logging::LogHandle;
use crate::monitor::reload::{ReloadReport, StreamReload};
use crate::run::MemoryPool;

pub struct Operator {
    pub launch: Launch,
    pub streams: Arc<Streams>,
    pub runs: Arc<RunRegistry>,
    pub reporter: Arc<Reporter>,
    /// These three take the live keys of the daemon's file.
    pub settings: watch::Sender<Settings>,
    pub log: LogHandle,
    pub pool: Arc<Mutex<MemoryPool>>,
}

impl Operator {
    pub async fn reload_on(self: Arc<Self>, mut hangup: Signal) {
        while hangup.recv().await.is_some() {
            // A compile may take an hour, which must not keep the next SIGHUP or systemd waiting.
            self.begin_reload().await;
        }
    }

    /// Reads every file again, and waits until each is applied or refused. `viewer` is the user who asks.
    pub async fn reload(&self, viewer: u32) -> ReloadReport {
        let (mut report, unsettled) = self.begin_reload().await;
        let with_files = self.streams.all().into_iter().map(|stream| stream.name.clone());
        let with_runs = self.runs.all().into_iter().map(|run| run.key.stream.clone());
        let names: BTreeSet<_> = with_files.chain(with_runs).chain(unsettled.iter().cloned()).collect();
        for name in names {
            let state = match self.streams.get(&name) {
                _ if unsettled.contains(&name) => {
                    let error = Some(ErrorKind::Stream.because("its file is still being written"));
                    StreamState { error, ..StreamState::default() }
                }
                Some(stream) => stream.checked().await,
                None => StreamState { deleted: true, ..StreamState::default() },
            };
            report.streams.push(self.outcome_of(name, &state).await);
        }
        report.conclude();
        for stream in &mut report.streams {
            stream.runs.retain(|run| run.uid == viewer || is_privileged(viewer));
        }
        report.streams.retain(|stream| !stream.deleted || !stream.runs.is_empty());
        report
    }

    async fn outcome_of(&self, name: String, state: &StreamState) -> StreamReload {
        let live_runs = self.runs.of_stream(&name);
        let mut warnings: Vec<_> = live_runs.iter().filter_map(|run| run.machine().edit_not_taken()).collect();
        warnings.sort();
        warnings.dedup();
        let mut runs = Vec::new();
        for run in &live_runs {
            runs.push(verdict(run, state).await);
        }
        let error = state.refusal().map(|refusal| refusal.message.clone());
        let needs_overrides = self.runs.need_overrides(&name, state);
        let mut outcome = StreamReload { name, error, deleted: state.deleted, warnings, runs };
        if needs_overrides {
            outcome.excuse_for_overrides();
        }
        outcome
    }

    /// Also gives the streams whose files are still being written.
    async fn begin_reload(&self) -> (ReloadReport, Vec<String>) {
        systemd::reloading();
        let mut report = ReloadReport::default();
        if let Some(file) = &self.launch.config_file {
            let launch = self.launch.clone();
            match blocking(move || launch.settings()).await.unwrap_or_else(|panicked| Err(panicked.into())) {
                Ok(settings) => {
                    (report.changed, report.needs_restart) = self.apply(settings);
                    events::config_reloaded(file, &report.changed, &report.needs_restart);
                }
                Err(error) => {
                    events::config_refused(file, &error);
                    report.errors.push(error.to_string());
                }
            }
        }
        let refused_before: Vec<_> =
            self.streams.all().into_iter().map(|stream| (stream.state().reloads_refused, stream)).collect();
        let unsettled = self.streams.rescan().await;
        for (refusals, stream) in refused_before {
            // One that this very scan refused has had its try.
            if stream.state().reloads_refused == refusals {
                stream.retry();
            }
        }
        self.streams.all().iter().for_each(|stream| stream.ask_for_check());
        report.errors.extend(self.streams.listing_error());
        systemd::ready(&self.reporter.summary());
        (report, unsettled)
    }

    fn apply(&self, new: Settings) -> (Vec<String>, Vec<String>) {
        let old = self.settings.borrow().clone();
        let (live, fixed) = old.changes_to(&new);
        self.log.set_level(new.log_level);
        self.pool.lock().limit_bytes = new.shared_memory_limit_bytes;
        self.settings.send_replace(Settings { fixed: old.fixed.clone(), ..new });
        let owned = |keys: Vec<&str>| keys.into_iter().map(str::to_owned).collect();
        (owned(live), owned(fixed))
    }
}
