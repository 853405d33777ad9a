//! All the data of one source.

use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::error::GraphError;
use super::model::Graph;
use super::seed_table::SeedTable;
use super::watched::WatchedFile;
use crate::mix::Lineage;

#[derive(Clone, Debug)]
pub struct OpenSource {
    pub graph: Arc<Graph>,
    pub seed_table: Option<Arc<SeedTable>>,
}

impl From<Arc<Graph>> for OpenSource {
    fn from(graph: Arc<Graph>) -> Self {
        Self { graph, seed_table: None }
    }
}

impl OpenSource {
    /// With `append`. A seed table grows as one more table of the graph.
    pub fn lineage(&self) -> Option<Arc<Lineage>> {
        let lineage = self.graph.lineage.as_ref()?;
        Some(match &self.seed_table {
            Some(table) => Arc::new(lineage.with_table(table.description_hash, &table.part_hashes)),
            None => lineage.clone(),
        })
    }

    /// Checkpoints store it, so its value must never change.
    pub fn version(&self) -> u64 {
        let Some(table) = &self.seed_table else { return self.graph.content_hash };
        let grown = self.lineage().and_then(|lineage| lineage.version_at(&lineage.part_counts));
        grown.unwrap_or_else(|| xxh3_64(&[self.graph.content_hash, table.content_hash].map(u64::to_le_bytes).concat()))
    }

    /// Whether it is `earlier` with more parts.
    pub fn has_grown_from(&self, earlier: &Self) -> bool {
        let then = self.lineage().zip(earlier.lineage()).and_then(|(now, then)| now.version_at(&then.part_counts));
        then == Some(earlier.version()) && self.version() != earlier.version()
    }

    pub fn seed_files(&self) -> impl Iterator<Item = &WatchedFile> {
        self.seed_table.iter().flat_map(|table| &table.files).map(|file| &**file)
    }

    /// As [`Graph::is_damaged`].
    pub fn is_damaged(&self) -> bool {
        self.graph.is_damaged() || self.seed_table.as_ref().is_some_and(|table| table.is_damaged())
    }

    /// As [`Graph::check_sound`].
    pub fn check_sound(&self) -> Result<(), GraphError> {
        self.graph.check_sound()?;
        self.seed_files().try_for_each(WatchedFile::check)
    }
}
