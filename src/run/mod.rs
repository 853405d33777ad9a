//! A run's timeline, its edits and each rank's feed, as state machines with no I/O, lock or clock.
//!
//! The daemon gives them their inputs, the time among them, and carries out their outputs. So does the simulation.

mod accord;
mod awaited;
mod course;
mod edits;
mod feed;
mod feed_messages;
mod machine;
mod memory;
mod meter;
pub mod place;
mod report;
mod requests;
mod shape;
mod shortage;
mod slot_size;
mod slots;
#[cfg(test)]
mod tests;
mod timeline;
mod trail;
mod version;

pub use course::Course;
pub use edits::{Record, RunOutput, Ticket, WRITE_PATIENCE, write_overdue};
pub use feed::{Feed, SHORTAGE_PATIENCE, Surroundings, call_refusal};
pub use feed_messages::{FeedInput, FeedOutput, JobOutcome, Outset};
pub use machine::{RequestVersion, Run, RunKey};
pub use memory::{MemoryPool, SlotOwner};
pub use meter::MadeFrame;
pub use report::run_status;
pub use requests::{FIRST_REQUEST_SLOT, RequestInput, RequestOutput, RequestQueue};
pub use shape::Shape;
pub use slots::SlotId;
pub use timeline::Timeline;
pub use version::{Remembered, RunVersion, StartedStep, VersionOutline};
