//! Typed access to a document. Each error names the file, the key, what was expected and what was found.

use std::fmt::Display;
use std::ops::RangeInclusive;

use serde_yaml::Value;

use crate::config::ConfigError;
use crate::storage::{Location, without_secrets};
use crate::text::shortened;

const MAX_SHOWN_NAME_CHARS: usize = 255;

/// A value, and where it stands.
#[derive(Clone)]
pub struct Node<'a> {
    file: &'a Location,
    /// Such as `schedule[1].weights`; empty for the whole document.
    key: String,
    value: &'a Value,
}

/// A map whose keys are all known ones.
pub struct Fields<'a> {
    map: Node<'a>,
    entries: Vec<(String, Node<'a>)>,
}

impl<'a> Node<'a> {
    pub fn root(document: &'a Value, file: &'a Location) -> Self {
        Self { file, key: String::new(), value: document }
    }

    pub fn value(&self) -> &'a Value {
        self.value
    }

    /// "FILE: `KEY`: MESSAGE"
    pub fn error(&self, message: impl Display) -> ConfigError {
        match self.key.as_str() {
            "" => ConfigError::new(self.file, message.to_string()),
            key => ConfigError::new(self.file, format!("`{}`: {message}", spelt_out(key))),
        }
    }

    /// "FILE: `KEY`: expected WHAT, found VALUE"
    pub fn expected(&self, what: impl Display) -> ConfigError {
        self.error(format!("expected {what}, found {}", describe(self.value)))
    }

    /// [`Self::expected`] where text will not do, however much it looks like a number or a boolean.
    pub fn expected_unquoted(&self, what: impl Display) -> ConfigError {
        let is_quoted = |text: &str| text.parse::<f64>().is_ok_and(f64::is_finite) || text.parse::<bool>().is_ok();
        let hint =
            if self.value.as_str().is_some_and(is_quoted) { "; write it without quotes or leading zeros" } else { "" };
        self.error(format!("expected {what}, found {}{hint}", describe(self.value)))
    }

    /// Text that is not empty. A whole number counts as its digits, since years make good names.
    pub fn text(&self) -> Result<String, ConfigError> {
        match self.value {
            Value::String(text) if !text.is_empty() => Ok(text.clone()),
            Value::Number(number) if !number.is_f64() => Ok(number.to_string()),
            Value::Bool(_) | Value::Number(_) => {
                Err(self.error(format!("expected text, found {}; put it in quotes", describe(self.value))))
            }
            _ => Err(self.expected("text")),
        }
    }

    pub fn boolean(&self) -> Result<bool, ConfigError> {
        self.value.as_bool().ok_or_else(|| self.expected_unquoted("true or false"))
    }

    pub fn number(&self) -> Result<f64, ConfigError> {
        self.value.as_f64().filter(|number| number.is_finite()).ok_or_else(|| self.expected("a finite number"))
    }

    /// Also takes a whole number that is written as a float, such as `1e6`.
    pub fn integer<T: TryFrom<i128> + PartialOrd + Display>(&self, range: RangeInclusive<T>) -> Result<T, ConfigError> {
        let is_exact = |float: &f64| float.fract() == 0.0 && float.abs() < 2f64.powi(53);
        (self.value.as_u64().map(i128::from))
            .or(self.value.as_i64().map(i128::from))
            .or(self.value.as_f64().filter(is_exact).map(|float| float as i128))
            .and_then(|integer| T::try_from(integer).ok())
            .filter(|integer| range.contains(integer))
            .ok_or_else(|| self.expected_unquoted(format!("a whole number from {} to {}", range.start(), range.end())))
    }

    /// The meaning of one of the given words.
    pub fn keyword<T: Copy>(&self, keywords: &[(&str, T)]) -> Result<T, ConfigError> {
        let found = keywords.iter().find(|(word, _)| self.value == *word);
        let words = || keywords.iter().map(|(word, _)| *word);
        found.map(|(_, meaning)| *meaning).ok_or_else(|| self.expected(format!("one of {}", in_backticks(words()))))
    }

    pub fn list(&self) -> Result<Vec<Self>, ConfigError> {
        let items = self.value.as_sequence().ok_or_else(|| self.expected("a list"))?;
        let node = |(index, value)| Self { file: self.file, key: format!("{}[{index}]", self.key), value };
        Ok(items.iter().enumerate().map(node).collect())
    }

    pub fn list_of<T>(&self, read: impl FnMut(&Self) -> Result<T, ConfigError>) -> Result<Vec<T>, ConfigError> {
        self.list()?.iter().map(read).collect()
    }

    /// A map whose keys are the user's own names, in written order.
    pub fn entries(&self) -> Result<Vec<(String, Self)>, ConfigError> {
        let map = self.value.as_mapping().ok_or_else(|| self.expected("a map of keys to values"))?;
        let entry = |(name, value)| {
            let name = Self { value: name, ..self.clone() }.text()?;
            // Every value below gets a copy of it, so a huge name over a long list would take gigabytes.
            let shown = shortened(&name, MAX_SHOWN_NAME_CHARS, "…");
            let key = if self.key.is_empty() { shown } else { format!("{}.{shown}", self.key) };
            Ok((name, Self { file: self.file, key, value }))
        };
        map.iter().map(entry).collect()
    }

    /// A map with only `known` keys. At the top of a file, keys that start with `x-` are free, to hold anchors.
    pub fn fields(&self, known: &[&str]) -> Result<Fields<'a>, ConfigError> {
        if self.key.is_empty() && self.value.is_null() {
            return Err(self.error("the file is empty"));
        }
        let entries = self.entries()?;
        for (key, node) in entries.iter().filter(|(key, _)| !key.starts_with("x-")) {
            if !known.contains(&key.as_str()) {
                let hint = match nearest(key, known) {
                    Some(nearest) => format!("did you mean `{nearest}`?"),
                    None => format!("expected one of {}.", in_backticks(known.iter().copied())),
                };
                return Err(node.error(format!("unknown key; {hint} A key of your own must start with `x-`")));
            }
        }
        Ok(Fields { map: self.clone(), entries })
    }
}

impl<'a> Fields<'a> {
    /// None if the key is absent or null.
    pub fn get(&self, key: &str) -> Option<&Node<'a>> {
        self.entries.iter().find(|(name, node)| name == key && !node.value.is_null()).map(|(_, node)| node)
    }

    pub fn require(&self, key: &str) -> Result<&Node<'a>, ConfigError> {
        self.get(key).ok_or_else(|| self.error(format!("`{key}` is missing")))
    }

    /// Converts a key's value, if it has one.
    pub fn read<T>(
        &self,
        key: &str,
        read: impl FnOnce(&Node<'a>) -> Result<T, ConfigError>,
    ) -> Result<Option<T>, ConfigError> {
        self.get(key).map(read).transpose()
    }

    /// An error about the map as a whole.
    pub fn error(&self, message: impl Display) -> ConfigError {
        self.map.error(message)
    }
}

fn nearest<'k>(key: &str, known: &[&'k str]) -> Option<&'k str> {
    let key = spelt_out(key).to_lowercase();
    let likeness = |candidate: &str| {
        let is_part = key.len() >= 4 && (candidate.contains(&key) || key.contains(candidate));
        strsim::normalized_damerau_levenshtein(&key, candidate) + if is_part { 0.2 } else { 0.0 }
    };
    let best = known.iter().copied().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    best.filter(|best| likeness(best) >= 0.5)
}

fn in_backticks<'w>(words: impl Iterator<Item = &'w str>) -> String {
    words.map(|word| format!("`{word}`")).collect::<Vec<_>>().join(", ")
}

/// A user's text, cut short and with invisible characters spelt out.
fn spelt_out(text: &str) -> String {
    shortened(text, 80, "...").escape_debug().to_string()
}

pub(super) fn describe(value: &Value) -> String {
    const SHOWN_ITEMS: usize = 8;
    match value {
        Value::Null => "nothing".into(),
        Value::Bool(boolean) => boolean.to_string(),
        Value::Number(number) => number.to_string(),
        Value::String(text) => format!("\"{}\"", spelt_out(&without_secrets(text))),
        Value::Sequence(items) if items.len() <= SHOWN_ITEMS && !items.iter().any(Value::is_sequence) => {
            format!("[{}]", items.iter().map(describe).collect::<Vec<_>>().join(", "))
        }
        Value::Sequence(_) => "a list".into(),
        Value::Mapping(_) | Value::Tagged(_) => "a map".into(),
    }
}
