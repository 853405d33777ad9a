//! Tables to the flat files of a cache entry.
//!
//! There is one path for all sizes. Files are written in sequence and read back through maps, threads hand their work
//! on in order, and whatever grows with the graph is a [`spill::SpillVec`], which moves to disk past the memory limit.

pub mod adjacency;
mod columns;
mod dates;
pub mod derived;
mod edges;
mod ids;
mod links;
mod mirrors;
mod nodes;
mod plan;
mod spill;
mod split_links;
mod splits;
mod values;

use std::sync::atomic::AtomicUsize;

use self::plan::Plan;
use super::cache::Staging;
use super::layout::{Layout, Names};
use super::tables::{Listing, Part, Reading, Table};
use super::workers::{ITEM_BYTES, Workers};
use super::{GraphError, Progress};
use crate::config::TableConfig;
use crate::storage::Storage;

/// What a compile may use.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    pub threads: usize,
    pub memory_bytes: usize,
    /// Whether small graphs get 64-bit offsets too.
    pub is_always_wide: bool,
}

/// The place and means to build one entry.
pub struct Workshop<'a> {
    staging: &'a Staging,
    progress: &'a Progress,
    allowance: Allowance,
    workers: Workers,
    /// What [`spill::SpillVec`]s may still take of the heap.
    spare_bytes: AtomicUsize,
}

impl<'a> Workshop<'a> {
    /// Shares the memory out: a quarter each to threads' buffers, their queues, large arrays and the output files.
    pub fn new(staging: &'a Staging, progress: &'a Progress, allowance: Allowance) -> Self {
        const DECODER_BYTES: usize = 32 << 20;
        let share_bytes = allowance.memory_bytes / 4;
        let threads = allowance.threads.min(share_bytes / DECODER_BYTES).max(1);
        let queue_len = (share_bytes / (threads + 2) / ITEM_BYTES).clamp(1, 32);
        let workers = Workers { threads, queue_len };
        Self { staging, progress, allowance, workers, spare_bytes: AtomicUsize::new(share_bytes) }
    }

    fn share_bytes(&self) -> usize {
        self.allowance.memory_bytes / 4
    }
}

/// A table, and what is to be made of it.
struct Input<'a> {
    table: Table<'a>,
    plan: Plan,
    /// Such as "the `user` nodes", for progress.
    title: String,
}

impl Input<'_> {
    fn begin_reading(&self, workshop: &Workshop) {
        workshop.progress.begin(format!("reading {}", self.title), self.table.size_bytes());
    }
}

pub fn title(noun: &str, type_name: &str, type_count: usize) -> String {
    if type_count == 1 { format!("the {noun}") } else { format!("the `{type_name}` {noun}") }
}

/// Compiles the tables, and the adjacency of all their edges.
pub fn compile(storage: &Storage, listing: &Listing, workshop: &Workshop) -> Result<Layout, GraphError> {
    let config = &listing.config;
    let reading = Reading { storage, workers: workshop.workers, progress: workshop.progress };
    // Every table is opened before any is read, so that a wrong column name is reported at once.
    let mut node_inputs = Vec::new();
    for (nodes, parts) in config.nodes.iter().zip(&listing.nodes) {
        let title = title("nodes", &nodes.name, config.nodes.len());
        node_inputs.push((!parts.is_empty()).then(|| open(reading, parts, &nodes.table, &["id"], title)).transpose()?);
    }
    let mut edge_inputs = Vec::new();
    for (edges, parts) in config.edges.iter().zip(&listing.edges) {
        let title = title("edges", &edges.name, config.edges.len());
        edge_inputs.push(open(reading, parts, &edges.table, &["src", "dst"], title)?);
    }

    let mut layout = Layout { nodes: Vec::new(), edges: Vec::new() };
    let mut numberings = Vec::new();
    for (index, input) in node_inputs.iter().enumerate() {
        let (ids, columns) = match input {
            Some(input) => nodes::from_table(workshop, input, &Names::nodes(index), config.numbered)?,
            None => (nodes::from_edges(workshop, index, &config.edges, &edge_inputs)?, Default::default()),
        };
        layout.nodes.push(nodes::write_ids(workshop, &Names::nodes(index), &config.nodes[index].name, &ids, columns)?);
        numberings.push(if config.numbered { ids::Numbering::identity(ids.len()) } else { ids::Numbering::new(ids)? });
    }

    let mut all_ends = Vec::new();
    for (index, input) in edge_inputs.iter().enumerate() {
        let (edges, ends) = edges::read(workshop, input, config, index, &numberings)?;
        layout.edges.push(edges);
        all_ends.push(ends);
    }
    drop(numberings);

    for (index, [src, dst]) in all_ends.iter().enumerate() {
        for is_reverse in [false, true].into_iter().take(1 + usize::from(layout.edges[index].reverse.is_some())) {
            let edges = adjacency::Edges::all(&layout, index, is_reverse, [src.values(), dst.values()]);
            adjacency::write(workshop, &edges, &Names::edges(index).direction(is_reverse))?;
        }
    }
    find_leaks(workshop, &mut layout)?;
    Ok(layout)
}

/// Notes the ways in which a held-out edge could get into batches. Each stream decides whether they matter to it.
fn find_leaks(workshop: &Workshop, layout: &mut Layout) -> Result<(), GraphError> {
    workshop.progress.begin("looking for edges that are listed twice", 0);
    let tables = (0..layout.edges.len()).map(|index| links::Links::open(workshop.staging, layout, index));
    let tables = tables.collect::<Result<Vec<_>, _>>()?;
    let mut findings = Vec::new();
    for (index, table) in tables.iter().enumerate() {
        findings.push((mirrors::find(&tables, index), split_links::find(workshop, table)?));
    }
    for (edges, (mirrors, found)) in layout.edges.iter_mut().zip(findings) {
        (edges.mirrors, edges.split_link, edges.split_event) = (mirrors, found.link, found.event);
    }
    Ok(())
}

fn open<'a>(
    reading: Reading<'a>,
    parts: &'a [Part],
    config: &'a TableConfig,
    keys: &[&'static str],
    title: String,
) -> Result<Input<'a>, GraphError> {
    reading.progress.begin(format!("finding the columns of {title}"), parts.iter().map(|part| part.size_bytes).sum());
    let table = Table::open(reading, parts, config)?;
    Ok(Input { plan: Plan::new(&table, keys)?, table, title })
}
