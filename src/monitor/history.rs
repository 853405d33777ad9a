//! What runs trained on, for `graphfeed history` and the log. The state folder holds these values too.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::mix::{Mode, Schedule, Stopping, Weights};

#[derive(Default, Deserialize, Serialize)]
pub struct HistoryReport {
    /// The oldest first.
    pub runs: Vec<RunHistory>,
    /// Older ones that match too.
    pub runs_left_out: usize,
}

#[derive(Deserialize, Serialize)]
pub struct RunHistory {
    #[serde(flatten)]
    pub summary: RunSummary,
    /// In the order in which they happened. None in a list of runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub entries: Option<Vec<HistoryEntry>>,
    /// Earlier ones that are kept, but would make the answer too long.
    pub entries_left_out: usize,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct RunSummary {
    /// Tells runs of one name apart.
    pub id: String,
    pub name: String,
    pub stream: String,
    pub uid: u32,
    pub world_size: u32,
    pub mode: Mode,
    /// The name of the run from which it is derived.
    pub parent: Option<String>,
    /// In RFC 3339, as are all times here.
    pub started: String,
    pub ended: Option<String>,
    /// The first step that no rank has asked for since the run last moved.
    pub next_step: u64,
    /// Whether it may have got further: its daemon went away, and no rank has been back since.
    pub may_be_further: bool,
    /// Whether its trainer has ever set the weights.
    #[serde(default)]
    pub steered: bool,
    /// At `next_step`, of the sources that have a limit.
    #[serde(default)]
    pub passes_left: BTreeMap<String, f64>,
}

#[derive(Debug, Deserialize, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum HistoryEntry {
    Steps(Steps),
    Move(Move),
    /// Entries are lost here.
    Gap,
    /// From a newer daemon.
    #[serde(other)]
    Unknown,
}

/// Steps that a run took one after another, with one version.
#[derive(Debug, Deserialize, PartialEq, Serialize)]
pub struct Steps {
    pub first_step: u64,
    /// None if the run is not known to have come to the first.
    pub last_step: Option<u64>,
    /// When the run got the version.
    pub time: String,
    /// The random seed.
    pub seed: u64,
    /// By source, at the step that was asked about, or else at the first. An `eval` run has none.
    pub weights: Option<Map<String, Value>>,
    /// The one that held at that step, if any, and then the later ones unless a step was asked about.
    #[serde(default)]
    pub mix_changes: Vec<MixChange>,
    #[serde(flatten)]
    pub facts: VersionFacts,
}

/// From this step on, the weights do not follow from the schedule alone, or do so again.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct MixChange {
    pub step: u64,
    /// As `set_weights` gave them. None while the schedule holds.
    pub steered_weights: Option<BTreeMap<String, f64>>,
    /// The sources that have no pass left.
    pub stopped: Vec<String>,
    /// No other change is kept for so many steps. So only with 1 is it sure to have held at each of them.
    pub spacing: u64,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct VersionFacts {
    pub digest: String,
    pub file: String,
    pub total_steps: Option<u64>,
    #[serde(default)]
    pub stopping_strategy: Stopping,
    pub schedule: Arc<Vec<StageFacts>>,
    pub sources: Arc<Vec<SourceFacts>>,
    /// The keys that are not live, with the run's overrides.
    pub settings: Arc<Map<String, Value>>,
}

/// Its lists have a weight for each source.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct StageFacts {
    pub steps: u64,
    pub init_weights: Vec<f64>,
    /// None if they are the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end_weights: Option<Vec<f64>>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct SourceFacts {
    pub name: String,
    pub path: String,
    pub version: String,
    pub numbering: String,
    pub seeds: u64,
    /// Those of its other keys that are set, such as `split`.
    #[serde(flatten)]
    pub keys: Map<String, Value>,
}

/// A run goes on from another place than it had come to.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Move {
    pub time: String,
    pub cause: MoveCause,
    /// The first that moved.
    pub rank: u32,
    /// The step that would have come next.
    pub from_step: u64,
    pub step: u64,
    /// The random seed from here on.
    pub seed: u64,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum MoveCause {
    /// A checkpoint was loaded.
    Resume,
    Seek,
    /// Its loaders came from a run of which the daemon had no record.
    Rebuild,
}

impl MixChange {
    pub fn is_plain(&self) -> bool {
        self.steered_weights.is_none() && self.stopped.is_empty()
    }
}

impl VersionFacts {
    /// As the mixer has them, to the bit.
    pub fn weights_at(&self, step: u64, change: Option<&MixChange>) -> Vec<f64> {
        let listed = |weights: &BTreeMap<_, f64>| {
            let weight = |source: &SourceFacts| weights.get(&source.name).copied().unwrap_or(0.0);
            Weights::normalise(&Vec::from_iter(self.sources.iter().map(weight)))
        };
        let steered = change.and_then(|change| change.steered_weights.as_ref()).and_then(listed);
        let weights = steered.map_or_else(|| StageFacts::weights_at(&self.schedule, step), Weights::into_vec);
        let stopped = change.map_or(&[][..], |change| &change.stopped);
        let has_stopped = |source: usize| self.sources.get(source).is_some_and(|it| stopped.contains(&it.name));
        Weights::without(weights, has_stopped).unwrap_or_default()
    }
}

impl StageFacts {
    pub fn of(schedule: &Schedule) -> Vec<Self> {
        let stages = schedule.stages().iter().map(|stage| Self {
            steps: stage.steps,
            init_weights: stage.init.as_slice().to_vec(),
            end_weights: (stage.init != stage.end).then(|| stage.end.as_slice().to_vec()),
        });
        stages.collect()
    }

    /// As [`Schedule::weights_at`], to the bit. A schedule made anew would normalise the weights a second time.
    fn weights_at(stages: &[Self], mut step: u64) -> Vec<f64> {
        let mut end: &[f64] = &[];
        for stage in stages {
            end = stage.end_weights.as_ref().unwrap_or(&stage.init_weights);
            if step < stage.steps.saturating_sub(1) {
                let progress = step as f64 / (stage.steps - 1) as f64;
                return stage.init_weights.iter().zip(end).map(|(init, end)| init + (end - init) * progress).collect();
            }
            let Some(later) = step.checked_sub(stage.steps) else { break };
            step = later;
        }
        end.to_vec()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mix::Stage;

    #[test]
    fn stored_stages_give_the_schedules_weights_to_the_bit() {
        let mut dice = fastrand::Rng::with_seed(0);
        for _ in 0..200 {
            let stages = (0..dice.usize(1..5)).map(|_| {
                let [init, other] = [(); 2].map(|()| Weights::normalise(&[dice.f64(), dice.f64(), 0.3]).unwrap());
                Stage { end: if dice.bool() { other } else { init.clone() }, init, steps: dice.u64(0..9) }
            });
            let schedule = Schedule::new(stages.collect());
            let stored = serde_json::to_string(&StageFacts::of(&schedule)).unwrap();
            let stages: Vec<StageFacts> = serde_json::from_str(&stored).unwrap();
            for step in (0..40).chain([u64::MAX]) {
                assert_eq!(StageFacts::weights_at(&stages, step), schedule.weights_at(step), "step {step} of {stored}");
            }
        }
    }
}
