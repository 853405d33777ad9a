//! One chunk of lines as columns of cells.

use std::fmt::Display;

use super::chunks::Chunk;
use super::delimiter;
use super::head::Head;
use super::quotes::{self, Oddity};
use super::records::{Records, Syntax, TextRecord};
use super::store::{Cells, Encoded};
use crate::config::TableConfig;
use crate::storage::Location;
use crate::tables::cell::plain_integer;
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

struct ColumnBuilder {
    field: TableField,
    cells: Cells,
}

impl ColumnBuilder {
    fn new() -> Self {
        Self { field: TableField::empty(""), cells: Cells::Integers(Vec::new()) }
    }

    /// Tells the field of the integers so far, which are taken with no look at it.
    fn observe_integers(&mut self) {
        if let Cells::Integers(integers) = &self.cells
            && !integers.is_empty()
        {
            self.field.kind = TableField::of_integers("").kind;
            self.field.survey.count_plain_integers(integers.len() as u64);
        }
    }
}

/// How to read the rows of one file.
#[derive(Clone, Copy)]
pub struct RowReader<'a> {
    pub file: &'a Location,
    pub config: &'a TableConfig,
    pub head: &'a Head,
    has_integer_nulls: bool,
}

struct BlockBuilder<'a> {
    reader: RowReader<'a>,
    is_utf8: bool,
    columns: Vec<ColumnBuilder>,
    lines: Vec<i64>,
    lone_sources: ColumnBuilder,
    lone_count: usize,
    has_text_after_quote: bool,
}

impl<'a> RowReader<'a> {
    pub fn new(file: &'a Location, config: &'a TableConfig, head: &'a Head) -> Self {
        let has_integer_nulls = config.text.null_values.iter().any(|null| plain_integer(null.as_bytes()).is_some());
        Self { file, config, head, has_integer_nulls }
    }

    /// Takes the chunk to start with a row.
    pub fn read(self, chunk: &Chunk) -> Result<Block, TableError> {
        let Self { config, head, .. } = self;
        let mut builder = BlockBuilder {
            reader: self,
            is_utf8: str::from_utf8(&chunk.bytes).is_ok(),
            columns: head.names.iter().map(|_| ColumnBuilder::new()).collect(),
            lines: Vec::new(),
            lone_sources: ColumnBuilder::new(),
            lone_count: 0,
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
            ..builder.finish()
        })
    }

    pub fn place(&self, line: u64) -> String {
        format!("{}, line {line}", self.file)
    }

    pub fn error(&self, line: u64, problem: impl Display) -> TableError {
        TableError::data(self.place(line), problem)
    }

    #[inline(always)]
    fn push(&self, column: &mut ColumnBuilder, cell: &[u8], line: u64, is_utf8: bool) {
        if let Cells::Integers(integers) = &mut column.cells
            && let Some(integer) = plain_integer(cell)
            && !self.has_integer_nulls
        {
            return integers.push(integer);
        }
        self.push_any(column, cell, line, is_utf8);
    }

    fn push_any(&self, column: &mut ColumnBuilder, cell: &[u8], line: u64, is_utf8: bool) {
        // `\N` is how Hive, MySQL and PostgreSQL write a null.
        let is_null =
            matches!(cell, b"" | br"\N") || self.config.text.null_values.iter().any(|null| null.as_bytes() == cell);
        if let Cells::Integers(integers) = &mut column.cells {
            match plain_integer(cell).filter(|_| !is_null) {
                Some(integer) => return integers.push(integer),
                None => column.observe_integers(),
            }
        }
        if is_null {
            return column.cells.push_text(b"");
        }
        column.field.observe(cell, || self.place(line));
        if is_utf8 || str::from_utf8(cell).is_ok() {
            return column.cells.push_text(cell);
        }
        let fault = || self.error(line, "it is not UTF-8 text; save the file as UTF-8").to_string();
        column.field.fault.get_or_insert_with(fault);
        column.cells.push_text(String::from_utf8_lossy(cell).as_bytes());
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
        let (mut count, mut is_ragged, mut is_like_header) = (0, false, head.has_header);
        record.for_each_value(head.syntax, |cell| {
            match self.columns.get_mut(count) {
                Some(column) => {
                    is_like_header = is_like_header
                        && cell.first() == head.first_cells[count].first()
                        && cell == head.first_cells[count];
                    reader.push(column, cell, record.line, self.is_utf8);
                }
                // Spreadsheets pad some rows with empty cells, and not others.
                None => is_ragged |= !cell.is_empty(),
            }
            count += 1;
        });
        for position in count..self.columns.len() {
            is_ragged |= head.first_cells.get(position).is_none_or(|cell| !cell.is_empty());
            reader.push(&mut self.columns[position], b"", record.line, true);
        }
        if is_ragged {
            return Err(reader.ragged(record));
        }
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
        let values = record.values(reader.head.syntax);
        let Some((src, all_dst)) = values.split_first() else { return Ok(()) };
        if src.ends_with(b":") {
            let src = quoted(&String::from_utf8_lossy(src));
            return Err(reader.error(line, format!("`src` is {src}; remove the colon, which would be part of the id")));
        }
        if src.len() * all_dst.len() > MAX_REPEATED_BYTES - self.text_bytes_of_sources() {
            return Err(reader.error(
                line,
                format!("its `src`, once for each `dst`, is over the limit of {MAX_REPEATED_BYTES} bytes"),
            ));
        }
        let row_count = self.lines.len();
        for dst in all_dst.iter().filter(|dst| !dst.is_empty()) {
            reader.push(&mut self.columns[0], src, line, self.is_utf8);
            reader.push(&mut self.columns[1], dst, line, self.is_utf8);
            self.lines.push(line as i64);
        }
        if self.lines.len() == row_count {
            reader.push(&mut self.lone_sources, src, line, self.is_utf8);
            self.lone_count += 1;
        }
        Ok(())
    }

    fn text_bytes_of_sources(&self) -> usize {
        match &self.columns[0].cells {
            Cells::Texts { bytes, .. } => bytes.len().min(MAX_REPEATED_BYTES),
            Cells::Integers(_) => 0,
        }
    }

    fn check_quotes(&mut self, record: &TextRecord) -> Result<(), TableError> {
        let (reader, syntax) = (self.reader, self.reader.head.syntax);
        let is_stated = reader.config.text.quotes.is_some();
        let (mut has_text_after_quote, last_column) = (false, self.columns.len().saturating_sub(1));
        quotes::find_oddities(record, syntax, |position, oddity| {
            let Some(ColumnBuilder { field, .. }) = self.columns.get_mut(position.min(last_column)) else { return };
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
        let is_doubtful = || !is_stated && quotes::is_also_rows(record, syntax, self.columns.len());
        if record.line_count > 1 && (has_text_after_quote || is_doubtful()) {
            let problem = format!(
                "a quote opens and takes in the rows below it; {}, or `quotes: doubled` if it is one cell",
                quotes::REMEDY
            );
            return Err(reader.error(record.line, problem));
        }
        Ok(())
    }

    fn finish(mut self) -> Block {
        self.columns.iter_mut().chain([&mut self.lone_sources]).for_each(ColumnBuilder::observe_integers);
        let (row_count, first_line) = (self.lines.len(), self.lines.first().map_or(0, |&line| line as u64));
        let has_lines = !self.lines.iter().copied().eq(first_line as i64..first_line as i64 + row_count as i64);
        let lines = Cells::Integers(self.lines);
        let columns: Vec<_> =
            self.columns.iter().map(|column| &column.cells).chain(has_lines.then_some(&lines)).collect();
        let cells = (row_count > 0).then(|| Encoded::new(columns.into_iter(), row_count));
        let lone_sources =
            (self.lone_count > 0).then(|| Encoded::new([&self.lone_sources.cells].into_iter(), self.lone_count));
        let mut fields: Vec<_> = self.columns.into_iter().map(|column| column.field).collect();
        if let Some(src) = fields.first_mut() {
            src.merge_text(self.lone_sources.field, || self.reader.place(first_line));
        }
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
