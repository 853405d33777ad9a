//! What the manifest of a compiled graph says, and the names of its files. Changing either needs a new format version.

use serde::{Deserialize, Serialize};

use super::cache::Entry;
use crate::frame::Dtype;

#[derive(Debug, Serialize, Deserialize)]
pub struct Layout {
    pub nodes: Vec<NodeLayout>,
    pub edges: Vec<EdgeLayout>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct NodeLayout {
    pub name: String,
    pub count: u32,
    /// `int64`, `uint64` or `string`.
    pub id_type: String,
    pub ids_hash: u64,
    pub columns: ColumnsLayout,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct EdgeLayout {
    pub name: String,
    pub from: usize,
    pub to: usize,
    pub reverse: Option<String>,
    pub undirected: bool,
    pub row_count: u64,
    pub dropped_count: u64,
    /// Whether the rows are in order of `dst`, then `src`.
    pub is_sorted: bool,
    pub columns: ColumnsLayout,
}

/// As [`Columns`](super::Columns).
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ColumnsLayout {
    pub usable: Vec<ColumnLayout>,
    pub unusable: Vec<(String, String)>,
    pub unfit: Vec<(String, String)>,
    /// Names and row counts, in the order of their codes.
    pub splits: Option<Vec<(String, u64)>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ColumnLayout {
    pub name: String,
    pub alias: Option<String>,
    pub dtype: Dtype,
    pub width: Option<usize>,
    pub file: String,
}

/// Names the files of one type.
#[derive(Clone, Debug)]
pub struct Names(String);

impl Names {
    pub fn nodes(index: usize) -> Self {
        Self(format!("nodes{index}"))
    }

    pub fn edges(index: usize) -> Self {
        Self(format!("edges{index}"))
    }

    /// For the reverse of an edge type, which has adjacency files of its own.
    pub fn direction(self, is_reverse: bool) -> Self {
        if is_reverse { Self(self.file("reverse")) } else { self }
    }

    /// `src`, `dst` and `split`; `offsets`, `senders`, `numbers`, `times` and `weights`.
    pub fn file(&self, kind: &str) -> String {
        format!("{}.{kind}", self.0)
    }

    pub fn ids(&self) -> String {
        self.file("ids") + Entry::SHARED
    }

    pub fn column(&self, index: usize) -> String {
        self.file(&format!("column{index}")) + Entry::SHARED
    }
}
