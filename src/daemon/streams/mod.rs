//! The streams: what each file says now, and the last version of it that loaded.

mod files;
mod reload;
mod watcher;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;

use self::files::Content;
pub use self::files::StreamFiles;
use self::reload::SavedStream;
use self::watcher::ScanRequest;
use super::Daemon;
use super::version::{StreamText, Version};
use crate::channel::{ErrorKind, Refusal};
use crate::storage::Location;

/// How long a new run waits for a look at its file, when the last good version could serve.
const SCAN_PATIENCE: Duration = Duration::from_secs(2);
const MAX_QUEUED_SCAN_REQUESTS: usize = 256;

pub struct Streams {
    pub root: Location,
    by_name: Mutex<BTreeMap<String, Arc<Stream>>>,
    listing_error: Mutex<Option<String>>,
    scan_requests: mpsc::Sender<ScanRequest>,
}

pub struct Stream {
    pub name: String,
    wanted: watch::Sender<Wanted>,
    state: watch::Sender<StreamState>,
}

#[derive(Clone)]
struct Wanted {
    /// Counts the requests to load; `StreamState::revision` says which was answered last.
    revision: u64,
    content: Content,
}

#[derive(Clone, Default)]
pub struct StreamState {
    revision: u64,
    pub good: Option<Arc<Version>>,
    /// Why the file as it is now is not `good`.
    pub error: Option<Refusal>,
    pub deleted: bool,
    pub reloads_applied: u64,
    pub reloads_refused: u64,
}

impl Stream {
    pub fn state(&self) -> StreamState {
        self.state.borrow().clone()
    }

    pub fn is_loading(&self) -> bool {
        self.state.borrow().revision < self.wanted.borrow().revision
    }

    /// Loads a refused file again: its graphs may have been mended.
    pub fn retry(&self) {
        if self.state.borrow().error.is_some() && !self.is_loading() {
            self.wanted.send_modify(|wanted| wanted.revision += 1);
        }
    }

    /// Waits until the file as it was last seen has been applied or refused.
    pub async fn settled(&self) -> StreamState {
        let revision = self.wanted.borrow().revision;
        self.state.subscribe().wait_for(|state| state.revision >= revision).await.ok();
        self.state()
    }
}

impl Streams {
    /// Also gives the other end of the requests for a scan, for [`Self::start`].
    pub fn new(root: Location) -> (Self, mpsc::Receiver<ScanRequest>) {
        let (scan_requests, requested) = mpsc::channel(MAX_QUEUED_SCAN_REQUESTS);
        (Self { root, by_name: Mutex::default(), listing_error: Mutex::default(), scan_requests }, requested)
    }

    pub fn start(&self, daemon: &Arc<Daemon>, files: StreamFiles, requested: mpsc::Receiver<ScanRequest>) {
        for saved in daemon.state.load::<SavedStream>().into_iter().filter(|saved| saved.root == self.root) {
            self.by_name.lock().insert(saved.name.clone(), spawn_stream(daemon, &saved.name, Some(saved.text)));
        }
        tokio::spawn(watcher::watch(daemon.clone(), files, requested));
    }

    pub fn get(&self, name: &str) -> Option<Arc<Stream>> {
        self.by_name.lock().get(name).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Stream>> {
        self.by_name.lock().values().cloned().collect()
    }

    /// Why the streams' folder could not be read at the last look.
    pub fn listing_error(&self) -> Option<String> {
        self.listing_error.lock().clone()
    }

    /// Looks at the files now, and gives the names of the streams whose files are still being written.
    pub async fn rescan(&self) -> Vec<String> {
        let (request, answer) = oneshot::channel();
        self.scan_requests.send(request).await.ok();
        answer.await.unwrap_or_default()
    }

    /// The version for a new run: the file as it is now, or its last good version while it is bad.
    pub async fn current(&self, name: &str) -> Result<(Arc<Version>, Option<Refusal>), Refusal> {
        if self.get(name).is_some() {
            timeout(SCAN_PATIENCE, self.rescan()).await.ok();
        } else if self.rescan().await.iter().any(|unsettled| unsettled == name) {
            return Err(ErrorKind::Stream.because(format!("the file of stream `{name}` is still being written")));
        }
        let stream = self.get(name).ok_or_else(|| self.unknown(name))?;
        if stream.state().good.is_none() {
            stream.retry();
        }
        match stream.settled().await {
            StreamState { deleted: false, good: Some(good), error, .. } => Ok((good, error)),
            StreamState { deleted: false, error: Some(error), .. } => Err(error),
            _ => Err(self.unknown(name)),
        }
    }

    fn unknown(&self, name: &str) -> Refusal {
        let present = self.contents().into_iter().filter(|(_, content)| *content != Content::Deleted);
        let names: Vec<_> = present.map(|(name, _)| format!("`{name}`")).take(20).collect();
        let detail = match self.listing_error() {
            Some(error) => format!("it cannot be read: {error}"),
            None if names.is_empty() => "it has no .yaml files".to_owned(),
            None => format!("it has {}", names.join(", ")),
        };
        ErrorKind::Stream.because(format!("there is no stream `{name}` in {}; {detail}", self.root))
    }

    fn contents(&self) -> BTreeMap<String, Content> {
        self.all().iter().map(|stream| (stream.name.clone(), stream.wanted.borrow().content.clone())).collect()
    }

    fn set_listing_error(&self, error: Option<String>) {
        *self.listing_error.lock() = error;
    }

    fn update(&self, daemon: &Arc<Daemon>, name: &str, content: Content) {
        let mut by_name = self.by_name.lock();
        let stream = by_name.entry(name.to_owned()).or_insert_with(|| spawn_stream(daemon, name, None));
        stream.wanted.send_modify(|wanted| *wanted = Wanted { revision: wanted.revision + 1, content });
    }
}

fn spawn_stream(daemon: &Arc<Daemon>, name: &str, saved: Option<StreamText>) -> Arc<Stream> {
    let wanted = watch::Sender::new(Wanted { revision: 1, content: Content::Unseen });
    let stream = Arc::new(Stream { name: name.to_owned(), wanted, state: watch::Sender::default() });
    tokio::spawn(reload::follow_file(daemon.clone(), stream.clone(), saved));
    stream
}
