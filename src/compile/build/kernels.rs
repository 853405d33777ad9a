//! The loops of Arrow that a compile spends time in.
//!
//! `arrow-cast` and `arrow-select` have a loop for every type, and optimising them all would add a minute and a half
//! to a first build. So the few that most tables pass through are here, and Arrow has the rest.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{
    ArrowTimestampType, Int32Type, Int64Type, TimestampMicrosecondType, TimestampMillisecondType,
    TimestampNanosecondType, UInt32Type,
};
use arrow_array::{AnyDictionaryArray, Array, ArrayRef, LargeListArray, LargeStringArray, StringArrayType, make_array};
use arrow_buffer::OffsetBuffer;
use arrow_data::transform::MutableArrayData;
use arrow_schema::{ArrowError, DataType, TimeUnit};

/// Gives what Arrow's `cast` gives.
pub fn cast(array: &dyn Array, to: &DataType) -> Result<ArrayRef, ArrowError> {
    use DataType::*;
    use TimeUnit::*;
    Ok(match (array.data_type(), to) {
        (Int32, Int64) => Arc::new(array.as_primitive::<Int32Type>().unary::<_, Int64Type>(i64::from)),
        (UInt32, Int64) => Arc::new(array.as_primitive::<UInt32Type>().unary::<_, Int64Type>(i64::from)),
        (Utf8, LargeUtf8) => {
            let (offsets, bytes, nulls) = array.as_string::<i32>().clone().into_parts();
            let offsets = OffsetBuffer::new(offsets.iter().copied().map(i64::from).collect());
            Arc::new(LargeStringArray::try_new(offsets, bytes, nulls)?)
        }
        (FixedSizeList(item, width), LargeList(to_item)) if item == to_item && array.null_count() == 0 => {
            let offsets = OffsetBuffer::try_from_repeated_length(*width as usize, array.len());
            let offsets = offsets.map_err(|error| ArrowError::CastError(error.to_string()))?;
            Arc::new(LargeListArray::try_new(item.clone(), offsets, array.as_fixed_size_list().values().clone(), None)?)
        }
        (Timestamp(Millisecond, None), Timestamp(Nanosecond, None)) => {
            to_nanoseconds::<TimestampMillisecondType>(array, 1_000_000)
        }
        (Timestamp(Microsecond, None), Timestamp(Nanosecond, None)) => {
            to_nanoseconds::<TimestampMicrosecondType>(array, 1_000)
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

/// A time that is out of range becomes null.
fn to_nanoseconds<T: ArrowTimestampType>(array: &dyn Array, unit_ns: i64) -> ArrayRef {
    Arc::new(array.as_primitive::<T>().unary_opt::<_, TimestampNanosecondType>(|time| time.checked_mul(unit_ns)))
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
    use arrow_array::{
        DictionaryArray, FixedSizeListArray, Int8Array, Int32Array, Int64Array, ListArray, StringArray,
        TimestampMicrosecondArray, TimestampMillisecondArray, UInt32Array,
    };

    use super::*;

    /// Each has five rows and some nulls, and starts at an offset.
    fn arrays() -> Vec<ArrayRef> {
        let dictionary = |keys: [Option<i8>; 6], values: ArrayRef| {
            Arc::new(DictionaryArray::new(Int8Array::from_iter(keys), values)) as ArrayRef
        };
        let keys = [Some(0), Some(2), None, Some(1), Some(0), Some(2)];
        let lists = (0..6).map(|row| (row != 2).then(|| (0..row).map(Some)));
        let times = [Some(0), Some(-5), None, Some(i64::MAX), Some(1 << 40), Some(1)];
        let pairs = (0..6).map(|row| Some([Some(row), None]));
        let arrays = [
            Arc::new(TimestampMillisecondArray::from_iter(times)) as ArrayRef,
            Arc::new(TimestampMicrosecondArray::from_iter(times)),
            Arc::new(FixedSizeListArray::from_iter_primitive::<Int64Type, _, _>(pairs, 2)),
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
        let (lists, times) =
            (DataType::new_large_list(DataType::Int64, true), DataType::Timestamp(TimeUnit::Nanosecond, None));
        for array in arrays() {
            for to in [DataType::Utf8, DataType::LargeUtf8, DataType::Int64, lists.clone(), times.clone()] {
                assert_eq!(cast(&array, &to).ok(), arrow_cast::cast(&array, &to).ok(), "{array:?} as {to}");
            }
            for rows in [vec![], vec![0, 1, 2, 3, 4], vec![0, 1, 3], vec![4]] {
                let expected = arrow_select::take::take(&array, &UInt32Array::from(rows.clone()), None).unwrap();
                assert_eq!(&take(&array, &rows).unwrap(), &expected, "{array:?} at {rows:?}");
            }
        }
    }
}
