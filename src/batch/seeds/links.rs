//! Gives a seed edge its negatives.

use super::negatives::{Negatives, Positive};
use super::true_pairs::TruePairs;
use crate::batch::source::Source;
use crate::config::{Side, StreamConfig};
use crate::graph::EdgeType;
use crate::mix::Mode;
use crate::sample::Key;

const SRC: usize = 0;
const DST: usize = 1;

/// Every node that could replace an end is the seed's own, does not exist yet, or makes a true pair.
#[derive(Debug)]
pub struct NoNegative;

/// One of a source's edge types, and a pair of its nodes.
pub struct SeedLink<'a> {
    pub source: &'a Source,
    pub edges: &'a EdgeType,
    pub pair: [u32; 2],
    pub time: Option<i64>,
}

impl SeedLink<'_> {
    /// Hands `take` so many pairs, drawn as the stream says.
    pub fn draw_negatives(
        &self,
        config: &StreamConfig,
        count: usize,
        key: Key,
        mut take: impl FnMut([u32; 2]),
    ) -> Result<(), NoNegative> {
        let (&Self { source, edges, pair, time }, kind) = (self, &config.batch.negative_kind);
        let is_eval = config.mode == Mode::Eval;
        let true_pairs = kind.filter.unwrap_or(is_eval).then(|| TruePairs::new(source, edges, is_eval, time));
        let positive = Positive { source, edges, pair, time, by: kind.by, true_pairs };
        let mut by_end = [None, None];
        let mut draw = |end: usize| {
            let key = if end == DST { key } else { key.with(1u64) };
            let mut negative = pair;
            negative[end] = by_end[end].get_or_insert_with(|| Negatives::new(&positive, end, key)).draw()?;
            Some(negative)
        };
        for round in 0..count {
            let negative = match kind.side {
                Side::Dst => draw(DST),
                Side::Src => draw(SRC),
                Side::Both => {
                    // The ends take turns, and which goes first is drawn, so that one negative a seed serves both.
                    let end = (key.with(2u64).draws().below(2) + round) % 2;
                    draw(end).or_else(|| draw(1 - end))
                }
            };
            take(negative.ok_or(NoNegative)?);
        }
        Ok(())
    }

    /// The pair with a listed node at the end that the stream replaces.
    pub fn with_listed(&self, side: Side, node: u32) -> [u32; 2] {
        if side == Side::Src { [node, self.pair[DST]] } else { [self.pair[SRC], node] }
    }
}
