//! Gives each live run's state machine what it cannot do itself: graphs, the state folder, the clock and the log.

mod binder;
mod chronicle;
mod growth;
mod live;
mod names;
mod registry;
mod reopen;
mod saved;
mod trial;
mod verdict;
mod wanted;
mod warnings;

pub use binder::{Binder, RunOrigin, Skipped};
pub use live::LiveRun;
pub use registry::{Membership, RunRegistry};
pub use verdict::{foresee, verdict};
pub use warnings::WarningReader;
