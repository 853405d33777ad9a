//! A table, and what is to be made of it.

use super::finder::ColumnFinder;
use super::keys::{self, IdColumn};
use super::roles::Roles;
use crate::compile::CompileError;
use crate::config::{TableConfig, WrittenRoles};
use crate::storage::Location;
use crate::tables::{IdKind, Part, Reading, Table};
use crate::text::quoted;

pub struct Input<'a> {
    pub table: Table<'a>,
    pub roles: Roles,
    /// Such as "the `user` nodes", for progress.
    pub title: String,
    /// What a row stands for in messages: "node", "edge" or "graph".
    pub noun: &'static str,
    written: WrittenRoles,
}

pub fn open_table<'a>(
    reading: Reading<'a>,
    parts: &'a [Part],
    config: &'a TableConfig,
    title: &str,
) -> Result<Table<'a>, CompileError> {
    reading.progress.begin(format!("finding the columns of {title}"), parts.iter().map(|part| part.size_bytes).sum());
    let table = Table::open(reading, parts, config)?;
    if config.id_from_row.is_some() {
        check_part_order(&table)?;
    }
    Ok(table)
}

impl<'a> Input<'a> {
    pub fn new(
        table: Table<'a>,
        written: &WrittenRoles,
        keys: &[IdColumn],
        title: String,
    ) -> Result<Self, CompileError> {
        let finder = ColumnFinder::new(&table, written);
        let roles = Roles::new(&finder, keys::find(&finder, keys)?)?;
        Ok(Self { roles, table, title, noun: "node", written: written.clone() })
    }

    pub fn finder(&self) -> ColumnFinder<'_> {
        ColumnFinder::new(&self.table, &self.written)
    }

    /// Whether a column may say which graph each row is in.
    pub fn has_graph_column(&self) -> bool {
        let has_name = self.table.fields.iter().any(|field| field.name == "graph");
        !self.table.config.denied_roles.contains(&"graph") && (has_name || self.finder().written("graph").is_some())
    }

    pub fn id_kind(&self, key: usize) -> IdKind {
        keys::id_kind(&self.table, self.roles.keys[key])
    }

    pub fn reading(&self) -> String {
        format!("reading {}", self.title)
    }
}

/// For a table whose rows are known by their places. Parts are read in name order, where `part-10` is before `part-2`.
pub fn check_part_order(table: &Table) -> Result<(), CompileError> {
    let is_listed = |file: &Location| table.config.files.iter().any(|(path, _)| path.ends_with(file.file_name()));
    let mut pairs = table.files().zip(table.files().skip(1));
    match pairs.find(|(first, next)| counts_down(&first.to_string(), &next.to_string()) && !is_listed(next)) {
        None => Ok(()),
        Some((first, next)) => Err(CompileError::data(
            next,
            format!(
                "by name it follows {}, but by number it comes first, and a row's place says which node it is; list the \
                 parts in their order under `files` in graph.yaml",
                quoted(first.file_name())
            ),
        )),
    }
}

/// Whether two paths first differ in a number, and the second has the smaller.
fn counts_down(first: &str, next: &str) -> bool {
    let shared = first.bytes().zip(next.bytes()).take_while(|(left, right)| left == right).count();
    let start = shared - first.as_bytes()[..shared].iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
    let digit_count = |path: &str| path.bytes().skip(start).take_while(u8::is_ascii_digit).count();
    (1..digit_count(first)).contains(&digit_count(next))
}
