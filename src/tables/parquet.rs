//! Parquet, a row group at a time.

use std::io::{Chain, Read};
use std::ops::Range;
use std::sync::Arc;

use arrow_schema::{DataType, Field, Schema, SchemaRef, TimeUnit};
use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::Type;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};

use super::bytes::{PartBytes, PartReader};
use super::error::TableError;
use crate::work::ITEM_BYTES;

pub const FORMAT: &str = "Parquet";

pub struct Parquet(ArrowReaderMetadata);

impl Parquet {
    pub fn open(file_bytes: &PartBytes) -> Result<Self, TableError> {
        let reader = Windows::new(file_bytes, Vec::new());
        let load = || with_int96_in_microseconds(ArrowReaderMetadata::load(&reader, ArrowReaderOptions::new())?);
        file_bytes.decode(FORMAT, load).map(Self)
    }

    pub fn schema(&self) -> &SchemaRef {
        self.0.schema()
    }

    pub fn group_row_counts(&self) -> impl Iterator<Item = u64> {
        self.0.metadata().row_groups().iter().map(|group| group.num_rows().max(0) as u64)
    }

    /// Reads these columns, which are in ascending order, and gives them in that order.
    pub fn read(
        &self,
        file_bytes: &PartBytes,
        group: usize,
        columns: &[usize],
    ) -> Result<ParquetRecordBatchReader, TableError> {
        file_bytes.decode(FORMAT, || {
            let mask = ProjectionMask::roots(self.0.parquet_schema(), columns.iter().copied());
            let metadata = self.0.metadata().row_group(group);
            let chunks = || metadata.columns().iter().enumerate().filter(|(leaf, _)| mask.leaf_included(*leaf));
            let value_count: usize = chunks().map(|(_, chunk)| chunk.num_values().max(0) as usize).sum();
            let row_bytes = 8 * value_count.div_ceil(metadata.num_rows().max(1) as usize).max(1);
            let ranges = chunks().map(|(_, chunk)| chunk.byte_range()).map(|(start, len)| start..start + len);
            ParquetRecordBatchReaderBuilder::new_with_metadata(
                Windows::new(file_bytes, ranges.collect()),
                self.0.clone(),
            )
            .with_row_groups(vec![group])
            .with_projection(mask)
            .with_batch_size((ITEM_BYTES / row_bytes).max(1))
            .build()
        })
    }
}

/// Spark's and Hive's timestamps. Read as nanoseconds, one such as 9999-12-31 would wrap around with no error.
fn with_int96_in_microseconds(plain: ArrowReaderMetadata) -> Result<ArrowReaderMetadata, ParquetError> {
    let stored = plain.parquet_schema().root_schema().get_fields();
    let mut fields = plain.schema().fields().to_vec();
    for (field, stored) in fields.iter_mut().zip(stored) {
        let is_int96 = stored.is_primitive() && stored.get_physical_type() == Type::INT96;
        if is_int96 && matches!(field.data_type(), DataType::Timestamp(..)) {
            *field = Arc::new(Field::clone(field).with_data_type(DataType::Timestamp(TimeUnit::Microsecond, None)));
        }
    }
    if fields[..] == plain.schema().fields()[..] {
        return Ok(plain);
    }
    let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
    ArrowReaderMetadata::try_new(plain.metadata().clone(), options)
}

/// Reads ahead within each column's chunk. The decoder asks for each page and each page header on its own, and on HDFS
/// every request is a round trip.
struct Windows {
    file_bytes: PartBytes,
    /// In file order.
    chunks: Vec<(Range<u64>, Mutex<Fetched>)>,
    window_bytes: u64,
}

/// The offset and bytes of what was last fetched of a chunk.
type Fetched = (u64, Bytes);

impl Windows {
    fn new(file_bytes: &PartBytes, mut chunks: Vec<Range<u64>>) -> Self {
        chunks.sort_by_key(|chunk| chunk.start);
        let window_bytes = ((16 << 20) / chunks.len().max(1) as u64).clamp(16 << 10, 4 << 20);
        let chunks = chunks.into_iter().map(|chunk| (chunk, Mutex::default())).collect();
        Self { file_bytes: file_bytes.clone(), chunks, window_bytes }
    }

    /// At least `len` bytes from `start`.
    fn fetch(&self, start: u64, len: usize) -> Result<Bytes, ParquetError> {
        let index = self.chunks.partition_point(|(chunk, _)| chunk.end <= start);
        let Some((chunk, window)) = self.chunks.get(index).filter(|(chunk, _)| chunk.contains(&start)) else {
            return Ok(self.file_bytes.read_at(start, len)?);
        };
        let (window_start, bytes) = &mut *window.lock();
        if start < *window_start || start.saturating_add(len as u64) > *window_start + bytes.len() as u64 {
            *bytes = self.file_bytes.read_at(start, len.max(self.window_bytes.min(chunk.end - start) as usize))?;
            *window_start = start;
        }
        Ok(bytes.slice((start - *window_start) as usize..))
    }
}

impl Length for Windows {
    fn len(&self) -> u64 {
        self.file_bytes.size_bytes()
    }
}

impl ChunkReader for Windows {
    type T = Chain<bytes::buf::Reader<Bytes>, PartReader>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        let fetched = self.fetch(start, 1)?;
        let rest = self.file_bytes.reader_at(start + fetched.len() as u64);
        Ok(fetched.reader().chain(rest))
    }

    fn get_bytes(&self, start: u64, len: usize) -> Result<Bytes, ParquetError> {
        Ok(self.fetch(start, len)?.slice(..len))
    }
}
