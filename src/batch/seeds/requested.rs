//! Takes a batch's seeds from a trainer's request.

use super::batch_seeds::{BatchSeeds, Purpose, Seed, SeedLink};
use super::negatives::Negatives;
use crate::batch::source::Source;
use crate::channel::{SeedRequest, TimeFormat};
use crate::config::{BatchConfig, Exclude};
use crate::graph::{NodeType, Number, TimeKind};
use crate::sample::Key;

/// One request, with the source and the seed type that it names looked up. Errors say what is wrong with it.
pub struct RequestedSeeds<'a> {
    pub request: &'a SeedRequest,
    /// As many as the request says.
    pub values: &'a [i64],
    pub rank: u32,
    pub config: &'a BatchConfig,
    pub source: &'a Source,
    pub source_index: u32,
}

impl RequestedSeeds<'_> {
    pub fn negatives_per_seed(&self) -> usize {
        self.request.negatives.unwrap_or(self.config.negatives.into()) as usize
    }

    pub fn choose(&self, out: &mut BatchSeeds) -> Result<(), String> {
        let Self { request, source, .. } = *self;
        let count = request.count as usize;
        let (ids, times) = self.values.split_at(self.values.len() - if request.time.is_some() { count } else { 0 });
        // No step has this number, so a request never repeats a step's draws.
        (out.random_seed, out.step) = (self.key(), u64::MAX);
        out.seeds.clear();
        out.seeds.extend((0..request.count).map(|position| Seed { source: self.source_index, position, time: None }));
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
            (Some(_), None) if self.request.are_edges => {
                return Err("the stream is `temporal`, so `edges` need a `time`".to_owned());
            }
            (Some(_), None) => {
                let seeds = &self.source.seeds;
                seeds.check_times().map_err(|lack| format!("the stream is `temporal`, so give a `time`: {lack}"))?;
                for (seed, &node) in out.seeds.iter_mut().zip(&out.nodes) {
                    seed.time = seeds.time_of_row(node as usize);
                }
            }
        }
        Ok(())
    }

    fn add_links(&self, ids: &[i64], out: &mut BatchSeeds) -> Result<(), String> {
        let Self { source, config, .. } = *self;
        let (count, edges) = (out.seeds.len(), &source.graph.edge_types[source.seeds.type_index]);
        let (senders, receivers) = (&source.graph.node_types[edges.from], &source.graph.node_types[edges.to]);
        let row_count = (1 + self.negatives_per_seed()) * count;
        add_nodes("edges", &ids[..count], senders, &mut out.nodes)?;
        while out.nodes.len() < row_count {
            out.nodes.extend_from_within(..count);
        }
        add_nodes("edges", &ids[count..2 * count], receivers, &mut out.nodes)?;
        add_nodes("negatives", &ids[2 * count..], receivers, &mut out.nodes)?;
        // The pair may be an edge, and nothing tells which.
        let is_excluded = match config.exclude {
            Exclude::Nothing => false,
            Exclude::WhereVisible => source.time_kind.is_none(),
            Exclude::All => true,
        };
        out.links.resize(count, SeedLink { edge_number: 0, is_excluded });
        if out.nodes.len() < 2 * row_count { self.draw_negatives(receivers, row_count, out) } else { Ok(()) }
    }

    fn draw_negatives(&self, receivers: &NodeType, row_count: usize, out: &mut BatchSeeds) -> Result<(), String> {
        let (count, key) = (out.seeds.len(), out.key(self.source, Purpose::Negative));
        out.nodes.resize(2 * row_count, 0);
        for (positive, seed) in out.seeds.iter().enumerate() {
            let existing = receivers.by_time.as_ref().zip(seed.time).map(|(nodes, time)| nodes.existing_at(time).len());
            if existing.unwrap_or(receivers.count as usize) < 2 {
                return Err(format!(
                    "seed edge {positive} can have no negative, since fewer than two `{}` nodes exist for it; give \
                     `negatives`",
                    receivers.name
                ));
            }
            let mut negatives =
                Negatives::new(receivers, out.nodes[row_count + positive], seed.time, key.with(seed.position));
            for row in (count + positive..row_count).step_by(count) {
                out.nodes[row_count + row] = negatives.draw();
            }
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
