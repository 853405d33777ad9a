//! One run's state machine, with its outputs carried out.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;

use super::chronicle::Chronicle;
use super::names::KnownNames;
use super::saved::SavedRun;
use super::wanted::WantedGraphs;
use super::warnings::RunWarnings;
use crate::channel::Refusal;
use crate::compile::CacheHold;
use crate::daemon::blocking::blocking;
use crate::daemon::history::Archive;
use crate::daemon::state::StateFolder;
use crate::daemon::version::{StreamText, Version};
use crate::daemon::workers::WorkerTime;
use crate::monitor::events;
use crate::run::{Record, Run, RunKey, RunOutput, Shape, Ticket, WRITE_PATIENCE, write_overdue};

type Machine = Run<Arc<Version>>;

pub struct LiveRun {
    pub key: RunKey,
    pub shape: Shape,
    pub worker_time: Arc<WorkerTime>,
    pub warnings: RunWarnings,
    pub wanted_graphs: WantedGraphs,
    pub chronicle: Chronicle,
    pub names: Mutex<KnownNames>,
    /// Whether any of its loaders has come without `resident_features`.
    pub gathers_node_columns: AtomicBool,
    /// Never held over I/O or an `await`.
    machine: Mutex<Machine>,
    /// Changes each time that a write has ended.
    written: watch::Sender<()>,
    state_folder: Arc<StateFolder>,
    has_ended: AtomicBool,
    /// Held while graphs are opened for the run, so that its versions are made one at a time and in order.
    pub(super) binding: tokio::sync::Mutex<()>,
    /// Its record from before a restart, until its graphs are open again.
    pub(super) saved: Mutex<Option<Arc<SavedRun>>>,
    /// Spares the graphs of that record from eviction, until each rank has opened those that it needs.
    pub(super) cache_hold: Mutex<Option<CacheHold>>,
    /// The last text of the stream that the machine was told of.
    pub(super) judged_text: Mutex<Option<StreamText>>,
    /// To whoever brought the latest edit.
    landing: Mutex<Option<oneshot::Sender<u64>>>,
}

impl LiveRun {
    pub(super) fn new(machine: Machine, state_folder: Arc<StateFolder>, chronicle: Chronicle) -> Arc<Self> {
        Arc::new(Self {
            key: machine.key.clone(),
            shape: machine.shape.clone(),
            worker_time: WorkerTime::new(),
            warnings: RunWarnings::default(),
            wanted_graphs: WantedGraphs::default(),
            chronicle,
            names: Mutex::default(),
            gathers_node_columns: AtomicBool::new(false),
            machine: Mutex::new(machine),
            written: watch::Sender::default(),
            state_folder,
            has_ended: AtomicBool::new(false),
            binding: tokio::sync::Mutex::default(),
            saved: Mutex::default(),
            cache_hold: Mutex::default(),
            judged_text: Mutex::default(),
            landing: Mutex::default(),
        })
    }

    pub(super) fn restored(
        saved: SavedRun,
        hold: CacheHold,
        state_folder: Arc<StateFolder>,
        archive: Arc<Archive>,
    ) -> Arc<Self> {
        let machine =
            Run::restored(saved.key.clone(), saved.shape.clone(), &saved.timeline, saved.is_rebuilt, Instant::now());
        let run = Self::new(machine, state_folder, Chronicle::new(archive, saved.id.clone()));
        (*run.saved.lock(), *run.cache_hold.lock()) = (Some(Arc::new(saved)), Some(hold));
        run
    }

    /// For what causes no output.
    pub fn machine(&self) -> MutexGuard<'_, Machine> {
        self.machine.lock()
    }

    /// Gives the machine an input, and carries out what follows from it.
    pub fn act<T>(self: &Arc<Self>, input: impl FnOnce(&mut Machine) -> T) -> T {
        let (result, outputs) = {
            let mut machine = self.machine();
            (input(&mut machine), machine.take_outputs())
        };
        let RunKey { stream, name, .. } = &self.key;
        for output in outputs {
            match output {
                RunOutput::Write(record) => self.write(record),
                RunOutput::Switched { step, at_once } => {
                    let newest = self.machine().timeline().newest().map(|newest| newest.outline.clone());
                    newest.iter().for_each(|newest| self.names.lock().note_version(newest));
                    let bringer = self.landing.lock().take_if(|_| at_once);
                    if bringer.is_none_or(|bringer| bringer.send(step).is_err()) {
                        events::run_switched(stream, name, step);
                    }
                }
                RunOutput::HeldUp { reason } => {
                    events::reload_skipped(stream, name, &reason);
                    self.warnings.add(format!("an edit of stream `{stream}` is held up: {reason}"));
                }
                RunOutput::Warning(message) => drop(self.warnings.add(message)),
            }
        }
        result
    }

    /// Waits until the version of `step` no longer depends on a write.
    pub async fn until_settled(&self, step: u64) -> Result<(), Refusal> {
        self.until(|machine| !machine.is_pending(step)).await
    }

    pub async fn until_done(&self, ticket: Option<Ticket>) -> Result<(), Refusal> {
        self.until(|machine| ticket.is_none_or(|ticket| machine.is_done(ticket))).await
    }

    /// Gives the step of the switch if the edit lands at its first try. The caller logs that one.
    pub(super) async fn take_edit(self: &Arc<Self>, version: Arc<Version>) -> Option<u64> {
        let (sender, mut receiver) = oneshot::channel();
        *self.landing.lock() = Some(sender);
        self.until_done(Some(self.act(|machine| machine.take_edit(version)))).await.ok()?;
        receiver.try_recv().ok()
    }

    /// Whether the run has overrides, and with them found nothing wrong with this text.
    pub fn accepts_with_overrides(&self, text: &StreamText) -> bool {
        !self.shape.overrides.is_empty()
            && self.judged_text.lock().as_ref() == Some(text)
            && self.machine().skipped_edit().is_none()
    }

    /// Tells the history of any version that it does not have yet.
    pub(super) fn note_versions(&self) {
        if !self.has_ended.load(Relaxed) {
            self.chronicle.note_versions(&self.machine());
        }
    }

    /// Removes its file. Says whether it had not ended before.
    pub(super) fn end(&self) -> bool {
        let had_ended = self.has_ended.swap(true, Relaxed);
        if !had_ended {
            self.chronicle.note_end();
            let turn = self.state_folder.turn(&self.key);
            tokio::task::spawn_blocking(move || turn.remove());
        }
        !had_ended
    }

    /// Only the end of a write can make `is_ready` true.
    async fn until(&self, is_ready: impl Fn(&Machine) -> bool) -> Result<(), Refusal> {
        let mut written = self.written.subscribe();
        let ready = timeout(WRITE_PATIENCE, written.wait_for(|()| is_ready(&self.machine()))).await;
        ready.map(drop).map_err(|_| write_overdue())
    }

    fn write(self: &Arc<Self>, record: Record<Arc<Version>>) {
        let (run, saved) = (self.clone(), self.saved.lock().clone());
        let is_worth_keeping = !self.has_ended.load(Relaxed) && (saved.is_some() || record.timeline.newest().is_some());
        let turn = is_worth_keeping.then(|| self.state_folder.turn(&self.key));
        let writer = self.clone();
        let save = move || {
            let Self { key, shape, chronicle, .. } = &*writer;
            // The record lets the next daemon note a lost version again, but not a lost move.
            chronicle.write_news();
            let saved = match saved {
                Some(saved) => saved.with_ranks_of(&record),
                None => SavedRun::of(chronicle.id.clone(), key.clone(), shape.clone(), &record),
            };
            turn.map_or(Ok(()), |turn| saved.write(turn)).map_err(|error| error.to_string())
        };
        tokio::spawn(async move {
            let outcome = blocking(save).await.unwrap_or_else(|panicked| Err(panicked.message));
            run.act(|machine| machine.written(outcome));
            run.note_versions();
            run.written.send_replace(());
        });
    }
}
