//! CSV, TSV and the like. A first pass settles each column's type; cells are then read as text, and cast by the caller.

use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_array::builder::StringBuilder;
use csv::{ByteRecord, ReaderBuilder, Terminator};
use encoding_rs_io::DecodeReaderBytesBuilder;
use eolify::{IoExt, LF};

use super::bytes::PartBytes;
use super::error::TableError;
use super::field::TableField;
use crate::config::TableConfig;
use crate::text::quoted;
use crate::work::ITEM_BYTES;

const FORMAT: &str = "text";
const BUFFER_BYTES: usize = 64 << 10;
/// Ends a file whose quote is never closed before it fills the memory.
const MAX_ROW_BYTES: usize = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Compression {
    None,
    Gzip,
    Zstd,
}

/// Some rows' columns, and the line on which each row starts.
pub type Lines = (Vec<ArrayRef>, Vec<u64>);

pub struct Text<'a> {
    file_bytes: PartBytes,
    config: &'a TableConfig,
    reader: csv::Reader<BoundedRows>,
    delimiter: u8,
    record: ByteRecord,
    /// The cells of the header, or of the first row if there is none.
    first: Vec<Vec<u8>>,
    is_first_pending: bool,
    line: u64,
}

impl<'a> Text<'a> {
    pub fn open(file_bytes: PartBytes, compression: Compression, config: &'a TableConfig) -> Result<Self, TableError> {
        let (input, delimiter) =
            start(&file_bytes, compression, config).map_err(|error| file_bytes.error(FORMAT, error))?;
        let reader = ReaderBuilder::new()
            .has_headers(false)
            .flexible(true)
            .delimiter(delimiter)
            .comment(config.comment)
            .terminator(Terminator::Any(b'\n'))
            .buffer_capacity(BUFFER_BYTES)
            .from_reader(input);
        let record = ByteRecord::new();
        let mut text =
            Self { file_bytes, config, reader, delimiter, record, first: Vec::new(), is_first_pending: false, line: 0 };
        if text.advance()? {
            text.first = text.record.iter().map(|cell| clean(cell).to_vec()).collect();
            text.is_first_pending = config.is_headerless();
            let has = |name: &[u8]| text.first.iter().any(|cell| cell.eq_ignore_ascii_case(name));
            if config.is_headerless() && has(b"src") && has(b"dst") {
                return Err(text.error("it looks like a header; remove it, or `header: false` from graph.yaml"));
            }
        }
        Ok(text)
    }

    /// Reads the whole file, for its fields and whether it has rows.
    pub fn infer(mut self) -> Result<(Vec<TableField>, bool), TableError> {
        let name = |(position, cell): (usize, &Vec<u8>)| match self.config.is_headerless() {
            true => TableField::empty(&position.to_string()),
            false => TableField::empty(&String::from_utf8_lossy(cell)),
        };
        let mut fields: Vec<_> = self.first.iter().enumerate().map(name).collect();
        let mut has_rows = false;
        while self.next_row()? {
            has_rows = true;
            for (position, field) in fields.iter_mut().enumerate() {
                if let Some(cell) = self.cell(position) {
                    field.observe(cell, || self.place());
                }
            }
        }
        Ok((fields, has_rows))
    }

    /// The next rows of these columns, or None after the last.
    pub fn read(&mut self, columns: &[usize]) -> Result<Option<Lines>, TableError> {
        let mut builders: Vec<_> = columns.iter().map(|_| StringBuilder::with_capacity(0, 0)).collect();
        let (mut lines, mut byte_count) = (Vec::new(), 0);
        while byte_count < ITEM_BYTES && self.next_row()? {
            for (builder, &position) in builders.iter_mut().zip(columns) {
                let cell = self.cell(position).map(str::from_utf8).transpose();
                builder.append_option(cell.map_err(|_| self.error("it is not UTF-8 text; save the file as UTF-8"))?);
            }
            lines.push(self.line);
            byte_count += self.record.as_slice().len() + 8 * (columns.len() + 1);
        }
        let arrays = builders.iter_mut().map(|builder| Arc::new(builder.finish()) as ArrayRef);
        Ok((!lines.is_empty()).then(|| (arrays.collect(), lines)))
    }

    fn cell(&self, position: usize) -> Option<&[u8]> {
        let cell = clean(self.record.get(position)?);
        // `\N` is how Hive, MySQL and PostgreSQL write a null.
        let is_null =
            matches!(cell, b"" | br"\N") || self.config.null_values.iter().any(|null| null.as_bytes() == cell);
        (!is_null).then_some(cell)
    }

    fn next_row(&mut self) -> Result<bool, TableError> {
        if std::mem::take(&mut self.is_first_pending) {
            return Ok(true);
        }
        if !self.advance()? {
            return Ok(false);
        }
        // Spreadsheets pad some rows with empty cells, and not others.
        if self.record.len() != self.first.len() {
            let is_short = self.first.iter().skip(self.record.len()).any(|cell| !cell.is_empty());
            if is_short || self.record.iter().skip(self.first.len()).any(|cell| !clean(cell).is_empty()) {
                return Err(self.ragged());
            }
        }
        if !self.config.is_headerless() && self.record.iter().map(clean).eq(&self.first) {
            return Err(self.error("it repeats the header; remove it, or keep joined files as a folder of parts"));
        }
        Ok(true)
    }

    /// Moves to the next record that has anything in it.
    fn advance(&mut self) -> Result<bool, TableError> {
        loop {
            let line_before = self.reader.position().line();
            let has_record = self.reader.read_byte_record(&mut self.record);
            let has_record =
                has_record.map_err(|error| self.file_bytes.error(FORMAT, format!("line {line_before}: {error}")))?;
            if !has_record {
                return Ok(false);
            }
            let input = self.reader.get_mut();
            let is_unclosed = input.has_ended;
            input.bytes_since_row = 0;
            // The position of a record's start comes before any blank lines and comments, so count back from its end.
            let line_after = self.reader.position().line();
            self.line = line_before;
            if line_after != line_before + 1 {
                let inner_breaks = self.record.as_slice().iter().filter(|&&byte| byte == b'\n').count() as u64;
                self.line = line_after - inner_breaks - u64::from(!is_unclosed);
            }
            if is_unclosed {
                return Err(self.error("a quote opens and is never closed"));
            }
            if line_after != line_before + 1
                && self.record.iter().enumerate().any(|(at, cell)| self.holds_rows(at, cell))
            {
                return Err(self.error("a quote opens and takes in the rows below it; remove it, or quote its cell"));
            }
            if self.delimiter == b' ' {
                self.record = self.record.iter().filter(|cell| !cell.is_empty()).collect();
            }
            if !self.record.as_slice().trim_ascii().is_empty() {
                return Ok(true);
            }
        }
    }

    /// In a file that quotes nothing, two stray quotes make one cell of all the rows between them. Few TSV files quote.
    /// Elsewhere cells of several lines are common, so each further line must have a row's cells, the first a number.
    fn holds_rows(&self, position: usize, cell: &[u8]) -> bool {
        let lines: Vec<_> = cell.split(|&byte| byte == b'\n').collect();
        let starts_row = |line: &[u8], cell_count: usize| {
            let cells: Vec<_> = line.split(|&byte| byte == self.delimiter).collect();
            cells.len() == cell_count && str::from_utf8(cells[0]).is_ok_and(|first| first.parse::<i128>().is_ok())
        };
        match &lines[1..] {
            [] => false,
            _ if self.delimiter == b'\t' => cell.contains(&b'\t'),
            [whole @ .., last] => {
                whole.iter().all(|line| starts_row(line, self.record.len())) && starts_row(last, position + 1)
            }
        }
    }

    fn ragged(&self) -> TableError {
        let first = String::from_utf8_lossy(&self.first.join(&self.delimiter)).into_owned();
        let cure = match first.chars().next() {
            Some(mark @ ('#' | '%')) => format!("if that is a comment, set `comment: \"{mark}\"` in graph.yaml"),
            _ => "remove any title above the table, or check the quotes and `delimiter` in graph.yaml".to_owned(),
        };
        let (found, expected) = (self.record.len(), self.first.len());
        let delimiter = quoted(&char::from(self.delimiter).to_string());
        self.error(format!(
            "split at {delimiter} it has {found} cells, but the first line, {}, has {expected}; {cure}",
            quoted(&first)
        ))
    }

    fn place(&self) -> String {
        format!("{}, line {}", self.file_bytes.location, self.line)
    }

    fn error(&self, problem: impl std::fmt::Display) -> TableError {
        TableError::data(self.place(), problem)
    }
}

/// A cell without its padding. The CSV reader takes quotes as text if padding comes before them.
fn clean(cell: &[u8]) -> &[u8] {
    match cell.trim_ascii() {
        [b'"', inside @ .., b'"'] if cell[0] != b'"' => inside.trim_ascii(),
        trimmed => trimmed,
    }
}

/// Opens the text, and finds the delimiter from its first line if `graph.yaml` gives none.
fn start(file_bytes: &PartBytes, compression: Compression, config: &TableConfig) -> io::Result<(BoundedRows, u8)> {
    let bytes = file_bytes.reader_at(0);
    let bytes: Box<dyn Read> = match compression {
        Compression::None => Box::new(bytes),
        Compression::Gzip => Box::new(flate2::read::MultiGzDecoder::new(bytes)),
        Compression::Zstd => Box::new(zstd::Decoder::new(bytes)?),
    };
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
    // The CSV reader counts lines and ends comments by LF alone, so CRLF and CR become LF first.
    let text = LF::wrap_reader_with_buffer_size(text.chain(&b"\n"[..]), BUFFER_BYTES);
    let mut lines = BufReader::new(BoundedRows::new(text));

    // Lines before the first are put back as empty ones, which keeps the line numbers.
    let (mut skipped_count, mut first, mut delimiter) = (0, Vec::new(), config.delimiter);
    while lines.read_until(b'\n', &mut first)? > 0 {
        if first.contains(&0) {
            return Err(io::Error::other(
                "it is binary, and neither Parquet nor Arrow; save it as one of them, or as CSV",
            ));
        }
        match first[..] {
            // Excel's way to name the delimiter.
            [b's', b'e', b'p', b'=', named, b'\n'] => delimiter = delimiter.or(Some(named)),
            _ if first.trim_ascii().is_empty() || first.first() == config.comment.as_ref() => {}
            _ => break,
        }
        first.clear();
        skipped_count += 1;
        lines.get_mut().bytes_since_row = 0;
    }
    let delimiter = delimiter.map_or_else(|| likeliest_delimiter(&first, config.is_headerless()), Ok)?;
    let head = io::repeat(b'\n').take(skipped_count).chain(Cursor::new([&first, lines.buffer()].concat()));
    Ok((BoundedRows::new(head.chain(lines.into_inner().text)), delimiter))
}

/// A wrong guess from a header ends in a missing column. From a row, it would misread the table in silence.
fn likeliest_delimiter(line: &[u8], is_row: bool) -> io::Result<u8> {
    let outside_quotes: Vec<u8> = line.split(|&byte| byte == b'"').step_by(2).flatten().copied().collect();
    let count = |delimiter: &u8| outside_quotes.iter().filter(|byte| *byte == delimiter).count();
    // 1 is Hive's default. No value holds it or a tab.
    let found: Vec<_> = [1, b'\t', b',', b'|', b';'].into_iter().filter(|delimiter| count(delimiter) > 0).collect();
    match found[..] {
        [control @ (1 | b'\t'), ..] => Ok(control),
        [one, other, ..] if is_row => Err(io::Error::other(format!(
            "its first line has both `{}` and `{}`; set `delimiter` in graph.yaml",
            char::from(one),
            char::from(other)
        ))),
        // A table of one column has no delimiter, and its values may hold spaces.
        _ => Ok(found.into_iter().max_by_key(count).unwrap_or(if line.trim_ascii().contains(&b' ') {
            b' '
        } else {
            b','
        })),
    }
}

/// Text that fails once a row is too long, which the CSV reader would gather without a limit.
struct BoundedRows {
    text: Box<dyn Read>,
    /// The text ends with a line break, so only a row with an open quote reads up to its end.
    has_ended: bool,
    bytes_since_row: usize,
}

impl BoundedRows {
    fn new(text: impl Read + 'static) -> Self {
        Self { text: Box::new(text), has_ended: false, bytes_since_row: 0 }
    }
}

impl Read for BoundedRows {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.bytes_since_row > MAX_ROW_BYTES {
            return Err(io::Error::other(format!(
                "a row is over the limit of {MAX_ROW_BYTES} bytes; is a quote open?"
            )));
        }
        let count = self.text.read(out)?;
        self.has_ended = count == 0;
        self.bytes_since_row += count;
        Ok(count)
    }
}
