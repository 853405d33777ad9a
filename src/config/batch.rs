//! The keys of a stream file that say what is sampled around the seeds, and what is sent.

use serde::Serialize;

use super::negatives::{self, NegativeKind};
use super::pad::Pad;
use super::per_type::PerType;
use super::times::{TimeRange, Window, time_range, window};
use super::yaml::{Fields, Node};
use super::{ConfigError, is_default, keywords};

const MAX_HOPS: usize = 16;
const MAX_FANOUT: i32 = 1_000_000;

pub(super) const KEYS: &[&str] = &[
    "fanouts",
    "layout",
    "node_columns",
    "edge_ids",
    "edge_columns",
    "feature_dtype",
    "sampler",
    "replace",
    "temporal",
    "task",
    "label_column",
    "negatives",
    "exclude",
    "message_splits",
    "message_time_range",
    "seed_columns",
    "graph_columns",
    "global_batch_nodes",
    "pad",
];
/// They say what is sampled around a seed, or choose seeds by other means.
const NOT_FOR_WHOLE_GRAPHS: [&str; 7] =
    ["fanouts", "layout", "sampler", "replace", "message_time_range", "seed_columns", "temporal"];
pub(super) const MAX_BATCH_SIZE: u64 = 1 << 24;

keywords!(Layout {
    /// Each node is expanded once, as in PyG.
    Subgraph = "subgraph",
    /// Each hop expands every node found so far, as in DGL.
    Blocks = "blocks",
    /// The nodes of `subgraph`, and in one more hop every edge among them.
    Induced = "induced",
});
keywords!(SamplerKind { Uniform = "uniform", Weighted = "weighted", Labor = "labor", Recent = "recent" });
keywords!(Task { Node = "node", Link = "link", Graph = "graph" });
keywords!(FeatureDtype { Float32 = "float32", Float16 = "float16", Bfloat16 = "bfloat16", Int8 = "int8" });

/// Which edges between the two ends of a seed edge are kept out of its batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Exclude {
    #[serde(rename = "false")]
    Nothing,
    /// Those of its own relation, and only if the seed edge itself could be sampled.
    #[serde(rename = "true")]
    WhereVisible,
    /// Those of every type and time.
    #[serde(rename = "all")]
    All,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct BatchConfig {
    /// Every list has one entry per hop; -1 is all neighbours.
    pub fanouts: PerType<Vec<i32>>,
    pub layout: Layout,
    /// None: `feat` and `label`, where present.
    pub node_columns: Option<PerType<Vec<String>>>,
    pub edge_ids: bool,
    pub edge_columns: PerType<Vec<String>>,
    /// Whole graphs have their edges' `feat` and `weight` unless `edge_columns` is written.
    #[serde(rename = "edge_columns.default", skip_serializing_if = "is_default")]
    pub has_usual_edge_columns: bool,
    /// None: as stored.
    pub feature_dtype: Option<FeatureDtype>,
    pub sampler: SamplerKind,
    pub replace: bool,
    pub temporal: bool,
    /// Whether a node exists only from its `time` on. Never without `temporal`.
    #[serde(rename = "temporal.nodes")]
    pub temporal_nodes: bool,
    /// Whether a seed sees its very time.
    #[serde(rename = "temporal.inclusive", skip_serializing_if = "is_default")]
    pub temporal_inclusive: bool,
    #[serde(rename = "temporal.window", skip_serializing_if = "is_default")]
    pub temporal_window: Option<Window>,
    #[serde(skip_serializing_if = "is_default")]
    pub message_time_range: Option<TimeRange>,
    /// None: `label`, where a seed table has one.
    #[serde(skip_serializing_if = "is_default")]
    pub seed_columns: Option<Vec<String>>,
    /// None: `label`, where the graphs have one.
    #[serde(skip_serializing_if = "is_default")]
    pub graph_columns: Option<Vec<String>>,
    #[serde(skip_serializing_if = "is_default")]
    pub global_batch_nodes: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub pad: Option<Pad>,
    /// It changes no batch, so an edit may add `temporal: false` while trainers run.
    #[serde(skip)]
    pub is_temporal_written: bool,
    pub task: Task,
    pub label_column: Option<String>,
    pub negatives: u32,
    #[serde(flatten)]
    pub negative_kind: NegativeKind,
    pub exclude: Exclude,
    /// Sorted.
    pub message_splits: Vec<String>,
}

impl Default for BatchConfig {
    fn default() -> Self {
        Self {
            fanouts: PerType::All(vec![15, 10, 5]),
            layout: Layout::Subgraph,
            node_columns: None,
            edge_ids: false,
            edge_columns: PerType::All(Vec::new()),
            has_usual_edge_columns: false,
            feature_dtype: None,
            sampler: SamplerKind::Uniform,
            replace: false,
            temporal: false,
            temporal_nodes: false,
            temporal_inclusive: false,
            temporal_window: None,
            message_time_range: None,
            seed_columns: None,
            graph_columns: None,
            global_batch_nodes: None,
            pad: None,
            is_temporal_written: false,
            task: Task::Node,
            label_column: None,
            negatives: 1,
            negative_kind: NegativeKind::default(),
            exclude: Exclude::WhereVisible,
            message_splits: vec!["train".into()],
        }
    }
}

impl BatchConfig {
    /// Those of a batch. `layout: induced` has one beyond the `fanouts`.
    pub fn hop_count(&self) -> usize {
        self.fanouts.values().first().map_or(0, |fanouts| fanouts.len()) + usize::from(self.layout == Layout::Induced)
    }

    pub(super) fn read(fields: &Fields) -> Result<Self, ConfigError> {
        let default = Self::default();
        let columns = |node: &Node| PerType::read(node, distinct_names);
        let written_temporal = fields.read("temporal", temporal)?;
        let temporal = written_temporal.unwrap_or_default();
        let (negatives, negative_kind) =
            fields.read("negatives", negatives::read)?.unwrap_or((default.negatives, default.negative_kind));
        let mut config = Self {
            fanouts: fields.read("fanouts", fanouts)?.unwrap_or(default.fanouts),
            layout: fields.read("layout", |node| node.keyword(Layout::KEYWORDS))?.unwrap_or(default.layout),
            node_columns: fields.read("node_columns", columns)?,
            edge_ids: fields.read("edge_ids", Node::boolean)?.unwrap_or(default.edge_ids),
            edge_columns: fields.read("edge_columns", columns)?.unwrap_or(default.edge_columns),
            has_usual_edge_columns: false,
            feature_dtype: fields.read("feature_dtype", |node| node.keyword(FeatureDtype::KEYWORDS))?,
            sampler: fields.read("sampler", |node| node.keyword(SamplerKind::KEYWORDS))?.unwrap_or(default.sampler),
            replace: fields.read("replace", Node::boolean)?.unwrap_or(default.replace),
            temporal: temporal.is_on,
            temporal_nodes: temporal.has_nodes,
            temporal_inclusive: temporal.is_inclusive,
            temporal_window: temporal.window,
            message_time_range: fields.read("message_time_range", time_range)?,
            seed_columns: fields.read("seed_columns", distinct_names)?,
            graph_columns: fields.read("graph_columns", distinct_names)?,
            global_batch_nodes: fields.read("global_batch_nodes", |node| node.integer(1..=MAX_BATCH_SIZE))?,
            pad: fields.read("pad", Pad::read)?,
            is_temporal_written: written_temporal.is_some(),
            task: fields.read("task", |node| node.keyword(Task::KEYWORDS))?.unwrap_or(default.task),
            label_column: fields.read("label_column", Node::text)?,
            negatives,
            negative_kind,
            exclude: fields.read("exclude", exclude)?.unwrap_or(default.exclude),
            message_splits: fields.read("message_splits", message_splits)?.unwrap_or(default.message_splits),
        };
        config.message_splits.sort();
        config.check_task(fields)?;
        config.check_combinations(fields)?;
        if config.task == Task::Graph {
            config.fanouts = PerType::All(vec![-1]);
            config.has_usual_edge_columns = fields.get("edge_columns").is_none();
        }
        Ok(config)
    }

    /// Refuses the keys of other tasks.
    fn check_task(&self, fields: &Fields) -> Result<(), ConfigError> {
        let first_of = |keys: &[&str]| keys.iter().find_map(|key| fields.get(key));
        let own_keys: [(_, &[_]); 2] = [
            (Task::Link, &["label_column", "negatives", "exclude"]),
            (Task::Graph, &["graph_columns", "global_batch_nodes"]),
        ];
        for (task, keys) in own_keys.into_iter().filter(|(task, _)| *task != self.task) {
            if let Some(node) = first_of(keys) {
                return Err(node.error(format!(
                    "applies to `task: {task}` only, and this stream has `task: {}`; set the task, or remove the key",
                    self.task
                )));
            }
        }
        if self.task != Task::Graph && self.pad.as_ref().is_some_and(|pad| pad.graphs.is_some()) {
            return Err(fields.require("pad")?.error("`graphs` applies to `task: graph` only; remove it"));
        }
        match first_of(&NOT_FOR_WHOLE_GRAPHS).filter(|_| self.task == Task::Graph) {
            Some(node) => Err(node.error("cannot go with `task: graph`, which takes each graph whole; remove the key")),
            None => Ok(()),
        }
    }

    fn check_combinations(&self, fields: &Fields) -> Result<(), ConfigError> {
        if self.sampler == SamplerKind::Labor && self.replace {
            return Err(fields
                .error("`replace: true` cannot go with `sampler: labor`, which keeps or drops each neighbour once"));
        }
        if self.sampler == SamplerKind::Labor && self.temporal {
            return Err(fields.error(
                "`sampler: labor` cannot go with `temporal: true`: it saves nodes by sharing them between seeds, and \
                 temporal subgraphs are disjoint",
            ));
        }
        if let (Some(node), None) = (fields.get("label_column"), fields.get("negatives")) {
            return Err(node.error(
                "needs `negatives` beside it, since a negative has the label 0, which may be one of the column's own; \
                 write `negatives: 0` for none, or how many to add for each seed edge. Listed pairs that are no edges \
                 belong in a table that the source names under `seeds`, or they carry messages",
            ));
        }
        Ok(())
    }
}

#[derive(Clone, Copy, Default)]
struct Temporal {
    is_on: bool,
    has_nodes: bool,
    is_inclusive: bool,
    window: Option<Window>,
}

fn temporal(node: &Node) -> Result<Temporal, ConfigError> {
    if node.value().is_mapping() {
        let fields = node.fields(&["nodes", "inclusive", "window"])?;
        return Ok(Temporal {
            is_on: true,
            has_nodes: fields.read("nodes", Node::boolean)?.unwrap_or(true),
            is_inclusive: fields.read("inclusive", Node::boolean)?.unwrap_or(false),
            window: fields.read("window", window)?,
        });
    }
    let is_on = node.boolean().map_err(|_| node.expected_unquoted("true, false or a map such as {nodes: false}"))?;
    Ok(Temporal { is_on, has_nodes: is_on, ..Temporal::default() })
}

fn exclude(node: &Node) -> Result<Exclude, ConfigError> {
    match node.value().as_bool() {
        Some(true) => Ok(Exclude::WhereVisible),
        Some(false) => Ok(Exclude::Nothing),
        None if node.value() == "all" => Ok(Exclude::All),
        None => Err(node.expected_unquoted("true, false or `all`")),
    }
}

fn fanouts(node: &Node) -> Result<PerType<Vec<i32>>, ConfigError> {
    let fanouts = PerType::read(node, |hops| {
        let fanouts = hops.list_of(|fanout| fanout.integer(-1..=MAX_FANOUT))?;
        if fanouts.len() > MAX_HOPS {
            return Err(hops.error(format!("{} hops are over the limit of {MAX_HOPS}", fanouts.len())));
        }
        Ok(fanouts)
    })?;
    if let PerType::ByType(entries) = &fanouts {
        let (first_type, first) = entries.first().ok_or_else(|| node.error("the map names no edge type"))?;
        if let Some((other_type, other)) = entries.iter().find(|(_, other)| other.len() != first.len()) {
            return Err(node.error(format!(
                "expected the same number of hops for each edge type, found {} for {first_type:?} and {} for \
                 {other_type:?}; a fanout of 0 skips a type at a hop",
                first.len(),
                other.len(),
            )));
        }
    }
    Ok(fanouts)
}

fn message_splits(node: &Node) -> Result<Vec<String>, ConfigError> {
    Some(distinct_names(node)?).filter(|splits| !splits.is_empty()).ok_or_else(|| node.expected("at least one split"))
}

fn distinct_names(node: &Node) -> Result<Vec<String>, ConfigError> {
    let names = node.list_of(Node::text)?;
    super::lists::check_distinct(node, &names)?;
    Ok(names)
}
