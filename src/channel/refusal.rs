//! Why the daemon says no.

use serde::{Deserialize, Serialize};

/// Why the daemon refused a request.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// A message that this daemon cannot read, or that came at the wrong time.
    Protocol,
    /// An unknown or broken stream, a bad override, or bad data.
    Stream,
    /// The ranks of a run disagree.
    Run,
    /// One of the daemon's limits was reached.
    Limit,
    /// A request's seeds do not fit the stream.
    Argument,
    /// The value is not a graphfeed checkpoint.
    CheckpointType,
    /// The checkpoint is of a version that this daemon does not know.
    CheckpointVersion,
    /// A key of the checkpoint is missing or malformed.
    CheckpointKey,
    /// The data, the settings or the mode are not the checkpoint's.
    CheckpointData,
    /// A fault of the daemon or its host.
    #[serde(other)]
    Internal,
}

impl ErrorKind {
    pub(crate) fn because(self, message: impl ToString) -> Refusal {
        Refusal { kind: self, message: message.to_string() }
    }
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub kind: ErrorKind,
    pub message: String,
}
