//! Columns that a part's rows have though its file does not: from folders' names, pandas' index, and the rows' places.

use std::iter::repeat_n;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, LargeStringArray};
use arrow_schema::Schema;
use jiff::Timestamp;
use jiff::civil::DateTime;
use serde::Deserialize;

use super::field::TableField;
use super::parts::Part;
use crate::config::TableConfig;
use crate::text::quoted;

#[derive(Clone)]
pub enum Implied {
    Constant(Option<String>),
    Range { start: i64, step: i64 },
}

pub type ImpliedColumn = (TableField, Implied);

impl Implied {
    /// `first_row` counts within the part.
    pub fn values(&self, first_row: u64, len: usize) -> ArrayRef {
        match self {
            Self::Constant(value) => Arc::new(LargeStringArray::from_iter(repeat_n(value.as_deref(), len))),
            Self::Range { start, step } => {
                let rows = (first_row as i64..).take(len);
                Arc::new(Int64Array::from_iter_values(rows.map(|row| start.wrapping_add(row.wrapping_mul(*step)))))
            }
        }
    }
}

pub fn row_ids(first_id: i64) -> ImpliedColumn {
    (TableField::of_integers("id"), Implied::Range { start: first_id, step: 1 })
}

/// pandas saves an index such as 0 to n-1 as a note, and not as a column.
pub fn pandas_index(schema: &Schema, row_count: u64) -> Option<ImpliedColumn> {
    #[derive(Deserialize)]
    struct Note {
        index_columns: [RangeIndex; 1],
    }
    #[derive(Deserialize)]
    struct RangeIndex {
        name: String,
        start: i64,
        stop: i64,
        step: i64,
    }
    let Note { index_columns: [index] } = serde_json::from_str(schema.metadata().get("pandas")?).ok()?;
    let (span, step) = (i128::from(index.stop) - i128::from(index.start), i128::from(index.step));
    // pyarrow keeps the note of a table that it has filtered or cut, where it no longer fits.
    let len = (span + step - step.signum()).checked_div(step)?;
    let range = Implied::Range { start: index.start, step: index.step };
    (len == i128::from(row_count)).then(|| (TableField::of_integers(&index.name), range))
}

pub fn partition_columns(part: &Part, config: &TableConfig) -> impl Iterator<Item = ImpliedColumn> {
    part.partition.iter().map(move |(name, value)| {
        let (mut field, mut value) = (TableField::empty(name), value.clone());
        if let Some(text) = &mut value {
            match in_utc(text, config) {
                Ok(time) => *text = time.map_or(text.clone(), |time| time.to_string()),
                Err(problem) => {
                    field.fault = Some(format!(
                        "{}: its folder's {} is {}, {problem}",
                        part.location,
                        quoted(name),
                        quoted(text)
                    ));
                }
            }
            field.observe(text.as_bytes(), || part.location.to_string());
        }
        (field, Implied::Constant(value))
    })
}

/// Spark names a folder by the clock of the writer's zone, and does not record the zone. None for any other value.
fn in_utc(text: &str, config: &TableConfig) -> Result<Option<Timestamp>, &'static str> {
    let has_no_zone = text.contains(':') && text.parse::<Timestamp>().is_err();
    let Some(clock) = text.parse::<DateTime>().ok().filter(|_| has_no_zone) else { return Ok(None) };
    let zone = config.partition_zone().ok_or(
        "in a zone that is not recorded; set `partition_timezone` in graph.yaml to the writer's, such as `UTC` or \
         `Asia/Shanghai`",
    )?;
    let time = zone.to_ambiguous_timestamp(clock).unambiguous();
    time.map(Some).map_err(|_| "which the clocks of that zone show twice or never; partition the table in UTC")
}
