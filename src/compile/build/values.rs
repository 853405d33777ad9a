//! Arrow arrays to the bytes of a column.

use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int32Type};
use arrow_array::{Array, ArrayRef, Float32Array, LargeListArray, StructArray};
use arrow_buffer::Buffer;
use arrow_schema::{DataType, TimeUnit};

use super::ids::shown;
use super::kernels::cast;
use crate::frame::Dtype;

/// How a column is made from a table's.
#[derive(Clone, Debug)]
pub enum Form {
    Scalar(Dtype),
    /// From lists or Spark ML vectors, all of this length.
    List(Dtype, usize),
    /// Columns of these types, side by side as float32.
    Joined(Vec<Dtype>),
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
        }
    }

    pub fn width(&self) -> Option<usize> {
        match self {
            Self::Scalar(_) => None,
            Self::List(_, width) => Some(*width),
            Self::Joined(dtypes) => Some(dtypes.len()),
        }
    }

    pub fn row_bytes(&self) -> usize {
        self.dtype().size_bytes() * self.width().unwrap_or(1)
    }

    /// The arrays are not empty.
    pub fn convert(&self, arrays: &[ArrayRef]) -> Result<Buffer, ValueFault> {
        match self {
            Self::Scalar(dtype) => Ok(bytes(&scalars(&arrays[0], *dtype)?, *dtype)),
            Self::List(dtype, width) => match arrays[0].as_struct_opt() {
                Some(structs) => vectors(structs, *width),
                None => lists(&arrays[0], *dtype, *width),
            },
            Self::Joined(dtypes) => joined(arrays, dtypes),
        }
    }
}

const NULL: &str = "is null; give every row a value, such as 0 for a feature or -1 for a label";

fn scalars(array: &ArrayRef, dtype: Dtype) -> Result<ArrayRef, ValueFault> {
    let to = match dtype {
        Dtype::Bool => DataType::Boolean,
        Dtype::TimestampNs => DataType::Timestamp(TimeUnit::Nanosecond, None),
        _ => dtype.storage(),
    };
    let failed = |error| ValueFault::new(0, format!("cannot be read as {dtype}: {error}"));
    // What cannot be cast becomes null.
    let values = cast(array, &to).map_err(failed)?;
    if let Some(row) = first_null(&values) {
        let problem =
            shown(array, row).map_or(NULL.to_owned(), |value| format!("is {value}, which is no {dtype} value"));
        return Err(ValueFault::new(row, problem));
    }
    cast(&values, &dtype.storage()).map_err(failed)
}

fn bytes(values: &ArrayRef, dtype: Dtype) -> Buffer {
    let (data, size) = (values.to_data(), dtype.size_bytes());
    data.buffers()[0].slice_with_length(data.offset() * size, data.len() * size)
}

fn first_null(array: &dyn Array) -> Option<usize> {
    array.logical_nulls().filter(|nulls| nulls.null_count() > 0)?.iter().position(|is_valid| !is_valid)
}

/// Any kind of list as one kind, with its values left as they are.
fn as_lists(array: &ArrayRef) -> Option<LargeListArray> {
    use DataType::*;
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

fn check_shape(array: &dyn Array, width: usize, width_of: impl Fn(usize) -> usize) -> Result<(), ValueFault> {
    match (0..array.len()).find(|&row| array.is_null(row) || width_of(row) != width) {
        None => Ok(()),
        Some(row) if array.is_null(row) => Err(ValueFault::new(row, NULL)),
        Some(row) => {
            let found = width_of(row);
            Err(ValueFault::new(
                row,
                format!("has {found} values, but another row has {width}; give all the same length"),
            ))
        }
    }
}

fn lists(array: &ArrayRef, dtype: Dtype, width: usize) -> Result<Buffer, ValueFault> {
    let lists = as_lists(array).ok_or_else(|| ValueFault::new(0, NULL))?;
    check_shape(&lists, width, |row| lists.value_length(row) as usize)?;
    let values = lists.values().slice(lists.value_offsets()[0] as usize, lists.len() * width);
    let in_list = |fault: ValueFault| {
        ValueFault::new(fault.row / width, format!("at position {} {}", fault.row % width, fault.problem))
    };
    Ok(bytes(&scalars(&values, dtype).map_err(in_list)?, dtype))
}

fn joined(arrays: &[ArrayRef], dtypes: &[Dtype]) -> Result<Buffer, ValueFault> {
    let mut rows = vec![0f32; arrays[0].len() * arrays.len()];
    let mut faults = Vec::new();
    for (column, (array, &dtype)) in arrays.iter().zip(dtypes).enumerate() {
        // Text such as `true` becomes a number only by way of its own type.
        match scalars(array, dtype).and_then(|values| singles(&values)) {
            Ok(values) => {
                let places = rows[column..].iter_mut().step_by(arrays.len());
                places.zip(values.values()).for_each(|(place, value)| *place = *value);
            }
            Err(fault) => faults.push(ValueFault { column, ..fault }),
        }
    }
    faults.into_iter().min_by_key(|fault| fault.row).map_or(Ok(rows.into()), Err)
}

/// Arrow's cast would turn a float64 that is too large into infinity.
fn singles(array: &ArrayRef) -> Result<Float32Array, ValueFault> {
    let singles: Float32Array = scalars(array, Dtype::Float32)?.as_primitive().clone();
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

fn vectors(structs: &StructArray, width: usize) -> Result<Buffer, ValueFault> {
    let malformed = |row| ValueFault::new(row, "is not a well-formed Spark ML vector");
    let vectors = Vectors::new(structs).ok_or_else(|| malformed(0))?;
    check_shape(structs, width, |row| vectors.width(row))?;
    let mut rows = vec![0f64; structs.len() * width];
    for (row, dense) in rows.chunks_mut(width).enumerate() {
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
