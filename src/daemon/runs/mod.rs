//! Runs: the ranks that train together, and the versions of their stream that they agree on.

mod edits;
pub mod meter;
mod run;
mod saved;
mod shape;
#[cfg(test)]
mod simulation;
mod timeline;
mod warnings;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use serde::{Deserialize, Serialize};

use self::meter::Totals;
pub use self::run::{Run, Work};
use self::saved::SavedRun;
use self::shape::Shape;
pub use self::timeline::MAX_PREFETCH_STEPS;
pub use self::warnings::WarningReader;
use super::{Daemon, events};
use crate::channel::{Hello, Refusal};

/// How long a run outlives ranks that vanished without closing.
const LINGER: Duration = Duration::from_secs(3);
/// How long a run waits after a restart for a rank whose process still exists. It comes back only when it next asks
/// for a batch.
const ABSENCE_LIMIT: Duration = Duration::from_secs(24 * 60 * 60);
/// A rank that closes and opens again may overtake its own goodbye.
const CONFLICT_PATIENCE: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub struct RunKey {
    pub uid: u32,
    pub stream: String,
    pub name: String,
}

#[derive(Default)]
pub struct Runs(Mutex<Registry>);

#[derive(Default)]
struct Registry {
    live: BTreeMap<RunKey, Arc<Run>>,
    /// By stream: what the runs that are over had added up to.
    ended: BTreeMap<String, Totals>,
}

/// A rank's place in its run, given up on drop.
pub struct Membership {
    daemon: Arc<Daemon>,
    pub run: Arc<Run>,
    pub seat: u32,
    /// Whether the trainer said goodbye.
    pub closed: bool,
}

impl Drop for Membership {
    fn drop(&mut self) {
        // When the daemon stops, its ranks stay on record, so that they can resume.
        if !self.daemon.is_stopping() {
            self.daemon.runs.leave(&self.daemon, &self.run, self.seat, self.closed);
        }
    }
}

impl Runs {
    /// Takes in the runs that were live when the daemon last stopped. Their graphs open when a rank comes back.
    pub fn restore(&self, daemon: &Daemon) {
        let runs = daemon.state.load::<SavedRun>().into_iter().map(Run::from_saved);
        self.0.lock().live.extend(runs.map(|run| (run.key.clone(), run)));
    }

    pub fn of_stream(&self, stream: &str) -> Vec<Arc<Run>> {
        self.0.lock().live.values().filter(|run| run.key.stream == stream).cloned().collect()
    }

    /// The live runs, and by stream the totals of those that are over.
    pub fn snapshot(&self) -> (Vec<Arc<Run>>, BTreeMap<String, Totals>) {
        let registry = self.0.lock();
        (registry.live.values().cloned().collect(), registry.ended.clone())
    }

    pub fn forget_totals(&self, stream: &str) {
        self.0.lock().ended.remove(stream);
    }

    pub async fn join(&self, daemon: &Arc<Daemon>, hello: &Hello, uid: u32, pid: i32) -> Result<Membership, Refusal> {
        let shape = Shape::of(hello)?;
        let started = Instant::now();
        loop {
            match self.try_join(daemon, hello, &shape, uid, pid) {
                Ok((run, seat)) => return Ok(Membership { daemon: daemon.clone(), run, seat, closed: false }),
                Err(conflict) if started.elapsed() >= CONFLICT_PATIENCE => return Err(conflict),
                Err(_) => tokio::time::sleep(CONFLICT_PATIENCE / 20).await,
            }
        }
    }

    fn try_join(
        &self,
        daemon: &Daemon,
        hello: &Hello,
        shape: &Shape,
        uid: u32,
        pid: i32,
    ) -> Result<(Arc<Run>, u32), Refusal> {
        let key = RunKey { uid, stream: hello.stream.clone(), name: hello.run.clone() };
        let mut registry = self.0.lock();
        if !hello.resume
            && let Some(earlier) = registry.live.get(&key).filter(|run| run.is_over_for(hello, shape)).cloned()
        {
            registry.end(daemon, &earlier);
        }
        let run = registry.live.entry(key.clone()).or_insert_with(|| Run::new(key, shape.clone(), hello.resume));
        Ok((run.clone(), run.admit(hello, shape, pid)?))
    }

    fn leave(&self, daemon: &Arc<Daemon>, run: &Arc<Run>, seat: u32, closed: bool) {
        let mut registry = self.0.lock();
        if run.dismiss(seat, closed) {
            registry.end(daemon, run);
        } else {
            let (daemon, run) = (daemon.clone(), run.clone());
            tokio::spawn(async move { run.catch_up(&daemon).await });
        }
    }

    /// Gives up on ranks whose processes are gone, ends the runs that nobody has come back to, and retries switches.
    pub fn sweep(&self, daemon: &Arc<Daemon>) {
        let (runs, _) = self.snapshot();
        for run in runs {
            let absent: Vec<_> = run.state.lock().timeline.absent_seats().collect();
            for (seat, pid) in absent {
                if daemon.started.elapsed() > ABSENCE_LIMIT || is_gone(pid) {
                    events::trainer_left(
                        &run.key,
                        run.shape.rank_of(seat),
                        "its process ended while the daemon was away",
                    );
                    self.leave(daemon, &run, seat, false);
                }
            }
            let state = run.state.lock();
            let is_over = state.deserted_at.is_some_and(|at| at.elapsed() > LINGER);
            let has_failed_edit = state.ready.is_some() && state.skipped.is_some();
            drop(state);
            if is_over {
                self.0.lock().end(daemon, &run);
            } else if has_failed_edit {
                let daemon = daemon.clone();
                tokio::spawn(async move { run.catch_up(&daemon).await });
            }
        }
    }
}

impl Registry {
    fn end(&mut self, daemon: &Daemon, run: &Run) {
        let mut state = run.state.lock();
        if !std::mem::replace(&mut state.ended, true) {
            self.live.remove(&run.key);
            daemon.state.remove::<SavedRun>(&run.key);
            // Clients may name any stream; only those that exist may take up room.
            if daemon.streams.get(&run.key.stream).is_some() {
                self.ended.entry(run.key.stream.clone()).or_default().add(&state.meter.totals);
            }
        }
    }
}

/// A pid of 0 is a process in another namespace, which cannot be asked about.
fn is_gone(pid: i32) -> bool {
    Pid::from_raw(pid.max(0)).is_some_and(|pid| test_kill_process(pid) == Err(Errno::SRCH))
}
