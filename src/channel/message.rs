//! The messages of docs/socket-protocol.md.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::refusal::{ErrorKind, Refusal};
use super::seed_request::SeedRequest;
use crate::mix::Call;
use crate::work::ProgressStage;

pub const PROTOCOL_VERSION: u32 = 1;

/// Who a trainer is and what it wants.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Hello {
    pub protocol: u32,
    pub stream: String,
    pub run: String,
    pub rank: u32,
    pub world_size: u32,
    /// How many loaders have each rank.
    #[serde(default = "one")]
    pub replicas: u32,
    /// How many loaders to keep memory for while the run's ranks are joining. No batch depends on it.
    #[serde(default = "one")]
    pub local_world_size: u32,
    /// The same in all of one loader's greetings, and in no other's.
    #[serde(default)]
    pub loader: Option<String>,
    #[serde(default)]
    pub overrides: Map<String, Value>,
    #[serde(default)]
    pub resident_features: bool,
    #[serde(default)]
    pub resume: bool,
    /// With `resume`: the step that the trainer takes next.
    #[serde(default)]
    pub step: u64,
    /// With `resume`: the one that the client was told of for the last batch taken, or its last `start`.
    #[serde(default)]
    pub switch: Option<SwitchId>,
    /// With `resume`: whether the trainer has asked for batches of its own seeds at that step.
    #[serde(default)]
    pub has_sampled: bool,
    #[serde(default = "yes")]
    pub follow_edits: bool,
    /// For a derived loader.
    #[serde(default)]
    pub parent: Option<Parent>,
}

/// Names a stretch of a run's steps that have one version.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct SwitchId {
    /// The first of them.
    pub step: u64,
    /// The version's fingerprint.
    pub version: String,
}

/// A run of the same stream and user, and the step whose version a derived loader takes.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Parent {
    pub run: String,
    pub step: u64,
}

/// Asks for the values of a column of text.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct CategoriesRequest {
    pub source: String,
    pub column: String,
    pub type_name: Option<String>,
    /// The `step` and `categories` of the client's checkpoint.
    pub step: u64,
    pub known: Option<String>,
}

/// How often a loader has loaded a checkpoint or sought, and the steps from and to which it went last.
pub type Lap = [u64; 3];

fn is_zero(count: &u64) -> bool {
    *count == 0
}

fn yes() -> bool {
    true
}

fn one() -> u32 {
    1
}

/// From a client to the daemon.
#[derive(Debug, Deserialize, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Request {
    Hello(Box<Hello>),
    Start {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        state: Option<Value>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        step: Option<u64>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        strict: Option<bool>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        seed: Option<u64>,
        /// With `step`: the checkpoint that was loaded last.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        origin: Option<Value>,
        /// With `step`: those of the client's checkpoint, whose codes are to hold.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        categories: Option<String>,
        #[serde(default)]
        lap: Lap,
    },
    /// A call for the next `Start`, which may have more of them than fit in one message.
    Recall(Call),
    Steer(Call),
    Next {
        step: u64,
        #[serde(default)]
        released: Vec<u64>,
    },
    Sample(Box<SeedRequest>),
    /// The trainer waits for the answer to a `Sample`.
    Take {
        id: u64,
        #[serde(default)]
        released: Vec<u64>,
    },
    Cancel {
        ids: Vec<u64>,
    },
    Ids {
        source: String,
        node_type: Option<String>,
    },
    Categories(CategoriesRequest),
    Offer,
    Switch {
        version: String,
        step: u64,
    },
    Close,
    Status {
        protocol: u32,
    },
    Reload {
        protocol: u32,
    },
    /// Not a key of `Reload`, which an older daemon would pass over, and reload.
    DryRun {
        protocol: u32,
        stream: String,
        text: String,
    },
    History {
        protocol: u32,
        #[serde(default)]
        run: Option<String>,
        #[serde(default)]
        step: Option<u64>,
    },
}

impl Request {
    /// Reads one line from a client.
    pub fn decode(line: &[u8]) -> Result<Self, Refusal> {
        #[derive(Deserialize)]
        struct Versioned {
            protocol: u32,
        }
        let request = serde_json::from_slice(line);
        // Another version's greeting may have other keys, and must still be told about the version.
        if !matches!(request, Ok(Self::Next { .. } | Self::Steer(_) | Self::Sample(_) | Self::Take { .. }))
            && let Ok(Versioned { protocol }) = serde_json::from_slice(line)
            && protocol != PROTOCOL_VERSION
        {
            return Err(ErrorKind::Protocol.because(format!(
                "the client speaks protocol {protocol} and the daemon protocol {PROTOCOL_VERSION}; upgrade the older one"
            )));
        }
        request.map_err(|error| {
            let reason = crate::text::shortened(&error.to_string(), 300, "");
            ErrorKind::Protocol.because(format!("expected a graphfeed message, one JSON object on a line: {reason}"))
        })
    }
}

/// How far the daemon has come with a graph that the client waits for.
#[derive(Debug, Deserialize, Serialize)]
pub struct GraphProgress {
    pub graph: String,
    #[serde(flatten)]
    pub stage: ProgressStage,
}

/// From the daemon to a client. `Slot`, `Table` and `Ids` come with a descriptor.
#[derive(Debug, Deserialize, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Reply {
    Welcome {
        protocol: u32,
        info: Value,
        state: Value,
        #[serde(default)]
        switch: Option<SwitchId>,
    },
    Started {
        state: Value,
        #[serde(default)]
        switch: Option<SwitchId>,
    },
    Slot {
        slot: u64,
        bytes: usize,
    },
    Retire {
        slot: u64,
    },
    Batch {
        step: u64,
        slot: u64,
        bytes: usize,
        /// How many `Steer` requests had come since the start, here and in the next two.
        #[serde(default, skip_serializing_if = "is_zero")]
        calls: u64,
    },
    End {
        step: u64,
        #[serde(default, skip_serializing_if = "is_zero")]
        calls: u64,
    },
    BatchError {
        step: u64,
        kind: ErrorKind,
        message: String,
        #[serde(default, skip_serializing_if = "is_zero")]
        calls: u64,
    },
    Info {
        step: u64,
        info: Value,
        #[serde(default)]
        switch: Option<SwitchId>,
    },
    Sampled {
        id: u64,
        slot: u64,
        bytes: usize,
        /// How many requests to keep under way.
        window: u64,
    },
    SampleError {
        id: u64,
        kind: ErrorKind,
        message: String,
    },
    SampleInfo {
        info: Value,
        /// As a checkpoint has them, with what the version adds.
        #[serde(default)]
        categories: Option<String>,
    },
    Table {
        table: usize,
        dtype: String,
        shape: Vec<usize>,
    },
    Ids,
    Categories {
        values: Vec<String>,
    },
    Offered {
        current: String,
        ready: String,
        /// Whether all ranks have joined this daemon, so that the run takes edits by itself.
        #[serde(default)]
        automatic: bool,
    },
    Switched,
    Waiting {
        reason: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        progress: Option<GraphProgress>,
    },
    Warning {
        message: String,
    },
    Error(Refusal),
    Status {
        report: Value,
    },
    Reloaded {
        report: Value,
    },
    #[serde(other)]
    Unknown,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_protocol_is_named_even_when_its_keys_differ() {
        let refusal = Request::decode(br#"{"type": "hello", "protocol": 2, "feed": "x"}"#).unwrap_err();
        assert_eq!(refusal.message, "the client speaks protocol 2 and the daemon protocol 1; upgrade the older one");
    }

    #[test]
    fn garbage_is_refused_without_being_echoed_whole() {
        let line = format!(r#"{{"type": "{}"}}"#, "x".repeat(100_000));
        let refusal = Request::decode(line.as_bytes()).unwrap_err();
        assert_eq!(refusal.kind, ErrorKind::Protocol);
        assert!(refusal.message.len() < 400);
    }

    #[test]
    fn clients_pass_over_what_a_newer_daemon_adds() {
        assert!(matches!(serde_json::from_str(r#"{"type": "novel", "a": 1}"#), Ok(Reply::Unknown)));
        assert!(matches!(
            serde_json::from_str(r#"{"type": "end", "step": 3, "a": 1}"#),
            Ok(Reply::End { step: 3, .. })
        ));
        let error = serde_json::from_str(r#"{"type": "error", "kind": "novel", "message": "m"}"#);
        assert!(matches!(error, Ok(Reply::Error(Refusal { kind: ErrorKind::Internal, .. }))));
    }
}
