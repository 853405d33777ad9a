//! Finds a table's columns by the names, positions and globs that `graph.yaml` gives.

use std::collections::HashMap;

use globset::Glob;

use super::splits::{MASKS, SplitColumns};
use crate::compile::CompileError;
use crate::config::{ColumnRef, WIDE_ROLES, WrittenRoles};
use crate::tables::{Kind, Table};
use crate::text::{listed, plain_name, quoted};

/// Fields are indexes into the table's.
pub struct ColumnFinder<'a> {
    pub table: &'a Table<'a>,
    pub written: &'a WrittenRoles,
    by_name: HashMap<&'a str, Vec<usize>>,
}

impl<'a> ColumnFinder<'a> {
    pub fn new(table: &'a Table, written: &'a WrittenRoles) -> Self {
        let mut by_name = HashMap::<_, Vec<_>>::new();
        for (index, field) in table.fields.iter().enumerate() {
            by_name.entry(field.name.as_str()).or_default().push(index);
        }
        Self { table, written, by_name }
    }

    pub fn written(&self, role: &str) -> Option<&'a [ColumnRef]> {
        self.written.iter().find(|(name, _)| *name == role).map(|(_, columns)| &columns[..])
    }

    /// The columns that graph.yaml gives the role, or else the one of its name. Features are none of `unmatched`, unless
    /// they are named.
    pub fn role(&self, role: &str, unmatched: &[usize]) -> Result<Vec<usize>, CompileError> {
        if let Some(columns) = self.written(role) {
            let fields: Result<Vec<_>, _> =
                columns.iter().map(|column| self.resolve(role, column, unmatched)).collect();
            return Ok(fields?.concat());
        }
        let mut found = match self.named(role)? {
            None if role == "feat" => self.numbered_features(),
            found => found.into_iter().collect(),
        };
        found.retain(|field| role != "feat" || !unmatched.contains(field));
        Ok(found)
    }

    pub fn has_glob(&self) -> bool {
        let is_glob = |column: &ColumnRef| matches!(column, ColumnRef::Name(name) if !self.by_name.contains_key(&*plain_name(name)));
        self.written("feat").is_some_and(|columns| columns.iter().any(is_glob))
    }

    /// The `split` column, or else the masks.
    pub fn split(&self) -> Result<Option<SplitColumns>, CompileError> {
        if let Some(&field) = self.role("split", &[])?.first() {
            return Ok(Some(SplitColumns::Names(field)));
        }
        let mut masks = Vec::new();
        for (column, split) in MASKS {
            masks.extend(self.named(column)?.map(|field| (field, split)));
        }
        Ok((!masks.is_empty()).then_some(SplitColumns::Masks(masks)))
    }

    /// `feat_0`, `feat_1` and so on, in the order of their numbers.
    fn numbered_features(&self) -> Vec<usize> {
        let fields = self.table.fields.iter().enumerate();
        let mut numbered: Vec<_> =
            fields.filter_map(|(index, field)| Some((feature_number(&field.name)?, index))).collect();
        numbered.sort_unstable();
        numbered.into_iter().map(|(_, index)| index).collect()
    }

    /// At least one field. A pattern, which only `feat` and `label` may have, leaves out `unmatched`.
    pub fn resolve(&self, role: &str, column: &ColumnRef, unmatched: &[usize]) -> Result<Vec<usize>, CompileError> {
        let fields = &self.table.fields;
        let name = match column {
            ColumnRef::Position(position) if *position < fields.len() => return Ok(vec![*position]),
            ColumnRef::Position(position) => return Err(self.missing(role, &format!("at position {position}"))),
            ColumnRef::Name(name) => plain_name(name),
        };
        let mut found: Vec<_> = self.named(&name)?.into_iter().collect();
        if let (true, Ok(pattern)) = (found.is_empty() && WIDE_ROLES.contains(&role), Glob::new(&name)) {
            let pattern = pattern.compile_matcher();
            let is_candidate = |index: &usize| !unmatched.contains(index) && !self.is_leftover(*index);
            found.extend((0..fields.len()).filter(|index| pattern.is_match(&fields[*index].name)).filter(is_candidate));
        }
        if found.is_empty() { Err(self.missing(role, &quoted(&name))) } else { Ok(found) }
    }

    /// Whether a writer has added the column: pandas' index, the rows' places, or padding after the last.
    pub fn is_leftover(&self, index: usize) -> bool {
        let field = &self.table.fields[index];
        let is_numbered = |prefix| {
            field
                .name
                .strip_prefix(prefix)
                .is_some_and(|rest: &str| rest.starts_with(|first: char| first.is_ascii_digit()))
        };
        let is_padding = field.name.is_empty() && field.kind == Kind::Empty;
        let is_unnamed_index = self.table.fields[..=index].iter().all(|field| field.name.is_empty());
        let is_row_id = field.name == "id" && self.table.config.id_from_row.is_some();
        is_numbered("unnamed: ") || is_numbered("__index_level_") || is_unnamed_index || is_padding || is_row_id
    }

    pub fn named(&self, name: &str) -> Result<Option<usize>, CompileError> {
        match self.by_name.get(name).map(Vec::as_slice) {
            Some([first, second, ..]) => Err(CompileError::data(
                self.table.first_file(),
                format!("the columns at positions {first} and {second} are both called {}; rename one", quoted(name)),
            )),
            found => Ok(found.map(|indexes| indexes[0])),
        }
    }

    pub fn missing(&self, role: &str, column: &str) -> CompileError {
        let known = listed(self.table.fields.iter().map(|field| &field.name));
        if self.table.is_array() && ["src", "dst"].contains(&role) {
            let problem = "a numpy array is one column, but edges need two; save them as Parquet or as text";
            return CompileError::data(self.table.first_file(), problem);
        }
        let mut problem = format!("there is no column {column}; the columns are {known}. Set `{role}` in graph.yaml");
        if self.table.is_text() {
            problem += ", with `header: false`, `comment` or `delimiter` if the first line was misread, or `skip_lines` \
                        to pass over a title";
        }
        if role == "id" {
            problem += ". If a node's id is its row, set `id_from_row` to 0 or 1";
        }
        CompileError::data(self.table.first_file(), problem)
    }
}

pub fn feature_number(column: &str) -> Option<u32> {
    column.strip_prefix("feat")?.trim_start_matches(['_', ' ', '.', '-']).parse().ok()
}
