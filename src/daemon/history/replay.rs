//! Works out from a run's lines which steps it took with which version.
//!
//! A run that goes back may take a step twice, and an edit between the two may give it another version.

use std::collections::VecDeque;

use serde_json::json;

use super::lines::{Line, Taken};
use crate::mix::Mode;
use crate::monitor::history::{HistoryEntry, MixChange, RunSummary, Steps, VersionFacts};

pub struct Replay<'a> {
    summary: &'a RunSummary,
    /// Only entries of this step are wanted.
    step: Option<u64>,
    /// By ascending step.
    timeline: Vec<Taken>,
    /// Since the last move, by ascending step.
    mix_changes: Vec<MixChange>,
    /// The version from which the next one's line may differ.
    previous: Option<VersionFacts>,
    /// The step to which the run last moved. None while a lost line may have been a move.
    first_step: Option<u64>,
    seed: u64,
    next_segment: u64,
    entries: VecDeque<HistoryEntry>,
    /// What is left for entries, in [`size_of`]'s units.
    room: isize,
    left_out_count: usize,
}

impl<'a> Replay<'a> {
    pub fn new(summary: &'a RunSummary, step: Option<u64>, room: isize) -> Self {
        Self {
            summary,
            step,
            timeline: Vec::new(),
            mix_changes: Vec::new(),
            previous: None,
            first_step: None,
            seed: 0,
            next_segment: 0,
            entries: VecDeque::new(),
            room,
            left_out_count: 0,
        }
    }

    pub fn read_segment(&mut self, number: u64, bytes: &[u8]) {
        if number != self.next_segment || bytes.is_empty() {
            self.note_gap();
        }
        self.next_segment = number.saturating_add(1);
        // A line with no end was cut short by a crash, and the next daemon has noted its version again.
        for line in bytes.split_inclusive(|byte| *byte == b'\n').filter(|line| line.ends_with(b"\n")) {
            if serde_json::from_slice(line).ok().and_then(|line| self.read_line(line)).is_none() {
                self.note_gap();
            }
        }
    }

    /// The entries, and how many earlier ones had no room.
    pub fn finish(mut self) -> (Vec<HistoryEntry>, usize) {
        let RunSummary { next_step, ended, may_be_further, .. } = self.summary;
        self.add_steps_until(*next_step);
        if ended.is_none() || *may_be_further {
            let coming = |taken: &&Taken| taken.step >= *next_step;
            let versions: Vec<_> = match self.step {
                Some(step) if step >= *next_step => Vec::from_iter(self.timeline.iter().rfind(|it| it.step <= step)),
                Some(_) => Vec::new(),
                None => self.timeline.iter().filter(coming).collect(),
            };
            let entries: Vec<_> = versions.iter().map(|it| self.steps(it, it.step.max(*next_step), None)).collect();
            entries.into_iter().for_each(|entry| self.add(entry));
        }
        (self.entries.into(), self.left_out_count)
    }

    /// None if the line needs one that is lost.
    fn read_line(&mut self, line: Line) -> Option<()> {
        match line {
            Line::Head { first_step, seed, follows_gap, version, mix } => {
                if follows_gap {
                    self.note_gap();
                }
                (self.first_step, self.seed) = (self.first_step.max(Some(first_step)), seed);
                let version = version.and_then(|version| version.completed(None));
                self.previous = version.as_ref().map(|version| version.facts.clone());
                if self.timeline.is_empty() {
                    self.timeline.extend(version);
                    // The steps before it may have had changes that are lost.
                    self.first_step = Some(first_step.max(mix.as_ref().map_or(0, |change| change.step)));
                    self.mix_changes = Vec::from_iter(mix.filter(|change| !change.is_plain()));
                }
            }
            Line::Mix(change) => {
                self.mix_changes.truncate(self.mix_changes.partition_point(|earlier| earlier.step < change.step));
                self.mix_changes.push(change);
            }
            Line::Unseen { first_step, end_step } => {
                let last_seen = self.mix_changes.last().cloned().unwrap_or_default();
                // The step before is known, unless it is in the shadow of the last change.
                let step = first_step.saturating_sub(1);
                let step = if step < last_seen.step.saturating_add(last_seen.spacing) { last_seen.step } else { step };
                self.mix_changes.retain(|earlier| earlier.step < step);
                self.mix_changes.push(MixChange { step, spacing: end_step.saturating_sub(step), ..last_seen });
            }
            Line::Version(line) => {
                let taken = line.completed(self.previous.as_ref())?;
                self.previous = Some(taken.facts.clone());
                // A crash before the cover was written makes the next daemon note a version again.
                if self.timeline.last().is_none_or(|last| (last.step, &last.facts) != (taken.step, &taken.facts)) {
                    self.timeline.truncate(self.timeline.partition_point(|earlier| earlier.step < taken.step));
                    self.timeline.push(taken);
                }
            }
            Line::Move(moved) => {
                self.add_steps_until(moved.from_step);
                (self.first_step, self.seed) = (Some(moved.step), moved.seed);
                self.mix_changes.clear();
                if self.step.is_none() {
                    self.add(HistoryEntry::Move(moved));
                }
            }
            Line::Unknown => {}
        }
        Some(())
    }

    /// Nothing is claimed of a step that a lost line may have been about.
    fn note_gap(&mut self) {
        if let Some(last_switch) = self.timeline.last().map(|taken| taken.step) {
            self.add_steps_until(last_switch);
        }
        (self.timeline, self.previous, self.first_step) = (Vec::new(), None, None);
        if self.entries.back() != Some(&HistoryEntry::Gap) {
            self.add(HistoryEntry::Gap);
        }
    }

    fn add_steps_until(&mut self, end_step: u64) {
        let Some(first_step) = self.first_step else { return };
        let first_index = self.timeline.partition_point(|taken| taken.step <= first_step).saturating_sub(1);
        for index in first_index..self.timeline.partition_point(|taken| taken.step < end_step) {
            let taken = &self.timeline[index];
            let next_switch = self.timeline.get(index + 1).map_or(u64::MAX, |next| next.step);
            let steps = taken.step.max(first_step)..next_switch.min(end_step);
            if self.step.map_or(!steps.is_empty(), |step| steps.contains(&step)) {
                self.add(self.steps(taken, steps.start, Some(steps.end - 1)));
            }
        }
    }

    fn steps(&self, Taken { time, facts, .. }: &Taken, first_step: u64, last_step: Option<u64>) -> HistoryEntry {
        let step = self.step.unwrap_or(first_step);
        let count_until = |step| self.mix_changes.partition_point(|change| change.step <= step);
        let in_force = self.mix_changes[..count_until(step)].last();
        let later = &self.mix_changes[count_until(step)..count_until(self.step.or(last_step).unwrap_or(step))];
        let is_telling = |change: &&MixChange| !change.is_plain() || change.spacing > 1;
        let mix_changes = in_force.filter(is_telling).into_iter().chain(later).cloned().collect();
        let weights = (self.summary.mode == Mode::Train).then(|| {
            let weights = facts.weights_at(step, in_force);
            facts.sources.iter().zip(weights).map(|(source, weight)| (source.name.clone(), json!(weight))).collect()
        });
        let (time, facts) = (time.clone(), facts.clone());
        HistoryEntry::Steps(Steps { first_step, last_step, time, seed: self.seed, weights, mix_changes, facts })
    }

    fn add(&mut self, entry: HistoryEntry) {
        self.room -= size_of(&entry);
        self.entries.push_back(entry);
        while self.room < 0
            && self.entries.len() > 1
            && let Some(oldest) = self.entries.pop_front()
        {
            self.room += size_of(&oldest);
            self.left_out_count += 1;
        }
    }
}

/// About how many values it has.
fn size_of(entry: &HistoryEntry) -> isize {
    let HistoryEntry::Steps(Steps { facts, mix_changes, .. }) = entry else { return 8 };
    let changes_size = mix_changes.len() * (4 + facts.sources.len());
    (8 + changes_size + facts.settings.len() + facts.sources.len() * (8 + 2 * facts.schedule.len())) as isize
}
