//! Keeps a repeating fault from flooding the log.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use tracing::Level;

use super::entry::LogEntry;

pub const WINDOW: Duration = Duration::from_secs(60);
/// How often one fault is logged in a window.
const BURST: u64 = 5;
/// Past this many open windows, faults count as the same if their event is.
const MAX_WINDOWS: usize = 500;

#[derive(Default)]
pub struct Repeats {
    windows: HashMap<String, RepeatWindow>,
    /// When each window closes, earliest first.
    closing: VecDeque<(Instant, String)>,
}

#[derive(Default)]
struct RepeatWindow {
    seen: u64,
    last_suppressed: Option<LogEntry>,
}

impl Repeats {
    /// Gives the entry back if it should be logged now.
    pub fn admit(&mut self, entry: LogEntry, now: Instant) -> Option<LogEntry> {
        if entry.level > Level::WARN {
            return Some(entry);
        }
        let details = ["stream", "source", "error", "reason"].map(|name| entry.fields.get(name));
        let mut fault = format!("{} {} {details:?}", entry.event, entry.message);
        if self.windows.len() >= MAX_WINDOWS && !self.windows.contains_key(&fault) {
            fault.clone_from(&entry.event);
        }
        let window = self.windows.entry(fault).or_insert_with_key(|fault| {
            self.closing.push_back((now + WINDOW, fault.clone()));
            RepeatWindow::default()
        });
        window.seen += 1;
        if window.seen <= BURST {
            return Some(entry);
        }
        window.last_suppressed = Some(entry);
        None
    }

    pub fn next_summary_at(&self) -> Option<Instant> {
        self.closing.front().map(|(closes_at, _)| *closes_at)
    }

    /// For each window that has ended, its last suppressed entry with the count of them in `suppressed`.
    pub fn close_windows(&mut self, now: Instant) -> Vec<LogEntry> {
        let ended = self.closing.partition_point(|(closes_at, _)| *closes_at <= now);
        let summarise = |(_, fault)| {
            let window = self.windows.remove(&fault)?;
            let mut entry = window.last_suppressed?;
            entry.fields.insert("suppressed".into(), (window.seen - BURST).into());
            Some(entry)
        };
        self.closing.drain(..ended).filter_map(summarise).collect()
    }
}
