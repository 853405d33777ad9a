//! Which times a subgraph sees.

use crate::config::{BatchConfig, Window};
use crate::graph::{DurationUnit, Graph, Number, TimeKind, TimeSpan};

/// A stream's `temporal` and `message_time_range`, in the keys of one graph's times.
#[derive(Clone, Copy, Default)]
pub struct Visibility {
    is_inclusive: bool,
    window: Option<(TimeKind, Number)>,
    /// The `message_time_range`.
    pub messages: Option<TimeSpan>,
}

impl Visibility {
    /// `unit` is that of the seeds' times, if they are durations.
    pub fn new(config: &BatchConfig, graph: &Graph, unit: Option<DurationUnit>) -> Result<Self, String> {
        let Some(kind) = graph.time_kind else { return Ok(Self::default()) };
        let messages = config.message_time_range.map(|range| {
            let [from, to] = kind.range_keys(&range, unit).ok_or_else(|| {
                format!("its graph's times are {}, so `message_time_range` must be too", kind.written_as())
            })?;
            Ok::<_, String>(to.map_or(TimeSpan::ALL, TimeSpan::before).from(from.unwrap_or(i64::MIN)))
        });
        let window = config.temporal_window.map(|window| length_in(kind, unit, window).map(|length| (kind, length)));
        Ok(Self {
            is_inclusive: config.temporal_inclusive,
            window: window.transpose()?,
            messages: messages.transpose()?,
        })
    }

    /// None if it sees every edge.
    #[inline]
    pub fn at(&self, seed_time: Option<i64>) -> Option<TimeSpan> {
        let Some(time) = seed_time else { return self.messages };
        let past = if self.is_inclusive { TimeSpan::through(time) } else { TimeSpan::before(time) };
        let recent = past.from(self.window.map_or(i64::MIN, |(kind, length)| kind.earlier_by(time, length)));
        Some(self.messages.map_or(recent, |messages| recent.within(messages)))
    }
}

/// A number of the kind's own steps.
fn length_in(kind: TimeKind, unit: Option<DurationUnit>, window: Window) -> Result<Number, String> {
    let steps_per_unit = if kind == TimeKind::Float { 1 } else { kind.key(Number::Int(1), unit) };
    match (kind, window) {
        (TimeKind::Timestamp, Window::Duration { nanoseconds }) => Ok(Number::Int(nanoseconds)),
        (TimeKind::Duration(step), Window::Duration { nanoseconds }) => {
            Ok(Number::Int(nanoseconds / (DurationUnit::Nanoseconds.per_second() / step.per_second())))
        }
        (TimeKind::Timestamp, _) => {
            Err("its graph's times are timestamps, so `window` needs a unit, as in 90d, 12h or 30s".to_owned())
        }
        (_, Window::Duration { nanoseconds }) => Err(format!(
            "its graph's times are plain numbers of no known unit, so `window` must be one too, such as {} if they count \
             seconds",
            nanoseconds as f64 / 1e9
        )),
        (_, Window::Int(length)) => Ok(Number::Int(length.saturating_mul(steps_per_unit))),
        (_, Window::Float(length)) => Ok(Number::Float(length * steps_per_unit as f64)),
    }
}
