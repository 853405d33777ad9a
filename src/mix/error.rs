//! Why a checkpoint cannot be loaded.

pub(super) const TYPE: &str = "graphfeed.checkpoint";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CheckpointError {
    #[error("this is not a graphfeed checkpoint: expected a dictionary whose `type` is \"{TYPE}\", found {found}")]
    Type { found: String },
    #[error(
        "the checkpoint has version {stored}, and this graphfeed reads versions 1 to {current}; \
         load it with the graphfeed that wrote it, or a newer one"
    )]
    Version { stored: u64, current: u64 },
    #[error("the checkpoint's `{key}` {problem}; save what state_dict() gives without changing it")]
    Key { key: String, problem: String },
    #[error(
        "the checkpoint does not fit this loader: {}. Restore what changed, or load with strict=False, which keeps \
         each place whose seeds are the same",
        .differences.join("; ")
    )]
    Data { differences: Vec<String> },
}
