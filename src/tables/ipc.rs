//! Arrow IPC, as a file or a stream.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, new_empty_array};
use arrow_ipc as ipc;
use arrow_schema::{ArrowError, DataType, Field, FieldRef, Schema, SchemaRef};

use super::bytes::PartBytes;
use super::error::TableError;
use super::ipc_body::{BodyDecoder, BodyRequest, child_fields};
use super::ipc_messages::{IpcMessage, IpcMessages};
use super::slices::{Dictionary, Slices, Uncut, UncutColumn};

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
