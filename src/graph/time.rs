//! Times of any type as 64-bit keys that sort as the times do.

use std::fmt;
use std::ops::Range;

use arrow_schema::TimeUnit;
use serde::{Deserialize, Serialize};

use super::number::Number;
use crate::config::{Time, TimeRange};
use crate::frame::Dtype;

/// What a column of durations counts. The finer of two is the greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum DurationUnit {
    Seconds,
    Milliseconds,
    Microseconds,
    Nanoseconds,
}

impl DurationUnit {
    pub fn per_second(self) -> i64 {
        1000i64.pow(self as u32)
    }
}

impl From<TimeUnit> for DurationUnit {
    fn from(unit: TimeUnit) -> Self {
        match unit {
            TimeUnit::Second => Self::Seconds,
            TimeUnit::Millisecond => Self::Milliseconds,
            TimeUnit::Microsecond => Self::Microseconds,
            TimeUnit::Nanosecond => Self::Nanoseconds,
        }
    }
}

impl fmt::Display for DurationUnit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// The keys from `first` through `last`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeSpan {
    first: i64,
    pub last: i64,
}

impl TimeSpan {
    pub const ALL: Self = Self::through(i64::MAX);

    pub const fn through(last: i64) -> Self {
        Self { first: i64::MIN, last }
    }

    pub fn before(time: i64) -> Self {
        time.checked_sub(1).map_or(Self { first: i64::MAX, last: i64::MIN }, Self::through)
    }

    /// Less what is before `first`.
    pub fn from(self, first: i64) -> Self {
        Self { first: self.first.max(first), ..self }
    }

    pub fn within(self, other: Self) -> Self {
        Self { first: self.first.max(other.first), last: self.last.min(other.last) }
    }

    pub fn contains(self, time: i64) -> bool {
        (self.first..=self.last).contains(&time)
    }

    /// Where it lies in a list that is sorted by time.
    #[inline(always)]
    pub fn find_in<T>(self, list: &[T], time_of: impl Fn(&T) -> i64) -> Range<usize> {
        let is_early = |item: &T| time_of(item) <= self.last;
        // The rows of one order or post share its time, and so are all seen.
        let end = if list.last().is_none_or(is_early) { list.len() } else { list.partition_point(is_early) };
        if self.first == i64::MIN {
            0..end
        } else {
            list[..end].partition_point(|item| time_of(item) < self.first)..end
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TimeKind {
    Int,
    Float,
    /// Nanoseconds since the Unix epoch.
    Timestamp,
    Duration(DurationUnit),
}

impl TimeKind {
    pub fn of(dtype: Dtype, duration_unit: Option<DurationUnit>) -> Self {
        match (dtype, duration_unit) {
            (_, Some(unit)) => Self::Duration(unit),
            (Dtype::TimestampNs, _) => Self::Timestamp,
            (Dtype::Float16 | Dtype::Bfloat16 | Dtype::Float32 | Dtype::Float64, _) => Self::Float,
            _ => Self::Int,
        }
    }

    /// The kind that holds times of all these kinds, if there is one.
    pub fn common(kinds: impl IntoIterator<Item = Self>) -> Option<Self> {
        let mut kinds = kinds.into_iter();
        let first = kinds.next()?;
        kinds.try_fold(first, |common, kind| match (common, kind) {
            _ if common == kind => Some(kind),
            (Self::Int | Self::Float, Self::Int | Self::Float) => Some(Self::Float),
            (Self::Duration(unit), Self::Duration(other)) => Some(Self::Duration(unit.max(other))),
            _ => None,
        })
    }

    /// The type of the values that [`Self::value_bits`] gives.
    pub fn dtype(self) -> Dtype {
        match self {
            Self::Int | Self::Duration(_) => Dtype::Int64,
            Self::Float => Dtype::Float64,
            Self::Timestamp => Dtype::TimestampNs,
        }
    }

    /// The 8 bytes of the user's value for a key.
    pub fn value_bits(self, key: i64) -> u64 {
        (if self == Self::Float { flip_negative(key) } else { key }) as u64
    }

    /// `unit` is that of the column which the time is from.
    #[inline]
    pub fn key(self, time: Number, unit: Option<DurationUnit>) -> i64 {
        let ticks = match (self, unit) {
            (Self::Duration(finest), Some(unit)) if unit != finest => finest.per_second() / unit.per_second(),
            _ => 1,
        };
        match (self, time) {
            // Adding zero makes -0.0 and 0.0 one time.
            (Self::Float, _) => flip_negative((time.as_f64() + 0.0).to_bits() as i64),
            (_, Number::Int(value)) => value.saturating_mul(ticks),
            // An integer is at or after a fraction exactly when it is at or after the next whole number.
            (_, Number::Float(value)) => (value.ceil() as i64).saturating_mul(ticks),
        }
    }

    /// The earliest key that is no more than `length` before `key`.
    #[inline]
    pub fn earlier_by(self, key: i64, length: Number) -> i64 {
        match (self, length) {
            (Self::Float, _) => self.key(Number::Float(f64::from_bits(self.value_bits(key)) - length.as_f64()), None),
            (_, Number::Int(length)) => key.saturating_sub(length),
            (_, Number::Float(length)) => key.saturating_sub(length as i64),
        }
    }

    /// In words, what a range of such times is written in.
    pub fn written_as(self) -> &'static str {
        if self == Self::Timestamp { "timestamps" } else { "plain numbers" }
    }

    /// The keys of a range's ends. None if only the range or the kind is of timestamps, as no unit relates them.
    pub fn range_keys(self, range: &TimeRange, unit: Option<DurationUnit>) -> Option<[Option<i64>; 2]> {
        let [from, to] = range.map(|bound| bound.map_or(Some(None), |bound| self.bound_key(&bound, unit).map(Some)));
        Some([from?, to?])
    }

    fn bound_key(self, bound: &Time, unit: Option<DurationUnit>) -> Option<i64> {
        match (self == Self::Timestamp, bound) {
            (true, Time::Timestamp { unix_ns }) => Some(*unix_ns),
            (false, Time::Int(value)) => Some(self.key(Number::Int(*value), unit)),
            (false, Time::Float(value)) => Some(self.key(Number::Float(*value), unit)),
            _ => None,
        }
    }

    /// A key as a `time_range` on a column with `unit` would have it, rounded up.
    pub fn show(self, key: i64, unit: Option<DurationUnit>) -> String {
        match self {
            Self::Float => f64::from_bits(self.value_bits(key)).to_string(),
            Self::Timestamp => arrow_array::temporal_conversions::timestamp_ns_to_datetime(key)
                .map_or_else(|| key.to_string(), |time| format!("{time:?}Z")),
            Self::Int | Self::Duration(_) => {
                let ticks = self.key(Number::Int(1), unit);
                (key.div_euclid(ticks) + i64::from(key.rem_euclid(ticks) > 0)).to_string()
            }
        }
    }
}

impl fmt::Display for TimeKind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Duration(unit) => write!(out, "durations in {unit}"),
            _ => self.dtype().fmt(out),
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
        let key = |time| TimeKind::Float.key(time, None);
        let keys = times.map(|time| key(Number::Float(time)));
        assert!(keys.is_sorted_by(|earlier, later| earlier < later));
        assert_eq!(keys.map(|key| f64::from_bits(TimeKind::Float.value_bits(key))), times);
        assert_eq!(key(Number::Float(-0.0)), key(Number::Int(0)));
    }

    #[test]
    fn only_times_that_some_unit_relates_can_be_mixed() {
        use TimeKind::*;
        let [seconds, microseconds] = [DurationUnit::Seconds, DurationUnit::Microseconds].map(Duration);
        assert_eq!(TimeKind::common([Int, Float]), Some(Float));
        assert_eq!(TimeKind::common([microseconds, seconds]), Some(microseconds));
        assert_eq!([Timestamp, seconds].map(|kind| TimeKind::common([Int, kind])), [None; 2]);
    }
}
