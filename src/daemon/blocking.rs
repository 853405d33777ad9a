//! Keeps slow calls off the one thread that does the waiting.

use crate::channel::{ErrorKind, Refusal};

/// Runs something that blocks off the runtime's thread. A panic in it fails only the caller.
pub async fn blocking<T: Send + 'static>(action: impl FnOnce() -> T + Send + 'static) -> Result<T, Refusal> {
    let outcome = tokio::task::spawn_blocking(action).await;
    outcome.map_err(|error| ErrorKind::Internal.because(format!("a bug in graphfeed: {error}")))
}
