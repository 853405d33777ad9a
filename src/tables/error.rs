//! Why a table could not be found or read.

use crate::config::ConfigError;
use crate::storage::{LocationError, StorageError};
use crate::work::PipelineError;

#[derive(Debug, thiserror::Error)]
pub enum TableError {
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error(transparent)]
    Location(#[from] LocationError),
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Pipeline(#[from] PipelineError),
    /// The files are wrong. The text starts with the one at fault.
    #[error("{0}")]
    Data(String),
}

impl TableError {
    pub(super) fn data(place: impl std::fmt::Display, problem: impl std::fmt::Display) -> Self {
        Self::Data(format!("{place}: {problem}"))
    }
}
