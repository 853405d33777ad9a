//! Parquet, a row group at a time.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{ArrowError, SchemaRef};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader};
use parquet::arrow::{ProjectionMask, parquet_to_arrow_field_levels};
use parquet::basic::{Compression, Encoding, Type};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, ParquetStatisticsPolicy};
use parquet::schema::types::SchemaDescriptor;

use super::bands::Bands;
use super::pages::GroupPages;
use super::types::{with_int96_in_microseconds, with_views};
use super::windows::Windows;
use crate::tables::bytes::PartBytes;
use crate::tables::error::TableError;
use crate::tables::slices::{Slices, Uncut, VALUE_BYTES};
use crate::work::ITEM_BYTES;

pub const FORMAT: &str = "Parquet";

/// The heap for the decoders of the columns that are read together.
const MAX_BAND_BYTES: usize = 24 << 20;

type NextBatch = Box<dyn FnMut() -> Result<Option<Uncut>, ArrowError> + Send>;

pub struct Parquet {
    schema: SchemaRef,
    footer: Arc<ParquetMetaData>,
}

impl Parquet {
    pub fn open(file_bytes: &PartBytes) -> Result<Self, TableError> {
        file_bytes.decode_binary(FORMAT, || {
            // Nothing here uses statistics, and those of long strings are most of a footer.
            let options = ArrowReaderOptions::new()
                .with_column_stats_policy(ParquetStatisticsPolicy::SkipAll)
                .with_size_stats_policy(ParquetStatisticsPolicy::SkipAll);
            let footer = ArrowReaderMetadata::load(&Windows::new(file_bytes, Vec::new()), options)?;
            let schema = Arc::new(with_int96_in_microseconds(footer.schema(), footer.parquet_schema()));
            Ok(Self { schema, footer: footer.metadata().clone() })
        })
    }

    /// Its metadata has the file's keys, such as `pandas`.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    pub fn group_row_counts(&self) -> impl Iterator<Item = u64> {
        self.footer.row_groups().iter().map(|group| group.num_rows().max(0) as u64)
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
        for (leaf, chunk) in self.footer.row_group(group).columns().iter().enumerate() {
            if let Ok(index) = columns.binary_search(&self.stored_schema().get_column_root_idx(leaf)) {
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
        let mask = ProjectionMask::roots(self.stored_schema(), columns.iter().copied());
        let metadata = self.footer.row_group(group);
        let chunks = metadata.columns().iter().enumerate().filter(|(leaf, _)| mask.leaf_included(*leaf));
        let chunks: Vec<_> = chunks.map(|(_, chunk)| chunk).collect();
        let ranges = chunks.iter().map(|chunk| chunk.byte_range()).map(|(start, len)| start..start + len);
        let windows = Arc::new(Windows::new(file_bytes, ranges.collect()));
        let pages = GroupPages { file_bytes, windows, footer: &self.footer, group: metadata };
        let levels =
            parquet_to_arrow_field_levels(self.stored_schema(), mask, Some(&with_views(self.schema.fields())))?;
        let batch_len = batch_len(&chunks, metadata.num_rows().max(1) as usize);
        Ok(ParquetRecordBatchReader::try_new_with_row_groups(&levels, &pages, batch_len, None)?)
    }

    fn stored_schema(&self) -> &SchemaDescriptor {
        self.footer.file_metadata().schema_descr()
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
    (ITEM_BYTES / size_bytes.div_ceil(row_count).max(VALUE_BYTES)).clamp(1, max_len.min(row_count))
}

#[cfg(test)]
mod tests {
    use arrow_array::{ArrayRef, Int64Array, StringArray};
    use parquet::arrow::ArrowWriter;
    use parquet::file::metadata::KeyValue;
    use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder};

    use super::*;
    use crate::work::Progress;

    /// Checks that the columns come back in small slices, and tells in how many bands they were read.
    fn round_trip(columns: Vec<ArrayRef>, properties: WriterPropertiesBuilder) -> usize {
        let named = columns.iter().enumerate().map(|(index, column)| (index.to_string(), column.clone()));
        let batch = RecordBatch::try_from_iter(named).unwrap();
        let keys = Some(vec![KeyValue::new("pandas".to_owned(), "{}".to_owned())]);
        let properties = properties.set_key_value_metadata(keys).build();
        let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).unwrap();
        writer.write(&batch).unwrap();
        let folder = tempfile::tempdir().unwrap();
        let part = PartBytes::saved(folder.path(), &writer.into_inner().unwrap(), &Progress::default());

        let (parquet, positions) = (Parquet::open(&part).unwrap(), Vec::from_iter(0..columns.len()));
        assert_eq!(parquet.schema().metadata()["pandas"], "{}");
        let mut start = 0;
        for slice in parquet.read(&part, 0, &positions).unwrap().map(Result::unwrap) {
            let sizes = slice.columns().iter().map(|column| column.to_data().get_slice_memory_size().unwrap());
            assert!(sizes.sum::<usize>() <= 2 * ITEM_BYTES);
            for (found, expected) in slice.columns().iter().zip(&columns) {
                assert!(arrow_cast::cast(found, expected.data_type()).unwrap() == expected.slice(start, found.len()));
            }
            start += slice.num_rows();
        }
        assert_eq!(start, batch.num_rows());
        parquet.bands(0, &positions).len()
    }

    fn long_texts() -> ArrayRef {
        Arc::new(StringArray::from_iter_values((0..5000).map(|row| format!("{:02000}", row % 100))))
    }

    #[test]
    fn long_strings_come_in_small_slices_however_they_are_encoded() {
        let plain = || WriterProperties::builder().set_dictionary_enabled(false);
        for properties in [WriterProperties::builder(), plain(), plain().set_encoding(Encoding::DELTA_BYTE_ARRAY)] {
            assert_eq!(round_trip(vec![long_texts()], properties), 1);
        }
    }

    #[test]
    fn the_rows_of_a_wide_group_are_put_together_from_its_bands() {
        let numbers = |column: i64| Arc::new(Int64Array::from_iter_values(column..column + 5000)) as ArrayRef;
        let columns = (0..500).map(numbers).chain([long_texts()]).collect();
        assert!(round_trip(columns, WriterProperties::builder().set_dictionary_enabled(false)) > 1);
    }
}
