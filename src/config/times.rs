//! Times, spans and lengths of time, as a stream file writes them.

use arrow_cast::parse::string_to_timestamp_nanos;
use jiff::{Span, SpanRelativeTo};
use serde::Serialize;

use super::ConfigError;
use super::yaml::Node;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize)]
pub enum Time {
    Int(i64),
    Float(f64),
    Timestamp { unix_ns: i64 },
}

/// From, and up to but not including. None leaves that end open.
pub type TimeRange = [Option<Time>; 2];

/// How far back a seed sees.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Window {
    Int(i64),
    Float(f64),
    Duration { nanoseconds: i64 },
}

pub(super) fn time_range(node: &Node) -> Result<TimeRange, ConfigError> {
    let range: [_; 2] = (node.list_of(time)?.try_into())
        .map_err(|_| node.expected("[from, up to but not including], with null for an open end"))?;
    let is_ascending = match range {
        [None, _] | [_, None] => true,
        [Some(Time::Int(from)), Some(Time::Float(to))] => (from as f64) < to,
        [Some(Time::Float(from)), Some(Time::Int(to))] => from < to as f64,
        [Some(from), Some(to)] if std::mem::discriminant(&from) == std::mem::discriminant(&to) => from < to,
        _ => return Err(node.expected("two numbers or two dates")),
    };
    if is_ascending { Ok(range) } else { Err(node.expected("a start that is before the end")) }
}

fn time(node: &Node) -> Result<Option<Time>, ConfigError> {
    let value = node.value();
    if value.is_null() {
        return Ok(None);
    }
    let unix_ns = value.as_str().and_then(|text| string_to_timestamp_nanos(text).ok());
    (value.as_i64().map(Time::Int))
        .or(value.as_f64().filter(|time| !time.is_nan()).map(Time::Float))
        .or(unix_ns.map(|unix_ns| Time::Timestamp { unix_ns }))
        .map(Some)
        .ok_or_else(|| node.expected("a number, a date such as 2024-01-31 or 2024-01-31T12:00:00Z, or null"))
}

pub(super) fn window(node: &Node) -> Result<Window, ConfigError> {
    let value = node.value();
    if value.as_str().and_then(|text| text.strip_suffix('m')).is_some_and(|count| count.trim().parse::<f64>().is_ok()) {
        return Err(node.error("`m` may be minutes or months; write minutes as in 6min, and months in days"));
    }
    let nanoseconds = |text: &str| {
        let duration = text.parse::<Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
        i64::try_from(duration.as_nanos()).ok().filter(|nanoseconds| *nanoseconds > 0)
    };
    (value.as_i64().filter(|length| *length > 0).map(Window::Int))
        .or(value.as_f64().filter(|length| *length > 0.0 && length.is_finite()).map(Window::Float))
        .or(value.as_str().and_then(nanoseconds).map(|nanoseconds| Window::Duration { nanoseconds }))
        .ok_or_else(|| {
            node.expected(
                "a number above 0, or a duration such as 90d, 2w, 12h or 30s (months and years have no one length)",
            )
        })
}
