//! Bytes to a tree of values.
//!
//! serde_yaml follows YAML 1.2, and multisource files are written for PyYAML, which follows 1.1. The differences that
//! matter are settled here: `yes` and `no`, `10_000`, `010`, `1:30` and merge keys. Two remain on purpose: `1e-3` is a
//! number, as its writer meant, and a repeated key is an error rather than a silently lost line.
//! Its parser is a port of libyaml, so it takes the loose indentation that PyYAML does and saphyr-parser refuses.

use std::fmt;
use std::io::Read;
use std::sync::LazyLock;

use encoding_rs_io::DecodeReaderBytesBuilder;
use regex::Regex;
use serde::de::{self, DeserializeSeed, EnumAccess, MapAccess, SeqAccess, Visitor};
use serde_yaml::{Mapping, Value};

use super::limits;
use crate::config::{ConfigError, MAX_FILE_BYTES};
use crate::storage::Location;

/// The text of a file, whatever its byte order mark says.
pub fn decode(bytes: &[u8], file: &Location) -> Result<String, ConfigError> {
    if bytes.len() as u64 > MAX_FILE_BYTES {
        let message = format!("the file has {} bytes, over the limit of {MAX_FILE_BYTES}", bytes.len());
        return Err(ConfigError::new(file, message));
    }
    let mut text = String::new();
    DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(bytes)
        .read_to_string(&mut text)
        .map_err(|_| ConfigError::new(file, "the file is not UTF-8 text; save it as UTF-8"))?;
    Ok(text)
}

/// An empty file gives `Value::Null`.
pub fn parse(bytes: &[u8], file: &Location) -> Result<Value, ConfigError> {
    let text = decode(bytes, file)?;
    limits::check(&text).map_err(|problem| ConfigError::new(file, format!("cannot be read as YAML: {problem}")))?;
    let document = ValueReader { text: &text }.deserialize(serde_yaml::Deserializer::from_str(&text));
    document.map_err(|error| ConfigError::new(file, format!("cannot be read as YAML: {error}{}", hint(&text, &error))))
}

/// Whether more than half of a file's top-level keys are among `keys`.
pub fn has_mostly(bytes: &[u8], file: &Location, keys: &[&str]) -> bool {
    let Ok(Value::Mapping(map)) = parse(bytes, file) else { return false };
    2 * keys.iter().filter(|key| map.contains_key(**key)).count() > map.len()
}

/// For faults that are invisible in an editor, or that the parser notices only lines later.
fn hint(text: &str, error: &serde_yaml::Error) -> String {
    let line = error.location().and_then(|at| text.lines().nth(at.line().saturating_sub(1))).unwrap_or_default();
    let has_no_break_space = |line: &str| line.split('#').next().is_some_and(|code| code.contains('\u{a0}'));
    if line.trim_start_matches(' ').starts_with('\t') {
        "; indent with spaces, since YAML allows no tabs there".into()
    } else if line.starts_with("```") {
        "; remove the ``` lines around it".into()
    } else if let Some(index) = text.lines().position(has_no_break_space) {
        format!("; line {} has a no-break space (U+00A0), where YAML needs a plain one", index + 1)
    } else {
        String::new()
    }
}

#[derive(Clone, Copy)]
struct ValueReader<'a> {
    text: &'a str,
}

impl ValueReader<'_> {
    /// serde hides a scalar's style, but a scalar borrowed from the file shows it by what comes before it.
    fn is_plain(self, scalar: &str) -> bool {
        let offset = scalar.as_ptr().addr().wrapping_sub(self.text.as_ptr().addr());
        self.text.get(..offset).is_some_and(|before| !before.ends_with(['"', '\'']) && !before.ends_with("!!str "))
    }
}

impl<'de> DeserializeSeed<'de> for ValueReader<'_> {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for ValueReader<'_> {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("text, a number of at most 64 bits, a list or a map")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(text.into())
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Value, E> {
        Ok(self.is_plain(text).then(|| resolve_yaml_1_1(text)).flatten().unwrap_or_else(|| text.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let mut list = Vec::new();
        while let Some(item) = items.next_element_seed(self)? {
            list.push(item);
        }
        Ok(Value::Sequence(list))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let (mut merged, mut own) = (Mapping::new(), Mapping::new());
        while let Some((key, value)) = entries.next_entry_seed(self, self)? {
            if key == "<<" {
                // Of several merged maps the first wins.
                let parents = if let Value::Sequence(parents) = value { parents } else { vec![value] };
                for parent in parents.into_iter().rev() {
                    let Value::Mapping(parent) = parent else {
                        return Err(de::Error::custom("`<<` takes a map or a list of maps"));
                    };
                    merged.extend(parent);
                }
            } else if key.is_mapping() || key.is_sequence() {
                return Err(de::Error::custom("a key is a list or a map; is a {{ template }} left unfilled?"));
            } else if key.is_f64() {
                // All floats have one hash, so a map of many would take minutes to build.
                let key = super::node::describe(&key);
                return Err(de::Error::custom(format!("the key {key} is read as a float; put quotes around it")));
            } else if own.insert(key.clone(), value).is_some() {
                let key = super::node::describe(&key);
                return Err(de::Error::custom(format!("the key {key} is written twice; keep one, in the map")));
            }
        }
        merged.extend(own);
        Ok(Value::Mapping(merged))
    }

    fn visit_enum<A: EnumAccess<'de>>(self, tagged: A) -> Result<Value, A::Error> {
        let (tag, _): (String, _) = tagged.variant()?;
        Err(de::Error::custom(format!("the tag `!{}` has no meaning here; write the value itself", tag.escape_debug())))
    }
}

/// What a plain scalar that YAML 1.2 takes for text means in YAML 1.1, if anything else.
fn resolve_yaml_1_1(text: &str) -> Option<Value> {
    match text {
        "yes" | "Yes" | "YES" | "on" | "On" | "ON" => Some(true.into()),
        "no" | "No" | "NO" | "off" | "Off" | "OFF" => Some(false.into()),
        _ => resolve_number(text),
    }
}

fn resolve_number(text: &str) -> Option<Value> {
    static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
        let forms = r"(?x) ^[-+]? (?: 0b(?<binary>[01_]+) | 0x(?<hex>[0-9a-fA-F_]+) | (?<octal>0[0-7_]+)
            | (?<decimal>[1-9][0-9_]*(?::[0-5]?[0-9])*)
            | (?<float>(?:[0-9][0-9_]*\.|\.[0-9])[0-9_]*(?:[eE][-+][0-9]+)?) )$";
        Regex::new(forms).expect("the pattern is valid")
    });
    let form = NUMBER.captures(text)?;
    let digits = |name| form.name(name).map(|digits| digits.as_str().replace('_', ""));
    let sign = if text.starts_with('-') { -1 } else { 1 };
    if let Some(float) = digits("float") {
        return Some((float.parse::<f64>().ok()? * f64::from(sign)).into());
    }
    let (digits, radix) = [("binary", 2), ("hex", 16), ("octal", 8), ("decimal", 10)]
        .into_iter()
        .find_map(|(name, radix)| Some((digits(name)?, radix)))?;
    let add_base_60_place = |sum: u64, place| sum.checked_mul(60)?.checked_add(u64::from_str_radix(place, radix).ok()?);
    let magnitude = digits.split(':').try_fold(0, add_base_60_place)?;
    if sign > 0 { Some(magnitude.into()) } else { 0i64.checked_sub_unsigned(magnitude).map(Value::from) }
}
