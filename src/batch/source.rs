//! One source of a stream, with the stream's keys looked up in its graph.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::columns::{ColumnPath, Gathered, Problem, choose, find, shape, where_present};
use super::graph_sizes::seed_sizes;
use super::times::Visibility;
use crate::config::{BatchConfig, Exclude, PerType, SourceConfig, StreamConfig, Task};
use crate::graph::{
    Column, Columns, EdgeType, Graph, ListedNegatives, OpenSource, SeedSet, SeedTable, TimeKind, TimeSpan,
};
use crate::mix::{Level, SourceData};
use crate::sample::Key;

/// Gathered where present, unless the stream has `node_columns`.
const DEFAULT_NODE_COLUMNS: [&str; 2] = ["feat", "label"];
/// The defaults of `task: graph`.
const WHOLE_NODE_COLUMNS: [&str; 3] = ["feat", "label", "pos"];
const WHOLE_EDGE_COLUMNS: [&str; 2] = ["feat", "weight"];

/// Which edges between the ends of a seed edge are kept from sight.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hiding {
    Nothing,
    /// All, from the whole batch.
    Pair,
    /// Those of its own time or with none of their own, from its own subgraphs and its negatives'.
    Itself,
}

#[derive(Clone)]
pub struct Source {
    pub name: String,
    pub name_key: Key,
    pub graph: Arc<Graph>,
    /// The same for sources whose graphs have the same content.
    pub graph_id: u32,
    pub seed_table: Option<Arc<SeedTable>>,
    pub seeds: Arc<SeedSet>,
    pub data: SourceData,
    pub is_merged: bool,
    /// For each edge type, one for each hop.
    pub fanouts: Vec<Vec<i32>>,
    /// For each edge type, whether an excluded seed edge is hidden in it.
    pub is_excludable: Vec<bool>,
    pub node_columns: Gathered,
    pub edge_columns: Gathered,
    /// All that the seeds' rows have.
    pub columns_of_seeds: Columns,
    /// Those of them that are gathered. None if batches do not have the seeds' rows either.
    pub seed_columns: Option<Vec<Column>>,
    pub label: Option<Column>,
    /// Over all rows that seeds are chosen from, so that every split gives a model the same number of classes.
    pub label_range: Option<[i128; 2]>,
    /// For each seed edge.
    pub negative_count: usize,
    /// In a temporal stream.
    pub time_kind: Option<TimeKind>,
    pub visibility: Visibility,
    pub pad: Option<PadSizes>,
}

/// The stream's `pad`, with a number for each type.
#[derive(Clone)]
pub struct PadSizes {
    pub nodes: Vec<usize>,
    pub edges: Vec<usize>,
    pub graphs: Option<usize>,
}

impl Source {
    pub fn new(
        stream: &StreamConfig,
        config: &SourceConfig,
        open: &OpenSource,
        graph_id: u32,
    ) -> Result<Self, Problem> {
        let (batch, graph) = (&stream.batch, &open.graph);
        let node_count = graph.node_count();
        if node_count > u32::MAX.into() {
            return Err(
                format!("its graph has {node_count} nodes, over the limit of {} for all types", u32::MAX).into()
            );
        }
        let seeds = open.seeds(config, batch.task)?;
        let of_seeds = open.columns_of_seeds(batch.task, seeds.type_index);
        if batch.temporal && config.has_seeds {
            check_time_kind(&seeds, of_seeds, graph)?;
        } else if batch.temporal && graph.time_kind.is_none() {
            return Err("the stream is `temporal`, but its graph has no `time`, or times of several kinds".into());
        }
        let fanouts = graph.edge_types.iter().map(|edges| {
            // The last hop of `layout: induced` takes all that it finds.
            let for_each_hop = |own: &Vec<i32>| own.iter().copied().chain([-1]).take(batch.hop_count()).collect();
            batch.fanouts.get(&edges.name).map(for_each_hop).ok_or_else(|| {
                format!("`fanouts` has no list for edge type `{}`; a list of zeros leaves a type out", edges.name)
            })
        });
        let node_types: Vec<_> = graph.node_types.iter().map(|nodes| (&nodes.name, &nodes.columns)).collect();
        let edge_types: Vec<_> = graph.edge_types.iter().map(|edges| (&edges.name, &edges.columns)).collect();
        let label = batch.label_column.as_ref().filter(|_| batch.task == Task::Link);
        let label = label.map(|name| find("label_column", of_seeds, name)).transpose()?;
        let seeds_label = match batch.task {
            Task::Node | Task::Graph => of_seeds.role("label").ok().flatten(),
            Task::Link => label.as_ref(),
        };
        let time_unit = of_seeds.role("time").ok().flatten().and_then(|times| times.duration_unit);
        let listed_count = open.seed_table.as_ref().and_then(|table| Some(table.negatives.as_ref()?.width));
        let whole = graph.whole.as_ref().filter(|_| batch.task == Task::Graph);
        let sizes = whole.map(|whole| seed_sizes(whole, &seeds, batch.global_batch_nodes)).transpose()?;
        let pad = batch.pad.as_ref().map(|pad| {
            let nodes = pad_sizes("nodes", &pad.nodes, &node_types)?;
            Ok::<_, Problem>(PadSizes {
                nodes,
                edges: pad_sizes("edges", &pad.edges, &edge_types)?,
                graphs: pad.graphs,
            })
        });
        Ok(Self {
            pad: pad.transpose()?,
            label_range: seeds_label.and_then(Column::integer_range),
            name: config.name.clone(),
            name_key: Key::of_name(&config.name),
            is_merged: config.merged,
            fanouts: fanouts.collect::<Result<_, _>>()?,
            is_excludable: excludable_types(graph, batch, seeds.type_index),
            node_columns: match &batch.node_columns {
                Some(wanted) => choose("node_columns", wanted, &node_types)?,
                None if whole.is_some() => where_present("node_columns", &WHOLE_NODE_COLUMNS, &node_types)?,
                None => where_present("node_columns", &DEFAULT_NODE_COLUMNS, &node_types)?,
            },
            edge_columns: match batch.has_usual_edge_columns {
                true => where_present("edge_columns", &WHOLE_EDGE_COLUMNS, &edge_types)?,
                false => choose("edge_columns", &batch.edge_columns, &edge_types)?,
            },
            seed_columns: seed_columns(stream, config, of_seeds)?,
            columns_of_seeds: of_seeds.clone(),
            label,
            negative_count: listed_count.filter(|_| batch.negatives == 0).unwrap_or(batch.negatives as usize),
            time_kind: graph.time_kind.filter(|_| batch.temporal),
            visibility: Visibility::new(batch, graph, time_unit)?,
            data: SourceData {
                seed_count: seeds.len(),
                fingerprint: seeds.fingerprint,
                version: open.version(),
                numbering: graph.numbering(),
                lineage: open.lineage(),
                sizes: sizes.map(Arc::new),
            },
            seeds,
            seed_table: open.seed_table.clone(),
            graph: graph.clone(),
            graph_id,
        })
    }

    /// The same source for seeds of this type that a trainer gives, which have no rows.
    pub fn for_requests(&self, batch: &BatchConfig, type_index: usize) -> Self {
        let (is_link, mut source) = (batch.task == Task::Link, self.clone());
        (source.seed_columns, source.label) = (None, None);
        source.is_excludable = excludable_types(&self.graph, batch, type_index);
        // `filter` knows the source's own seed edges.
        if !is_link || type_index != self.seeds.type_index {
            source.seeds = OpenSource::from(self.graph.clone()).no_seeds(batch.task, type_index);
            source.seed_table.take_if(|_| type_index != self.seeds.type_index);
        }
        source
    }

    pub fn listed_negatives(&self) -> Option<&ListedNegatives> {
        self.seed_table.as_ref()?.negatives.as_ref()
    }

    /// For the seed edge of this row.
    pub fn hiding(&self, batch: &BatchConfig, row: u64) -> Hiding {
        let edges = &self.graph.edge_types[self.seeds.type_index];
        // A table's pair may or may not be an edge, and hiding one that is not there does no harm.
        let could_be_seen = || self.seed_table.is_some() || self.carries_messages(edges, row, self.seeds.pair(row)[0]);
        match batch.exclude {
            Exclude::All => Hiding::Pair,
            // An edge is never older than itself, so only one with no time of its own can be seen.
            Exclude::WhereVisible if batch.temporal && (batch.temporal_inclusive || self.seed_table.is_some()) => {
                Hiding::Itself
            }
            Exclude::WhereVisible if !batch.temporal && could_be_seen() => Hiding::Pair,
            Exclude::WhereVisible | Exclude::Nothing => Hiding::Nothing,
        }
    }

    /// Whether an edge is in `message_splits` and `message_time_range`.
    pub fn carries_messages(&self, edges: &EdgeType, number: u64, sender: u32) -> bool {
        let is_in_range = |(span, kind): (TimeSpan, _)| {
            let of_sender = || self.graph.node_types[edges.from].columns.role("time").ok().flatten();
            let times = edges.own_times().map(|own| (own, number)).or_else(|| Some((of_sender()?, sender.into())));
            times.is_none_or(|(times, row)| span.contains(times.time_key(row as usize, kind)))
        };
        let span = self.visibility.messages.filter(|_| edges.csc.times.is_some());
        edges.carries_messages(number) && span.zip(self.graph.time_kind).is_none_or(is_in_range)
    }

    pub fn column(&self, path: ColumnPath) -> &Column {
        let found = match path {
            ColumnPath::Node { node_type, index } => self.node_columns[node_type].get(index),
            ColumnPath::Edge { edge_type, index } => self.edge_columns[edge_type].get(index),
            ColumnPath::Seed { index } => self.seed_columns.as_ref().and_then(|columns| columns.get(index)),
            ColumnPath::Label => self.label.as_ref(),
        };
        found.expect("sources that share a frame have the same columns")
    }

    /// All that are gathered.
    pub fn all_columns(&self) -> impl Iterator<Item = (ColumnPath, &Column)> {
        let places = |types: &Gathered| {
            let of_type = |(type_index, columns): (usize, &Vec<_>)| (0..columns.len()).map(move |it| (type_index, it));
            Vec::from_iter(types.iter().enumerate().flat_map(of_type))
        };
        let of_nodes =
            places(&self.node_columns).into_iter().map(|(node_type, index)| ColumnPath::Node { node_type, index });
        let of_edges =
            places(&self.edge_columns).into_iter().map(|(edge_type, index)| ColumnPath::Edge { edge_type, index });
        let of_seeds = (0..self.seed_columns.as_ref().map_or(0, Vec::len)).map(|index| ColumnPath::Seed { index });
        let paths = of_nodes.chain(of_edges).chain(of_seeds).chain(self.label.as_ref().map(|_| ColumnPath::Label));
        paths.map(|path| (path, self.column(path)))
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
            Task::Graph => self.graph.whole.as_ref().map_or("", |whole| &whole.table.name),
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
        self.seed_columns.as_ref().map(|_| note(4, "the seeds' rows", "sent".to_owned()));
        let kind = if self.data.sizes.is_some() { "graph" } else { "seed" };
        for column in self.seed_columns.iter().flatten() {
            note(4, &format!("{kind} column `{}`", column.name), shape(column));
        }
        self.listed_negatives().map(|_| note(4, "the negatives of each seed", self.negative_count.to_string()));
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

fn check_time_kind(seeds: &SeedSet, columns: &Columns, graph: &Graph) -> Result<(), Problem> {
    let (own, of_graph) = (seeds.time_kind()?, graph.common_time_kind()?);
    if own != of_graph {
        let owner = &columns.owner;
        return Err(
            format!("{owner} have times in {own}, but their graph in {of_graph}; save them as the graph's").into()
        );
    }
    Ok(())
}

fn seed_columns(stream: &StreamConfig, source: &SourceConfig, all: &Columns) -> Result<Option<Vec<Column>>, Problem> {
    let sharers = if stream.level == Level::Sample { &stream.sources[..] } else { std::slice::from_ref(source) };
    let is_graph = stream.batch.task == Task::Graph;
    let (key, named) = if is_graph {
        ("graph_columns", &stream.batch.graph_columns)
    } else {
        ("seed_columns", &stream.batch.seed_columns)
    };
    let names = match named {
        Some(names) => names.iter().map(String::as_str).collect(),
        None if !is_graph && sharers.iter().all(|source| source.seed_table.is_none()) => return Ok(None),
        None => Vec::from_iter((all.has("label") && !all.denies("label")).then_some("label")),
    };
    names.into_iter().map(|name| find(key, all, name)).collect::<Result<_, _>>().map(Some)
}

fn pad_sizes(key: &str, sizes: &PerType<usize>, types: &[(&String, &Columns)]) -> Result<Vec<usize>, Problem> {
    let size = |(name, _): &(&String, _)| {
        let missing = || format!("`pad.{key}` has no number for the type `{name}`; add it, or give one number for all");
        Ok(*sizes.get(name).ok_or_else(missing)?)
    };
    types.iter().map(size).collect()
}
