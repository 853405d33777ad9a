//! Tells a trainer that there is no shared memory for it, and who has it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use bytesize::ByteSize;

use super::machine::RunKey;
use super::memory::{MAX_SLOTS, MemoryPool, SlotOwner};
use crate::channel::{ErrorKind, Refusal};
use crate::text::quoted;

const MAX_NAMED_RUNS: usize = 3;

pub fn for_new_trainer(pool: &MemoryPool, owner: &SlotOwner, slot_bytes: usize) -> Refusal {
    let need = format!("a new trainer needs two slots of {}", ByteSize(slot_bytes as u64));
    no_room(pool, owner, &need, "make room there, lower `fanouts` or `global_batch_size`")
}

/// For a trainer that keeps no more than the batch in use.
pub fn for_large_frame(pool: &MemoryPool, owner: &SlotOwner, slot_bytes: usize) -> Refusal {
    let need = format!("this trainer's next batch needs a slot of {}", ByteSize(slot_bytes as u64));
    no_room(pool, owner, &need, "make room there, undo any edit that made the batches larger")
}

/// `headroom_bytes` is the part of the limit that kept batches may not take.
pub fn for_keeper(
    pool: &MemoryPool,
    owner: &SlotOwner,
    kept_count: usize,
    slot_bytes: usize,
    headroom_bytes: u64,
) -> Refusal {
    let need =
        format!("this trainer keeps {kept_count} batches and needs another slot of {}", ByteSize(slot_bytes as u64));
    let remedy = "drop batches and their arrays, or copy what you keep";
    if pool.slot_count >= MAX_SLOTS {
        let holders = holders(pool, owner);
        let problem = format!("{need}, but the daemon is at its limit of {MAX_SLOTS} slots ({holders}); {remedy}");
        return ErrorKind::Limit.because(problem);
    }
    no_room(pool, owner, &format!("{need} that leaves {} free for new trainers", ByteSize(headroom_bytes)), remedy)
}

fn no_room(pool: &MemoryPool, owner: &SlotOwner, need: &str, remedy: &str) -> Refusal {
    ErrorKind::Limit.because(format!(
        "{need}, but {} of the daemon's shared-memory limit of {} are in use ({}); {remedy}, or raise \
         `shared_memory_limit`",
        ByteSize(pool.charged_bytes),
        ByteSize(pool.limit_bytes),
        holders(pool, owner)
    ))
}

/// The runs that hold the most, as far as `viewer` may know of them.
fn holders(pool: &MemoryPool, viewer: &SlotOwner) -> String {
    // The runs that are hidden from the viewer are added up under None.
    let mut by_run: BTreeMap<Option<&RunKey>, (u64, usize)> = BTreeMap::new();
    for holding in pool.holdings().filter(|holding| holding.charged_bytes > 0) {
        let is_visible = viewer.sees_all_runs || holding.run.uid == viewer.run.uid;
        let (bytes, slot_count) = by_run.entry(is_visible.then_some(&holding.run)).or_default();
        (*bytes, *slot_count) = (*bytes + holding.charged_bytes, *slot_count + holding.slot_count);
    }
    let mut largest: Vec<_> = by_run.into_iter().collect();
    largest.sort_by_key(|&(_, (bytes, _))| Reverse(bytes));
    let rest = largest.split_off(largest.len().min(MAX_NAMED_RUNS));
    let describe = |(run, (bytes, slot_count)): (Option<&RunKey>, (u64, usize))| {
        let name = |run: &RunKey| format!("run {} of stream {}", quoted(&run.name), quoted(&run.stream));
        let who = match run {
            None => "other users' runs".to_owned(),
            Some(run) if *run == viewer.run => "this run".to_owned(),
            Some(run) if run.uid == viewer.run.uid => name(run),
            Some(run) => format!("user {}'s {}", run.uid, name(run)),
        };
        match slot_count {
            0 => format!("{} by {who}", ByteSize(bytes)),
            1 => format!("{} by {who} in 1 slot", ByteSize(bytes)),
            _ => format!("{} by {who} in {slot_count} slots", ByteSize(bytes)),
        }
    };
    let mut parts: Vec<_> = largest.into_iter().map(describe).collect();
    if !rest.is_empty() {
        parts.push(format!("{} by the rest", ByteSize(rest.iter().map(|(_, (bytes, _))| bytes).sum())));
    }
    if parts.is_empty() { "by nobody".to_owned() } else { parts.join(", ") }
}
