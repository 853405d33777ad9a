//! The daemon. One tokio thread does the waiting; plain worker threads do the computing.

mod budget;
mod events;
mod graphs;
mod heap;
mod host;
mod listener;
mod metrics;
mod operator;
mod parent;
mod runs;
mod scrapes;
mod serve;
mod session;
mod settings;
mod state;
pub mod status;
mod streams;
mod systemd;
mod upkeep;
mod version;
mod workers;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Instant;

use parking_lot::Mutex;

pub use self::operator::ReloadReport;
pub use self::serve::serve;
pub use self::settings::Launch;
use crate::channel::{ErrorKind, Refusal};
use crate::monitor::logging;
use crate::storage::Storage;

/// What all of the daemon's tasks share.
struct Daemon {
    launch: Launch,
    settings: Mutex<Arc<settings::Settings>>,
    logging: logging::LogHandle,
    storage: Storage,
    state: state::StateFolder,
    graphs: Arc<graphs::Graphs>,
    streams: streams::Streams,
    runs: runs::Runs,
    workers: workers::Workers,
    threads: usize,
    budget: Arc<budget::Budget>,
    connections: AtomicUsize,
    started: Instant,
    stopping: AtomicBool,
}

impl Daemon {
    fn settings(&self) -> Arc<settings::Settings> {
        self.settings.lock().clone()
    }

    fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Relaxed)
    }
}

/// Runs something that blocks off the runtime's thread. A panic in it fails only the caller.
async fn blocking<T: Send + 'static>(action: impl FnOnce() -> T + Send + 'static) -> Result<T, Refusal> {
    let outcome = tokio::task::spawn_blocking(action).await;
    outcome.map_err(|error| ErrorKind::Internal.because(format!("a bug in graphfeed: {error}")))
}
