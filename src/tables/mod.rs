//! Users' tables, in any format and any number of parts, as Arrow arrays that know where their rows came from.

mod bytes;
mod error;
mod field;
mod file_name;
mod folders;
mod ipc;
mod listing;
mod managed;
mod parquet;
mod parts;
mod pattern;
mod rows;
mod strays;
mod table;
mod text;

pub use error::TableError;
pub use field::{IdKind, Kind, TableField, without_zero_fraction};
pub use listing::Listing;
pub use parts::Part;
pub use rows::{Places, Rows};
pub use table::{Reading, Table};
