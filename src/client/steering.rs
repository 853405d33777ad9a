//! Calls of `set_weights` on their way to the daemon.

use std::collections::{BTreeMap, VecDeque};

use serde_json::Value;

use super::error::Error;
use crate::mix::{Call, MAX_STEPS};
use crate::text::{listed, quoted};

/// Tells which of the daemon's answers were made before it heard of a call that changes them.
#[derive(Default)]
pub struct Unheard {
    /// Since the last start.
    call_count: u64,
    /// Each call's number and step. Both ascend.
    calls: VecDeque<(u64, u64)>,
}

impl Unheard {
    pub fn add(&mut self, step: u64) {
        self.calls.truncate(self.calls.partition_point(|(_, earlier)| *earlier < step));
        self.call_count += 1;
        self.calls.push_back((self.call_count, step));
    }

    /// Of an answer for `step` that knows of so many calls. Answers must be judged in their order.
    pub fn is_stale(&mut self, step: u64, heard_count: u64) -> bool {
        self.calls.drain(..self.calls.partition_point(|(number, _)| *number <= heard_count));
        self.calls.front().is_some_and(|(_, first_step)| *first_step <= step)
    }
}

/// `info` is the loader's.
pub(super) fn checked_call(info: &Value, weights: Option<&[(&str, f64)]>, step: u64) -> Result<Call, Error> {
    let bad = |problem: String| Err(Error::BadArgument(problem));
    if info["mode"] == "eval" {
        return bad("an `eval` loader gives every seed once, and has no weights to set".to_owned());
    }
    if step > MAX_STEPS {
        return bad(format!("`delay` leads past step {MAX_STEPS}"));
    }
    let Some(weights) = weights else { return Ok(Call { step, weights: None }) };
    let mut by_name = BTreeMap::new();
    for &(name, weight) in weights {
        let Some(source) = info["sources"].get(name) else {
            let known = listed(info["sources"].as_object().into_iter().flat_map(|sources| sources.keys()));
            return bad(format!("the stream has no source {}; it has {known}", quoted(name)));
        };
        if !(weight.is_finite() && weight >= 0.0) {
            return bad(format!("the weight of `{name}` must be a finite number of 0 or more, not {weight}"));
        }
        if weight > 0.0 && source["seeds"] == 0 {
            return bad(format!("source `{name}` has no seeds, so it cannot have weight"));
        }
        if by_name.insert(name.to_owned(), weight).is_some() {
            return bad(format!("source `{name}` has two weights"));
        }
    }
    if weights.iter().all(|(_, weight)| *weight == 0.0) {
        return bad("at least one weight must be above 0; None returns to the schedule".to_owned());
    }
    Ok(Call { step, weights: Some(by_name) })
}
