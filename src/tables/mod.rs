//! Users' tables, in any format and any number of parts, as Arrow arrays that know where their rows came from.

mod bytes;
mod cell;
mod error;
mod field;
mod file_name;
mod folders;
mod format;
mod graphs_listing;
mod implied;
mod ipc;
mod kind;
mod layout;
mod listing;
mod managed;
mod npy;
mod parquet;
mod parts;
mod pattern;
mod rows;
mod slices;
mod strays;
mod survey;
mod table;
mod table_finder;
mod text;

pub use cell::{is_null_word, is_text_only, list_items, whole_number};
pub use error::TableError;
pub use field::TableField;
pub use kind::{IdKind, Kind};
pub use layout::TableShape;
pub use listing::{Listing, SeedListing};
pub use parts::Part;
pub use rows::{Places, Rows};
pub use table::{Reading, Table};
