//! Which graphs a run is opening, so that its ranks hear of their own compile and not of another stream's.

use parking_lot::Mutex;

use crate::channel::GraphProgress;
use crate::config::{SourceConfig, StreamConfig};
use crate::daemon::graphs::Graphs;
use crate::storage::Location;

/// The sources of the version that the run last began to open.
#[derive(Default)]
pub struct WantedGraphs(Mutex<Vec<Location>>);

impl WantedGraphs {
    pub fn note(&self, config: &StreamConfig) {
        *self.0.lock() = config.sources.iter().flat_map(SourceConfig::locations).collect();
    }

    pub fn progress(&self, graphs: &Graphs) -> Option<GraphProgress> {
        graphs.progress_of(&self.0.lock())
    }
}
