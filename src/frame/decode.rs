//! Finds a frame's arrays, without touching their values.
//!
//! Every column is one run of values, so the record batch's buffer table says all that a reader needs.

use std::collections::HashMap;
use std::fmt::Display;

use arrow_buffer::Buffer;
use arrow_ipc as ipc;
use arrow_schema::{DataType, Field};

use super::dtype::DTYPE_KEY;
use super::writer::CONTINUATION;
use super::{DESCRIPTION_KEY, Description, Dtype, Element, FrameError};

/// An array of shape `[rows]` or `[rows, width]` inside a frame, which it keeps alive.
#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    dtype: Dtype,
    rows: usize,
    width: Option<usize>,
    bytes: Buffer,
}

impl Array {
    /// The type of the values.
    pub fn dtype(&self) -> Dtype {
        self.dtype
    }

    /// The first dimension.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The second dimension, if there is one.
    pub fn width(&self) -> Option<usize> {
        self.width
    }

    /// The values' bytes, row by row.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The values, row by row, or `None` if they are not of type `T`.
    pub fn values<T: Element>(&self) -> Option<&[T]> {
        T::DTYPES.contains(&self.dtype).then(|| bytemuck::cast_slice(&self.bytes))
    }
}

pub fn damaged(reason: impl Display) -> FrameError {
    FrameError::Damaged(reason.to_string())
}

/// Reads a frame's Arrow stream, which must start on a multiple of 8 bytes.
pub fn payload(payload: &Buffer) -> Result<(Description, HashMap<String, Array>), FrameError> {
    let (first, schema_end) = message(payload, 0)?;
    let schema = first.header_as_schema().ok_or_else(|| damaged("its first message is not a schema"))?;
    let schema = ipc::convert::try_fb_to_schema(schema).map_err(damaged)?;
    let description = schema.metadata().get(DESCRIPTION_KEY).ok_or_else(|| damaged("its schema has no description"))?;
    let description = serde_json::from_str(description).map_err(damaged)?;

    let (second, body_start) = message(payload, schema_end)?;
    let batch = second.header_as_record_batch().filter(|batch| batch.length() == 1 && batch.compression().is_none());
    let batch = batch.ok_or_else(|| damaged("its second message is not an uncompressed record batch of one row"))?;
    let body = part(payload, body_start as i64, second.bodyLength()).ok_or_else(|| damaged("its body is cut short"))?;
    let mut nodes = batch.nodes().into_iter().flatten();
    let mut buffers = batch.buffers().into_iter().flatten();
    let mut arrays = HashMap::with_capacity(schema.fields().len());
    for field in schema.fields() {
        let array = next_array(field, &mut nodes, &mut buffers, &body).ok_or_else(|| {
            damaged(format_args!("column `{}` has a wrong type or place", field.name().escape_debug()))
        })?;
        arrays.insert(field.name().clone(), array);
    }
    Ok((description, arrays))
}

/// The encapsulated message at `start`, and the offset at which its metadata ends.
fn message(payload: &[u8], start: usize) -> Result<(ipc::Message<'_>, usize), FrameError> {
    let metadata = payload[start..]
        .strip_prefix(&CONTINUATION)
        .and_then(<[u8]>::split_first_chunk)
        .and_then(|(length, rest)| rest.get(..u32::from_le_bytes(*length) as usize))
        .ok_or_else(|| damaged(format_args!("no Arrow message starts at byte {start} of its payload")))?;
    Ok((ipc::root_as_message(metadata).map_err(damaged)?, start + 8 + metadata.len()))
}

fn next_array<'a>(
    field: &Field,
    nodes: &mut impl Iterator<Item = &'a ipc::FieldNode>,
    buffers: &mut impl Iterator<Item = &'a ipc::Buffer>,
    body: &Buffer,
) -> Option<Array> {
    let DataType::LargeList(row) = field.data_type() else { return None };
    let rows = usize::try_from(nodes.nth(1)?.length()).ok()?;
    // Before the values come the list's validity and offsets, and a validity for each level inside it.
    let (storage, width, buffers_before) = match row.data_type() {
        DataType::FixedSizeList(value, width) => {
            nodes.next()?;
            (value.data_type(), Some(usize::try_from(*width).ok()?), 4)
        }
        storage => (storage, None, 3),
    };
    let dtype = Dtype::from_arrow(storage, field.metadata().get(DTYPE_KEY).map(String::as_str))?;
    let values = buffers.nth(buffers_before)?;
    let length = i64::try_from(rows.checked_mul(width.unwrap_or(1) * dtype.size_bytes())?).ok()?;
    let bytes = part(body, values.offset(), length).filter(|_| length <= values.length())?;
    Some(Array { dtype, rows, width, bytes })
}

/// A part of `whole`, if it lies inside and starts on a multiple of 8 bytes.
fn part(whole: &Buffer, offset: i64, length: i64) -> Option<Buffer> {
    let (offset, length) = (usize::try_from(offset).ok()?, usize::try_from(length).ok()?);
    (offset.is_multiple_of(8) && offset.checked_add(length)? <= whole.len())
        .then(|| whole.slice_with_length(offset, length))
}
