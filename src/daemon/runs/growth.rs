//! Finds the graphs and seed tables that have grown out of those of a run's version.

use std::collections::HashMap;
use std::sync::Arc;

use crate::config::SourceConfig;
use crate::daemon::graphs::Graphs;
use crate::daemon::streams::StreamState;
use crate::daemon::version::Version;
use crate::graph::OpenSource;
use crate::mix::Mode;

/// One for each source. None unless the version follows its graphs, and one of them has grown.
pub async fn grown_graphs(store: &Arc<Graphs>, state: StreamState, version: &Version) -> Option<Vec<OpenSource>> {
    let (config, data) = (version.recipe.config(), version.recipe.data());
    if !config.follow || config.mode != Mode::Train {
        return None;
    }
    // A stream that is in force has looked at the tables already, and has told the log of any fault.
    let good = state.good.filter(|_| state.error.is_none() && !state.deleted);
    let mut growing = config.clone();
    growing.sources.retain(|source| version.graph_at(&source.location).is_some_and(|graph| graph.lineage.is_some()));
    let newest = store.for_sources(&growing, good.as_deref().as_slice()).await.ok()?;

    let by_key: HashMap<_, _> = growing.sources.iter().map(SourceConfig::data_key).zip(&newest).collect();
    let (mut data, mut has_grown) = (data.to_vec(), false);
    for (source, open) in config.sources.iter().zip(&mut data) {
        let Some(&new) = by_key.get(&source.data_key()) else { continue };
        if new.has_grown_from(open) {
            (*open, has_grown) = (new.clone(), true);
        } else if new.graph.has_grown_from(open.graph.content_hash, open.graph.part_counts()) {
            // Its seed table has been written again, which a run does not follow.
            (open.graph, has_grown) = (new.graph.clone(), true);
        }
    }
    has_grown.then_some(data)
}
