//! Puts the parts of a table together: which columns they have between them, and where each part keeps them.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::error::TableError;
use super::field::TableField;
use super::format::{Described, FileFormat};
use super::implied::{self, Implied};
use super::kind::{IdKind, Kind};
use super::parts::Part;
use crate::config::TableConfig;
use crate::text::listed;

#[derive(Default)]
pub struct Layout<'a> {
    pub fields: Vec<TableField>,
    pub row_count: u64,
    rows_before: u64,
    pub parts: Vec<OpenPart<'a>>,
    pub pieces: Vec<Piece>,
    /// Finds a field by its name, and by how many of that name come before it in a part.
    indexes: HashMap<(String, usize), usize>,
    /// Writers guess the types of a part with no rows, so those count only if there is no other.
    rowless: Vec<(&'a Part, Described)>,
}

pub struct OpenPart<'a> {
    pub part: &'a Part,
    pub format: FileFormat,
    pub row_count: u64,
    pub implied: Vec<Implied>,
    /// Where it keeps each of the table's fields that it has. Parts that are alike share one map.
    pub origins: Arc<HashMap<usize, Origin>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Column(usize),
    Implied(usize),
}

/// What one thread reads at a time.
pub struct Piece {
    pub part: usize,
    pub group: usize,
    pub first_row: u64,
    /// Those of the parts before its own.
    pub rows_before: u64,
}

/// What the first parts of a growing table have made of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TableShape {
    pub(super) fields: Vec<TableField>,
    pub row_count: u64,
}

impl TableShape {
    /// Of those that hold more than nulls.
    pub fn typed_column_count(&self) -> usize {
        self.fields.iter().filter(|field| field.kind != Kind::Empty).count()
    }
}

impl<'a> Layout<'a> {
    /// For the parts that follow those.
    pub fn after(earlier: &TableShape) -> Self {
        let mut layout = Self { rows_before: earlier.row_count, ..Self::default() };
        layout.merge(earlier.fields.iter().map(|field| (field.clone(), Origin::Column(0))).collect());
        layout
    }

    pub fn add(&mut self, part: &'a Part, described: Described, config: &TableConfig) -> Result<(), TableError> {
        let declares_nodes = matches!(&described.format, FileFormat::Text(text) if text.declares_nodes());
        if declares_nodes || described.row_counts.iter().any(|&count| count > 0) {
            return self.include(part, described, config);
        }
        if !self.rowless.last().is_some_and(|(_, last)| names(&last.fields).eq(names(&described.fields))) {
            self.rowless.push((part, described));
        }
        Ok(())
    }

    pub fn finish(mut self, config: &TableConfig) -> Result<Self, TableError> {
        let rowless = std::mem::take(&mut self.rowless);
        if self.parts.is_empty() && self.rows_before == 0 {
            rowless.into_iter().try_for_each(|(part, described)| self.include(part, described, config))?;
            self.fields.iter_mut().for_each(|field| field.id_kind = IdKind::Signed);
            return Ok(self);
        }
        // Its one line is either the header of parts that have none, or a row.
        let is_foreign_header = |(_, described): &&(_, Described)| {
            let is_known = |name: &str| self.indexes.contains_key(&(name.to_owned(), 0));
            matches!(&described.format, FileFormat::Text(text) if text.has_header)
                && names(&described.fields).take(2).any(|name| !is_known(name))
        };
        let Some((part, described)) = rowless.iter().find(is_foreign_header) else { return Ok(self) };
        let problem = format!(
            "its only line has {}, but the other parts start with {}. If they have no header, set `header: false` in \
             graph.yaml, and leave a file that is only a header out of `files`",
            listed(names(&described.fields)),
            listed(names(&self.fields))
        );
        Err(TableError::data(&part.location, problem))
    }

    fn include(&mut self, part: &'a Part, described: Described, config: &TableConfig) -> Result<(), TableError> {
        let Described { format, fields, index, row_counts } = described;
        let has = |name: &str| fields.iter().chain(index.as_ref().map(|(field, _)| field)).any(|own| own.name == name);
        let clash = match () {
            () if config.id_from_row.is_some() && has("id") => Some("`id`, so remove `id_from_row` from graph.yaml"),
            () if config.has_split_files() && has("split") => Some("`split`, so make `files` in graph.yaml a list"),
            () => None,
        };
        if let Some(clash) = clash {
            return Err(TableError::data(&part.location, format!("it has a column {clash}, or rename the column")));
        }

        let row_ids = config
            .id_from_row
            .map(|first| implied::row_ids(first.saturating_add_unsigned(self.rows_before + self.row_count)));
        let others = implied::partition_columns(part, config).chain(row_ids).chain(index);
        let mut own: Vec<_> = fields.into_iter().enumerate().map(|(at, field)| (field, Origin::Column(at))).collect();
        let mut implied = Vec::new();
        for (field, values) in others {
            if !own.is_empty() && own.iter().all(|(other, _)| other.name != field.name) {
                own.push((field, Origin::Implied(implied.len())));
                implied.push(values);
            }
        }

        let origins = self.merge(own);
        let shared = self.parts.last().map(|last| &last.origins).filter(|last| ***last == origins).cloned();
        let mut first_row = 0u64;
        for (group, row_count) in row_counts.into_iter().enumerate() {
            self.pieces.push(Piece { part: self.parts.len(), group, first_row, rows_before: self.row_count });
            first_row = first_row.saturating_add(row_count);
        }
        self.row_count = self.row_count.saturating_add(first_row);
        self.parts.push(OpenPart {
            part,
            format,
            row_count: first_row,
            implied,
            origins: shared.unwrap_or_else(|| Arc::new(origins)),
        });
        Ok(())
    }

    fn merge(&mut self, own: Vec<(TableField, Origin)>) -> HashMap<usize, Origin> {
        let (mut origins, mut repeats) = (HashMap::new(), HashMap::new());
        for (field, origin) in own {
            let repeat = *repeats.entry(field.name.clone()).and_modify(|count| *count += 1).or_insert(0);
            let index = *self.indexes.entry((field.name.clone(), repeat)).or_insert_with(|| {
                self.fields.push(TableField::empty(&field.name));
                self.fields.len() - 1
            });
            self.fields[index].merge(field);
            origins.insert(index, origin);
        }
        origins
    }
}

fn names(fields: &[TableField]) -> impl Iterator<Item = &str> {
    fields.iter().map(|field| field.name.as_str())
}
