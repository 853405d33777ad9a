//! Finds the columns that may have been meant as a table's `time`.

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use arrow_cast::cast;
use arrow_schema::DataType;

use crate::frame::Dtype;
use crate::tables::{Kind, Table, TableError};

/// Columns of these names often count seconds or days in plain numbers.
const TIME_NAMES: [&str; 6] = ["timestamp", "datetime", "date", "ts", "node_time", "edge_time"];
/// Looking into a column of text takes a read of its first rows.
const MAX_TEXTS_READ: usize = 64;

/// The names of the fields that hold dates, other than the `keys`.
pub fn columns(table: &Table, keys: &[usize]) -> Result<Vec<String>, TableError> {
    let (mut names, mut texts_read) = (Vec::new(), 0);
    for (index, field) in table.fields.iter().enumerate().filter(|(index, _)| !keys.contains(index)) {
        let has_dates = match field.kind {
            Kind::Scalar(Dtype::TimestampNs) => true,
            _ if TIME_NAMES.contains(&field.name.as_str()) => true,
            Kind::Text if texts_read < MAX_TEXTS_READ => {
                texts_read += 1;
                match table.search(index, |rows| Some(starts_with_dates(&rows.columns[0]))) {
                    // A fault in a column that no stream can use stops no compile.
                    Err(TableError::Data(_)) => false,
                    found => found? == Some(true),
                }
            }
            _ => false,
        };
        if has_dates {
            names.push(field.name.clone());
        }
    }
    Ok(names)
}

fn starts_with_dates(values: &ArrayRef) -> bool {
    const ROWS_JUDGED: usize = 256;
    let Ok(texts) = cast(&values.slice(0, values.len().min(ROWS_JUDGED)), &DataType::Utf8) else { return false };
    let texts = || texts.as_string::<i32>().iter().flatten().map(str::trim).filter(|text| !text.is_empty());
    2 * texts().filter(|text| is_date(text)).count() > texts().count()
}

/// Such as `2024-01-31T12:00`, `1/31/2024`, `31-Jan-2024` or `2024-01`. The order of day and month does not matter here.
fn is_date(text: &str) -> bool {
    let day = text.split([' ', 'T']).next().unwrap_or_default();
    let has_digits = |piece: &str, count| piece.len() <= count && piece.parse::<u16>().is_ok();
    let is_year = |piece: &str| piece.len() == 4 && has_digits(piece, 4);
    let is_month =
        |piece: &str| has_digits(piece, 2) || piece.len() == 3 && piece.bytes().all(|byte| byte.is_ascii_alphabetic());
    match day.split(['-', '/', '.']).collect::<Vec<_>>()[..] {
        [first, month, last] => {
            is_month(month) && (is_year(first) && has_digits(last, 2) || has_digits(first, 2) && is_year(last))
        }
        [year, month] => is_year(year) && month.len() == 2 && has_digits(month, 2) && day.contains('-'),
        _ => false,
    }
}
