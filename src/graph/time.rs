//! Times of any type as 64-bit keys that sort as the times do.

use super::column::Number;
use crate::config::Time;
use crate::frame::Dtype;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeKind {
    Int,
    Float,
    /// Nanoseconds since the Unix epoch.
    Timestamp,
}

impl TimeKind {
    /// The kind that holds times of all these types, if there is one.
    pub(super) fn common(dtypes: impl IntoIterator<Item = Dtype>) -> Option<Self> {
        let mut kinds = dtypes.into_iter().map(|dtype| match dtype {
            Dtype::TimestampNs => Self::Timestamp,
            Dtype::Float16 | Dtype::Bfloat16 | Dtype::Float32 | Dtype::Float64 => Self::Float,
            _ => Self::Int,
        });
        let first = kinds.next()?;
        kinds.try_fold(first, |common, kind| match (common, kind) {
            _ if common == kind => Some(kind),
            (Self::Timestamp, _) | (_, Self::Timestamp) => None,
            _ => Some(Self::Float),
        })
    }

    /// The type of the values that [`Self::value_bits`] gives.
    pub fn dtype(self) -> Dtype {
        match self {
            Self::Int => Dtype::Int64,
            Self::Float => Dtype::Float64,
            Self::Timestamp => Dtype::TimestampNs,
        }
    }

    /// The 8 bytes of the user's value for a key.
    pub fn value_bits(self, key: i64) -> u64 {
        (if self == Self::Float { flip_negative(key) } else { key }) as u64
    }

    pub(super) fn key(self, time: Number) -> i64 {
        match (self, time) {
            // Adding zero makes -0.0 and 0.0 one time.
            (Self::Float, _) => flip_negative((time.as_f64() + 0.0).to_bits() as i64),
            (_, Number::Int(value)) => value,
            // An integer is at or after a fraction exactly when it is at or after the next whole number.
            (_, Number::Float(value)) => value.ceil() as i64,
        }
    }

    /// The key for an end of a `time_range`. None if only one of the two is a timestamp, as no unit relates them.
    pub(super) fn bound_key(self, bound: &Time) -> Option<i64> {
        match (self == Self::Timestamp, bound) {
            (true, Time::Timestamp { unix_ns }) => Some(*unix_ns),
            (false, Time::Int(value)) => Some(self.key(Number::Int(*value))),
            (false, Time::Float(value)) => Some(self.key(Number::Float(*value))),
            _ => None,
        }
    }
}

/// Turns a float's bits into an integer with the float's order, and back.
fn flip_negative(bits: i64) -> i64 {
    if bits < 0 { bits ^ i64::MAX } else { bits }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn float_keys_keep_order_and_value() {
        let times = [f64::NEG_INFINITY, -1e300, -1.5, -1e-300, 0.0, 1e-300, 2.5, f64::INFINITY];
        let keys = times.map(|time| TimeKind::Float.key(Number::Float(time)));
        assert!(keys.is_sorted_by(|earlier, later| earlier < later));
        assert_eq!(keys.map(|key| f64::from_bits(TimeKind::Float.value_bits(key))), times);
        assert_eq!(TimeKind::Float.key(Number::Float(-0.0)), TimeKind::Float.key(Number::Int(0)));
    }

    #[test]
    fn integers_mix_with_floats_but_not_with_timestamps() {
        assert_eq!(TimeKind::common([Dtype::Int32, Dtype::Float32]), Some(TimeKind::Float));
        assert_eq!(TimeKind::common([Dtype::Int64, Dtype::TimestampNs]), None);
    }
}
