//! The live runs: which one a loader joins, and when one ends.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

use super::chronicle::Chronicle;
use super::live::LiveRun;
use super::saved::SavedRun;
use crate::channel::{Hello, Refusal};
use crate::daemon::graphs::Graphs;
use crate::daemon::history::Archive;
use crate::daemon::state::StateFolder;
use crate::daemon::streams::{StreamState, Streams};
use crate::monitor::{TotalsByMode, events};
use crate::run::{Run, RunKey, Shape};

/// How long a run waits after a restart for a rank whose process still exists. It comes back only when it next asks
/// for a batch.
const ABSENCE_LIMIT: Duration = Duration::from_secs(24 * 60 * 60);
/// A rank that closes and opens again may overtake its own goodbye.
const CONFLICT_PATIENCE: Duration = Duration::from_millis(500);

pub struct RunRegistry {
    live: Mutex<BTreeMap<RunKey, Arc<LiveRun>>>,
    /// By stream: what the runs that are over had added up to.
    ended: Mutex<BTreeMap<String, TotalsByMode>>,
    pub archive: Arc<Archive>,
    state_folder: Arc<StateFolder>,
    streams: Arc<Streams>,
    started: Instant,
    is_stopping: AtomicBool,
}

/// A rank's place in its run, given up on drop.
pub struct Membership {
    registry: Arc<RunRegistry>,
    pub run: Arc<LiveRun>,
    pub seat: u32,
    /// Whether the trainer said goodbye.
    pub closed: bool,
}

impl Drop for Membership {
    fn drop(&mut self) {
        if !self.registry.is_stopping.load(Relaxed) {
            self.registry.leave(&self.run, self.seat, self.closed);
        }
    }
}

impl RunRegistry {
    /// Takes in the runs that were live when the daemon last stopped. Their graphs open when a rank comes back.
    pub fn restore(state_folder: StateFolder, state_dir: &Path, streams: Arc<Streams>, graphs: &Graphs) -> Arc<Self> {
        let state_folder = Arc::new(state_folder);
        let saved = state_folder.load(SavedRun::read);
        let archive = Archive::open(state_dir, &saved.iter().filter_map(|saved| saved.id.as_deref()).collect());
        let runs = saved.into_iter().map(|saved| {
            let hold = graphs.keep_in_cache(saved.cache_keys());
            LiveRun::restored(saved, hold, state_folder.clone(), archive.clone())
        });
        Arc::new(Self {
            live: Mutex::new(runs.map(|run| (run.key.clone(), run)).collect()),
            ended: Mutex::default(),
            archive,
            state_folder,
            streams,
            started: Instant::now(),
            is_stopping: AtomicBool::new(false),
        })
    }

    /// From now on ranks stay on record when their connections end, so that they can resume under the next daemon.
    pub fn stop(&self) {
        self.is_stopping.store(true, Relaxed);
        self.note_progress();
    }

    /// Tells the history how far each run has come.
    pub fn note_progress(&self) {
        for run in self.all() {
            run.chronicle.note_progress(&run.machine());
        }
    }

    pub fn all(&self) -> Vec<Arc<LiveRun>> {
        self.live.lock().values().cloned().collect()
    }

    pub fn get(&self, key: &RunKey) -> Option<Arc<LiveRun>> {
        self.live.lock().get(key).cloned()
    }

    pub fn of_stream(&self, stream: &str) -> Vec<Arc<LiveRun>> {
        self.live.lock().values().filter(|run| run.key.stream == stream).cloned().collect()
    }

    /// Whether a file is refused only as it stands: it has runs, and each accepts it with its own overrides.
    pub fn need_overrides(&self, stream: &str, state: &StreamState) -> bool {
        let runs = self.of_stream(stream);
        let text = state.text.as_ref().filter(|_| state.error.is_some() && !runs.is_empty());
        text.is_some_and(|text| runs.iter().all(|run| run.accepts_with_overrides(text)))
    }

    /// By stream, the totals of the runs that are over.
    pub fn ended_totals(&self) -> BTreeMap<String, TotalsByMode> {
        self.ended.lock().clone()
    }

    pub fn forget_totals(&self, stream: &str) {
        self.ended.lock().remove(stream);
    }

    pub async fn join(self: &Arc<Self>, hello: &Hello, uid: u32, pid: i32) -> Result<Membership, Refusal> {
        let (shape, started) = (Shape::of(hello)?, Instant::now());
        loop {
            let run = self.run_for(hello, &shape, uid);
            match run.act(|machine| machine.join(hello, &shape, pid, Instant::now())) {
                Ok(seat) => return Ok(Membership { registry: self.clone(), run, seat, closed: false }),
                Err(conflict) if started.elapsed() >= CONFLICT_PATIENCE => return Err(conflict),
                Err(_) => tokio::time::sleep(CONFLICT_PATIENCE / 20).await,
            }
        }
    }

    /// Gives up on ranks whose processes are gone, ends the runs that nobody has come back to, and retries writes.
    pub fn sweep(&self) {
        self.note_progress();
        for run in self.all() {
            let absent: Vec<_> = run.machine().timeline().absent_seats().collect();
            for (seat, pid) in absent {
                if self.started.elapsed() > ABSENCE_LIMIT || is_gone(pid) {
                    let reason = "its process ended while the daemon was away";
                    events::trainer_left(&run.key.stream, &run.key.name, run.shape.rank_of(seat), reason);
                    self.leave(&run, seat, false);
                }
            }
            run.cache_hold.lock().take_if(|_| run.machine().have_all_returned());
            if run.act(|machine| machine.tick(Instant::now())) {
                self.end(&run);
            }
        }
    }

    fn run_for(&self, hello: &Hello, shape: &Shape, uid: u32) -> Arc<LiveRun> {
        let key = RunKey { uid, stream: hello.stream.clone(), name: hello.run.clone() };
        match self.get(&key) {
            Some(earlier) if !hello.resume && earlier.machine().is_over_for(hello, shape) => self.end(&earlier),
            Some(run) => return run,
            None => {}
        }
        let chronicle = Chronicle::new(self.archive.clone(), None);
        let run = LiveRun::new(Run::new(key.clone(), shape.clone()), self.state_folder.clone(), chronicle);
        if hello.resume {
            run.warnings.add(format!(
                "the daemon has no record of run `{}`; its batches go on unchanged, but it cannot go back past its last \
                 edit. Keep the daemon's state folder across restarts",
                key.name
            ));
        }
        self.live.lock().insert(key, run.clone());
        run
    }

    fn leave(&self, run: &Arc<LiveRun>, seat: u32, closed: bool) {
        run.chronicle.note_leave(&run.machine(), seat);
        if run.act(|machine| machine.leave(seat, closed, Instant::now())) {
            self.end(run);
        }
    }

    fn end(&self, run: &LiveRun) {
        if run.end() {
            self.live.lock().remove(&run.key);
            // Clients may name any stream; only those that exist may take up room.
            if self.streams.get(&run.key.stream).is_some() {
                let machine = run.machine();
                self.ended.lock().entry(run.key.stream.clone()).or_default().add(machine.mode(), &machine.meter.totals);
            }
        }
    }
}

/// A pid of 0 is a process in another namespace, which cannot be asked about.
fn is_gone(pid: i32) -> bool {
    Pid::from_raw(pid.max(0)).is_some_and(|pid| test_kill_process(pid) == Err(Errno::SRCH))
}
