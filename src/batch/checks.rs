//! Refuses streams that would give batches, but not those that were meant. Each message names the key that settles it.

use std::collections::{BTreeSet, HashMap};

use super::link_checks;
use super::source::Source;
use crate::config::{BatchConfig, SourceConfig, StreamConfig, Task};
use crate::graph::{Columns, Graph, NodeType, is_every_split};
use crate::mix::Mode;
use crate::text::listed;

/// `sources` has one for each of the stream's.
pub fn check(stream: &StreamConfig, sources: &[Source]) -> Result<(), String> {
    for (index, (config, source)) in stream.sources.iter().zip(sources).enumerate() {
        let check_source = || {
            check_seeds(stream, index, source)?;
            check_splits_of_graphs(stream.batch.task, config, source)?;
            check_times(&stream.batch, config, source)?;
            check_messages(&stream.batch, source)?;
            match stream.batch.task {
                Task::Node => check_neighbours(source),
                Task::Graph => Ok(()),
                Task::Link => link_checks::check(&stream.batch, source),
            }
        };
        check_source().map_err(|problem| format!("source `{}` {problem}", source.name))?;
    }
    if stream.follow && sources.iter().all(|source| source.graph.lineage.is_none()) {
        return Err("`follow` is true, but no graph has `append: true` in its graph.yaml, so none can grow".to_owned());
    }
    check_feature_order(sources)?;
    check_all_are_split(stream, sources)?;
    check_message_splits_exist(&stream.batch, sources)
}

fn check_seeds(stream: &StreamConfig, index: usize, source: &Source) -> Result<(), String> {
    let (splits, why_empty) = (source.columns_of_seeds.split_names(), source.seeds.why_empty());
    let has_weight = stream.mode == Mode::Train && stream.schedule.gives_weight_to(index);
    match (stream.mode, splits) {
        _ if !(stream.sources[index].has_seeds || has_weight && stream.has_seeds()) => Ok(()),
        (Mode::Eval, Some(splits)) if stream.sources[index].split.is_none() => Err(format!(
            "has the splits {}, and `mode: eval` does not say which to evaluate on; set `split` in the file or the \
             loader",
            listed(splits)
        )),
        _ if !source.seeds.is_empty() => Ok(()),
        (Mode::Eval, _) => Err(format!("has no seeds to evaluate on: {why_empty}. Mend that, or leave the source out")),
        _ if has_weight => Err(format!("has weight but no seeds: {why_empty}")),
        _ => Ok(()),
    }
}

/// In a folder of many graphs, seeds without splits must not pass over those of their graphs, or of their nodes.
fn check_splits_of_graphs(task: Task, config: &SourceConfig, source: &Source) -> Result<(), String> {
    let takes_own_rows = config.has_seeds && config.seed_table.is_none() && config.split.is_none();
    let is_unsplit = takes_own_rows && source.columns_of_seeds.splits.is_none();
    let Some(whole) = source.graph.whole.as_ref().filter(|_| is_unsplit) else { return Ok(()) };
    let are_nodes_split = source.graph.node_types.iter().any(|nodes| nodes.columns.splits.is_some());
    match task {
        Task::Graph if are_nodes_split => Err("has splits of its nodes but none of its graphs, so held-out nodes would \
             be trained on; give the graphs a `split`, or write `split: all` and weigh the loss by a mask in `node_columns`"
            .to_owned()),
        Task::Node | Task::Link if whole.table.columns.splits.is_some() => Err(format!(
            "has splits of its graphs, but the seeds of `task: {task}` have none, so held-out graphs would be trained on; \
             write `task: graph`, give the seeds a `split` column, or write `split: all`"
        )),
        _ => Ok(()),
    }
}

fn check_times(batch: &BatchConfig, config: &SourceConfig, source: &Source) -> Result<(), String> {
    let Graph { node_types, edge_types, .. } = &*source.graph;
    let has_times =
        |columns: &Columns| columns.has("time") && !columns.denies("time") || !columns.date_columns.is_empty();
    let mut in_graph =
        node_types.iter().map(|nodes| &nodes.columns).chain(edge_types.iter().map(|edges| &edges.columns));
    let found = match () {
        () if batch.is_temporal_written || batch.message_time_range.is_some() || !in_graph.any(has_times) => {
            return Ok(());
        }
        () if batch.task == Task::Graph => return Ok(()),
        () if config.time_range.is_some() => "has a `time_range`, which only chooses seeds",
        () if source.seed_table.is_some() && has_times(&source.columns_of_seeds) => {
            "has `seeds` with times, and its graph has times too"
        }
        () => return Ok(()),
    };
    Err(format!(
        "{found}; write `temporal: true` to sample nothing later than each seed, a `message_time_range` to sample only \
         the edges in it, or `temporal: false` to sample edges of any time"
    ))
}

fn check_messages(batch: &BatchConfig, source: &Source) -> Result<(), String> {
    let times = || source.graph.edge_types.iter().filter_map(|edges| edges.csc.times()).flatten();
    if source.visibility.messages.is_some_and(|span| times().next().is_some() && !times().any(|&it| span.contains(it)))
    {
        return Err("has no edge whose time is in `message_time_range`; mend or remove it".to_owned());
    }
    for edges in &source.graph.edge_types {
        let mut fanouts = batch.fanouts.get(&edges.name).into_iter().flatten();
        if edges.count > 0 && edges.csc.senders().is_empty() && fanouts.any(|&fanout| fanout != 0) {
            return Err(format!(
                "has the edge type `{}`, of which no edge would carry messages: `message_splits` has {}, but the edges \
                 have {}. Mend `message_splits`, or give the type `fanouts` of 0",
                edges.name,
                listed(&batch.message_splits),
                listed(edges.columns.split_names().unwrap_or_default())
            ));
        }
    }
    Ok(())
}

/// Edges that all lead away from the seeds are the mark of a graph that lacks its reverse edges.
fn check_neighbours(source: &Source) -> Result<(), String> {
    let Source { graph, seeds, fanouts, .. } = source;
    let is_sampled = fanouts.iter().any(|fanouts| fanouts.first().is_some_and(|&fanout| fanout != 0));
    let incoming: Vec<_> = graph.edge_types.iter().filter(|edges| edges.to == seeds.type_index).collect();
    let has_neighbour = |row: usize| incoming.iter().any(|edges| edges.csc.in_degree(seeds.node(row as u64)) > 0);
    if !is_sampled || seeds.is_empty() || graph.edge_count() == 0 || seeds.rows().any(has_neighbour) {
        return Ok(());
    }
    Err("has no seed that can have a neighbour: messages flow from `src` to `dst`, and no edge that carries them ends at \
         a seed. In graph.yaml, give the edges a `reverse`, or `undirected: true` within one node type; or write \
         `fanouts: [0]` for seeds alone"
        .to_owned())
}

/// In a temporal stream, says so if the nodes of a type have no times but look like parts of nodes that have.
pub fn doubt_timeless_parts(batch: &BatchConfig, source: &Source) -> Option<String> {
    let types = &source.graph.node_types;
    let is_part = |part: &NodeType, whole: &NodeType, edge_count: u64| {
        let is_timeless = !part.columns.has("time") && !part.columns.denies("time");
        is_timeless && whole.columns.has("time") && edge_count == u64::from(part.count) && part.count > whole.count
    };
    let mut links = source.graph.edge_types.iter().filter(|_| batch.temporal_nodes).flat_map(|edges| {
        [[edges.from, edges.to], [edges.to, edges.from]].map(|[part, whole]| (&types[part], &types[whole], edges.count))
    });
    let (part, whole, _) = links.find(|&(part, whole, edge_count)| is_part(part, whole, edge_count))?;
    Some(format!(
        "source `{}`: each `{}` seems to belong to one `{}`, but has no `time` of its own, so seeds of any time see it; \
         give those nodes a `time`, or `time: false` in graph.yaml",
        source.name, part.name, whole.name
    ))
}

/// A glob joins columns in their file's order, which may differ between files.
pub fn check_feature_order<'a>(sources: impl IntoIterator<Item = &'a Source>) -> Result<(), String> {
    let mut orders = HashMap::new();
    for source in sources {
        let of_nodes = source.graph.node_types.iter().map(|nodes| ("node", &nodes.name)).zip(&source.node_columns);
        let of_edges = source.graph.edge_types.iter().map(|edges| ("edge", &edges.name)).zip(&source.edge_columns);
        for ((kind, type_name), columns) in of_nodes.chain(of_edges) {
            for names in columns.iter().map(|column| &column.feature_names).filter(|names| !names.is_empty()) {
                let key = (kind, source.is_typed().then_some(type_name), BTreeSet::from_iter(names.iter()));
                let (first, first_names) = *orders.entry(key).or_insert((source, names));
                if let Some(position) = first_names.iter().zip(names.iter()).position(|(one, other)| one != other) {
                    return Err(format!(
                        "sources `{}` and `{}` join the same {kind} columns in different orders: feature {position} is {} \
                         in one and {} in the other. List them in one order under `feat` in each graph.yaml",
                        first.name,
                        source.name,
                        listed([&first_names[position]]),
                        listed([&names[position]])
                    ));
                }
            }
        }
    }
    Ok(())
}

/// Beside graphs that hold rows out, one without splits has most likely lost them.
fn check_all_are_split(stream: &StreamConfig, sources: &[Source]) -> Result<(), String> {
    let takes_every_row = |config: &SourceConfig| config.split.as_deref().is_some_and(is_every_split);
    let choosers =
        stream.sources.iter().zip(sources).filter(|(config, _)| config.has_seeds && !takes_every_row(config));
    let (split, unsplit): (Vec<_>, Vec<_>) =
        choosers.partition(|(_, source)| source.columns_of_seeds.split_names().is_some());
    match (split.first(), unsplit.first()) {
        (Some((split, _)), Some((unsplit, _))) => Err(format!(
            "source `{}` has splits but source `{}` has none, so all its rows would be seeds; give its graph a `split` \
             column, or give that source `split: all`",
            split.name, unsplit.name
        )),
        _ => Ok(()),
    }
}

fn table_splits(source: &Source) -> impl Iterator<Item = &str> {
    source.seed_table.iter().filter_map(|table| table.columns.split_names()).flatten().map(String::as_str)
}

/// The default is exempt, since it also serves graphs whose edges have no splits.
fn check_message_splits_exist(batch: &BatchConfig, sources: &[Source]) -> Result<(), String> {
    let known: BTreeSet<_> =
        sources.iter().flat_map(|source| source.graph.edge_splits().chain(table_splits(source))).collect();
    let unknown = batch.message_splits.iter().find(|name| !known.contains(name.to_ascii_lowercase().as_str()));
    match unknown.filter(|_| batch.message_splits != BatchConfig::default().message_splits) {
        Some(name) => Err(format!(
            "`message_splits` has {}, which no edge is in; mend or remove it. The edges' splits are: {}",
            listed([name]),
            listed(known)
        )),
        None => Ok(()),
    }
}
