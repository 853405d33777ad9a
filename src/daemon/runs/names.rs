//! Within a run, a source's name means one numbering and one shape of columns.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::config::SourceConfig;
use crate::daemon::version::{Outline, SavedGraph, WantedSeeds};
use crate::mix::{Checkpoint, SourceData};
use crate::run::VersionOutline;

/// Far more than a run's checkpoint remembers.
const MAX_NAMES: usize = 16_384;

/// What a run has had under its sources' names. Its timeline forgets versions that it has gone back past; this does not.
#[derive(Default)]
pub struct KnownNames {
    meanings: HashMap<String, Meaning>,
    /// Counts the calls that note names, so that the longest unused can go.
    round: u64,
    last_digest: Option<u64>,
}

struct Meaning {
    numbering: u64,
    /// Of a graph with `append`, whose `numbering` speaks only for its first parts.
    grown: Option<SourceData>,
    /// None if only a checkpoint has told of it.
    shape: Option<BTreeMap<String, String>>,
    round: u64,
}

impl KnownNames {
    pub fn note_version(&mut self, outline: &Arc<Outline>) {
        if self.last_digest.replace(outline.digest()) != Some(outline.digest()) {
            let round = self.begin_round();
            for (source, graph) in outline.mixer().sources.iter().zip(&outline.saved.graphs) {
                let grown = graph.data_of_graph().filter(|data| data.lineage.is_some()).cloned();
                let meaning =
                    Meaning { numbering: source.data.numbering, grown, shape: Some(graph.shape.clone()), round };
                self.meanings.insert(source.name.clone(), meaning);
            }
        }
    }

    /// It knows of sources that were removed before a resume.
    pub fn note_checkpoint(&mut self, state: &Checkpoint) {
        let round = self.begin_round();
        for (name, numbering) in state.numberings() {
            self.meanings
                .entry(name.to_owned())
                .or_insert(Meaning { numbering, grown: None, shape: None, round })
                .round = round;
        }
    }

    /// In words, the first source of a version that would change what its name means.
    pub fn conflict(&self, outline: &Arc<Outline>) -> Option<String> {
        outline.mixer().sources.iter().zip(&outline.saved.graphs).find_map(|(source, graph)| {
            let known = self.meanings.get(&source.name)?;
            let new = graph.data_of_graph()?;
            let is_unrelated = |old: &SourceData| {
                !new.contains(old.version, old.part_counts()) && !old.contains(new.version, new.part_counts())
            };
            let change = if known.numbering != source.data.numbering || known.grown.as_ref().is_some_and(is_unrelated) {
                "has other ids than it has had in this run, so its node numbers would mean other nodes".to_owned()
            } else {
                let (old, new) = (known.shape.as_ref()?, &graph.shape);
                let subject = old.keys().chain(new.keys()).find(|subject| old.get(*subject) != new.get(*subject))?;
                let [old, new] = [old, new].map(|shape| shape.get(subject).map_or("missing", String::as_str));
                format!("would change {subject} from {old} to {new}")
            };
            Some(format!("source `{}` {change}; give the new data a new name", source.name))
        })
    }

    fn begin_round(&mut self) -> u64 {
        if self.meanings.len() > MAX_NAMES {
            let mut rounds: Vec<_> = self.meanings.values().map(|meaning| meaning.round).collect();
            let median = *rounds.select_nth_unstable(MAX_NAMES / 2).1;
            self.meanings.retain(|_, meaning| meaning.round >= median);
        }
        self.round += 1;
        self.round
    }
}

/// For each source, the graph that it had last under its name and path. `outlines` has the oldest first.
pub fn earlier_graphs<'a>(outlines: &'a [Arc<Outline>], sources: &[SourceConfig]) -> Vec<Option<&'a SavedGraph>> {
    let earlier = outlines.iter().flat_map(|outline| outline.config.sources.iter().zip(&outline.saved.graphs));
    let by_place: HashMap<_, _> = earlier.map(|(source, graph)| ((&source.name, &source.location), graph)).collect();
    sources.iter().map(|source| by_place.get(&(&source.name, &source.location)).copied()).collect()
}

/// Likewise for its seed table.
pub fn earlier_seeds<'a>(outlines: &'a [Arc<Outline>], source: &SourceConfig) -> Option<&'a WantedSeeds> {
    source.seed_table.as_ref()?;
    let mut earlier =
        outlines.iter().rev().flat_map(|outline| outline.config.sources.iter().zip(&outline.saved.graphs));
    let (_, graph) = earlier.find(|(known, _)| known.name == source.name && known.has_data_of(source))?;
    graph.seed_table.as_ref().map(|seeds| &seeds.wanted)
}
