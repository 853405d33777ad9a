//! The keys of a stream file that say what is sampled around the seeds, and what is sent.

use serde::Serialize;

use super::yaml::{Fields, Node};
use super::{ConfigError, keywords};

const MAX_HOPS: usize = 16;
const MAX_FANOUT: i32 = 1_000_000;
const MAX_NEGATIVES: u32 = 10_000;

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
];

keywords!(Layout {
    /// Each node is expanded once, as in PyG.
    Subgraph = "subgraph",
    /// Each hop expands every node found so far, as in DGL.
    Blocks = "blocks",
});
keywords!(SamplerKind { Uniform = "uniform", Weighted = "weighted", Labor = "labor", Recent = "recent" });
keywords!(Task { Node = "node", Link = "link" });
keywords!(FeatureDtype { Float32 = "float32", Float16 = "float16", Bfloat16 = "bfloat16" });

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

/// One value for all node or edge types, or a value for each named type.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum PerType<T> {
    All(T),
    /// Sorted by name.
    ByType(Vec<(String, T)>),
}

impl<T> PerType<T> {
    /// None if types are named and this one is not.
    pub fn get(&self, type_name: &str) -> Option<&T> {
        match self {
            Self::All(value) => Some(value),
            Self::ByType(entries) => entries.iter().find(|(name, _)| name == type_name).map(|(_, value)| value),
        }
    }

    pub fn values(&self) -> Vec<&T> {
        match self {
            Self::All(value) => vec![value],
            Self::ByType(entries) => entries.iter().map(|(_, value)| value).collect(),
        }
    }

    fn read(node: &Node, read: impl Fn(&Node) -> Result<T, ConfigError>) -> Result<Self, ConfigError> {
        if !node.value().is_mapping() {
            return read(node).map(Self::All);
        }
        let entries = node.entries()?.into_iter().map(|(name, node)| Ok((name, read(&node)?)));
        let mut entries = entries.collect::<Result<Vec<_>, ConfigError>>()?;
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(Self::ByType(entries))
    }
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
    /// None: as stored.
    pub feature_dtype: Option<FeatureDtype>,
    pub sampler: SamplerKind,
    pub replace: bool,
    pub temporal: bool,
    /// Whether a node exists only from its `time` on. Never without `temporal`.
    #[serde(rename = "temporal.nodes")]
    pub temporal_nodes: bool,
    /// It changes no batch, so an edit may add `temporal: false` while trainers run.
    #[serde(skip)]
    pub is_temporal_written: bool,
    pub task: Task,
    pub label_column: Option<String>,
    pub negatives: u32,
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
            feature_dtype: None,
            sampler: SamplerKind::Uniform,
            replace: false,
            temporal: false,
            temporal_nodes: false,
            is_temporal_written: false,
            task: Task::Node,
            label_column: None,
            negatives: 1,
            exclude: Exclude::WhereVisible,
            message_splits: vec!["train".into()],
        }
    }
}

impl BatchConfig {
    pub fn hop_count(&self) -> usize {
        self.fanouts.values().first().map_or(0, |fanouts| fanouts.len())
    }

    pub(super) fn read(fields: &Fields) -> Result<Self, ConfigError> {
        let default = Self::default();
        let columns = |node: &Node| PerType::read(node, distinct_names);
        let written_temporal = fields.read("temporal", temporal)?;
        let (temporal, temporal_nodes) = written_temporal.unwrap_or((default.temporal, default.temporal_nodes));
        let mut config = Self {
            fanouts: fields.read("fanouts", fanouts)?.unwrap_or(default.fanouts),
            layout: fields.read("layout", |node| node.keyword(Layout::KEYWORDS))?.unwrap_or(default.layout),
            node_columns: fields.read("node_columns", columns)?,
            edge_ids: fields.read("edge_ids", Node::boolean)?.unwrap_or(default.edge_ids),
            edge_columns: fields.read("edge_columns", columns)?.unwrap_or(default.edge_columns),
            feature_dtype: fields.read("feature_dtype", |node| node.keyword(FeatureDtype::KEYWORDS))?,
            sampler: fields.read("sampler", |node| node.keyword(SamplerKind::KEYWORDS))?.unwrap_or(default.sampler),
            replace: fields.read("replace", Node::boolean)?.unwrap_or(default.replace),
            temporal,
            temporal_nodes,
            is_temporal_written: written_temporal.is_some(),
            task: fields.read("task", |node| node.keyword(Task::KEYWORDS))?.unwrap_or(default.task),
            label_column: fields.read("label_column", Node::text)?,
            negatives: fields.read("negatives", |node| node.integer(0..=MAX_NEGATIVES))?.unwrap_or(default.negatives),
            exclude: fields.read("exclude", exclude)?.unwrap_or(default.exclude),
            message_splits: fields.read("message_splits", message_splits)?.unwrap_or(default.message_splits),
        };
        config.message_splits.sort();
        config.check_combinations(fields)?;
        Ok(config)
    }

    fn check_combinations(&self, fields: &Fields) -> Result<(), ConfigError> {
        let never_replaces = match self.sampler {
            SamplerKind::Labor => Some("keeps or drops each neighbour once"),
            SamplerKind::Recent => Some("takes the newest edges and draws nothing"),
            SamplerKind::Uniform | SamplerKind::Weighted => None,
        };
        if let Some(reason) = never_replaces.filter(|_| self.replace) {
            let sampler = self.sampler;
            return Err(fields.error(format!("`replace: true` cannot go with `sampler: {sampler}`, which {reason}")));
        }
        if self.sampler == SamplerKind::Labor && self.temporal {
            return Err(fields.error(
                "`sampler: labor` cannot go with `temporal: true`: it saves nodes by sharing them between seeds, and \
                 temporal subgraphs are disjoint",
            ));
        }
        let link_key = ["label_column", "negatives", "exclude"].into_iter().find_map(|key| fields.get(key));
        if let Some(node) = link_key.filter(|_| self.task == Task::Node) {
            return Err(node.error(
                "applies to `task: link` only, and this stream has `task: node`; set the task, or remove the key",
            ));
        }
        if let (Some(node), None) = (fields.get("label_column"), fields.get("negatives")) {
            return Err(node.error(
                "needs `negatives` beside it, since a negative has the label 0, which may be one of the column's own; \
                 write `negatives: 0` for none, or how many to add for each seed edge",
            ));
        }
        Ok(())
    }
}

/// Whether the stream is temporal, and whether the times of nodes count.
fn temporal(node: &Node) -> Result<(bool, bool), ConfigError> {
    if node.value().is_mapping() {
        return Ok((true, node.fields(&["nodes"])?.read("nodes", Node::boolean)?.unwrap_or(true)));
    }
    let is_on = node.boolean().map_err(|_| node.expected_unquoted("true, false or a map such as {nodes: false}"))?;
    Ok((is_on, is_on))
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
