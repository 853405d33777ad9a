//! Cuts record batches of any size into slices of about `ITEM_BYTES`.
//!
//! A cast costs as much as all that an array points into, so a slice points into nothing but its own rows: dictionaries
//! are looked up, views become plain strings, and offsets start at 0.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::builder::GenericByteBuilder;
use arrow_array::cast::AsArray;
use arrow_array::types::{ByteArrayType, ByteViewType, Int64Type, LargeBinaryType, LargeUtf8Type};
use arrow_array::{
    Array, ArrayRef, GenericByteViewArray, Int64Array, OffsetSizeTrait, RecordBatch, RecordBatchOptions, make_array,
};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_data::ArrayData;
use arrow_data::transform::MutableArrayData;
use arrow_schema::{ArrowError, DataType, Field, Schema};

use crate::work::ITEM_BYTES;

/// What a number or an offset may be widened to.
pub const VALUE_BYTES: usize = 8;
const MAX_SLICE_LEN: usize = ITEM_BYTES / VALUE_BYTES;

/// A record batch of any size.
#[derive(Default)]
pub struct Uncut {
    pub columns: Vec<UncutColumn>,
    pub len: usize,
}

pub struct UncutColumn {
    pub array: ArrayRef,
    /// If there is one, `array` has keys into it.
    pub dictionary: Option<Arc<Dictionary>>,
}

impl From<RecordBatch> for Uncut {
    fn from(batch: RecordBatch) -> Self {
        let (_, arrays, len) = batch.into_parts();
        Self { columns: arrays.into_iter().map(|array| UncutColumn { array, dictionary: None }).collect(), len }
    }
}

/// The slices of the batches that a function gives. Their columns have no names.
pub struct Slices<F> {
    next_batch: F,
    batch: Uncut,
    next_row: usize,
    /// How many rows like the last ones would fill a slice.
    likely_len: usize,
}

impl<F: FnMut() -> Result<Option<Uncut>, ArrowError>> Slices<F> {
    pub fn new(next_batch: F) -> Self {
        Self { next_batch, batch: Uncut::default(), next_row: 0, likely_len: MAX_SLICE_LEN }
    }

    pub fn next_slice(&mut self) -> Result<Option<RecordBatch>, ArrowError> {
        while self.next_row == self.batch.len {
            // The old batch is freed before the new one is read.
            (self.batch, self.next_row) = (Uncut::default(), 0);
            let Some(batch) = (self.next_batch)()? else { return Ok(None) };
            self.batch = batch;
        }
        let len = self.fitting_len()?;
        let rows = self.next_row..self.next_row + len;
        self.next_row = rows.end;
        let arrays = self.batch.columns.iter().map(|column| column.slice(rows.clone()));
        let arrays = arrays.collect::<Result<Vec<_>, _>>()?;
        let fields: Vec<_> = arrays.iter().map(|array| Field::new("", array.data_type().clone(), true)).collect();
        let options = RecordBatchOptions::new().with_row_count(Some(len));
        RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), arrays, &options).map(Some)
    }

    fn fitting_len(&mut self) -> Result<usize, ArrowError> {
        let left_len = self.batch.len - self.next_row;
        // A batch that is only a little too long is not worth a second slice.
        let mut len = if left_len <= self.likely_len + self.likely_len / 4 { left_len } else { self.likely_len };
        loop {
            let rows = self.next_row..self.next_row + len;
            let sizes = self.batch.columns.iter().map(|column| column.size_bytes(rows.clone()));
            let size_bytes = sizes.sum::<Result<usize, _>>()?;
            self.likely_len = (len * ITEM_BYTES / size_bytes.max(1)).clamp(1, MAX_SLICE_LEN);
            if len == 1 || size_bytes <= ITEM_BYTES + ITEM_BYTES / 4 {
                return Ok(len);
            }
            len = self.likely_len;
        }
    }
}

impl UncutColumn {
    fn size_bytes(&self, rows: Range<usize>) -> Result<usize, ArrowError> {
        match &self.dictionary {
            Some(dictionary) => dictionary.size_bytes_of(&self.keys(rows)?),
            None => Ok(size_bytes(&self.array, rows)),
        }
    }

    fn slice(&self, rows: Range<usize>) -> Result<ArrayRef, ArrowError> {
        standing_alone(match &self.dictionary {
            Some(dictionary) => dictionary.look_up(&self.keys(rows)?)?,
            None => self.array.slice(rows.start, rows.len()),
        })
    }

    fn keys(&self, rows: Range<usize>) -> Result<Int64Array, ArrowError> {
        let options = CastOptions { safe: false, ..CastOptions::default() };
        let keys = cast_with_options(&self.array.slice(rows.start, rows.len()), &DataType::Int64, &options)?;
        Ok(keys.as_primitive::<Int64Type>().clone())
    }
}

/// A dictionary's values, in the pieces in which they came.
#[derive(Clone)]
pub struct Dictionary {
    /// There is at least one.
    pieces: Vec<ArrayRef>,
    /// For each piece, the key after its last.
    ends: Vec<usize>,
    size_bytes: usize,
}

impl Dictionary {
    pub fn new(values: ArrayRef) -> Self {
        Self { ends: vec![values.len()], size_bytes: size_bytes(&values, 0..values.len()), pieces: vec![values] }
    }

    pub fn append(&mut self, values: ArrayRef) -> Result<(), ArrowError> {
        // Each look-up costs a little for each piece, so small pieces are joined.
        const SMALL_BYTES: usize = 16 << 10;
        let added_bytes = size_bytes(&values, 0..values.len());
        let end = self.ends.last().unwrap_or(&0).saturating_add(values.len());
        let is_small = |last: &mut ArrayRef| size_bytes(last, 0..last.len()) + added_bytes <= SMALL_BYTES;
        let piece = match self.pieces.pop_if(is_small) {
            Some(last) => join(&[last, values])?,
            None => values,
        };
        self.ends.truncate(self.pieces.len());
        self.ends.push(end);
        self.pieces.push(piece);
        self.size_bytes += added_bytes;
        Ok(())
    }

    pub fn data_type(&self) -> &DataType {
        self.pieces[0].data_type()
    }

    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    pub fn joined(&self) -> Result<ArrayRef, ArrowError> {
        if let [only] = &self.pieces[..] { Ok(only.clone()) } else { join(&self.pieces) }
    }

    /// The key's piece, and its row there.
    fn locate(&self, key: i64) -> Result<(usize, usize), ArrowError> {
        let piece = self.ends.partition_point(|end| *end <= key as usize);
        match self.ends.get(piece) {
            Some(end) => Ok((piece, self.pieces[piece].len() - (end - key as usize))),
            None => Err(ArrowError::IpcError(format!("a row has the key {key}, which is not in its dictionary"))),
        }
    }

    fn size_bytes_of(&self, keys: &Int64Array) -> Result<usize, ArrowError> {
        let size_of = |key| self.locate(key).map(|(piece, row)| size_bytes(&self.pieces[piece], row..row + 1));
        keys.iter().map(|key| key.map_or(Ok(VALUE_BYTES), size_of)).sum()
    }

    fn look_up(&self, keys: &Int64Array) -> Result<ArrayRef, ArrowError> {
        let pieces: Vec<ArrayData> = self.pieces.iter().map(Array::to_data).collect();
        let mut values = MutableArrayData::try_new(pieces.iter().collect(), keys.null_count() > 0, keys.len())?;
        for key in keys {
            match key.map(|key| self.locate(key)).transpose()? {
                Some((piece, row)) => values.try_extend(piece, row, row + 1)?,
                None => values.try_extend_nulls(1)?,
            }
        }
        Ok(make_array(values.freeze()))
    }
}

/// A copy of the arrays' rows, as one array.
fn join(arrays: &[ArrayRef]) -> Result<ArrayRef, ArrowError> {
    let data: Vec<ArrayData> = arrays.iter().map(Array::to_data).collect();
    let mut joined = MutableArrayData::try_new(data.iter().collect(), false, data.iter().map(ArrayData::len).sum())?;
    data.iter().enumerate().try_for_each(|(index, array)| joined.try_extend(index, 0, array.len()))?;
    Ok(make_array(joined.freeze()))
}

fn span<T: OffsetSizeTrait>(offsets: &[T], rows: &Range<usize>) -> Range<usize> {
    offsets[rows.start].as_usize()..offsets[rows.end].as_usize()
}

/// About how much these rows take once they are cast.
fn size_bytes(array: &dyn Array, rows: Range<usize>) -> usize {
    use DataType::*;
    let least_bytes = VALUE_BYTES.saturating_mul(rows.len());
    // The low 32 bits of a view are its length.
    let viewed = |views: &[u128]| views[rows.clone()].iter().map(|view| *view as u32 as usize).sum::<usize>();
    let of_items = |items: &ArrayRef, rows| size_bytes(items, rows).max(least_bytes);
    match array.data_type() {
        Utf8 => least_bytes + span(array.as_string::<i32>().offsets(), &rows).len(),
        LargeUtf8 => least_bytes + span(array.as_string::<i64>().offsets(), &rows).len(),
        Binary => least_bytes + span(array.as_binary::<i32>().offsets(), &rows).len(),
        LargeBinary => least_bytes + span(array.as_binary::<i64>().offsets(), &rows).len(),
        Utf8View => least_bytes + viewed(array.as_string_view().views()),
        BinaryView => least_bytes + viewed(array.as_binary_view().views()),
        FixedSizeBinary(width) => least_bytes.max(*width as usize * rows.len()),
        List(_) => of_items(array.as_list::<i32>().values(), span(array.as_list::<i32>().offsets(), &rows)),
        LargeList(_) => of_items(array.as_list::<i64>().values(), span(array.as_list::<i64>().offsets(), &rows)),
        FixedSizeList(_, width) => {
            of_items(array.as_fixed_size_list().values(), rows.start * *width as usize..rows.end * *width as usize)
        }
        ListView(_) => least_bytes + list_view_bytes::<i32>(array, rows),
        LargeListView(_) => least_bytes + list_view_bytes::<i64>(array, rows),
        Struct(_) => array.as_struct().columns().iter().map(|column| size_bytes(column, rows.clone())).sum(),
        _ => least_bytes,
    }
}

fn list_view_bytes<T: OffsetSizeTrait>(array: &dyn Array, rows: Range<usize>) -> usize {
    let lists = array.as_list_view::<T>();
    let start_of = |row| lists.value_offset(row).as_usize();
    rows.map(|row| size_bytes(lists.values(), start_of(row)..start_of(row) + lists.value_size(row).as_usize())).sum()
}

fn standing_alone(array: ArrayRef) -> Result<ArrayRef, ArrowError> {
    match array.data_type() {
        DataType::Utf8View => Ok(without_views::<_, LargeUtf8Type>(array.as_string_view())),
        DataType::BinaryView => Ok(without_views::<_, LargeBinaryType>(array.as_binary_view())),
        _ if holds_other_rows(&array) => join(&[array]),
        _ => Ok(array),
    }
}

fn without_views<V: ByteViewType, T: ByteArrayType<Native = V::Native>>(views: &GenericByteViewArray<V>) -> ArrayRef {
    let size_bytes = views.lengths().map(|len| len as usize).sum();
    let mut plain = GenericByteBuilder::<T>::with_capacity(views.len(), size_bytes);
    views.iter().for_each(|value| plain.append_option(value));
    Arc::new(plain.finish())
}

fn holds_other_rows(array: &dyn Array) -> bool {
    use DataType::*;
    let rows = 0..array.len();
    let has_more = |items: &ArrayRef, own: Range<usize>| items.len() > own.len() || holds_other_rows(items);
    match array.data_type() {
        Utf8 | LargeUtf8 | Binary | LargeBinary => {
            array.to_data().buffers()[1].len() + VALUE_BYTES * array.len() > size_bytes(array, rows)
        }
        List(_) => has_more(array.as_list::<i32>().values(), span(array.as_list::<i32>().offsets(), &rows)),
        LargeList(_) => has_more(array.as_list::<i64>().values(), span(array.as_list::<i64>().offsets(), &rows)),
        FixedSizeList(..) => holds_other_rows(array.as_fixed_size_list().values()),
        ListView(_) | LargeListView(_) => true,
        Struct(_) => array.as_struct().columns().iter().any(|column| holds_other_rows(column)),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use arrow_array::{LargeStringArray, ListArray, StringArray, StructArray, UInt32Array};
    use arrow_cast::cast;

    use super::*;

    /// Checks that the slices are small, hold nothing else, and have the rows of `expected`.
    fn check(column: UncutColumn, expected: &dyn Array) {
        let mut batch = Some(Uncut { len: column.array.len(), columns: vec![column] });
        let (mut slices, mut start) = (Slices::new(|| Ok(batch.take())), 0);
        while let Some(slice) = slices.next_slice().unwrap() {
            let array = slice.column(0);
            assert!(array.get_buffer_memory_size() <= 3 * ITEM_BYTES, "{}", array.data_type());
            assert!(cast(array, expected.data_type()).unwrap() == expected.slice(start, array.len()));
            start += array.len();
        }
        assert_eq!(start, expected.len());
    }

    /// Short ones, then a run of long ones.
    fn texts() -> StringArray {
        (0..30_000)
            .map(|row| (row % 7 != 0).then(|| format!("{row:0$}", if row < 25_000 { 1 } else { 2000 })))
            .collect()
    }

    #[test]
    fn slices_are_small_and_hold_only_their_rows() {
        use DataType::*;
        let texts: ArrayRef = Arc::new(texts());
        let lists = (0..4000).map(|row| (row % 5 != 0).then(|| (0..row % 900).map(Some)));
        let lists: ArrayRef = Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(lists));
        let item = Arc::new(Field::new_list_field(Int64, true));
        let structs: ArrayRef = Arc::new(StructArray::try_from(vec![("values", lists.clone())]).unwrap());
        let cases = [
            (texts, vec![Utf8, LargeUtf8, Utf8View, Binary, BinaryView]),
            (lists, vec![List(item.clone()), LargeList(item.clone()), ListView(item)]),
            (structs.clone(), vec![structs.data_type().clone()]),
        ];
        for (expected, types) in cases {
            for to in types {
                check(UncutColumn { array: cast(&expected, &to).unwrap(), dictionary: None }, &expected);
            }
        }
    }

    #[test]
    fn keys_are_looked_up_in_all_pieces_of_a_dictionary() {
        let texts = texts();
        let mut dictionary = Dictionary::new(Arc::new(texts.slice(0, 0)));
        for ends in [0, 1, 1, 5, 20_000, 20_001, 30_000].windows(2) {
            dictionary.append(Arc::new(texts.slice(ends[0], ends[1] - ends[0]))).unwrap();
        }
        let keys: UInt32Array = (0..30_000).rev().map(|key| (key % 11 != 3).then_some(key)).collect();
        let expected = arrow_select::take::take(&texts, &keys, None).unwrap();
        check(UncutColumn { array: Arc::new(keys), dictionary: Some(Arc::new(dictionary)) }, &expected);
    }

    #[test]
    fn a_key_outside_its_dictionary_is_an_error() {
        let dictionary = Dictionary::new(Arc::new(LargeStringArray::from(vec!["a"])));
        for key in [-1, 1] {
            let error = dictionary.look_up(&Int64Array::from(vec![0, key])).unwrap_err();
            assert!(error.to_string().contains(&format!("the key {key},")));
        }
    }
}
