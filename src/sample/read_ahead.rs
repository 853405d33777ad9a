//! Starts all of a hop's reads at once where the adjacency is not in memory. None of it changes any result.
//!
//! Page faults would make one read at a time, each of a huge page or more. While the adjacency is in memory, this costs
//! a look at the clock for each hop, and a few probes a second.

use std::collections::HashSet;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::subgraphs::Subgraphs;
use super::topology::{Relation, Topology};
use crate::graph::mapped::Mapped;
use crate::graph::{PagingGuard, read_rows_ahead};
use crate::work::HUGE_PAGE_BYTES;

/// So long, a hop that was found in memory is taken to stay there.
const TRUST: Duration = Duration::from_millis(250);
/// About so many columns of a hop are probed, over all its graphs and relations.
const PROBES: usize = 64;
/// A hub's edges are left to page faults if they have more bytes than this for each that will be picked.
const MAX_BYTES_PER_PICK: usize = 256 << 10;

/// What a hop reads.
#[derive(Clone, Copy)]
pub struct HopReads {
    pub hop: usize,
    /// The first level that it expands; the last is `hop`.
    pub first_level: usize,
    pub needs_edge_numbers: bool,
    /// Whether the strategy looks at every edge of a column, whatever the fanout.
    pub scans_columns: bool,
}

#[derive(Default)]
pub struct ReadAhead {
    /// Each a graph's address and a hop.
    trusted: HashSet<(usize, usize)>,
    trusted_until: Option<Instant>,
    /// The arrays that were read whole and did not stay in memory.
    too_large: Vec<Weak<Mapped>>,
    /// Those that were read whole for a small batch. Once is enough, since free memory says nothing of a cgroup's.
    read_once: Vec<Weak<Mapped>>,
}

impl ReadAhead {
    /// Keep the result until the hop has ended.
    #[inline(never)]
    #[must_use]
    pub fn before_hop(&mut self, reads: HopReads, topologies: &[Topology<'_>], out: &Subgraphs) -> Vec<PagingGuard> {
        let mut guards = Vec::new();
        let now = Instant::now();
        if self.trusted_until.is_none_or(|until| now >= until) {
            self.trusted.clear();
            self.trusted_until = Some(now + TRUST);
        }
        for (index, topology) in topologies.iter().enumerate() {
            let key = (topology.graph_address, reads.hop);
            if self.trusted.contains(&key) {
                continue;
            }
            let nodes = (reads.first_level..=reads.hop).map(|level| out.nodes_of_topology(level, index as u32));
            let probe_count = (PROBES / (topologies.len() * topology.relations.len()).max(1)).max(2);
            let mut sample =
                nodes.clone().flat_map(|nodes| nodes.iter().step_by(nodes.len().div_ceil(probe_count).max(1)));
            if sample.all(|&node| is_in_memory(reads, topology, node)) {
                self.trusted.insert(key);
            } else {
                guards.extend(self.read(reads, topology, nodes.flatten().copied()));
            }
        }
        guards
    }

    fn read(&mut self, reads: HopReads, topology: &Topology<'_>, nodes: impl Iterator<Item = u32>) -> Vec<PagingGuard> {
        let mut guards = Vec::new();
        let mut receivers = vec![Vec::new(); topology.relations.len()];
        for node in nodes {
            topology.incoming(node).for_each(|index| receivers[index].push(node));
        }
        let mut sampled: Vec<_> = topology.relations.iter().zip(receivers).collect();
        sampled.retain(|(relation, nodes)| relation.fanouts[reads.hop] != 0 && !nodes.is_empty());

        // The offsets say where the rest is, so theirs are all started before any is waited for.
        for (relation, nodes) in &mut sampled {
            nodes.sort_unstable();
            if !self.load_whole(&relation.csc.offsets, expected_columns(reads, relation, nodes.len())) {
                let rows = nodes.iter().map(|&node| u64::from(relation.receiver(node))).flat_map(|row| [row, row + 1]);
                guards.push(read_rows_ahead(&relation.csc.offsets, index_bytes(relation), &rows.collect::<Vec<_>>()));
            }
        }
        for (relation, nodes) in &sampled {
            let pick_count = usize::try_from(relation.fanouts[reads.hop]).ok().filter(|_| !reads.scans_columns);
            let max_bytes = pick_count.map_or(usize::MAX, |count| count * MAX_BYTES_PER_PICK);
            for (array, value_bytes) in edge_arrays(reads, relation) {
                if !self.load_whole(array, expected_columns(reads, relation, nodes.len())) {
                    let columns = nodes.iter().map(|&node| relation.edges_to(node));
                    let bytes = columns.map(|edges| edges.start * value_bytes..edges.end * value_bytes);
                    let worth_reading = bytes.filter(|bytes| (1..=max_bytes).contains(&bytes.len()));
                    guards.push(array.read_ranges_ahead(&worth_reading.collect::<Vec<_>>()));
                }
            }
        }
        guards
    }

    /// Pages that are read ahead are small ones, and stay so. So an array of which a batch touches a good share is read
    /// whole, into huge pages, until it proves not to fit. So is, once, one that fits in free memory and of which a batch
    /// touches most huge pages. Returns whether it is now in memory.
    fn load_whole(&mut self, array: &Arc<Mapped>, column_count: usize) -> bool {
        let size_bytes = array.bytes().len();
        let is_good_share = column_count.saturating_mul(4 * rustix::param::page_size()) >= size_bytes;
        let is_in = |arrays: &[Weak<Mapped>]| arrays.iter().any(|known| known.as_ptr() == Arc::as_ptr(array));
        if is_in(&self.too_large) {
            return false;
        }
        if !is_good_share {
            let is_spread = column_count.saturating_mul(2 * HUGE_PAGE_BYTES) >= size_bytes;
            if !is_spread || is_in(&self.read_once) || size_bytes as u64 > free_memory_bytes() / 2 {
                return false;
            }
            self.read_once.retain(|known| known.strong_count() > 0);
            self.read_once.push(Arc::downgrade(array));
        }
        let mut offsets = (0..size_bytes).step_by(size_bytes.div_ceil(PROBES).max(1));
        let fits = array.load(0, size_bytes) && offsets.all(|offset| array.is_in_memory(offset));
        if !fits {
            self.too_large.retain(|known| known.strong_count() > 0);
            self.too_large.push(Arc::downgrade(array));
        }
        fits
    }
}

/// Whether a node's columns seem to be. Finding that out waits for no disk.
fn is_in_memory(reads: HopReads, topology: &Topology<'_>, node: u32) -> bool {
    let relations = topology.relations[topology.incoming(node)].iter();
    relations.filter(|relation| relation.fanouts[reads.hop] != 0).all(|relation| {
        relation.csc.offsets.is_in_memory(relation.receiver(node) as usize * index_bytes(relation)) && {
            let edges = relation.edges_to(node);
            edges.is_empty() || edge_arrays(reads, relation).all(|(array, size)| array.is_in_memory(edges.start * size))
        }
    })
}

/// The arrays with a value for each edge that the hop reads, each with the bytes of one value.
fn edge_arrays<'a>(reads: HopReads, relation: &Relation<'a>) -> impl Iterator<Item = (&'a Arc<Mapped>, usize)> {
    let csc = relation.csc;
    let arrays = [
        Some((&csc.senders, size_of::<u32>())),
        reads.needs_edge_numbers.then(|| (&csc.edge_numbers, index_bytes(relation))),
        csc.times.as_ref().map(|times| (times, size_of::<i64>())),
        csc.cumulative_weights.as_ref().map(|sums| (sums, size_of::<f64>())),
    ];
    arrays.into_iter().flatten()
}

/// What can be filled without pushing anything out of the page cache.
fn free_memory_bytes() -> u64 {
    let host = rustix::system::sysinfo();
    host.freeram.saturating_mul(host.mem_unit.into())
}

fn index_bytes(relation: &Relation<'_>) -> usize {
    if relation.csc.is_wide { size_of::<u64>() } else { size_of::<u32>() }
}

/// About how many columns the batch's last hop will have, if this one has `column_count`.
fn expected_columns(reads: HopReads, relation: &Relation<'_>, column_count: usize) -> usize {
    let node_count = relation.csc.offsets.bytes().len() / index_bytes(relation);
    let mean_degree = relation.senders.len().div_ceil(node_count.max(1));
    let fanouts = relation.fanouts[reads.hop..relation.fanouts.len() - 1].iter();
    let growths = fanouts.map(|&fanout| usize::try_from(fanout).map_or(mean_degree, |fanout| fanout.min(mean_degree)));
    growths.fold(column_count, |count, growth| count.saturating_mul(growth.max(1)))
}
