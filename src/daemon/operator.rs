//! A reload that an operator asks for, by `graphfeed reload` or SIGHUP.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::signal::unix::Signal;

use super::settings::Settings;
use super::{Daemon, blocking, events, systemd, upkeep};

#[derive(Default, Deserialize, Serialize)]
pub struct ReloadReport {
    /// Whether every file is now in force as it stands.
    pub taken: bool,
    pub streams: Vec<StreamReload>,
    /// Why the streams' folder or the daemon's file could not be read.
    pub errors: Vec<String>,
    /// Keys of the daemon's file that were applied.
    pub changed: Vec<String>,
    pub needs_restart: Vec<String>,
}

#[derive(Deserialize, Serialize)]
pub struct StreamReload {
    pub name: String,
    pub error: Option<String>,
    /// Why running trainers do not get the file as it is, or new ones may not.
    pub warnings: Vec<String>,
}

pub(super) async fn reload_on(daemon: Arc<Daemon>, mut hangup: Signal) {
    while hangup.recv().await.is_some() {
        // A compile may take an hour, which must not keep the next SIGHUP or systemd waiting.
        begin_reload(&daemon).await;
    }
}

/// Reads every file again, and waits until each is applied or refused.
pub(super) async fn reload(daemon: &Arc<Daemon>) -> ReloadReport {
    let (mut report, unsettled) = begin_reload(daemon).await;
    for stream in daemon.streams.all().into_iter().filter(|stream| !unsettled.contains(&stream.name)) {
        let state = stream.settled().await;
        let runs = daemon.runs.of_stream(&stream.name);
        let mut warnings: Vec<_> = runs.iter().filter_map(|run| run.edit_not_taken(&run.state.lock())).collect();
        warnings.sort();
        warnings.dedup();
        if !state.deleted {
            let needs_overrides = state.needs_overrides(&runs);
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
async fn begin_reload(daemon: &Arc<Daemon>) -> (ReloadReport, Vec<String>) {
    systemd::reloading();
    let mut report = ReloadReport::default();
    if let Some(file) = &daemon.launch.config_file {
        let launch = daemon.launch.clone();
        match blocking(move || launch.settings()).await.unwrap_or_else(|panicked| Err(panicked.into())) {
            Ok(settings) => {
                (report.changed, report.needs_restart) = apply(daemon, settings);
                events::config_reloaded(file, &report.changed, &report.needs_restart);
            }
            Err(error) => {
                events::config_refused(file, &error);
                report.errors.push(error.to_string());
            }
        }
    }
    let refused_before: Vec<_> =
        daemon.streams.all().into_iter().map(|stream| (stream.state().reloads_refused, stream)).collect();
    let unsettled = daemon.streams.rescan().await;
    for (refusals, stream) in refused_before {
        // One that this very scan refused has had its try.
        if stream.state().reloads_refused == refusals {
            stream.retry();
        }
    }
    report.errors.extend(daemon.streams.listing_error());
    systemd::ready(&upkeep::summary(daemon));
    (report, unsettled)
}

fn apply(daemon: &Daemon, new: Settings) -> (Vec<String>, Vec<String>) {
    let mut settings = daemon.settings.lock();
    let (live, fixed) = settings.changes_to(&new);
    daemon.logging.set_level(new.log_level);
    daemon.budget.set_limit(new.shared_memory_limit_bytes);
    *settings = Arc::new(Settings { fixed: settings.fixed.clone(), ..new });
    let owned = |keys: Vec<&str>| keys.into_iter().map(str::to_owned).collect();
    (owned(live), owned(fixed))
}
