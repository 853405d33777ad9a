//! The Rust trainer's side of the socket.

mod connection;
mod error;
mod ids;
mod loader;
mod lookups;
mod options;
mod own_daemon;
mod requests;
mod route;
mod seeds;
mod standing;
mod steering;
mod sync;
mod warnings;

pub(crate) use connection::ask_daemon;
pub use error::Error;
pub use ids::OriginalId;
pub use loader::Loader;
pub use options::LoaderOptions;
#[cfg(any(test, fuzzing))]
pub(crate) use route::take_pending;
#[cfg(test)]
pub(crate) use route::{Route, Waypoint, put_pending};
pub use seeds::{SeedTimes, Seeds};
#[cfg(test)]
pub(crate) use steering::Unheard;
pub use sync::SyncOffer;
