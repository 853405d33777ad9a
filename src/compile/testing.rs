//! Small graphs for unit tests, compiled from real files in a temporary folder.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use arrow_array::{ArrayRef, FixedSizeListArray, Float32Array, Float64Array, Int64Array, RecordBatch, StringArray};
use arrow_ipc::writer::FileWriter;
use arrow_schema::{DataType, Field};
use tempfile::TempDir;

use super::{CompileError, GraphStore, StoreSettings};
use crate::graph::{Graph, GraphOptions};
use crate::storage::{Location, Storage};
use crate::work::Progress;

pub fn ints(values: impl IntoIterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

pub fn floats(values: impl IntoIterator<Item = f64>) -> ArrayRef {
    Arc::new(Float64Array::from_iter_values(values))
}

pub fn texts<S: AsRef<str>>(values: impl IntoIterator<Item = S>) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(values))
}

/// Rows of `width` float32 values.
pub fn features(width: usize, values: impl IntoIterator<Item = f32>) -> ArrayRef {
    let item = Arc::new(Field::new_list_field(DataType::Float32, true));
    Arc::new(FixedSizeListArray::new(item, width as i32, Arc::new(Float32Array::from_iter_values(values)), None))
}

/// A graph's folder and a cache. Graphs stay usable after it is dropped.
pub struct TestGraph {
    folder: TempDir,
    is_wide: bool,
}

impl TestGraph {
    pub fn new() -> Self {
        Self { folder: TempDir::new().unwrap(), is_wide: false }
    }

    /// Nodes `0..node_count` with no columns, and these `(src, dst)` edges.
    pub fn plain(node_count: u32, edges: &[(u32, u32)]) -> Self {
        let src = ints(edges.iter().map(|edge| edge.0.into()));
        let dst = ints(edges.iter().map(|edge| edge.1.into()));
        Self::new().table("nodes", [("id", ints(0..node_count.into()))]).table("edges", [("src", src), ("dst", dst)])
    }

    /// Writes or replaces a table: `nodes`, `edges`, or a type's name in `graph.yaml`.
    pub fn table<'a>(self, name: &str, columns: impl IntoIterator<Item = (&'a str, ArrayRef)>) -> Self {
        let batch = RecordBatch::try_from_iter(columns).unwrap();
        let mut writer = FileWriter::try_new(Vec::new(), &batch.schema()).unwrap();
        writer.write(&batch).unwrap();
        self.file(&format!("{name}.arrow"), writer.into_inner().unwrap())
    }

    pub fn yaml(self, text: &str) -> Self {
        self.file("graph.yaml", text)
    }

    pub fn file(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        let path = self.folder.path().join("graph").join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
        self
    }

    /// Makes offsets and edge numbers 64 bits wide, as in a graph of more than 2^32 edges.
    pub fn wide(self, is_wide: bool) -> Self {
        Self { is_wide, ..self }
    }

    pub fn location(&self) -> Location {
        Location::parse(self.folder.path().join("graph").to_str().unwrap()).unwrap()
    }

    pub fn cache_dir(&self) -> PathBuf {
        self.folder.path().join("cache")
    }

    pub fn settings(&self) -> StoreSettings {
        StoreSettings { cache_dir: self.cache_dir(), cache_limit_bytes: None, memory_limit_bytes: None, threads: 1 }
    }

    pub fn store(&self, settings: StoreSettings) -> GraphStore {
        let mut store = GraphStore::new(Storage::default(), settings).unwrap();
        store.allowance.is_always_wide = self.is_wide;
        store
    }

    pub fn try_open(&self, options: &GraphOptions) -> Result<Arc<Graph>, CompileError> {
        Ok(self.store(self.settings()).open(&self.location(), options, &Progress::default())?.graph)
    }

    pub fn open(&self, options: &GraphOptions) -> Arc<Graph> {
        self.try_open(options).unwrap()
    }
}
