//! CSV, TSV and the like.
//!
//! A file is split into cells once, a chunk of lines on each thread. That settles each column's type. The cells wait in
//! a scratch file, and the caller casts them.

mod banner;
mod block;
mod chunks;
mod column;
mod delimiter;
mod head;
mod part;
mod quotes;
mod records;
mod store;

pub use banner::Banner;
pub use chunks::Compression;
pub use part::TextPart;
pub use store::CellStore;
