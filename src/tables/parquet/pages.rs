//! Gives Parquet's decoders their pages, and keeps huge ones off the heap.
//!
//! DuckDB writes pages of up to 100 MB, and pyarrow a dictionary of any size as one page. The library would unpack
//! those on the heap. So it is told that a large chunk is not compressed, and its pages are unpacked here.

use std::io::{BufReader, Cursor, Read};
use std::sync::Arc;

use bytes::Bytes;
use parquet::arrow::arrow_reader::RowGroups;
use parquet::basic::Compression;
use parquet::column::page::{Page, PageIterator, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};
use parquet::file::serialized_reader::SerializedPageReader;
use zstd::zstd_safe::DCtx;

use super::windows::{MAX_HEAP_PAGE_BYTES, Windows};
use crate::tables::bytes::{COPY_BYTES, PartBytes};

/// The pages of one row group.
pub struct GroupPages<'a> {
    pub file_bytes: &'a PartBytes,
    pub windows: Arc<Windows>,
    pub footer: &'a ParquetMetaData,
    pub group: &'a RowGroupMetaData,
}

impl RowGroups for GroupPages<'_> {
    fn num_rows(&self) -> usize {
        self.group.num_rows().max(0) as usize
    }

    fn column_chunks(&self, leaf: usize) -> Result<Box<dyn PageIterator>> {
        let chunk = self.group.column(leaf);
        let pages_of = |chunk| SerializedPageReader::new(self.windows.clone(), chunk, self.num_rows(), None);
        let codec =
            PageCodec::of(chunk.compression()).filter(|_| chunk.uncompressed_size() > MAX_HEAP_PAGE_BYTES as i64);
        let Some(codec) = codec else { return Ok(Box::new(OneChunk(Some(Box::new(pages_of(chunk)?))))) };
        let packed = pages_of(&chunk.clone().into_builder().set_compression(Compression::UNCOMPRESSED).build()?)?;
        Ok(Box::new(OneChunk(Some(Box::new(UnpackedPages { packed, codec, file_bytes: self.file_bytes.clone() })))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::once(self.group))
    }

    fn metadata(&self) -> &ParquetMetaData {
        self.footer
    }
}

struct OneChunk(Option<Box<dyn PageReader>>);

impl Iterator for OneChunk {
    type Item = Result<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.take().map(Ok)
    }
}

impl PageIterator for OneChunk {}

enum PageCodec {
    Snappy,
    Gzip,
    Zstd(DCtx<'static>),
}

impl PageCodec {
    /// The rarer ones are left to the library.
    fn of(compression: Compression) -> Option<Self> {
        match compression {
            Compression::SNAPPY => Some(Self::Snappy),
            Compression::GZIP(_) => Some(Self::Gzip),
            Compression::ZSTD(_) => Some(Self::Zstd(DCtx::create())),
            _ => None,
        }
    }
}

struct UnpackedPages {
    packed: SerializedPageReader<Windows>,
    codec: PageCodec,
    file_bytes: PartBytes,
}

impl UnpackedPages {
    /// `plain`, and then what `packed` holds.
    fn unpack(&mut self, plain: &[u8], packed: &[u8]) -> Result<Bytes> {
        let stream: Box<dyn Read> = match &mut self.codec {
            _ if packed.is_empty() => return Ok(Bytes::copy_from_slice(plain)),
            PageCodec::Snappy => return self.unpack_snappy(plain, packed),
            PageCodec::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(packed)),
            PageCodec::Zstd(context) => {
                // Not every frame states its size. One call is faster than a stream, and most pages fit.
                let mut page = Cursor::new(Vec::with_capacity(plain.len() + MAX_HEAP_PAGE_BYTES));
                page.get_mut().extend_from_slice(plain);
                page.set_position(plain.len() as u64);
                if context.decompress(&mut page, packed).is_ok() {
                    return Ok(page.into_inner().into_boxed_slice().into());
                }
                Box::new(zstd::Decoder::with_buffer(packed)?)
            }
        };
        let mut page = self.file_bytes.scratch_writer(MAX_HEAP_PAGE_BYTES);
        self.file_bytes.copy_to_scratch(BufReader::with_capacity(COPY_BYTES, plain.chain(stream)), &mut page)?;
        Ok(page.finish().map_err(|error| self.file_bytes.scratch_error(error))?)
    }

    fn unpack_snappy(&self, plain: &[u8], packed: &[u8]) -> Result<Bytes> {
        /// Snappy's densest element makes 64 bytes of 3.
        const MAX_RATIO: usize = 22;
        let unpacked_bytes = snap::raw::decompress_len(packed).map_err(|_| damaged())?;
        if unpacked_bytes > MAX_RATIO * packed.len() {
            return Err(damaged());
        }
        let size_bytes = plain.len() + unpacked_bytes;
        let fill = |page: &mut [u8]| {
            page[..plain.len()].copy_from_slice(plain);
            snap::raw::Decoder::new().decompress(packed, &mut page[plain.len()..]).map_err(|_| damaged())
        };
        if size_bytes <= MAX_HEAP_PAGE_BYTES {
            let mut page = vec![0; size_bytes];
            fill(&mut page).map(|_| page.into())
        } else {
            let mut page = self.file_bytes.scratch_memory(size_bytes)?;
            fill(&mut page).map(|_| Bytes::from_owner(page))
        }
    }
}

fn damaged() -> ParquetError {
    ParquetError::General("a page is damaged".to_owned())
}

impl PageReader for UnpackedPages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        let Some(mut page) = self.packed.get_next_page()? else { return Ok(None) };
        match &mut page {
            Page::DataPage { buf, .. } | Page::DictionaryPage { buf, .. } => *buf = self.unpack(&[], buf)?,
            Page::DataPageV2 { is_compressed: false, .. } => {}
            Page::DataPageV2 { buf, def_levels_byte_len, rep_levels_byte_len, .. } => {
                let levels_bytes = *def_levels_byte_len as usize + *rep_levels_byte_len as usize;
                let (levels, values) = buf.split_at_checked(levels_bytes).ok_or_else(damaged)?;
                *buf = self.unpack(levels, values)?;
            }
        }
        Ok(Some(page))
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.packed.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.packed.skip_next_page()
    }

    fn at_record_boundary(&mut self) -> Result<bool> {
        self.packed.at_record_boundary()
    }
}

impl Iterator for UnpackedPages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}
