//! The ids that a source's files give its nodes.

use std::cmp::Ordering;
use std::io;
use std::sync::OnceLock;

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
    /// The node numbers by ascending id, once a look-up needs them. None if that is their own order.
    order: OnceLock<Option<Vec<u32>>>,
}

impl IdTable {
    pub fn read(stream: impl io::Read) -> io::Result<Self> {
        let (mut chunks, mut end) = (Vec::new(), 0);
        for rows in StreamReader::try_new_buffered(stream, None).map_err(io::Error::other)? {
            let rows = rows.map_err(io::Error::other)?;
            end += rows.num_rows();
            chunks.extend(rows.columns().first().map(|ids| (end, ids.clone())));
        }
        Ok(Self { chunks, order: OnceLock::new() })
    }

    pub fn len(&self) -> usize {
        self.chunks.last().map_or(0, |(end, _)| *end)
    }

    /// The error is the first id that is not there.
    pub fn numbers_of<'a>(&self, ids: &'a [OriginalId]) -> Result<Vec<i64>, &'a OriginalId> {
        ids.iter().map(|id| self.number_of(id).map(|number| number as i64).ok_or(id)).collect()
    }

    fn number_of(&self, id: &OriginalId) -> Option<usize> {
        let order = self.order.get_or_init(|| {
            let is_sorted = (0..self.len()).map(|number| self.get(number)).is_sorted();
            let mut numbers = (!is_sorted).then(|| Vec::from_iter(0..self.len() as u32))?;
            numbers.sort_by_cached_key(|&number| self.get(number as usize));
            Some(numbers)
        });
        let (mut first, mut end) = (0, self.len());
        while first < end {
            let middle = first.midpoint(end);
            let number = order.as_ref().map_or(middle, |numbers| numbers[middle] as usize);
            match self.get(number)?.cmp(id) {
                Ordering::Less => first = middle + 1,
                Ordering::Greater => end = middle,
                Ordering::Equal => return Some(number),
            }
        }
        None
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
