//! The daemon.

mod logging;
mod systemd;
