//! Turns the rows of text columns into a run's codes.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;

use super::columns::ColumnPath;
use super::source::Source;
use crate::config::{StreamConfig, Task};
use crate::graph::Texts;
use crate::mix::{Categories, Level};
use crate::text::{listed, plain_name, quoted};

/// A gathered column of text.
struct TextColumn {
    source: usize,
    path: ColumnPath,
    type_name: String,
    name: String,
    /// Columns of one group share their codes.
    group: String,
    texts: Arc<Texts>,
}

/// For a source's column, the code of each of its [`Texts`].
pub type Codes = HashMap<(usize, ColumnPath), Arc<[i64]>>;

pub struct TextColumns {
    columns: Vec<TextColumn>,
    /// A run's categories change only with an edit or a load.
    last_codes: Mutex<Option<(Categories, Arc<Codes>)>>,
}

impl TextColumns {
    pub fn new(config: &StreamConfig, sources: &[Source]) -> Self {
        let mut columns = Vec::new();
        for (index, source) in sources.iter().enumerate() {
            for (path, column) in source.all_columns() {
                let Some(texts) = column.texts.clone() else { continue };
                let (kind, type_name) = owner_of(source, path, config.batch.task);
                let name = plain_name(&column.name);
                let mut group = format!("{kind} column `{name}`");
                if source.is_typed() && kind != "graph" {
                    group += &format!(" of `{type_name}`");
                }
                if config.level == Level::Batch {
                    group += &format!(" in source `{}`", source.name);
                }
                columns.push(TextColumn { source: index, path, type_name: type_name.to_owned(), name, group, texts });
            }
        }
        Self { columns, last_codes: Mutex::default() }
    }

    /// Those of a new run.
    pub fn categories(&self) -> Categories {
        Categories::of(&self.sorted_values())
    }

    /// None if no column holds text. `categories` are those of the run so far.
    pub fn codes(&self, categories: &Categories) -> Option<Arc<Codes>> {
        if self.columns.is_empty() {
            return None;
        }
        let mut last = self.last_codes.lock();
        last.take_if(|(known, _)| known != categories);
        Some(last.get_or_insert_with(|| (categories.clone(), Arc::new(self.work_out_codes(categories)))).1.clone())
    }

    /// A column's values by code. The error names the columns that there are.
    pub fn values<'a>(
        &'a self,
        categories: &'a Categories,
        source: usize,
        column: &str,
        type_name: Option<&str>,
    ) -> Result<Vec<&'a str>, String> {
        let own = || self.columns.iter().filter(|text| text.source == source);
        let is_meant =
            |text: &&TextColumn| text.name == plain_name(column) && type_name.is_none_or(|name| name == text.type_name);
        let meant: BTreeMap<_, _> = own().filter(is_meant).map(|text| (&text.group, &text.type_name)).collect();
        match Vec::from_iter(meant.keys())[..] {
            [group] => Ok(values_by_code(categories, group, self.sorted_values().remove(*group).unwrap_or_default())),
            [] => Err(format!(
                "the stream gathers no such column of text as {}; it gathers {}",
                quoted(column),
                listed(own().map(|text| format!("{} of {}", text.name, text.type_name)))
            )),
            _ => Err(format!("{} each have a column {}; name the `type`", listed(meant.values()), quoted(column))),
        }
    }

    fn sorted_values(&self) -> BTreeMap<String, Vec<&str>> {
        let distinct = BTreeMap::from_iter(self.columns.iter().map(|text| ((&text.group, text.texts.checksum), text)));
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for text in distinct.into_values() {
            groups.entry(text.group.clone()).or_default().extend(text.texts.iter());
        }
        for values in groups.values_mut() {
            values.sort();
            values.dedup();
        }
        groups
    }

    fn work_out_codes(&self, categories: &Categories) -> Codes {
        let categories = &categories.extended(&self.categories());
        let mut codes = Codes::new();
        for (group, sorted) in self.sorted_values() {
            let code_of: HashMap<_, _> = values_by_code(categories, &group, sorted).into_iter().zip(0..).collect();
            let mut by_checksum = HashMap::<_, Arc<[i64]>>::new();
            for TextColumn { source, path, texts, .. } in self.columns.iter().filter(|text| text.group == group) {
                let own = by_checksum.entry(texts.checksum);
                let own = own.or_insert_with(|| texts.iter().map(|value| code_of[value]).collect());
                codes.insert((*source, *path), own.clone());
            }
        }
        codes
    }
}

fn values_by_code<'a>(categories: &'a Categories, group: &str, sorted: Vec<&'a str>) -> Vec<&'a str> {
    categories.listed(group).map_or(sorted, |values| values.iter().map(String::as_str).collect())
}

/// A seed table's columns count as those of the seeds' type, so that a relation has one code in both.
fn owner_of(source: &Source, path: ColumnPath, task: Task) -> (&'static str, &str) {
    match (path, task) {
        (ColumnPath::Node { node_type, .. }, _) => ("node", &source.graph.node_types[node_type].name),
        (ColumnPath::Edge { edge_type, .. }, _) => ("edge", &source.graph.edge_types[edge_type].name),
        (_, Task::Node) => ("node", source.seed_type_name(task)),
        (_, Task::Graph) => ("graph", source.seed_type_name(task)),
        (_, Task::Link) => ("edge", source.seed_type_name(task)),
    }
}
