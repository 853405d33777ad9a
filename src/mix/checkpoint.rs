//! Where a stream stands, and the versioned JSON that stores it.
//!
//! Checkpoints pass through other people's serialisers, many of which hold every number in a double. So whatever may
//! need more than 53 bits is written as a string.

use std::collections::BTreeMap;

use serde::ser::SerializeStruct;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value};

use super::apportion::{Debt, FRACTION_BITS};
use crate::text::shortened;

const TYPE: &str = "graphfeed.checkpoint";
const VERSION: u64 = 1;
const MAX_JSON_INTEGER: u64 = (1 << 53) - 1;
/// The largest step that a checkpoint or a schedule may name.
pub const MAX_STEPS: u64 = MAX_JSON_INTEGER;
/// Real debts stay within a few seeds. This bound only keeps the arithmetic from overflowing.
const MAX_DEBT: Debt = 1 << (FRACTION_BITS + 20);

/// The state of a stream before a step. It is the same on all ranks, and serves any world size.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkpoint {
    pub(super) step: u64,
    pub(super) seed: u64,
    /// Also holds sources that were edited out, so that one that comes back goes on where it was.
    pub(super) sources: BTreeMap<String, SourceState>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct SourceState {
    pub position: u64,
    pub debt: Debt,
    pub fingerprint: u64,
}

impl SourceState {
    pub fn fresh(fingerprint: u64) -> Self {
        Self { position: 0, debt: 0, fingerprint }
    }
}

/// Why a checkpoint cannot be loaded.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CheckpointError {
    #[error("this is not a graphfeed checkpoint: expected a dictionary whose `type` is \"{TYPE}\", found {found}")]
    Type { found: String },
    #[error(
        "the checkpoint has version {stored}, and this graphfeed reads version {current}; \
         load it with the graphfeed that wrote it, or a newer one"
    )]
    Version { stored: u64, current: u64 },
    #[error("the checkpoint's `{key}` {problem}; save what state_dict() gives without changing it")]
    Key { key: String, problem: String },
    #[error(
        "the ids or seeds of source `{name}` have changed since the checkpoint (fingerprint {stored:016x}, now \
         {current:016x}); restore the data, or load with strict=False to start that source afresh"
    )]
    Data { name: String, stored: u64, current: u64 },
}

impl Checkpoint {
    /// The state before step 0.
    pub fn new(seed: u64) -> Self {
        Self { step: 0, seed, sources: BTreeMap::new() }
    }

    /// The next step, which is also the number of batches consumed.
    pub fn step(&self) -> u64 {
        self.step
    }

    /// The random seed.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// How many seeds the named source has given, over all passes.
    pub fn position(&self, source: &str) -> Option<u64> {
        self.sources.get(source).map(|state| state.position)
    }

    /// Checks the type, the version and every required key. Other keys are ignored.
    pub fn from_json(value: &Value) -> Result<Self, CheckpointError> {
        let map = value.as_object().ok_or_else(|| CheckpointError::Type { found: excerpt(value) })?;
        let top = Entries { map, prefix: String::new() };
        let stored_type = top.read("type", "a string", Some)?;
        if stored_type != TYPE {
            return Err(CheckpointError::Type { found: format!("`type` {}", excerpt(stored_type)) });
        }
        let stored = top.read("version", "a whole number", whole_number)?;
        if stored != VERSION {
            return Err(CheckpointError::Version { stored, current: VERSION });
        }
        let step = top.read("step", COUNT, count)?;
        let seed =
            top.read("seed", "a whole number", |seed| whole_number(seed).or_else(|| seed.as_str()?.parse().ok()))?;

        let by_name = top.nested("sources")?;
        let mut sources = BTreeMap::new();
        for name in by_name.map.keys() {
            let source = by_name.nested(name)?;
            let state = SourceState {
                position: source.read("position", COUNT, count)?,
                debt: source.read("debt", "a small fixed-point number in a string", |debt| {
                    debt.as_str()?.parse().ok().filter(|debt| (-MAX_DEBT..=MAX_DEBT).contains(debt))
                })?,
                fingerprint: source.read("fingerprint", "a string of 16 hexadecimal digits", |fingerprint| {
                    u64::from_str_radix(fingerprint.as_str().filter(|digits| digits.len() == 16)?, 16).ok()
                })?,
            };
            sources.insert(name.clone(), state);
        }
        Ok(Self { step, seed, sources })
    }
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
        let error = |problem| CheckpointError::Key { key: format!("{}{key}", self.prefix), problem };
        let value = self.map.get(key).ok_or_else(|| error("is missing".into()))?;
        convert(value).ok_or_else(|| error(format!("should be {expected}, but is {}", excerpt(value))))
    }

    fn nested(&self, key: &str) -> Result<Self, CheckpointError> {
        Ok(Self { map: self.read(key, "a dictionary", Value::as_object)?, prefix: format!("{}{key}.", self.prefix) })
    }
}

const COUNT: &str = "a whole number from 0 to 2^53 - 1";

fn count(value: &Value) -> Option<u64> {
    whole_number(value).filter(|count| *count <= MAX_JSON_INTEGER)
}

/// Also takes `3.0`, which is how a serialiser that has only doubles gives 3 back.
fn whole_number(value: &Value) -> Option<u64> {
    let is_exact = |number: &f64| number.fract() == 0.0 && (0.0..=MAX_JSON_INTEGER as f64).contains(number);
    value.as_u64().or_else(|| value.as_f64().filter(is_exact).map(|number| number as u64))
}

fn excerpt(value: &Value) -> String {
    shortened(&value.to_string(), 60, "...")
}

impl Serialize for Checkpoint {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_struct("Checkpoint", 5)?;
        map.serialize_field("type", TYPE)?;
        map.serialize_field("version", &VERSION)?;
        map.serialize_field("step", &self.step)?;
        if self.seed <= MAX_JSON_INTEGER {
            map.serialize_field("seed", &self.seed)?;
        } else {
            map.serialize_field("seed", &self.seed.to_string())?;
        }
        map.serialize_field("sources", &self.sources)?;
        map.end()
    }
}

impl Serialize for SourceState {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_struct("SourceState", 3)?;
        map.serialize_field("position", &self.position)?;
        map.serialize_field("debt", &format_args!("{}", self.debt))?;
        map.serialize_field("fingerprint", &format_args!("{:016x}", self.fingerprint))?;
        map.end()
    }
}

impl<'de> Deserialize<'de> for Checkpoint {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_json(&Value::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}
