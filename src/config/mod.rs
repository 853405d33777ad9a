//! Turns stream, graph and daemon files into checked values.

mod batch;
mod changes;
mod daemon;
mod graph;
mod graphs;
mod lists;
mod negatives;
mod pad;
mod per_type;
mod schedule;
mod seed_table;
mod sources;
mod stream;
mod table;
#[cfg(test)]
mod tests;
mod times;
pub mod yaml;

pub use batch::{BatchConfig, Exclude, FeatureDtype, Layout, SamplerKind, Task};
pub use changes::Changes;
pub use daemon::{DaemonConfig, LogFormat, default_cache_dir, parse_address, parse_bytes};
pub use graph::{EdgeConfig, GraphConfig};
pub use negatives::{MAX_NEGATIVES, NegativesBy, Side};
pub use per_type::PerType;
pub use schedule::WrittenSchedule;
pub use seed_table::SeedTableConfig;
pub use sources::SourceConfig;
pub use stream::StreamConfig;
pub use table::{ColumnRef, Quotes, TableConfig, WIDE_ROLES, WrittenRoles};
pub use times::{Time, TimeRange, Window};

/// The largest stream, graph or daemon file.
pub const MAX_FILE_BYTES: u64 = 1 << 20;

/// What is wrong with a stream, graph or daemon file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{file}: {message}")]
pub struct ConfigError {
    file: String,
    message: String,
}

impl ConfigError {
    /// An error about the file as a whole. [`yaml::Node::error`] makes one about a key.
    pub fn new(file: &crate::storage::Location, message: impl Into<String>) -> Self {
        Self { file: file.to_string(), message: message.into() }
    }
}

/// Checkpoints and digests leave a key out while it has its default, so that a new key changes none of them.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Gives an enum the names by which files refer to its variants.
macro_rules! keywords {
    ($(#[$meta:meta])* $name:ident { $($(#[$variant_meta:meta])* $variant:ident = $word:literal),+ $(,)? }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        pub enum $name {
            $($(#[$variant_meta])* #[serde(rename = $word)] $variant),+
        }

        impl $name {
            const KEYWORDS: &[(&str, Self)] = &[$(($word, Self::$variant)),+];
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
                formatter.write_str(match self { $(Self::$variant => $word),+ })
            }
        }
    };
}
use keywords;
