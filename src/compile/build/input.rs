//! A table, and what is to be made of it.

use super::context::CompileContext;
use super::roles::Roles;
use crate::compile::CompileError;
use crate::config::TableConfig;
use crate::tables::{Part, Reading, Table};

pub struct Input<'a> {
    pub table: Table<'a>,
    pub roles: Roles,
    /// Such as "the `user` nodes", for progress.
    pub title: String,
}

impl<'a> Input<'a> {
    pub fn open(
        reading: Reading<'a>,
        parts: &'a [Part],
        config: &'a TableConfig,
        keys: &[&'static str],
        title: String,
    ) -> Result<Self, CompileError> {
        reading
            .progress
            .begin(format!("finding the columns of {title}"), parts.iter().map(|part| part.size_bytes).sum());
        let table = Table::open(reading, parts, config)?;
        Ok(Self { roles: Roles::new(&table, keys)?, table, title })
    }

    pub fn begin_reading(&self, context: &CompileContext) {
        context.progress.begin(format!("reading {}", self.title), self.table.size_bytes());
    }
}
