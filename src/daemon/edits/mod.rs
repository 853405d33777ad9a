//! The tasks that bring a saved file to the streams and to their runs.

mod reload;
mod watcher;

pub use reload::Reloader;
pub use watcher::watch;
