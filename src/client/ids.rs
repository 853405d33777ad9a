//! The ids that a source's files give its nodes.

use std::io;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int64Type, UInt64Type};
use arrow_array::{Array, ArrayRef};
use arrow_ipc::reader::StreamReader;

/// A node's id in its source's files.
#[derive(Clone, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub enum OriginalId {
    /// It fits an `i64` or a `u64`.
    Integer(i128),
    Text(String),
}

/// One node type's, by node number.
pub(super) struct IdTable {
    /// Each with the node number before which it ends.
    chunks: Vec<(usize, ArrayRef)>,
}

impl IdTable {
    pub fn read(stream: impl io::Read) -> io::Result<Self> {
        let (mut chunks, mut end) = (Vec::new(), 0);
        for rows in StreamReader::try_new_buffered(stream, None).map_err(io::Error::other)? {
            let rows = rows.map_err(io::Error::other)?;
            end += rows.num_rows();
            chunks.extend(rows.columns().first().map(|ids| (end, ids.clone())));
        }
        Ok(Self { chunks })
    }

    pub fn len(&self) -> usize {
        self.chunks.last().map_or(0, |(end, _)| *end)
    }

    pub fn get(&self, number: usize) -> Option<OriginalId> {
        let (end, ids) = self.chunks.get(self.chunks.partition_point(|(end, _)| *end <= number))?;
        let index = number - (end - ids.len());
        let signed = || Some(ids.as_primitive_opt::<Int64Type>()?.value(index).into());
        let unsigned = || Some(ids.as_primitive_opt::<UInt64Type>()?.value(index).into());
        let text = || Some(OriginalId::Text(ids.as_string_opt::<i64>()?.value(index).to_owned()));
        signed().or_else(unsigned).map(OriginalId::Integer).or_else(text)
    }
}

/// Reads a file from its start, and leaves alone the offset that other clients share.
pub(super) struct FromStart {
    pub file: std::fs::File,
    pub offset: u64,
}

impl io::Read for FromStart {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = std::os::unix::fs::FileExt::read_at(&self.file, buffer, self.offset)?;
        self.offset += count as u64;
        Ok(count)
    }
}
