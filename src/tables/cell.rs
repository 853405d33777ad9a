//! What one cell of text is.

use std::ops::Range;
use std::sync::LazyLock;

use arrow_cast::parse::string_to_timestamp_nanos;
use regex::Regex;

use super::kind::{IdKind, Kind};
use crate::frame::Dtype;

/// Words that are a missing value among numbers, and text among text: `NA` is also Namibia.
const NULL_WORDS: [&str; 7] = ["na", "n/a", "#n/a", "null", "none", "<na>", "nat"];
const TOTAL_WORDS: [&str; 6] = ["total", "totals", "subtotal", "grand total", "sum", "total:"];

pub fn is_null_word(cell: &str) -> bool {
    is_any(cell, &NULL_WORDS)
}

pub(super) fn is_total_word(cell: &str) -> bool {
    is_any(cell, &TOTAL_WORDS)
}

fn is_any(cell: &str, words: &[&str]) -> bool {
    words.iter().any(|word| cell.eq_ignore_ascii_case(word))
}

/// The value of an integer that is written just as it would be printed, so that its text need not be kept.
#[inline(always)]
pub(super) fn plain_integer(cell: &[u8]) -> Option<i64> {
    const MAX_DIGITS: usize = 18;
    let (sign, digits) = match cell {
        [b'0'] => return Some(0),
        [b'1'..=b'9', ..] => (1, cell),
        [b'-', b'1'..=b'9', ..] => (-1, &cell[1..]),
        _ => return None,
    };
    if digits.len() > MAX_DIGITS {
        return None;
    }
    let (mut value, mut largest) = (0i64, 0);
    for digit in digits.iter().map(|byte| byte.wrapping_sub(b'0')) {
        (value, largest) = (value.wrapping_mul(10).wrapping_add(digit.into()), digit.max(largest));
    }
    (largest < 10).then(|| sign * value)
}

/// [`plain_integer`] of some bytes of a buffer. Up to 8 digits are read as one word, with no branch on their number.
#[inline(always)]
pub(super) fn plain_integer_in(buffer: &[u8], cell: Range<usize>) -> Option<i64> {
    const EACH_BYTE: u64 = u64::from_le_bytes([1; 8]);
    let (1..=8, Some(word @ [b'1'..=b'9', ..])) = (cell.len(), buffer[cell.start..].first_chunk::<8>()) else {
        return plain_integer(&buffer[cell]);
    };
    // The shift drops the bytes after the cell, and puts zeros before it.
    let digits = (u64::from_le_bytes(*word) ^ (EACH_BYTE * u64::from(b'0'))) << (8 * (8 - cell.len()));
    let has_other_bytes = (digits | digits.wrapping_add(EACH_BYTE * 6)) & (EACH_BYTE * 0xf0) != 0;
    let pairs = digits.wrapping_mul(10).wrapping_add(digits >> 8) & 0x00ff_00ff_00ff_00ff;
    let fours = pairs.wrapping_mul(100).wrapping_add(pairs >> 16) & 0x0000_ffff_0000_ffff;
    (!has_other_bytes).then_some((fours.wrapping_mul(10_000).wrapping_add(fours >> 32) & 0xffff_ffff) as i64)
}

/// How an integer is spelt.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Spelling {
    /// `7`.
    Digits,
    /// `7.0`, as pandas writes whole numbers beside a missing one; `7.00`; or numpy's `7.000000000000000000e+00`.
    AllDigits,
    /// `1.0E7`, as Spark writes a large double. It is exact there, but elsewhere may be rounded.
    Shortest,
}

/// The integer that the text stands for. One such as `1.2E+11` may have lost digits, and is none.
pub fn whole_number(cell: &str) -> Option<(i128, Spelling)> {
    if let Ok(integer) = cell.parse() {
        return Some((integer, Spelling::Digits));
    }
    let (whole, rest) = cell.split_once('.')?;
    let whole: i128 = whole.parse().ok()?;
    let Some((fraction, exponent)) = rest.split_once(['e', 'E']) else {
        return rest.bytes().all(|digit| digit == b'0').then_some((whole, Spelling::AllDigits));
    };
    let spelling = match exponent.parse::<usize>().ok()? {
        shift if fraction.trim_end_matches('0').len() > shift => return None,
        shift if fraction.len() >= shift => Spelling::AllDigits,
        _ if rest.contains('E') && !rest.contains('+') => Spelling::Shortest,
        _ => return None,
    };
    // It has been a double, which holds larger integers only roughly.
    cell.parse::<f64>().ok().filter(|float| float.abs() < 2f64.powi(53)).map(|float| (float as i128, spelling))
}

/// What a cell is as a value and as an id, or None for a null word.
pub(super) fn classify(cell: &str) -> Option<(Kind, IdKind)> {
    let scalar = |dtype, id_kind| Some((Kind::Scalar(dtype), id_kind));
    if let Ok(integer) = cell.parse::<i128>() {
        // As an id, `007` is not `7`.
        let is_padded = cell.starts_with('+') || cell != "0" && cell.trim_start_matches('-').starts_with('0');
        let id_kind = |plain| if is_padded { IdKind::Text } else { plain };
        return match (i64::try_from(integer), u64::try_from(integer)) {
            (Ok(_), _) => scalar(Dtype::Int64, id_kind(IdKind::Signed)),
            (_, Ok(_)) => scalar(Dtype::Uint64, id_kind(IdKind::Unsigned)),
            _ => scalar(Dtype::Float64, IdKind::Text),
        };
    }
    if let Ok(float) = cell.parse::<f64>() {
        let is_id = float.is_nan() || whole_number(cell).is_some_and(|(integer, _)| i64::try_from(integer).is_ok());
        return scalar(Dtype::Float64, if is_id { IdKind::Signed } else { IdKind::Text });
    }
    match () {
        () if is_null_word(cell) => None,
        () if is_any(cell, &["true", "false"]) => scalar(Dtype::Bool, IdKind::Text),
        () if string_to_timestamp_nanos(cell).is_ok() => scalar(Dtype::TimestampNs, IdKind::Text),
        () => Some((list_dtype(cell).map_or(Kind::Text, |dtype| Kind::List(dtype, None)), IdKind::Text)),
    }
}

/// Whether the cell is no number, time, boolean, list or null word.
pub fn is_text_only(cell: &str) -> bool {
    !cell.is_empty() && classify(cell).is_some_and(|(kind, _)| kind == Kind::Text)
}

/// What stands between the brackets of `[1, 2]`, `(1, 2)` or PostgreSQL's `{1,2}`.
pub(super) fn inside_brackets(cell: &str) -> Option<&str> {
    [('[', ']'), ('(', ')'), ('{', '}')].iter().find_map(|(open, close)| cell.strip_prefix(*open)?.strip_suffix(*close))
}

/// The values of `1, 2`, `[1, 2]` or numpy's `[1 2]`.
pub fn list_items(cell: &str) -> impl Iterator<Item = &str> {
    let items = inside_brackets(cell).unwrap_or(cell).trim();
    let has_commas = items.contains(',');
    let is_separator = move |character: char| if has_commas { character == ',' } else { character.is_whitespace() };
    items.split(is_separator).map(str::trim).filter(move |item| has_commas || !item.is_empty())
}

fn list_dtype(cell: &str) -> Option<Dtype> {
    list_items(cell).try_fold(Dtype::Int64, |dtype, item| match dtype {
        Dtype::Int64 if item.parse::<i64>().is_ok() => Some(Dtype::Int64),
        _ => item.parse::<f64>().ok().map(|_| Dtype::Float64),
    })
}

/// Whether a list is also one number as some country writes it: `0,5`, `1,234.5`, `1.234,5` or `1 234`.
pub(super) fn may_be_one_number(list: &str) -> bool {
    static FORMS: LazyLock<Regex> = LazyLock::new(|| {
        let decimal_comma = r"(\d+|[1-9]\d{0,2}(\.\d{3})+),\d+([eE][-+]?\d+)?";
        let grouped = r"[1-9]\d{0,2}([,\s]\d{2,3})*[,\s]\d{3}([.,]\d+)?";
        Regex::new(&format!("^[-+]?({decimal_comma}|{grouped})$")).expect("the pattern is fixed")
    });
    FORMS.is_match(list)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_exact_spellings_are_whole_numbers() {
        let whole = |cell| whole_number(cell).map(|(integer, _)| integer);
        for cell in ["12000000", "12000000.00", "1.2E7", "1.200000000000000000e+07"] {
            assert_eq!(whole(cell), Some(12_000_000), "{cell}");
        }
        for cell in ["1.2E+07", "1.2e7", "12E6", "1.25E1", "1.5", "1.0E17", "1.0e-1", "x.0", "1.xE7"] {
            assert_eq!(whole(cell), None, "{cell}");
        }
    }

    #[test]
    fn a_plain_integer_prints_as_it_was_written() {
        for cell in ["0", "7", "-7", "-0", "07", "+7", "7 ", "-", "", "999999999999999999", "9999999999999999999"] {
            let printed = cell.parse::<i64>().ok().filter(|integer| integer.to_string() == cell);
            assert_eq!(plain_integer(cell.as_bytes()), printed, "{cell}");
        }
    }

    #[test]
    fn reading_digits_as_a_word_changes_nothing() {
        let mut random = fastrand::Rng::with_seed(0);
        for _ in 0..100_000 {
            let buffer = [0; 20].map(|_| if random.u8(..12) == 0 { random.u8(..) } else { random.u8(b'0'..=b'9') });
            let start = random.usize(..=20);
            let cell = start..random.usize(start..=20);
            assert_eq!(plain_integer_in(&buffer, cell.clone()), plain_integer(&buffer[cell]), "{buffer:?}");
        }
    }

    #[test]
    fn lists_that_may_be_one_number_are_told_from_the_others() {
        for list in ["0,5", "-12,75", "1,234", "1,234.5", "1.234,5", "1 234", "1 234,5", "1,23,456", "1,5E-03"] {
            assert!(may_be_one_number(list), "{list}");
        }
        for list in ["0.5,1.5", "0, 5", "1,0,1", "[1,5]", "0.5 1.5", "1 2", "0.125,5"] {
            assert!(!may_be_one_number(list), "{list}");
        }
    }
}
