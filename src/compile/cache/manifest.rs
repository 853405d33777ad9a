//! What an entry says of its own files.

use std::collections::BTreeMap;
use std::io;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

pub const FORMAT_VERSION: u32 = 2;
pub const MANIFEST: &str = "manifest";
/// The file that holds all of an entry's small arrays.
pub const PACK: &str = "packed";
const MAGIC: &[u8; 8] = b"GFEEDGRF";

/// On disk: [`MAGIC`], the version as a u32, the XXH3 of the rest as a u64, then this as JSON.
#[derive(Debug, Serialize, Deserialize)]
pub struct Manifest {
    /// [`PACK`], and each array that has a file of its own.
    pub files: BTreeMap<String, FileRecord>,
    /// The other arrays, each with its offset in [`PACK`].
    pub packed: BTreeMap<String, (u64, FileRecord)>,
    /// Whether its files may be shared with a later entry, which writes more bytes after those recorded here.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_grow: bool,
    pub contents: serde_json::Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileRecord {
    pub bytes: u64,
    pub xxh3: u64,
}

impl Manifest {
    pub fn encode(&self) -> io::Result<Vec<u8>> {
        let json = serde_json::to_vec(self)?;
        Ok([&MAGIC[..], &FORMAT_VERSION.to_le_bytes(), &xxh3_64(&json).to_le_bytes(), &json].concat())
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let rest = bytes.strip_prefix(MAGIC)?.strip_prefix(&FORMAT_VERSION.to_le_bytes())?;
        let (checksum, json) = rest.split_first_chunk()?;
        let manifest: Self =
            (u64::from_le_bytes(*checksum) == xxh3_64(json)).then(|| serde_json::from_slice(json).ok())??;
        manifest.files.keys().all(|name| !name.contains('/')).then_some(manifest)
    }
}
