//! Which seeds each step takes from each source. Pure arithmetic: no I/O, no clock, no threads.

mod apportion;
mod budget;
mod by_size;
mod calls;
mod categories;
mod checkpoint;
mod deal;
mod error;
mod limits;
mod lineage;
mod mixer;
mod outlook;
mod resume;
mod schedule;
mod shuffle;
mod sizes;
mod source;
mod stored;
#[cfg(test)]
mod tests;

pub use budget::NodeBudget;
pub use calls::{Call, CallError, Calls};
pub use categories::Categories;
pub use checkpoint::{Checkpoint, MAX_STEPS};
pub use error::CheckpointError;
pub use lineage::Lineage;
pub use mixer::{DrawnSeed, Mixer, StepMix};
pub use outlook::Outlook;
pub use schedule::{Schedule, Stage, Weights};
pub use sizes::SeedSizes;
pub use source::{Level, MixSource, Mode, SourceData, Stopping};
