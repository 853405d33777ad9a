//! One column of a block: its cells, and what they show of its type.

use super::records::CellSpan;
use super::store::Cells;
use crate::tables::cell::plain_integer_in;
use crate::tables::field::TableField;

pub struct ColumnReader<'a> {
    /// What the spans lie in.
    pub bytes: &'a [u8],
    pub is_utf8: bool,
    pub null_values: &'a [String],
}

impl ColumnReader<'_> {
    /// `place` says where a row is.
    pub fn read(
        &self,
        spans: impl ExactSizeIterator<Item = CellSpan> + Clone,
        field: &mut TableField,
        place: impl Fn(usize) -> String,
    ) -> Cells {
        if let Some(integers) = self.integers(spans.clone()) {
            field.observe_plain_integers(integers.len() as u64);
            return Cells::Integers(integers);
        }
        let (mut offsets, mut bytes) = (Vec::with_capacity(spans.len() + 1), Vec::new());
        bytes.reserve(spans.clone().map(|span| span.range().len()).sum());
        offsets.push(0);
        for (row, cell) in spans.map(|span| &self.bytes[span.range()]).enumerate() {
            if self.is_null(cell) {
                // It is kept as an empty cell.
            } else if self.is_utf8 || str::from_utf8(cell).is_ok() {
                field.observe(cell, || place(row));
                bytes.extend_from_slice(cell);
            } else {
                field.observe(cell, || place(row));
                field
                    .fault
                    .get_or_insert_with(|| format!("{}: it is not UTF-8 text; save the file as UTF-8", place(row)));
                bytes.extend_from_slice(String::from_utf8_lossy(cell).as_bytes());
            }
            offsets.push(bytes.len() as i32);
        }
        Cells::Texts { offsets, bytes }
    }

    fn integers(&self, spans: impl ExactSizeIterator<Item = CellSpan>) -> Option<Vec<i64>> {
        let mut integers = Vec::with_capacity(spans.len());
        for span in spans {
            integers.push(plain_integer_in(self.bytes, span.range())?);
        }
        let nulls = self.null_values.iter().filter_map(|null| plain_integer_in(null.as_bytes(), 0..null.len()));
        (!nulls.into_iter().any(|null| integers.contains(&null))).then_some(integers)
    }

    /// `\N` is how Hive, MySQL and PostgreSQL write a null.
    #[inline]
    fn is_null(&self, cell: &[u8]) -> bool {
        matches!(cell, b"" | br"\N") || self.null_values.iter().any(|null| null.as_bytes() == cell)
    }
}
