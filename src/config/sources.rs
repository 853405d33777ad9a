//! The keys of a stream file that list its sources.

use serde::Serialize;
use serde_json::json;

use super::lists::{check_distinct, one_per_source, positive_number, weight};
use super::schedule::{self, WrittenWeights};
use super::times::{TimeRange, time_range};
use super::yaml::{Fields, Node};
use super::{BatchConfig, ConfigError, SeedTableConfig, Task};
use crate::storage::Location;

const MAX_SOURCES: usize = 1024;
const MAX_NAME_BYTES: usize = 255;

/// A graph, and a set of seeds in it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SourceConfig {
    pub name: String,
    pub location: Location,
    /// False if it only serves the seeds that trainers ask for.
    pub has_seeds: bool,
    /// The source's own, else the stream's. None: `train`, or all rows where there is no `split` column.
    pub split: Option<String>,
    pub seed_type: Option<String>,
    /// None: the seeds are the graph's own nodes or edges.
    pub seed_table: Option<SeedTableConfig>,
    pub time_range: Option<TimeRange>,
    /// Whether its seeds share one subgraph. Never in a temporal stream, or for whole graphs.
    pub merged: bool,
    /// The source's own, else the stream's.
    pub max_passes: Option<f64>,
}

impl SourceConfig {
    /// That of its graph, and of its seed table if it has one.
    pub fn locations(&self) -> impl Iterator<Item = Location> {
        [self.location.clone()].into_iter().chain(self.seed_table.as_ref().map(SeedTableConfig::location))
    }

    /// Whether their data comes from the same files in the same way.
    pub fn has_data_of(&self, other: &Self) -> bool {
        (&self.location, &self.seed_table) == (&other.location, &other.seed_table)
            && (self.seed_table.is_none() || self.seed_type == other.seed_type)
    }

    /// Equal where [`Self::has_data_of`] holds.
    pub fn data_key(&self) -> String {
        json!([self.location, self.seed_table.as_ref().map(|table| (table, &self.seed_type))]).to_string()
    }
}

/// The sources, and the weights that `names_weights` gives them if the file has that key.
pub(super) fn read(
    fields: &Fields,
    file: &Location,
    batch: &BatchConfig,
) -> Result<(Vec<SourceConfig>, Option<WrittenWeights>), ConfigError> {
    let folder = file.parent();
    let defaults = SourceConfig {
        name: String::new(),
        location: fields.read("data_root", |node| location(node, &folder))?.unwrap_or(folder),
        split: fields.read("split", Node::text)?,
        has_seeds: true,
        seed_type: None,
        seed_table: None,
        time_range: None,
        merged: !batch.temporal && batch.task != Task::Graph,
        max_passes: fields.read("max_passes", positive_number)?,
    };
    let Some(names_weights) = fields.get("names_weights") else {
        let mut sources = listed_sources(fields, &defaults, batch)?;
        read_concat_sources(fields, &mut sources)?;
        return Ok((sources, None));
    };

    let (names, weights) = read_names_weights(names_weights)?;
    if fields.get("sources").or(fields.get("names")).is_none() {
        let in_data_root = |name: String| {
            let location = defaults.location.join(&name).map_err(|error| names_weights.error(error))?;
            Ok(SourceConfig { name, location, ..defaults.clone() })
        };
        let mut sources = names.into_iter().map(in_data_root).collect::<Result<Vec<_>, _>>()?;
        read_concat_sources(fields, &mut sources)?;
        return Ok((sources, Some(schedule::normalise(names_weights, &weights)?)));
    }

    let mut listed = listed_sources(fields, &defaults, batch)?;
    read_concat_sources(fields, &mut listed)?;
    if schedule::is_temperature(names_weights) && listed.iter().all(|source| source.name != "temperature") {
        return Ok((listed, Some(schedule::temperature(names_weights)?)));
    }
    let mut sources = Vec::new();
    for name in names {
        let index = listed.iter().position(|source| source.name == name).ok_or_else(|| {
            names_weights.error(format!("{name:?} is not in `names`; mend it, or add it to `sources` and `names`"))
        })?;
        sources.push(listed.remove(index));
    }
    match listed.first() {
        Some(SourceConfig { name, .. }) => Err(names_weights
            .error(format!("it leaves out {name:?}, which is in `names`; to draw nothing from it, give it weight 0"))),
        None => Ok((sources, Some(schedule::normalise(names_weights, &weights)?))),
    }
}

fn listed_sources(
    fields: &Fields,
    defaults: &SourceConfig,
    batch: &BatchConfig,
) -> Result<Vec<SourceConfig>, ConfigError> {
    let missing = || fields.error("`sources` is missing; list graphs in `sources` and `names`, or in `names_weights`");
    let list = fields.get("sources").ok_or_else(missing)?;
    let entries = list.list()?;
    check_count(list, entries.len())?;
    let names_node = fields.require("names")?;
    let names = one_per_source(names_node, entries.len(), "name", Node::text)?;
    check_names(names_node, &names)?;
    entries.iter().zip(names).map(|(entry, name)| read_source(entry, name, defaults, batch)).collect()
}

fn read_source(
    entry: &Node,
    name: String,
    defaults: &SourceConfig,
    batch: &BatchConfig,
) -> Result<SourceConfig, ConfigError> {
    let data_root = &defaults.location;
    if !entry.value().is_mapping() {
        return Ok(SourceConfig { name, location: location(entry, data_root)?, ..defaults.clone() });
    }
    let fields = entry.fields(&["path", "split", "type", "seeds", "time_range", "max_passes"])?;
    if let Some(node) = fields.get("type").or(fields.get("seeds")).filter(|_| batch.task == Task::Graph) {
        return Err(node.error(
            "cannot go with `task: graph`, whose seeds are the rows of `graphs`; choose among them by `split` or \
             `time_range`",
        ));
    }
    let has_seeds = fields.get("seeds").is_none_or(|node| node.value().as_bool() != Some(false));
    let read_table = |node: &Node| has_seeds.then(|| SeedTableConfig::read(node, data_root, batch)).transpose();
    Ok(SourceConfig {
        name,
        location: location(fields.require("path")?, data_root)?,
        split: fields.read("split", Node::text)?.or_else(|| defaults.split.clone()),
        has_seeds,
        seed_type: fields.read("type", Node::text)?,
        seed_table: fields.read("seeds", read_table)?.flatten(),
        time_range: fields.read("time_range", time_range)?,
        merged: defaults.merged,
        max_passes: fields.read("max_passes", positive_number)?.or(defaults.max_passes),
    })
}

fn read_names_weights(node: &Node) -> Result<(Vec<String>, Vec<f64>), ConfigError> {
    let mut entries = Vec::new();
    if node.value().is_mapping() {
        entries = node.entries()?;
    } else {
        for pair in node.list().map_err(|_| node.expected("a map of name to weight, or a list of such pairs"))? {
            match (pair.list().as_deref(), pair.entries().as_deref()) {
                (Ok([name, weight]), _) => entries.push((name.text()?, weight.clone())),
                (_, Ok([entry])) => entries.push(entry.clone()),
                _ => return Err(pair.expected("a pair such as [acm, 0.5]")),
            }
        }
    }
    check_count(node, entries.len())?;
    let weights = entries.iter().map(|(_, node)| weight(node)).collect::<Result<_, _>>()?;
    let names: Vec<_> = entries.into_iter().map(|(name, _)| name).collect();
    check_names(node, &names)?;
    Ok((names, weights))
}

fn read_concat_sources(fields: &Fields, sources: &mut [SourceConfig]) -> Result<(), ConfigError> {
    let flags = fields.read("concat_sources", |node| one_per_source(node, sources.len(), "boolean", Node::boolean))?;
    for (source, merged) in sources.iter_mut().zip(flags.unwrap_or_default()) {
        source.merged &= merged;
    }
    Ok(())
}

pub(super) fn location(node: &Node, base: &Location) -> Result<Location, ConfigError> {
    base.join(&node.text()?).map_err(|error| node.error(error))
}

fn check_count(node: &Node, count: usize) -> Result<(), ConfigError> {
    match count {
        0 => Err(node.error("expected at least one source, found none")),
        1..=MAX_SOURCES => Ok(()),
        _ => Err(node.error(format!("{count} sources are over the limit of {MAX_SOURCES}"))),
    }
}

fn check_names(node: &Node, names: &[String]) -> Result<(), ConfigError> {
    if let Some(name) = names.iter().find(|name| name.len() > MAX_NAME_BYTES) {
        return Err(node.error(format!("a name of {} bytes is over the limit of {MAX_NAME_BYTES}", name.len())));
    }
    if let Some(name) = names.iter().find(|name| name.contains(char::is_control)) {
        return Err(node.error(format!("the name {name:?} has a control character")));
    }
    check_distinct(node, names)
}
