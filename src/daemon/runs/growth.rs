//! Finds the graphs and seed tables that have grown out of those of a run's version.

use std::collections::HashMap;
use std::sync::Arc;

use crate::config::SourceConfig;
use crate::daemon::graphs::Graphs;
use crate::daemon::streams::StreamState;
use crate::daemon::version::Version;
use crate::graph::OpenSource;
use crate::mix::Mode;

pub struct Grown {
    /// One for each source, if any has grown.
    pub data: Option<Vec<OpenSource>>,
    /// For each seed table that has changed in another way, why the run keeps the rows that it has.
    pub passed_over: Vec<String>,
}

/// None unless the version follows its graphs.
pub async fn grown_graphs(store: &Arc<Graphs>, state: StreamState, version: &Version) -> Option<Grown> {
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
    let (mut data, mut has_grown, mut passed_over) = (data.to_vec(), false, Vec::new());
    for (source, open) in config.sources.iter().zip(&mut data) {
        let Some(&new) = by_key.get(&source.data_key()) else { continue };
        if new.has_grown_from(open) {
            (*open, has_grown) = (new.clone(), true);
            continue;
        }
        if new.graph.has_grown_from(open.graph.content_hash, open.graph.part_counts()) {
            (open.graph, has_grown) = (new.graph.clone(), true);
        }
        if let (Some(config), Some(ours), Some(newest)) = (&source.seed_table, &open.seed_table, &new.seed_table)
            && !ours.part_hashes.starts_with(&newest.part_hashes)
        {
            passed_over.push(format!(
                "source `{}`: a part of {} has changed, or a new one comes before an old one, so its rows would get other \
                 numbers; add parts only at the end of a seed table, with each row's split in a column",
                source.name,
                config.location()
            ));
        }
    }
    Some(Grown { data: has_grown.then_some(data), passed_over })
}
