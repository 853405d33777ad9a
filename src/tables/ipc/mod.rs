//! Arrow IPC, as a file or a stream, within the memory limit.

mod body;
mod messages;
mod reader;

pub use reader::{Batches, FORMAT, Ipc};
