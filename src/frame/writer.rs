//! Lays a frame out before its arrays exist, so that each can be produced straight into the slot.
//!
//! Arrow's own writers copy finished arrays, and cannot point two columns at the same bytes.

use std::collections::HashMap;
use std::ops::Range;

use arrow_ipc::convert::IpcSchemaEncoder;
use arrow_ipc::{self as ipc, MessageHeader, MetadataVersion};
use arrow_schema::{DataType, Schema};
use flatbuffers::{FlatBufferBuilder, UnionWIPOffset, WIPOffset};

use super::dtype::DTYPE_KEY;
use super::header::{self, HEADER_BYTES};
use super::{DESCRIPTION_KEY, Description, Dtype};

/// Arrays start on cache lines, which non-temporal stores and vector loads like.
const ALIGNMENT_BYTES: usize = 64;
/// A large list of one row has two offsets: 0 and its length.
const LIST_OFFSETS_BYTES: usize = 16;
pub(super) const CONTINUATION: [u8; 4] = [0xff; 4];
const END_MARKER: [u8; 8] = [0xff, 0xff, 0xff, 0xff, 0, 0, 0, 0];

/// One array of a frame, whatever its length.
#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    pub name: String,
    pub dtype: Dtype,
    /// The second dimension, if there is one.
    pub width: Option<usize>,
}

impl Field {
    fn row_bytes(&self) -> usize {
        self.dtype.size_bytes() * self.width.unwrap_or(1)
    }

    fn to_arrow(&self) -> arrow_schema::Field {
        let row = match self.width {
            Some(width) => DataType::new_fixed_size_list(self.dtype.storage(), width as i32, false),
            None => self.dtype.storage(),
        };
        let tag: HashMap<_, _> =
            self.dtype.tag().map(|tag| (DTYPE_KEY.to_owned(), tag.to_owned())).into_iter().collect();
        arrow_schema::Field::new(&self.name, DataType::new_large_list(row, false), false).with_metadata(tag)
    }
}

/// The fields that a series of frames share, encoded once.
#[derive(Debug)]
pub struct FrameSchema {
    fields: Vec<Field>,
    message: Vec<u8>,
}

impl FrameSchema {
    pub fn new(description: &Description, fields: Vec<Field>) -> Self {
        let json = serde_json::to_string(description).expect("a description is plain strings and numbers");
        let schema = Schema::new(fields.iter().map(Field::to_arrow).collect::<Vec<_>>())
            .with_metadata(HashMap::from([(DESCRIPTION_KEY.to_owned(), json)]));
        let mut builder = FlatBufferBuilder::new();
        let schema = IpcSchemaEncoder::new().schema_to_fb_offset(&mut builder, &schema).as_union_value();
        let mut message = Vec::new();
        append_message(&mut builder, MessageHeader::Schema, schema, 0, &mut message);
        Self { fields, message }
    }
}

/// Where one field's rows are in one frame.
#[derive(Clone, Debug)]
pub enum Extent {
    /// So many rows, in bytes of its own.
    Own(usize),
    /// Some rows of an earlier field of the same type, which must start on a multiple of 8 bytes.
    Slice { of: usize, rows: Range<usize> },
}

/// The place of every array in one frame. Reusing it from frame to frame saves all allocations.
#[derive(Default)]
pub struct FrameLayout {
    builder: FlatBufferBuilder<'static>,
    nodes: Vec<ipc::FieldNode>,
    buffers: Vec<ipc::Buffer>,
    /// The record batch's metadata.
    message: Vec<u8>,
    /// The start of the body.
    list_offsets: Vec<[i64; 2]>,
    /// Each field's bytes in the body, and whether they are its own.
    places: Vec<(Range<usize>, bool)>,
    body_bytes: usize,
    frame_bytes: usize,
}

impl FrameLayout {
    /// Lays out a frame, given one extent for each of the schema's fields.
    pub fn arrange(&mut self, schema: &FrameSchema, extents: impl IntoIterator<Item = Extent>) {
        self.nodes.clear();
        self.buffers.clear();
        self.list_offsets.clear();
        self.places.clear();
        let no_nulls = ipc::Buffer::new(0, 0);
        let mut end = (schema.fields.len() * LIST_OFFSETS_BYTES).next_multiple_of(ALIGNMENT_BYTES);
        for (index, (field, extent)) in schema.fields.iter().zip(extents).enumerate() {
            let (start, rows, own) = match extent {
                Extent::Own(rows) => (end, rows, true),
                Extent::Slice { of, rows } => {
                    (self.places[of].0.start + rows.start * field.row_bytes(), rows.len(), false)
                }
            };
            let bytes = start..start + rows * field.row_bytes();
            if own {
                end = bytes.end.next_multiple_of(ALIGNMENT_BYTES);
            }
            let offsets = ipc::Buffer::new((index * LIST_OFFSETS_BYTES) as i64, LIST_OFFSETS_BYTES as i64);
            self.nodes.extend([ipc::FieldNode::new(1, 0), ipc::FieldNode::new(rows as i64, 0)]);
            self.buffers.extend([no_nulls, offsets, no_nulls]);
            if let Some(width) = field.width {
                self.nodes.push(ipc::FieldNode::new((rows * width) as i64, 0));
                self.buffers.push(no_nulls);
            }
            self.buffers.push(ipc::Buffer::new(bytes.start as i64, bytes.len() as i64));
            self.list_offsets.push([0, rows as i64]);
            self.places.push((bytes, own));
        }
        self.body_bytes = end;
        self.encode_message();
        self.frame_bytes = HEADER_BYTES + schema.message.len() + self.message.len() + end + END_MARKER.len();
    }

    fn encode_message(&mut self) {
        self.builder.reset();
        let nodes = Some(self.builder.create_vector(&self.nodes));
        let buffers = Some(self.builder.create_vector(&self.buffers));
        let arguments = ipc::RecordBatchArgs { length: 1, nodes, buffers, ..Default::default() };
        let batch = ipc::RecordBatch::create(&mut self.builder, &arguments).as_union_value();
        self.message.clear();
        append_message(&mut self.builder, MessageHeader::RecordBatch, batch, self.body_bytes, &mut self.message);
    }

    pub fn frame_bytes(&self) -> usize {
        self.frame_bytes
    }

    /// Writes every byte of the frame but the arrays, and has `fill` write each array that has bytes of its own, given
    /// the field's index.
    pub fn write(&self, schema: &FrameSchema, frame: &mut [u8], mut fill: impl FnMut(usize, &mut [u8])) {
        let mut body_start = 0;
        for part in [&header::encode(self.frame_bytes - HEADER_BYTES)[..], &schema.message, &self.message] {
            frame[body_start..][..part.len()].copy_from_slice(part);
            body_start += part.len();
        }
        let (body, marker) = frame[body_start..self.frame_bytes].split_at_mut(self.body_bytes);
        let list_offsets: &[u8] = bytemuck::cast_slice(&self.list_offsets);
        body[..list_offsets.len()].copy_from_slice(list_offsets);
        let mut written = list_offsets.len();
        for (index, (bytes, own)) in self.places.iter().enumerate() {
            if *own && !bytes.is_empty() {
                body[written..bytes.start].fill(0);
                fill(index, &mut body[bytes.clone()]);
                written = bytes.end;
            }
        }
        body[written..].fill(0);
        marker.copy_from_slice(&END_MARKER);
    }
}

/// Appends an encapsulated IPC message, padded so that what follows it stays aligned.
fn append_message(
    builder: &mut FlatBufferBuilder<'_>,
    header_type: MessageHeader,
    header: WIPOffset<UnionWIPOffset>,
    body_bytes: usize,
    out: &mut Vec<u8>,
) {
    let arguments = ipc::MessageArgs {
        version: MetadataVersion::V5,
        header_type,
        header: Some(header),
        bodyLength: body_bytes as i64,
        custom_metadata: None,
    };
    let message = ipc::Message::create(builder, &arguments);
    builder.finish(message, None);
    let metadata = builder.finished_data();
    let padded_bytes = (8 + metadata.len()).next_multiple_of(ALIGNMENT_BYTES);
    let end = out.len() + padded_bytes;
    out.extend(CONTINUATION);
    out.extend((padded_bytes as u32 - 8).to_le_bytes());
    out.extend(metadata);
    out.resize(end, 0);
}
