//! How a loader is set up.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::own_daemon::OwnDaemon;
use super::standing::SharedStanding;
use crate::channel::{Hello, PROTOCOL_VERSION};

/// The settings of a [`Loader`](super::Loader), from [`Loader::options`]. By default it is a lone trainer, in a run of its own.
#[derive(Clone, Debug)]
#[must_use]
pub struct LoaderOptions {
    pub(super) hello: Hello,
    pub(super) socket: Option<PathBuf>,
    pub(super) timeout: Duration,
    /// For a derived loader.
    pub(super) parent: Option<SharedStanding>,
    pub(super) own_daemon: Option<Arc<OwnDaemon>>,
}

impl LoaderOptions {
    pub(super) fn new(stream: String) -> Self {
        let hello = Hello {
            protocol: PROTOCOL_VERSION,
            stream,
            // Not the thread's generator: a trainer may have seeded that one.
            run: format!("pid{}-{:08x}", std::process::id(), unique_number() as u32),
            rank: 0,
            world_size: 1,
            replicas: 1,
            local_world_size: 0,
            loader: None,
            overrides: Default::default(),
            resident_features: false,
            resume: false,
            step: 0,
            switch: None,
            has_sampled: false,
            follow_edits: true,
            parent: None,
        };
        Self { hello, socket: None, timeout: Duration::from_secs(120), parent: None, own_daemon: None }
    }

    /// The daemon's socket. The default is `GRAPHFEED_SOCKET`, then the user's and the system's runtime folders.
    pub fn socket(mut self, path: impl Into<PathBuf>) -> Self {
        self.socket = Some(path.into());
        self
    }

    /// Joins the named run as one of its ranks. Unless they all join this daemon, edits wait for [`Loader::sync`].
    pub fn run(mut self, name: impl Into<String>, rank: u32, world_size: u32) -> Self {
        self.hello = Hello { run: name.into(), rank, world_size, ..self.hello };
        self
    }

    /// How many loaders have each rank and get the same batches, as in a tensor-parallel job; 1 by default.
    pub fn replicas(mut self, count: u32) -> Self {
        self.hello.replicas = count;
        self
    }

    /// How many of the run's loaders the daemon should keep memory for; all by default. No batch depends on it.
    pub fn local_world_size(mut self, ranks: u32) -> Self {
        self.hello.local_world_size = ranks;
        self
    }

    /// Overrides the stream file's `split`, `mode`, `seed`, `fanouts` or `global_batch_size`.
    pub fn set(mut self, key: impl Into<String>, value: impl Into<Value>) -> Self {
        self.hello.overrides.insert(key.into(), value.into());
        self
    }

    /// With false, the run takes edits only in [`Loader::sync`](super::Loader::sync).
    pub fn follow_edits(mut self, follows: bool) -> Self {
        self.hello.follow_edits = follows;
        self
    }

    /// The longest that the daemon may be silent or away; 120 seconds by default.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout.max(Duration::from_millis(1));
        self
    }
}

pub(super) fn unique_number() -> u64 {
    use std::hash::{BuildHasher, RandomState};
    RandomState::new().hash_one(std::time::SystemTime::now())
}
