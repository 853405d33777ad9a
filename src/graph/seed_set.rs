//! A source's seeds: the rows of one type, or of a seed table, that are in its split and its time range.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::column::Column;
use super::error::GraphError;
use super::mapped::Mapped;
use super::time::TimeKind;
use crate::config::Task;

/// Seeds in the order of their rows. The row of a graph's own node or edge is its number.
#[derive(Debug)]
pub struct SeedSet {
    /// Into the graph's node types, or its edge types for [`Task::Link`].
    pub type_index: usize,
    /// Of the ids and the seeds: it changes when a seed's index comes to mean another node or edge.
    pub fingerprint: u64,
    pub(super) rows: RowSet,
    /// Each row's node numbers. Empty where the row is the number.
    pub(super) ends: Vec<Arc<Mapped>>,
    pub(super) times: Result<(Column, TimeKind), String>,
    pub(super) earliest_time: OnceLock<Option<i64>>,
    pub(super) why_empty: String,
}

impl SeedSet {
    pub fn len(&self) -> u64 {
        self.rows.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Why there are no seeds, if there are none.
    pub fn why_empty(&self) -> &str {
        &self.why_empty
    }

    pub fn row(&self, index: u64) -> u64 {
        self.rows.select(index) as u64
    }

    pub fn has_row(&self, row: u64) -> bool {
        self.rows.words.get(row as usize / 64).is_some_and(|word| word >> (row % 64) & 1 == 1)
    }

    /// Only for seeds of [`Task::Node`].
    pub fn node(&self, row: u64) -> u32 {
        self.ends.first().map_or(row as u32, |nodes| nodes.values()[row as usize])
    }

    /// The `src` and `dst`. Only for seeds of [`Task::Link`].
    pub fn pair(&self, row: u64) -> [u32; 2] {
        [0, 1].map(|end| self.ends[end].values()[row as usize])
    }

    /// A key of [`Self::time_kind`]. None if that fails.
    pub fn time(&self, row: u64) -> Option<i64> {
        self.times.as_ref().ok().map(|(column, kind)| column.time_key(row as usize, *kind))
    }

    /// The least [`Self::time`].
    pub fn earliest_time(&self) -> Option<i64> {
        let (column, kind) = self.times.as_ref().ok()?;
        *self.earliest_time.get_or_init(|| self.rows().map(|row| column.time_key(row, *kind)).min())
    }

    /// A time's key, as it would be written in the source's `time_range`.
    pub fn show_time(&self, key: i64) -> Option<String> {
        self.times.as_ref().ok().map(|(column, kind)| kind.show(key, column.duration_unit))
    }

    pub fn rows(&self) -> impl Iterator<Item = usize> {
        self.rows.iter()
    }

    /// The graph's, unless a seed table has times that do not fit it. The error says why the seeds have none.
    pub fn time_kind(&self) -> Result<TimeKind, GraphError> {
        self.times.as_ref().map(|(_, kind)| *kind).map_err(|message| GraphError(message.clone()))
    }
}

/// What picks a set of seeds.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct SeedChoice {
    pub(super) task: Task,
    pub(super) type_index: usize,
    pub(super) split: Option<String>,
    pub(super) time_keys: [Option<i64>; 2],
}

/// The sets that a graph has been asked for.
#[derive(Debug, Default)]
pub struct SeedMemo(Mutex<HashMap<SeedChoice, Arc<SeedSet>>>);

impl SeedMemo {
    pub(super) fn get_or_pick(&self, choice: SeedChoice, pick: impl FnOnce(&SeedChoice) -> SeedSet) -> Arc<SeedSet> {
        const MAX_UNUSED: usize = 16;
        if let Some(seeds) = self.0.lock().get(&choice) {
            return seeds.clone();
        }
        let seeds = Arc::new(pick(&choice));
        let mut memo = self.0.lock();
        if memo.values().filter(|seeds| Arc::strong_count(seeds) == 1).count() >= MAX_UNUSED {
            memo.retain(|_, seeds| Arc::strong_count(seeds) > 1);
        }
        memo.entry(choice).or_insert(seeds).clone()
    }
}

/// A set of rows at a bit each, where a list of a billion seed edges would take 8 GB.
#[derive(Debug)]
pub(super) struct RowSet {
    words: Vec<u64>,
    /// The number of rows before each block of words, then in all.
    ranks: Vec<u64>,
    /// The rows of a small set, or none. Searching the bits for its seeds takes a tenth of a small batch's time.
    listed: Vec<u32>,
    /// Whether it has all rows up to its last.
    is_gapless: bool,
}

impl RowSet {
    const BLOCK_WORDS: usize = 8;
    const MAX_LISTED: u64 = 1 << 20;

    pub fn new(words: Vec<u64>) -> Self {
        let mut ranks = vec![0];
        for block in words.chunks(Self::BLOCK_WORDS) {
            ranks.push(ranks[ranks.len() - 1] + block.iter().map(|word| u64::from(word.count_ones())).sum::<u64>());
        }
        let unbroken = words.iter().position(|word| *word != u64::MAX).unwrap_or(words.len());
        let unbroken_rows =
            64 * unbroken as u64 + u64::from(words.get(unbroken).map_or(0, |word| word.trailing_ones()));
        let is_gapless = ranks.last() == Some(&unbroken_rows);
        let mut set = Self { words, ranks, listed: Vec::new(), is_gapless };
        if !is_gapless && set.len() <= Self::MAX_LISTED {
            set.listed = set.iter().map_while(|row| row.try_into().ok()).collect();
            set.listed.shrink_to_fit();
        }
        set
    }

    fn len(&self) -> u64 {
        self.ranks[self.ranks.len() - 1]
    }

    fn iter(&self) -> impl Iterator<Item = usize> {
        let rows_in = |(index, &word): (usize, &u64)| {
            (0..64).filter(move |bit| word >> bit & 1 == 1).map(move |bit| index * 64 + bit)
        };
        self.words.iter().enumerate().filter(|(_, word)| **word != 0).flat_map(rows_in)
    }

    /// The row that has `index` rows of the set before it.
    fn select(&self, index: u64) -> usize {
        if self.is_gapless {
            return index as usize;
        }
        self.listed.get(index as usize).map_or_else(|| self.search(index), |row| *row as usize)
    }

    fn search(&self, index: u64) -> usize {
        let block = self.ranks.partition_point(|&rank| rank <= index) - 1;
        let mut to_skip = (index - self.ranks[block]) as u32;
        let mut word_index = block * Self::BLOCK_WORDS;
        while self.words[word_index].count_ones() <= to_skip {
            to_skip -= self.words[word_index].count_ones();
            word_index += 1;
        }
        let word = (0..to_skip).fold(self.words[word_index], |word, _| word & (word - 1));
        word_index * 64 + word.trailing_zeros() as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_list_and_the_bits_give_the_same_rows() {
        let mut dice = fastrand::Rng::with_seed(0);
        let set = RowSet::new((0..300).map(|_| [0, u64::MAX, dice.u64(..)][dice.usize(..3)]).collect());
        assert_eq!(set.listed.len() as u64, set.len());
        assert!(set.iter().zip(0..).all(|(row, index)| [set.select(index), set.search(index)] == [row; 2]));
        for (words, last_row) in [(vec![u64::MAX, 0b111], 66), (vec![u64::MAX, 0b1011], 67), (vec![0b11, 0, 1], 128)] {
            let set = RowSet::new(words);
            assert_eq!(set.select(set.len() - 1), last_row);
        }
    }
}
