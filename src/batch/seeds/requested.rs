//! Takes a batch's seeds from a trainer's request.

use super::batch_seeds::{BatchSeeds, Purpose, Seed};
use super::links::{NoNegative, SeedLink};
use crate::batch::source::{Hiding, Source};
use crate::channel::{SeedRequest, TimeFormat};
use crate::config::{Exclude, Side, StreamConfig};
use crate::graph::{NodeType, Number, TimeKind};
use crate::sample::Key;

/// One request, with the source and the seed type that it names looked up. Errors say what is wrong with it.
#[derive(Clone, Copy)]
pub struct RequestedSeeds<'a> {
    pub request: &'a SeedRequest,
    /// As many as the request says.
    pub values: &'a [i64],
    pub rank: u32,
    pub config: &'a StreamConfig,
    pub source: &'a Source,
    pub source_index: u32,
    pub negative_count: usize,
}

impl RequestedSeeds<'_> {
    pub fn choose(&self, out: &mut BatchSeeds) -> Result<(), String> {
        let Self { request, source, .. } = *self;
        let count = request.count as usize;
        let (ids, times) = self.values.split_at(self.values.len() - if request.time.is_some() { count } else { 0 });
        // No step has this number, so a request never repeats a step's draws.
        (out.random_seed, out.step) = (self.key(), u64::MAX);
        out.seeds.clear();
        out.seeds.extend((0..request.count).map(|position| Seed {
            source: self.source_index,
            position,
            row: 0,
            time: None,
        }));
        out.links.clear();
        out.nodes.clear();
        if request.are_edges {
            self.set_times(times, out)?;
            return self.add_links(ids, out);
        }
        add_nodes("nodes", ids, &source.graph.node_types[source.seeds.type_index], &mut out.nodes)?;
        self.set_times(times, out)
    }

    fn key(&self) -> u64 {
        let SeedRequest { key, seed, step, ordinal, .. } = *self.request;
        key.unwrap_or_else(|| Key::default().with(seed).with(self.rank).with(step).with(ordinal).into())
    }

    fn set_times(&self, given: &[i64], out: &mut BatchSeeds) -> Result<(), String> {
        match (self.source.time_kind, self.request.time) {
            (None, None) => {}
            (None, Some(_)) => return Err("`time` would have no effect, since the stream is not `temporal`".to_owned()),
            (Some(kind), Some(format)) => {
                for (seed, &bits) in out.seeds.iter_mut().zip(given) {
                    seed.time = Some(time_key(kind, format, bits)?);
                }
            }
            (Some(_), None) if self.request.are_edges || self.source.seed_table.is_some() => {
                return Err("the stream is `temporal`, so these seeds need a `time`".to_owned());
            }
            (Some(_), None) => {
                let seeds = &self.source.seeds;
                seeds.time_kind().map_err(|lack| format!("the stream is `temporal`, so give a `time`: {lack}"))?;
                for (seed, &node) in out.seeds.iter_mut().zip(&out.nodes) {
                    seed.time = seeds.time(node.into());
                }
            }
        }
        Ok(())
    }

    fn add_links(&self, ids: &[i64], out: &mut BatchSeeds) -> Result<(), String> {
        let Self { source, config, .. } = *self;
        let (count, edges) = (out.seeds.len(), &source.graph.edge_types[source.seeds.type_index]);
        let (senders, receivers) = (&source.graph.node_types[edges.from], &source.graph.node_types[edges.to]);
        let row_count = (1 + self.negative_count) * count;
        add_nodes("edges", &ids[..count], senders, &mut out.nodes)?;
        while out.nodes.len() < row_count {
            out.nodes.extend_from_within(..count);
        }
        add_nodes("edges", &ids[count..2 * count], receivers, &mut out.nodes)?;
        add_nodes("negatives", &ids[2 * count..], receivers, &mut out.nodes)?;
        // As for a seed table's pair, which may or may not be an edge.
        let hiding = match config.batch.exclude {
            Exclude::Nothing => Hiding::Nothing,
            Exclude::WhereVisible if config.batch.temporal => Hiding::Itself,
            Exclude::WhereVisible | Exclude::All => Hiding::Pair,
        };
        out.links.resize(count, hiding);
        if out.nodes.len() < 2 * row_count { self.draw_negatives(row_count, out) } else { Ok(()) }
    }

    fn draw_negatives(&self, row_count: usize, out: &mut BatchSeeds) -> Result<(), String> {
        let (Self { source, config, .. }, count) = (*self, out.seeds.len());
        let (edges, key) = (&source.graph.edge_types[source.seeds.type_index], out.key(source, Purpose::Negative));
        let replaced = match config.batch.negative_kind.side {
            Side::Src => [edges.from; 2],
            Side::Dst => [edges.to; 2],
            Side::Both => [edges.from, edges.to],
        };
        for node_type in replaced.into_iter().filter(|_| config.batch.temporal_nodes) {
            source.graph.node_types[node_type].times().map_err(|fault| format!("cannot draw negatives: {fault}"))?;
        }
        out.nodes.resize(2 * row_count, 0);
        for (positive, seed) in out.seeds.iter().enumerate() {
            let (nodes, mut row) = (&mut out.nodes, positive);
            let link =
                SeedLink { source, edges, pair: [nodes[positive], nodes[row_count + positive]], time: seed.time };
            let add = |[src, dst]: [u32; 2]| {
                row += count;
                (nodes[row], nodes[row_count + row]) = (src, dst);
            };
            link.draw_negatives(config, self.negative_count, key.with(seed.position), add).map_err(|NoNegative| {
                format!(
                    "the pair {:?} can have no negative, since no other node exists at its time or makes a false pair; \
                     give `negatives`",
                    link.pair
                )
            })?;
        }
        Ok(())
    }
}

fn add_nodes(argument: &str, numbers: &[i64], nodes: &NodeType, out: &mut Vec<u32>) -> Result<(), String> {
    if let Some(number) = numbers.iter().find(|number| !(0..nodes.count.into()).contains(*number)) {
        let NodeType { name, count, .. } = nodes;
        return Err(format!(
            "`{argument}` has the node number {number}, but there are {count} `{name}` nodes, numbered from 0; \
             node_numbers() gives the numbers of original ids"
        ));
    }
    out.extend(numbers.iter().map(|&number| number as u32));
    Ok(())
}

/// Refuses what could be meant in another unit, and what would have to be rounded.
fn time_key(kind: TimeKind, format: TimeFormat, bits: i64) -> Result<i64, String> {
    let float = f64::from_bits(bits as u64);
    match (kind, format) {
        (TimeKind::Timestamp, TimeFormat::Timestamp) => Ok(bits),
        (TimeKind::Timestamp, _) => Err("the graph's times are timestamps, so `time` must be datetimes too".to_owned()),
        (_, TimeFormat::Timestamp) => Err(format!("the graph's times are {kind}, so `time` cannot be datetimes")),
        (_, TimeFormat::Integer) => Ok(kind.key(Number::Int(bits), None)),
        (_, TimeFormat::Float) if float.is_nan() || kind != TimeKind::Float && float != float.trunc() => {
            Err(format!("`time` has {float}, but the graph's times are {kind}"))
        }
        (_, TimeFormat::Float) => Ok(kind.key(Number::Float(float), None)),
    }
}
