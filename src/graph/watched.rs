//! A mapped file of the cache, and whether it still holds what was compiled.
//!
//! The kernel sets a file's times before it changes the bytes. So if the times are as they were after some bytes have
//! been read, those bytes were sound. A notification would come only after the write, which is too late.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::time::Instant;

use parking_lot::Mutex;
use xxhash_rust::xxh3::Xxh3;

use super::error::GraphError;
use super::limits::DescriptorPermit;
use super::mapped::Mapped;
use crate::work::Progress;

const UNREADABLE: &str = "cannot be read from the disk";

#[derive(Debug)]
pub struct WatchedFile {
    /// No two have the same, even for one file.
    pub(super) id: u64,
    pub(super) file: File,
    map: Mapped,
    /// If so, its size and modification time say nothing, and each change is judged by the checksum.
    may_grow: bool,
    path: PathBuf,
    xxh3: u64,
    at_opening: Metadata,
    /// The change time at which its bytes were last known to be sound.
    sound_at_ns: AtomicI64,
    opened: Instant,
    /// When [`Self::check_if_due`] next looks, counted from `opened`.
    due_us: AtomicU64,
    /// Held while it is read in full, so that one thread does that for all.
    checking: Mutex<()>,
    damage: OnceLock<&'static str>,
    _permit: DescriptorPermit,
}

impl WatchedFile {
    /// Takes the file to be sound as it is now. [`Self::compare_checksum`] finds out.
    ///
    /// With `first_bytes` it stands for only so many, and more may be written after them.
    pub fn new(file: File, path: PathBuf, xxh3: u64, first_bytes: Option<u64>) -> io::Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let (at_opening, whole) = (file.metadata()?, Mapped::new(&file)?);
        Ok(Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            _permit: DescriptorPermit::take()?,
            map: first_bytes.and_then(|bytes| whole.part(0, bytes as usize)).unwrap_or(whole),
            may_grow: first_bytes.is_some(),
            file,
            path,
            xxh3,
            sound_at_ns: AtomicI64::new(nanoseconds(at_opening.ctime(), at_opening.ctime_nsec())),
            at_opening,
            opened: Instant::now(),
            due_us: AtomicU64::new(0),
            checking: Mutex::default(),
            damage: OnceLock::new(),
        })
    }

    pub fn map(&self) -> &Mapped {
        &self.map
    }

    pub fn at_opening(&self) -> &Metadata {
        &self.at_opening
    }

    /// Whether it is known to be damaged. This costs one system call, and never reads the file.
    pub fn is_damaged(&self) -> bool {
        self.look().is_err()
    }

    /// Passes only if all that has been read of it so far was sound.
    ///
    /// It costs one system call, unless the change time alone has moved. That may be a harmless `rm` or `chmod`, or a
    /// write whose modification time was put back, and only reading the whole file tells which.
    pub fn check(&self) -> Result<(), GraphError> {
        self.find_damage().map_err(|problem| {
            GraphError::at(self.path.display(), format!("this file of the cache {problem} while its graph was open"))
        })
    }

    /// [`Self::check`] at most once a millisecond, for use before reading. Passing it proves nothing.
    pub fn check_if_due(&self, now: Instant) -> Result<(), GraphError> {
        const INTERVAL_US: u64 = 1000;
        let now_us = now.saturating_duration_since(self.opened).as_micros() as u64;
        if now_us < self.due_us.load(Ordering::Relaxed) && self.damage.get().is_none() {
            return Ok(());
        }
        self.check().inspect(|()| self.due_us.store(now_us + INTERVAL_US, Ordering::Relaxed))
    }

    /// Reads it in full. The error is a phrase that follows the file's name.
    pub fn compare_checksum(&self, progress: &Progress) -> Result<(), &'static str> {
        const STRETCH_BYTES: usize = 32 << 20;
        let mut hasher = Xxh3::new();
        for (index, stretch) in self.map.bytes().chunks(STRETCH_BYTES).enumerate() {
            if !self.map.load(index * STRETCH_BYTES, stretch.len()) {
                return Err(UNREADABLE);
            }
            hasher.update(stretch);
            progress.advance(stretch.len() as u64);
        }
        if hasher.digest() == self.xxh3 { Ok(()) } else { Err("has the wrong checksum") }
    }

    fn find_damage(&self) -> Result<(), &'static str> {
        let is_known = |changed_ns| changed_ns == self.sound_at_ns.load(Ordering::SeqCst);
        if is_known(self.look()?) {
            return Ok(());
        }
        let _turn = self.checking.lock();
        let changed_ns = self.look()?;
        if !is_known(changed_ns) {
            if self.compare_checksum(&Progress::default()).is_err() {
                return Err(self.damage.get_or_init(|| "was changed"));
            }
            self.sound_at_ns.store(changed_ns, Ordering::SeqCst);
        }
        Ok(())
    }

    /// Gives the change time, unless damage shows without reading the file.
    fn look(&self) -> Result<i64, &'static str> {
        if let Some(problem) = self.damage.get() {
            return Err(problem);
        }
        let modified_ns = nanoseconds(self.at_opening.mtime(), self.at_opening.mtime_nsec());
        let problem = match rustix::fs::fstat(&self.file) {
            Ok(now) if (now.st_size as usize) < self.map.bytes().len() => "changed its size",
            Ok(now) if !self.may_grow && now.st_size as u64 != self.at_opening.len() => "changed its size",
            Ok(now) if !self.may_grow && nanoseconds(now.st_mtime, now.st_mtime_nsec as i64) != modified_ns => {
                "was written to"
            }
            Ok(now) if !self.map.has_faulted() => return Ok(nanoseconds(now.st_ctime, now.st_ctime_nsec as i64)),
            _ => "became unreadable",
        };
        Err(self.damage.get_or_init(|| problem))
    }
}

/// Only ever compared for equality, so it may wrap.
fn nanoseconds(seconds: i64, fraction_ns: i64) -> i64 {
    seconds.wrapping_mul(1_000_000_000).wrapping_add(fraction_ns)
}
