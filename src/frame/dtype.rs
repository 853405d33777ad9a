//! The types of an array's values, and how Arrow spells them.

use std::fmt;

use arrow_schema::DataType;
use serde::{Deserialize, Serialize};

/// The field metadata key that names a type which Arrow lacks, or stores in a way that cannot be viewed in place.
pub(super) const DTYPE_KEY: &str = "graphfeed.dtype";

/// The type of an array's values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Dtype {
    /// One byte, 0 or 1.
    Bool,
    Int8,
    Int16,
    Int32,
    Int64,
    Uint8,
    Uint16,
    Uint32,
    Uint64,
    Float16,
    Bfloat16,
    Float32,
    Float64,
    /// Nanoseconds since the Unix epoch, as an int64.
    #[serde(rename = "datetime64[ns]")]
    TimestampNs,
}

impl Dtype {
    pub(super) const ALL: [Self; 14] = {
        use Dtype::*;
        [
            Bool,
            Int8,
            Int16,
            Int32,
            Int64,
            Uint8,
            Uint16,
            Uint32,
            Uint64,
            Float16,
            Bfloat16,
            Float32,
            Float64,
            TimestampNs,
        ]
    };

    /// The size of one value.
    pub const fn size_bytes(self) -> usize {
        match self {
            Self::Bool | Self::Int8 | Self::Uint8 => 1,
            Self::Int16 | Self::Uint16 | Self::Float16 | Self::Bfloat16 => 2,
            Self::Int32 | Self::Uint32 | Self::Float32 => 4,
            Self::Int64 | Self::Uint64 | Self::Float64 | Self::TimestampNs => 8,
        }
    }

    /// numpy's name for the type, or `bfloat16`.
    pub(crate) const fn is_float(self) -> bool {
        matches!(self, Self::Float16 | Self::Bfloat16 | Self::Float32 | Self::Float64)
    }

    pub(crate) const fn is_signed_integer(self) -> bool {
        matches!(self, Self::Int8 | Self::Int16 | Self::Int32 | Self::Int64)
    }

    pub const fn name(self) -> &'static str {
        match self {
            Self::Bool => "bool",
            Self::Int8 => "int8",
            Self::Int16 => "int16",
            Self::Int32 => "int32",
            Self::Int64 => "int64",
            Self::Uint8 => "uint8",
            Self::Uint16 => "uint16",
            Self::Uint32 => "uint32",
            Self::Uint64 => "uint64",
            Self::Float16 => "float16",
            Self::Bfloat16 => "bfloat16",
            Self::Float32 => "float32",
            Self::Float64 => "float64",
            Self::TimestampNs => "datetime64[ns]",
        }
    }

    /// The Arrow type that holds the values in a frame.
    pub(crate) fn storage(self) -> DataType {
        match self {
            Self::Int8 => DataType::Int8,
            Self::Int16 => DataType::Int16,
            Self::Int32 => DataType::Int32,
            Self::Int64 | Self::TimestampNs => DataType::Int64,
            Self::Uint8 | Self::Bool => DataType::UInt8,
            Self::Uint16 | Self::Bfloat16 => DataType::UInt16,
            Self::Uint32 => DataType::UInt32,
            Self::Uint64 => DataType::UInt64,
            Self::Float16 => DataType::Float16,
            Self::Float32 => DataType::Float32,
            Self::Float64 => DataType::Float64,
        }
    }

    /// The value of [`DTYPE_KEY`], for the types that need it.
    pub(super) fn tag(self) -> Option<&'static str> {
        matches!(self, Self::Bool | Self::Bfloat16 | Self::TimestampNs).then(|| self.name())
    }

    pub(super) fn from_arrow(storage: &DataType, tag: Option<&str>) -> Option<Self> {
        Self::ALL.into_iter().find(|dtype| dtype.tag() == tag && dtype.storage() == *storage)
    }
}

impl fmt::Display for Dtype {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

/// A Rust type that an [`Array`](super::Array)'s values can be viewed as.
pub trait Element: bytemuck::Pod {
    /// The array types that it holds. Those that Rust has no type for are viewed as their bits.
    const DTYPES: &'static [Dtype];
}

macro_rules! elements {
    ($($element:ty => $($dtype:ident)|+),+) => {
        $(impl Element for $element {
            const DTYPES: &'static [Dtype] = &[$(Dtype::$dtype),+];
        })+
    };
}

elements!(
    i8 => Int8, i16 => Int16, i32 => Int32, i64 => Int64 | TimestampNs,
    u8 => Uint8 | Bool, u16 => Uint16 | Float16 | Bfloat16, u32 => Uint32, u64 => Uint64,
    f32 => Float32, f64 => Float64
);
