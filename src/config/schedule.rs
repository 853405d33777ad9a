//! The `schedule` key of a stream file.

use serde::Serialize;

use super::ConfigError;
use super::lists::{one_per_source, positive_number, weight};
use super::yaml::Node;
use crate::mix::{MAX_STEPS, Schedule, Stage, Weights};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum WrittenWeights {
    Listed(Weights),
    /// Each source's size to the power of 1 over this.
    Temperature(f64),
}

/// A schedule before the sources' sizes are known.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct WrittenSchedule(pub(super) Vec<Stage<WrittenWeights>>);

impl WrittenSchedule {
    pub(super) fn constant(weights: WrittenWeights) -> Self {
        Self(vec![Stage { init: weights.clone(), end: weights, steps: 0 }])
    }

    pub fn needs_sizes(&self) -> bool {
        self.corners().any(|weights| matches!(weights, WrittenWeights::Temperature(_)))
    }

    /// Whether any stage means this source to have a weight above zero.
    pub fn gives_weight_to(&self, source: usize) -> bool {
        self.corners().any(|weights| match weights {
            WrittenWeights::Listed(weights) => weights.as_slice()[source] > 0.0,
            WrittenWeights::Temperature(_) => true,
        })
    }

    /// `sizes` has each source's number of seeds.
    pub fn with_sizes(&self, sizes: &[u64]) -> Schedule {
        let resolve = |weights: &WrittenWeights| match weights {
            WrittenWeights::Listed(weights) => weights.clone(),
            // A stream is refused before it comes here with an empty source.
            WrittenWeights::Temperature(temperature) => {
                Weights::by_size(sizes.iter().map(|size| *size.max(&1)), *temperature).expect("a stream has a source")
            }
        };
        let stage =
            |stage: &Stage<_>| Stage { init: resolve(&stage.init), end: resolve(&stage.end), steps: stage.steps };
        Schedule::new(self.0.iter().map(stage).collect())
    }

    fn corners(&self) -> impl Iterator<Item = &WrittenWeights> {
        self.0.iter().flat_map(|stage| [&stage.init, &stage.end])
    }
}

#[derive(Clone, Copy, PartialEq)]
enum StageType {
    Const,
    Changing,
}

struct WrittenStage {
    stage_type: StageType,
    init: WrittenWeights,
    end: WrittenWeights,
    steps: Option<u64>,
}

pub(super) fn read(
    node: &Node,
    source_count: usize,
    total_steps: Option<u64>,
    warnings: &mut Vec<String>,
) -> Result<WrittenSchedule, ConfigError> {
    let nodes = node.list()?;
    let written = nodes.iter().map(|node| read_stage(node, source_count)).collect::<Result<Vec<_>, _>>()?;
    let last = written.len().checked_sub(1).ok_or_else(|| node.expected("at least one stage"))?;
    let given_steps = written.iter().filter_map(|stage| stage.steps).fold(0, u64::saturating_add);
    if given_steps > MAX_STEPS {
        return Err(node.error(format!("the stages' `steps` add up to more than the limit of {MAX_STEPS}")));
    }
    if let Some(total_steps) = total_steps.filter(|total_steps| given_steps > *total_steps) {
        warnings
            .push(format!("`schedule` has {given_steps} steps, but `total_steps` ends the stream at {total_steps}"));
    }

    let mut steps_to_share = total_steps.map(|total_steps| total_steps.saturating_sub(given_steps));
    let mut sharers = written.iter().filter(|stage| stage.steps.is_none()).count() as u64;
    let mut stages = Vec::new();
    for (index, WrittenStage { stage_type, init, end, steps }) in written.into_iter().enumerate() {
        let steps = match (steps, &mut steps_to_share) {
            (Some(steps), _) => steps,
            (None, Some(left)) => {
                let share = left.div_ceil(sharers);
                *left -= share;
                sharers -= 1;
                if share == 0 {
                    warnings.push(format!("`schedule[{index}]` is never reached: `total_steps` leaves it no steps"));
                }
                share
            }
            (None, None) if index == last && stage_type == StageType::Const => 0,
            (None, None) => {
                let message = "the stage has no length; give it `steps`, or give the stream `total_steps`";
                return Err(nodes[index].error(message));
            }
        };
        stages.push(Stage { init, end, steps });
    }
    Ok(WrittenSchedule(stages))
}

fn read_stage(node: &Node, source_count: usize) -> Result<WrittenStage, ConfigError> {
    let fields = node.fields(&["schedule_type", "weights", "init_weights", "end_weights", "steps"])?;
    let stage_types = [("const", StageType::Const), ("changing", StageType::Changing)];
    let stage_type = fields.require("schedule_type")?.keyword(&stage_types)?;
    let (init_key, end_key, rule) = match stage_type {
        StageType::Const => ("weights", "weights", "a `const` stage takes `weights`"),
        StageType::Changing => {
            ("init_weights", "end_weights", "a `changing` stage takes `init_weights` and `end_weights`")
        }
    };
    let other_keys =
        ["weights", "init_weights", "end_weights"].into_iter().filter(|key| ![init_key, end_key].contains(key));
    if let Some(misplaced) = other_keys.filter_map(|key| fields.get(key)).next() {
        return Err(misplaced.error(format!("{rule} instead")));
    }
    let weights = |key| {
        let node = fields.require(key)?;
        if node.value().is_mapping() {
            return temperature(node);
        }
        normalise(node, &one_per_source(node, source_count, "weight", weight)?)
    };
    let steps = fields.read("steps", |node| node.integer(1..=MAX_STEPS))?;
    Ok(WrittenStage { stage_type, init: weights(init_key)?, end: weights(end_key)?, steps })
}

pub(super) fn normalise(node: &Node, weights: &[f64]) -> Result<WrittenWeights, ConfigError> {
    let listed = Weights::normalise(weights).map(WrittenWeights::Listed);
    listed.ok_or_else(|| node.error("expected at least one weight above 0, found all zero"))
}

pub(super) fn temperature(node: &Node) -> Result<WrittenWeights, ConfigError> {
    if !is_temperature(node) {
        return Err(node.expected("a list with a weight for each source, or {temperature: T}"));
    }
    positive_number(node.fields(&["temperature"])?.require("temperature")?).map(WrittenWeights::Temperature)
}

pub(super) fn is_temperature(node: &Node) -> bool {
    node.value().as_mapping().is_some_and(|map| map.len() == 1 && map.contains_key("temperature"))
}
