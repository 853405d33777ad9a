//! Within a run, a source's name means one numbering and one shape of columns.

use std::collections::HashMap;
use std::sync::Arc;

use crate::config::SourceConfig;
use crate::daemon::version::{Outline, SavedGraph, Version};
use crate::run::{Run, RunVersion, VersionOutline};

/// What a run has had under its sources' names, removed ones included.
pub struct KnownNames {
    /// The latest first.
    outlines: Vec<Arc<Outline>>,
    /// Its checkpoint also knows of sources from before a resume, and from versions that it has forgotten.
    numberings: HashMap<String, u64>,
}

impl KnownNames {
    pub fn of(run: &Run<Arc<Version>>) -> Self {
        let outlines: Vec<_> = run.timeline().versions().rev().map(|(_, version)| version.outline.clone()).collect();
        let in_checkpoint = run.meter.latest.iter().flat_map(|latest| latest.state_after.numberings());
        let sources = outlines.iter().rev().flat_map(|outline| &outline.mixer().sources);
        let in_versions = sources.map(|source| (source.name.as_str(), source.data.numbering));
        let by_name: HashMap<_, _> = in_checkpoint.chain(in_versions).collect();
        let numberings = by_name.into_iter().map(|(name, numbering)| (name.to_owned(), numbering)).collect();
        Self { outlines, numberings }
    }

    /// Whether the run has had a version with this digest.
    pub fn has_version(&self, digest: u64) -> bool {
        self.outlines.iter().any(|outline| outline.digest() == digest)
    }

    /// For each source, the graph that the run last had under its name and path.
    pub fn earlier_graphs(&self, sources: &[SourceConfig]) -> Vec<Option<&SavedGraph>> {
        let by_place: HashMap<_, _> =
            self.oldest_first().map(|(source, graph)| ((&source.name, &source.location), graph)).collect();
        sources.iter().map(|source| by_place.get(&(&source.name, &source.location)).copied()).collect()
    }

    /// In words, the first source of `version` that would change what its name means.
    pub fn conflict(&self, version: &Arc<Version>) -> Option<String> {
        let shapes: HashMap<_, _> = self.oldest_first().map(|(source, graph)| (&source.name, &graph.shape)).collect();
        let outline = version.outline();
        outline.mixer().sources.iter().zip(&outline.saved.graphs).find_map(|(source, graph)| {
            let name = &source.name;
            let change = if self.numberings.get(name).is_some_and(|known| *known != source.data.numbering) {
                "has other ids than it has had in this run, so its node numbers would mean other nodes".to_owned()
            } else {
                let (old, new) = (*shapes.get(name)?, &graph.shape);
                let subject = old.keys().chain(new.keys()).find(|subject| old.get(*subject) != new.get(*subject))?;
                let [old, new] = [old, new].map(|shape| shape.get(subject).map_or("missing", String::as_str));
                format!("would change {subject} from {old} to {new}")
            };
            Some(format!("source `{name}` {change}; give the new data a new name"))
        })
    }

    fn oldest_first(&self) -> impl Iterator<Item = (&SourceConfig, &SavedGraph)> {
        self.outlines.iter().rev().flat_map(|outline| outline.config.sources.iter().zip(&outline.saved.graphs))
    }
}
