//! Events, logs, metrics and the status report, as plain values that others fill.

pub mod logging;
