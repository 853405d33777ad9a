//! Counts of what trainers were given, and of how long they waited for it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::mix::Mode;

/// Seconds that trainers waited, by what for.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct Waits {
    pub compiling: f64,
    pub sampling: f64,
    pub gathering: f64,
    pub slot_shortage: f64,
}

impl Waits {
    pub fn by_cause(&self) -> [(&'static str, f64); 4] {
        let Self { compiling, sampling, gathering, slot_shortage } = *self;
        [("compiling", compiling), ("sampling", sampling), ("gathering", gathering), ("slot_shortage", slot_shortage)]
    }

    pub fn total(&self) -> f64 {
        self.by_cause().iter().map(|(_, seconds)| seconds).sum()
    }

    /// This, times `keep`, plus the other.
    pub fn blend(&mut self, keep: f64, other: &Self) {
        self.compiling = self.compiling * keep + other.compiling;
        self.sampling = self.sampling * keep + other.sampling;
        self.gathering = self.gathering * keep + other.gathering;
        self.slot_shortage = self.slot_shortage * keep + other.slot_shortage;
    }
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct SourceTotals {
    /// What the weights asked for.
    pub wanted_seeds: f64,
    pub seeds: u64,
    /// These two are counted only where the weights are shares of nodes.
    #[serde(default)]
    pub wanted_nodes: f64,
    #[serde(default)]
    pub nodes: u64,
}

/// Counts of what was sent, prefetched batches included.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Totals {
    pub batches: u64,
    pub bytes: u64,
    pub wait_seconds: Waits,
    pub sources: BTreeMap<String, SourceTotals>,
}

#[derive(Clone, Default)]
pub struct TotalsByMode {
    pub train: Totals,
    pub eval: Totals,
}

impl TotalsByMode {
    /// A run whose mode is not known yet has only waited.
    pub fn add(&mut self, mode: Option<Mode>, more: &Totals) {
        if mode == Some(Mode::Eval) { &mut self.eval } else { &mut self.train }.add(more);
    }
}

impl Totals {
    pub fn add(&mut self, other: &Self) {
        self.batches += other.batches;
        self.bytes += other.bytes;
        self.wait_seconds.blend(1.0, &other.wait_seconds);
        other.sources.iter().for_each(|(name, source)| self.add_source(name, *source));
    }

    /// A source's share of the seeds, or of the nodes: as the weights asked, and as delivered.
    pub fn shares(&self, name: &str) -> (f64, f64) {
        let source = self.sources.get(name).copied().unwrap_or_default();
        let all_nodes = self.sources.values().map(|source| source.nodes).sum::<u64>() as f64;
        if all_nodes > 0.0 {
            return (source.wanted_nodes / all_nodes, source.nodes as f64 / all_nodes);
        }
        let all_seeds = self.sources.values().map(|source| source.seeds).sum::<u64>().max(1) as f64;
        (source.wanted_seeds / all_seeds, source.seeds as f64 / all_seeds)
    }

    pub fn add_source(&mut self, name: &str, more: SourceTotals) {
        match self.sources.get_mut(name) {
            Some(source) => {
                source.wanted_seeds += more.wanted_seeds;
                source.seeds += more.seeds;
                source.wanted_nodes += more.wanted_nodes;
                source.nodes += more.nodes;
            }
            None => drop(self.sources.insert(name.to_owned(), more)),
        }
    }
}
