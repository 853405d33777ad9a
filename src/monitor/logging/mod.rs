//! The daemon's log. A caller only queues its entry; one thread formats and writes, so a blocked reader stalls nobody.
//!
//! Log with `tracing::info!(event = "stream_loaded", stream = %name, "a sentence")`. A field named `x_json` holds JSON
//! text, and appears as the nested value `x`.
//!
//! tracing-journald would block the caller, and tracing-appender prints to stdout if its queue is full at exit.

mod entry;
mod repeats;
mod sink;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use parking_lot::RwLock;
use tracing::subscriber::Interest;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use self::entry::LogEntry;
use self::repeats::Repeats;
use self::sink::Sink;
use crate::config::LogFormat;

const QUEUE_ENTRIES: usize = 2048;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// Keeps the log open. Dropping it writes what is queued, unless the reader is blocked.
pub struct Logging {
    queue: Arc<Queue>,
    /// Disconnects when the writing thread ends.
    finished: Receiver<()>,
}

struct Queue {
    /// None tells the writing thread to end.
    entries: Sender<Option<LogEntry>>,
    level: RwLock<Level>,
    dropped: AtomicU64,
}

/// Sends this process's events and panics to the log. With no `format`: journald under the journal, else text.
pub fn start(format: Option<LogFormat>, level: Level) -> Logging {
    let logging = Logging::new(Sink::standard(format), level);
    tracing::subscriber::set_global_default(logging.subscriber()).expect("the log is started once");
    // The default hook writes to standard error itself, which could block a worker and would break JSON lines.
    std::panic::set_hook(Box::new(|panic| {
        let place = panic.location().map(ToString::to_string);
        let error = panic.payload_as_str().unwrap_or_default();
        tracing::error!(event = "panic", place, error, "a thread panicked, which is a bug in graphfeed");
    }));
    logging
}

/// Steers the log without keeping it open.
#[derive(Clone)]
pub struct LogHandle {
    queue: Arc<Queue>,
}

impl LogHandle {
    pub fn set_level(&self, level: Level) {
        *self.queue.level.write() = level;
    }

    /// How many entries were lost because the log's reader fell behind, or its file could not be written.
    pub fn dropped_lines(&self) -> u64 {
        self.queue.dropped.load(Ordering::Relaxed)
    }
}

impl Logging {
    pub fn handle(&self) -> LogHandle {
        LogHandle { queue: self.queue.clone() }
    }

    fn new(sink: Sink, level: Level) -> Self {
        let (entries, queued) = crossbeam_channel::bounded(QUEUE_ENTRIES);
        let (running, finished) = crossbeam_channel::bounded(0);
        let queue = Arc::new(Queue { entries, level: RwLock::new(level), dropped: AtomicU64::new(0) });
        let shared = queue.clone();
        let write = move || {
            write_entries(&queued, &shared.dropped, sink);
            drop(running);
        };
        std::thread::Builder::new().name("log".into()).spawn(write).expect("a starting process can make a thread");
        Self { queue, finished }
    }

    fn subscriber(&self) -> impl Subscriber + Send + Sync + use<> {
        tracing_subscriber::registry().with(QueueLayer(self.queue.clone()))
    }
}

impl Drop for Logging {
    fn drop(&mut self) {
        let deadline = Instant::now() + FLUSH_TIMEOUT;
        if self.queue.entries.send_deadline(None, deadline).is_ok() {
            let _ = self.finished.recv_deadline(deadline);
        }
    }
}

fn write_entries(queued: &Receiver<Option<LogEntry>>, dropped: &AtomicU64, mut sink: Sink) {
    let mut repeats = Repeats::default();
    let mut reported_drops = 0;
    loop {
        let received = match repeats.next_summary_at() {
            Some(deadline) => queued.recv_deadline(deadline),
            None => queued.recv().map_err(RecvTimeoutError::from),
        };
        let now = Instant::now();
        let is_last = matches!(received, Ok(None) | Err(RecvTimeoutError::Disconnected));
        let mut entries = repeats.close_windows(if is_last { now + repeats::WINDOW } else { now });
        entries.extend(received.ok().flatten().and_then(|entry| repeats.admit(entry, now)));

        let failed_count = entries.iter().filter(|entry| sink.write(entry).is_err()).count() as u64;
        let new_drops = dropped.fetch_add(failed_count, Ordering::Relaxed) + failed_count - reported_drops;
        let is_due = new_drops > 0 && (is_last || queued.is_empty());
        if is_due && sink.write(&LogEntry::about_dropped_lines(new_drops)).is_ok() {
            reported_drops += new_drops;
        }
        if is_last {
            return;
        }
    }
}

struct QueueLayer(Arc<Queue>);

impl<S: Subscriber> Layer<S> for QueueLayer {
    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        // Only named events, which leaves out those of libraries. The level can change, so it is asked each time.
        if metadata.fields().field("event").is_some() { Interest::sometimes() } else { Interest::never() }
    }

    fn enabled(&self, metadata: &Metadata, _: Context<S>) -> bool {
        metadata.fields().field("event").is_some() && *metadata.level() <= *self.0.level.read()
    }

    fn on_event(&self, event: &Event, _: Context<S>) {
        if self.0.entries.try_send(Some(LogEntry::from_event(event))).is_err() {
            self.0.dropped.fetch_add(1, Ordering::Relaxed);
        }
    }
}
