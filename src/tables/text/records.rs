//! Lines to rows of cells, each with its own text and line number.

use std::ops::Range;

use csv_core::{ReadRecordResult, Reader, ReaderBuilder, Terminator};
use memchr::memchr;

use super::chunks::Chunk;
use crate::config::Quotes;

/// Each column costs a few hundred bytes on each thread.
pub const MAX_COLUMNS: usize = 1 << 18;

#[derive(Clone, Copy)]
pub struct Syntax {
    /// A space stands for any run of spaces and tabs.
    pub delimiter: u8,
    pub comment: Option<u8>,
    pub quotes: Quotes,
}

/// Where a cell's value is among [`Records::bytes`].
#[derive(Clone, Copy, Default)]
pub struct CellSpan {
    start: u32,
    end: u32,
}

impl CellSpan {
    #[inline]
    pub fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

pub struct TextRecord<'chunk, 'a> {
    pub line: u64,
    pub line_count: u64,
    /// As the file has it, with its line end.
    pub text: &'chunk [u8],
    /// Its cells, one after the other, and where each ends.
    bytes: &'a [u8],
    ends: &'a [usize],
    /// Where `bytes` start among [`Records::bytes`].
    offset: usize,
}

impl<'a> TextRecord<'_, 'a> {
    /// Without their quotes, but with their padding.
    #[inline]
    pub fn cells(&self) -> impl Iterator<Item = &'a [u8]> + Clone + use<'a> {
        let (bytes, mut start) = (self.bytes, 0);
        self.ends.iter().map(move |&end| &bytes[std::mem::replace(&mut start, end)..end])
    }

    /// Whether the reader has taken any quote out of it.
    #[inline]
    pub fn has_quoted_cells(&self) -> bool {
        self.text.len() != self.bytes.len() + self.ends.len()
    }

    /// Whether each quoted cell is just its own bytes in quotes, with no quote or backslash among them.
    #[inline]
    pub fn is_plainly_quoted(&self) -> bool {
        let mut start = 0;
        let is_plain = |cell: &[u8]| {
            let is_quoted = self.text[start] == b'"';
            let is_closed = !is_quoted || self.text.get(start + 1 + cell.len()) == Some(&b'"');
            start += cell.len() + 1 + 2 * usize::from(is_quoted);
            is_closed
        };
        // With no quote in a cell, the one that follows its length is the one that closes it.
        memchr(b'"', self.bytes).is_none() && memchr(b'\\', self.text).is_none() && self.cells().all(is_plain)
    }

    /// Adds its cells without their padding.
    #[inline(always)]
    pub fn add_spans(&self, syntax: Syntax, spans: &mut Vec<CellSpan>) {
        let mut add = |value: &[u8]| {
            let start = self.offset + (value.as_ptr().addr() - self.bytes.as_ptr().addr());
            spans.push(CellSpan { start: start as u32, end: (start + value.len()) as u32 });
        };
        if syntax.delimiter != b' ' {
            return self.cells().for_each(|cell| add(without_padding(cell, syntax.quotes)));
        }
        let splits_at_tabs = !self.has_quoted_cells() && memchr(b'\t', self.bytes).is_some();
        for cell in self.cells().filter(|cell| !cell.is_empty()) {
            match splits_at_tabs {
                true => cell.split(|&byte| byte == b'\t').filter(|word| !word.is_empty()).for_each(&mut add),
                false => add(cell.trim_ascii()),
            }
        }
    }

    #[inline]
    pub fn value(&self, span: CellSpan) -> &'a [u8] {
        self.bytes
            .get((span.start as usize).wrapping_sub(self.offset)..)
            .map_or(&[], |rest| &rest[..span.range().len()])
    }

    pub fn values(&self, syntax: Syntax) -> Vec<&'a [u8]> {
        let mut spans = Vec::new();
        self.add_spans(syntax, &mut spans);
        spans.into_iter().map(|span| self.value(span)).collect()
    }

    /// Whether it has nothing but delimiters and padding.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.bytes.trim_ascii_start().is_empty()
    }

    /// Whether it has nothing but padding.
    pub fn is_blank(&self) -> bool {
        self.text.iter().all(|byte| matches!(byte, b' ' | b'\n'))
    }
}

/// The CSV reader takes quotes as text if padding comes before them.
#[inline]
fn without_padding(cell: &[u8], quotes: Quotes) -> &[u8] {
    if matches!(cell, [b'!'..=u8::MAX, .., b'!'..=u8::MAX]) {
        return cell;
    }
    match cell.trim_ascii() {
        [b'"', inside @ .., b'"'] if cell[0] != b'"' && quotes != Quotes::None => inside.trim_ascii(),
        trimmed => trimmed,
    }
}

pub struct Records<'a> {
    reader: Reader,
    comment: Option<u8>,
    chunk: &'a [u8],
    /// Of the first line that is in no record so far.
    pub offset: usize,
    line: u64,
    /// The cells of all records so far, which are no longer than their text, and then zeros.
    pub bytes: Vec<u8>,
    byte_count: usize,
    ends: Vec<usize>,
}

impl<'a> Records<'a> {
    pub fn new(chunk: &'a Chunk, syntax: Syntax) -> Self {
        let reader = ReaderBuilder::new()
            .delimiter(syntax.delimiter)
            .terminator(Terminator::Any(b'\n'))
            .quoting(syntax.quotes != Quotes::None)
            .double_quote(syntax.quotes == Quotes::Doubled)
            .escape((syntax.quotes == Quotes::Backslash).then_some(b'\\'))
            .build();
        let (bytes, ends) = (vec![0; chunk.bytes.len() + 1], vec![0; 64]);
        Self {
            reader,
            comment: syntax.comment,
            chunk: &chunk.bytes,
            offset: 0,
            line: chunk.first_line,
            bytes,
            byte_count: 0,
            ends,
        }
    }

    /// Passes over comments. None at the chunk's end, or before a record whose quote is still open there.
    #[inline(always)]
    pub fn next_record(&mut self) -> Option<TextRecord<'a, '_>> {
        while Some(*self.chunk.get(self.offset)?) == self.comment {
            self.offset += memchr(b'\n', &self.chunk[self.offset..])? + 1;
            self.line += 1;
        }
        let rest = &self.chunk[self.offset..];
        let (mut text_len, mut byte_count, mut cell_count, mut line_count) = (0, self.byte_count, 0, 1);
        // The reader would pass over an empty line in silence.
        if rest[0] == b'\n' {
            (text_len, cell_count, self.ends[0]) = (1, 1, 0);
        } else {
            self.reader.set_line(0);
            loop {
                let (bytes, ends) = (&mut self.bytes[byte_count..], &mut self.ends[cell_count..]);
                let (outcome, read, written, ended) = self.reader.read_record(&rest[text_len..], bytes, ends);
                (text_len, byte_count, cell_count) = (text_len + read, byte_count + written, cell_count + ended);
                match outcome {
                    ReadRecordResult::Record => break,
                    ReadRecordResult::OutputEndsFull if text_len < rest.len() => {
                        self.ends.resize(2 * self.ends.len(), 0)
                    }
                    _ => return None,
                }
            }
            line_count = self.reader.line();
        }
        let (line, text) = (self.line, &rest[..text_len]);
        (self.offset, self.line) = (self.offset + text_len, line + line_count);
        let offset = std::mem::replace(&mut self.byte_count, byte_count);
        Some(TextRecord {
            line,
            line_count,
            text,
            bytes: &self.bytes[offset..byte_count],
            ends: &self.ends[..cell_count],
            offset,
        })
    }
}
