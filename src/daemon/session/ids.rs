//! Finds the node type whose original ids a client asks for.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::channel::{ErrorKind, Refusal};
use crate::daemon::runs::{Binder, LiveRun};
use crate::daemon::version::{Outline, Version};
use crate::graph::{Graph, NodeType};
use crate::mix::MAX_STEPS;
use crate::text::{listed, quoted};

/// Any version that has the source will do, since a name has one numbering in a run. It may have been removed since.
pub async fn find_graph(binder: &Binder, run: &LiveRun, source: &str) -> Result<Arc<Graph>, Refusal> {
    let (version, index) = find_source(binder, run, source, MAX_STEPS).await?;
    Ok(version.recipe.data()[index].graph.clone())
}

/// The last version up to `step` that has the source, or else a later one, and the source's index in it.
pub async fn find_source(
    binder: &Binder,
    run: &LiveRun,
    source: &str,
    step: u64,
) -> Result<(Arc<Version>, usize), Refusal> {
    let mut versions: Vec<_> = run.machine().timeline().versions().map(|(at, it)| (at, it.outline.clone())).collect();
    versions.sort_by_key(|(at, _)| *at <= step);
    let outlines: Vec<_> = versions.into_iter().map(|(_, outline)| outline).collect();
    let index_in = |outline: &Outline| outline.config.sources.iter().position(|known| known.name == source);
    let Some((outline, index)) = outlines.iter().rev().find_map(|outline| Some((outline, index_in(outline)?))) else {
        let sources = outlines.iter().flat_map(|outline| &outline.config.sources);
        let names = listed(BTreeSet::from_iter(sources.map(|known| &known.name)));
        return Err(ErrorKind::Stream.because(format!("there is no source {}; the stream has {names}", quoted(source))));
    };
    Ok((binder.open(run, outline).await?, index))
}

pub fn find_node_type<'a>(graph: &'a Graph, source: &str, name: Option<&str>) -> Result<&'a NodeType, Refusal> {
    let found = match (name, graph.node_types.as_slice()) {
        (None, [only]) => Some(only),
        (name, all) => {
            let mut tables = all.iter().chain(graph.whole.as_ref().map(|whole| &whole.table));
            tables.find(|table| Some(table.name.as_str()) == name)
        }
    };
    found.ok_or_else(|| {
        let names: Vec<_> = graph.node_types.iter().map(|node_type| &node_type.name).collect();
        ErrorKind::Stream.because(format!("name one of the node types of source `{source}`: {names:?}"))
    })
}
