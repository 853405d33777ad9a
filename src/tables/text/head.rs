//! The top of a text file: the lines to pass over, the delimiter, and the names of the columns.

use super::banner::Banner;
use super::chunks::{Chunk, Chunks, MAX_ROW_BYTES};
use super::delimiter;
use super::records::{MAX_COLUMNS, Records, Syntax};
use crate::config::{ColumnRef, Quotes, TableConfig};
use crate::storage::Location;
use crate::tables::error::TableError;

pub struct Head {
    pub syntax: Syntax,
    /// The cells of the header, or of the first row if there is none.
    pub first_cells: Vec<Vec<u8>>,
    pub has_header: bool,
    pub names: Vec<String>,
    pub banner: Option<Banner>,
    /// The first blank line above the first row.
    pub first_blank_line: Option<u64>,
}

/// The lines above the table.
#[derive(Default)]
struct Preamble {
    delimiter: Option<u8>,
    banner: Option<Banner>,
    /// Matrix Market's banner, until its line of sizes has been read.
    open_banner: Option<String>,
    first_blank_line: Option<u64>,
}

impl Preamble {
    /// Says whether the line is above the table.
    fn take(&mut self, line: &[u8], number: u64, config: &TableConfig) -> Result<bool, String> {
        let text = String::from_utf8_lossy(line);
        match (&self.open_banner, line) {
            _ if number <= config.text.skip_lines.unwrap_or(0) => {}
            _ if number == 1 && Banner::is_matrix_market(&text) => self.open_banner = Some(text.to_string()),
            _ if text.trim().is_empty() => self.first_blank_line = self.first_blank_line.or(Some(number)),
            (Some(_), [b'%', ..]) => {}
            (Some(banner), _) => {
                self.banner = Some(Banner::of_matrix_market(banner, &text)?);
                self.open_banner = None;
            }
            // Excel's way to name the delimiter.
            (None, [b's', b'e', b'p', b'=', named, b'\n']) => self.delimiter = Some(*named),
            _ if line.first() == config.text.comment.as_ref() => {}
            _ => return Ok(false),
        }
        if number == 1 {
            self.banner = Banner::of_konect(&text);
        }
        Ok(true)
    }
}

impl Head {
    /// Also returns the chunk that starts with the first row.
    pub fn read(
        chunks: &mut Chunks,
        file: &Location,
        config: &TableConfig,
        quotes: Quotes,
    ) -> Result<(Self, Chunk), TableError> {
        let (preamble, mut chunk) = read_preamble(chunks, file, config)?;
        let is_matrix = preamble.banner.is_some_and(|banner| banner.size.is_some());
        let has_header = !(is_matrix || config.text.is_adjacency || config.is_headerless());
        let stated = if is_matrix { Some(b' ') } else { config.text.delimiter.or(preamble.delimiter) };
        let delimiter = stated.map_or_else(|| find_delimiter(&chunk, config, has_header), Ok);
        let delimiter = delimiter.map_err(|problem| TableError::data(file, problem))?;
        let syntax = Syntax { delimiter, comment: if is_matrix { Some(b'%') } else { config.text.comment }, quotes };

        let (first_cells, line, end) = loop {
            if let Some(first) = first_record(&chunk, syntax) {
                break first;
            }
            match (chunk.bytes.len() <= MAX_ROW_BYTES).then(|| chunks.next()).flatten().transpose()? {
                Some(next) => chunk.bytes.extend(next.bytes),
                // There is no row, or its quote is never closed, which reading the rows will show.
                None => break (Vec::new(), chunk.first_line, 0),
            }
        };
        let refuse = |problem: &str| Err(TableError::data(format!("{file}, line {line}"), problem));
        if first_cells.len() > MAX_COLUMNS && !config.text.is_adjacency {
            return refuse(&format!(
                "it is over the limit of {MAX_COLUMNS} columns; put features in one column of lists"
            ));
        }
        let has = |name: &str| first_cells.iter().any(|cell| cell.eq_ignore_ascii_case(name.as_bytes()));
        if !has_header && config.text.skip_lines.is_none() && (has("src") && has("dst") || has(":START_ID")) {
            return refuse(
                "it looks like a header; remove `header: false` from graph.yaml, or set `skip_lines` to 1 or 0",
            );
        }
        let may_be_comment = !has_header && config.text.skip_lines.is_none() && !config.text.has_string_ids;
        if let Some(&mark @ (b'#' | b'%')) = chunk.bytes.first().filter(|_| may_be_comment) {
            let mark = char::from(mark);
            return refuse(&format!(
                "it starts with `{mark}`; if that is a comment, set `comment: \"{mark}\"` in graph.yaml, and if it is an \
                 id, `string_ids: true`"
            ));
        }
        if has_header {
            chunk.drop_before(end);
        }

        let names = match () {
            () if has_header => first_cells.iter().map(|cell| String::from_utf8_lossy(cell).into_owned()).collect(),
            () if config.text.is_adjacency => vec!["src".to_owned(), "dst".to_owned()],
            () if is_matrix => {
                let width = if first_cells.len() == 2 { 2 } else { 3 };
                ["src", "dst", "weight"][..width].iter().map(|name| name.to_string()).collect()
            }
            () => (0..first_cells.len()).map(|position| position.to_string()).collect(),
        };
        let first_blank_line = preamble.first_blank_line.filter(|_| !has_header);
        Ok((Self { syntax, first_cells, has_header, names, banner: preamble.banner, first_blank_line }, chunk))
    }
}

/// The cells of the first record that has any, its line, and where it ends.
fn first_record(chunk: &Chunk, syntax: Syntax) -> Option<(Vec<Vec<u8>>, u64, usize)> {
    let mut records = Records::new(chunk, syntax);
    loop {
        let record = records.next_record()?;
        if !record.is_empty() {
            return Some((
                record.values(syntax).into_iter().map(<[u8]>::to_vec).collect(),
                record.line,
                records.offset,
            ));
        }
    }
}

fn read_preamble(chunks: &mut Chunks, file: &Location, config: &TableConfig) -> Result<(Preamble, Chunk), TableError> {
    let mut preamble = Preamble::default();
    while let Some(mut chunk) = chunks.next().transpose()? {
        let mut offset = 0;
        for (line, number) in chunk.bytes.split_inclusive(|&byte| byte == b'\n').zip(chunk.first_line..) {
            if !preamble.take(line, number, config).map_err(|problem| TableError::data(file, problem))? {
                break;
            }
            offset += line.len();
        }
        if offset < chunk.bytes.len() {
            chunk.drop_before(offset);
            return Ok((preamble, chunk));
        }
    }
    match preamble.open_banner {
        Some(_) => Err(TableError::data(file, "it ends after its Matrix Market banner; copy it again")),
        None => Ok((preamble, Chunk { bytes: Vec::new(), first_line: 1 })),
    }
}

fn find_delimiter(chunk: &Chunk, config: &TableConfig, has_header: bool) -> Result<u8, String> {
    let has_positions =
        config.roles.iter().flat_map(|(_, columns)| columns).any(|column| matches!(column, ColumnRef::Position(_)));
    let is_checked_by_names = has_header && !has_positions && config.id_from_row.is_none();
    // A node with no edges has a line of one cell, which shows no delimiter.
    let line_count = if config.text.is_adjacency { usize::MAX } else { 1 };
    let is_comment = |line: &[u8]| line.first() == config.text.comment.as_ref();
    let lines = chunk.bytes.split(|&byte| byte == b'\n').filter(|line| !is_comment(line)).take(line_count);
    let found = lines.map(|line| delimiter::find(line, is_checked_by_names)).find_map(Result::transpose).transpose()?;
    // A table of one column has no delimiter, and its values may hold spaces.
    Ok(found.unwrap_or(if config.text.is_adjacency { b' ' } else { b',' }))
}
