//! Arrow arrays to the bytes of a column.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::builder::{LargeListBuilder, StringBuilder};
use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int32Type};
use arrow_array::{Array, ArrayRef, Float32Array, Float64Array, LargeListArray, StructArray};
use arrow_buffer::Buffer;
use arrow_schema::{DataType, TimeUnit};

use super::id_batch::shown;
use super::kernels::cast;
use crate::frame::Dtype;
use crate::tables::{is_null_word, list_items};

/// How a column is made from a table's.
#[derive(Clone, Debug)]
pub enum Form {
    Scalar(Dtype),
    /// From lists or Spark ML vectors, all of this length.
    List(Dtype, usize),
    /// Columns of these types, side by side as float32.
    Joined(Vec<Dtype>),
    /// Indexes into its different values.
    Text,
}

/// The first row that cannot be kept.
#[derive(Debug)]
pub struct ValueFault {
    pub row: usize,
    /// Which of several joined columns it is in.
    pub column: usize,
    /// What follows the column's name in a message.
    pub problem: String,
}

impl ValueFault {
    pub fn new(row: usize, problem: impl Into<String>) -> Self {
        Self { row, column: 0, problem: problem.into() }
    }
}

impl Form {
    pub fn dtype(&self) -> Dtype {
        match self {
            Self::Scalar(dtype) | Self::List(dtype, _) => *dtype,
            Self::Joined(_) => Dtype::Float32,
            Self::Text => Dtype::Int32,
        }
    }

    pub fn width(&self) -> Option<usize> {
        match self {
            Self::Scalar(_) | Self::Text => None,
            Self::List(_, width) => Some(*width),
            Self::Joined(dtypes) => Some(dtypes.len()),
        }
    }

    pub fn row_bytes(&self) -> usize {
        self.dtype().size_bytes() * self.width().unwrap_or(1)
    }

    /// The same, in a type that has a -1 or a NaN.
    pub fn signed(self) -> Self {
        let signed = |dtype: Dtype| if dtype.is_float() || dtype.is_signed_integer() { dtype } else { Dtype::Int64 };
        match self {
            Self::Scalar(dtype) if dtype != Dtype::TimestampNs => Self::Scalar(signed(dtype)),
            Self::List(dtype, width) => Self::List(signed(dtype), width),
            form => form,
        }
    }

    /// A row of NaN, or in integers of -1.
    pub fn filler(&self) -> Vec<u8> {
        filler(self.dtype()).repeat(self.width().unwrap_or(1))
    }

    /// The arrays are not empty, and not text that is kept as such.
    pub fn convert(&self, arrays: &[ArrayRef], fills_nulls: bool) -> Result<Buffer, ValueFault> {
        match self {
            Self::Scalar(dtype) => Ok(bytes(&scalars(&arrays[0], *dtype, fills_nulls)?, *dtype)),
            Self::List(dtype, width) => match arrays[0].as_struct_opt() {
                Some(structs) => {
                    let values: ArrayRef = Arc::new(vectors(structs, *width, fills_nulls)?);
                    items(&values, *dtype, *width, fills_nulls)
                }
                None => lists(&arrays[0], *dtype, *width, fills_nulls),
            },
            Self::Joined(dtypes) => joined(arrays, dtypes, fills_nulls),
            Self::Text => Ok(Buffer::default()),
        }
    }
}

pub const NULL_REMEDY: &str = "give every row a value, or set `nulls: fill` in graph.yaml, which gives NaN in floats \
                               and joined features, and -1 in a label of integers";

fn null_fault(row: usize) -> ValueFault {
    ValueFault::new(row, format!("is null; {NULL_REMEDY}"))
}

fn filler(dtype: Dtype) -> Vec<u8> {
    match dtype {
        Dtype::Float16 => half::f16::NAN.to_le_bytes().into(),
        Dtype::Bfloat16 => half::bf16::NAN.to_le_bytes().into(),
        Dtype::Float32 => f32::NAN.to_le_bytes().into(),
        Dtype::Float64 => f64::NAN.to_le_bytes().into(),
        _ => vec![0xff; dtype.size_bytes()],
    }
}

/// It has nulls only if they are allowed.
fn scalars(array: &ArrayRef, dtype: Dtype, allows_nulls: bool) -> Result<ArrayRef, ValueFault> {
    let to = match dtype {
        Dtype::Bool => DataType::Boolean,
        Dtype::TimestampNs => DataType::Timestamp(TimeUnit::Nanosecond, None),
        _ => dtype.storage(),
    };
    let failed = |error| ValueFault::new(0, format!("cannot be read as {dtype}: {error}"));
    // What cannot be cast becomes null.
    let values = cast(array, &to).map_err(failed)?;
    let stored_nulls = array.logical_nulls();
    for row in null_rows(&values) {
        let is_null = stored_nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
        let is_null_word = || array.as_string_opt::<i64>().is_some_and(|texts| is_null_word(texts.value(row)));
        let value = || shown(array, row).unwrap_or_default();
        match () {
            () if allows_nulls && (is_null || is_null_word()) => {}
            () if is_null => return Err(null_fault(row)),
            () if is_null_word() => return Err(ValueFault::new(row, format!("is {}, a null; {NULL_REMEDY}", value()))),
            () => return Err(ValueFault::new(row, format!("is {}, which is no {dtype} value", value()))),
        }
    }
    cast(&values, &dtype.storage()).map_err(failed)
}

/// With nulls filled.
fn bytes(values: &ArrayRef, dtype: Dtype) -> Buffer {
    let (data, size) = (values.to_data(), dtype.size_bytes());
    let bytes = data.buffers()[0].slice_with_length(data.offset() * size, data.len() * size);
    if values.logical_null_count() == 0 {
        return bytes;
    }
    let (mut filled, filler) = (bytes.to_vec(), filler(dtype));
    null_rows(values).for_each(|row| filled[row * size..][..size].copy_from_slice(&filler));
    filled.into()
}

fn null_rows(array: &dyn Array) -> impl Iterator<Item = usize> {
    let nulls = array.logical_nulls().filter(|nulls| nulls.null_count() > 0);
    nulls.into_iter().flat_map(|nulls| (0..nulls.len()).filter(move |&row| nulls.is_null(row)))
}

/// Any kind of list as one kind, with its values left as they are.
pub fn as_lists(array: &ArrayRef) -> Option<LargeListArray> {
    use DataType::*;
    if let Some(texts) = array.as_string_opt::<i64>() {
        let mut lists = LargeListBuilder::new(StringBuilder::new());
        for cell in texts {
            lists.append_option(
                cell.filter(|cell| !is_null_word(cell) && !cell.eq_ignore_ascii_case("nan"))
                    .map(|cell| list_items(cell).map(Some)),
            );
        }
        return Some(lists.finish());
    }
    if array.data_type() == &Null {
        return Some(LargeListArray::new_null(Arc::new(arrow_schema::Field::new_list_field(Null, true)), array.len()));
    }
    let (List(item) | LargeList(item) | ListView(item) | LargeListView(item) | FixedSizeList(item, _)) =
        array.data_type()
    else {
        return None;
    };
    Some(cast(array, &LargeList(item.clone())).ok()?.as_list().clone())
}

/// The length of the first list or vector that has any values.
pub fn first_width(array: &ArrayRef) -> Option<usize> {
    let mut rows = (0..array.len()).filter(|&row| array.is_valid(row));
    match array.as_struct_opt() {
        Some(structs) => {
            Vectors::new(structs).and_then(|vectors| rows.map(|row| vectors.width(row)).find(|&width| width > 0))
        }
        None => as_lists(array)
            .and_then(|lists| rows.find(|&row| lists.value_length(row) > 0).map(|row| lists.value(row).len())),
    }
}

fn check_shape(
    array: &dyn Array,
    width: usize,
    allows_nulls: bool,
    width_of: impl Fn(usize) -> usize,
) -> Result<(), ValueFault> {
    match (0..array.len()).find(|&row| if array.is_null(row) { !allows_nulls } else { width_of(row) != width }) {
        None => Ok(()),
        Some(row) if array.is_null(row) => Err(null_fault(row)),
        Some(row) => {
            let found = width_of(row);
            Err(ValueFault::new(
                row,
                format!("has {found} values, but another row has {width}; give all the same length"),
            ))
        }
    }
}

fn lists(array: &ArrayRef, dtype: Dtype, width: usize, fills_nulls: bool) -> Result<Buffer, ValueFault> {
    let lists = as_lists(array).ok_or_else(|| null_fault(0))?;
    check_shape(&lists, width, fills_nulls, |row| lists.value_length(row) as usize)?;
    let of_rows = |rows: Range<usize>| {
        let values = lists.values().slice(lists.value_offsets()[rows.start] as usize, rows.len() * width);
        items(&values, dtype, width, fills_nulls).map_err(|fault| ValueFault { row: rows.start + fault.row, ..fault })
    };
    let Some(nulls) = lists.nulls().filter(|nulls| nulls.null_count() > 0) else { return of_rows(0..lists.len()) };
    let mut filled = filler(dtype).repeat(lists.len() * width);
    for (start, end) in nulls.valid_slices() {
        let values = of_rows(start..end)?;
        filled[start * width * dtype.size_bytes()..][..values.len()].copy_from_slice(&values);
    }
    Ok(filled.into())
}

/// The values of whole lists, one after the other.
fn items(values: &ArrayRef, dtype: Dtype, width: usize, fills_nulls: bool) -> Result<Buffer, ValueFault> {
    let values = match (dtype, values.data_type()) {
        (Dtype::Float32, DataType::Utf8 | DataType::Float64) => scalars(values, Dtype::Float64, fills_nulls)
            .and_then(|doubles| Ok(Arc::new(singles(&doubles)?) as ArrayRef)),
        _ => scalars(values, dtype, fills_nulls),
    };
    let in_list = |fault: ValueFault| {
        ValueFault::new(fault.row / width, format!("at position {} {}", fault.row % width, fault.problem))
    };
    Ok(bytes(&values.map_err(in_list)?, dtype))
}

fn joined(arrays: &[ArrayRef], dtypes: &[Dtype], fills_nulls: bool) -> Result<Buffer, ValueFault> {
    let mut rows = vec![0f32; arrays[0].len() * arrays.len()];
    let mut faults = Vec::new();
    for (column, (array, &dtype)) in arrays.iter().zip(dtypes).enumerate() {
        // Text such as `true` becomes a number only by way of its own type.
        match scalars(array, dtype, fills_nulls).and_then(|values| singles(&values)) {
            Ok(values) => {
                let places = rows[column..].iter_mut().step_by(arrays.len());
                places.zip(values.values()).for_each(|(place, value)| *place = *value);
                null_rows(&values).for_each(|row| rows[row * arrays.len() + column] = f32::NAN);
            }
            Err(fault) => faults.push(ValueFault { column, ..fault }),
        }
    }
    faults.into_iter().min_by_key(|fault| fault.row).map_or(Ok(rows.into()), Err)
}

/// Arrow's cast would turn a float64 that is too large into infinity.
fn singles(array: &ArrayRef) -> Result<Float32Array, ValueFault> {
    let singles: Float32Array = scalars(array, Dtype::Float32, true)?.as_primitive().clone();
    let Some(doubles) = array.as_primitive_opt::<Float64Type>() else { return Ok(singles) };
    let mut pairs = doubles.values().iter().zip(singles.values());
    let Some(row) = pairs.position(|(double, single)| double.is_finite() && single.is_infinite()) else {
        return Ok(singles);
    };
    Err(ValueFault::new(
        row,
        format!("is `{:e}`, which is too large for float32; scale the column", doubles.value(row)),
    ))
}

/// Spark ML's `VectorUDT`: `values`, and if it is sparse also `size` and `indices`.
struct Vectors {
    sizes: arrow_array::Int32Array,
    indices: LargeListArray,
    values: LargeListArray,
}

impl Vectors {
    fn new(structs: &StructArray) -> Option<Self> {
        let list_of = |column: usize, item| {
            let lists = cast(structs.columns().get(column)?, &DataType::new_large_list(item, true)).ok()?;
            Some(lists.as_list().clone())
        };
        let sizes = cast(structs.columns().get(1)?, &DataType::Int32).ok()?.as_primitive().clone();
        Some(Self { sizes, indices: list_of(2, DataType::Int32)?, values: list_of(3, DataType::Float64)? })
    }

    fn width(&self, row: usize) -> usize {
        if self.sizes.is_valid(row) {
            self.sizes.value(row).max(0) as usize
        } else {
            self.values.value_length(row) as usize
        }
    }
}

fn vectors(structs: &StructArray, width: usize, fills_nulls: bool) -> Result<Float64Array, ValueFault> {
    let malformed = |row| ValueFault::new(row, "is not a well-formed Spark ML vector");
    let vectors = Vectors::new(structs).ok_or_else(|| malformed(0))?;
    check_shape(structs, width, fills_nulls, |row| vectors.width(row))?;
    let mut rows = vec![0f64; structs.len() * width];
    for (row, dense) in rows.chunks_mut(width).enumerate() {
        if structs.is_null(row) {
            dense.fill(f64::NAN);
            continue;
        }
        let (indices, values) = (vectors.indices.value(row), vectors.values.value(row));
        let is_sparse = vectors.sizes.is_valid(row);
        if values.null_count() + indices.null_count() > 0 || is_sparse && indices.len() != values.len() {
            return Err(malformed(row));
        }
        let indices = indices.as_primitive::<Int32Type>().values();
        for (position, value) in values.as_primitive::<Float64Type>().values().iter().enumerate() {
            let index = if is_sparse { indices[position] as usize } else { position };
            *dense.get_mut(index).ok_or_else(|| malformed(row))? = *value;
        }
    }
    Ok(rows.into())
}
