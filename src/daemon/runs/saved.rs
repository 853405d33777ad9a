//! A live run in the state folder.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::daemon::state::{FileTurn, FoundRecord};
use crate::daemon::version::{SavedVersion, Version};
use crate::run::{Record, RunKey, RunVersion, Shape, Timeline};

/// In its file, each version is an id.
#[derive(Clone, Deserialize, Serialize)]
pub struct SavedRun<V = Arc<SavedVersion>> {
    /// Of its history.
    pub id: Option<String>,
    pub key: RunKey,
    pub shape: Shape,
    pub timeline: Timeline<V>,
    pub offered: Option<V>,
    #[serde(default)]
    pub is_rebuilt: bool,
}

impl<V> SavedRun<V> {
    fn with_versions<'a, W>(&'a self, mut convert: impl FnMut(&'a V) -> io::Result<W>) -> io::Result<SavedRun<W>> {
        let versions = self.timeline.versions().map(|(step, version)| Ok((step, convert(version)?)));
        Ok(SavedRun {
            timeline: self.timeline.with_versions(versions.collect::<io::Result<Vec<_>>>()?),
            offered: self.offered.as_ref().map(convert).transpose()?,
            id: self.id.clone(),
            key: self.key.clone(),
            shape: self.shape.clone(),
            is_rebuilt: self.is_rebuilt,
        })
    }
}

impl SavedRun {
    pub fn of(id: String, key: RunKey, shape: Shape, record: &Record<Arc<Version>>) -> Self {
        let versions = record.timeline.versions().map(|(step, version)| (step, version.outline.saved.clone()));
        let offered = record.offered.as_ref().map(|offered| offered.outline().saved.clone());
        Self {
            id: Some(id),
            key,
            shape,
            timeline: record.timeline.with_versions(versions),
            offered,
            is_rebuilt: record.is_rebuilt,
        }
    }

    /// For a run whose versions have not been restored yet.
    pub fn with_ranks_of(&self, record: &Record<Arc<Version>>) -> Self {
        let versions = self.timeline.versions().map(|(step, version)| (step, version.clone()));
        Self { timeline: record.timeline.with_versions(versions), is_rebuilt: record.is_rebuilt, ..self.clone() }
    }

    pub fn cache_keys(&self) -> Vec<String> {
        let versions = self.timeline.versions().map(|(_, version)| version).chain(&self.offered);
        let keys: BTreeSet<_> = versions
            .flat_map(|version| &version.graphs)
            .flat_map(|graph| {
                [&graph.cache_key].into_iter().chain(graph.seed_table.as_ref().map(|it| &it.wanted.cache_key))
            })
            .collect();
        keys.into_iter().cloned().collect()
    }

    pub fn read(found: FoundRecord) -> io::Result<Self> {
        match found.format_version {
            1 => found.parse(),
            _ => found.parse::<SavedRun<String>>()?.with_versions(|id| found.read_version(id)),
        }
    }

    pub fn write(&self, turn: FileTurn) -> io::Result<()> {
        let mut versions = BTreeMap::new();
        let record = self.with_versions(|version| {
            versions.insert(version.id(), version);
            Ok(version.id())
        })?;
        turn.save(&record, &versions)
    }
}
