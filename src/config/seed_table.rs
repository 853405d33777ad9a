//! A source's `seeds`: a table with one seed in each row.

use serde::Serialize;

use super::table::{TABLE_KEYS, TableConfig};
use super::yaml::Node;
use super::{BatchConfig, ConfigError, Side, Task};
use crate::storage::Location;

const NODE_ROLES: [&str; 5] = ["id", "feat", "label", "split", "time"];
const EDGE_ROLES: [&str; 6] = ["src", "dst", "feat", "label", "split", "time"];

/// With a graph and a type of it, all that decides what is made of the table.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SeedTableConfig {
    /// Where the paths of `table` start.
    pub root: Location,
    pub table: TableConfig,
    pub task: Task,
    /// The column that has the negatives' ids, and the end that they replace.
    pub negatives: Option<(String, Side)>,
}

impl SeedTableConfig {
    pub(super) fn read(node: &Node, root: &Location, batch: &BatchConfig) -> Result<Self, ConfigError> {
        let table = if node.value().is_mapping() {
            let roles: &[_] = if batch.task == Task::Link { &EDGE_ROLES } else { &NODE_ROLES };
            let fields = node.fields(&[&TABLE_KEYS[..], &["dangling"], roles].concat())?;
            fields.require("files")?;
            TableConfig::read(&fields, roles)?
        } else {
            TableConfig::of_path(node.text().map_err(|_| node.expected("a path, or a map with `files`"))?)
        };
        for (path, _) in &table.files {
            root.join(path).map_err(|error| node.error(error))?;
        }
        let negatives = batch.negative_kind.column.clone().map(|column| (column, batch.negative_kind.side));
        Ok(Self { root: root.clone(), table, task: batch.task, negatives })
    }

    /// The table's first path, which stands for it in messages.
    pub fn location(&self) -> Location {
        self.root.join(&self.table.files[0].0).unwrap_or_else(|_| self.root.clone())
    }
}
