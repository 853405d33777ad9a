//! Finds the node type whose original ids a client asks for.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::channel::{ErrorKind, Refusal};
use crate::daemon::runs::{Binder, LiveRun};
use crate::daemon::version::Outline;
use crate::graph::{Graph, NodeType};
use crate::text::{listed, quoted};

/// Any version that has the source will do, since a name has one numbering in a run. It may have been removed since.
pub async fn find_graph(binder: &Binder, run: &LiveRun, source: &str) -> Result<Arc<Graph>, Refusal> {
    let outlines: Vec<_> = run.machine().timeline().versions().map(|(_, version)| version.outline.clone()).collect();
    let index_in = |outline: &Outline| outline.config.sources.iter().position(|known| known.name == source);
    let Some((outline, index)) = outlines.iter().rev().find_map(|outline| Some((outline, index_in(outline)?))) else {
        let sources = outlines.iter().flat_map(|outline| &outline.config.sources);
        let names = listed(BTreeSet::from_iter(sources.map(|known| &known.name)));
        return Err(ErrorKind::Stream.because(format!("there is no source {}; the stream has {names}", quoted(source))));
    };
    Ok(binder.open(run, outline).await?.recipe.graphs()[index].clone())
}

pub fn find_node_type<'a>(graph: &'a Graph, source: &str, name: Option<&str>) -> Result<&'a NodeType, Refusal> {
    let found = match (name, graph.node_types.as_slice()) {
        (None, [only]) => Some(only),
        (name, all) => all.iter().find(|node_type| Some(node_type.name.as_str()) == name),
    };
    found.ok_or_else(|| {
        let names: Vec<_> = graph.node_types.iter().map(|node_type| &node_type.name).collect();
        ErrorKind::Stream.because(format!("name one of the node types of source `{source}`: {names:?}"))
    })
}
