//! Why a graph could not be opened or used.

use std::io;
use std::path::PathBuf;

use crate::config::ConfigError;
use crate::storage::{Location, StorageError};

#[derive(Debug, thiserror::Error)]
pub enum GraphError {
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// The tables are wrong, or lack what was asked of them. The text starts with the file or graph at fault.
    #[error("{0}")]
    Data(String),
    #[error("{0}: its files changed while it was being compiled; try again once they are written")]
    Changed(Location),
    #[error("{0}: the version that this run started with has left the cache, and the files have changed since")]
    VersionGone(Location),
    #[error("cannot use the graph cache {}: {source}; check its permissions and free space", folder.display())]
    Cache { folder: PathBuf, source: io::Error },
}

impl GraphError {
    pub(super) fn data(place: impl std::fmt::Display, problem: impl std::fmt::Display) -> Self {
        Self::Data(format!("{place}: {problem}"))
    }

    /// Whether the same call may succeed later with no edit by the user, and so is worth a retry with backoff.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Storage(error) => error.is_transient(),
            Self::Changed(_) => true,
            Self::Cache { source, .. } => {
                !matches!(source.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem)
            }
            Self::Config(_) | Self::Data(_) | Self::VersionGone(_) => false,
        }
    }
}

/// A value from a user's file, fit for a message: short, and with control characters escaped.
pub(super) fn quoted(text: &str) -> String {
    const MAX_CHARS: usize = 60;
    let mut shown = String::new();
    for character in text.chars().take(MAX_CHARS) {
        if character.is_control() { shown.extend(character.escape_default()) } else { shown.push(character) }
    }
    format!("`{shown}{}`", if text.chars().nth(MAX_CHARS).is_some() { "…" } else { "" })
}

/// The first few of some names, for a message.
pub fn listed<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
    const MAX_NAMES: usize = 16;
    let mut names = names.into_iter();
    let shown: Vec<_> = names.by_ref().take(MAX_NAMES).map(|name| quoted(name.as_ref())).collect();
    match names.count() {
        _ if shown.is_empty() => "none".to_owned(),
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
