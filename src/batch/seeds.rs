//! Turns a rank's share of a step into the parts that the sampler expands.

use super::lists::Runs;
use super::negatives::Negatives;
use super::recipe::Recipe;
use super::source::Source;
use crate::config::{Exclude, Task};
use crate::mix::{DrawnSeed, StepPlan};
use crate::sample::{Exclusions, Key, Part, Subgraphs, Topology};

/// What a key is for, so that no two purposes share random numbers.
#[derive(Clone, Copy)]
enum Purpose {
    Merged,
    Disjoint,
    Negative,
}

/// Whose a part is.
#[derive(Clone, Copy)]
pub struct Owner {
    pub source: u32,
    /// The seed's row, or its column of the label index. -1 for a merged part.
    pub seed: i64,
}

/// A batch's seeds.
///
/// For links, the *label index* has a column for each positive and then rounds of negatives, in which the column
/// `round * positives + i` belongs to positive `i`.
#[derive(Default)]
pub struct Seeds {
    pub drawn: Vec<DrawnSeed>,
    /// For each source.
    pub counts: Vec<i64>,
    /// For each part.
    pub owners: Vec<Owner>,
    /// The user's own values, for each seed or column.
    pub times: Vec<u64>,
    /// The positions of each column's source, then those of its destination.
    pub label_index: Vec<u32>,
    /// The positives' edge numbers, and their sources.
    pub edge_numbers: Vec<u64>,
    pub edge_sources: Runs,
    pub exclusions: Exclusions,
    distinct_ends: Vec<u32>,
}

/// One source's share of a batch.
struct Share<'a> {
    source: &'a Source,
    topology: &'a Topology<'a>,
    topology_index: u32,
    key: Key,
    seeds: &'a [DrawnSeed],
    /// The index of its first seed in the batch.
    first: usize,
}

impl Share<'_> {
    fn key(&self, purpose: Purpose) -> Key {
        self.key.with(purpose as u64)
    }

    fn time(&self, seed: &DrawnSeed) -> Option<i64> {
        self.source.time_kind.and_then(|_| self.source.seeds.time(seed.index))
    }
}

impl Seeds {
    /// Makes the parts for `self.drawn`, and returns the topologies that they refer to.
    pub fn place<'r>(&mut self, recipe: &'r Recipe, plan: &StepPlan, out: &mut Subgraphs) -> Vec<Topology<'r>> {
        let batch = &recipe.config.batch;
        let drawn = std::mem::take(&mut self.drawn);
        let rounds = if batch.task == Task::Link { 1 + batch.negatives as usize } else { 1 };
        out.clear();
        self.counts.clear();
        self.counts.resize(recipe.sources.len(), 0);
        self.owners.clear();
        self.times.resize(if batch.temporal { rounds * drawn.len() } else { 0 }, 0);
        self.label_index.resize(if batch.task == Task::Link { 2 * rounds * drawn.len() } else { 0 }, 0);
        self.edge_numbers.clear();
        self.edge_sources.clear();
        self.exclusions.clear();

        let mut topologies = Vec::new();
        let mut first = 0;
        for seeds in drawn.chunk_by(|left, right| left.source == right.source) {
            let index = seeds[0].source as usize;
            let (source, graph_id) = (&recipe.sources[index], recipe.graph_ids[index]);
            let topology = Topology::new(&source.graph, graph_id, &source.fanouts, &source.is_excludable);
            let key = source.name_key.with(plan.seed).with(plan.step);
            let share =
                Share { source, topology: &topology, topology_index: topologies.len() as u32, key, seeds, first };
            match batch.task {
                Task::Node => self.place_nodes(&share, out),
                Task::Link => {
                    self.draw_ends(&share, drawn.len(), batch.exclude, graph_id);
                    self.place_ends(&share, drawn.len(), out);
                }
            }
            self.counts[index] = seeds.len() as i64;
            first += seeds.len();
            topologies.push(topology);
        }
        self.exclusions.finish();
        self.drawn = drawn;
        topologies
    }

    fn place_nodes(&mut self, share: &Share<'_>, out: &mut Subgraphs) {
        let seeds = &share.source.seeds;
        let first_node = share.topology.nodes_of(seeds.type_index).start;
        let node = |seed: &DrawnSeed| first_node + seeds.node(seed.index);
        if share.source.is_merged {
            out.add_part(self.merged_part(share), share.seeds.iter().map(node));
        } else {
            for (row, seed) in (share.first..).zip(share.seeds) {
                out.add_part(self.disjoint_part(share, seed, row, 0), [node(seed)]);
            }
        }
    }

    /// Fills the share's columns of the label index with flat node numbers.
    fn draw_ends(&mut self, share: &Share<'_>, positives: usize, exclude: Exclude, graph_id: u32) {
        let seeds = &share.source.seeds;
        let edge_type = &share.source.graph.edge_types[seeds.type_index];
        let [from, to] = [edge_type.from, edge_type.to].map(|node_type| share.topology.nodes_of(node_type));
        let (receivers, columns) = (&share.source.graph.node_types[edge_type.to], self.label_index.len() / 2);
        for (positive, seed) in (share.first..).zip(share.seeds) {
            let edge = seeds.edge(seed.index);
            let (src, dst) = (from.start + edge.src, to.start + edge.dst);
            // Keyed by the edge too, or a test split would get the very negatives that training has taught the model.
            let key = share.key(Purpose::Negative).with(seed.position).with(edge.number);
            let mut negatives = Negatives::new(receivers, edge.dst, share.time(seed), key);
            for column in (positive..columns).step_by(positives) {
                self.label_index[column] = src;
                self.label_index[columns + column] = if column == positive { dst } else { to.start + negatives.draw() };
            }
            self.edge_numbers.push(edge.number);
            if share.source.excludes(exclude, edge.number) {
                self.exclusions.add(graph_id, [src, dst]);
            }
        }
        self.edge_sources.push(share.seeds[0].source.into(), share.seeds.len());
    }

    /// Makes the share's ends into seed nodes, and leaves their positions in the label index.
    fn place_ends(&mut self, share: &Share<'_>, positives: usize, out: &mut Subgraphs) {
        // The label index is `2 * rounds` blocks, each with a cell for every positive.
        let columns = self.label_index.len() / 2;
        let cells = (0..2 * columns / positives).flat_map(|block| {
            (block * positives + share.first..).zip(share.seeds).map(move |(cell, seed)| (block, cell, seed))
        });
        if share.source.is_merged {
            self.distinct_ends.clear();
            self.distinct_ends.extend(cells.clone().map(|(_, cell, _)| self.label_index[cell]));
            self.distinct_ends.sort_unstable();
            self.distinct_ends.dedup();
            let first = out.add_part(self.merged_part(share), self.distinct_ends.iter().copied());
            for (_, cell, _) in cells {
                let node = self.label_index[cell];
                self.label_index[cell] = first + self.distinct_ends.partition_point(|&other| other < node) as u32;
            }
        } else {
            for (block, cell, seed) in cells {
                let part = self.disjoint_part(share, seed, cell % columns, block);
                self.label_index[cell] = out.add_part(part, [self.label_index[cell]]);
            }
        }
    }

    fn merged_part(&mut self, share: &Share<'_>) -> Part {
        self.owners.push(Owner { source: share.seeds[0].source, seed: -1 });
        Part { topology: share.topology_index, key: share.key(Purpose::Merged), time: None }
    }

    /// `end` tells apart the parts of one seed edge and its negatives.
    fn disjoint_part(&mut self, share: &Share<'_>, seed: &DrawnSeed, row: usize, end: usize) -> Part {
        let time = share.time(seed);
        if let (Some(kind), Some(time)) = (share.source.time_kind, time) {
            self.times[row] = kind.value_bits(time);
        }
        self.owners.push(Owner { source: seed.source, seed: row as i64 });
        let key = share.key(Purpose::Disjoint).with(seed.position).with(end as u64);
        Part { topology: share.topology_index, key, time }
    }
}
