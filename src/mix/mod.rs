//! Which seeds each step takes from each source. Pure arithmetic: no I/O, no clock, no threads.

mod apportion;
mod calls;
mod categories;
mod checkpoint;
mod error;
mod limits;
mod lineage;
mod mixer;
mod outlook;
mod resume;
mod schedule;
mod shuffle;
mod source;
mod stored;
#[cfg(test)]
mod tests;

pub use calls::{Call, CallError, Calls};
pub use categories::Categories;
pub use checkpoint::{Checkpoint, MAX_STEPS};
pub use error::CheckpointError;
pub use lineage::Lineage;
pub use mixer::{DrawnSeed, Mixer, StepMix};
pub use outlook::Outlook;
pub use schedule::{Schedule, Stage, Weights};
pub use source::{Level, MixSource, Mode, SourceData, Stopping};
