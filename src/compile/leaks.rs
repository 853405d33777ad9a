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
        let link = if options.temporal { &table.split_event } else { &table.split_link };
        if let Some(problem) = describe_split_link(&edges.columns.owner, table, link.as_ref()) {
            return Err(CompileError::message(problem));
        }
        for mirror in &table.mirrors {
            let Some(original) = catalog.edges.get(mirror.original) else { continue };
            if let Some((fault, own_key)) = fault_of(table, original, mirror, options) {
                let (name, original) = (quoted(&table.name), quoted(&original.name));
                let problem = format!(
                    "the {name} edges are the {original} edges backwards, but {fault}. In graph.yaml, remove their \
                     entry and name them as the `reverse` of {original}; or, if they are a relation of their own, \
                     give them {own_key}"
                );
                return Err(CompileError::data(&graph.location, problem));
            }
        }
    }
    Ok(())
}

/// What would go wrong in a stream with these options, and the key that says that it is meant.
fn fault_of(
    table: &EdgeCatalog,
    original: &EdgeCatalog,
    mirror: &Mirror,
    options: &GraphOptions,
) -> Option<(String, &'static str)> {
    let (ours, theirs) = (&table.columns, &original.columns);
    let carries_messages = |name: &String| options.message_splits.iter().any(|split| split.eq_ignore_ascii_case(name));
    let held_out = mirror.unmarked_splits.iter().filter(|split| !split.as_ref().is_some_and(carries_messages));
    let held_out: Vec<_> = held_out.map(|split| split.as_deref().unwrap_or("null")).collect();
    if ours.splits.is_none() && !ours.denies("split") && !held_out.is_empty() {
        let fault = format!("have no `split`, so edges of the splits {} would carry messages", listed(held_out));
        return Some((fault, "`split: false`"));
    }
    if ours.splits.is_some() && !mirror.unmarked_splits.is_empty() && !table.directed && !original.directed {
        let fault = "an edge and its mirror lie in different splits, so held-out edges would carry messages";
        return Some((fault.to_owned(), "`directed: true`"));
    }
    let lacks_times = theirs.times().is_some() && ours.times().is_none() && !ours.denies("time");
    (options.by_time && lacks_times)
        .then(|| ("have no `time`, so they would be sampled whatever their time".to_owned(), "`time: false`"))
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

/// The other tables that hold the same relation as the one at `index`, backwards.
pub fn mirror_tables(catalog: &Catalog, index: usize) -> Vec<usize> {
    let mirrors =
        |table: usize, original| catalog.edges[table].mirrors.iter().any(|mirror| mirror.original == original);
    let is_set_apart = |table: usize, other: usize| {
        let (table, other) = (&catalog.edges[table], &catalog.edges[other].columns);
        table.directed
            || table.columns.denies("split") && other.splits.is_some()
            || table.columns.denies("time") && other.times().is_some()
    };
    let is_mirror = |&other: &usize| {
        (mirrors(index, other) || mirrors(other, index)) && !is_set_apart(index, other) && !is_set_apart(other, index)
    };
    (0..catalog.edges.len()).filter(is_mirror).collect()
}
