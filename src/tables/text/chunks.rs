//! A text file as chunks of whole lines, in UTF-8 and with LF for line ends.

use std::io::{self, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use eolify::{IoExt, LF};
use memchr::{memchr, memchr_iter, memrchr};

use crate::config::TableConfig;
use crate::tables::bytes::PartBytes;
use crate::tables::error::TableError;

const FORMAT: &str = "text";
/// Tests cut their small files often.
const CHUNK_BYTES: usize = if cfg!(test) { 64 } else { 1 << 20 };
const BUFFER_BYTES: usize = 64 << 10;
/// Ends a file whose quote is never closed before it fills the memory.
pub const MAX_ROW_BYTES: usize = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Compression {
    None,
    Gzip,
    Zstd,
}

/// Lines that each end in LF.
pub struct Chunk {
    pub bytes: Vec<u8>,
    pub first_line: u64,
}

impl Chunk {
    /// Leaves out the whole lines before `offset`.
    pub fn drop_before(&mut self, offset: usize) {
        self.first_line += count_lines(&self.bytes[..offset]);
        self.bytes.drain(..offset);
    }
}

pub fn count_lines(text: &[u8]) -> u64 {
    memchr_iter(b'\n', text).count() as u64
}

pub struct Chunks {
    file_bytes: PartBytes,
    /// None once it has ended or failed.
    text: Option<Box<dyn Read + Send>>,
    /// What has been read and not handed out.
    rest: Chunk,
    skipped_last_lines: usize,
    needs_last_line_end: bool,
    /// Whether any chunk so far has had `\"`.
    pub has_escaped_quote: bool,
}

impl Chunks {
    pub fn open(file_bytes: &PartBytes, compression: Compression, config: &TableConfig) -> Result<Self, TableError> {
        let bytes = file_bytes.reader_at(0);
        let bytes: Box<dyn Read + Send> = match compression {
            Compression::None => Box::new(bytes),
            Compression::Gzip => Box::new(flate2::read::MultiGzDecoder::new(bytes)),
            Compression::Zstd => Box::new(file_bytes.decode(FORMAT, || zstd::Decoder::new(bytes))?),
        };
        let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
        Ok(Self {
            file_bytes: file_bytes.clone(),
            text: Some(Box::new(LF::wrap_reader_with_buffer_size(text, BUFFER_BYTES))),
            rest: Chunk { bytes: Vec::new(), first_line: 1 },
            skipped_last_lines: config.text.skip_last_lines.unwrap_or(0),
            needs_last_line_end: config.text.needs_last_line_end && compression == Compression::None,
            has_escaped_quote: false,
        })
    }

    fn read(&mut self) -> io::Result<Option<Chunk>> {
        let Some(mut text) = self.text.take() else { return Ok(None) };
        let bytes = &mut self.rest.bytes;
        let end = loop {
            // Doubling keeps the search for the end of a long line linear.
            let wanted = CHUNK_BYTES.max(bytes.len());
            bytes.reserve(wanted + 1);
            let has_ended = text.by_ref().take(wanted as u64).read_to_end(bytes)? < wanted;
            if self.rest.first_line == 1 && memchr(0, &bytes[..memchr(b'\n', bytes).unwrap_or(bytes.len())]).is_some() {
                let problem = "it is binary, and neither Parquet nor Arrow; save it as one of them, or as CSV in UTF-8";
                return Err(io::Error::other(problem));
            }
            if has_ended && bytes.last().is_some_and(|&last| last != b'\n') {
                if self.needs_last_line_end {
                    let problem =
                        "its last line has no line end, so with `append` it counts as half written; finish it";
                    return Err(io::Error::other(problem));
                }
                bytes.push(b'\n');
            }
            let whole_lines = &bytes[..memrchr(b'\n', bytes).map_or(0, |last| last + 1)];
            let end = start_of_last_lines(whole_lines, self.skipped_last_lines);
            match () {
                () if has_ended => break end,
                () if end > 0 => {
                    self.text = Some(text);
                    break end;
                }
                () if bytes.len() > MAX_ROW_BYTES => {
                    let line = self.rest.first_line;
                    return Err(io::Error::other(format!("line {line} is over the limit of {MAX_ROW_BYTES} bytes")));
                }
                () => {}
            }
        };
        let rest = Chunk { first_line: self.rest.first_line + count_lines(&bytes[..end]), bytes: bytes.split_off(end) };
        let chunk = std::mem::replace(&mut self.rest, rest);
        self.has_escaped_quote |= memchr_iter(b'\\', &chunk.bytes).any(|at| chunk.bytes[at + 1] == b'"');
        Ok(Some(chunk))
    }
}

impl Iterator for Chunks {
    type Item = Result<Chunk, TableError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.file_bytes.clone().decode(FORMAT, || self.read()).transpose()
    }
}

/// Blank lines do not count.
fn start_of_last_lines(lines: &[u8], count: usize) -> usize {
    let start_of_last = |end: usize, _| memrchr(b'\n', lines[..end].trim_ascii_end()).map_or(0, |before| before + 1);
    (0..count).fold(lines.len(), start_of_last)
}
