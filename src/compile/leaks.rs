//! Refuses a stream to which its graph would show held-out or future edges, from what the compile has found.

use super::CompileError;
use super::catalog::{Catalog, EdgeCatalog, Mirror, SplitLink};
use crate::graph::{Graph, GraphOptions};
use crate::text::{listed, quoted};

pub fn check(graph: &Graph, catalog: &Catalog, options: &GraphOptions) -> Result<(), CompileError> {
    // Only `compile` and `inspect` name no splits, and they take any graph.
    if options.message_splits.is_empty() {
        return Ok(());
    }
    let written_types = graph.edge_types.iter().filter(|edges| edges.reverse_of.is_none());
    for (edges, table) in written_types.zip(&catalog.edges) {
        edges.columns.splits()?;
        let link = if options.temporal { &table.split_event } else { &table.split_link };
        if let Some(problem) = describe_split_link(&edges.columns.owner, table, link.as_ref()) {
            return Err(CompileError::message(problem));
        }
    }
    for table in &catalog.edges {
        for mirror in &table.mirrors {
            let Some(original) = catalog.edges.get(mirror.original) else { continue };
            let problem = what_it_lacks(table, original, mirror, options)
                .or_else(|| how_they_disagree(table, original, mirror, options));
            if let Some(problem) = problem {
                return Err(CompileError::data(&graph.location, problem));
            }
        }
    }
    Ok(())
}

fn what_it_lacks(
    table: &EdgeCatalog,
    original: &EdgeCatalog,
    mirror: &Mirror,
    options: &GraphOptions,
) -> Option<String> {
    let (ours, theirs) = (&table.columns, &original.columns);
    let carries_messages = |name: &String| options.message_splits.iter().any(|split| split.eq_ignore_ascii_case(name));
    let held_out = mirror.unmarked_splits.iter().filter(|split| !split.as_ref().is_some_and(carries_messages));
    let held_out: Vec<_> = held_out.map(|split| split.as_deref().unwrap_or("null")).collect();
    let (role, effect) = if ours.splits.is_none() && !ours.denies("split") && !held_out.is_empty() {
        ("split", format!("edges of the splits {} would carry messages", listed(held_out)))
    } else if options.by_time && theirs.times().is_some() && ours.times().is_none() && !ours.denies("time") {
        ("time", "they would be sampled whatever their time".to_owned())
    } else {
        return None;
    };
    let (name, original) = (quoted(&table.name), quoted(&original.name));
    Some(format!(
        "the {name} edges are the {original} edges backwards, but have no `{role}`, so {effect}. In graph.yaml, remove \
         their entry and name them as the `reverse` of {original}; or, if they are a relation of their own, give them \
         `{role}: false`"
    ))
}

fn how_they_disagree(
    table: &EdgeCatalog,
    original: &EdgeCatalog,
    mirror: &Mirror,
    options: &GraphOptions,
) -> Option<String> {
    let role = match () {
        () if table.directed || original.directed => return None,
        () if has_other_splits(table, mirror) => "split",
        () if options.hides_by_time && mirror.has_other_times => "time",
        () => return None,
    };
    Some(format!(
        "the {} and {} edges are each other backwards, but an edge and its mirror differ in their `{role}`, so one \
         would show what the other hides. In graph.yaml, keep the type whose `{role}` is right, and name the other as \
         its `reverse` in place of its entry; or, if they are two relations, give one `directed: true`",
        quoted(&table.name),
        quoted(&original.name)
    ))
}

fn has_other_splits(table: &EdgeCatalog, mirror: &Mirror) -> bool {
    table.columns.splits.is_some() && !mirror.unmarked_splits.is_empty()
}

/// The message about a link that lies in two splits. `owner` starts it.
pub fn describe_split_link(owner: &str, table: &EdgeCatalog, link: Option<&SplitLink>) -> Option<String> {
    let [(first, first_split), (second, second_split)] = link?;
    let (cause, remedy) = match table.undirected {
        true => ("are `undirected`", "List each link once, in one split"),
        false => ("nearly all have a row each way", "List each link once, and set `undirected: true` in graph.yaml"),
    };
    Some(format!(
        "{owner} {cause}, but those numbered {first} and {second} join the same two nodes and lie in the splits {} and \
         {}, so a held-out link would be trained on. {remedy}; or, if each row is a fact of its own, give the edges \
         `directed: true` instead",
        quoted(first_split),
        quoted(second_split)
    ))
}

/// The other tables that hold the same relation as this one, backwards.
pub fn mirror_tables(catalog: &Catalog, table: &EdgeCatalog) -> Vec<usize> {
    let denies_what_it_has = |one: &EdgeCatalog, other: &EdgeCatalog| {
        one.columns.denies("split") && other.columns.splits.is_some()
            || one.columns.denies("time") && other.columns.times().is_some()
    };
    let is_set_apart = |mirror: &Mirror, other: &EdgeCatalog| {
        // A table may also be `directed` for the sake of its own rows, which says nothing of its reverse.
        let disagrees = has_other_splits(table, mirror) || mirror.has_other_times;
        other.directed
            || table.directed && disagrees
            || denies_what_it_has(table, other)
            || denies_what_it_has(other, table)
    };
    let is_same_relation = |mirror: &&Mirror| {
        catalog.edges.get(mirror.original).is_some_and(|other| mirror.is_named || !is_set_apart(mirror, other))
    };
    table.mirrors.iter().filter(is_same_relation).map(|mirror| mirror.original).collect()
}
