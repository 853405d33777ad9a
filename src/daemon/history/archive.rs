//! All runs' histories: noted in memory at once, written behind that, and kept within bounds.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::book::Book;
use super::files::BookFolder;
use super::lines::{Cover, FORMAT_VERSION, Mark, Taken, now};
use super::mixes::TakenMix;
use super::replay::Replay;
use crate::daemon::blocking::blocking;
use crate::daemon::state::{children, report_failure};
use crate::mix::Mode;
use crate::monitor::events;
use crate::monitor::history::{HistoryReport, Move, MoveCause, RunHistory, RunSummary, VersionFacts};

/// How often it is written how far the runs have come, and a failed write is tried again.
const WRITE_INTERVAL: Duration = Duration::from_secs(5);
/// Entries that come faster than this share a write.
const WRITE_PAUSE: Duration = Duration::from_millis(10);
const LONG_RUN_STEPS: u64 = 100;
const MAX_RUNS_IN_FULL: usize = 20;
/// For one answer's entries: about 10 MiB of JSON.
const ANSWER_ROOM: isize = 400_000;

/// Ended runs push out only others of their kind.
#[derive(Clone, Copy, PartialEq)]
enum Shelf {
    Training,
    ShortTraining,
    Eval,
}

impl Shelf {
    fn of(book: &Book) -> Self {
        match book.cover.summary.mode {
            Mode::Eval => Self::Eval,
            Mode::Train if book.cover.step_count() < LONG_RUN_STEPS => Self::ShortTraining,
            Mode::Train => Self::Training,
        }
    }

    /// The most runs, and the most bytes.
    fn limits(self) -> (usize, u64) {
        if self == Self::Training { (1000, 64 << 20) } else { (200, 16 << 20) }
    }
}

pub struct Question {
    /// A name or an id.
    pub run: Option<String>,
    pub step: Option<u64>,
    /// The only user whose runs may be shown, if there is one.
    pub owner: Option<u32>,
}

pub struct Archive {
    folder: PathBuf,
    /// By id. Never held over I/O.
    books: Mutex<BTreeMap<String, Book>>,
    /// The ids whose folders have yet to be removed.
    evicted: Mutex<Vec<String>>,
    has_news: Notify,
}

impl Archive {
    /// `live_ids` are those of the runs that the daemon has a record of. A book that cannot be read is left alone.
    pub fn open(state_dir: &Path, live_ids: &HashSet<&str>) -> Arc<Self> {
        let (folder, mut books) = (state_dir.join("history"), BTreeMap::new());
        for files in children(&folder).map(BookFolder) {
            let outcome = files.read_cover().and_then(|cover| {
                let Some(cover) = cover else { return files.remove() };
                let id = cover.summary.id.clone();
                if files.0.file_name().is_none_or(|name| *name != *id) {
                    return Err(io::Error::other("it holds another run than its name says"));
                }
                let mut book = Book::new(cover.clone(), files.segments());
                book.written_cover = Some(cover);
                if book.cover.summary.ended.is_none() {
                    if let Some(&last_segment) = book.segments.keys().next_back() {
                        book.cover.catch_up(&files.read_segment(last_segment));
                    }
                    book.unseen_from = Some(book.cover.summary.next_step);
                    book.cover.summary.may_be_further = true;
                    book.cover.summary.ended = (!live_ids.contains(&*id)).then(now);
                }
                books.insert(id, book);
                Ok(())
            });
            outcome.unwrap_or_else(|error| events::state_failed(&files.0, &error));
        }
        let evicted = Mutex::new(evict(&mut books));
        Arc::new(Self { folder, books: Mutex::new(books), evicted, has_news: Notify::new() })
    }

    /// Gives the run a book unless it has one, and then says which version was noted last.
    pub fn begin(&self, summary: RunSummary, seed: u64) -> Option<Mark> {
        let mut books = self.books.lock();
        let book = books.entry(summary.id.clone()).or_insert_with(|| {
            let cover = Cover {
                version: FORMAT_VERSION,
                summary,
                first_step: 0,
                moved: None,
                earlier_steps: 0,
                seed,
                mark: None,
                mix_bytes: 0,
            };
            Book::new(cover, BTreeMap::new())
        });
        // A crash may have come between the run's end and the removal of its record.
        book.cover.summary.ended = None;
        book.cover.mark.clone()
    }

    /// For a run from before a restart: the version that was noted last, which a new segment begins with.
    pub fn recall(&self, id: &str, step: u64, facts: VersionFacts) {
        self.change(id, |book| book.latest = Some(Taken { time: now(), step, facts }));
    }

    /// Says that the run has had versions which can no longer be noted.
    pub fn note_gap(&self, id: &str) {
        self.change(id, |book| book.follows_gap = true);
    }

    pub fn note_version(&self, id: &str, mark: Mark, step: u64, facts: VersionFacts) {
        self.change(id, |book| {
            events::run_version(&book.cover.summary, step, &facts);
            book.add_version(Taken { time: now(), step, facts });
            book.cover.mark = Some(mark);
        });
        self.has_news.notify_one();
    }

    /// With no `seed`, the run keeps its own.
    pub fn note_move(&self, id: &str, cause: MoveCause, rank: u32, step: u64, seed: Option<u64>) {
        self.change(id, |book| {
            let (from_step, seed) = (book.cover.summary.next_step, seed.unwrap_or(book.cover.seed));
            let moved = Move { time: now(), cause, rank, from_step, step, seed };
            events::run_moved(&book.cover.summary, &moved);
            book.add_move(moved);
        });
        self.has_news.notify_one();
    }

    pub fn note_mix(&self, id: &str, taken: &TakenMix) {
        if self.books.lock().get_mut(id).is_some_and(|book| book.note_mix(taken)) {
            self.has_news.notify_one();
        }
    }

    pub fn note_passes_left(&self, id: &str, passes_left: BTreeMap<String, f64>) {
        self.change(id, |book| book.cover.summary.passes_left = passes_left);
    }

    /// The step to which the run last moved, and its random seed.
    pub fn origin(&self, id: &str) -> Option<(u64, u64)> {
        self.books.lock().get(id).map(|book| (book.cover.first_step, book.cover.seed))
    }

    pub fn note_progress(&self, id: &str, next_step: u64) {
        self.change(id, |book| {
            let summary = &mut book.cover.summary;
            (summary.next_step, summary.may_be_further) = (summary.next_step.max(next_step), false);
        });
    }

    pub fn note_end(&self, id: &str) {
        self.change(id, |book| {
            (book.cover.summary.ended, book.latest) = (Some(now()), None);
            events::run_ended(&book.cover.summary);
        });
        // Here, so that a disk that hangs cannot make the books pile up in memory.
        let evicted = evict(&mut self.books.lock());
        self.evicted.lock().extend(evicted);
        self.has_news.notify_one();
    }

    pub async fn keep_written(self: Arc<Self>) {
        loop {
            let (archive, mut pause) = (self.clone(), WRITE_PAUSE);
            let has_work = self.books.lock().values().any(is_unwritten) || !self.evicted.lock().is_empty();
            if has_work && blocking(move || archive.write_all()).await != Ok(true) {
                pause = WRITE_INTERVAL;
            }
            sleep(pause).await;
            timeout(WRITE_INTERVAL - pause, self.has_news.notified()).await.ok();
        }
    }

    /// It blocks, and says whether all went well.
    pub fn write_all(&self) -> bool {
        let evicted = std::mem::take(&mut *self.evicted.lock());
        let unwritten: Vec<_> =
            self.books.lock().iter().filter(|(_, book)| is_unwritten(book)).map(|(id, _)| id.clone()).collect();
        let removals = evicted.iter().map(|id| self.files_of(id).remove());
        let outcomes = removals.chain(unwritten.iter().map(|id| self.write_book(id)));
        let failure = outcomes.fold(Ok(()), Result::and);
        failure.inspect_err(|error| report_failure(&self.folder, error)).is_ok()
    }

    /// Writes one run's new lines now. It blocks, and leaves a failure for [`Self::keep_written`] to meet again.
    pub fn write_news(&self, id: &str) {
        if self.books.lock().get(id).is_some_and(|book| !book.unwritten.is_empty()) {
            self.write_book(id).ok();
        }
    }

    /// It blocks.
    pub fn answer(&self, Question { run, step, owner }: &Question) -> HistoryReport {
        let is_meant = |summary: &&RunSummary| {
            owner.is_none_or(|uid| uid == summary.uid)
                && run.as_ref().is_none_or(|run| [&summary.id, &summary.name].contains(&run))
        };
        let mut summaries: Vec<_> =
            self.books.lock().values().map(|book| &book.cover.summary).filter(is_meant).cloned().collect();
        summaries.sort_by(|one, other| one.started.cmp(&other.started));
        if run.is_none() && step.is_none() {
            let listed = |summary| RunHistory { summary, entries: None, entries_left_out: 0 };
            return HistoryReport { runs: summaries.into_iter().map(listed).collect(), runs_left_out: 0 };
        }
        // What held at a step is asked of training runs, however many `eval` runs have come since.
        summaries.retain(|summary| run.is_some() || summary.mode == Mode::Train);
        let runs_left_out = summaries.len().saturating_sub(MAX_RUNS_IN_FULL);
        let shown = &summaries[runs_left_out..];
        let in_full = |summary: &RunSummary| self.read_book(&summary.id, *step, ANSWER_ROOM / shown.len() as isize);
        HistoryReport { runs: shown.iter().filter_map(in_full).collect(), runs_left_out }
    }

    fn read_book(&self, id: &str, step: Option<u64>, room: isize) -> Option<RunHistory> {
        let (summary, segments, unwritten) = self
            .books
            .lock()
            .get(id)
            .map(|it| (it.cover.summary.clone(), it.segments.clone(), it.unwritten.clone()))?;
        let mut replay = Replay::new(&summary, step, room);
        for (number, size_bytes) in segments.into_iter().filter(|(_, bytes)| *bytes > 0) {
            let mut bytes = self.files_of(id).read_segment(number);
            for line in unwritten.iter().filter(|line| line.segment == number) {
                bytes.resize(line.offset as usize, 0);
                bytes.extend(line.text.bytes());
            }
            // The file may have grown since.
            bytes.truncate(size_bytes as usize);
            if (bytes.len() as u64) < size_bytes {
                // Something has shortened the file, and an empty line reads as a gap.
                bytes.extend(b"\n\n");
            }
            replay.read_segment(number, &bytes);
        }
        let (entries, entries_left_out) = replay.finish();
        Some(RunHistory { summary, entries: Some(entries), entries_left_out })
    }

    /// The cover comes last, so that it never names a version that the segments lack.
    fn write_book(&self, id: &str) -> io::Result<()> {
        let Some(writer) = self.books.lock().get(id).map(|book| book.writer.clone()) else { return Ok(()) };
        let _turn = writer.lock();
        let found = self.books.lock().get(id).map(|book| {
            (book.cover.clone(), book.unwritten.clone(), book.segments.keys().next().copied().unwrap_or(0))
        });
        let Some((cover, lines, first_segment)) = found else { return Ok(()) };
        let files = self.files_of(id);
        if first_segment > 0 && !lines.is_empty() {
            files.remove_segments_before(first_segment)?;
        }
        for line in lines {
            files.write_line(&line)?;
            // Its segment may have been dropped meanwhile.
            self.change(id, |book| {
                if book.unwritten.front().is_some_and(|next| Arc::ptr_eq(&next.text, &line.text)) {
                    book.unwritten.pop_front();
                }
            });
        }
        files.write_cover(&cover)?;
        self.change(id, |book| book.written_cover = Some(cover));
        Ok(())
    }

    fn files_of(&self, id: &str) -> BookFolder {
        BookFolder(self.folder.join(id))
    }

    fn change(&self, id: &str, change: impl FnOnce(&mut Book)) {
        self.books.lock().get_mut(id).map(change);
    }
}

fn is_unwritten(book: &Book) -> bool {
    !book.unwritten.is_empty() || book.written_cover.as_ref() != Some(&book.cover)
}

/// Drops the runs that ended first, and gives their ids. Live ones do not count.
fn evict(books: &mut BTreeMap<String, Book>) -> Vec<String> {
    let mut evicted = Vec::new();
    for shelf in [Shelf::Training, Shelf::ShortTraining, Shelf::Eval] {
        let mut ended: Vec<_> =
            books.values().filter(|book| book.cover.summary.ended.is_some() && Shelf::of(book) == shelf).collect();
        ended.sort_by(|one, other| other.cover.summary.ended.cmp(&one.cover.summary.ended));
        let ((max_runs, max_bytes), mut total_bytes) = (shelf.limits(), 0);
        let fits = |book: &&&Book| {
            total_bytes += book.disk_bytes();
            total_bytes <= max_bytes
        };
        let kept_count = ended.iter().take(max_runs).take_while(fits).count();
        evicted.extend(ended[kept_count..].iter().map(|book| book.cover.summary.id.clone()));
    }
    evicted.iter().for_each(|id| drop(books.remove(id)));
    evicted
}
