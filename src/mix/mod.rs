//! Which seeds each step takes from each source. Pure arithmetic: no I/O, no clock, no threads.

mod apportion;
mod checkpoint;
mod mixer;
mod schedule;
mod shuffle;
#[cfg(test)]
mod tests;

pub use checkpoint::{Checkpoint, CheckpointError, MAX_STEPS};
pub use mixer::{DrawnSeed, Level, MixSource, Mixer, Mode, StepMix};
pub use schedule::{Schedule, Stage, Weights};
