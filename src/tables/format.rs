//! The formats that a part may have, behind one interface.

use std::iter::{from_fn, once};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{Field, Schema};
use parking_lot::Mutex;

use super::bytes::PartBytes;
use super::error::TableError;
use super::field::TableField;
use super::implied::{ImpliedColumn, pandas_index};
use super::ipc::{self, Batches, Ipc};
use super::npy::Npy;
use super::parquet::{self, Parquet};
use super::rows::Lines;
use super::text::{CellStore, Compression, TextPart};
use crate::config::TableConfig;
use crate::storage::{Location, Storage};
use crate::work::{Pipeline, Progress};

pub enum FileFormat {
    Parquet,
    Ipc(Ipc),
    Npy(Npy),
    Text(TextPart),
}

pub struct Described {
    pub format: FileFormat,
    pub fields: Vec<TableField>,
    pub index: Option<ImpliedColumn>,
    /// Of each group of rows that can be read on its own.
    pub row_counts: Vec<u64>,
}

/// Some rows as their file has them.
pub struct StoredRows {
    pub columns: Vec<ArrayRef>,
    pub len: usize,
    pub lines: Option<Lines>,
}

/// Reads the parts of one table.
pub struct FormatReader<'a> {
    storage: &'a Storage,
    scratch_folder: &'a Path,
    cells: OnceLock<Arc<CellStore>>,
    /// Only the last is kept, since a thousand footers of wide files take hundreds of megabytes.
    footer: Mutex<Option<(Location, Arc<Parquet>)>>,
}

impl<'a> FormatReader<'a> {
    pub fn new(storage: &'a Storage, scratch_folder: &'a Path) -> Self {
        Self { storage, scratch_folder, cells: OnceLock::new(), footer: Mutex::default() }
    }

    /// A file's first bytes tell its format more surely than its name. A text file is read whole, on `pipeline`.
    pub fn describe(
        &self,
        file: &Location,
        config: &TableConfig,
        pipeline: Pipeline,
        progress: &Progress,
    ) -> Result<Described, TableError> {
        let file_bytes = PartBytes::open(self.storage, file, progress)?;
        let magic = file_bytes.decode("a table", || file_bytes.read_at(0, file_bytes.size_bytes().min(6) as usize))?;
        let binary = |format, schema: &Schema, row_counts: Vec<u64>| {
            let field = |field: &Arc<Field>| TableField::from_arrow(field, || format!("{file}, row 0"));
            let row_count = row_counts.iter().fold(0, |sum: u64, count| sum.saturating_add(*count));
            let (fields, index) = (schema.fields().iter().map(field).collect(), pandas_index(schema, row_count));
            Ok(Described { format, fields, index, row_counts })
        };
        let ipc = |ipc: Ipc| {
            let (schema, row_count) = ipc.describe(&file_bytes)?;
            binary(FileFormat::Ipc(ipc), &schema, vec![row_count])
        };
        let text = |compression| {
            let (text, fields) = TextPart::open(&file_bytes, compression, config, pipeline, self.cell_store()?)?;
            let row_counts = text.block_row_counts().collect();
            Ok(Described { format: FileFormat::Text(text), fields, index: None, row_counts })
        };
        match &magic[..] {
            _ if magic.starts_with(b"PAR1") || file.file_name().ends_with(".parquet") => {
                let parquet = self.footer_of(&file_bytes)?;
                binary(FileFormat::Parquet, parquet.schema(), parquet.group_row_counts().collect())
            }
            b"\x93NUMPY" => {
                let npy = Npy::open(&file_bytes)?;
                binary(FileFormat::Npy(npy.clone()), &Schema::new(vec![npy.field()]), npy.group_row_counts().collect())
            }
            b"ARROW1" => ipc(Ipc::File),
            [0xff, 0xff, 0xff, 0xff, ..] => ipc(Ipc::Stream),
            [0x1f, 0x8b, ..] => text(Compression::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => text(Compression::Zstd),
            _ => text(Compression::None),
        }
    }

    /// The columns at these ascending positions, of one group of rows.
    pub fn read(
        &self,
        file: &Location,
        format: &FileFormat,
        group: usize,
        positions: &[usize],
    ) -> Result<Box<dyn Iterator<Item = Result<StoredRows, TableError>>>, TableError> {
        // The caller counts its progress in rows.
        let open = || PartBytes::open(self.storage, file, &Progress::default());
        let (file_bytes, mut batches, format_name) = match format {
            FileFormat::Text(text) => {
                let (columns, len, lines) = text.read(group, positions)?;
                return Ok(Box::new(once(Ok(StoredRows { columns, len, lines: Some(lines) }))));
            }
            FileFormat::Npy(npy) => {
                let column = npy.read(&open()?, group)?;
                return Ok(Box::new(once(Ok(StoredRows { len: column.len(), columns: vec![column], lines: None }))));
            }
            FileFormat::Parquet => {
                let file_bytes = open()?.with_scratch_folder(self.scratch_folder);
                let batches = self.footer_of(&file_bytes)?.read(&file_bytes, group, positions)?;
                (file_bytes, Box::new(batches) as Batches, parquet::FORMAT)
            }
            FileFormat::Ipc(ipc) => {
                let file_bytes = open()?;
                let batches = ipc.read(&file_bytes, positions, self.scratch_folder)?;
                (file_bytes, batches, ipc::FORMAT)
            }
        };
        let stored =
            |batch: RecordBatch| StoredRows { columns: batch.columns().to_vec(), len: batch.num_rows(), lines: None };
        Ok(Box::new(from_fn(move || {
            Some(file_bytes.decode(format_name, || batches.next().transpose()).transpose()?.map(stored))
        })))
    }

    fn footer_of(&self, file_bytes: &PartBytes) -> Result<Arc<Parquet>, TableError> {
        if let Some((_, footer)) = self.footer.lock().as_ref().filter(|(file, _)| *file == file_bytes.location) {
            return Ok(footer.clone());
        }
        let footer = Arc::new(Parquet::open(file_bytes)?);
        *self.footer.lock() = Some((file_bytes.location.clone(), footer.clone()));
        Ok(footer)
    }

    fn cell_store(&self) -> Result<&Arc<CellStore>, TableError> {
        if let Some(store) = self.cells.get() {
            return Ok(store);
        }
        let store = CellStore::new(self.scratch_folder)?;
        Ok(self.cells.get_or_init(|| Arc::new(store)))
    }
}
