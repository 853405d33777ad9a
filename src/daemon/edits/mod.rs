//! The tasks that bring a saved file to the streams and to their runs.

mod dry_run;
mod load;
mod reload;
mod tables;
mod watcher;

pub use dry_run::DryRunner;
pub use load::StreamLoader;
pub use reload::Reloader;
pub use watcher::watch;
