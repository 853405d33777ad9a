//! Why a graph could not be compiled or opened.

use std::io;
use std::path::PathBuf;

use crate::graph::GraphError;
use crate::storage::{Location, StorageError};
use crate::tables::TableError;
use crate::text::write_advice;
use crate::work::PipelineError;

#[derive(Debug, thiserror::Error)]
pub enum CompileError {
    #[error(transparent)]
    Table(#[from] TableError),
    /// The tables hold what no graph can, or lack what was asked of them.
    #[error(transparent)]
    Data(#[from] GraphError),
    #[error(transparent)]
    Pipeline(#[from] PipelineError),
    #[error("{0}: its files changed while it was being compiled; try again once they are written")]
    Changed(Location),
    #[error("{0}: the version that this run started with has left the cache, and the files have changed since")]
    VersionGone(Location),
    #[error("cannot use the graph cache {}: {source}; {}", folder.display(), write_advice(source))]
    Cache { folder: PathBuf, source: io::Error },
}

impl CompileError {
    pub(super) fn data(place: impl std::fmt::Display, problem: impl std::fmt::Display) -> Self {
        GraphError::at(place, problem).into()
    }

    /// `text` starts with the file or graph at fault.
    pub(super) fn message(text: String) -> Self {
        GraphError(text).into()
    }

    /// Whether HDFS did not answer.
    pub(super) fn is_outage(&self) -> bool {
        matches!(self, Self::Table(TableError::Storage(StorageError::Unavailable { .. })))
    }

    /// Whether the same call may succeed later with no edit by the user, and so is worth a retry with backoff.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Table(TableError::Storage(error)) => error.is_transient(),
            Self::Changed(_) => true,
            Self::Cache { source, .. } => {
                !matches!(source.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem)
            }
            Self::Table(_) | Self::Data(_) | Self::Pipeline(_) | Self::VersionGone(_) => false,
        }
    }
}
