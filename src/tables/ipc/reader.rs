//! Arrow IPC, as a file or a stream.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, new_empty_array};
use arrow_ipc as ipc;
use arrow_schema::{ArrowError, DataType, Field, FieldRef, Schema, SchemaRef};

use super::body::{BodyDecoder, BodyRequest, child_fields};
use super::messages::{IpcMessage, IpcMessages};
use crate::tables::bytes::PartBytes;
use crate::tables::error::TableError;
use crate::tables::slices::{Dictionary, Slices, Uncut, UncutColumn};

pub const FORMAT: &str = "Arrow IPC";

/// A larger body is unpacked into a scratch file. So are dictionaries, once they have that much together.
const MAX_HEAP_BYTES: usize = 4 << 20;

pub type Batches = Box<dyn Iterator<Item = Result<RecordBatch, ArrowError>>>;

#[derive(Clone, Copy)]
pub enum Ipc {
    File,
    Stream,
}

impl Ipc {
    /// The columns, and the number of rows. It reads no bodies, and refuses a part that is cut short.
    pub fn describe(self, file_bytes: &PartBytes) -> Result<(SchemaRef, u64), TableError> {
        file_bytes.decode_binary(FORMAT, || {
            let (schema, mut messages) = self.open(file_bytes)?;
            let mut row_count = 0u64;
            while let Some(message) = messages.next_message()? {
                if message.header()?.header_as_dictionary_batch().is_none() {
                    let added = record_batch(&message)?.length() as u64;
                    row_count = row_count.checked_add(added).ok_or_else(|| message.damaged())?;
                }
            }
            Ok((schema, row_count))
        })
    }

    /// Reads these columns, which are in ascending order, as [`Slices`].
    pub fn read(self, file_bytes: &PartBytes, columns: &[usize], scratch_folder: &Path) -> Result<Batches, TableError> {
        let file_bytes = file_bytes.clone().with_scratch_folder(scratch_folder);
        let (schema, messages) = file_bytes.decode_binary(FORMAT, || self.open(&file_bytes))?;
        let mut reader = IpcReader::new(&schema, columns, messages, BodyDecoder::new(file_bytes.clone()));
        let mut slices = Slices::new(move || reader.next_batch());
        Ok(Box::new(file_bytes.decode_each(FORMAT, move || slices.next_slice())))
    }

    fn open(self, file_bytes: &PartBytes) -> Result<(SchemaRef, IpcMessages), ArrowError> {
        match self {
            Self::File => IpcMessages::of_file(file_bytes),
            Self::Stream => IpcMessages::of_stream(file_bytes),
        }
    }
}

fn record_batch(message: &IpcMessage) -> Result<ipc::RecordBatch<'_>, ArrowError> {
    // The first column repeats the number of rows, so damage to that number shows even if no column is read.
    let is_sound = |batch: &ipc::RecordBatch| {
        let first_column = batch.nodes().and_then(|nodes| nodes.iter().next());
        batch.length() >= 0 && first_column.is_none_or(|column| column.length() == batch.length())
    };
    message.header()?.header_as_record_batch().filter(is_sound).ok_or_else(|| message.damaged())
}

struct IpcReader {
    messages: IpcMessages,
    decoder: BodyDecoder,
    /// A column with a dictionary has the type of its keys here. Arrow would join the dictionary's pieces on the heap.
    schema: SchemaRef,
    columns: Vec<usize>,
    /// For each of `columns`, the id of its dictionary.
    dictionary_ids: Vec<Option<i64>>,
    /// Only those that `columns` need.
    dictionaries: HashMap<i64, Arc<Dictionary>>,
    /// The ids of those that are needed within lists and structs, which Arrow looks up itself.
    nested_ids: Vec<i64>,
    nested: HashMap<i64, ArrayRef>,
}

impl IpcReader {
    fn new(schema: &Schema, columns: &[usize], messages: IpcMessages, decoder: BodyDecoder) -> Self {
        let wanted = || schema.fields().iter().enumerate().filter(|(at, _)| columns.binary_search(at).is_ok());
        let (mut dictionaries, mut nested_ids) = (HashMap::new(), Vec::new());
        let mut pending: Vec<_> = wanted().map(|(_, field)| (field, false)).collect();
        while let Some((field, is_nested)) = pending.pop() {
            let mut data_type = field.data_type();
            if let Some((id, values)) = dictionary_of(field) {
                dictionaries.insert(id, Arc::new(Dictionary::new(new_empty_array(values))));
                nested_ids.extend(is_nested.then_some(id));
                data_type = values;
            }
            pending.extend(child_fields(data_type).into_iter().map(|child| (child, true)));
        }
        let as_keys = |field: &FieldRef| match field.data_type() {
            DataType::Dictionary(keys, _) => Arc::new(Field::new(field.name(), DataType::clone(keys), true)),
            _ => field.clone(),
        };
        Self {
            messages,
            decoder,
            schema: Arc::new(Schema::new(schema.fields().iter().map(as_keys).collect::<Vec<_>>())),
            columns: columns.to_vec(),
            dictionary_ids: wanted().map(|(_, field)| dictionary_of(field).map(|(id, _)| id)).collect(),
            dictionaries,
            nested_ids,
            nested: HashMap::new(),
        }
    }

    fn next_batch(&mut self) -> Result<Option<Uncut>, ArrowError> {
        while let Some(message) = self.messages.next_message()? {
            if let Some(batch) = message.header()?.header_as_dictionary_batch() {
                self.read_dictionary(&message, batch)?;
                continue;
            }
            let request = BodyRequest {
                message: &message,
                batch: record_batch(&message)?,
                schema: &self.schema,
                columns: &self.columns,
                dictionaries: &self.nested,
                max_heap_bytes: MAX_HEAP_BYTES,
            };
            let mut batch = Uncut::from(self.decoder.decode(&mut self.messages.reader, &request)?);
            for (UncutColumn { dictionary, .. }, id) in batch.columns.iter_mut().zip(&self.dictionary_ids) {
                *dictionary = id.and_then(|id| self.dictionaries.get(&id)).cloned();
            }
            return Ok(Some(batch));
        }
        Ok(None)
    }

    fn read_dictionary(&mut self, message: &IpcMessage, batch: ipc::DictionaryBatch) -> Result<(), ArrowError> {
        /// Each scratch file takes a mapping, and a process has only so many.
        const MIN_FILE_BYTES: usize = 32 << 10;
        let held_bytes: usize = self.dictionaries.values().map(|dictionary| dictionary.size_bytes()).sum();
        let Some(dictionary) = self.dictionaries.get_mut(&batch.id()) else { return Ok(()) };
        let request = BodyRequest {
            message,
            batch: batch.data().ok_or_else(|| message.damaged())?,
            schema: &Arc::new(Schema::new(vec![Field::new("", dictionary.data_type().clone(), true)])),
            columns: &[0],
            dictionaries: &self.nested,
            max_heap_bytes: MAX_HEAP_BYTES.saturating_sub(held_bytes).max(MIN_FILE_BYTES),
        };
        let values = self.decoder.decode(&mut self.messages.reader, &request)?.column(0).clone();
        if batch.isDelta() {
            Arc::make_mut(dictionary).append(values)?;
        } else {
            *dictionary = Arc::new(Dictionary::new(values));
        }
        if self.nested_ids.contains(&batch.id()) {
            self.nested.insert(batch.id(), dictionary.joined()?);
        }
        Ok(())
    }
}

/// Its id, and the type of its values.
fn dictionary_of(field: &Field) -> Option<(i64, &DataType)> {
    let DataType::Dictionary(_, values) = field.data_type() else { return None };
    #[expect(deprecated, reason = "Arrow's own reader finds a field's dictionary this way")]
    Some((field.dict_id()?, values))
}

#[cfg(test)]
mod tests {
    use arrow_array::types::{Int8Type, Int64Type};
    use arrow_array::{DictionaryArray, Int64Array, ListArray, StringViewArray};
    use arrow_ipc::CompressionType;
    use arrow_ipc::writer::{FileWriter, IpcWriteOptions, StreamWriter};

    use super::*;
    use crate::work::Progress;

    const CODECS: [Option<CompressionType>; 3] = [None, Some(CompressionType::LZ4_FRAME), Some(CompressionType::ZSTD)];

    /// The batch twice.
    fn write(ipc: Ipc, codec: Option<CompressionType>, batch: &RecordBatch) -> Vec<u8> {
        let options = IpcWriteOptions::try_new(8, false, ipc::MetadataVersion::V5).unwrap();
        let options = options.try_with_compression(codec).unwrap();
        match ipc {
            Ipc::File => {
                let mut writer = FileWriter::try_new_with_options(Vec::new(), &batch.schema(), options).unwrap();
                writer.write(batch).and_then(|()| writer.write(batch)).and_then(|()| writer.into_inner()).unwrap()
            }
            Ipc::Stream => {
                let mut writer = StreamWriter::try_new_with_options(Vec::new(), &batch.schema(), options).unwrap();
                writer.write(batch).and_then(|()| writer.write(batch)).and_then(|()| writer.into_inner()).unwrap()
            }
        }
    }

    fn small_batch() -> RecordBatch {
        let lists = ListArray::from_iter_primitive::<Int64Type, _, _>((0..2).map(|_| Some([Some(7); 40])));
        RecordBatch::try_from_iter([
            ("view", Arc::new(StringViewArray::from(vec!["a", "longer than twelve bytes"])) as ArrayRef),
            ("keyed", Arc::new(DictionaryArray::<Int8Type>::from_iter([Some("x"), None]))),
            ("lists", Arc::new(lists)),
        ])
        .unwrap()
    }

    fn count_rows(ipc: Ipc, file_bytes: &PartBytes, folder: &Path) -> Result<usize, TableError> {
        let batches = ipc.read(file_bytes, &[0, 1, 2], folder)?;
        file_bytes.decode(FORMAT, || batches.map(|batch| batch.map(|batch| batch.num_rows())).sum())
    }

    #[test]
    fn a_part_that_is_cut_at_any_byte_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        for ipc in [Ipc::File, Ipc::Stream] {
            let bytes = write(ipc, None, &small_batch());
            let first = |len| PartBytes::saved(folder.path(), &bytes[..len], &Progress::default());
            assert_eq!(ipc.describe(&first(bytes.len())).unwrap(), (small_batch().schema(), 4));
            for len in 0..bytes.len() {
                let part = first(len);
                for error in [ipc.describe(&part).unwrap_err(), count_rows(ipc, &part, folder.path()).unwrap_err()] {
                    assert!(
                        error.to_string().contains("part: cannot be read as Arrow IPC: it is cut short"),
                        "{error}"
                    );
                }
            }
        }
    }

    /// A huge allocation would end the process.
    #[test]
    fn a_damaged_byte_gives_an_error_that_names_the_file_or_else_the_stated_rows() {
        let folder = tempfile::tempdir().unwrap();
        for (ipc, codec) in [Ipc::File, Ipc::Stream, Ipc::Stream].into_iter().zip(CODECS) {
            let sound = write(ipc, codec, &small_batch());
            for (at, mask) in (0..sound.len()).flat_map(|at| [(at, 0x40), (at, 0xff)]) {
                let mut bytes = sound.clone();
                bytes[at] ^= mask;
                let part = PartBytes::saved(folder.path(), &bytes, &Progress::default());
                match ipc.describe(&part).and_then(|(_, stated)| Ok((stated, count_rows(ipc, &part, folder.path())?))) {
                    Ok((stated, found)) => assert_eq!(stated, found as u64),
                    Err(error) => assert!(error.to_string().contains("part: cannot be read as Arrow IPC"), "{error}"),
                }
            }
        }
    }

    fn large_batch() -> RecordBatch {
        let numbers = Arc::new(Int64Array::from_iter_values(0..1 << 20)) as ArrayRef;
        RecordBatch::try_from_iter(["a", "b", "c"].map(|name| (name, numbers.clone()))).unwrap()
    }

    #[test]
    fn describing_reads_no_bodies() {
        let (folder, progress) = (tempfile::tempdir().unwrap(), Progress::default());
        for ipc in [Ipc::File, Ipc::Stream] {
            let part = PartBytes::saved(folder.path(), &write(ipc, None, &large_batch()), &progress);
            progress.begin("reading", 1 << 20);
            assert_eq!(ipc.describe(&part).unwrap().1, 2 << 20);
            assert_eq!(progress.to_string(), "reading, 0%");
        }
    }

    #[test]
    fn a_scratch_folder_that_cannot_be_written_is_not_called_damage() {
        let folder = tempfile::tempdir().unwrap();
        let part = PartBytes::saved(folder.path(), &write(Ipc::File, None, &large_batch()), &Progress::default());
        let error = count_rows(Ipc::File, &part, &folder.path().join("gone")).unwrap_err().to_string();
        assert!(error.contains("part: cannot be unpacked in") && error.ends_with("free space"), "{error}");
    }
}
