//! The streams: what each file says now, and the last version of it that loaded.

mod files;
mod table;

pub use files::{FileContent, Scan, StreamFiles};
pub use table::{ScanRequest, Stream, StreamState, Streams, Wanted};
