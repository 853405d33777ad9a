//! A source's seeds: the rows of one type that are in its split and its time range.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use xxhash_rust::xxh3::Xxh3;

use super::column::{Column, Columns};
use super::error::{GraphError, listed, quoted};
use super::mapped::Mapped;
use super::model::{DROPPED, Graph};
use super::time::TimeKind;
use crate::config::{SourceConfig, Task};

/// The split that every row is in.
const ALL: &str = "all";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SeedEdge {
    pub number: u64,
    pub src: u32,
    pub dst: u32,
}

/// Seeds in the order of their node or edge numbers.
#[derive(Debug)]
pub struct Seeds {
    /// Into the graph's node types, or its edge types for [`Task::Link`].
    pub type_index: usize,
    /// Of the ids and the seeds: it changes when a seed's index comes to mean another node or edge.
    pub fingerprint: u64,
    rows: RowSet,
    ends: Option<[Arc<Mapped>; 2]>,
    times: Result<(Column, TimeKind), String>,
    earliest_time: OnceLock<Option<i64>>,
    why_empty: String,
}

impl Seeds {
    /// Whether a `split` key with this value takes every row.
    pub fn is_every_split(split: &str) -> bool {
        split == ALL
    }

    pub fn len(&self) -> u64 {
        self.rows.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Why there are no seeds, if there are none.
    pub fn why_empty(&self) -> &str {
        &self.why_empty
    }

    pub fn node(&self, index: u64) -> u32 {
        self.rows.select(index) as u32
    }

    /// Only for seeds of [`Task::Link`].
    pub fn edge(&self, index: u64) -> SeedEdge {
        let row = self.rows.select(index);
        let [src, dst] = self.ends.as_ref().expect("seeds of a link task").each_ref().map(|end| end.values()[row]);
        SeedEdge { number: row as u64, src, dst }
    }

    /// A key of the graph's [`TimeKind`]. None if [`Self::check_times`] fails.
    pub fn time(&self, index: u64) -> Option<i64> {
        self.times.as_ref().ok().map(|(column, kind)| column.time_key(self.rows.select(index), *kind))
    }

    /// The least [`Self::time`].
    pub fn earliest_time(&self) -> Option<i64> {
        let (column, kind) = self.times.as_ref().ok()?;
        *self.earliest_time.get_or_init(|| self.numbers().map(|row| column.time_key(row, *kind)).min())
    }

    /// A time's key, as it would be written in the source's `time_range`.
    pub fn show_time(&self, key: i64) -> Option<String> {
        self.times.as_ref().ok().map(|(column, kind)| kind.show(key, column.duration_unit))
    }

    /// All their node or edge numbers.
    pub fn numbers(&self) -> impl Iterator<Item = usize> {
        self.rows.iter()
    }

    /// Says why, if the seeds have no times.
    pub fn check_times(&self) -> Result<(), GraphError> {
        self.times.as_ref().map(drop).map_err(|message| GraphError::Data(message.clone()))
    }
}

/// What picks a set of seeds.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Choice {
    is_link: bool,
    type_index: usize,
    split: Option<String>,
    time_keys: [Option<i64>; 2],
}

#[derive(Debug, Default)]
pub(super) struct SeedMemo(Mutex<HashMap<Choice, Arc<Seeds>>>);

impl Graph {
    /// The source's seeds. They are remembered, so only the first call reads the columns.
    pub fn seeds(&self, source: &SourceConfig, task: Task) -> Result<Arc<Seeds>, GraphError> {
        const MAX_UNUSED: usize = 16;
        let is_link = task == Task::Link;
        let type_index = self.seed_type(source, is_link)?;
        let columns = self.columns_of(is_link, type_index);
        let split = choose_split(columns, source.split.as_deref())?;
        let choice = Choice { is_link, type_index, split, time_keys: self.time_keys(columns, source)? };

        if let Some(seeds) = self.seeds.0.lock().get(&choice) {
            return Ok(seeds.clone());
        }
        let seeds = Arc::new(self.pick(&choice));
        let mut memo = self.seeds.0.lock();
        if memo.values().filter(|seeds| Arc::strong_count(seeds) == 1).count() >= MAX_UNUSED {
            memo.retain(|_, seeds| Arc::strong_count(seeds) > 1);
        }
        Ok(memo.entry(choice).or_insert(seeds).clone())
    }

    /// The kind of the graph's times, for a caller that has found a `time` column.
    pub(super) fn common_time_kind(&self) -> Result<TimeKind, GraphError> {
        let problem = "some `time` columns hold timestamps and others numbers, or only some hold durations, so they \
                       cannot be compared; use one kind, or set `time: false` in graph.yaml where time plays no part";
        self.time_kind.ok_or_else(|| GraphError::data(&self.location, problem))
    }

    fn columns_of(&self, is_link: bool, type_index: usize) -> &Columns {
        if is_link { &self.edge_types[type_index].columns } else { &self.node_types[type_index].columns }
    }

    fn seed_type(&self, source: &SourceConfig, is_link: bool) -> Result<usize, GraphError> {
        let (kind, names, written_count): (_, Vec<_>, _) = if is_link {
            let written_count = self.edge_types.iter().filter(|edges| edges.reverse_of.is_none()).count();
            ("edge", self.edge_types.iter().map(|edges| &edges.name).collect(), written_count)
        } else {
            ("node", self.node_types.iter().map(|nodes| &nodes.name).collect(), self.node_types.len())
        };
        let problem = match &source.seed_type {
            None if written_count == 1 => return Ok(0),
            None => format!("source {} needs a `type` for its seeds", quoted(&source.name)),
            Some(wanted) => match names.iter().position(|name| *name == wanted) {
                Some(index) => return Ok(index),
                None => format!("source {} has the unknown `type` {}", quoted(&source.name), quoted(wanted)),
            },
        };
        Err(GraphError::data(&self.location, format!("{problem}; the {kind} types are {}", listed(names))))
    }

    fn times(&self, columns: &Columns) -> Result<(Column, TimeKind), GraphError> {
        if columns.denies("time") {
            let owner = &columns.owner;
            return Err(GraphError::Data(format!("{owner} have `time: false` in graph.yaml, but seeds need a time")));
        }
        columns.role("time")?;
        Ok((columns.find("time")?.clone(), self.common_time_kind()?))
    }

    fn time_keys(&self, columns: &Columns, source: &SourceConfig) -> Result<[Option<i64>; 2], GraphError> {
        let Some(bounds) = &source.time_range else { return Ok([None; 2]) };
        let (column, kind) = self.times(columns)?;
        let mismatch = || {
            let wanted = if kind == TimeKind::Timestamp { "timestamps" } else { "plain numbers" };
            let problem =
                format!("its times are {wanted}, so `time_range` of source {} must be too", quoted(&source.name));
            GraphError::data(&self.location, problem)
        };
        let [from, to] = bounds.map(|bound| Some(kind.bound_key(&bound?, column.duration_unit).ok_or_else(mismatch)));
        Ok([from.transpose()?, to.transpose()?])
    }

    fn pick(&self, choice: &Choice) -> Seeds {
        let columns = self.columns_of(choice.is_link, choice.type_index);
        let times = self.times(columns).map_err(|error| error.to_string());
        let edges = choice.is_link.then(|| &self.edge_types[choice.type_index]);
        let (row_count, identity) = match edges {
            Some(edges) => (
                edges.src.values::<u32>().len(),
                vec![self.node_types[edges.from].ids_hash, self.node_types[edges.to].ids_hash, edges.ends_hash],
            ),
            None => {
                let nodes = &self.node_types[choice.type_index];
                (nodes.count as usize, vec![nodes.ids_hash])
            }
        };

        let mut words = vec![u64::MAX; row_count / 64];
        words.push((1 << (row_count % 64)) - 1);
        let mut why_empty = format!("{} have no rows", columns.owner);
        if let Some(edges) = edges.filter(|edges| edges.dropped_count > 0) {
            let src = edges.src.values::<u32>();
            keep_rows(&mut words, |row| src[row] != DROPPED);
        }
        if let (Some(split), Some(splits)) = (&choice.split, &columns.splits) {
            let (codes, wanted) = (splits.codes.bytes(), splits.code(split));
            keep_rows(&mut words, |row| Some(codes[row]) == wanted);
            why_empty =
                format!("{} have no split {}; they have {}", columns.owner, quoted(split), listed(&splits.names));
        }
        if let (Ok((column, kind)), [from, to]) = (&times, choice.time_keys)
            && from.or(to).is_some()
            && words.iter().any(|&word| word != 0)
        {
            keep_rows(&mut words, |row| {
                let time = column.time_key(row, *kind);
                from.is_none_or(|from| time >= from) && to.is_none_or(|to| time < to)
            });
            let in_split = choice.split.as_ref().map_or(String::new(), |split| format!(" of split {}", quoted(split)));
            why_empty = format!("{}{in_split} have no time inside `time_range`", columns.owner);
        }

        let mut hasher = Xxh3::new();
        hasher.update(bytemuck::cast_slice(&identity));
        hasher.update(bytemuck::cast_slice(&words));
        Seeds {
            type_index: choice.type_index,
            fingerprint: hasher.digest(),
            rows: RowSet::new(words),
            ends: edges.map(|edges| [edges.src.clone(), edges.dst.clone()]),
            times,
            earliest_time: OnceLock::new(),
            why_empty,
        }
    }
}

/// The split that seeds must be in, or None for every row.
fn choose_split(columns: &Columns, named: Option<&str>) -> Result<Option<String>, GraphError> {
    if named.is_some_and(Seeds::is_every_split) {
        return Ok(None);
    }
    match (columns.splits()?, named) {
        (Some(_), _) => Ok(Some(named.unwrap_or("train").to_owned())),
        (None, None) => Ok(None),
        (None, Some(split)) => Err(GraphError::Data(format!(
            "{} have no `split` column, so there is no split {}; add the column, or use `split: {ALL}`",
            columns.owner,
            quoted(split)
        ))),
    }
}

/// Clears the bit of each row that fails the test.
fn keep_rows(words: &mut [u64], test: impl Fn(usize) -> bool) {
    for (index, word) in words.iter_mut().enumerate() {
        let bit_count = (u64::BITS - word.leading_zeros()) as usize;
        *word &= (0..bit_count).fold(0, |kept, bit| kept | u64::from(test(index * 64 + bit)) << bit);
    }
}

/// A set of rows at a bit each, where a list of a billion seed edges would take 8 GB.
#[derive(Debug)]
struct RowSet {
    words: Vec<u64>,
    /// The number of rows before each block of words, then in all.
    ranks: Vec<u64>,
}

impl RowSet {
    const BLOCK_WORDS: usize = 8;

    fn new(words: Vec<u64>) -> Self {
        let mut ranks = vec![0];
        for block in words.chunks(Self::BLOCK_WORDS) {
            ranks.push(ranks[ranks.len() - 1] + block.iter().map(|word| u64::from(word.count_ones())).sum::<u64>());
        }
        Self { words, ranks }
    }

    fn len(&self) -> u64 {
        self.ranks[self.ranks.len() - 1]
    }

    fn iter(&self) -> impl Iterator<Item = usize> {
        let rows_in = |(index, &word): (usize, &u64)| {
            (0..64).filter(move |bit| word >> bit & 1 == 1).map(move |bit| index * 64 + bit)
        };
        self.words.iter().enumerate().filter(|(_, word)| **word != 0).flat_map(rows_in)
    }

    /// The row that has `index` rows of the set before it.
    fn select(&self, index: u64) -> usize {
        let block = self.ranks.partition_point(|&rank| rank <= index) - 1;
        let mut to_skip = (index - self.ranks[block]) as u32;
        let mut word_index = block * Self::BLOCK_WORDS;
        while self.words[word_index].count_ones() <= to_skip {
            to_skip -= self.words[word_index].count_ones();
            word_index += 1;
        }
        let word = (0..to_skip).fold(self.words[word_index], |word, _| word & (word - 1));
        word_index * 64 + word.trailing_zeros() as usize
    }
}
