//! What a run's trainers should be told.

use std::collections::VecDeque;

use tokio::sync::watch;

/// Far more than one file can have. Past it the oldest go, which matters only to a rank that joins that late.
const MAX_WARNINGS: usize = 1024;

#[derive(Default)]
pub struct RunWarnings(watch::Sender<Kept>);

#[derive(Default)]
struct Kept {
    messages: VecDeque<String>,
    dropped_count: usize,
}

/// One connection's place among the warnings. It begins at the first, since a lost connection may have lost some.
pub struct WarningReader {
    kept: watch::Receiver<Kept>,
    read_count: usize,
}

impl RunWarnings {
    /// Says whether the run did not have this warning yet.
    pub fn add(&self, message: String) -> bool {
        self.0.send_if_modified(|kept| {
            if kept.messages.contains(&message) {
                return false;
            }
            if kept.messages.len() == MAX_WARNINGS {
                kept.messages.pop_front();
                kept.dropped_count += 1;
            }
            kept.messages.push_back(message);
            true
        })
    }

    pub fn reader(&self) -> WarningReader {
        WarningReader { kept: self.0.subscribe(), read_count: 0 }
    }
}

impl WarningReader {
    pub fn try_next(&mut self) -> Option<String> {
        let kept = self.kept.borrow_and_update();
        let number = self.read_count.max(kept.dropped_count);
        let message = kept.messages.get(number - kept.dropped_count)?;
        self.read_count = number + 1;
        Some(message.clone())
    }

    /// Loses nothing when cancelled.
    pub async fn next(&mut self) -> String {
        loop {
            if let Some(message) = self.try_next() {
                return message;
            }
            if self.kept.changed().await.is_err() {
                std::future::pending().await
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_gets_each_kept_warning_once_and_in_order() {
        let warnings = RunWarnings::default();
        let mut reader = warnings.reader();
        assert_eq!(["a", "b", "a"].map(|message| warnings.add(message.to_owned())), [true, true, false]);
        assert_eq!(reader.try_next().as_deref(), Some("a"));
        let later: Vec<_> = (0..MAX_WARNINGS).map(|number| number.to_string()).collect();
        assert!(later.iter().all(|message| warnings.add(message.clone())));
        assert_eq!(Vec::from_iter(std::iter::from_fn(|| reader.try_next())), later);
    }
}
