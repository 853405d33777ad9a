//! One source of a stream, with the stream's keys looked up in its graph.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::config::{BatchConfig, Exclude, PerType, SourceConfig, Task};
use crate::graph::{Column, Columns, Graph, SeedSet, TimeKind};
use crate::mix::SourceData;
use crate::sample::Key;

/// Gathered where present, unless the stream has `node_columns`.
const DEFAULT_NODE_COLUMNS: [&str; 2] = ["feat", "label"];

pub type Problem = Box<dyn std::error::Error>;

/// The columns gathered for each type. Each has the name that the stream gave it.
pub type Gathered = Vec<Vec<Column>>;

#[derive(Clone)]
pub struct Source {
    pub name: String,
    pub name_key: Key,
    pub graph: Arc<Graph>,
    /// The same for sources whose graphs have the same content.
    pub graph_id: u32,
    pub seeds: Arc<SeedSet>,
    pub is_merged: bool,
    /// For each edge type, one for each hop.
    pub fanouts: Vec<Vec<i32>>,
    /// For each edge type, whether an excluded seed edge is hidden in it.
    pub is_excludable: Vec<bool>,
    pub node_columns: Gathered,
    pub edge_columns: Gathered,
    pub label: Option<Column>,
    /// Over all rows of the seeds' type, so that every split gives a model the same number of classes.
    pub label_range: Option<[i128; 2]>,
    /// In a temporal stream.
    pub time_kind: Option<TimeKind>,
}

impl Source {
    pub fn new(config: &SourceConfig, batch: &BatchConfig, graph: Arc<Graph>, graph_id: u32) -> Result<Self, Problem> {
        let node_count: u64 = graph.node_types.iter().map(|nodes| u64::from(nodes.count)).sum();
        if node_count > u32::MAX.into() {
            return Err(
                format!("its graph has {node_count} nodes, over the limit of {} for all types", u32::MAX).into()
            );
        }
        let seeds = graph.seeds(config, batch.task)?;
        if batch.temporal && config.has_seeds {
            seeds.check_times()?;
        } else if batch.temporal && graph.time_kind.is_none() {
            return Err("the stream is `temporal`, but its graph has no `time`, or times of several kinds".into());
        }
        let fanouts = graph.edge_types.iter().map(|edges| {
            batch.fanouts.get(&edges.name).cloned().ok_or_else(|| {
                format!("`fanouts` has no list for edge type `{}`; a list of zeros leaves a type out", edges.name)
            })
        });
        let node_types: Vec<_> = graph.node_types.iter().map(|nodes| (&nodes.name, &nodes.columns)).collect();
        let edge_types: Vec<_> = graph.edge_types.iter().map(|edges| (&edges.name, &edges.columns)).collect();
        let label = batch.label_column.as_ref().filter(|_| batch.task == Task::Link);
        let label = label.map(|name| find("label_column", edge_types[seeds.type_index].1, name)).transpose()?;
        let seeds_label = match batch.task {
            Task::Node => node_types[seeds.type_index].1.role("label").ok().flatten(),
            Task::Link => label.as_ref(),
        };
        Ok(Self {
            label_range: seeds_label.and_then(Column::integer_range),
            name: config.name.clone(),
            name_key: Key::of_name(&config.name),
            is_merged: config.merged,
            fanouts: fanouts.collect::<Result<_, _>>()?,
            is_excludable: excludable_types(&graph, batch, seeds.type_index),
            node_columns: match &batch.node_columns {
                Some(wanted) => choose("node_columns", wanted, &node_types)?,
                None => where_present("node_columns", &DEFAULT_NODE_COLUMNS, &node_types)?,
            },
            edge_columns: choose("edge_columns", &batch.edge_columns, &edge_types)?,
            label,
            time_kind: graph.time_kind.filter(|_| batch.temporal),
            seeds,
            graph,
            graph_id,
        })
    }

    /// The same source with no seeds of its own, for seeds of this type that a trainer gives.
    pub fn for_requests(&self, batch: &BatchConfig, type_index: usize) -> Self {
        Self {
            seeds: self.graph.no_seeds(batch.task, type_index),
            is_excludable: excludable_types(&self.graph, batch, type_index),
            label: None,
            ..self.clone()
        }
    }

    pub fn data(&self) -> SourceData {
        SourceData {
            seed_count: self.seeds.len(),
            fingerprint: self.seeds.fingerprint,
            version: self.graph.content_hash,
            numbering: self.graph.numbering(),
            lineage: self.graph.lineage.clone(),
        }
    }

    /// Whether the edges between the ends of this seed edge are kept out of its batch.
    pub fn excludes(&self, exclude: Exclude, edge_number: u64) -> bool {
        match exclude {
            Exclude::Nothing => false,
            // An edge is never older than itself, so a temporal stream cannot see it.
            Exclude::WhereVisible => {
                self.time_kind.is_none() && self.graph.edge_types[self.seeds.type_index].carries_messages(edge_number)
            }
            Exclude::All => true,
        }
    }

    /// The columns of the seeds' type.
    pub fn seed_columns(&self, task: Task) -> &Columns {
        match task {
            Task::Node => &self.graph.node_types[self.seeds.type_index].columns,
            Task::Link => &self.graph.edge_types[self.seeds.type_index].columns,
        }
    }

    pub fn is_typed(&self) -> bool {
        self.graph.node_types.len() > 1 || self.graph.edge_types.len() > 1
    }

    pub fn node_type_names(&self) -> Vec<String> {
        self.graph.node_types.iter().map(|nodes| nodes.name.clone()).collect()
    }

    /// Each as from, name and to.
    pub fn edge_type_names(&self) -> Vec<[String; 3]> {
        let node_type = |index: usize| self.graph.node_types[index].name.clone();
        self.graph
            .edge_types
            .iter()
            .map(|edges| [node_type(edges.from), edges.name.clone(), node_type(edges.to)])
            .collect()
    }

    pub fn seed_type_name(&self, task: Task) -> &str {
        match task {
            Task::Node => &self.graph.node_types[self.seeds.type_index].name,
            Task::Link => &self.graph.edge_types[self.seeds.type_index].name,
        }
    }

    /// In words, the first thing that keeps two sources from sharing a frame.
    pub fn mismatch(&self, other: &Self, task: Task) -> Option<String> {
        let (ours, theirs) = (self.facts(Some(task)), other.facts(Some(task)));
        let subject = ours.keys().chain(theirs.keys()).filter(|key| ours.get(*key) != theirs.get(*key)).min()?;
        let [ours, theirs] = [&ours, &theirs].map(|facts| facts.get(subject).map_or("missing", String::as_str));
        Some(format!("{}: {ours} in source `{}`, but {theirs} in source `{}`", subject.1, self.name, other.name))
    }

    /// Its types and columns, by subject.
    pub fn shape(&self) -> BTreeMap<String, String> {
        self.facts(None).into_iter().map(|((_, subject), value)| (subject, value)).collect()
    }

    /// All that shapes this source's frames, by subject; the seeds' type only with a `task`. The types come first, as
    /// they explain other differences.
    fn facts(&self, task: Option<Task>) -> BTreeMap<(usize, String), String> {
        let mut facts = BTreeMap::new();
        let mut note = |rank, subject: &str, value| facts.insert((rank, subject.to_owned()), value);
        if self.is_typed() {
            let edge_types: Vec<_> = self.edge_type_names().iter().map(|names| names.join(" ")).collect();
            note(0, "the node types, in order", format!("[{}]", self.node_type_names().join(", ")));
            note(1, "the edge types, in order", format!("[{}]", edge_types.join(", ")));
            task.map(|task| note(2, "the seeds' `type`", format!("`{}`", self.seed_type_name(task))));
        }
        let edge_types = self.graph.edge_types.iter().map(|edges| edges.name.clone()).collect();
        for (kind, type_names, gathered) in
            [("node", self.node_type_names(), &self.node_columns), ("edge", edge_types, &self.edge_columns)]
        {
            for (type_name, columns) in type_names.iter().zip(gathered) {
                let owner = if self.is_typed() { format!(" of `{type_name}`") } else { String::new() };
                for column in columns {
                    note(3, &format!("{kind} column `{}`{owner}", column.name), shape(column));
                }
            }
        }
        self.label.as_ref().map(|label| note(4, "the `label_column`", shape(label)));
        self.time_kind.map(|kind| note(4, "the times", kind.to_string()));
        facts
    }
}

fn excludable_types(graph: &Graph, batch: &BatchConfig, seed_type: usize) -> Vec<bool> {
    match (batch.task, batch.exclude) {
        (Task::Link, Exclude::WhereVisible) => graph.types_of_relation(seed_type),
        _ => vec![true; graph.edge_types.len()],
    }
}

fn shape(column: &Column) -> String {
    let width = column.width.map_or(String::new(), |width| format!("[{width}]"));
    let unit = column.duration_unit.map_or(String::new(), |unit| format!(" of {unit}"));
    format!("{}{width}{unit}", column.dtype)
}

fn find(key: &str, columns: &Columns, name: &str) -> Result<Column, Problem> {
    let mut column = columns.find(name).map_err(|error| format!("`{key}`: {error}"))?.clone();
    column.name = name.to_owned();
    Ok(column)
}

fn where_present(key: &str, names: &[impl AsRef<str>], types: &[(&String, &Columns)]) -> Result<Gathered, Problem> {
    let of_type = |&(_, columns): &(_, &Columns)| {
        names.iter().map(AsRef::as_ref).filter(|name| columns.has(name)).map(|name| find(key, columns, name)).collect()
    };
    types.iter().map(of_type).collect()
}

/// A list for all types needs each of its columns on some type; a type's own list needs them all on that type.
fn choose(key: &str, wanted: &PerType<Vec<String>>, types: &[(&String, &Columns)]) -> Result<Gathered, Problem> {
    if let (PerType::All(names), [_, _, ..]) = (wanted, types) {
        return match names.iter().find(|name| types.iter().all(|(_, columns)| !columns.has(name))) {
            Some(name) => Err(format!("`{key}`: no type of its graph has a column `{name}`").into()),
            None => where_present(key, names, types),
        };
    }
    let of_type = |&(type_name, columns): &(&String, _)| {
        wanted.get(type_name).into_iter().flatten().map(|name| find(key, columns, name)).collect()
    };
    types.iter().map(of_type).collect()
}
