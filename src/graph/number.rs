//! One value of a column, whatever its type.

use bytemuck::pod_read_unaligned as read;

use crate::frame::Dtype;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Int(i64),
    Float(f64),
}

impl Number {
    /// `bytes` is one value of `dtype`.
    #[inline]
    pub fn read(dtype: Dtype, bytes: &[u8]) -> Self {
        match dtype {
            Dtype::Bool | Dtype::Uint8 => Self::Int(bytes[0].into()),
            Dtype::Int8 => Self::Int(read::<i8>(bytes).into()),
            Dtype::Int16 => Self::Int(read::<i16>(bytes).into()),
            Dtype::Uint16 => Self::Int(read::<u16>(bytes).into()),
            Dtype::Int32 => Self::Int(read::<i32>(bytes).into()),
            Dtype::Uint32 => Self::Int(read::<u32>(bytes).into()),
            Dtype::Int64 | Dtype::TimestampNs => Self::Int(read(bytes)),
            Dtype::Uint64 => {
                i64::try_from(read::<u64>(bytes)).map_or(Self::Float(read::<u64>(bytes) as f64), Self::Int)
            }
            Dtype::Float16 => Self::Float(half::f16::from_bits(read(bytes)).into()),
            Dtype::Bfloat16 => Self::Float(half::bf16::from_bits(read(bytes)).into()),
            Dtype::Float32 => Self::Float(read::<f32>(bytes).into()),
            Dtype::Float64 => Self::Float(read(bytes)),
        }
    }

    #[inline]
    pub fn as_f64(self) -> f64 {
        match self {
            Self::Int(value) => value as f64,
            Self::Float(value) => value,
        }
    }
}
