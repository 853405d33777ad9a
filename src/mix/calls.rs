//! A trainer's calls of `set_weights`.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::checkpoint::MAX_STEPS;

/// More than a client remembers.
const MAX_CALLS: usize = 1024;
const MAX_BYTES: usize = 64 << 20;
/// About what a source's entry takes beside its name.
const ENTRY_BYTES: usize = 48;

/// It holds from `step` on, in place of any that was to begin there or later.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Call {
    pub step: u64,
    /// By source, as they were given. None returns to the schedule.
    pub weights: Option<BTreeMap<String, f64>>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum CallError {
    #[error("a call of set_weights needs a step below 2^53, and finite weights of 0 or more that are not all 0")]
    Malformed,
    #[error("a loader may have {MAX_CALLS} calls of set_weights ahead of it, of {} MiB in all", MAX_BYTES >> 20)]
    TooMany,
}

/// By ascending step.
#[derive(Clone, Debug, Default)]
pub struct Calls {
    calls: VecDeque<Call>,
    size_bytes: usize,
}

impl Call {
    pub fn is_well_formed(&self) -> bool {
        let are_weights = |weights: &BTreeMap<_, f64>| {
            weights.values().all(|weight| weight.is_finite() && *weight >= 0.0)
                && weights.values().any(|weight| *weight > 0.0)
        };
        self.step <= MAX_STEPS && self.weights.as_ref().is_none_or(are_weights)
    }

    fn size_bytes(&self) -> usize {
        self.weights.iter().flat_map(BTreeMap::keys).map(|name| name.len() + ENTRY_BYTES).sum()
    }
}

impl Calls {
    pub fn add(&mut self, call: Call) -> Result<(), CallError> {
        if !call.is_well_formed() {
            return Err(CallError::Malformed);
        }
        self.forget(self.count_before(call.step)..self.calls.len());
        let size_bytes = self.size_bytes + call.size_bytes();
        if self.calls.len() == MAX_CALLS || size_bytes > MAX_BYTES {
            return Err(CallError::TooMany);
        }
        self.size_bytes = size_bytes;
        self.calls.push_back(call);
        Ok(())
    }

    /// The one that begins at that step.
    pub fn at(&self, step: u64) -> Option<&Call> {
        self.calls.binary_search_by_key(&step, |call| call.step).ok().map(|index| &self.calls[index])
    }

    pub fn forget_before(&mut self, step: u64) {
        self.forget(0..self.count_before(step));
    }

    fn count_before(&self, step: u64) -> usize {
        self.calls.partition_point(|call| call.step < step)
    }

    fn forget(&mut self, indices: Range<usize>) {
        self.size_bytes -= self.calls.drain(indices).map(|call| call.size_bytes()).sum::<usize>();
    }
}
