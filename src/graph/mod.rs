//! A compiled graph as memory maps: what samplers read.

mod choose_seeds;
mod column;
mod error;
mod faults;
mod identity;
mod limits;
pub mod mapped;
mod model;
mod nodes_by_time;
mod number;
mod open_source;
mod reads;
mod seed_set;
mod seed_table;
mod stored;
mod summary;
mod texts;
mod time;
mod visible_edges;
mod watched;

pub use choose_seeds::is_every_split;
pub use column::{Column, ColumnData, Columns, NO_SPLIT, Splits, UNMASKED_SPLIT, read_rows_ahead, seem_in_memory};
pub use error::GraphError;
pub use faults::fault_count;
pub use limits::{DescriptorPermit, HostLimit, raise_descriptor_limit};
pub use model::{Csc, DROPPED, EdgeType, Graph, GraphOptions, Indexes, NodeType};
pub use nodes_by_time::NodesByTime;
pub use number::Number;
pub use open_source::OpenSource;
pub use seed_set::SeedSet;
pub use seed_table::{ListedNegatives, SeedTable};
pub use stored::{ShareError, StoredArray};
pub use texts::{END_OF_TEXT, Texts};
pub use time::{DurationUnit, TimeKind, TimeSpan};
pub use visible_edges::{TimedEdge, VisibleEdges};
pub use watched::WatchedFile;
