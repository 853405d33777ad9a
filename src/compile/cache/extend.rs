//! Gives an entry an array that starts with another entry's, without a second copy of it on disk.
//!
//! The two share one file through a hard link, and each maps as many of its bytes as it knows. Bytes that are there are
//! never written again.

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::{FileExt, PermissionsExt};

use rustix::fs::{AtFlags, Mode, OFlags};
use xxhash_rust::xxh3::Xxh3;

use super::entry::CacheEntry;
use super::files::{damaged, remove_in};
use super::manifest::FileRecord;
use super::staging::Staging;
use crate::compile::CompileError;

impl Staging {
    /// Adds the array `name`: that of `earlier`, and then `added`.
    pub fn extend(&self, earlier: &CacheEntry, name: &str, added: &[u8]) -> Result<(), CompileError> {
        let old = earlier.stored(name).map_err(|error| self.error(error))?;
        let mut hasher = Xxh3::new();
        hasher.update(old.map.bytes());
        if earlier.checksum(name).ok() != Some(hasher.digest()) {
            return Err(self.error(damaged(name, "has the wrong checksum")));
        }
        hasher.update(added);
        let old_bytes = old.map.bytes().len() as u64;
        if old.shared_file_id().is_some() {
            match self.link_and_append(earlier, name, old_bytes, added) {
                Ok(Some(file)) => {
                    let record = FileRecord { bytes: old_bytes + added.len() as u64, xxh3: hasher.digest() };
                    return self.record(name, record, &file).map_err(|error| self.error(error));
                }
                // A copy is always possible, and reports a full disk by itself.
                Ok(None) | Err(_) => drop(remove_in(self.folder(), name)),
            }
        }
        let mut writer = self.create(name)?;
        [old.map.bytes(), added].into_iter().try_for_each(|bytes| writer.append(bytes))?;
        writer.finish().map(drop)
    }

    /// None if another graph has put other bytes after the old ones, or is doing so.
    fn link_and_append(
        &self,
        earlier: &CacheEntry,
        name: &str,
        old_bytes: u64,
        added: &[u8],
    ) -> io::Result<Option<File>> {
        let (from, to) = (earlier.folder(), self.folder());
        rustix::fs::linkat(from, name, to, name, AtFlags::empty())?;
        let open = |access| {
            Ok::<_, io::Error>(File::from(rustix::fs::openat(to, name, access | OFlags::CLOEXEC, Mode::empty())?))
        };
        let reader = open(OFlags::RDONLY)?;
        if !earlier.is_file(name, &reader) || reader.try_lock().is_err() {
            return Ok(None);
        }
        // A compile that was killed may have written some of these very bytes.
        let present_bytes = reader.metadata()?.len().saturating_sub(old_bytes).min(added.len() as u64) as usize;
        let (present, missing) = added.split_at(present_bytes);
        let mut buffer = vec![0; present.len().min(1 << 20)];
        for (piece, offset) in present.chunks(1 << 20).zip((old_bytes..).step_by(1 << 20)) {
            reader.read_exact_at(&mut buffer[..piece.len()], offset)?;
            if buffer[..piece.len()] != *piece {
                return Ok(None);
            }
        }
        if !missing.is_empty() {
            reader.set_permissions(Permissions::from_mode(0o644))?;
            let writer = open(OFlags::WRONLY);
            reader.set_permissions(Permissions::from_mode(0o444))?;
            writer?.write_all_at(missing, old_bytes + present_bytes as u64)?;
        }
        Ok(Some(reader))
    }
}
