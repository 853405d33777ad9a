//! The Rust trainer's side of the socket.

mod connection;
mod error;
mod ids;
mod loader;
mod options;
mod standing;
mod sync;
mod warnings;

pub(crate) use connection::ask_daemon;
pub use error::Error;
pub use ids::OriginalId;
pub use loader::Loader;
pub use options::LoaderOptions;
pub use sync::SyncOffer;
