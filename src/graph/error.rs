//! Why a graph cannot give what is asked of it.

use crate::text::printable;

/// The text starts with the file or graph at fault.
#[derive(Debug, thiserror::Error)]
#[error("{}", printable(.0))]
pub struct GraphError(pub String);

impl GraphError {
    pub fn at(place: impl std::fmt::Display, problem: impl std::fmt::Display) -> Self {
        Self(format!("{place}: {problem}"))
    }
}
