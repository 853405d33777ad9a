//! Arrow IPC, as a file or a stream.

use std::path::Path;

use arrow_array::RecordBatch;
use arrow_ipc::reader::{FileReader, StreamReader};
use arrow_schema::{ArrowError, SchemaRef};

use super::bytes::PartBytes;
use super::error::TableError;

pub const FORMAT: &str = "Arrow IPC";

pub type Batches = Box<dyn Iterator<Item = Result<RecordBatch, ArrowError>>>;

#[derive(Clone, Copy)]
pub enum Ipc {
    File,
    Stream,
}

impl Ipc {
    /// The columns, and the number of rows.
    pub fn describe(self, file_bytes: &PartBytes) -> Result<(SchemaRef, u64), TableError> {
        let (schema, batches) = self.open(file_bytes, None)?;
        let count = || batches.map(|batch| batch.map(|batch| batch.num_rows() as u64)).sum::<Result<u64, _>>();
        Ok((schema, file_bytes.decode(FORMAT, count)?))
    }

    /// Reads these columns, which are in ascending order.
    pub fn read(
        self,
        file_bytes: &PartBytes,
        columns: &[usize],
        _scratch_folder: &Path,
    ) -> Result<Batches, TableError> {
        Ok(self.open(file_bytes, Some(columns.to_vec()))?.1)
    }

    fn open(self, file_bytes: &PartBytes, columns: Option<Vec<usize>>) -> Result<(SchemaRef, Batches), TableError> {
        let bytes = file_bytes.reader_at(0);
        file_bytes.decode(FORMAT, || match self {
            Self::File => FileReader::try_new(bytes, columns).map(|file| (file.schema(), Box::new(file) as Batches)),
            Self::Stream => {
                StreamReader::try_new(bytes, columns).map(|stream| (stream.schema(), Box::new(stream) as Batches))
            }
        })
    }
}
