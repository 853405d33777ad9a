//! Expands seeds hop by hop, with any sampler.

use std::ops::Range;

use super::expanded::{Expanded, Owner};
use crate::batch::seeds::{BatchSeeds, Purpose, Seed};
use crate::batch::source::{Hiding, Source};
use crate::config::BatchConfig;
use crate::sample::cpu::Cpu;
use crate::sample::{EdgeDetails, Exclusions, Key, OverLimit, OwnLink, Rules, Sampler, SizeLimit, Subgraph, Topology};

#[derive(Default)]
pub struct Hops {
    pub cpu: Cpu,
    sampler: Sampler,
    exclusions: Exclusions,
    distinct_ends: Vec<u32>,
}

/// One source's seeds in a batch.
struct Group<'a> {
    all: &'a BatchSeeds,
    /// Into `all.seeds`.
    indexes: Range<usize>,
    source: &'a Source,
    topology: &'a Topology<'a>,
    topology_index: u32,
}

impl Hops {
    pub fn expand(
        &mut self,
        config: &BatchConfig,
        sources: &[Source],
        seeds: &BatchSeeds,
        (details, limit): (EdgeDetails, SizeLimit),
        out: &mut Expanded,
    ) -> Result<(), OverLimit> {
        out.clear();
        out.label_index.resize(if seeds.links.is_empty() { 0 } else { seeds.nodes.len() }, 0);
        self.exclusions.clear();

        let (mut topologies, mut first) = (Vec::new(), 0);
        for own in seeds.seeds.chunk_by(|left, right| left.source == right.source) {
            let source = &sources[own[0].source as usize];
            let topology = Topology::new(&source.graph, source.graph_id, &source.fanouts, &source.is_excludable);
            let indexes = first..first + own.len();
            let group =
                Group { all: seeds, indexes, source, topology: &topology, topology_index: topologies.len() as u32 };
            if seeds.links.is_empty() {
                group.place_nodes(out)
            } else {
                self.place_ends(&group, config.negative_kind.is_triplet, out)
            }
            out.node_type_count = source.graph.node_types.len();
            out.flat_numbers.extend((0..out.node_type_count).map(|node_type| topology.nodes_of(node_type)));
            first += own.len();
            topologies.push(topology);
        }
        self.exclusions.finish();

        let rules = Rules {
            hop_count: config.hop_count(),
            layout: config.layout,
            kind: config.sampler,
            replace: config.replace,
            keeps_edge_numbers: details.numbers,
            keeps_edge_types: details.types,
        };
        self.sampler.expand(self.cpu, rules, limit, &topologies, &self.exclusions, &mut out.subgraphs)
    }

    /// Makes the ends of seed edges and negatives into seed nodes, and notes their positions.
    fn place_ends(&mut self, group: &Group<'_>, is_triplet: bool, out: &mut Expanded) {
        let (BatchSeeds { seeds, links, nodes, .. }, source) = (group.all, group.source);
        let (edges, row_count) = (&source.graph.edge_types[source.seeds.type_index], group.all.row_count());
        let [first_src, first_dst] = [edges.from, edges.to].map(|node_type| group.topology.nodes_of(node_type).start);
        let flat = |cell: usize| nodes[cell] + if cell < row_count { first_src } else { first_dst };
        let ends = |index: usize| [flat(index), flat(row_count + index)];
        for index in group.indexes.clone().filter(|&index| links[index] == Hiding::Pair) {
            self.exclusions.add(source.graph_id, ends(index));
        }

        let cells = (0..nodes.len() / seeds.len())
            .flat_map(|block| group.indexes.clone().map(move |index| (block, block * seeds.len() + index, index)));
        if source.is_merged {
            self.distinct_ends.clear();
            self.distinct_ends.extend(cells.clone().map(|(_, cell, _)| flat(cell)));
            self.distinct_ends.sort_unstable();
            self.distinct_ends.dedup();
            let first = group.add_merged(self.distinct_ends.iter().copied(), out);
            for (_, cell, _) in cells {
                let node = flat(cell);
                out.label_index[cell] = first + self.distinct_ends.partition_point(|&other| other < node) as u32;
            }
        } else {
            let key = group.all.key(source, Purpose::Disjoint);
            for (block, cell, index) in cells {
                let time = seeds[index].time.filter(|_| links[index] == Hiding::Itself);
                let own_link = time.map(|time| OwnLink { ends: ends(index), time });
                out.label_index[cell] = match is_triplet && block > 0 && cell < row_count {
                    true => out.label_index[index],
                    false => {
                        group.add_disjoint(key, (seeds[index], own_link), [cell % row_count, block], flat(cell), out)
                    }
                };
            }
        }
    }
}

impl Group<'_> {
    fn place_nodes(&self, out: &mut Expanded) {
        let first_node = self.topology.nodes_of(self.source.seeds.type_index).start;
        let flat = |index: usize| first_node + self.all.nodes[index];
        if self.source.is_merged {
            self.add_merged(self.indexes.clone().map(flat), out);
        } else {
            let key = self.all.key(self.source, Purpose::Disjoint);
            for index in self.indexes.clone() {
                self.add_disjoint(key, (self.all.seeds[index], None), [index, 0], flat(index), out);
            }
        }
    }

    /// Returns the position of the first node.
    fn add_merged(&self, nodes: impl Iterator<Item = u32>, out: &mut Expanded) -> u32 {
        out.owners.push(Owner { source: self.all.seeds[self.indexes.start].source, seed: -1 });
        let key = self.all.key(self.source, Purpose::Merged);
        let visible = self.source.visibility.at(None);
        out.subgraphs.add(Subgraph { topology: self.topology_index, key, visible, own_link: None }, nodes)
    }

    /// Returns the node's position. `block` tells apart the subgraphs of one seed edge and its negatives.
    fn add_disjoint(
        &self,
        key: Key,
        (seed, own_link): (Seed, Option<OwnLink>),
        [row, block]: [usize; 2],
        node: u32,
        out: &mut Expanded,
    ) -> u32 {
        out.owners.push(Owner { source: seed.source, seed: row as i64 });
        let key = key.with(seed.position).with(block as u64);
        let visible = self.source.visibility.at(seed.time);
        out.subgraphs.add(Subgraph { topology: self.topology_index, key, visible, own_link }, [node])
    }
}
