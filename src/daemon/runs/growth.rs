//! Finds the graphs that have grown out of those of a run's version.

use std::collections::HashMap;
use std::sync::Arc;

use crate::daemon::graphs::Graphs;
use crate::daemon::streams::StreamState;
use crate::daemon::version::Version;
use crate::graph::Graph;
use crate::mix::Mode;

/// One for each source. None unless the version follows its graphs, and one of them has grown.
pub async fn grown_graphs(store: &Arc<Graphs>, state: StreamState, version: &Version) -> Option<Vec<Arc<Graph>>> {
    let (config, graphs) = (version.recipe.config(), version.recipe.graphs());
    if !config.follow || config.mode != Mode::Train {
        return None;
    }
    // A stream that is in force has looked at the tables already, and has told the log of any fault.
    let good = state.good.filter(|_| state.error.is_none() && !state.deleted);
    let mut growing = config.clone();
    growing.sources.retain(|source| version.graph_at(&source.location).is_some_and(|graph| graph.lineage.is_some()));
    let newest = store.for_sources(&growing, good.as_deref().as_slice()).await.ok()?;

    let by_path: HashMap<_, _> = growing.sources.iter().map(|source| &source.location).zip(&newest).collect();
    let (mut graphs, mut has_grown) = (graphs.to_vec(), false);
    for (source, graph) in config.sources.iter().zip(&mut graphs) {
        let is_grown = |new: &&&Arc<Graph>| new.has_grown_from(graph.content_hash, graph.part_counts());
        if let Some(&grown) = by_path.get(&source.location).filter(is_grown) {
            (*graph, has_grown) = (grown.clone(), true);
        }
    }
    has_grown.then_some(graphs)
}
