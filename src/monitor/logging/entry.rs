//! One log entry, and its three forms. In each, a user's text can neither start a line nor drive a terminal.

use std::fmt::{Debug, Write};
use std::time::SystemTime;

use serde_json::{Map, Value};
use tracing::field::{Field, Visit};
use tracing::{Event, Level};

use crate::text::{printable, shortened};

const MAX_TEXT_BYTES: usize = 8192;

pub struct LogEntry {
    time: SystemTime,
    pub level: Level,
    pub event: String,
    pub message: String,
    pub fields: Map<String, Value>,
}

impl LogEntry {
    pub fn new(level: Level, event: &str, message: &str) -> Self {
        Self { time: SystemTime::now(), level, event: event.into(), message: message.into(), fields: Map::new() }
    }

    pub fn from_event(event: &Event) -> Self {
        let mut entry = Self::new(*event.metadata().level(), "", "");
        event.record(&mut entry);
        entry
    }

    pub fn about_dropped_lines(lines: u64) -> Self {
        let event = "log_lines_dropped";
        let mut entry = Self::new(Level::WARN, event, "the log fell behind or was full, so lines were lost");
        entry.fields.insert("lines".into(), lines.into());
        entry
    }

    pub fn to_text(&self, in_colour: bool) -> String {
        let colour = match self.level {
            Level::ERROR => "31",
            Level::WARN => "33",
            _ => "32",
        };
        let level = format!("{:<5}", self.level.as_str());
        let level = if in_colour { format!("\x1b[{colour}m{level}\x1b[0m") } else { level };
        format!("{} {level} {}\n", humantime::format_rfc3339_millis(self.time), self.summary())
    }

    pub fn to_json(&self) -> String {
        let mut line = Map::new();
        line.insert("timestamp".into(), humantime::format_rfc3339_micros(self.time).to_string().into());
        line.insert("level".into(), self.level.as_str().into());
        line.insert("event".into(), self.event.as_str().into());
        line.insert("message".into(), self.message.as_str().into());
        for (name, value) in &self.fields {
            line.entry(name).or_insert_with(|| value.clone());
        }
        printable(&Value::Object(line).to_string()) + "\n"
    }

    /// A datagram in the journal's native protocol. With no new line in any value, `NAME=value` lines are enough.
    pub fn to_journal(&self) -> String {
        let priority = match self.level {
            Level::ERROR => 3,
            Level::WARN => 4,
            Level::INFO => 6,
            _ => 7,
        };
        let (summary, event) = (self.summary(), printable(&self.event));
        let mut datagram =
            format!("MESSAGE={summary}\nPRIORITY={priority}\nSYSLOG_IDENTIFIER=graphfeed\nEVENT={event}\n");
        for (name, value) in &self.fields {
            let text = value.as_str().map_or_else(|| printable(&value.to_string()), printable);
            let _ = writeln!(datagram, "{}={text}", name.to_ascii_uppercase());
        }
        datagram
    }

    fn summary(&self) -> String {
        let mut summary = format!("{}: {}", self.event, self.message);
        for (name, value) in &self.fields {
            let is_word = |text: &&str| !text.is_empty() && !text.contains([' ', '"', '=']);
            let _ = match value.as_str().filter(is_word) {
                Some(word) => write!(summary, " {name}={word}"),
                None => write!(summary, " {name}={value}"),
            };
        }
        printable(&summary)
    }

    fn insert(&mut self, field: &Field, value: impl Into<Value>) {
        self.fields.insert(field.name().into(), value.into());
    }
}

impl Visit for LogEntry {
    fn record_str(&mut self, field: &Field, text: &str) {
        let max_chars = text[..text.floor_char_boundary(MAX_TEXT_BYTES)].chars().count();
        let short = shortened(text, max_chars, "...");
        if let Some(name) = field.name().strip_suffix("_json") {
            self.fields.insert(name.into(), serde_json::from_str(text).unwrap_or(short.into()));
            return;
        }
        match field.name() {
            "event" => self.event = short,
            "message" => self.message = short,
            _ => self.insert(field, short),
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.record_str(field, &format!("{value:?}"));
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.insert(field, value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.insert(field, value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.insert(field, value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.insert(field, value);
    }
}
