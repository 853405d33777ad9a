//! Finds the delimiter of a file from its first line, where only one is possible.

use crate::text::quoted;

/// Hive's own, and the tab. Values seldom hold them.
const CONTROLS: [u8; 2] = [1, b'\t'];
const PUNCTUATION: [u8; 3] = *b",|;";

/// None for a line of one cell.
///
/// If columns are found by their names in this line, a wrong choice ends in a missing column. Otherwise it would misread
/// the table in silence, so the first two cells, which are mostly the ids, must leave no doubt.
pub fn find(line: &[u8], is_checked_by_names: bool) -> Result<Option<u8>, String> {
    let outside_quotes = line.trim_ascii().split(|&byte| byte == b'"').step_by(2).collect::<Vec<_>>().join(&b'_');
    let count = |delimiter: &u8| outside_quotes.iter().filter(|byte| *byte == delimiter).count();
    let cells = |delimiter: u8| outside_quotes.split(move |&byte| byte == delimiter).map(<[u8]>::trim_ascii);
    let control = CONTROLS.into_iter().find(|delimiter| count(delimiter) > 0);
    let punctuation: Vec<_> = PUNCTUATION.into_iter().filter(|delimiter| count(delimiter) > 0).collect();
    let rivals = match (control, &punctuation[..]) {
        (None, []) => return Ok((count(&b' ') > 0).then_some(b' ')),
        _ if is_checked_by_names => return Ok(control.or(punctuation.into_iter().max_by_key(count))),
        (Some(control), _) => {
            // As in `1,2,a note with a tab`, or KONECT's `1 2` before a tab.
            let first = cells(control).next().unwrap_or_default();
            let follows_number = first
                .iter()
                .find(|byte| !byte.is_ascii_digit())
                .filter(|_| first.first().is_some_and(u8::is_ascii_digit));
            match follows_number {
                Some(&other) if other == b' ' || PUNCTUATION.contains(&other) => [other, control],
                _ => return Ok(Some(control)),
            }
        }
        (None, [only]) if cells(*only).take(2).any(|cell| cell.contains(&b' ')) => [b' ', *only],
        (None, [only]) => return Ok(Some(*only)),
        (None, [one, other, ..]) => [*one, *other],
    };
    let [one, other] = rivals.map(shown);
    Err(format!("its first line has both {one} and {other}; set `delimiter` in graph.yaml to the one between cells"))
}

pub fn shown(delimiter: u8) -> String {
    quoted(&char::from(delimiter).to_string())
}
