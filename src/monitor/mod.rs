//! Events, logs, metrics and the status report, as plain values that others fill.

pub mod events;
pub mod history;
pub mod logging;
pub mod metrics;
pub mod reload;
pub mod status;
mod totals;

pub use totals::{SourceTotals, Totals, TotalsByMode, Waits};
