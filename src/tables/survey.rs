//! What the cells of a column of text show about how to read it.

use serde::{Deserialize, Serialize};

use super::cell::{Spelling, inside_brackets, is_null_word, is_total_word, may_be_one_number, whole_number};
use crate::text::quoted;

/// A cell's place, and its text in quotes.
pub type Sighting = (String, String);

const STRING_REMEDY: &str = "if the ids are strings, set `string_ids: true` in graph.yaml";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Survey {
    /// Of the integers: how many are bare digits, and how many are spelt as floats.
    digits_count: u64,
    float_count: u64,
    /// Cells that are neither integers nor null words.
    stray_count: u64,
    /// Those of them that start a file's last row.
    last_stray_count: u64,
    first_stray: Option<Sighting>,
    is_first_stray_a_total: bool,
    /// Such as `1.2E+11`, and `1.2E11`.
    first_rounded: Option<Sighting>,
    first_shortest: Option<Sighting>,
    first_bare_list: Option<Sighting>,
    /// A quoted cell with `\\`, which Spark means as one backslash.
    pub(super) first_backslashes: Option<Sighting>,
    has_sure_list: bool,
}

impl Survey {
    #[inline]
    pub(super) fn count_plain_integers(&mut self, count: u64) {
        self.digits_count += count;
    }

    /// Counts a cell that is plainly a word, if there is nothing else to note about it.
    #[inline]
    pub(super) fn count_word(&mut self, cell: &[u8]) -> bool {
        const LONGEST_NULL_WORD: usize = 4;
        let is_word = self.first_stray.is_some() && cell.len() > LONGEST_NULL_WORD && cell[0].is_ascii_alphabetic();
        self.stray_count += u64::from(is_word);
        is_word
    }

    pub(super) fn note(&mut self, cell: &str, place: impl Fn() -> String) {
        let sighting = || (place(), quoted(cell));
        match whole_number(cell) {
            Some((_, Spelling::Digits)) => self.digits_count += 1,
            Some((_, spelling)) => {
                self.float_count += 1;
                if spelling == Spelling::Shortest {
                    self.first_shortest.get_or_insert_with(sighting);
                }
            }
            None if !is_stray(cell) => {}
            None => {
                self.stray_count += 1;
                if self.first_stray.is_none() {
                    (self.first_stray, self.is_first_stray_a_total) = (Some(sighting()), is_total_word(cell));
                }
                if self.first_rounded.is_none() && may_be_rounded(cell) {
                    self.first_rounded = Some(sighting());
                }
            }
        }
    }

    pub(super) fn note_list(&mut self, cell: &str, place: impl Fn() -> String) {
        self.has_sure_list = self.has_sure_list || !may_be_one_number(cell);
        if inside_brackets(cell).is_none() {
            self.first_bare_list.get_or_insert_with(|| (place(), quoted(cell)));
        }
    }

    pub(super) fn note_start_of_last_row(&mut self, cell: &str) {
        self.last_stray_count += u64::from(whole_number(cell).is_none() && is_stray(cell));
    }

    pub(super) fn merge(&mut self, later: Self) {
        self.digits_count += later.digits_count;
        self.float_count += later.float_count;
        self.stray_count += later.stray_count;
        self.last_stray_count += later.last_stray_count;
        if self.first_stray.is_none() {
            (self.first_stray, self.is_first_stray_a_total) = (later.first_stray, later.is_first_stray_a_total);
        }
        self.first_rounded = self.first_rounded.take().or(later.first_rounded);
        self.first_shortest = self.first_shortest.take().or(later.first_shortest);
        self.first_bare_list = self.first_bare_list.take().or(later.first_bare_list);
        self.first_backslashes = self.first_backslashes.take().or(later.first_backslashes);
        self.has_sure_list |= later.has_sure_list;
    }

    /// The first list, if each of them may also be one number.
    pub fn doubtful_list(&self) -> Option<&Sighting> {
        self.first_bare_list.as_ref().filter(|_| !self.has_sure_list)
    }

    /// A cell of several numbers with no brackets, as a wrong delimiter gives.
    pub fn bare_list(&self) -> Option<&Sighting> {
        self.first_bare_list.as_ref()
    }

    pub fn has_whole_floats(&self) -> bool {
        self.float_count > 0
    }

    pub fn doubtful_backslashes(&self) -> Option<&Sighting> {
        self.first_backslashes.as_ref()
    }

    /// A cell that would be misread as an id, and why. One such cell would also turn all the other ids into strings.
    pub fn false_id(&self, are_all_numbers: bool) -> Option<(&Sighting, String)> {
        // Spark writes no double as bare digits.
        let rounded = self.first_rounded.as_ref().or(self.first_shortest.as_ref().filter(|_| self.digits_count > 0));
        if let Some(sighting) = rounded.filter(|_| are_all_numbers) {
            let doubt = format!("which looks like a rounded id; write ids with all their digits, or {STRING_REMEDY}");
            return Some((sighting, doubt));
        }
        let sighting = self.first_stray.as_ref()?;
        let (integers, strays) = (self.digits_count + self.float_count, self.stray_count);
        let doubt = match () {
            () if strays <= 2 && integers >= 5 * strays || integers >= 1000 * strays => {
                "but nearly all the others are integers; remove the line if it is a header, a note or a total (see \
                 `skip_lines`, `comment` and `skip_last_lines`)"
            }
            () if strays <= integers && self.is_first_stray_a_total
                || 2 * strays <= integers && strays == self.last_stray_count =>
            {
                "which looks like a row of totals below integer ids; remove it (see `skip_last_lines`)"
            }
            () => return None,
        };
        Some((sighting, format!("{doubt}, or {STRING_REMEDY}")))
    }
}

fn is_stray(cell: &str) -> bool {
    !is_null_word(cell) && !cell.eq_ignore_ascii_case("nan")
}

/// Of a cell that is no exact integer. `12E3` may well be a code.
fn may_be_rounded(cell: &str) -> bool {
    (cell.contains(['e', 'E']) && cell.contains(['+', '.']) || cell.ends_with(".0")) && cell.parse::<f64>().is_ok()
}
