//! Finds the rows that a source's `type`, `split` and `time_range` choose.

use std::sync::{Arc, OnceLock};

use serde_json::json;
use xxhash_rust::xxh3::Xxh3;

use super::column::{Column, Columns};
use super::error::GraphError;
use super::model::{DROPPED, Graph};
use super::seed_set::{RowSet, SeedChoice, SeedSet};
use super::time::TimeKind;
use crate::config::{SourceConfig, Task};
use crate::text::{listed, quoted};

/// The split that every row is in.
const ALL: &str = "all";

/// Whether a `split` key with this value takes every row.
pub fn is_every_split(split: &str) -> bool {
    split == ALL
}

impl Graph {
    /// The source's seeds. They are remembered, so only the first call reads the columns.
    pub fn seeds(&self, source: &SourceConfig, task: Task) -> Result<Arc<SeedSet>, GraphError> {
        let is_link = task == Task::Link;
        let type_index = self.seed_type(source, task)?;
        if !source.has_seeds {
            return Ok(self.no_seeds(task, type_index));
        }
        let columns = self.columns_of(is_link, type_index);
        let split = choose_split(columns, source.split.as_deref())?;
        let choice = SeedChoice { is_link, type_index, split, time_keys: self.time_keys(columns, source)? };
        Ok(self.seeds.get_or_pick(choice, |choice| self.pick(choice)))
    }

    /// For a source whose seeds all come from trainers.
    pub fn no_seeds(&self, task: Task, type_index: usize) -> Arc<SeedSet> {
        Arc::new(SeedSet {
            type_index,
            fingerprint: 0,
            rows: RowSet::new(Vec::new()),
            ends: None,
            times: self.times(self.columns_of(task == Task::Link, type_index)).map_err(|error| error.to_string()),
            earliest_time: OnceLock::new(),
            why_empty: "it has `seeds: false`".to_owned(),
        })
    }

    /// Whether seeds need no `type`. A reverse edge type does not count.
    pub fn has_one_seed_type(&self, task: Task) -> bool {
        match task {
            Task::Node => self.node_types.len() == 1,
            Task::Link => self.edge_types.iter().filter(|edges| edges.reverse_of.is_none()).count() == 1,
        }
    }

    /// The kind of the graph's times, for a caller that has found a `time` column.
    pub fn common_time_kind(&self) -> Result<TimeKind, GraphError> {
        let problem = "some `time` columns hold timestamps and others numbers, or only some hold durations, so they \
                       cannot be compared; use one kind, or set `time: false` in graph.yaml where time plays no part";
        self.time_kind.ok_or_else(|| GraphError::at(&self.location, problem))
    }

    fn columns_of(&self, is_link: bool, type_index: usize) -> &Columns {
        if is_link { &self.edge_types[type_index].columns } else { &self.node_types[type_index].columns }
    }

    fn seed_type(&self, source: &SourceConfig, task: Task) -> Result<usize, GraphError> {
        let (kind, names): (_, Vec<_>) = match task {
            Task::Node => ("node", self.node_types.iter().map(|nodes| &nodes.name).collect()),
            Task::Link => ("edge", self.edge_types.iter().map(|edges| &edges.name).collect()),
        };
        let problem = match &source.seed_type {
            None if self.has_one_seed_type(task) || !(source.has_seeds || names.is_empty()) => return Ok(0),
            None => format!("source {} needs a `type` for its seeds", quoted(&source.name)),
            Some(wanted) => match names.iter().position(|name| *name == wanted) {
                Some(index) => return Ok(index),
                None => format!("source {} has the unknown `type` {}", quoted(&source.name), quoted(wanted)),
            },
        };
        Err(GraphError::at(&self.location, format!("{problem}; the {kind} types are {}", listed(names))))
    }

    fn times(&self, columns: &Columns) -> Result<(Column, TimeKind), GraphError> {
        if columns.denies("time") {
            let owner = &columns.owner;
            return Err(GraphError(format!("{owner} have `time: false` in graph.yaml, but seeds need a time")));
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
            GraphError::at(&self.location, problem)
        };
        let [from, to] = bounds.map(|bound| Some(kind.bound_key(&bound?, column.duration_unit).ok_or_else(mismatch)));
        Ok([from.transpose()?, to.transpose()?])
    }

    fn pick(&self, choice: &SeedChoice) -> SeedSet {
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
        if let Some(lineage) = &self.lineage {
            // Growth adds seeds only after the others.
            let SeedChoice { is_link, type_index, split, time_keys } = choice;
            let split = split.as_ref().map(|split| split.to_ascii_lowercase());
            hasher.update(json!([lineage.origin(), is_link, type_index, split, time_keys]).to_string().as_bytes());
        } else {
            hasher.update(bytemuck::cast_slice(&identity));
            hasher.update(bytemuck::cast_slice(&words));
        }
        SeedSet {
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
    if named.is_some_and(is_every_split) {
        return Ok(None);
    }
    match (columns.splits()?, named) {
        (Some(_), _) => Ok(Some(named.unwrap_or("train").to_owned())),
        (None, None) => Ok(None),
        (None, Some(split)) => Err(GraphError(format!(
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
