//! What a run needs to know of a version of its stream.

use crate::mix::{Checkpoint, Mixer, StepMix};

/// What is known of a version even when its graphs are closed. Cheap to clone.
pub trait VersionOutline: Clone {
    fn mixer(&self) -> &Mixer;

    /// Equal for versions, on any host, whose batches would agree.
    fn digest(&self) -> u64;

    /// The digest as clients have it.
    fn fingerprint(&self) -> String {
        format!("{:016x}", self.digest())
    }
}

/// A version of which batches can be made.
pub trait RunVersion: VersionOutline {
    type Outline: VersionOutline;

    fn outline(&self) -> Self::Outline;
}

/// A version in a run's timeline. Once all ranks are past it, it lets go of its graphs until one comes back.
#[derive(Clone)]
pub struct Remembered<V: RunVersion> {
    pub outline: V::Outline,
    pub open: Option<V>,
}

impl<V: RunVersion> From<V> for Remembered<V> {
    fn from(version: V) -> Self {
        Self { outline: version.outline(), open: Some(version) }
    }
}

impl<V: RunVersion> VersionOutline for Remembered<V> {
    fn mixer(&self) -> &Mixer {
        self.outline.mixer()
    }

    fn digest(&self) -> u64 {
        self.outline.digest()
    }
}

/// A step whose version is fixed: all that its batch depends on.
pub struct StartedStep<V> {
    pub version: V,
    pub mix: StepMix,
    pub state_after: Checkpoint,
}
