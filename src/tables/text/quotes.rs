//! Finds quotes that the CSV reader takes in its stride, but that the writer may not have meant as quotes.

use super::records::{Syntax, TextRecord};
use crate::config::Quotes;

pub const REMEDY: &str = "if no cell is quoted, set `quotes: none` in graph.yaml";

/// What is odd about a quoted cell.
pub enum Oddity {
    /// As in `"Weird Al" Yankovic`.
    TextAfterQuote,
    /// `\\`, which is one backslash or two.
    Backslashes,
}

/// Visits the odd cells, each with its position among the record's values.
#[inline]
pub fn find_oddities(record: &TextRecord, syntax: Syntax, mut visit: impl FnMut(usize, Oddity)) {
    if record.is_plainly_quoted() {
        return;
    }
    let is_end = |byte: &u8| *byte == syntax.delimiter || *byte == b'\n';
    let (mut rest, mut position) = (record.text, 0);
    for cell in record.cells() {
        let mut text_len = cell.len();
        if rest.first() == Some(&b'"') {
            text_len = quoted_len(rest, syntax.quotes, || visit(position, Oddity::Backslashes));
            let after = rest[text_len..].split(is_end).next().unwrap_or_default();
            if !after.trim_ascii().is_empty() {
                visit(position, Oddity::TextAfterQuote);
            }
            text_len += after.len();
        }
        rest = rest.get(text_len + 1..).unwrap_or_default();
        position += usize::from(syntax.delimiter != b' ' || !cell.is_empty());
    }
}

/// The length up to and with the closing quote.
#[inline]
fn quoted_len(text: &[u8], quotes: Quotes, mut note_backslashes: impl FnMut()) -> usize {
    let mut at = 1;
    while let Some(found) = text.get(at..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        at += found;
        at += match (quotes, &text[at..]) {
            (Quotes::Backslash, [b'\\', ..]) | (Quotes::Doubled, [b'"', b'"', ..]) => 2,
            (_, [b'"', ..]) => return at + 1,
            (_, [_, b'\\', ..]) => {
                note_backslashes();
                2
            }
            _ => 1,
        };
    }
    text.len()
}

/// Whether a record of several lines is also so many rows of a file that quotes nothing, with two stray quotes.
pub fn is_also_rows(record: &TextRecord, syntax: Syntax, width: usize) -> bool {
    let is_number = |cell: &[u8]| str::from_utf8(cell).is_ok_and(|cell| cell.trim().parse::<f64>().is_ok());
    let is_cell = |cell: &&[u8]| syntax.delimiter != b' ' || !cell.is_empty();
    let is_row = |line: &&[u8]| line.first().is_some_and(|first| Some(*first) != syntax.comment);
    let lines = record.text.split(|&byte| byte == b'\n').filter(is_row);
    let mut rows = lines.map(|line| Vec::from_iter(line.split(|&byte| byte == syntax.delimiter).filter(is_cell)));
    let Some(first) = rows.next().filter(|first| first.len() == width) else { return false };
    // A row whose id is a word, below one whose id is a number, is no row.
    rows.all(|row| row.len() == width && (is_number(row[0]) || !is_number(first[0])))
}
