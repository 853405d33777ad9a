//! The history's format. A reader passes over kinds of line and keys that it does not know.

use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::mix::Stopping;
use crate::monitor::history::{MixChange, Move, RunSummary, SourceFacts, StageFacts, VersionFacts};

pub const FORMAT_VERSION: u32 = 1;

/// What `run.json` holds.
#[derive(Clone, Deserialize, PartialEq, Serialize)]
pub struct Cover {
    pub version: u32,
    #[serde(flatten)]
    pub summary: RunSummary,
    /// The step to which the run last moved.
    pub first_step: u64,
    /// The time of that move, by which a later one in the segments is known.
    pub moved: Option<String>,
    /// How many steps it took before that move.
    pub earlier_steps: u64,
    /// The random seed.
    pub seed: u64,
    /// The last version that was noted.
    pub mark: Option<Mark>,
    /// What all its changes of mix have taken.
    #[serde(default)]
    pub mix_bytes: u64,
}

/// Tells a switch from the others of its run.
#[derive(Clone, Deserialize, PartialEq, Serialize)]
pub struct Mark {
    pub step: u64,
    pub digest: String,
    /// A hash of the sources' paths, on which the digest does not depend.
    pub paths: String,
}

#[derive(Deserialize, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Line {
    /// A segment's first, with what a reader needs if the segments before it are gone.
    Head {
        first_step: u64,
        seed: u64,
        follows_gap: bool,
        version: Option<VersionLine>,
        mix: Option<MixChange>,
    },
    /// It holds until the next one, or a move.
    Mix(MixChange),
    /// A daemon went away, and changes of mix in these steps may have gone with it.
    Unseen {
        first_step: u64,
        end_step: u64,
    },
    Version(VersionLine),
    Move(Move),
    #[serde(other)]
    Unknown,
}

/// It holds from `step` on, in place of any that was to begin there or later.
#[derive(Clone, Deserialize, Serialize)]
pub struct VersionLine {
    pub time: String,
    pub step: u64,
    pub digest: String,
    pub total_steps: Option<u64>,
    #[serde(default)]
    stopping_strategy: Stopping,
    /// Each of these is left out if the segment's previous version has the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    schedule: Option<Arc<Vec<StageFacts>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sources: Option<Arc<Vec<SourceFacts>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    settings: Option<Arc<Map<String, Value>>>,
}

/// A version as a run got it.
#[derive(Clone)]
pub struct Taken {
    pub time: String,
    pub step: u64,
    pub facts: VersionFacts,
}

impl Cover {
    pub fn step_count(&self) -> u64 {
        self.earlier_steps.saturating_add(self.summary.next_step.saturating_sub(self.first_step))
    }

    pub fn note_move(&mut self, moved: &Move) {
        self.summary.next_step = moved.from_step;
        self.earlier_steps = self.step_count();
        (self.first_step, self.summary.next_step) = (moved.step, moved.step);
        (self.seed, self.moved) = (moved.seed, Some(moved.time.clone()));
    }

    /// A crash or a full disk may have let the last segment's lines be written, but not the cover after them.
    pub fn catch_up(&mut self, last_segment: &[u8]) {
        let as_move = |line| if let Ok(Line::Move(moved)) = serde_json::from_slice(line) { Some(moved) } else { None };
        let last_move = last_segment.rsplit(|byte| *byte == b'\n').skip(1).find_map(as_move);
        if let Some(moved) = last_move.filter(|moved| self.moved.as_ref() != Some(&moved.time)) {
            self.note_move(&moved);
        }
    }
}

impl VersionLine {
    pub fn of(Taken { time, step, facts }: &Taken, previous: Option<&VersionFacts>) -> Self {
        fn if_changed<T: Clone + PartialEq>(new: &T, old: Option<&T>) -> Option<T> {
            (old != Some(new)).then(|| new.clone())
        }
        Self {
            time: time.clone(),
            step: *step,
            digest: facts.digest.clone(),
            total_steps: facts.total_steps,
            stopping_strategy: facts.stopping_strategy,
            file: if_changed(&facts.file, previous.map(|old| &old.file)),
            schedule: if_changed(&facts.schedule, previous.map(|old| &old.schedule)),
            sources: if_changed(&facts.sources, previous.map(|old| &old.sources)),
            settings: if_changed(&facts.settings, previous.map(|old| &old.settings)),
        }
    }

    /// None if it needs a line that is lost.
    pub fn completed(self, previous: Option<&VersionFacts>) -> Option<Taken> {
        let facts = VersionFacts {
            digest: self.digest,
            total_steps: self.total_steps,
            stopping_strategy: self.stopping_strategy,
            file: self.file.or_else(|| Some(previous?.file.clone()))?,
            schedule: self.schedule.or_else(|| Some(previous?.schedule.clone()))?,
            sources: self.sources.or_else(|| Some(previous?.sources.clone()))?,
            settings: self.settings.or_else(|| Some(previous?.settings.clone()))?,
        };
        Some(Taken { time: self.time, step: self.step, facts })
    }
}

/// Times in this form sort as text.
pub fn now() -> String {
    humantime::format_rfc3339_micros(SystemTime::now().max(SystemTime::UNIX_EPOCH)).to_string()
}
