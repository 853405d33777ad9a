//! Rows that know where they came from.

use arrow_array::ArrayRef;
use arrow_buffer::ScalarBuffer;

use crate::storage::Location;

/// Some consecutive rows of one part.
#[derive(Clone)]
pub struct Rows<'a> {
    /// In the order asked for. Those from text files and folder names are still text, or integers.
    pub columns: Vec<ArrayRef>,
    pub places: Places<'a>,
}

#[derive(Clone)]
pub struct Places<'a> {
    pub file: &'a Location,
    pub(super) first_row: u64,
    /// The first one's row among those of all parts.
    pub table_row: usize,
    pub len: usize,
    /// In a text file.
    pub(super) lines: Option<Lines>,
}

/// The line on which each row starts.
#[derive(Clone)]
pub enum Lines {
    From(u64),
    Listed(ScalarBuffer<u64>),
}

impl Places<'_> {
    /// The file and the row or line, to start a message with.
    pub fn at(&self, index: usize) -> String {
        match &self.lines {
            Some(Lines::From(first)) => format!("{}, line {}", self.file, first + index as u64),
            Some(Lines::Listed(lines)) => format!("{}, line {}", self.file, lines[index]),
            None => format!("{}, row {}", self.file, self.first_row + index as u64),
        }
    }
}

impl Rows<'_> {
    /// The same rows, at most `len` at a time.
    pub fn slices(&self, len: usize) -> impl Iterator<Item = Self> {
        let Places { file, first_row, table_row, len: total, lines } = &self.places;
        (0..*total).step_by(len).map(move |start| {
            let len = len.min(total - start);
            let lines = lines.as_ref().map(|lines| match lines {
                Lines::From(first) => Lines::From(first + start as u64),
                Lines::Listed(lines) => Lines::Listed(lines.slice(start, len)),
            });
            let places = Places { file, first_row: first_row + start as u64, table_row: table_row + start, len, lines };
            Self { columns: self.columns.iter().map(|column| column.slice(start, len)).collect(), places }
        })
    }
}
