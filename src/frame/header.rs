//! The bytes before a frame's Arrow stream.

use std::ops::Range;

use bytes::{Buf, BufMut};

use super::FrameError;

const MAGIC: &[u8; 8] = b"GFEEDBAT";
const VERSION: u32 = 1;
/// The magic, the version and the two lengths.
const FIELDS_BYTES: usize = 24;
/// The header's length as written.
pub const HEADER_BYTES: usize = 64;

pub fn encode(payload_bytes: usize) -> [u8; HEADER_BYTES] {
    let mut header = [0; HEADER_BYTES];
    let mut fields = &mut header[..];
    fields.put_slice(MAGIC);
    fields.put_u32_le(VERSION);
    fields.put_u32_le(HEADER_BYTES as u32);
    fields.put_u64_le(payload_bytes as u64);
    header
}

/// Checks the header, and tells where in `frame` the payload lies.
pub fn payload_range(frame: &[u8]) -> Result<Range<usize>, FrameError> {
    if !MAGIC.starts_with(&frame[..frame.len().min(MAGIC.len())]) {
        return Err(FrameError::Magic);
    }
    let truncated = |expected_bytes| FrameError::Truncated { found_bytes: frame.len() as u64, expected_bytes };
    let mut fields = frame.get(MAGIC.len()..FIELDS_BYTES).ok_or_else(|| truncated(HEADER_BYTES as u64))?;
    let (version, header_bytes, payload_bytes) = (fields.get_u32_le(), fields.get_u32_le(), fields.get_u64_le());
    if version != VERSION {
        return Err(FrameError::Version { found: version, supported: VERSION });
    }
    if (header_bytes as usize) < FIELDS_BYTES || !header_bytes.is_multiple_of(8) {
        return Err(FrameError::Damaged(format!("its header claims to have {header_bytes} bytes")));
    }
    let end = payload_bytes.saturating_add(header_bytes.into());
    if end > frame.len() as u64 {
        return Err(truncated(end));
    }
    Ok(header_bytes as usize..end as usize)
}
