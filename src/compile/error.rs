//! Why a graph could not be compiled or opened.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::graph::{GraphError, HostLimit};
use crate::storage::{Location, StorageError};
use crate::tables::TableError;
use crate::text::write_advice;
use crate::work::PipelineError;

#[derive(Debug, thiserror::Error)]
pub enum CompileError {
    #[error(transparent)]
    Table(TableError),
    /// The tables hold what no graph can, or lack what was asked of them.
    #[error(transparent)]
    Data(#[from] GraphError),
    #[error(transparent)]
    Pipeline(#[from] PipelineError),
    #[error("{0}: its files changed while it was being compiled; try again once they are written")]
    Changed(Location),
    /// A file of the open graph.
    #[error("{0}; try again")]
    Damaged(GraphError),
    #[error("cannot open another graph: {0}")]
    Limit(HostLimit),
    #[error("something deletes or changes files in the graph cache {}: {source}; stop it, and try again", folder.display())]
    Disturbed { folder: PathBuf, source: io::Error },
    #[error("cannot use the graph cache {}: {source}; {}", folder.display(), write_advice(source))]
    Cache { folder: PathBuf, source: io::Error },
}

impl From<TableError> for CompileError {
    fn from(error: TableError) -> Self {
        match error {
            TableError::Scratch { folder, source } => Self::of_cache(&folder, source),
            error => Self::Table(error),
        }
    }
}

impl CompileError {
    pub(super) fn data(place: impl std::fmt::Display, problem: impl std::fmt::Display) -> Self {
        GraphError::at(place, problem).into()
    }

    pub(super) fn of_cache(folder: &Path, source: io::Error) -> Self {
        let folder = folder.to_owned();
        match (HostLimit::behind(&source), source.kind()) {
            (Some(limit), _) => Self::Limit(limit),
            // Making a folder finds that it exists, and then that it does not, if it is deleted just then.
            (None, ErrorKind::NotFound | ErrorKind::InvalidData | ErrorKind::AlreadyExists) => {
                Self::Disturbed { folder, source }
            }
            (None, _) => Self::Cache { folder, source },
        }
    }

    /// `text` starts with the file or graph at fault.
    pub(super) fn message(text: String) -> Self {
        GraphError(text).into()
    }

    /// Adds advice to an error about what the tables hold. Others stay as they are.
    pub(super) fn followed_by(self, advice: &str) -> Self {
        match self {
            Self::Data(GraphError(text)) | Self::Table(TableError::Data(text)) => Self::message(text + advice),
            error => error,
        }
    }

    /// Whether HDFS or S3 did not answer.
    pub(super) fn is_outage(&self) -> bool {
        matches!(self, Self::Table(TableError::Storage(StorageError::Unavailable { .. })))
    }

    /// Whether the same call may succeed later with no edit by the user, and so is worth a retry with backoff.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Table(TableError::Storage(error)) => error.is_transient(),
            Self::Changed(_) | Self::Damaged(_) | Self::Limit(_) | Self::Disturbed { .. } => true,
            Self::Cache { source, .. } => {
                !matches!(source.kind(), ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem)
            }
            Self::Table(_) | Self::Data(_) | Self::Pipeline(_) => false,
        }
    }
}
