//! Each stream's state, for those who load its file and those who wait for that.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;

use super::files::FileContent;
use crate::channel::{ErrorKind, Refusal};
use crate::config::{SourceConfig, StreamConfig};
use crate::daemon::version::{StreamText, Version};
use crate::storage::Location;

/// How long a new run waits for a writer to finish its file.
const SAVE_PATIENCE: Duration = Duration::from_secs(3);
/// How long a new run that has found other data waits for its stream to say so too.
const CHECK_PATIENCE: Duration = Duration::from_secs(1);
const MAX_QUEUED_SCAN_REQUESTS: usize = 256;

/// Asks for a look at the files now. The answer names the streams whose files are still being written.
pub type ScanRequest = oneshot::Sender<Vec<String>>;

pub struct Streams {
    pub root: Location,
    by_name: Mutex<BTreeMap<String, Arc<Stream>>>,
    listing_error: Mutex<Option<String>>,
    scan_requests: mpsc::Sender<ScanRequest>,
}

pub struct Stream {
    pub name: String,
    pub wanted: watch::Sender<Wanted>,
    pub state: watch::Sender<StreamState>,
    /// Counts the requests to look at its tables; `StreamState::checks_done` says which was answered last.
    pub checks_asked: watch::Sender<u64>,
}

#[derive(Clone)]
pub struct Wanted {
    /// Counts the requests to load; `StreamState::revision` says which was answered last.
    pub revision: u64,
    pub content: FileContent,
}

#[derive(Clone, Default)]
pub struct StreamState {
    pub revision: u64,
    /// The last version that loaded with no overrides. No run is started from it.
    pub good: Option<Arc<Version>>,
    /// The settings of `good`, which stay when a deleted file's graphs are closed.
    pub good_config: Option<Arc<StreamConfig>>,
    /// The file as it was last judged, if runs may try it. Their overrides can settle what it was refused for.
    pub text: Option<StreamText>,
    /// Why the file as it is now is not `good`.
    pub error: Option<Refusal>,
    /// Why no run can start on the tables as they are now, though the file is `good` and running ones take its edits.
    pub data_error: Option<Refusal>,
    /// By the sources' data keys, the versions when their tables were last read, even if the stream could not use them.
    pub newest_data: Arc<HashMap<String, u64>>,
    /// Whether changed tables are being compiled.
    pub is_refreshing: bool,
    pub checks_done: u64,
    pub deleted: bool,
    pub reloads_applied: u64,
    pub reloads_refused: u64,
}

impl StreamState {
    /// Why a new run with no overrides is refused.
    pub fn refusal(&self) -> Option<&Refusal> {
        self.error.as_ref().or(self.data_error.as_ref().filter(|_| !self.deleted))
    }

    pub fn newest_version_of(&self, source: &SourceConfig) -> Option<u64> {
        let in_good = || Some(self.good.as_ref()?.data_of(source)?.version());
        self.newest_data.get(&source.data_key()).copied().or_else(in_good)
    }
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

    /// Has it look at its tables now, and its runs judge again an edit that they have skipped.
    pub fn ask_for_check(&self) {
        self.checks_asked.send_modify(|count| *count += 1);
    }

    /// Waits until the file is settled, and the checks that have been asked for are done.
    pub async fn checked(&self) -> StreamState {
        let asked = *self.checks_asked.borrow();
        self.state.subscribe().wait_for(|state| state.checks_done >= asked).await.ok();
        self.settled().await
    }

    /// A new run has just read the tables, and got this version or none. If that is news, the stream looks too.
    pub async fn compare_with_new_run(&self, version: Option<&Version>) {
        let state = self.state();
        let has_other_data = |version: &Version| {
            let mut sources = version.recipe.config().sources.iter().zip(version.recipe.data());
            sources.any(|(source, open)| state.newest_version_of(source) != Some(open.version()))
        };
        let is_news = version.map_or(state.data_error.is_none(), |it| state.data_error.is_some() || has_other_data(it));
        if is_news && state.error.is_none() {
            self.ask_for_check();
            timeout(CHECK_PATIENCE, self.checked()).await.ok();
        }
    }

    /// Waits until the file is seen to say something other than `text`.
    pub async fn changed_from(&self, text: &StreamText) {
        let is_other = |wanted: &Wanted| !matches!(&wanted.content, FileContent::Text(now) if now == text);
        self.wanted.subscribe().wait_for(is_other).await.ok();
    }
}

impl Streams {
    /// Also gives the other end of the requests for a scan, for the watcher.
    pub fn new(root: Location) -> (Self, mpsc::Receiver<ScanRequest>) {
        let (scan_requests, requested) = mpsc::channel(MAX_QUEUED_SCAN_REQUESTS);
        (Self { root, by_name: Mutex::default(), listing_error: Mutex::default(), scan_requests }, requested)
    }

    pub fn get(&self, name: &str) -> Option<Arc<Stream>> {
        self.by_name.lock().get(name).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Stream>> {
        self.by_name.lock().values().cloned().collect()
    }

    pub fn count(&self) -> usize {
        self.by_name.lock().len()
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

    /// For a new run: the file as it is now. One that was refused is tried again, since its data may have been mended.
    pub async fn read_now(&self, name: &str) -> Result<(Arc<Stream>, StreamText), Refusal> {
        let started = Instant::now();
        while self.rescan().await.iter().any(|unsettled| unsettled == name) {
            if started.elapsed() > SAVE_PATIENCE {
                return Err(ErrorKind::Stream.because(format!(
                    "the file of stream `{name}` is still being written; close it, or save it by rename"
                )));
            }
        }
        let stream = self.get(name).ok_or_else(|| self.unknown(name))?;
        let content = stream.wanted.borrow().content.clone();
        let text = content.into_text(name)?.ok_or_else(|| self.unknown(name))?;
        stream.retry();
        Ok((stream, text))
    }

    pub fn unknown(&self, name: &str) -> Refusal {
        let present = self.contents().into_iter().filter(|(_, content)| *content != FileContent::Deleted);
        let names: Vec<_> = present.map(|(name, _)| format!("`{name}`")).take(20).collect();
        let detail = match self.listing_error() {
            Some(error) => format!("it cannot be read: {error}"),
            None if names.is_empty() => "it has no .yaml files".to_owned(),
            None => format!("it has {}", names.join(", ")),
        };
        ErrorKind::Stream.because(format!("there is no stream `{name}` in {}; {detail}", self.root))
    }

    pub fn contents(&self) -> BTreeMap<String, FileContent> {
        self.all().iter().map(|stream| (stream.name.clone(), stream.wanted.borrow().content.clone())).collect()
    }

    pub fn set_listing_error(&self, error: Option<String>) {
        *self.listing_error.lock() = error;
    }

    /// Gives the stream if it is new, and so needs a task that loads it.
    pub fn update(&self, name: &str, content: FileContent) -> Option<Arc<Stream>> {
        let mut by_name = self.by_name.lock();
        if let Some(stream) = by_name.get(name) {
            stream.wanted.send_modify(|wanted| *wanted = Wanted { revision: wanted.revision + 1, content });
            return None;
        }
        let wanted = watch::Sender::new(Wanted { revision: 1, content });
        let stream = Arc::new(Stream {
            name: name.to_owned(),
            wanted,
            state: watch::Sender::default(),
            checks_asked: watch::Sender::default(),
        });
        by_name.insert(name.to_owned(), stream.clone());
        Some(stream)
    }

    pub fn forget(&self, name: &str) {
        self.by_name.lock().remove(name);
    }
}
