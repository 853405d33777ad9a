//! One run's history: which line goes where in which segment, and what has yet to be written.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;

use super::lines::{Cover, Line, Taken, VersionLine};
use super::mixes::TakenMix;
use crate::monitor::history::{MixChange, Move};

/// Past it, the run's oldest segment goes.
pub const MAX_RUN_BYTES: u64 = 8 << 20;
const SEGMENT_BYTES: u64 = MAX_RUN_BYTES / 8;
/// What a file or folder takes of the disk at least.
const BLOCK_BYTES: u64 = 4096;

pub struct Book {
    pub cover: Cover,
    /// The cover as the disk has it.
    pub written_cover: Option<Cover>,
    /// Each segment's size by its number, with the lines that are not written yet.
    pub segments: BTreeMap<u64, u64>,
    /// They stay until a write succeeds, or their segment goes.
    pub unwritten: VecDeque<Unwritten>,
    /// The version that the run got last. None for a run that is not live.
    pub latest: Option<Taken>,
    /// The one in force. None if only an earlier daemon knew it.
    latest_mix: Option<MixChange>,
    /// For a run from an earlier daemon, until it takes a step: the first one whose mix may not have been written.
    pub unseen_from: Option<u64>,
    /// A daemon never adds to an earlier one's segment, whose last line may be cut short.
    has_own_segment: bool,
    pub follows_gap: bool,
    /// Held while its files are written.
    pub writer: Arc<Mutex<()>>,
}

#[derive(Clone)]
pub struct Unwritten {
    pub segment: u64,
    pub offset: u64,
    pub text: Arc<str>,
}

impl Book {
    pub fn new(cover: Cover, segments: BTreeMap<u64, u64>) -> Self {
        Self {
            latest_mix: (cover.mix_bytes == 0).then(MixChange::default),
            cover,
            written_cover: None,
            segments,
            unwritten: VecDeque::new(),
            latest: None,
            unseen_from: None,
            has_own_segment: false,
            follows_gap: false,
            writer: Arc::default(),
        }
    }

    pub fn disk_bytes(&self) -> u64 {
        2 * BLOCK_BYTES + self.segments.values().map(|bytes| bytes.next_multiple_of(BLOCK_BYTES)).sum::<u64>()
    }

    pub fn add_version(&mut self, taken: Taken) {
        self.make_room();
        self.add(&Line::Version(VersionLine::of(&taken, self.latest.as_ref().map(|latest| &latest.facts))));
        self.latest = Some(taken);
    }

    pub fn add_move(&mut self, moved: Move) {
        self.make_room();
        self.cover.note_move(&moved);
        self.add(&Line::Move(moved));
        (self.latest_mix, self.unseen_from) = (Some(MixChange::default()), None);
    }

    /// Says whether that added a line that should be written at once. Those that are thinned out come too fast.
    pub fn note_mix(&mut self, taken: &TakenMix) -> bool {
        let unseen_from = self.unseen_from.take();
        let Some(change) = taken.change_from(self.latest_mix.as_ref(), self.cover.mix_bytes) else { return false };
        self.make_room();
        if let Some(first_step) = unseen_from.filter(|first_step| *first_step < change.step) {
            self.add(&Line::Unseen { first_step, end_step: change.step });
        }
        self.cover.mix_bytes += self.add(&Line::Mix(change.clone()));
        self.cover.summary.steered |= change.steered_weights.is_some();
        self.latest_mix.insert(change).spacing == 1
    }

    fn make_room(&mut self) {
        let last = self.segments.last_key_value();
        if self.has_own_segment && last.is_some_and(|(_, bytes)| *bytes < SEGMENT_BYTES) {
            return;
        }
        self.segments.insert(last.map_or(0, |(number, _)| number.saturating_add(1)), 0);
        self.has_own_segment = true;
        let head = Line::Head {
            first_step: self.cover.first_step,
            seed: self.cover.seed,
            follows_gap: std::mem::take(&mut self.follows_gap),
            version: self.latest.as_ref().map(|latest| VersionLine::of(latest, None)),
            mix: self.latest_mix.clone().filter(|change| *change != MixChange::default()),
        };
        self.add(&head);
    }

    /// Gives the line's size.
    fn add(&mut self, line: &Line) -> u64 {
        let Some(mut last) = self.segments.last_entry() else { return 0 };
        let text = format!("{}\n", json!(line));
        let size_bytes = text.len() as u64;
        let offset = last.insert(last.get() + size_bytes);
        self.unwritten.push_back(Unwritten { segment: *last.key(), offset, text: text.into() });
        while self.disk_bytes() > MAX_RUN_BYTES
            && self.segments.len() > 1
            && let Some((oldest, _)) = self.segments.pop_first()
        {
            self.unwritten.retain(|line| line.segment != oldest);
        }
        size_bytes
    }
}
