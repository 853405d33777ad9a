//! What all ranks of a run must agree on, and the seats that they fill.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::channel::{ErrorKind, Hello, Refusal};

const MAX_WORLD_SIZE: u32 = 1 << 20;
const MAX_REPLICAS: u32 = 1024;
const MAX_NAME_BYTES: usize = 1024;

/// A run has a seat for each replica of each rank. With one replica, a seat's number is its rank.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Shape {
    pub world_size: u32,
    #[serde(default = "one_replica")]
    pub replicas: u32,
    /// The first rank's guess at how many seats will be filled on this daemon. The others need not agree.
    local_world_size: u32,
    pub overrides: Map<String, Value>,
    #[serde(default = "follows")]
    pub follow_edits: bool,
    /// The run on whose version it stays.
    #[serde(default)]
    pub parent: Option<String>,
}

fn follows() -> bool {
    true
}

fn one_replica() -> u32 {
    1
}

impl Shape {
    pub fn of(hello: &Hello) -> Result<Self, Refusal> {
        let Hello { rank, world_size, replicas, local_world_size, follow_edits, .. } = *hello;
        let parent = hello.parent.as_ref().map(|parent| parent.run.clone());
        let names = [&hello.run, &hello.stream].into_iter().chain(&hello.loader).chain(&parent);
        let name_bytes = names.map(String::len).max().unwrap_or(0);
        let problem = if name_bytes > MAX_NAME_BYTES {
            format!("a stream's or run's name may have at most {MAX_NAME_BYTES} bytes, and so may a loader's")
        } else if !(1..=MAX_WORLD_SIZE).contains(&world_size) {
            format!("`world_size` is {world_size}; it must be from 1 to {MAX_WORLD_SIZE}")
        } else if rank >= world_size {
            format!("`rank` is {rank}; with `world_size` {world_size} it must be from 0 to {}", world_size - 1)
        } else if !(1..=MAX_REPLICAS).contains(&replicas) {
            format!("`replicas` is {replicas}; it must be from 1 to {MAX_REPLICAS}")
        } else {
            return Ok(Self {
                world_size,
                replicas,
                local_world_size,
                overrides: hello.overrides.clone(),
                follow_edits,
                parent,
            });
        };
        Err(ErrorKind::Run.because(problem))
    }

    pub fn seat_count(&self) -> u32 {
        self.world_size.saturating_mul(self.replicas)
    }

    pub fn seats_of(&self, rank: u32) -> Range<u32> {
        rank.saturating_mul(self.replicas)..(rank + 1).saturating_mul(self.replicas)
    }

    pub fn rank_of(&self, seat: u32) -> u32 {
        seat / self.replicas.max(1)
    }

    pub fn expected_local_seats(&self) -> u32 {
        self.local_world_size.min(self.seat_count())
    }

    /// In words, how a rank with the shape `theirs` differs from those in this run.
    pub fn disagreement(&self, theirs: &Self) -> Option<String> {
        let compared = [
            ("`world_size`", json!(theirs.world_size), json!(self.world_size)),
            ("`replicas`", json!(theirs.replicas), json!(self.replicas)),
            ("overrides", json!(theirs.overrides), json!(self.overrides)),
            ("`follow_edits`", json!(theirs.follow_edits), json!(self.follow_edits)),
            ("the parent", json!(theirs.parent), json!(self.parent)),
        ];
        let (what, theirs, ours) = compared.into_iter().find(|(_, theirs, ours)| theirs != ours)?;
        Some(format!("has {what} {theirs}, but the other ranks have {ours}"))
    }

    /// In words, why a rank finds no seat.
    pub fn excess(&self) -> String {
        match self.replicas {
            1 => "is already connected (a duplicate rank; processes that share one pass `replicas`)".to_owned(),
            replicas => format!("is already connected {replicas} times, which is all that `replicas` allows"),
        }
    }
}
