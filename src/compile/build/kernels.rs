//! The two loops for which Arrow would use `arrow-select`. That crate is built without optimisation, to save a minute.

use arrow::array::{Array, ArrayRef, AsArray, LargeStringArray, MutableArrayData, make_array};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;

/// Arrow's `cast`, which stays fast for text that pandas has stored as categories.
pub fn cast(array: &dyn Array, to: &DataType) -> Result<ArrayRef, ArrowError> {
    let dictionary = array.as_any_dictionary_opt().filter(|dictionary| !dictionary.values().is_empty());
    let (Some(dictionary), DataType::Utf8 | DataType::LargeUtf8) = (dictionary, to) else {
        return arrow::compute::cast(array, to);
    };
    let (values, nulls) = (arrow::compute::cast(dictionary.values(), &DataType::LargeUtf8)?, array.logical_nulls());
    let values = values.as_string::<i64>();
    let text_of = |(row, key)| {
        (nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) && values.is_valid(key)).then(|| values.value(key))
    };
    let texts: LargeStringArray = dictionary.normalized_keys().into_iter().enumerate().map(text_of).collect();
    arrow::compute::cast(&texts, to)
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
    use std::sync::Arc;

    use arrow::array::{DictionaryArray, Int8Array, Int64Array, ListArray, StringArray, UInt32Array};
    use arrow::datatypes::Int64Type;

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
            Arc::new(Int8Array::from_iter(keys)),
            Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(lists)),
        ];
        arrays.iter().map(|array| array.slice(1, 5)).collect()
    }

    #[test]
    fn both_give_what_arrow_gives() {
        for array in arrays() {
            for to in [DataType::Utf8, DataType::LargeUtf8, DataType::Float64] {
                assert_eq!(cast(&array, &to).ok(), arrow::compute::cast(&array, &to).ok(), "{array:?} as {to}");
            }
            for rows in [vec![], vec![0, 1, 2, 3, 4], vec![0, 1, 3], vec![4]] {
                let expected = arrow::compute::take(&array, &UInt32Array::from(rows.clone()), None).unwrap();
                assert_eq!(&take(&array, &rows).unwrap(), &expected, "{array:?} at {rows:?}");
            }
        }
    }
}
