//! A checkpoint as JSON, which docs/checkpoints.md lays out.
//!
//! Checkpoints pass through other people's serialisers, many of which hold every number in a double. So whatever may
//! need more than 53 bits is written as a string. torch.distributed.checkpoint loads only the keys that a new loader
//! has, so no key depends on the stream.

use std::collections::HashSet;
use std::fmt::Display;
use std::io::Write;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value, json};

use super::apportion::{Debt, FRACTION_BITS};
use super::checkpoint::{Basis, Checkpoint, KnownSource, MAX_STEPS, SourcePlace};
use super::error::{CheckpointError, TYPE};
use crate::text::shortened;

const VERSION: u64 = 2;
/// Real debts stay within a few seeds, or the nodes of a few. This bound only keeps the arithmetic from overflowing.
const MAX_DEBT: Debt = 1 << (FRACTION_BITS + 40);

const COUNT: &str = "a whole number from 0 to 2^53 - 1";
const DEBT: &str = "a small fixed-point number in a string";
const WEIGHT: &str = "a weight of 0 or more";
const HASH: &str = "a string of 16 hexadecimal digits";

impl Checkpoint {
    /// Checks the type, the version and every required key. Other keys are ignored.
    pub fn from_json(value: &Value) -> Result<Self, CheckpointError> {
        let map = value.as_object().ok_or_else(|| CheckpointError::Type { found: excerpt(value) })?;
        let top = Entries { map, prefix: String::new() };
        let stored_type = top.read("type", "a string", Some)?;
        if stored_type != TYPE {
            return Err(CheckpointError::Type { found: format!("`type` {}", excerpt(stored_type)) });
        }
        let read_rest = match top.read("version", "a whole number", whole_number)? {
            1 => migrate_version_1,
            VERSION => read_version_2,
            stored => return Err(CheckpointError::Version { stored, current: VERSION }),
        };
        let step = top.read("step", COUNT, count)?;
        let seed =
            top.read("seed", "a whole number", |seed| whole_number(seed).or_else(|| seed.as_str()?.parse().ok()))?;
        let (basis, places) = read_rest(&top)?;
        Ok(Self { step, seed, basis: Arc::new(basis), places })
    }

    pub fn write_json(&self, out: &mut Vec<u8>) {
        let Self { step, seed, basis, .. } = self;
        let quote = if *seed > MAX_STEPS { "\"" } else { "" };
        let unchanging = basis.json.get_or_init(|| opening_of(basis));
        write!(out, r#"{{"type":"{TYPE}","version":{VERSION},"step":{step},"seed":{quote}{seed}{quote},{unchanging}"#)
            .ok();
        let in_passes = || self.by_source().map(|(known, place)| place.in_passes(known.seed_count));
        write_list(out, "pass_size", "", in_passes().map(|(_, _, size)| NumberOrNull(size)));
        write_list(out, "pass", "", in_passes().map(|(pass, ..)| pass));
        write_list(out, "offset", "", in_passes().map(|(_, offset, _)| offset));
        write_list(out, "debt", "\"", self.places.iter().map(|place| place.debt));
        if self.is_steered() {
            write_list(out, "weight", "", self.places.iter().map(|place| json!(place.steered_weight)));
        } else {
            out.extend(br#","weight":null"#);
        }
        out.extend(b"}}");
    }
}

/// The basis's keys, with `sources` last and left open.
fn opening_of(Basis { mode, settings, sources, categories, .. }: &Basis) -> String {
    let list = |value: fn(&KnownSource) -> Value| Vec::from_iter(sources.iter().map(value));
    fn in_hex(hash: Option<u64>) -> Value {
        json!(hash.map(|hash| format!("{hash:016x}")))
    }
    let lists = json!({
        "name": list(|source| json!(source.name)),
        "version": list(|source| in_hex(source.version)),
        "numbering": list(|source| in_hex(source.numbering)),
        "fingerprint": list(|source| in_hex(Some(source.fingerprint))),
        "parts": sources.iter().any(|source| source.part_counts.is_some()).then(|| list(|source| json!(source.part_counts))),
    });
    let categories = (!categories.is_empty()).then(|| json!(categories).to_string());
    let whole =
        json!({"categories": categories, "mode": mode, "settings": settings, "pending": null, "sources": lists})
            .to_string();
    whole[1..whole.len() - 2].to_owned()
}

struct NumberOrNull(Option<u64>);

impl Display for NumberOrNull {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.0 {
            Some(number) => number.fmt(formatter),
            None => formatter.write_str("null"),
        }
    }
}

fn write_list(out: &mut Vec<u8>, key: &str, quote: &str, values: impl Iterator<Item = impl Display>) {
    write!(out, r#","{key}":["#).ok();
    for (index, value) in values.enumerate() {
        write!(out, "{}{quote}{value}{quote}", if index == 0 { "" } else { "," }).ok();
    }
    out.push(b']');
}

fn read_version_2(top: &Entries) -> Result<(Basis, Vec<SourcePlace>), CheckpointError> {
    let mode = top.read("mode", "\"train\" or \"eval\"", |mode| Deserialize::deserialize(mode).ok())?;
    let is_dictionary = |text: &&str| serde_json::from_str::<Map<_, _>>(text).is_ok();
    let settings = top.read("settings", "a JSON dictionary in a string", |settings| {
        or_null(settings, |settings| settings.as_str().filter(is_dictionary).map(str::to_owned))
    })?;
    top.read("pending", "null, since a client that can steer sends those calls by themselves", Value::as_null)?;
    let categories = top.read("categories", "lists of different values, as JSON in a string", |categories| {
        or_null(categories, |categories| serde_json::from_str(categories.as_str()?).ok())
    })?;
    let lists = top.nested("sources")?;
    let is_steered = lists.read("weight", "", |weights| Some(!weights.is_null()))?;
    let has_parts = lists.read("parts", "", |parts| Some(!parts.is_null()))?;
    let names = lists.read("name", "a list of different names", |names| {
        let names: Vec<_> = names.as_array()?.iter().map(Value::as_str).collect::<Option<_>>()?;
        (HashSet::<&&str>::from_iter(&names).len() == names.len()).then_some(names)
    })?;
    let (mut sources, mut places) = (Vec::new(), Vec::new());
    for (index, &name) in names.iter().enumerate() {
        let row = (index, names.len());
        let seed_count = lists.read_item("pass_size", row, COUNT, |size| or_null(size, count))?;
        let offset = lists.read_item("offset", row, COUNT, count)?;
        let position = lists.read_item("pass", row, "a number of passes of under 2^53 seeds in all", |pass| {
            count(pass)?.checked_mul(seed_count.unwrap_or(0))?.checked_add(offset).filter(|seeds| *seeds <= MAX_STEPS)
        })?;
        let steered_weight = if is_steered { lists.read_item("weight", row, WEIGHT, weight)? } else { 0.0 };
        places.push(SourcePlace {
            position,
            short_pass: None,
            debt: lists.read_item("debt", row, DEBT, debt)?,
            steered_weight,
        });
        sources.push(KnownSource {
            name: name.to_owned(),
            fingerprint: lists.read_item("fingerprint", row, HASH, hash)?,
            seed_count,
            version: lists.read_item("version", row, HASH, |version| or_null(version, hash))?,
            numbering: lists.read_item("numbering", row, HASH, |numbering| or_null(numbering, hash))?,
            part_counts: match has_parts {
                true => {
                    lists.read_item("parts", row, "a list of counts, or null", |parts| or_null(parts, part_counts))?
                }
                false => None,
            },
        });
    }
    Ok((Basis { mode, settings, sources, categories: categories.unwrap_or_default(), ..Basis::default() }, places))
}

/// Version 1 has only each source's place and the fingerprint of its seeds.
fn migrate_version_1(top: &Entries) -> Result<(Basis, Vec<SourcePlace>), CheckpointError> {
    let by_name = top.nested("sources")?;
    let (mut sources, mut places) = (Vec::new(), Vec::new());
    let mut names: Vec<_> = by_name.map.keys().collect();
    names.sort();
    for name in names {
        let source = by_name.nested(name)?;
        let position = source.read("position", COUNT, count)?;
        places.push(SourcePlace {
            position,
            short_pass: None,
            debt: source.read("debt", DEBT, debt)?,
            steered_weight: 0.0,
        });
        let fingerprint = source.read("fingerprint", HASH, hash)?;
        sources.push(KnownSource {
            name: name.clone(),
            fingerprint,
            seed_count: None,
            version: None,
            numbering: None,
            part_counts: None,
        });
    }
    Ok((Basis { sources, ..Basis::default() }, places))
}

/// One dictionary of a stored checkpoint, which knows its own place for errors.
struct Entries<'a> {
    map: &'a Map<String, Value>,
    prefix: String,
}

impl<'a> Entries<'a> {
    fn read<T>(
        &self,
        key: &str,
        expected: &str,
        convert: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Result<T, CheckpointError> {
        let value = self.map.get(key).ok_or_else(|| self.error(key, "is missing".into()))?;
        convert(value).ok_or_else(|| self.unexpected(key, expected, value))
    }

    fn read_item<T>(
        &self,
        key: &str,
        (index, length): (usize, usize),
        expected: &str,
        convert: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Result<T, CheckpointError> {
        let as_list = |list: &'a Value| list.as_array().filter(|list| list.len() == length);
        let value = &self.read(key, "a list with an entry for each name", as_list)?[index];
        convert(value).ok_or_else(|| self.unexpected(&format!("{key}.{index}"), expected, value))
    }

    fn nested(&self, key: &str) -> Result<Self, CheckpointError> {
        Ok(Self { map: self.read(key, "a dictionary", Value::as_object)?, prefix: format!("{}{key}.", self.prefix) })
    }

    fn unexpected(&self, key: &str, expected: &str, found: &Value) -> CheckpointError {
        self.error(key, format!("should be {expected}, but is {}", excerpt(found)))
    }

    fn error(&self, key: &str, problem: String) -> CheckpointError {
        CheckpointError::Key { key: format!("{}{key}", self.prefix), problem }
    }
}

fn count(value: &Value) -> Option<u64> {
    whole_number(value).filter(|count| *count <= MAX_STEPS)
}

/// Also takes `3.0`, which is how a serialiser that has only doubles gives 3 back.
fn whole_number(value: &Value) -> Option<u64> {
    let is_exact = |number: &f64| number.fract() == 0.0 && (0.0..=MAX_STEPS as f64).contains(number);
    value.as_u64().or_else(|| value.as_f64().filter(is_exact).map(|number| number as u64))
}

fn debt(value: &Value) -> Option<Debt> {
    value.as_str()?.parse().ok().filter(|debt| (-MAX_DEBT..=MAX_DEBT).contains(debt))
}

fn part_counts(value: &Value) -> Option<Arc<[u32]>> {
    value.as_array()?.iter().map(|count| whole_number(count)?.try_into().ok()).collect()
}

fn weight(value: &Value) -> Option<f64> {
    value.as_f64().filter(|weight| *weight >= 0.0)
}

fn hash(value: &Value) -> Option<u64> {
    u64::from_str_radix(value.as_str().filter(|digits| digits.len() == 16)?, 16).ok()
}

fn or_null<T>(value: &Value, convert: impl FnOnce(&Value) -> Option<T>) -> Option<Option<T>> {
    if value.is_null() { Some(None) } else { convert(value).map(Some) }
}

fn excerpt(value: &Value) -> String {
    shortened(&value.to_string(), 60, "...")
}

impl Serialize for Checkpoint {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut text = Vec::new();
        self.write_json(&mut text);
        serde_json::from_slice::<Value>(&text).map_err(serde::ser::Error::custom)?.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Checkpoint {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_json(&Value::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}
