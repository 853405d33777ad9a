//! Parquet, a row group at a time.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{ArrowError, SchemaRef};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::{Compression, Encoding, Type};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetStatisticsPolicy};

use super::bytes::PartBytes;
use super::error::TableError;
use super::parquet_bands::Bands;
use super::parquet_types::{with_int96_in_microseconds, with_views};
use super::parquet_windows::Windows;
use super::slices::{Slices, Uncut, VALUE_BYTES};
use crate::work::ITEM_BYTES;

pub const FORMAT: &str = "Parquet";

/// The heap for the decoders of the columns that are read together.
const MAX_BAND_BYTES: usize = 24 << 20;

type NextBatch = Box<dyn FnMut() -> Result<Option<Uncut>, ArrowError> + Send>;

pub struct Parquet {
    schema: SchemaRef,
    /// Its schema has the types to decode as.
    footer: ArrowReaderMetadata,
}

impl Parquet {
    pub fn open(file_bytes: &PartBytes) -> Result<Self, TableError> {
        file_bytes.decode_binary(FORMAT, || {
            // Nothing here uses statistics, and those of long strings are most of a footer.
            let options = ArrowReaderOptions::new()
                .with_column_stats_policy(ParquetStatisticsPolicy::SkipAll)
                .with_size_stats_policy(ParquetStatisticsPolicy::SkipAll);
            let mut footer = ArrowReaderMetadata::load(&Windows::new(file_bytes, Vec::new()), options)?;
            let schema = Arc::new(with_int96_in_microseconds(footer.schema(), footer.parquet_schema()));
            let decoded = with_views(&schema);
            if decoded.fields() != footer.schema().fields() {
                let options = ArrowReaderOptions::new().with_schema(Arc::new(decoded));
                footer = ArrowReaderMetadata::try_new(footer.metadata().clone(), options)?;
            }
            Ok(Self { schema, footer })
        })
    }

    /// Its metadata has the file's keys, such as `pandas`.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    pub fn group_row_counts(&self) -> impl Iterator<Item = u64> {
        self.footer.metadata().row_groups().iter().map(|group| group.num_rows().max(0) as u64)
    }

    /// Reads these columns, which are in ascending order, and gives them in that order, as [`Slices`].
    pub fn read(
        &self,
        file_bytes: &PartBytes,
        group: usize,
        columns: &[usize],
    ) -> Result<impl Iterator<Item = Result<RecordBatch, ArrowError>> + use<>, TableError> {
        let next_batch = file_bytes.decode_binary(FORMAT, || {
            let bands = self.bands(group, columns);
            if bands.len() > 1 {
                let readers = bands.iter().map(|band| self.reader(file_bytes, group, band));
                let mut bands = Bands::decode(file_bytes, readers)?;
                return Ok(Box::new(move || bands.next_batch()) as NextBatch);
            }
            let mut reader = self.reader(file_bytes, group, columns)?;
            Ok(Box::new(move || Ok(reader.next().transpose()?.map(Uncut::from))))
        })?;
        let mut slices = Slices::new(next_batch);
        Ok(file_bytes.clone().decode_each(FORMAT, move || slices.next_slice()))
    }

    /// The columns, in runs whose decoders fit in memory together.
    fn bands<'a>(&self, group: usize, columns: &'a [usize]) -> Vec<&'a [usize]> {
        let mut sizes_bytes = vec![0; columns.len()];
        for (leaf, chunk) in self.footer.metadata().row_group(group).columns().iter().enumerate() {
            if let Ok(index) = columns.binary_search(&self.footer.parquet_schema().get_column_root_idx(leaf)) {
                sizes_bytes[index] += decoder_bytes(chunk);
            }
        }
        let (mut bands, mut start, mut band_bytes) = (Vec::new(), 0, 0);
        for (index, size_bytes) in sizes_bytes.into_iter().enumerate() {
            if index > start && band_bytes + size_bytes > MAX_BAND_BYTES {
                bands.push(&columns[start..index]);
                (start, band_bytes) = (index, 0);
            }
            band_bytes += size_bytes;
        }
        bands.push(&columns[start..]);
        bands
    }

    fn reader(
        &self,
        file_bytes: &PartBytes,
        group: usize,
        columns: &[usize],
    ) -> Result<ParquetRecordBatchReader, ArrowError> {
        let mask = ProjectionMask::roots(self.footer.parquet_schema(), columns.iter().copied());
        let metadata = self.footer.metadata().row_group(group);
        let chunks = metadata.columns().iter().enumerate().filter(|(leaf, _)| mask.leaf_included(*leaf));
        let chunks: Vec<_> = chunks.map(|(_, chunk)| chunk).collect();
        let ranges = chunks.iter().map(|chunk| chunk.byte_range()).map(|(start, len)| start..start + len);
        let windows = Windows::new(file_bytes, ranges.collect());
        Ok(ParquetRecordBatchReaderBuilder::new_with_metadata(windows, self.footer.clone())
            .with_row_groups(vec![group])
            .with_projection(mask)
            .with_batch_size(batch_len(&chunks, metadata.num_rows().max(1) as usize))
            .build()?)
    }
}

/// About how much heap the chunk's decoder keeps.
fn decoder_bytes(chunk: &ColumnChunkMetaData) -> usize {
    // The footer does not say, but by default writers end a page, and a dictionary, at 1 MiB.
    const PAGE_AND_DICTIONARY_BYTES: i64 = 2 << 20;
    let state_bytes = if matches!(chunk.compression(), Compression::ZSTD(_)) { 192 << 10 } else { 32 << 10 };
    state_bytes + chunk.uncompressed_size().clamp(0, PAGE_AND_DICTIONARY_BYTES) as usize
}

/// How many rows of these chunks take about `ITEM_BYTES`.
fn batch_len(chunks: &[&ColumnChunkMetaData], row_count: usize) -> usize {
    let (mut size_bytes, mut max_len) = (0usize, usize::MAX);
    for chunk in chunks {
        let value_bytes = VALUE_BYTES.max(chunk.column_descr().type_length().max(0) as usize);
        size_bytes = size_bytes.saturating_add(value_bytes.saturating_mul(chunk.num_values().max(0) as usize));
        if chunk.column_type() == Type::BYTE_ARRAY {
            size_bytes = size_bytes.saturating_add(chunk.uncompressed_size().max(0) as usize);
            // The footer gives only a mean length, which says nothing of a run of long strings, or of shared prefixes.
            let shares_prefixes = chunk.encodings().any(|encoding| encoding == Encoding::DELTA_BYTE_ARRAY);
            max_len = max_len.min(if shares_prefixes { 1024 } else { 4096 });
        }
    }
    (ITEM_BYTES / size_bytes.div_ceil(row_count).max(VALUE_BYTES)).clamp(1, max_len)
}
