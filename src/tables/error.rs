//! Why a table could not be found or read.

use crate::config::ConfigError;
use crate::storage::{LocationError, StorageError};
use crate::text::printable;
use crate::work::PipelineError;

#[derive(Debug, thiserror::Error)]
pub enum TableError {
    #[error("{}", printable(&.0.to_string()))]
    Storage(#[from] StorageError),
    #[error(transparent)]
    Location(#[from] LocationError),
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Pipeline(#[from] PipelineError),
    #[error("cannot use a scratch file in {}: {source}", folder.display())]
    Scratch { folder: std::path::PathBuf, source: std::io::Error },
    /// The files are wrong. The text starts with the one at fault.
    #[error("{}", printable(.0))]
    Data(String),
}

impl TableError {
    pub(super) fn data(place: impl std::fmt::Display, problem: impl std::fmt::Display) -> Self {
        Self::Data(format!("{place}: {problem}"))
    }
}
