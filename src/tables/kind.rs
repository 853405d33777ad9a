//! The kinds of value that a column may hold.

use arrow_schema::{DataType, Field as ArrowField, TimeUnit};
use serde::{Deserialize, Serialize};

use crate::frame::Dtype;
use crate::text::quoted;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    /// Nothing but nulls.
    Empty,
    Scalar(Dtype),
    /// Lists or Spark ML vectors, and their length if the type states it.
    List(Dtype, Option<usize>),
    Text,
    /// Anything else, as a message would describe it.
    Other(String),
}

/// How a column is read if it holds ids. Of two, the greater holds the ids of both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum IdKind {
    Signed,
    Unsigned,
    Text,
}

impl IdKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Signed => "int64",
            Self::Unsigned => "uint64",
            Self::Text => "string",
        }
    }
}

impl Kind {
    pub(super) fn join(&self, other: &Self) -> Self {
        let joined = match (self, other) {
            (Self::Empty, kind) | (kind, Self::Empty) | (kind @ Self::Other(_), _) | (_, kind @ Self::Other(_)) => {
                Some(kind.clone())
            }
            (Self::Text, Self::Text | Self::Scalar(_)) | (Self::Scalar(_), Self::Text) => Some(Self::Text),
            (Self::Scalar(left), Self::Scalar(right)) => join_dtypes(*left, *right).map(Self::Scalar),
            (Self::List(left, width), Self::List(right, other_width)) => {
                join_dtypes(*left, *right).map(|dtype| Self::List(dtype, width.or(*other_width)))
            }
            _ => None,
        };
        joined.unwrap_or_else(|| {
            Self::Other(format!("{} in one part and {} in another", self.describe(), other.describe()))
        })
    }

    pub fn describe(&self) -> String {
        match self {
            Self::Empty => "only nulls".to_owned(),
            Self::Scalar(dtype) => format!("{dtype} values"),
            Self::List(dtype, _) => format!("lists of {dtype}"),
            Self::Text => "text".to_owned(),
            Self::Other(description) => description.clone(),
        }
    }
}

fn join_dtypes(left: Dtype, right: Dtype) -> Option<Dtype> {
    let either = |dtypes: &[Dtype]| dtypes.contains(&left) || dtypes.contains(&right);
    match () {
        () if left == right => Some(left),
        () if either(&[Dtype::Bool, Dtype::Bfloat16, Dtype::TimestampNs]) => None,
        () if either(&[Dtype::Float16, Dtype::Float32, Dtype::Float64]) => Some(Dtype::Float64),
        () if either(&[Dtype::Uint64]) => Some(Dtype::Uint64),
        () => Some(Dtype::Int64),
    }
}

pub fn duration_unit_of(data_type: &DataType) -> Option<TimeUnit> {
    use DataType::*;
    match data_type {
        Duration(unit) => Some(*unit),
        Dictionary(_, values) => duration_unit_of(values),
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) | FixedSizeList(item, _) => {
            duration_unit_of(item.data_type())
        }
        _ => None,
    }
}

pub fn kind_of(data_type: &DataType) -> Kind {
    use DataType::*;
    let list_of = |item: &ArrowField, width| match kind_of(item.data_type()) {
        Kind::Scalar(dtype) => Kind::List(dtype, width),
        // pyarrow types a column of empty lists this way.
        Kind::Empty => Kind::Empty,
        other => Kind::Other(format!("lists of {}", other.describe())),
    };
    Kind::Scalar(match data_type {
        Boolean => Dtype::Bool,
        Int8 => Dtype::Int8,
        Int16 => Dtype::Int16,
        Int32 => Dtype::Int32,
        Int64 | Duration(_) => Dtype::Int64,
        UInt8 => Dtype::Uint8,
        UInt16 => Dtype::Uint16,
        UInt32 => Dtype::Uint32,
        UInt64 => Dtype::Uint64,
        Float16 => Dtype::Float16,
        Float32 => Dtype::Float32,
        Decimal32(_, 0) | Decimal64(_, 0) | Decimal128(_, 0) | Decimal256(_, 0) => Dtype::Int64,
        Float64 | Decimal32(..) | Decimal64(..) | Decimal128(..) | Decimal256(..) => Dtype::Float64,
        Timestamp(..) | Date32 | Date64 => Dtype::TimestampNs,
        Null => return Kind::Empty,
        // Hive and Impala write strings as plain bytes.
        Utf8 | LargeUtf8 | Utf8View | Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => return Kind::Text,
        // A time of day can be an id, and nothing else.
        Time32(_) | Time64(_) => return Kind::Text,
        Dictionary(_, values) => return kind_of(values),
        RunEndEncoded(_, values) => return kind_of(values.data_type()),
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) => return list_of(item, None),
        FixedSizeList(item, width) => return list_of(item, usize::try_from(*width).ok()),
        Struct(fields) if fields.iter().map(|field| field.name()).eq(["type", "size", "indices", "values"]) => {
            return Kind::List(Dtype::Float64, None);
        }
        other => return Kind::Other(format!("values of the type {}", quoted(&other.to_string()))),
    })
}
