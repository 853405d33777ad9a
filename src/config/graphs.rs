//! The keys of `graph.yaml` for a folder of many small graphs.

use serde::Serialize;

use super::ConfigError;
use super::table::{ColumnRef, TABLE_KEYS, TableConfig};
use super::yaml::{Fields, Node};

const ROLES: [&str; 5] = ["id", "feat", "label", "split", "time"];

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct GraphsConfig {
    /// Whether the folder holds many graphs. None leaves that to its tables.
    pub is_meant: Option<bool>,
    pub table: TableConfig,
    pub joins: Vec<TableConfig>,
    /// Whether a node's id is its own only within its graph, if graph.yaml says.
    pub local_ids: Option<bool>,
    /// Whether graph.yaml has `edges: []`.
    pub lists_no_edges: bool,
}

impl GraphsConfig {
    /// `top` is the whole file.
    pub(super) fn read(top: &Fields) -> Result<Self, ConfigError> {
        let mut config = Self { local_ids: top.read("local_ids", Node::boolean)?, ..Self::default() };
        let Some(node) = top.get("graphs") else { return Ok(config) };
        config.is_meant = Some(node.value().as_bool().unwrap_or(true));
        if node.value().is_mapping() {
            let fields = node.fields(&[&["join"], &TABLE_KEYS[..], &ROLES].concat())?;
            config.table = TableConfig::read(&fields, &ROLES)?;
            config.joins = config.table.read_joins(&fields, &["dangling"], &ROLES)?;
        } else if !node.value().is_bool() {
            let path = node.text().map_err(|_| node.expected("a path, a map of a table's keys, `true` or `false`"))?;
            config.table = TableConfig::of_path(path);
        }
        Ok(config)
    }

    pub fn has_local_ids(&self) -> bool {
        self.local_ids == Some(true)
    }
}

/// A type's `graph_sizes`: a table that says how many of the type's rows each graph has.
pub(super) fn read_sizes(node: &Node) -> Result<TableConfig, ConfigError> {
    let mut table = if node.value().is_mapping() {
        let fields = node.fields(&[&TABLE_KEYS[..], &["size"]].concat())?;
        fields.require("files")?;
        TableConfig::read(&fields, &["size"])?
    } else {
        TableConfig::of_path(node.text().map_err(|_| node.expected("a path, or a map with `files`"))?)
    };
    // A header that was assumed would swallow the first graph.
    table.text.header.get_or_insert(matches!(table.columns_of("size"), Some([ColumnRef::Name(_)])));
    Ok(table)
}
