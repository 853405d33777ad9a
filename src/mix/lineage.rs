//! The parts that a growing graph is made of, which tell whether it has grown out of another.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::shuffle::hash;

/// The state folder keeps only the counts.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(transparent)]
pub struct Lineage {
    /// For each table, those of the node types first.
    pub part_counts: Arc<[u32]>,
    /// For each table and each count of its parts from 0, a hash of those parts and of the graph's description.
    #[serde(skip)]
    chains: Vec<Vec<u64>>,
}

impl Lineage {
    /// `tables` has the hash of each part.
    pub fn new(description_hash: u64, tables: &[Vec<u64>]) -> Self {
        Self {
            part_counts: tables.iter().map(|parts| parts.len() as u32).collect(),
            chains: tables.iter().map(|parts| chain(description_hash, parts)).collect(),
        }
    }

    /// With one more table, which has a description of its own.
    pub fn with_table(&self, description_hash: u64, parts: &[u64]) -> Self {
        Self {
            part_counts: self.part_counts.iter().copied().chain([parts.len() as u32]).collect(),
            chains: self.chains.iter().cloned().chain([chain(description_hash, parts)]).collect(),
        }
    }

    /// The graph's version when its tables had so many parts. None if they have fewer. Checkpoints store it, so its
    /// value must never change.
    pub fn version_at(&self, part_counts: &[u32]) -> Option<u64> {
        let mut links = self.chains.iter().zip(part_counts).map(|(chain, &count)| chain.get(count as usize));
        links
            .try_fold(0, |version, link| Some(hash(version, *link?)))
            .filter(|_| part_counts.len() == self.chains.len())
    }

    /// A hash that no growth changes.
    pub fn origin(&self) -> u64 {
        self.chains.iter().fold(0, |origin, chain| hash(origin, chain[chain.len().min(2) - 1]))
    }
}

fn chain(description_hash: u64, parts: &[u64]) -> Vec<u64> {
    let mut chain = vec![description_hash];
    parts.iter().for_each(|&part| chain.push(hash(chain[chain.len() - 1], part)));
    chain
}

impl PartialEq for Lineage {
    fn eq(&self, other: &Self) -> bool {
        self.part_counts == other.part_counts
    }
}
