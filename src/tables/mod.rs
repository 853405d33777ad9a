//! Users' tables, in any format and any number of parts, as Arrow arrays that know where their rows came from.

mod bytes;
mod error;
mod field;
mod ipc;
mod listing;
mod parquet;
mod parts;
mod rows;
mod table;
mod text;

pub use error::TableError;
pub use field::{IdKind, Kind, TableField, without_zero_fraction};
pub use listing::Listing;
pub use parts::Part;
pub use rows::{Places, Rows};
pub use table::{Reading, Table};
