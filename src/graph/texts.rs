//! The different values of a text column.

use super::mapped::Mapped;

/// Ends each value. UTF-8 never has it.
pub const END_OF_TEXT: u8 = 0xff;

/// A row of the column is an int32 index into these, or -1 for null. Those are not the codes that batches have.
#[derive(Debug)]
pub struct Texts {
    pub values: Mapped,
    pub checksum: u64,
}

impl Texts {
    pub fn iter(&self) -> impl Iterator<Item = &str> {
        let values = self.values.bytes().split_inclusive(|byte| *byte == END_OF_TEXT);
        values.map(|value| str::from_utf8(&value[..value.len() - 1]).unwrap_or_default())
    }
}
