//! Starting and stopping.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use super::budget::Budget;
use super::graphs::Graphs;
use super::settings::{Launch, Settings};
use super::state::StateFolder;
use super::streams::{StreamFiles, Streams};
use super::workers::Workers;
use super::{Daemon, events, listener, metrics, operator, parent, scrapes, systemd, upkeep};
use crate::compile::GraphStore;
use crate::monitor::logging;
use crate::storage::Storage;

/// An edit starts a blocking thread for each run. They take work in turns, so a longer lifetime would keep them all.
const SPARE_THREAD_LIFETIME: Duration = Duration::from_secs(1);

type Failure = Box<dyn Error + Send + Sync>;

/// Runs the daemon until it is told to stop.
pub fn serve(launch: Launch) -> Result<(), Failure> {
    let activated = systemd::activated_listener()?;
    let settings = launch.settings()?;
    let logging = logging::start(settings.fixed.log_format, settings.log_level);
    // Each graph keeps its files open. The soft limit is low only for the sake of select(), which nothing here calls.
    let descriptors = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: descriptors.maximum, ..descriptors }).ok();

    let runtime =
        tokio::runtime::Builder::new_current_thread().thread_keep_alive(SPARE_THREAD_LIFETIME).enable_all().build()?;
    let outcome = runtime.block_on(run(launch, settings, logging.handle(), activated));
    // A compile in progress is not waited for: it publishes by rename or not at all.
    runtime.shutdown_background();
    outcome
}

async fn run(
    launch: Launch,
    settings: Settings,
    logging: logging::LogHandle,
    activated: Option<std::os::unix::net::UnixListener>,
) -> Result<(), Failure> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let hangup = signal(SignalKind::hangup())?;
    let parent_exit = launch.exit_with_parent.then(parent::ended);
    let fixed = settings.fixed.clone();
    if let Some(path) = fixed.streams.local_path() {
        path.metadata()
            .map_err(|error| format!("cannot serve {}: {error}; name a folder or a stream file", fixed.streams))?;
    }
    let (socket, _socket_file) = match activated {
        Some(socket) => (socket, None),
        None => listener::bind(&fixed.socket, fixed.socket_group.as_deref())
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
    let threads = fixed.threads;
    let daemon = Arc::new(Daemon {
        state: StateFolder::open(&fixed.state_dir)
            .map_err(|error| format!("cannot use the state folder {}: {error}", fixed.state_dir.display()))?,
        graphs: Graphs::new(GraphStore::new(storage.clone(), fixed.store)?),
        workers: Workers::start(threads)?,
        budget: Budget::new(settings.shared_memory_limit_bytes),
        settings: Mutex::new(Arc::new(settings)),
        runs: Default::default(),
        connections: 0.into(),
        started: Instant::now(),
        stopping: false.into(),
        launch,
        logging,
        storage,
        streams,
        threads,
    });
    daemon.runs.restore(&daemon);
    daemon.streams.start(&daemon, files, scan_requests);
    tokio::spawn(listener::accept(daemon.clone(), tokio::net::UnixListener::from_std(socket)?));
    tokio::spawn(operator::reload_on(daemon.clone(), hangup));
    if let Some(scrapes) = scrapes {
        let daemon = daemon.clone();
        tokio::spawn(scrapes::serve(scrapes, move || metrics::text(&daemon)));
    }
    events::daemon_started(&socket_path, &fixed.streams, threads, daemon.budget.usage().limit_bytes, metrics_address);
    upkeep::start(&daemon);

    let reason = tokio::select! {
        _ = terminate.recv() => "SIGTERM",
        _ = interrupt.recv() => "SIGINT",
        Some(()) = async { parent_exit?.await; Some(()) } => "its parent process ended",
    };
    daemon.stopping.store(true, Ordering::Relaxed);
    systemd::stopping();
    events::daemon_stopping(reason);
    Ok(())
}
