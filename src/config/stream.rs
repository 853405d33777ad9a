//! A stream file as a whole, with a loader's overrides.

use serde::Serialize;
use serde_json::{Map, json};
use serde_yaml::Value;

use super::batch::MAX_BATCH_SIZE;
use super::yaml::{self, Fields, Node};
use super::{BatchConfig, ConfigError, SamplerKind, SourceConfig, Task, WrittenSchedule, batch, schedule, sources};
use crate::mix::{Categories, Level, MAX_STEPS, MixSource, Mixer, Mode, NodeBudget, SourceData, Stopping};
use crate::storage::Location;

/// Sources times the graphs that a step may have, where each graph is chosen by itself.
const MAX_STEP_WORK: u64 = 1 << 28;

const KEYS: &[&str] = &[
    "sources",
    "names",
    "schedule",
    "names_weights",
    "data_root",
    "concat_sources",
    "level",
    "global_batch_size",
    "total_steps",
    "max_passes",
    "stopping_strategy",
    "split",
    "mode",
    "seed",
    "follow",
];
/// Keys of VeOmni's multisource format that mean nothing here.
const IGNORED_KEYS: &[&str] = &["source_names", "upstream_sharded"];
const OVERRIDE_KEYS: &[&str] = &["split", "mode", "seed", "fanouts", "global_batch_size"];

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct StreamConfig {
    pub file: Location,
    pub sources: Vec<SourceConfig>,
    pub schedule: WrittenSchedule,
    pub level: Level,
    pub mode: Mode,
    /// None under `global_batch_nodes`.
    pub global_batch_size: Option<u64>,
    pub total_steps: Option<u64>,
    pub stopping: Stopping,
    /// The stream's own key, which each source without one has already inherited.
    pub split: Option<String>,
    pub seed: u64,
    /// Whether new parts of graphs with `append` reach live runs.
    pub follow: bool,
    pub batch: BatchConfig,
    /// Each starts with the file's name.
    pub warnings: Vec<String>,
}

impl StreamConfig {
    /// `overrides` are a loader's values for the file's keys; a null one changes nothing.
    pub fn parse(
        bytes: &[u8],
        file: &Location,
        overrides: &Map<String, serde_json::Value>,
    ) -> Result<Self, ConfigError> {
        let mut document = yaml::parse(bytes, file)?;
        let mut overridden = Vec::new();
        for (key, value) in overrides {
            if !OVERRIDE_KEYS.contains(&key.as_str()) {
                let message = format!("a loader cannot override {key:?}, only `{}`", OVERRIDE_KEYS.join("`, `"));
                return Err(ConfigError::new(file, message));
            }
            if let Some(map) = document.as_mapping_mut().filter(|_| !value.is_null()) {
                let value = serde_yaml::to_value(value).map_err(|error| ConfigError::new(file, error.to_string()))?;
                map.insert(key.as_str().into(), value);
                if key == "global_batch_size" {
                    map.remove("global_batch_nodes");
                }
                overridden.push(key.as_str());
            }
        }
        let config = Self::read(&document, file).map_err(|mut error| {
            if !overridden.is_empty() {
                error.message += &format!(" (the loader overrides `{}`)", overridden.join("`, `"));
            }
            error
        })?;
        if overridden.contains(&"split") {
            config.check_one_split()?;
        }
        Ok(config)
    }

    /// A loader that asks for a split must get no seed of another.
    fn check_one_split(&self) -> Result<(), ConfigError> {
        let asked = self.split.as_deref().unwrap_or_default();
        for source in &self.sources {
            if let Some(own) = source.split.as_ref().filter(|own| !own.eq_ignore_ascii_case(asked)) {
                let message = format!(
                    "the loader asks for the split {asked:?}, but source `{}` has its own `split`, {own:?}; use \
                     another stream file, whose sources name no `split` or that one",
                    source.name
                );
                return Err(ConfigError::new(&self.file, message));
            }
        }
        Ok(())
    }

    /// The stream's arithmetic, given what each source has.
    pub fn mixer(&self, data: impl IntoIterator<Item = SourceData>, categories: Categories) -> Mixer {
        let source = |(SourceConfig { name, max_passes, .. }, data): (&SourceConfig, _)| MixSource {
            name: name.clone(),
            data,
            max_passes: *max_passes,
        };
        let sources: Vec<_> = self.sources.iter().zip(data).map(source).collect();
        // A checkpoint has the other keys that are not live in their own places, and `split` in its fingerprints.
        let mut settings = json!(self.batch);
        (settings["level"], settings["global_batch_size"]) = (json!(self.level), json!(self.global_batch_size));
        // Padding changes no real row, and another world size needs other sizes.
        settings.as_object_mut().and_then(|settings| settings.remove("pad"));
        let size = |MixSource { data, .. }: &MixSource| match self.level {
            Level::Node => data.node_count(),
            Level::Sample | Level::Batch => data.seed_count,
        };
        Mixer {
            schedule: self.schedule.with_sizes(&Vec::from_iter(sources.iter().map(size))),
            budget: self.batch.global_batch_nodes.map(|nodes| NodeBudget::new(nodes, self.level, &sources)),
            sources,
            level: self.level,
            mode: self.mode,
            global_batch_size: self.most_seeds(),
            total_steps: if self.has_seeds() { self.total_steps } else { Some(0) },
            stopping: self.stopping,
            settings: settings.to_string(),
            categories,
        }
    }

    /// A stream without any has no steps, and only serves the seeds that trainers ask for.
    pub fn has_seeds(&self) -> bool {
        self.sources.iter().any(|source| source.has_seeds)
    }

    /// In one step.
    fn most_seeds(&self) -> u64 {
        self.global_batch_size.or(self.batch.global_batch_nodes).unwrap_or(1)
    }

    /// Whether its counts depend on the size of each graph.
    pub fn counts_by_size(&self) -> bool {
        self.batch.global_batch_nodes.is_some() || self.level == Level::Node
    }

    /// Whether the counts of a training stream depend on its sources' data.
    pub fn needs_sizes(&self) -> bool {
        self.schedule.needs_sizes()
            || self.counts_by_size()
            || self.stopping != Stopping::Never
            || self.sources.iter().any(|source| source.max_passes.is_some())
    }

    fn read(document: &Value, file: &Location) -> Result<Self, ConfigError> {
        let fields = Node::root(document, file).fields(&[KEYS, batch::KEYS, IGNORED_KEYS].concat())?;
        let ignored = IGNORED_KEYS.iter().filter(|key| fields.get(key).is_some());
        let mut warnings: Vec<_> = ignored.map(|key| format!("`{key}` has no effect in graphfeed")).collect();

        let batch = BatchConfig::read(&fields)?;
        if batch.global_batch_nodes.is_some() && batch.pad.as_ref().is_some_and(|pad| pad.graphs.is_none()) {
            warnings.push("`pad` has no `graphs`, so under `global_batch_nodes` their number still varies".into());
        }
        let (sources, shorthand_weights) = sources::read(&fields, file, &batch)?;
        if let Some(source) = sources.iter().find(|it| batch.negative_kind.column.is_some() && it.seed_table.is_none())
        {
            return Err(fields.require("negatives")?.error(format!(
                "`column` names a column of a seed table, but source `{}` has none; give it `seeds`",
                source.name
            )));
        }
        check_merging(&fields, &batch, &sources, &mut warnings)?;
        let modes = [("train", Mode::Train), ("eval", Mode::Eval)];
        let mode = fields.read("mode", |node| node.keyword(&modes))?.unwrap_or(Mode::Train);
        let total_steps = fields.read("total_steps", |node| node.integer(1..=MAX_STEPS))?;

        let schedule = match (shorthand_weights, fields.get("schedule")) {
            (Some(weights), stages) => {
                if stages.is_some() {
                    warnings.push("`schedule` has no effect, since `names_weights` wins over it".into());
                }
                WrittenSchedule::constant(weights)
            }
            (None, Some(stages)) => schedule::read(stages, sources.len(), total_steps, &mut warnings)?,
            (None, None) if sources.len() == 1 || mode == Mode::Eval || sources.iter().all(|it| !it.has_seeds) => {
                WrittenSchedule::constant(schedule::normalise(fields.require("sources")?, &vec![1.0; sources.len()])?)
            }
            (None, None) => {
                let count = sources.len();
                return Err(fields.error(format!("`schedule` is missing; {count} sources need it or `names_weights`")));
            }
        };
        let config = Self {
            file: file.clone(),
            sources,
            schedule,
            level: fields.read("level", |node| level(node, batch.task))?.unwrap_or(Level::Sample),
            mode,
            global_batch_size: batch_size(&fields, &batch)?,
            total_steps,
            stopping: fields.read("stopping_strategy", stopping)?.unwrap_or_default(),
            split: fields.read("split", Node::text)?,
            seed: fields.read("seed", |node| node.integer(0..=u64::MAX))?.unwrap_or(0),
            follow: fields.read("follow", Node::boolean)?.unwrap_or(false),
            batch,
            warnings: warnings.iter().map(|warning| format!("{file}: {warning}")).collect(),
        };
        if config.counts_by_size() && config.most_seeds() * config.sources.len() as u64 > MAX_STEP_WORK {
            return Err(fields.error(format!(
                "with {} sources, `global_batch_nodes` or `global_batch_size` may be at most {}; lower it",
                config.sources.len(),
                MAX_STEP_WORK / config.sources.len() as u64
            )));
        }
        Ok(config)
    }
}

fn batch_size(fields: &Fields, batch: &BatchConfig) -> Result<Option<u64>, ConfigError> {
    match (fields.get("global_batch_size"), batch.global_batch_nodes) {
        (Some(node), Some(_)) => Err(node.error("cannot go with `global_batch_nodes`, which replaces it; remove one")),
        (Some(node), None) => node.integer(1..=MAX_BATCH_SIZE).map(Some),
        (None, budget) => Ok(budget.is_none().then_some(1024)),
    }
}

/// VeOmni's `token` weighs the parts of a sample. Only a whole graph has any.
fn level(node: &Node, task: Task) -> Result<Level, ConfigError> {
    let token = if task == Task::Graph { Level::Node } else { Level::Sample };
    match node.keyword(&[
        ("sample", Level::Sample),
        ("batch", Level::Batch),
        ("node", Level::Node),
        ("token", token),
    ])? {
        Level::Node if task != Task::Graph => {
            Err(node.error("`node` applies to `task: graph` only; `sample` makes the weights shares of the seeds"))
        }
        level => Ok(level),
    }
}

fn stopping(node: &Node) -> Result<Stopping, ConfigError> {
    node.keyword(&[
        ("first_exhausted", Stopping::AtFirst),
        ("all_exhausted", Stopping::AtLast),
        ("never_exhausted", Stopping::Never),
    ])
}

fn check_merging(
    fields: &Fields,
    batch: &BatchConfig,
    sources: &[SourceConfig],
    warnings: &mut Vec<String>,
) -> Result<(), ConfigError> {
    let flags = fields.read("concat_sources", |node| node.list_of(Node::boolean))?;
    if (batch.temporal || batch.task == Task::Graph) && flags.is_some_and(|flags| flags.contains(&true)) {
        let cause = if batch.temporal { "temporal" } else { "task: graph" };
        warnings.push(format!("`concat_sources` has no effect: with `{cause}`, each seed keeps its own subgraph"));
    }
    match sources.iter().find(|source| !source.merged) {
        Some(source) if batch.sampler == SamplerKind::Labor => Err(fields.error(format!(
            "`sampler: labor` cannot go with `concat_sources` false, as for source `{}`: it saves nodes by sharing \
             them between seeds",
            source.name
        ))),
        _ => Ok(()),
    }
}
