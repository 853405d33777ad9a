//! What a run needs to know of a version of its stream.

use crate::mix::{Checkpoint, Mixer, StepMix};

/// Cheap to clone.
pub trait RunVersion: Clone {
    fn mixer(&self) -> &Mixer;

    /// Equal for versions, on any host, whose batches would agree.
    fn digest(&self) -> u64;

    /// The digest as `sync` passes it between hosts.
    fn fingerprint(&self) -> String {
        format!("{:016x}", self.digest())
    }
}

/// A step whose version is fixed: all that its batch depends on.
pub struct StartedStep<V> {
    pub version: V,
    pub mix: StepMix,
    pub state_after: Checkpoint,
}
