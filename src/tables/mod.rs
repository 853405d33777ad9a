//! Users' tables, in any format and any number of parts, as Arrow arrays that know where their rows came from.

mod bytes;
mod error;
mod field;
mod ipc;
mod ipc_body;
mod ipc_messages;
mod listing;
mod parquet;
mod parquet_bands;
mod parquet_pages;
mod parquet_types;
mod parquet_windows;
mod parts;
mod rows;
mod slices;
mod table;
mod text;

pub use error::TableError;
pub use field::{IdKind, Kind, TableField, without_zero_fraction};
pub use listing::Listing;
pub use parts::Part;
pub use rows::{Places, Rows};
pub use table::{Reading, Table};
