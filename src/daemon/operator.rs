//! A reload that an operator asks for, by `graphfeed reload` or SIGHUP.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::signal::unix::Signal;
use tokio::sync::watch;

use super::blocking::blocking;
use super::report::Reporter;
use super::runs::RunRegistry;
use super::settings::{Launch, Settings};
use super::streams::Streams;
use super::systemd;
use crate::monitor::events;
use crate::monitor::logging::LogHandle;
use crate::monitor::status::{ReloadReport, StreamReload};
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

    /// Reads every file again, and waits until each is applied or refused.
    pub async fn reload(&self) -> ReloadReport {
        let (mut report, unsettled) = self.begin_reload().await;
        for stream in self.streams.all().into_iter().filter(|stream| !unsettled.contains(&stream.name)) {
            let state = stream.settled().await;
            let runs = self.runs.of_stream(&stream.name);
            let mut warnings: Vec<_> = runs.iter().filter_map(|run| run.machine().edit_not_taken()).collect();
            warnings.sort();
            warnings.dedup();
            if !state.deleted {
                let needs_overrides = self.runs.need_overrides(&stream.name, &state);
                let mut error = state.error.map(|refusal| refusal.message);
                let only_alone = error.take_if(|_| needs_overrides);
                warnings.extend(only_alone.map(|reason| format!("only loaders with overrides can use it: {reason}")));
                report.streams.push(StreamReload { name: stream.name.clone(), error, warnings });
            }
        }
        let error = Some("its file is still being written".to_owned());
        report.streams.extend(unsettled.into_iter().map(|name| StreamReload {
            name,
            error: error.clone(),
            warnings: Vec::new(),
        }));
        report.taken = report.errors.is_empty() && report.streams.iter().all(|stream| stream.error.is_none());
        report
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
