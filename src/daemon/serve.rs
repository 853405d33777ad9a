//! Starting and stopping.

use std::error::Error;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;

use super::blocking::blocking;
use super::edits::{self, DryRunner, Reloader, StreamLoader};
use super::graphs::Graphs;
use super::operator::Operator;
use super::parent::ParentProcess;
use super::report::Reporter;
use super::runs::{Binder, RunRegistry};
use super::session::{Greeter, TrainerServices};
use super::settings::{Launch, Settings};
use super::state::StateFolder;
use super::streams::{StreamFiles, Streams};
use super::workers::Workers;
use super::{listener, scrapes, systemd, upkeep};
use crate::compile::GraphStore;
use crate::monitor::{events, logging, metrics};
use crate::run::MemoryPool;
use crate::storage::Storage;
use crate::work::heap;

/// An edit starts a blocking thread for each run. They take work in turns, so a longer lifetime would keep them all.
const SPARE_THREAD_LIFETIME: Duration = Duration::from_secs(1);
/// How long a stop waits for the history to be written.
const LAST_WRITE_PATIENCE: Duration = Duration::from_secs(2);

type StartError = Box<dyn Error + Send + Sync>;

/// Runs the daemon until it is told to stop.
pub fn serve(launch: Launch) -> Result<(), StartError> {
    let activated = systemd::activated_listener()?;
    let settings = launch.settings()?;
    let logging = logging::start(settings.fixed.log_format, settings.log_level);
    crate::graph::raise_descriptor_limit();
    heap::keep_little_spare();

    let runtime =
        tokio::runtime::Builder::new_current_thread().thread_keep_alive(SPARE_THREAD_LIFETIME).enable_all().build()?;
    let (scratch_folder, parent) = (launch.scratch_folder.clone(), ParentProcess::now());
    let outcome = runtime.block_on(run(launch, settings, logging.handle(), activated, parent));
    // A compile in progress is not waited for: it publishes by rename or not at all.
    runtime.shutdown_background();
    if let Some(folder) = scratch_folder.filter(|_| parent.has_ended()) {
        // `rm` takes this process's place, which ends the threads that might still write to the folder.
        let _ = Command::new("rm").args(["-rf", "--"]).arg(&folder).exec();
        std::fs::remove_dir_all(folder)?;
    }
    outcome
}

async fn run(
    launch: Launch,
    settings: Settings,
    log: logging::LogHandle,
    activated: Option<std::os::unix::net::UnixListener>,
    parent: ParentProcess,
) -> Result<(), StartError> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let hangup = signal(SignalKind::hangup())?;
    let parent_exit = launch.exit_with_parent.then(|| parent.ended());
    let fixed = settings.fixed.clone();
    if let Some(path) = fixed.streams.local_path() {
        path.metadata()
            .map_err(|error| format!("cannot serve {}: {error}; name a folder or a stream file", fixed.streams))?;
    }
    let (socket, _socket_file) = match activated {
        Some(socket) => (socket, None),
        None => listener::bind(&fixed.socket, fixed.socket_group.as_deref(), launch.exit_with_parent)
            .map(|(socket, file)| (socket, Some(file)))
            .map_err(|error| format!("cannot listen at {}: {error}", fixed.socket.display()))?,
    };
    socket.set_nonblocking(true)?;
    let socket_path = socket.local_addr()?.as_pathname().unwrap_or(&fixed.socket).to_owned();
    let scrapes = match fixed.metrics {
        Some(address) => Some(TcpListener::bind(address).await.map_err(|error| {
            format!("cannot serve metrics at {address}: {error}; choose another address with --metrics")
        })?),
        None => None,
    };
    let metrics_address = scrapes.as_ref().map(TcpListener::local_addr).transpose()?;

    let storage = Storage::new(fixed.hdfs);
    let files =
        StreamFiles { storage: storage.clone(), root: fixed.streams.clone(), ignored: launch.config_file.clone() };
    let (streams, scan_requests) = Streams::new(fixed.streams.clone());
    let streams = Arc::new(streams);
    let state_folder = StateFolder::open(&fixed.state_dir)
        .map_err(|error| format!("cannot use the state folder {}: {error}", fixed.state_dir.display()))?;
    let graphs = Graphs::new(GraphStore::new(storage.clone(), fixed.store)?);
    let workers = Arc::new(Workers::start(fixed.threads)?);
    let limit_bytes = settings.shared_memory_limit_bytes;
    let pool = Arc::new(Mutex::new(MemoryPool::new(limit_bytes)));
    let runs = RunRegistry::restore(state_folder, &fixed.state_dir, streams.clone(), &graphs);
    let (new_settings, settings) = tokio::sync::watch::channel(settings);
    let connection_count = Arc::new(AtomicUsize::new(0));

    let binder = Binder { streams: streams.clone(), graphs: graphs.clone(), pool: pool.clone() };
    let reloader = Reloader {
        streams: streams.clone(),
        loader: StreamLoader(graphs.clone()),
        runs: runs.clone(),
        binder: binder.clone(),
        storage: storage.clone(),
        settings: settings.clone(),
        serves_one_job: launch.exit_with_parent,
    };
    let are_saves_whole = launch.scratch_folder.is_some();
    let dry_runner = DryRunner {
        streams: streams.clone(),
        loader: reloader.loader.clone(),
        runs: runs.clone(),
        binder: binder.clone(),
    };
    let trainers = TrainerServices { runs: runs.clone(), binder, workers: workers.clone(), pool: pool.clone() };
    let reporter = Arc::new(Reporter {
        streams: streams.clone(),
        runs: runs.clone(),
        graphs: graphs.clone(),
        storage,
        pool: pool.clone(),
        log: log.clone(),
        connection_count: connection_count.clone(),
        worker_count: workers.count,
        started: Instant::now(),
    });
    let operator = Arc::new(Operator {
        launch,
        streams,
        runs: runs.clone(),
        reporter: reporter.clone(),
        settings: new_settings,
        log,
        pool,
    });
    let greeter =
        Arc::new(Greeter { trainers, reporter: reporter.clone(), operator: operator.clone(), dry_runner, graphs });

    tokio::spawn(edits::watch(reloader, settings.clone(), files, scan_requests, are_saves_whole));
    let socket = tokio::net::UnixListener::from_std(socket)?;
    tokio::spawn(listener::accept(socket, greeter, connection_count, settings.clone()));
    tokio::spawn(operator.reload_on(hangup));
    if let Some(scrapes) = scrapes {
        let reporter = reporter.clone();
        tokio::spawn(scrapes::serve(scrapes, move || metrics::text(&reporter.status(None))));
    }
    events::daemon_started(&socket_path, &fixed.streams, workers.count, limit_bytes, metrics_address);
    upkeep::start(runs.clone(), workers, reporter, settings);

    let reason = tokio::select! {
        _ = terminate.recv() => "SIGTERM",
        _ = interrupt.recv() => "SIGINT",
        Some(()) = async { parent_exit?.await; Some(()) } => "its parent process ended",
    };
    runs.stop();
    systemd::stopping();
    events::daemon_stopping(reason);
    timeout(LAST_WRITE_PATIENCE, blocking(move || runs.archive.write_all())).await.ok();
    Ok(())
}
