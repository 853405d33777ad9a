//! Reads a whole text file into the store of cells.

use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use arrow_array::types::{Int64Type, UInt32Type};
use memchr::memchr;

use super::banner::Banner;
use super::block::{Block, RowReader};
use super::chunks::{Chunk, Chunks, Compression, MAX_ROW_BYTES};
use super::head::Head;
use super::quotes;
use super::store::{CellStore, StoredCells};
use crate::config::{Quotes, TableConfig};
use crate::tables::bytes::PartBytes;
use crate::tables::cell::is_total_word;
use crate::tables::error::TableError;
use crate::tables::field::TableField;
use crate::tables::rows::Lines;
use crate::text::quoted;
use crate::work::{Emit, Pipeline};

pub struct TextPart {
    store: Arc<CellStore>,
    blocks: Vec<StoredBlock>,
    lone_sources: Vec<StoredCells>,
    column_count: usize,
    pub has_header: bool,
    pub banner: Option<Banner>,
}

struct StoredBlock {
    cells: StoredCells,
    first_line: u64,
    has_lines: bool,
}

/// A file as it has been read so far, with one kind of quotes.
struct Pass {
    part: TextPart,
    fields: Vec<TableField>,
    /// From the start of a row whose quote is open.
    open_row: Option<Chunk>,
    last_row: Option<(u64, String)>,
    first_blank_line: Option<u64>,
    has_text_after_quote: bool,
}

impl TextPart {
    /// Also returns its fields.
    pub fn open(
        file_bytes: &PartBytes,
        compression: Compression,
        config: &TableConfig,
        pipeline: Pipeline,
        store: &Arc<CellStore>,
    ) -> Result<(Self, Vec<TableField>), TableError> {
        let read = |quotes| {
            let mut chunks = Chunks::open(file_bytes, compression, config)?;
            let pass = Pass::read(&mut chunks, file_bytes, config, quotes, pipeline, store);
            match pass {
                Ok(_) | Err(TableError::Data(_)) => Ok((pass, chunks.has_escaped_quote)),
                Err(error) => Err(error),
            }
        };
        let (mut pass, has_escaped_quote) = read(config.text.quotes.unwrap_or(Quotes::Doubled))?;
        // Spark writes a quote as `\"`, which in RFC 4180 is a backslash at the end of a cell.
        if has_escaped_quote && config.text.quotes.is_none() {
            let is_sound = |pass: &Result<Pass, _>| pass.as_ref().is_ok_and(|pass| !pass.has_text_after_quote);
            let (as_spark, _) = read(Quotes::Backslash)?;
            match (is_sound(&pass), is_sound(&as_spark)) {
                (true, true) => {
                    let problem = "it has `\\\"`, and can be read two ways; set `quotes` in graph.yaml to `backslash` if \
                                   Spark wrote it, else to `doubled`";
                    return Err(TableError::data(&file_bytes.location, problem));
                }
                (false, true) => pass = as_spark,
                (_, false) => {}
            }
        }
        pass.map(|pass| (pass.part, pass.fields))
    }

    /// Whether it names nodes other than by its rows.
    pub fn declares_nodes(&self) -> bool {
        !self.lone_sources.is_empty() || self.banner.is_some_and(|banner| banner.size.is_some())
    }

    pub fn block_row_counts(&self) -> impl Iterator<Item = u64> {
        self.blocks.iter().map(|block| block.cells.row_count as u64)
    }

    /// A block's columns at these ascending positions, its number of rows, and their lines.
    pub fn read(&self, block: usize, positions: &[usize]) -> Result<(Vec<ArrayRef>, usize, Lines), TableError> {
        let StoredBlock { cells, first_line, has_lines } = self.blocks[block];
        let mut lines = Lines::From(first_line);
        if has_lines {
            let stored = &self.store.read(cells, &[self.column_count])?[0];
            lines = Lines::Listed(match stored.as_primitive_opt::<UInt32Type>() {
                Some(narrow) => narrow.values().iter().map(|&line| u64::from(line)).collect(),
                None => stored.as_primitive::<Int64Type>().values().iter().map(|&line| line as u64).collect(),
            });
        }
        Ok((self.store.read(cells, positions)?, cells.row_count, lines))
    }

    /// The ids on adjacency lines that have no `dst`.
    pub fn lone_sources(&self) -> impl Iterator<Item = Result<ArrayRef, TableError>> {
        self.lone_sources.iter().map(|cells| Ok(self.store.read(*cells, &[0])?.remove(0)))
    }
}

impl Pass {
    fn read(
        chunks: &mut Chunks,
        file_bytes: &PartBytes,
        config: &TableConfig,
        quotes: Quotes,
        pipeline: Pipeline,
        store: &Arc<CellStore>,
    ) -> Result<Self, TableError> {
        let (head, first_chunk) = Head::read(chunks, &file_bytes.location, config, quotes)?;
        let reader = RowReader { file: &file_bytes.location, config, head: &head };
        let part = TextPart {
            store: store.clone(),
            blocks: Vec::new(),
            lone_sources: Vec::new(),
            column_count: head.names.len(),
            has_header: head.has_header,
            banner: head.banner,
        };
        let mut pass = Self {
            part,
            fields: head.names.iter().map(|name| TableField::empty(name)).collect(),
            open_row: None,
            last_row: None,
            first_blank_line: head.first_blank_line,
            has_text_after_quote: false,
        };
        // A thread cannot know whether its chunk starts inside a quoted cell. Few do, and those are read again.
        let read_ahead = |chunk: Result<Chunk, TableError>, emit: Emit<_>| {
            let chunk = chunk?;
            let block = reader.read(&chunk);
            Ok::<_, TableError>(emit((chunk, block))?)
        };
        let tasks = [Ok(first_chunk)].into_iter().chain(chunks);
        pipeline.for_tasks(tasks, read_ahead, |(chunk, block)| pass.add(reader, chunk, block))?;
        pass.check_end(reader)?;
        Ok(pass)
    }

    fn add(&mut self, reader: RowReader, chunk: Chunk, block: Result<Block, TableError>) -> Result<(), TableError> {
        let (mut chunk, block) = match self.open_row.take() {
            None => (chunk, block?),
            Some(row) if row.bytes.len() > MAX_ROW_BYTES => {
                let problem =
                    format!("a quote is still open after the limit of {MAX_ROW_BYTES} bytes; {}", quotes::REMEDY);
                return Err(reader.error(row.first_line, problem));
            }
            Some(mut row) => {
                row.bytes.extend(&chunk.bytes);
                if memchr(b'"', &chunk.bytes).is_none() {
                    self.open_row = Some(row);
                    return Ok(());
                }
                let block = reader.read(&row)?;
                (row, block)
            }
        };
        if let Some(offset) = block.open_row_offset {
            chunk.drop_before(offset);
            self.open_row = Some(chunk);
        }

        let Block { first_line, has_lines, .. } = block;
        for (field, later) in self.fields.iter_mut().zip(block.fields) {
            field.merge_text(later, || reader.place(first_line));
        }
        if let Some(cells) = block.cells {
            self.part.blocks.push(StoredBlock { cells: self.part.store.write(&cells)?, first_line, has_lines });
        }
        if let Some(cells) = block.lone_sources {
            self.part.lone_sources.push(self.part.store.write(&cells)?);
        }
        self.last_row = block.last_row.or(self.last_row.take());
        self.first_blank_line = self.first_blank_line.or(block.first_blank_line);
        self.has_text_after_quote |= block.has_text_after_quote;
        Ok(())
    }

    fn check_end(&mut self, reader: RowReader) -> Result<(), TableError> {
        if let Some(row) = &self.open_row {
            return Err(reader.error(row.first_line, format!("a quote opens and is never closed; {}", quotes::REMEDY)));
        }
        let row_count: u64 = self.part.block_row_counts().sum();
        if let Some(size) = self.part.banner.and_then(|banner| banner.size).filter(|size| size.entry_count != row_count)
        {
            let problem =
                format!("it says that it has {} entries, but has {row_count}; copy it again", size.entry_count);
            return Err(TableError::data(reader.file, problem));
        }
        // polars writes a null that is a whole row as a blank line.
        let may_end_in_null = self.fields.len() == 1 && reader.config.fills_nulls;
        let Some((last_line, last_start)) = &self.last_row else { return Ok(()) };
        if let Some(line) = self
            .first_blank_line
            .filter(|line| (line < last_line || may_end_in_null) && reader.config.id_from_row.is_some())
        {
            let problem =
                "it is blank, and with `id_from_row` may or may not be a node; remove it, or write `nan` in its cells";
            return Err(reader.error(line, problem));
        }
        if reader.config.text.skip_last_lines.is_none() && !last_start.is_empty() {
            if is_total_word(last_start) {
                let problem = format!(
                    "{} is {}, which looks like a row of totals; set `skip_last_lines` in graph.yaml to 1, or to 0 if it \
                     is a row",
                    quoted(self.fields.first().map_or("", |first| &first.name)),
                    quoted(last_start)
                );
                return Err(reader.error(*last_line, problem));
            }
            self.fields.iter_mut().take(1).for_each(|first| first.survey.note_start_of_last_row(last_start));
        }
        Ok(())
    }
}
