//! One chunk of lines as columns of cells.

use std::fmt::Display;

use super::chunks::{Chunk, count_lines};
use super::column::ColumnReader;
use super::delimiter;
use super::head::Head;
use super::quotes::{self, Oddity};
use super::records::{CellSpan, Records, Syntax, TextRecord};
use super::store::{Cells, Encoded};
use crate::config::TableConfig;
use crate::storage::Location;
use crate::tables::error::TableError;
use crate::tables::field::TableField;
use crate::text::quoted;

/// An adjacency line repeats its `src` for each `dst`.
const MAX_REPEATED_BYTES: usize = 256 << 20;

pub struct Block {
    /// One for each column, with no name.
    pub fields: Vec<TableField>,
    /// The columns, then each row's line unless they follow each other. None if there is no row.
    pub cells: Option<Encoded>,
    pub first_line: u64,
    pub has_lines: bool,
    /// The ids on adjacency lines that have no `dst`.
    pub lone_sources: Option<Encoded>,
    /// The last row's line, and its first cell.
    pub last_row: Option<(u64, String)>,
    pub first_blank_line: Option<u64>,
    pub has_text_after_quote: bool,
    /// Where in the chunk a row starts whose quote is still open at its end.
    pub open_row_offset: Option<usize>,
}

/// How to read the rows of one file.
#[derive(Clone, Copy)]
pub struct RowReader<'a> {
    pub file: &'a Location,
    pub config: &'a TableConfig,
    pub head: &'a Head,
}

struct BlockBuilder<'a> {
    reader: RowReader<'a>,
    fields: Vec<TableField>,
    /// Row after row, one for each field.
    spans: Vec<CellSpan>,
    lines: Vec<i64>,
    /// Each with its line.
    lone_sources: Vec<(CellSpan, u64)>,
    repeated_bytes: usize,
    has_text_after_quote: bool,
}

impl RowReader<'_> {
    /// Takes the chunk to start with a row.
    pub fn read(self, chunk: &Chunk) -> Result<Block, TableError> {
        let Self { config, head, .. } = self;
        let mut builder = BlockBuilder {
            reader: self,
            fields: head.names.iter().map(|_| TableField::empty("")).collect(),
            spans: Vec::with_capacity(chunk.bytes.len() / 4),
            lines: Vec::with_capacity(count_lines(&chunk.bytes) as usize),
            lone_sources: Vec::new(),
            repeated_bytes: 0,
            has_text_after_quote: false,
        };
        // Where a row is known by its place, one of nulls must keep it.
        let keeps_empty_rows = config.id_from_row.is_some() || config.is_joined && head.names.len() == 1;
        let (mut first_blank_line, mut last_line, mut last_text) = (None, None, &[][..]);
        let mut records = Records::new(chunk, head.syntax);
        while let Some(record) = records.next_record() {
            if record.is_empty() && (!keeps_empty_rows || record.is_blank()) {
                first_blank_line.get_or_insert(record.line);
                continue;
            }
            match config.text.is_adjacency {
                true => builder.add_adjacency(&record)?,
                false => builder.add_row(&record)?,
            }
            if record.has_quoted_cells() {
                builder.check_quotes(&record)?;
            }
            last_line = Some(record.line);
            last_text = record.text;
        }
        Ok(Block {
            last_row: last_line.map(|line| (line, first_cell(last_text, head.syntax))),
            first_blank_line,
            open_row_offset: Some(records.offset).filter(|&offset| offset < chunk.bytes.len()),
            ..builder.finish(&records.bytes, str::from_utf8(&chunk.bytes).is_ok())
        })
    }

    pub fn place(&self, line: u64) -> String {
        format!("{}, line {line}", self.file)
    }

    pub fn error(&self, line: u64, problem: impl Display) -> TableError {
        TableError::data(self.place(line), problem)
    }

    fn ragged(&self, record: &TextRecord) -> TableError {
        let Head { syntax, first_cells, has_header, .. } = self.head;
        let first = String::from_utf8_lossy(&first_cells.join(&syntax.delimiter)).into_owned();
        let (found, expected) = (record.values(*syntax).len(), first_cells.len());
        let cure = match (first.chars().next(), record.text[0]) {
            (Some(mark @ ('#' | '%')), _) => format!("if that is a comment, set `comment: \"{mark}\"` in graph.yaml"),
            (_, mark @ (b'#' | b'%')) => format!("if this is a comment, set `comment: \"{}\"` in graph.yaml", char::from(mark)),
            _ if record.has_quoted_cells() => "check `quotes` and `delimiter` in graph.yaml".to_owned(),
            _ if *has_header => "remove any title above the table, or pass over it with `skip_lines` in graph.yaml. For a \
                                 header that does not fit the rows, set `header: false` and `skip_lines: 1`. Else check \
                                 `delimiter`"
                .to_owned(),
            _ => "if each line is a `src` and all its `dst`, set `adjacency: true` in graph.yaml; else check `skip_lines` \
                  and `delimiter`"
                .to_owned(),
        };
        let (delimiter, first) = (delimiter::shown(syntax.delimiter), quoted(&first));
        let problem = format!("split at {delimiter} it has {found} cells, but the first line, {first}, has {expected}");
        self.error(record.line, format!("{problem}; {cure}"))
    }
}

fn first_cell(row: &[u8], syntax: Syntax) -> String {
    let chunk = Chunk { bytes: row.to_vec(), first_line: 1 };
    let mut records = Records::new(&chunk, syntax);
    let cell = records.next_record().and_then(|record| record.values(syntax).first().copied());
    String::from_utf8_lossy(cell.unwrap_or_default()).into_owned()
}

impl BlockBuilder<'_> {
    #[inline(always)]
    fn add_row(&mut self, record: &TextRecord) -> Result<(), TableError> {
        let (reader, head) = (self.reader, self.reader.head);
        let (start, end) = (self.spans.len(), self.spans.len() + self.fields.len());
        record.add_spans(head.syntax, &mut self.spans);
        if self.spans.len() != end {
            // Spreadsheets pad some rows with empty cells, and not others.
            let is_long = self.spans.iter().skip(end).any(|span| !span.range().is_empty());
            let is_lacked = |position: usize| head.first_cells.get(position).is_none_or(|cell| !cell.is_empty());
            if is_long || (self.spans.len() - start..self.fields.len()).any(is_lacked) {
                return Err(reader.ragged(record));
            }
            self.spans.resize(end, CellSpan::default());
        }
        let is_same = |(span, name): (&CellSpan, &Vec<u8>)| record.value(*span).iter().eq(name);
        let is_like_header = head.has_header && self.spans[start..].iter().zip(&head.first_cells).all(is_same);
        if is_like_header {
            let problem = "it repeats the header; remove it, or keep joined files as a folder of parts. If the first \
                           line is a row, set `header: false` in graph.yaml";
            return Err(reader.error(record.line, problem));
        }
        self.lines.push(record.line as i64);
        Ok(())
    }

    fn add_adjacency(&mut self, record: &TextRecord) -> Result<(), TableError> {
        let (reader, line) = (self.reader, record.line);
        let mut spans = Vec::new();
        record.add_spans(reader.head.syntax, &mut spans);
        let Some((&src, all_dst)) = spans.split_first() else { return Ok(()) };
        if record.value(src).ends_with(b":") {
            let src = quoted(&String::from_utf8_lossy(record.value(src)));
            return Err(reader.error(line, format!("`src` is {src}; remove the colon, which would be part of the id")));
        }
        self.repeated_bytes += src.range().len() * all_dst.len();
        if self.repeated_bytes > MAX_REPEATED_BYTES {
            let problem = format!("its `src`, once for each `dst`, is over the limit of {MAX_REPEATED_BYTES} bytes");
            return Err(reader.error(line, problem));
        }
        let row_count = self.lines.len();
        for &dst in all_dst.iter().filter(|dst| !dst.range().is_empty()) {
            self.spans.extend([src, dst]);
            self.lines.push(line as i64);
        }
        if self.lines.len() == row_count {
            self.lone_sources.push((src, line));
        }
        Ok(())
    }

    fn check_quotes(&mut self, record: &TextRecord) -> Result<(), TableError> {
        let (reader, syntax) = (self.reader, self.reader.head.syntax);
        let is_stated = reader.config.text.quotes.is_some();
        let (mut has_text_after_quote, last_column) = (false, self.fields.len().saturating_sub(1));
        quotes::find_oddities(record, syntax, |position, oddity| {
            let Some(field) = self.fields.get_mut(position.min(last_column)) else { return };
            match oddity {
                Oddity::TextAfterQuote => {
                    has_text_after_quote = true;
                    let problem = || format!("a cell goes on after its closing quote; {}", quotes::REMEDY);
                    field.fault.get_or_insert_with(|| reader.error(record.line, problem()).to_string());
                }
                Oddity::Backslashes if !is_stated => {
                    field
                        .survey
                        .first_backslashes
                        .get_or_insert_with(|| (reader.place(record.line), r"`\\`".to_owned()));
                }
                Oddity::Backslashes => {}
            }
        });
        self.has_text_after_quote |= has_text_after_quote;
        let is_doubtful = || !is_stated && quotes::is_also_rows(record, syntax, self.fields.len());
        if record.line_count > 1 && (has_text_after_quote || is_doubtful()) {
            let problem = format!(
                "a quote opens and takes in the rows below it; {}, or `quotes: doubled` if it is one cell",
                quotes::REMEDY
            );
            return Err(reader.error(record.line, problem));
        }
        Ok(())
    }

    fn finish(self, bytes: &[u8], is_utf8: bool) -> Block {
        let Self { reader, mut fields, spans, lines, lone_sources, .. } = self;
        let column_reader = ColumnReader { bytes, is_utf8, null_values: &reader.config.text.null_values };
        let (row_count, width, first_line) = (lines.len(), fields.len(), lines.first().map_or(0, |&line| line as u64));
        let read_column = |(position, field): (usize, &mut TableField)| {
            let spans = (0..row_count).map(|row| spans[row * width + position]);
            column_reader.read(spans, field, |row| reader.place(lines[row] as u64))
        };
        let mut columns: Vec<_> = fields.iter_mut().enumerate().map(read_column).collect();
        let has_lines = !lines.iter().copied().eq(first_line as i64..first_line as i64 + row_count as i64);
        columns.extend(has_lines.then_some(Cells::Integers(lines)));
        let cells = (row_count > 0).then(|| Encoded::new(&columns, row_count));

        let lone_sources = lone_sources.first().map(|&(_, line)| {
            let (mut field, spans) = (TableField::empty(""), lone_sources.iter().map(|(span, _)| *span));
            let ids = column_reader.read(spans, &mut field, |row| reader.place(lone_sources[row].1));
            fields[0].merge_text(field, || reader.place(line));
            Encoded::new(&[ids], lone_sources.len())
        });
        Block {
            fields,
            cells,
            first_line,
            has_lines,
            lone_sources,
            last_row: None,
            first_blank_line: None,
            has_text_after_quote: self.has_text_after_quote,
            open_row_offset: None,
        }
    }
}
