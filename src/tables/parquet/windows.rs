//! A Parquet file's bytes, in few requests.

use std::io::{BufReader, Chain, Read};
use std::ops::Range;

use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};

use crate::tables::bytes::{COPY_BYTES, PartBytes, PartReader};

/// Three times the usual size. A larger page goes to scratch memory.
pub const MAX_HEAP_PAGE_BYTES: usize = 3 << 20;

/// Reads ahead within each column's chunk. The decoder asks for each page and each page header on its own, and on HDFS
/// every request is a round trip.
pub struct Windows {
    file_bytes: PartBytes,
    /// In file order.
    chunks: Vec<(Range<u64>, Mutex<Fetched>)>,
    window_bytes: u64,
}

/// The offset and bytes of what was last fetched of a chunk.
type Fetched = (u64, Bytes);

impl Windows {
    pub fn new(file_bytes: &PartBytes, mut chunks: Vec<Range<u64>>) -> Self {
        chunks.sort_by_key(|chunk| chunk.start);
        let window_bytes = ((8 << 20) / chunks.len().max(1) as u64).clamp(16 << 10, 4 << 20);
        let chunks = chunks.into_iter().map(|chunk| (chunk, Mutex::default())).collect();
        Self { file_bytes: file_bytes.clone(), chunks, window_bytes }
    }

    /// At least `len` bytes from `start`.
    fn fetch(&self, start: u64, len: usize) -> Result<Bytes, ParquetError> {
        let index = self.chunks.partition_point(|(chunk, _)| chunk.end <= start);
        let Some((chunk, window)) = self.chunks.get(index).filter(|(chunk, _)| chunk.contains(&start)) else {
            return Ok(self.file_bytes.read_at(start, len)?);
        };
        let (window_start, bytes) = &mut *window.lock();
        if start < *window_start || start.saturating_add(len as u64) > *window_start + bytes.len() as u64 {
            *bytes = self.file_bytes.read_at(start, len.max(self.window_bytes.min(chunk.end - start) as usize))?;
            *window_start = start;
        }
        Ok(bytes.slice((start - *window_start) as usize..))
    }
}

impl Length for Windows {
    fn len(&self) -> u64 {
        self.file_bytes.size_bytes()
    }
}

impl ChunkReader for Windows {
    type T = Chain<bytes::buf::Reader<Bytes>, PartReader>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        let fetched = self.fetch(start, 1)?;
        let rest = self.file_bytes.reader_at(start + fetched.len() as u64);
        Ok(fetched.reader().chain(rest))
    }

    fn get_bytes(&self, start: u64, len: usize) -> Result<Bytes, ParquetError> {
        if len <= MAX_HEAP_PAGE_BYTES || start.saturating_add(len as u64) > self.len() {
            // A range that passes the end of the file is refused there, before anything is allocated.
            return Ok(self.fetch(start, len)?.slice(..len));
        }
        let mut page = self.file_bytes.scratch_writer(0);
        let stored = BufReader::with_capacity(COPY_BYTES, self.get_read(start)?.take(len as u64));
        self.file_bytes.copy_to_scratch(stored, &mut page)?;
        Ok(page.finish().map_err(|error| self.file_bytes.scratch_error(error))?)
    }
}
