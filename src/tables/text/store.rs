//! Keeps the cells of text files in a scratch file, by block and column, so that no file is split into cells twice.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow_array::{ArrayRef, Int64Array, LargeStringArray, UInt32Array};
use arrow_buffer::{Buffer, MutableBuffer, NullBuffer, OffsetBuffer, ScalarBuffer};
use bytemuck::{Pod, bytes_of, cast_slice};

use crate::tables::error::TableError;

/// A column of a block starts with one of these words.
const NARROW_INTEGERS: u64 = 0;
const WIDE_INTEGERS: u64 = 1;
const TEXTS: u64 = 2;
const WORD_BYTES: usize = 8;

/// One column of a block.
pub enum Cells {
    /// Each was written just as it would be printed.
    Integers(Vec<i64>),
    /// UTF-8. An empty one is null.
    Texts { offsets: Vec<i32>, bytes: Vec<u8> },
}

impl Cells {
    fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Integers(integers) if integers.iter().fold(0, |bits, integer| bits | integer) >> u32::BITS == 0 => {
                let narrow: Vec<_> = integers.iter().map(|&integer| integer as u32).collect();
                [bytes_of(&NARROW_INTEGERS), cast_slice(&narrow)].iter().for_each(|piece| out.extend(*piece));
            }
            Self::Integers(integers) => {
                [bytes_of(&WIDE_INTEGERS), cast_slice(integers)].iter().for_each(|piece| out.extend(*piece));
            }
            Self::Texts { offsets, bytes } => {
                [bytes_of(&TEXTS), cast_slice(offsets), bytes].iter().for_each(|piece| out.extend(*piece));
            }
        }
        out.resize(out.len().next_multiple_of(WORD_BYTES), 0);
    }
}

/// Some rows' cells: a word for where each column starts and for where the last ends, then the columns.
pub struct Encoded {
    bytes: Vec<u8>,
    row_count: usize,
}

impl Encoded {
    pub fn new(columns: &[Cells], row_count: usize) -> Self {
        let mut bytes = vec![0; (columns.len() + 1) * WORD_BYTES];
        let mut starts = vec![bytes.len() as u64];
        for column in columns {
            column.encode(&mut bytes);
            starts.push(bytes.len() as u64);
        }
        bytes[..starts.len() * WORD_BYTES].copy_from_slice(cast_slice(&starts));
        Self { bytes, row_count }
    }
}

/// Where an [`Encoded`] is.
#[derive(Clone, Copy)]
pub struct StoredCells {
    offset: u64,
    pub row_count: usize,
}

pub struct CellStore {
    folder: PathBuf,
    /// It has no name, and so vanishes with the process.
    file: File,
    size_bytes: AtomicU64,
}

impl CellStore {
    pub fn new(folder: &Path) -> Result<Self, TableError> {
        let file = tempfile::tempfile_in(folder)
            .map_err(|source| TableError::Scratch { folder: folder.to_owned(), source })?;
        Ok(Self { folder: folder.to_owned(), file, size_bytes: AtomicU64::new(0) })
    }

    pub(super) fn write(&self, cells: &Encoded) -> Result<StoredCells, TableError> {
        let offset = self.size_bytes.fetch_add(cells.bytes.len() as u64, Ordering::Relaxed);
        self.file.write_all_at(&cells.bytes, offset).map_err(|source| self.error(source))?;
        Ok(StoredCells { offset, row_count: cells.row_count })
    }

    /// The columns at these ascending positions.
    pub(super) fn read(&self, cells: StoredCells, positions: &[usize]) -> Result<Vec<ArrayRef>, TableError> {
        let mut columns = Vec::with_capacity(positions.len());
        for run in positions.chunk_by(|position, next| position + 1 == *next) {
            let starts = self.read_bytes(cells.offset + (run[0] * WORD_BYTES) as u64, (run.len() + 1) * WORD_BYTES)?;
            let starts = starts.typed_data::<u64>();
            let bytes = self.read_bytes(cells.offset + starts[0], (starts[run.len()] - starts[0]) as usize)?;
            for start in &starts[..run.len()] {
                let column = decode(bytes.slice((start - starts[0]) as usize), cells.row_count);
                columns.push(column.map_err(|source| self.error(source))?);
            }
        }
        Ok(columns)
    }

    fn read_bytes(&self, offset: u64, len: usize) -> Result<Buffer, TableError> {
        let mut bytes = MutableBuffer::from(vec![0u64; len / WORD_BYTES]);
        self.file.read_exact_at(&mut bytes, offset).map_err(|source| self.error(source))?;
        Ok(bytes.into())
    }

    fn error(&self, source: io::Error) -> TableError {
        TableError::Scratch { folder: self.folder.clone(), source }
    }
}

fn decode(bytes: Buffer, row_count: usize) -> io::Result<ArrayRef> {
    fn values<T: Pod + arrow_buffer::ArrowNativeType>(bytes: &Buffer, count: usize) -> ScalarBuffer<T> {
        ScalarBuffer::new(bytes.slice(WORD_BYTES), 0, count)
    }
    Ok(match bytes.typed_data::<u64>()[0] {
        NARROW_INTEGERS => Arc::new(UInt32Array::new(values(&bytes, row_count), None)),
        WIDE_INTEGERS => Arc::new(Int64Array::new(values(&bytes, row_count), None)),
        _ => {
            let narrow = values::<i32>(&bytes, row_count + 1);
            let offsets = OffsetBuffer::new(narrow.iter().copied().map(i64::from).collect());
            let text = bytes.slice_with_length(WORD_BYTES + size_of_val(&narrow[..]), offsets[row_count] as usize);
            let has_nulls = offsets.lengths().any(|len| len == 0);
            let nulls = has_nulls.then(|| NullBuffer::from_iter(offsets.lengths().map(|len| len > 0)));
            Arc::new(LargeStringArray::try_new(offsets, text, nulls).map_err(io::Error::other)?)
        }
    })
}
