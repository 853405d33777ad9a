//! Sockets, files and threads: gives `run` its inputs, and carries out its outputs.
//!
//! One tokio thread does the waiting; plain worker threads do the computing. `serve.rs` puts the parts together.

mod blocking;
mod edits;
mod graphs;
mod history;
mod host;
mod listener;
mod openings;
mod operator;
mod parent;
mod report;
mod runs;
mod scrapes;
mod seed_tables;
mod serve;
mod session;
mod settings;
mod state;
mod streams;
mod systemd;
mod upkeep;
mod version;
mod workers;

pub use self::serve::serve;
pub use self::settings::Launch;
