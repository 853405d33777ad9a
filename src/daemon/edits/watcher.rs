//! Notices edits, and passes on only those that are whole.
//!
//! Events say when to look, never what changed: editors, ConfigMaps and NFS all differ there. A changed file counts
//! once it has read the same twice and no writer is known to have it open.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use notify::event::{EventKind, ModifyKind};
use notify::{Config, Event, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc};
use tokio::time::sleep;

use super::reload::Reloader;
use crate::daemon::blocking::blocking;
use crate::daemon::settings::LiveSettings;
use crate::daemon::streams::{FileContent, Scan, ScanRequest, StreamFiles};
use crate::monitor::events;

const SETTLE_TIME: Duration = Duration::from_millis(100);
/// A file that stays open for longer is taken as it is: some writers never close.
const WRITER_PATIENCE: Duration = Duration::from_secs(30);
/// Keeps a busy neighbour of a stream file from causing a scan for each of its own saves.
const EVENT_PAUSE: Duration = Duration::from_millis(20);

#[derive(Default)]
struct Signals {
    changed: Notify,
    /// Files that were written to and not yet closed, with the time of the last write.
    open_files: Mutex<HashMap<PathBuf, Instant>>,
}

impl Signals {
    fn note(&self, event: notify::Result<Event>) {
        let mut open_files = self.open_files.lock();
        open_files.retain(|_, written| written.elapsed() < WRITER_PATIENCE);
        match event {
            Ok(Event { kind: EventKind::Modify(ModifyKind::Data(_)), paths, .. }) => {
                open_files.extend(paths.into_iter().map(|path| (path, Instant::now())));
                return;
            }
            Ok(Event { kind: EventKind::Modify(ModifyKind::Metadata(_)), .. }) => {}
            Ok(event) if !event.need_rescan() => open_files.retain(|path, _| !event.paths.contains(path)),
            _ => open_files.clear(),
        }
        self.changed.notify_one();
    }

    fn open_files(&self) -> BTreeSet<PathBuf> {
        let open_files = self.open_files.lock();
        open_files
            .iter()
            .filter(|(_, written)| written.elapsed() < WRITER_PATIENCE)
            .map(|(path, _)| path.clone())
            .collect()
    }
}

struct Observer {
    reloader: Reloader,
    files: StreamFiles,
    signals: Arc<Signals>,
    /// None where inotify is not to be had; polling still sees every edit.
    inotify: Option<RecommendedWatcher>,
    watched: BTreeSet<PathBuf>,
    /// Whether every file is known to be saved by rename, and so needs no time to settle.
    are_saves_whole: bool,
}

pub async fn watch(
    reloader: Reloader,
    settings: LiveSettings,
    files: StreamFiles,
    mut requests: mpsc::Receiver<ScanRequest>,
    are_saves_whole: bool,
) {
    let signals = Arc::<Signals>::default();
    let listener = signals.clone();
    // The default mask reports opens, so each scan would cause the next.
    let config = Config::default().with_event_kinds(EventKindMask::CORE | EventKindMask::ACCESS_CLOSE);
    let inotify = RecommendedWatcher::new(move |event| listener.note(event), config)
        .inspect_err(|error| events::watch_failed(&files.root, error))
        .ok();
    let mut observer = Observer { reloader, files, signals, inotify, watched: BTreeSet::new(), are_saves_whole };
    let mut asking = Vec::new();
    loop {
        let unsettled = observer.look().await;
        for request in asking.drain(..) {
            ScanRequest::send(request, unsettled.clone()).ok();
        }
        let poll_interval = settings.borrow().poll_interval;
        tokio::select! {
            () = observer.signals.changed.notified() => if !are_saves_whole {
                sleep(EVENT_PAUSE).await;
            },
            () = sleep(poll_interval) => {}
            1.. = requests.recv_many(&mut asking, usize::MAX) => {}
        }
    }
}

impl Observer {
    /// Tells the streams what changed, and gives the names of those whose files have not settled.
    async fn look(&mut self) -> Vec<String> {
        let first = self.scan().await;
        let known = self.reloader.streams.contents();
        let names: BTreeSet<_> = first.contents.keys().chain(known.keys()).collect();
        let changed = |name: &&String| content_of(&first.contents, name) != content_of(&known, name);
        let changed: Vec<String> = names.into_iter().filter(changed).cloned().collect();
        if changed.is_empty() {
            return changed;
        }
        if !self.are_saves_whole {
            sleep(SETTLE_TIME).await;
        }
        // Before the read: a writer that closes after it would leave half a file looking whole.
        let open_files = self.signals.open_files();
        let second = self.scan().await;
        let mut unsettled = Vec::new();
        for name in changed {
            let content = content_of(&second.contents, &name);
            let is_open = second.real_paths.get(&name).is_some_and(|path| open_files.contains(path));
            if is_open || content != content_of(&first.contents, &name) {
                unsettled.push(name);
            } else if let Some(stream) = self.reloader.streams.update(&name, content.clone()) {
                tokio::spawn(self.reloader.clone().follow_file(stream));
            }
        }
        unsettled
    }

    async fn scan(&mut self) -> Scan {
        let files = self.files.clone();
        let scan = blocking(move || files.scan().map_err(|error| error.to_string())).await;
        let scan = scan.unwrap_or_else(|panicked| Err(panicked.message));
        self.reloader.streams.set_listing_error(scan.as_ref().err().cloned());
        match scan {
            Ok(scan) => {
                self.watch_folders(&scan.folders);
                scan
            }
            Err(reason) => {
                events::watch_failed(&self.files.root, &reason);
                let contents =
                    self.reloader.streams.contents().into_keys().map(|name| (name, FileContent::Unreachable));
                Scan { contents: contents.collect(), ..Scan::default() }
            }
        }
    }

    /// Watches again each time, since a folder that was made anew has lost its watch.
    fn watch_folders(&mut self, folders: &BTreeSet<PathBuf>) {
        let Some(inotify) = &mut self.inotify else { return };
        for gone in self.watched.difference(folders) {
            inotify.unwatch(gone).ok();
        }
        for folder in folders {
            if let Err(error) = inotify.watch(folder, RecursiveMode::NonRecursive) {
                events::watch_failed(&self.files.root, &error);
            }
        }
        self.watched.clone_from(folders);
    }
}

fn content_of<'a>(contents: &'a BTreeMap<String, FileContent>, name: &str) -> &'a FileContent {
    contents.get(name).unwrap_or(&FileContent::Deleted)
}
