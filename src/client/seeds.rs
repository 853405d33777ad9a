//! Seeds that the trainer chooses.

use super::error::Error;
use crate::channel::{SeedRequest, SeedType, TimeFormat};

/// What one batch of [`Loader::sample`](super::Loader::sample) is about. Seeds keep their order and their repeats.
///
/// ```
/// use graphfeed::{SeedTimes, Seeds};
/// let nodes = Seeds::nodes([3, 17, 3]).source("acm");
/// let pairs = Seeds::edges([[0, 5], [2, 7]]).negatives([8, 9, 1, 4]).time(SeedTimes::Integers(vec![2024]));
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Seeds {
    request: SeedRequest,
    /// The nodes, or all `src` and then all `dst`.
    ids: Vec<i64>,
    negatives: Option<Vec<i64>>,
    time_bits: Vec<i64>,
}

/// One for each seed, or one for all.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum SeedTimes {
    Integers(Vec<i64>),
    Floats(Vec<f64>),
    /// Nanoseconds since the Unix epoch.
    Timestamps(Vec<i64>),
}

impl Seeds {
    /// By node number.
    pub fn nodes(nodes: impl IntoIterator<Item = i64>) -> Self {
        let ids = Vec::from_iter(nodes);
        Self::new(SeedRequest { count: ids.len() as u64, ..SeedRequest::default() }, ids)
    }

    /// For a link stream, each as `src` and `dst`. They need not be in the graph.
    pub fn edges(pairs: impl IntoIterator<Item = [i64; 2]>) -> Self {
        let (src, dst): (Vec<_>, Vec<_>) = pairs.into_iter().map(|[src, dst]| (src, dst)).unzip();
        Self::new(
            SeedRequest { count: src.len() as u64, are_edges: true, ..SeedRequest::default() },
            [src, dst].concat(),
        )
    }

    fn new(request: SeedRequest, ids: Vec<i64>) -> Self {
        Self { request, ids, negatives: None, time_bits: Vec::new() }
    }

    /// Destinations in place of those that the stream would draw: equally many for each seed edge, the first one's first.
    pub fn negatives(mut self, destinations: impl IntoIterator<Item = i64>) -> Self {
        self.negatives = Some(Vec::from_iter(destinations));
        self
    }

    /// For a temporal stream. Seed nodes have their own by default.
    pub fn time(mut self, times: SeedTimes) -> Self {
        let (format, bits) = match times {
            SeedTimes::Integers(times) => (TimeFormat::Integer, times),
            SeedTimes::Floats(times) => (TimeFormat::Float, times.iter().map(|time| time.to_bits() as i64).collect()),
            SeedTimes::Timestamps(times) => (TimeFormat::Timestamp, times),
        };
        (self.request.time, self.time_bits) = (Some(format), bits);
        self
    }

    /// Needed where the stream has several.
    pub fn source(mut self, name: impl Into<String>) -> Self {
        self.request.source = Some(name.into());
        self
    }

    /// The node or edge type; the source's own by default.
    pub fn of_type(mut self, name: impl Into<String>) -> Self {
        self.request.seed_type = Some(SeedType::Name(name.into()));
        self
    }

    /// It alone decides the draws. By default they differ from one request to the next.
    pub fn key(mut self, key: u64) -> Self {
        self.request.key = Some(key);
        self
    }

    /// With all its values, but not yet its place.
    pub(super) fn to_request(&self) -> Result<SeedRequest, Error> {
        let (count, negatives) = (self.request.count as usize, self.negatives.as_deref().unwrap_or_default());
        let rounds = negatives.len().checked_div(count).unwrap_or(0);
        if rounds * count != negatives.len() {
            return Err(Error::BadArgument(format!("{count} seeds cannot share {} negatives", negatives.len())));
        }
        let times = &self.time_bits;
        if self.request.time.is_some() && ![1, count].contains(&times.len()) {
            return Err(Error::BadArgument(format!("{count} seeds need one time or {count}, not {}", times.len())));
        }
        let request = SeedRequest { negatives: self.negatives.as_ref().map(|_| rounds as u64), ..self.request.clone() };
        let mut values = Vec::with_capacity(request.value_count()?);
        values.extend(&self.ids);
        values.extend((0..rounds).flat_map(|round| negatives.iter().skip(round).step_by(rounds)));
        values.extend(times.iter().cycle().take(count));
        Ok(SeedRequest { values: Some(values), ..request })
    }
}

/// What the draws of a request without a key follow from, beside the rank.
#[derive(Clone, Copy)]
pub(super) struct RequestPlace {
    pub step: u64,
    pub seed: u64,
    pub ordinal: u64,
}
