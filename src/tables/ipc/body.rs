//! Decodes the body of one Arrow IPC message, of any size, on little heap.
//!
//! Arrow's own readers put a whole body on the heap, and trust the lengths in it. Here the wanted columns' buffers are
//! unpacked into scratch memory, and Arrow is given that as a plain body, to check and to make arrays of.

use std::collections::HashMap;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::ops::Range;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_ipc::reader::read_record_batch;
use arrow_ipc::{self as ipc, CompressionType, MetadataVersion};
use arrow_schema::{ArrowError, DataType, FieldRef, SchemaRef};
use flatbuffers::FlatBufferBuilder;
use zstd::zstd_safe::DCtx;

use super::messages::IpcMessage;
use crate::tables::bytes::{COPY_BYTES, PartBytes, PartReader};
use crate::work::ScratchWriter;

/// In place of a compressed buffer's length, it says that this buffer was left as it is.
const NOT_COMPRESSED: i64 = -1;

/// What to make of a body.
pub struct BodyRequest<'a> {
    pub message: &'a IpcMessage,
    pub batch: ipc::RecordBatch<'a>,
    pub schema: &'a SchemaRef,
    pub columns: &'a [usize],
    pub dictionaries: &'a HashMap<i64, ArrayRef>,
    pub max_heap_bytes: usize,
}

pub struct BodyDecoder {
    file_bytes: PartBytes,
    zstd: DCtx<'static>,
}

impl BodyDecoder {
    pub fn new(file_bytes: PartBytes) -> Self {
        Self { file_bytes, zstd: DCtx::create() }
    }

    pub fn decode(&mut self, reader: &mut PartReader, request: &BodyRequest) -> Result<RecordBatch, ArrowError> {
        let BodyRequest { message, batch, schema, columns, dictionaries, max_heap_bytes } = *request;
        let (version, codec) = (message.header()?.version(), batch.compression().map(|packing| packing.codec()));
        let mut stored_buffers = batch.buffers().into_iter().flatten();
        let mut variadic_counts = batch.variadicBufferCounts().into_iter().flatten();
        let file_bytes = self.file_bytes.clone();
        let (mut body, mut buffers) = (file_bytes.scratch_writer(max_heap_bytes), Vec::new());
        for (column, field) in schema.fields().iter().enumerate() {
            let is_wanted = columns.binary_search(&column).is_ok();
            for _ in 0..buffer_count(field.data_type(), version, &mut variadic_counts) {
                let stored = stored_buffers.next().and_then(|buffer| range_in(&message.body, buffer));
                let stored = stored.ok_or_else(|| message.damaged())?;
                body.align().map_err(|error| file_bytes.scratch_error(error))?;
                let start = body.size_bytes();
                if is_wanted && !stored.is_empty() && !self.unpack(reader, stored, codec, &mut body)? {
                    return Err(message.damaged());
                }
                buffers.push(ipc::Buffer::new(start as i64, (body.size_bytes() - start) as i64));
            }
        }
        let body = body.finish().map_err(|error| file_bytes.scratch_error(error))?;
        let header = plain_header(batch, &buffers);
        let batch = flatbuffers::root::<ipc::RecordBatch>(header.finished_data()).map_err(|_| message.damaged())?;
        read_record_batch(&body.into(), batch, schema.clone(), dictionaries, Some(columns), &version)
    }

    /// Adds one buffer to the body. False if it is damaged.
    fn unpack(
        &mut self,
        reader: &mut PartReader,
        stored: Range<u64>,
        codec: Option<CompressionType>,
        body: &mut ScratchWriter,
    ) -> Result<bool, ArrowError> {
        reader.seek(SeekFrom::Start(stored.start))?;
        let mut stored = reader.take(stored.end - stored.start);
        let mut stated = NOT_COMPRESSED.to_le_bytes();
        if codec.is_some() {
            stored.read_exact(&mut stated)?;
        }
        let stated_bytes = i64::from_le_bytes(stated);
        let plain_bytes = if stated_bytes == NOT_COMPRESSED { stored.limit() } else { stated_bytes as u64 };
        let chunk_bytes = plain_bytes.clamp(64, COPY_BYTES as u64) as usize;
        let plain: Box<dyn Read> = match (stated_bytes, codec) {
            (NOT_COMPRESSED, _) => Box::new(stored),
            (0, _) => return Ok(true),
            (1.., Some(CompressionType::LZ4_FRAME)) => Box::new(lz4_flex::frame::FrameDecoder::new(stored)),
            (1.., Some(CompressionType::ZSTD)) => {
                Box::new(zstd::Decoder::with_context(BufReader::with_capacity(chunk_bytes, stored), &mut self.zstd))
            }
            _ => return Ok(false),
        };
        // Asking for one more byte shows a buffer that is too long, and has the codec check its frame's end.
        let (plain, start) = (BufReader::with_capacity(chunk_bytes, plain.take(plain_bytes + 1)), body.size_bytes());
        self.file_bytes.copy_to_scratch(plain, body)?;
        Ok((body.size_bytes() - start) as u64 == plain_bytes)
    }
}

/// The fields directly within a type. A dictionary's values are in messages of their own.
pub fn child_fields(data_type: &DataType) -> Vec<&FieldRef> {
    use DataType::*;
    match data_type {
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) | FixedSizeList(item, _) | Map(item, _) => {
            vec![item]
        }
        Struct(fields) => fields.iter().collect(),
        Union(fields, _) => fields.iter().map(|(_, field)| field).collect(),
        RunEndEncoded(ends, values) => vec![ends, values],
        _ => Vec::new(),
    }
}

fn buffer_count(data_type: &DataType, version: MetadataVersion, variadic: &mut dyn Iterator<Item = i64>) -> usize {
    let layout = arrow_data::layout(data_type);
    let is_old_union = matches!(data_type, DataType::Union(..)) && version < MetadataVersion::V5;
    let fixed_count = layout.buffers.len() + usize::from(layout.can_contain_null_mask || is_old_union);
    let variadic_count = if layout.variadic { variadic.next().unwrap_or(0) as usize } else { 0 };
    let children = child_fields(data_type).into_iter().map(|child| buffer_count(child.data_type(), version, variadic));
    children.fold(fixed_count.saturating_add(variadic_count), usize::saturating_add)
}

/// Where the buffer is in the file, unless it reaches out of its body.
fn range_in(body: &Range<u64>, buffer: &ipc::Buffer) -> Option<Range<u64>> {
    let start = body.start.checked_add(buffer.offset().try_into().ok()?)?;
    let end = start.checked_add(buffer.length().try_into().ok()?)?;
    (end <= body.end).then_some(start..end)
}

/// The batch's header, with other buffers and no compression.
fn plain_header(batch: ipc::RecordBatch, buffers: &[ipc::Buffer]) -> FlatBufferBuilder<'static> {
    let mut builder = FlatBufferBuilder::new();
    let arguments = ipc::RecordBatchArgs {
        length: batch.length(),
        nodes: batch.nodes().map(|nodes| builder.create_vector_from_iter(nodes.iter())),
        buffers: Some(builder.create_vector(buffers)),
        compression: None,
        variadicBufferCounts: batch.variadicBufferCounts().map(|counts| builder.create_vector_from_iter(counts.iter())),
    };
    let header = ipc::RecordBatch::create(&mut builder, &arguments);
    builder.finish_minimal(header);
    builder
}
