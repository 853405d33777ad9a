//! Which version of its stream a run uses at each step, and where a new one may begin. No I/O and no clock.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// How many versions a run remembers, for ranks that lag and for going back.
pub const MAX_SWITCHES: usize = 256;
/// How far a rank may be ahead of its trainer, and so how far back a reconnect may take it.
pub const MAX_PREFETCH_STEPS: u64 = 128;

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Timeline<V> {
    local_world_size: u32,
    /// By ascending step.
    switches: Vec<Switch<V>>,
    /// Every step that any rank has started is below this.
    started_below: u64,
    ranks: BTreeMap<u32, Rank>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
struct Switch<V> {
    step: u64,
    version: V,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
struct Rank {
    /// None once it has left.
    pid: Option<i32>,
    /// None until it has said where it starts.
    next_step: Option<u64>,
    /// How often it has said so. None after a reconnect, whose start cannot be told from a seek.
    #[serde(skip)]
    starts: Option<u64>,
    #[serde(skip)]
    connected: bool,
}

/// Why a run cannot switch now.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Hold {
    #[error("rank {0} has not come back since the daemon restarted")]
    Absent(u32),
    #[error("a rank is {MAX_SWITCHES} edits behind the others")]
    Lagging,
    #[error("the ranks have been told that the stream has ended; open new loaders from a checkpoint")]
    Ended,
}

impl<V> Timeline<V> {
    pub fn new(local_world_size: u32) -> Self {
        Self { local_world_size, switches: Vec::new(), started_below: 0, ranks: BTreeMap::new() }
    }

    /// None before the first version that the run still remembers.
    pub fn version_at(&self, step: u64) -> Option<&V> {
        self.switches.iter().rev().find(|switch| switch.step <= step).map(|switch| &switch.version)
    }

    pub fn newest(&self) -> Option<&V> {
        self.switches.last().map(|switch| &switch.version)
    }

    /// Each version with its first step.
    pub fn versions(&self) -> impl DoubleEndedIterator<Item = (u64, &V)> {
        self.switches.iter().map(|switch| (switch.step, &switch.version))
    }

    /// The same ranks, with other versions in step order.
    pub fn with_versions<W>(&self, versions: impl IntoIterator<Item = (u64, W)>) -> Timeline<W> {
        Timeline {
            local_world_size: self.local_world_size,
            switches: versions.into_iter().map(|(step, version)| Switch { step, version }).collect(),
            started_below: self.started_below,
            ranks: self.ranks.clone(),
        }
    }

    pub fn has_seen(&self, rank: u32) -> bool {
        self.ranks.contains_key(&rank)
    }

    pub fn connected_ranks(&self) -> impl Iterator<Item = u32> {
        self.ranks.iter().filter(|(_, rank)| rank.connected).map(|(&number, _)| number)
    }

    /// The ranks, with their processes, that were connected when the daemon stopped and have not come back.
    pub fn absent_ranks(&self) -> impl Iterator<Item = (u32, i32)> {
        self.ranks.iter().filter(|(_, rank)| !rank.connected).filter_map(|(&number, rank)| Some((number, rank.pid?)))
    }

    /// `resumed_at` is how far a rank that lost its connection had got, which may be further than was saved.
    pub fn join(&mut self, rank: u32, pid: i32, resumed_at: Option<u64>) {
        let is_new = !self.has_seen(rank) && resumed_at.is_none();
        self.started_below = self.started_below.max(resumed_at.unwrap_or(0));
        self.ranks
            .insert(rank, Rank { pid: Some(pid), next_step: resumed_at, connected: true, starts: is_new.then_some(0) });
    }

    pub fn leave(&mut self, rank: u32) {
        let rank = self.ranks.entry(rank).or_default();
        (rank.pid, rank.connected) = (None, false);
    }

    /// Notes that the rank goes on from `step`.
    pub fn place(&mut self, rank: u32, step: u64) {
        let rank = self.ranks.entry(rank).or_default();
        (rank.next_step, rank.starts) = (Some(step), rank.starts.map(|starts| starts + 1));
        // Once all ranks have gone back, the steps that they took before no longer keep an edit waiting.
        let starts = rank.starts;
        let as_far = self.ranks.values().filter(|rank| starts.is_some() && rank.starts == starts).count();
        if self.local_world_size == 1 || as_far == self.local_world_size as usize {
            self.started_below = self.ranks.values().filter_map(|rank| rank.next_step).max().unwrap_or(0);
        }
    }

    /// Fixes the version of `step`: no edit will reach it any more.
    pub fn mark_started(&mut self, rank: u32, step: u64) {
        let after = step.saturating_add(1);
        self.started_below = self.started_below.max(after);
        self.ranks.entry(rank).or_default().next_step = Some(after);
    }

    /// The first step that no rank has started or is about to pass over.
    pub fn first_unstarted_step(&self) -> Result<u64, Hold> {
        let mut step = self.started_below;
        for (&number, rank) in &self.ranks {
            if rank.pid.is_some() && rank.next_step.is_some() && !rank.connected {
                return Err(Hold::Absent(number));
            }
            step = step.max(rank.next_step.unwrap_or(0));
        }
        Ok(step)
    }

    /// Uses `version` from `step` on, in place of any that was to begin there or later.
    pub fn switch(&mut self, step: u64, version: V) -> Result<(), Hold> {
        let kept = self.switches.partition_point(|switch| switch.step < step);
        let forgotten = usize::from(kept == MAX_SWITCHES);
        if forgotten > 0 && self.lowest_needed_step() < self.switches[1].step {
            return Err(Hold::Lagging);
        }
        self.switches.truncate(kept);
        self.switches.drain(..forgotten);
        self.switches.push(Switch { step, version });
        Ok(())
    }

    fn lowest_needed_step(&self) -> u64 {
        let still_to_join = self.ranks.len() < self.local_world_size as usize;
        let present = self.ranks.values().filter(|rank| rank.pid.is_some());
        let slowest = present.map(|rank| rank.next_step.unwrap_or(0)).min().unwrap_or(u64::MAX);
        if still_to_join { 0 } else { slowest.saturating_sub(MAX_PREFETCH_STEPS) }
    }
}
