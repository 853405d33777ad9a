//! What can go wrong for a loader.

use std::io;
use std::time::Duration;

use crate::channel::{ErrorKind, Refusal};
use crate::frame::FrameError;

/// Why a [`Loader`](super::Loader) failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The daemon said no.
    #[error("{message}")]
    Refused { kind: ErrorKind, message: String },
    /// An argument makes no sense, and nothing was changed.
    #[error("{0}")]
    BadArgument(String),
    /// No daemon could be reached in time.
    #[error("no daemon answers at {tried}; start one with `graphfeed serve`, or give its socket in GRAPHFEED_SOCKET")]
    NoDaemon { tried: String },
    /// The daemon is there but stopped talking.
    #[error("the daemon said nothing for {0:?}; `graphfeed status` shows what it is doing")]
    Silent(Duration),
    /// The socket or a slot failed.
    #[error("talking to the daemon failed: {0}")]
    Io(#[from] io::Error),
    /// A slot held no frame that this client can read.
    #[error(transparent)]
    Frame(#[from] FrameError),
}

impl From<Refusal> for Error {
    fn from(Refusal { kind, message }: Refusal) -> Self {
        if kind == ErrorKind::Argument { Self::BadArgument(message) } else { Self::Refused { kind, message } }
    }
}

impl Error {
    /// Whether the daemon went away, so that connecting again may help.
    pub(super) fn is_disconnect(&self) -> bool {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
        matches!(self, Self::Io(error) if matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof))
    }
}
