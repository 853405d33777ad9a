//! Reads a wide row group a few columns at a time.
//!
//! A column's decoder keeps a page and a dictionary on the heap, so those of hundreds of columns would not fit. Each
//! band of columns is decoded into scratch memory on its own, and the rows are put together from there.

use arrow_array::RecordBatch;
use arrow_buffer::Buffer;
use arrow_ipc::reader::StreamDecoder;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::ArrowError;

use crate::tables::bytes::PartBytes;
use crate::tables::slices::{Slices, Uncut};
use crate::work::ITEM_BYTES;

pub struct Bands(Vec<ColumnBand>);

/// Some columns, as an Arrow IPC stream.
struct ColumnBand {
    decoder: StreamDecoder,
    unread: Buffer,
    /// The rows of the last batch that have not been taken.
    rest: Option<RecordBatch>,
}

impl Bands {
    /// `readers` makes each band's reader only when it is asked for it.
    pub fn decode<R: Iterator<Item = Result<RecordBatch, ArrowError>>>(
        file_bytes: &PartBytes,
        readers: impl Iterator<Item = Result<R, ArrowError>>,
    ) -> Result<Self, ArrowError> {
        let (mut scratch, mut ranges) = (file_bytes.scratch_writer(ITEM_BYTES), Vec::new());
        let not_written = |error| match error {
            ArrowError::IoError(_, error) => file_bytes.scratch_error(error).into(),
            other => other,
        };
        for reader in readers {
            let (mut reader, start) = (reader?, scratch.size_bytes());
            let mut slices = Slices::new(|| Ok(reader.next().transpose()?.map(Uncut::from)));
            if let Some(first) = slices.next_slice()? {
                let mut stream = StreamWriter::try_new(&mut scratch, &first.schema()).map_err(not_written)?;
                stream.write(&first).map_err(not_written)?;
                while let Some(slice) = slices.next_slice()? {
                    stream.write(&slice).map_err(not_written)?;
                }
            }
            ranges.push(start..scratch.size_bytes());
            scratch.align().map_err(|error| file_bytes.scratch_error(error))?;
        }
        let bytes = scratch.finish().map_err(|error| file_bytes.scratch_error(error))?;
        let band = |range| ColumnBand { decoder: StreamDecoder::new(), unread: bytes.slice(range).into(), rest: None };
        Ok(Self(ranges.into_iter().map(band).collect()))
    }

    /// As many rows as every band has at hand.
    pub fn next_batch(&mut self) -> Result<Option<Uncut>, ArrowError> {
        let batches = self.0.iter_mut().map(ColumnBand::next_batch).collect::<Result<Vec<_>, _>>()?;
        let Some(len) = batches.iter().flatten().map(RecordBatch::num_rows).min() else { return Ok(None) };
        let mut columns = Vec::new();
        for (band, batch) in self.0.iter_mut().zip(batches) {
            let uneven = || ArrowError::ParquetError("some of its columns have fewer rows than others".to_owned());
            let batch = batch.ok_or_else(uneven)?;
            band.rest = (batch.num_rows() > len).then(|| batch.slice(len, batch.num_rows() - len));
            columns.extend(Uncut::from(batch.slice(0, len)).columns);
        }
        Ok(Some(Uncut { columns, len }))
    }
}

impl ColumnBand {
    fn next_batch(&mut self) -> Result<Option<RecordBatch>, ArrowError> {
        self.rest.take().map_or_else(|| self.decoder.decode(&mut self.unread), |rest| Ok(Some(rest)))
    }
}
