//! Keeps a column of text as its different values, and an index into them for each row.

use std::collections::HashMap;
use std::ops::Range;

use arrow_array::ArrayRef;

use super::context::CompileContext;
use super::id_batch::{Id, IdBatch};
use super::id_list::IdList;
use super::id_set::IdSet;
use super::values::ValueFault;
use crate::compile::CompileError;
use crate::compile::cache::CacheEntry;
use crate::compile::catalog::{ColumnCatalog, TextCatalog, TextCounts};
use crate::graph::END_OF_TEXT;
use crate::graph::mapped::Mapped;
use crate::tables::{IdKind, is_null_word};
use crate::work::ITEM_BYTES;

/// Past these a column is free text or ids, and no model has a use for its codes.
const MAX_VALUES: usize = 1 << 20;
const MAX_VALUE_BYTES: usize = 1 << 10;
const MAX_TOTAL_BYTES: usize = 64 << 20;
pub const NULL_INDEX: i32 = -1;

/// Some rows, with indexes into values of their own.
pub struct LocalTexts {
    values: Vec<Vec<u8>>,
    pub indexes: Vec<i32>,
    counts: TextCounts,
}

impl LocalTexts {
    pub fn new(array: &ArrayRef) -> Result<Self, ValueFault> {
        let batch = IdBatch::new(array, IdKind::Text);
        let mut local = Self { values: Vec::new(), indexes: Vec::new(), counts: TextCounts::default() };
        let mut known = HashMap::new();
        for row in 0..batch.len() {
            let Some(Id::Text(text)) = batch.get(row) else {
                local.indexes.push(NULL_INDEX);
                continue;
            };
            let (index, count) = *known.entry(text).or_insert_with(|| (local.values.len(), count_of(text)));
            if index == local.values.len() {
                if text.len() > MAX_VALUE_BYTES {
                    let problem =
                        format!("has {} bytes of text, over the limit of {MAX_VALUE_BYTES} for a category", text.len());
                    return Err(ValueFault::new(row, problem));
                }
                local.values.push(text.to_vec());
            }
            local.indexes.push(index as i32);
            local.counts += count;
        }
        Ok(local)
    }
}

/// Numbers and dates are such as `4.5`, `1e-3`, `$1,200`, `12%` or `2024-01-31T12:00Z`.
fn count_of(text: &[u8]) -> TextCounts {
    let text = String::from_utf8_lossy(text);
    let mut letters = text.chars().filter(|character| character.is_alphabetic());
    let is_like_a_number = text.contains(|character: char| character.is_ascii_digit())
        && !text.starts_with(char::is_alphabetic)
        && letters.all(|letter| "eETZ".contains(letter));
    let is_other = is_like_a_number
        || text.starts_with('[') && text.ends_with(']')
        || ["true", "false"].iter().any(|boolean| text.eq_ignore_ascii_case(boolean));
    let is_word = !is_other && text.contains(char::is_alphanumeric) && !is_null_word(&text);
    TextCounts { words: is_word.into(), others: is_other.into() }
}

/// The values of a whole column, in the order met.
pub struct TextValues<'a> {
    values: IdSet<'a>,
    total_bytes: usize,
    row_counts: TextCounts,
    value_counts: TextCounts,
}

impl<'a> TextValues<'a> {
    pub fn new(context: &'a CompileContext<'a>) -> Result<Self, CompileError> {
        let values = IdSet::new(IdList::new(context, IdKind::Text)?)?;
        Ok(Self { values, total_bytes: 0, row_counts: TextCounts::default(), value_counts: TextCounts::default() })
    }

    /// Gives the rows as indexes into its own values.
    pub fn add(&mut self, local: LocalTexts) -> Result<Vec<i32>, CompileError> {
        let new_indexes = self.insert_all(&Vec::from_iter(local.values.iter().map(Vec::as_slice)))?;
        self.row_counts += local.counts;
        Ok(local.indexes.into_iter().map(|index| moved(index, &new_indexes)).collect())
    }

    pub fn catalog(&self, doubt: Option<String>) -> TextCatalog {
        TextCatalog { rows: self.row_counts, values: self.value_counts, doubt }
    }

    /// What follows the column's name in a message, once it has too many values.
    pub fn excess(&self) -> Option<String> {
        (self.values.ids.len() > MAX_VALUES || self.total_bytes > MAX_TOTAL_BYTES).then(|| {
            format!(
                "has more different values of text than the limit for categories, which is {MAX_VALUES} of {} MiB in \
                 all; make them a node type, or leave the column out",
                MAX_TOTAL_BYTES >> 20
            )
        })
    }

    /// Writes the values in sorted order, so that the order of rows and parts plays no part. Returns each one's new index.
    pub fn write_sorted(self, file: &str) -> Result<Vec<i32>, CompileError> {
        let (sorted, order) = self.values.ids.sorted()?;
        write_values(&sorted, file)?;
        let mut new_indexes = vec![0; order.len()];
        order.iter().zip(0..).for_each(|(&old, new)| new_indexes[old as usize] = new);
        Ok(new_indexes)
    }

    fn insert_all(&mut self, values: &[&[u8]]) -> Result<Vec<i32>, CompileError> {
        for value in values {
            if self.values.insert(Id::Text(value))? {
                self.total_bytes += value.len();
                self.value_counts += count_of(value);
            }
        }
        let indexes = self.values.find_all(values.len(), |at| Some(Id::Text(values[at])));
        Ok(indexes.into_iter().map(|index| index as i32).collect())
    }
}

/// Writes the rows again, for values that are in another order.
pub fn recode(context: &CompileContext, rows: &[i32], new_indexes: &[i32], file: &str) -> Result<Mapped, CompileError> {
    let mut writer = context.staging.create(file)?;
    let recode = |range: Range<usize>| Ok(Vec::from_iter(rows[range].iter().map(|&index| moved(index, new_indexes))));
    context.pipeline.stretches(rows.len(), ITEM_BYTES / size_of::<i32>(), recode, |rows| writer.append(&rows))?;
    writer.finish()
}

fn moved(index: i32, new_indexes: &[i32]) -> i32 {
    usize::try_from(index).map_or(NULL_INDEX, |index| new_indexes[index])
}

fn write_values(values: &IdList, file: &str) -> Result<(), CompileError> {
    let mut writer = values.context.staging.create(file)?;
    for index in 0..values.len() {
        if let Id::Text(text) = values.get(index) {
            writer.append(text).and_then(|()| writer.append(&[END_OF_TEXT]))?;
        }
    }
    writer.finish().map(drop)
}

/// Puts the rows of `added` after those of `old`, and its new values after the old ones. The inner error is as in
/// [`TextValues::excess`].
pub fn append<'a>(
    context: &'a CompileContext<'a>,
    (entry, old): (&CacheEntry, &mut ColumnCatalog),
    added: &ColumnCatalog,
) -> Result<Result<(), String>, CompileError> {
    fn listed(bytes: &[u8]) -> Vec<&[u8]> {
        bytes.split_inclusive(|byte| *byte == END_OF_TEXT).map(|value| &value[..value.len() - 1]).collect()
    }
    let (staging, mut all) = (context.staging, TextValues::new(context)?);
    all.insert_all(&listed(entry.stored(&old.values_file()).map_err(|error| staging.error(error))?.map.bytes()))?;
    let new_indexes = all.insert_all(&listed(staging.map(&added.values_file())?.bytes()))?;
    if let Some(excess) = all.excess() {
        return Ok(Err(excess));
    }
    write_values(&all.values.ids, &old.values_file())?;
    if let Some((texts, added)) = old.texts.as_mut().zip(added.texts.as_ref()) {
        texts.rows += added.rows;
        texts.values = all.value_counts;
    }

    let rows = recode(context, staging.map(&added.file)?.values(), &new_indexes, &added.file)?;
    staging.extend(entry, &old.file, rows.bytes()).map(Ok)
}
