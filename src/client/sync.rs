//! How ranks on different daemons agree on an edit. python/graphfeed/_sync.py has the same rules.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// What one rank tells the others in [`Loader::sync`](super::Loader::sync). Send it with any serde format.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct SyncOffer {
    pub(super) step: u64,
    /// Of the last batch taken, unless the loader has been moved since.
    pub(super) plan: Option<u64>,
    pub(super) current: String,
    pub(super) ready: String,
    #[serde(default)]
    pub(super) automatic: bool,
    /// Why the rank could not ask its daemon.
    #[serde(default)]
    pub(super) failure: Option<String>,
}

/// The version that all ranks switch to now, if there is one. Every rank reaches the same verdict.
pub(super) fn agreed_version(offers: &[SyncOffer]) -> Result<Option<&str>, String> {
    if let Some((rank, failure)) =
        offers.iter().enumerate().find_map(|(rank, offer)| Some((rank, offer.failure.as_ref()?)))
    {
        return Err(format!("rank {rank} could not ask its daemon: {failure}"));
    }
    if offers.iter().any(|offer| offer.automatic) {
        return Ok(None);
    }
    let steps: Vec<_> = offers.iter().map(|offer| offer.step).collect();
    if steps.iter().any(|&step| step != steps[0]) {
        return Err(format!("all ranks must call sync() at the same step, and they are at steps {steps:?}"));
    }
    let ready: BTreeSet<_> = offers.iter().map(|offer| offer.ready.as_str()).collect();
    let current: BTreeSet<_> = offers.iter().map(|offer| offer.current.as_str()).collect();
    let plans: BTreeSet<_> = offers.iter().filter_map(|offer| offer.plan).collect();
    if plans.len() > 1 || current.len() > 1 && ready.len() > 1 {
        return Err(format!(
            "the ranks follow different plans at step {}: their daemons have different stream files or data, or they \
             loaded different checkpoints",
            steps[0]
        ));
    }
    Ok(ready.first().copied().filter(|_| ready.len() == 1 && current != ready))
}
