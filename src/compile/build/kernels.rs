//! The loops of Arrow that a compile spends time in.
//!
//! `arrow-cast` and `arrow-select` have a loop for every type, and optimising them all would add a minute and a half
//! to a first build. So the few that ids and splits pass through are here, and Arrow has the rest.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int32Type, Int64Type, UInt32Type};
use arrow_array::{AnyDictionaryArray, Array, ArrayRef, LargeStringArray, StringArrayType, make_array};
use arrow_buffer::OffsetBuffer;
use arrow_data::transform::MutableArrayData;
use arrow_schema::{ArrowError, DataType};

/// Gives what Arrow's `cast` gives.
pub fn cast(array: &dyn Array, to: &DataType) -> Result<ArrayRef, ArrowError> {
    use DataType::*;
    Ok(match (array.data_type(), to) {
        (Int32, Int64) => Arc::new(array.as_primitive::<Int32Type>().unary::<_, Int64Type>(i64::from)),
        (UInt32, Int64) => Arc::new(array.as_primitive::<UInt32Type>().unary::<_, Int64Type>(i64::from)),
        (Utf8, LargeUtf8) => {
            let (offsets, bytes, nulls) = array.as_string::<i32>().clone().into_parts();
            let offsets = OffsetBuffer::new(offsets.iter().copied().map(i64::from).collect());
            Arc::new(LargeStringArray::try_new(offsets, bytes, nulls)?)
        }
        (Dictionary(..), Utf8 | LargeUtf8) => {
            let dictionary = array.as_any_dictionary();
            let values = dictionary.values();
            let texts = match values.data_type() {
                _ if values.is_empty() => LargeStringArray::new_null(array.len()),
                Utf8 => look_up(dictionary, values.as_string::<i32>()),
                _ => look_up(dictionary, arrow_cast::cast(values, &LargeUtf8)?.as_string::<i64>()),
            };
            arrow_cast::cast(&texts, to)?
        }
        _ => arrow_cast::cast(array, to)?,
    })
}

fn look_up<'a>(dictionary: &dyn AnyDictionaryArray, values: impl StringArrayType<'a>) -> LargeStringArray {
    let nulls = dictionary.nulls();
    let text_of =
        |(row, key)| (nulls.is_none_or(|nulls| nulls.is_valid(row)) && values.is_valid(key)).then(|| values.value(key));
    dictionary.normalized_keys().into_iter().enumerate().map(text_of).collect()
}

/// Those rows of the array. Rows that follow each other are copied together.
pub fn take(array: &dyn Array, rows: &[u32]) -> Result<ArrayRef, ArrowError> {
    let data = array.to_data();
    let mut taken = MutableArrayData::try_new(vec![&data], false, rows.len())?;
    for run in rows.chunk_by(|row, next| row + 1 == *next) {
        taken.try_extend(0, run[0] as usize, run[0] as usize + run.len())?;
    }
    Ok(make_array(taken.freeze()))
}

#[cfg(test)]
mod tests {
    use arrow_array::{DictionaryArray, Int8Array, Int32Array, Int64Array, ListArray, StringArray, UInt32Array};

    use super::*;

    /// Each has five rows, some of them null, and starts at an offset.
    fn arrays() -> Vec<ArrayRef> {
        let dictionary = |keys: [Option<i8>; 6], values: ArrayRef| {
            Arc::new(DictionaryArray::new(Int8Array::from_iter(keys), values)) as ArrayRef
        };
        let keys = [Some(0), Some(2), None, Some(1), Some(0), Some(2)];
        let lists = (0..6).map(|row| (row != 2).then(|| (0..row).map(Some)));
        let arrays = [
            dictionary(keys, Arc::new(StringArray::from(vec![Some("a"), None, Some("bc")]))),
            dictionary(keys, Arc::new(Int64Array::from(vec![7, -8, 9]))),
            dictionary([None; 6], Arc::new(StringArray::new_null(0))),
            Arc::new(Int32Array::from_iter(keys.map(|key| key.map(|key| i32::MIN + i32::from(key))))),
            Arc::new(UInt32Array::from_iter(keys.map(|key| key.map(|key| u32::MAX - key as u32)))),
            Arc::new(StringArray::from_iter(keys.map(|key| key.map(|key| "é".repeat(key as usize))))),
            Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(lists)),
        ];
        arrays.iter().map(|array| array.slice(1, 5)).collect()
    }

    #[test]
    fn both_give_what_arrow_gives() {
        for array in arrays() {
            for to in [DataType::Utf8, DataType::LargeUtf8, DataType::Int64] {
                assert_eq!(cast(&array, &to).ok(), arrow_cast::cast(&array, &to).ok(), "{array:?} as {to}");
            }
            for rows in [vec![], vec![0, 1, 2, 3, 4], vec![0, 1, 3], vec![4]] {
                let expected = arrow_select::take::take(&array, &UInt32Array::from(rows.clone()), None).unwrap();
                assert_eq!(&take(&array, &rows).unwrap(), &expected, "{array:?} at {rows:?}");
            }
        }
    }
}
