//! Reads a column of any type as node ids.

use std::fmt::Write;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_array::{Array, ArrayRef, Int64Array, LargeStringArray, UInt64Array, new_null_array};
use arrow_cast::display::array_value_to_string;
use arrow_schema::DataType;

use super::kernels;
use crate::tables::{IdKind, whole_number};
use crate::text::quoted;

/// Flipping it makes signed integers sort as unsigned ones.
pub const SIGN_BIT: u64 = 1 << 63;
const UUID_BYTES: i32 = 16;

/// An id in a form that sorts as ids are numbered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Id<'a> {
    Integer(u64),
    Text(&'a [u8]),
}

/// A column's values as ids of one kind. One that is null, or is no id of that kind, is null.
pub enum IdBatch {
    Signed(Int64Array),
    Unsigned(UInt64Array),
    Text(LargeStringArray),
}

impl IdBatch {
    pub fn new(array: &ArrayRef, kind: IdKind) -> Self {
        use DataType::*;
        let integers = match array.data_type() {
            Dictionary(_, values) if !matches!(**values, Utf8 | LargeUtf8) => {
                return Self::new(&cast(array, values), kind);
            }
            RunEndEncoded(_, values) => return Self::new(&cast(array, values.data_type()), kind),
            Decimal32(_, 0) | Decimal64(_, 0) | Decimal128(_, 0) | Decimal256(_, 0) => array.clone(),
            Duration(_) => cast(array, &Int64),
            stored if stored.is_integer() => array.clone(),
            stored if stored.is_numeric() => whole_floats(array),
            _ => {
                return match kind {
                    IdKind::Signed => Self::Signed(texts(array).iter().map(parse_integer).collect()),
                    IdKind::Unsigned => Self::Unsigned(texts(array).iter().map(parse_integer).collect()),
                    IdKind::Text => Self::Text(texts(array)),
                };
            }
        };
        match kind {
            IdKind::Signed => Self::Signed(cast(&integers, &Int64).as_primitive().clone()),
            IdKind::Unsigned => Self::Unsigned(cast(&integers, &UInt64).as_primitive().clone()),
            IdKind::Text => Self::Text(texts(&integers)),
        }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Signed(ids) => ids.len(),
            Self::Unsigned(ids) => ids.len(),
            Self::Text(ids) => ids.len(),
        }
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<Id<'_>> {
        match self {
            Self::Signed(ids) => ids.is_valid(index).then(|| Id::Integer(ids.value(index) as u64 ^ SIGN_BIT)),
            Self::Unsigned(ids) => ids.is_valid(index).then(|| Id::Integer(ids.value(index))),
            Self::Text(ids) => ids.is_valid(index).then(|| Id::Text(ids.value(index).as_bytes())),
        }
    }

    /// If all are integers: their bits. With [`zero_of`] their kind added, each is an [`Id::Integer`].
    pub fn as_words(&self) -> Option<&[u64]> {
        match self {
            Self::Signed(ids) if ids.null_count() == 0 => Some(bytemuck::cast_slice(ids.values())),
            Self::Unsigned(ids) if ids.null_count() == 0 => Some(ids.values()),
            _ => None,
        }
    }
}

/// The id 0 as an [`Id::Integer`].
pub fn zero_of(kind: IdKind) -> u64 {
    if kind == IdKind::Signed { SIGN_BIT } else { 0 }
}

fn cast(array: &ArrayRef, to: &DataType) -> ArrayRef {
    kernels::cast(array, to).unwrap_or_else(|_| new_null_array(to, array.len()))
}

/// pandas turns integers into floats when one is missing. Beyond their precision they are no longer ids.
fn whole_floats(array: &ArrayRef) -> ArrayRef {
    let limit = 2f64.powi(match array.data_type() {
        DataType::Float16 => 11,
        DataType::Float32 => 24,
        _ => 53,
    });
    let whole = |value: f64| (value.fract() == 0.0 && value.abs() < limit).then_some(value as i64);
    let floats = cast(array, &DataType::Float64);
    Arc::new(floats.as_primitive::<Float64Type>().iter().map(|value| whole(value?)).collect::<Int64Array>())
}

fn texts(array: &ArrayRef) -> LargeStringArray {
    use DataType::*;
    match array.data_type() {
        FixedSizeBinary(UUID_BYTES) => array.as_fixed_size_binary().iter().map(|bytes| bytes.map(uuid_text)).collect(),
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => {
            // Hive writes strings as bytes, and others write hashes so.
            let text = |bytes: &[u8]| str::from_utf8(bytes).map_or_else(|_| format!("0x{}", hex(bytes)), str::to_owned);
            cast(array, &LargeBinary).as_binary::<i64>().iter().map(|bytes| bytes.map(text)).collect()
        }
        _ => cast(&without_zone(array), &LargeUtf8).as_string().clone(),
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        write!(text, "{byte:02x}").expect("a string takes any text");
        text
    })
}

fn uuid_text(bytes: &[u8]) -> String {
    [0..4, 4..6, 6..8, 8..10, 10..16].map(|group| hex(&bytes[group])).join("-")
}

/// In UTC. Arrow cannot print a time in a named zone without a table of zones.
fn without_zone(array: &ArrayRef) -> ArrayRef {
    match array.data_type() {
        DataType::Timestamp(unit, Some(_)) => cast(array, &DataType::Timestamp(*unit, None)),
        _ => array.clone(),
    }
}

fn parse_integer<T: TryFrom<i128>>(text: Option<&str>) -> Option<T> {
    whole_number(text?)?.0.try_into().ok()
}

/// A value for a message, in quotes; None if it is null.
pub fn shown(array: &ArrayRef, index: usize) -> Option<String> {
    let value = without_zone(&array.slice(index, 1));
    (value.logical_null_count() == 0).then(|| quoted(&array_value_to_string(&value, 0).unwrap_or_default()))
}
