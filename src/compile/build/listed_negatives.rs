//! Reads the column of a seed table that has the ids of each row's negatives.

use std::sync::Arc;

use arrow_array::builder::{LargeListBuilder, LargeStringBuilder};
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, LargeListArray};
use arrow_buffer::OffsetBuffer;
use arrow_schema::{DataType, Field};

use super::finder::ColumnFinder;
use super::input::Input;
use super::kernels::cast;
use super::numbering::Numbering;
use super::values::as_lists;
use crate::compile::CompileError;
use crate::config::{MAX_NEGATIVES, Side};
use crate::graph::DROPPED;
use crate::tables::{Rows, is_null_word, list_items};
use crate::text::{listed, plain_name, quoted};

pub struct NegativeColumn {
    name: String,
    pub field: usize,
    /// The ids in each row.
    pub width: usize,
    /// 0 if they replace `src`, and 1 for `dst`.
    pub end: usize,
    /// Whether its text holds lists of numbers, or any lists, whose items may be parted by spaces.
    has_bare_lists: bool,
}

impl NegativeColumn {
    /// Takes the column out of those that can be gathered.
    pub fn find(input: &mut Input, name: &str, side: Side) -> Result<Self, CompileError> {
        let (table, name) = (&input.table, plain_name(name));
        let refuse = |problem: String| CompileError::data(table.first_file(), problem);
        let field = ColumnFinder::new(table, &table.config.roles).named(&name)?.ok_or_else(|| {
            let known = listed(table.fields.iter().map(|field| &field.name));
            refuse(format!("`negatives` names the column {}, but the columns are {known}", quoted(&name)))
        })?;
        if let Some(fault) = &table.fields[field].fault {
            return Err(CompileError::message(fault.clone()));
        }
        let has_bare_lists = table.fields[field].has_text_lists() || table.config.text.has_lists;
        let mut column = Self { name, field, width: 0, end: usize::from(side != Side::Src), has_bare_lists };
        let first_width = |rows: Rows| {
            let lists = column.lists(&rows.columns[0]);
            (0..lists.len()).find(|&row| has_ids(&lists, row)).map(|row| lists.value_length(row) as usize)
        };
        column.width = table.search(field, first_width)?.unwrap_or(0);
        if !(1..=MAX_NEGATIVES as usize).contains(&column.width) {
            let (name, width) = (quoted(&column.name), column.width);
            return Err(refuse(format!("{name} has {width} ids a row; the limit is 1 to {MAX_NEGATIVES}")));
        }
        input.roles.remove(&column.name);
        Ok(column)
    }

    /// `rows` end with this column. `positives` are their own nodes at its end. A row with no list gets [`DROPPED`].
    pub fn numbers(
        &self,
        rows: &Rows,
        numbering: &Numbering,
        positives: &[u32],
        describe_unknown: impl Fn(&str, &ArrayRef, usize) -> String,
    ) -> Result<Vec<u32>, CompileError> {
        let lists = self.lists(&rows.columns[rows.columns.len() - 1]);
        let offsets = lists.value_offsets();
        let ids = lists.values().slice(offsets[0] as usize, (offsets[lists.len()] - offsets[0]) as usize);
        let (found, mut numbers) = (numbering.numbers(&ids), vec![DROPPED; lists.len() * self.width]);
        for row in (0..lists.len()).filter(|&row| has_ids(&lists, row) && positives[row] != DROPPED) {
            let (name, start) = (&self.name, (offsets[row] - offsets[0]) as usize);
            let own = &found[start..][..lists.value_length(row) as usize];
            let problem = match own.iter().position(|&number| number == DROPPED) {
                _ if own.len() != self.width => {
                    format!("`{name}` has {} ids, but another row has {}; give all as many", own.len(), self.width)
                }
                Some(at) => format!("{}; mend the row", describe_unknown(name, &ids, start + at)),
                None if own.contains(&positives[row]) => format!("`{name}` has the row's own positive; remove it"),
                None => {
                    numbers[row * self.width..][..self.width].copy_from_slice(own);
                    continue;
                }
            };
            return Err(CompileError::data(rows.places.at(row), problem));
        }
        Ok(numbers)
    }

    /// A cell that is no list is a list of one.
    fn lists(&self, array: &ArrayRef) -> LargeListArray {
        let is_text = matches!(array.data_type(), DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View);
        if let Some(texts) = is_text.then(|| cast(array, &DataType::LargeUtf8).ok()).flatten() {
            let mut lists = LargeListBuilder::new(LargeStringBuilder::new());
            for cell in texts.as_string::<i64>() {
                lists.append_option(cell.map(|cell| self.ids_in(cell).into_iter().map(Some)));
            }
            return lists.finish();
        }
        as_lists(array).unwrap_or_else(|| {
            let item = Arc::new(Field::new_list_field(array.data_type().clone(), true));
            let offsets = OffsetBuffer::from_lengths(std::iter::repeat_n(1, array.len()));
            LargeListArray::new(item, offsets, array.clone(), array.logical_nulls())
        })
    }

    /// pandas, numpy and JSON put quotes around the strings in a list. Without them, only commas part two strings.
    fn ids_in<'a>(&self, cell: &'a str) -> Vec<&'a str> {
        match cell.trim().strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).map(str::trim) {
            Some("") => Vec::new(),
            Some(items) if items.starts_with(['\'', '"']) => quoted_items(items),
            _ if self.has_bare_lists && is_null_word(cell) => Vec::new(),
            _ if self.has_bare_lists => list_items(cell).collect(),
            Some(items) => items.split(',').map(str::trim).collect(),
            None => vec![cell],
        }
    }
}

/// A quote that is never closed stays in its item, which is then no id.
fn quoted_items(mut rest: &str) -> Vec<&str> {
    let mut items = Vec::new();
    while let Some(start) = rest.find(['\'', '"']) {
        let (item, after) = rest[start + 1..].split_once(&rest[start..=start]).unwrap_or((&rest[start..], ""));
        items.push(item);
        rest = after;
    }
    items
}

fn has_ids(lists: &LargeListArray, row: usize) -> bool {
    lists.is_valid(row) && lists.value_length(row) > 0
}
