//! Finds the rows that a source's `type`, `split` and `time_range` choose.

use std::sync::{Arc, OnceLock};

use serde_json::json;
use xxhash_rust::xxh3::Xxh3;

use super::column::{Column, Columns};
use super::error::GraphError;
use super::mapped::Mapped;
use super::model::{DROPPED, Graph};
use super::node_type::NodeType;
use super::open_source::OpenSource;
use super::seed_set::{RowSet, SeedChoice, SeedSet};
use super::time::TimeKind;
use super::whole::WholeGraphs;
use crate::config::{SeedTableConfig, SourceConfig, Task};
use crate::text::{listed, quoted};

/// The split that every row is in.
const ALL: &str = "all";

/// Whether a `split` key with this value takes every row.
pub fn is_every_split(split: &str) -> bool {
    split == ALL
}

impl Graph {
    /// The kind of the graph's times, for a caller that has found a `time` column.
    pub fn common_time_kind(&self) -> Result<TimeKind, GraphError> {
        let problem = "some `time` columns hold timestamps and others numbers, or only some hold durations, so they \
                       cannot be compared; use one kind, or set `time: false` in graph.yaml where time plays no part";
        self.time_kind.ok_or_else(|| GraphError::at(&self.location, problem))
    }

    pub fn whole_graphs(&self) -> Result<&WholeGraphs, GraphError> {
        let problem = "`task: graph` needs a folder of many graphs, with a table `graphs` and a column `graph` in its \
                       nodes; add them, or name them in graph.yaml";
        self.whole.as_deref().ok_or_else(|| GraphError::at(&self.location, problem))
    }

    /// Whether seeds need no `type`. A reverse edge type does not count.
    pub fn has_one_seed_type(&self, is_link: bool) -> bool {
        let written_edge_types = self.edge_types.iter().filter(|edges| edges.reverse_of.is_none());
        if is_link { written_edge_types.count() == 1 } else { self.node_types.len() == 1 }
    }

    /// The index of the node or edge type that a source's seeds are of.
    pub fn seed_type(&self, source: &SourceConfig, is_link: bool) -> Result<usize, GraphError> {
        let (kind, names): (_, Vec<_>) = if is_link {
            ("edge", self.edge_types.iter().map(|edges| &edges.name).collect())
        } else {
            ("node", self.node_types.iter().map(|nodes| &nodes.name).collect())
        };
        let problem = match &source.seed_type {
            None if self.has_one_seed_type(is_link) || !(source.has_seeds || names.is_empty()) => return Ok(0),
            None => format!("source {} needs a `type` for its seeds", quoted(&source.name)),
            Some(wanted) => match names.iter().position(|name| *name == wanted) {
                Some(index) => return Ok(index),
                None => format!("source {} has the unknown `type` {}", quoted(&source.name), quoted(wanted)),
            },
        };
        Err(GraphError::at(&self.location, format!("{problem}; the {kind} types are {}", listed(names))))
    }
}

impl OpenSource {
    /// The source's seeds. They are remembered, so only the first call reads the columns.
    pub fn seeds(&self, source: &SourceConfig, task: Task) -> Result<Arc<SeedSet>, GraphError> {
        let type_index = match task {
            Task::Graph => self.graph.whole_graphs().map(|_| 0)?,
            Task::Node | Task::Link => self.graph.seed_type(source, task == Task::Link)?,
        };
        if !source.has_seeds {
            return Ok(self.no_seeds(task, type_index));
        }
        let columns = self.columns_of_seeds(task, type_index);
        let split = choose_split(columns, source.split.as_deref())?;
        let choice = SeedChoice { task, type_index, split, time_keys: self.time_keys(columns, source)? };
        let memo = self.seed_table.as_ref().map_or(&self.graph.seeds, |table| &table.seeds);
        Ok(memo.get_or_pick(choice, |choice| self.pick(choice)))
    }

    /// For seeds that all come from trainers. It still tells the time of each row.
    pub fn no_seeds(&self, task: Task, type_index: usize) -> Arc<SeedSet> {
        Arc::new(SeedSet {
            type_index,
            fingerprint: 0,
            rows: RowSet::new(Vec::new()),
            ends: Vec::new(),
            times: self.times(self.columns_of_seeds(task, type_index)).map_err(|error| error.to_string()),
            earliest_time: OnceLock::new(),
            why_empty: "it has `seeds: false`".to_owned(),
        })
    }

    pub fn columns_of_seeds(&self, task: Task, type_index: usize) -> &Columns {
        match (&self.seed_table, task) {
            (Some(table), _) => &table.columns,
            (None, Task::Link) => &self.graph.edge_types[type_index].columns,
            (None, Task::Node | Task::Graph) => &self.numbered_rows(task, type_index).columns,
        }
    }

    /// The nodes of a type, or the graphs.
    fn numbered_rows(&self, task: Task, type_index: usize) -> &NodeType {
        let whole = self.graph.whole.as_ref().filter(|_| task == Task::Graph);
        whole.map_or(&self.graph.node_types[type_index], |whole| &whole.table)
    }

    fn times(&self, columns: &Columns) -> Result<(Column, TimeKind), GraphError> {
        let Columns { owner, date_columns, .. } = columns;
        if columns.denies("time") {
            let file = if self.seed_table.is_some() { "`seeds`" } else { "graph.yaml" };
            return Err(GraphError(format!("{owner} have `time: false` in {file}, but seeds need a time")));
        }
        if columns.role("time")?.is_none() && self.seed_table.is_some() {
            let candidates = if date_columns.is_empty() { "a column".to_owned() } else { listed(date_columns) };
            return Err(GraphError(format!("{owner} have no `time`; name {candidates} as their `time` in `seeds`")));
        }
        let column = columns.find("time")?.clone();
        let own_kind = TimeKind::of(column.dtype, column.duration_unit);
        let holds_own =
            |kind: &TimeKind| column.bytes().is_empty() || TimeKind::common([*kind, own_kind]) == Some(*kind);
        match self.seed_table {
            Some(_) => Ok((column.clone(), self.graph.time_kind.filter(holds_own).unwrap_or(own_kind))),
            // The times of whole graphs only choose among them.
            None if self.graph.whole.as_ref().is_some_and(|whole| std::ptr::eq(&whole.table.columns, columns)) => {
                Ok((column, own_kind))
            }
            None => Ok((column, self.graph.common_time_kind()?)),
        }
    }

    fn time_keys(&self, columns: &Columns, source: &SourceConfig) -> Result<[Option<i64>; 2], GraphError> {
        let Some(range) = &source.time_range else { return Ok([None; 2]) };
        let (column, kind) = self.times(columns)?;
        kind.range_keys(range, column.duration_unit).ok_or_else(|| {
            let (wanted, name) = (kind.written_as(), quoted(&source.name));
            let place = source.seed_table.as_ref().map_or(self.graph.location.clone(), SeedTableConfig::location);
            GraphError::at(place, format!("its times are {wanted}, so `time_range` of source {name} must be too"))
        })
    }

    fn all_rows(&self, choice: &SeedChoice) -> AllRows {
        let Graph { node_types, edge_types, .. } = &*self.graph;
        let mut rows = if choice.task == Task::Link {
            let edges = &edge_types[choice.type_index];
            AllRows {
                row_count: edges.src.values::<u32>().len(),
                dropped_count: edges.dropped_count,
                ends: vec![edges.src.clone(), edges.dst.clone()],
                identity: vec![node_types[edges.from].ids_hash, node_types[edges.to].ids_hash, edges.ends_hash],
            }
        } else {
            let nodes = self.numbered_rows(choice.task, choice.type_index);
            AllRows {
                row_count: nodes.count as usize,
                dropped_count: 0,
                ends: Vec::new(),
                identity: vec![nodes.ids_hash],
            }
        };
        if let Some(table) = &self.seed_table {
            rows.identity.truncate(table.ends.len());
            rows.identity.push(table.rows_hash);
            (rows.row_count, rows.dropped_count) = (table.row_count() as usize, table.dropped_count);
            rows.ends = table.ends.clone();
        }
        rows
    }

    fn pick(&self, choice: &SeedChoice) -> SeedSet {
        let columns = self.columns_of_seeds(choice.task, choice.type_index);
        let times = self.times(columns).map_err(|error| error.to_string());
        let AllRows { row_count, dropped_count, ends, identity } = self.all_rows(choice);

        let mut words = vec![u64::MAX; row_count / 64];
        words.push((1 << (row_count % 64)) - 1);
        let mut why_empty = format!("{} have no rows", columns.owner);
        if dropped_count > 0 {
            let nodes = ends[0].values::<u32>();
            keep_rows(&mut words, |row| nodes[row] != DROPPED);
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
        if let Some(lineage) = self.lineage() {
            // Growth adds seeds only after the others.
            let SeedChoice { task, type_index, split, time_keys } = choice;
            let split = split.as_ref().map(|split| split.to_ascii_lowercase());
            let kind = if *task == Task::Graph { json!(task) } else { json!(*task == Task::Link) };
            hasher.update(json!([lineage.origin(), kind, type_index, split, time_keys]).to_string().as_bytes());
        } else {
            hasher.update(bytemuck::cast_slice(&identity));
            hasher.update(bytemuck::cast_slice(&words));
        }
        SeedSet {
            type_index: choice.type_index,
            fingerprint: hasher.digest(),
            rows: RowSet::new(words),
            ends,
            times,
            earliest_time: OnceLock::new(),
            why_empty,
        }
    }
}

/// What seeds are chosen from.
struct AllRows {
    row_count: usize,
    dropped_count: u64,
    ends: Vec<Arc<Mapped>>,
    /// Hashes of what the rows mean.
    identity: Vec<u64>,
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
