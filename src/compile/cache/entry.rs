//! A published entry: its manifest, and its files checked and mapped.
//!
//! Reading every byte at each start would take minutes for a large graph. So an entry is read in full only when its
//! stamp, made of the boot's id and each file's inode, size and change time, differs from that of its last check. The
//! boot's id also covers writes that a power cut lost, which is why nothing here is synced to disk.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, LazyLock};
use std::time::SystemTime;

use rustix::fs::{AtFlags, Mode, OFlags};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use crate::graph::mapped::Mapped;
use crate::work::Progress;

pub const FORMAT_VERSION: u32 = 1;
pub(super) const MANIFEST: &str = "manifest";
const STAMP: &str = "checked";
const MAGIC: &[u8; 8] = b"GFEEDGRF";
const MAX_MANIFEST_BYTES: u64 = 256 << 20;

/// On disk: [`MAGIC`], the version as a u32, the XXH3 of the rest as a u64, then this as JSON.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Manifest {
    pub files: BTreeMap<String, FileRecord>,
    pub contents: serde_json::Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct FileRecord {
    pub bytes: u64,
    pub xxh3: u64,
}

impl Manifest {
    pub fn encode(&self) -> io::Result<Vec<u8>> {
        let json = serde_json::to_vec(self)?;
        Ok([&MAGIC[..], &FORMAT_VERSION.to_le_bytes(), &xxh3_64(&json).to_le_bytes(), &json].concat())
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let rest = bytes.strip_prefix(MAGIC)?.strip_prefix(&FORMAT_VERSION.to_le_bytes())?;
        let (checksum, json) = rest.split_first_chunk()?;
        let manifest: Self =
            (u64::from_le_bytes(*checksum) == xxh3_64(json)).then(|| serde_json::from_slice(json).ok())??;
        manifest.files.keys().all(|name| !name.contains('/')).then_some(manifest)
    }

    pub fn stamp(&self, folder: &File) -> io::Result<String> {
        static BOOT_ID: LazyLock<String> = LazyLock::new(|| {
            // Where /proc is hidden, each process checks for itself.
            std::fs::read_to_string("/proc/sys/kernel/random/boot_id")
                .unwrap_or_else(|_| fastrand::u128(..).to_string())
        });
        let mut stamp = BOOT_ID.clone();
        for name in self.files.keys() {
            let file = open_in(folder, name)?.metadata()?;
            stamp += &format!("{} {} {}.{:09}\n", file.ino(), file.len(), file.ctime(), file.ctime_nsec());
        }
        Ok(stamp)
    }
}

/// While one exists, no process evicts its folder.
#[derive(Debug)]
pub struct CacheEntry {
    folder: File,
    manifest: Manifest,
    stamp: String,
    maps: BTreeMap<String, Arc<Mapped>>,
    /// Opened once, so that they outlive the cache's folder. Only files that go to trainers need a descriptor.
    shared_files: BTreeMap<String, Arc<File>>,
}

impl CacheEntry {
    /// The end of the name of each file that [`Self::file`] can give.
    pub const SHARED: &str = ".shared";

    /// Opens a locked folder. Fails with `InvalidData` if it is damaged.
    pub(super) fn open(folder: File, progress: &Progress) -> io::Result<Self> {
        let manifest =
            Manifest::decode(&read_in(&folder, MANIFEST)?).ok_or_else(|| damaged(MANIFEST, "is unreadable"))?;
        let stamp = manifest.stamp(&folder)?;
        let mut entry = Self { folder, manifest, stamp, maps: BTreeMap::new(), shared_files: BTreeMap::new() };
        for (name, record) in &entry.manifest.files {
            let file = open_in(&entry.folder, name)?;
            if file.metadata()?.len() != record.bytes {
                return Err(damaged(name, "has the wrong size"));
            }
            entry.maps.insert(name.clone(), Arc::new(Mapped::new(&file)?));
            if name.ends_with(Self::SHARED) {
                entry.shared_files.insert(name.clone(), Arc::new(file));
            }
        }
        if !read_in(&entry.folder, STAMP).is_ok_and(|checked| checked == entry.stamp.as_bytes()) {
            entry.check(progress)?;
            // If it cannot be kept, the next start checks again.
            let _ = write_stamp(&entry.folder, &entry.stamp);
        }
        entry.mark_used();
        Ok(entry)
    }

    pub fn contents<T: DeserializeOwned>(&self) -> io::Result<T> {
        T::deserialize(&self.manifest.contents).map_err(|error| damaged(MANIFEST, &error.to_string()))
    }

    pub fn map(&self, name: &str) -> io::Result<Arc<Mapped>> {
        self.maps.get(name).cloned().ok_or_else(|| missing(name))
    }

    /// [`Self::map`] for a file that must hold `count` values of one size.
    pub fn array(&self, name: &str, count: u64, value_bytes: usize) -> io::Result<Arc<Mapped>> {
        let map = self.map(name)?;
        let has_size = count.checked_mul(value_bytes as u64) == Some(map.bytes().len() as u64);
        if has_size { Ok(map) } else { Err(damaged(name, "does not match the manifest")) }
    }

    pub fn file(&self, name: &str) -> io::Result<Arc<File>> {
        self.shared_files.get(name).cloned().ok_or_else(|| missing(name))
    }

    pub fn checksum(&self, name: &str) -> io::Result<u64> {
        self.manifest.files.get(name).map(|record| record.xxh3).ok_or_else(|| missing(name))
    }

    pub fn size_bytes(&self) -> u64 {
        self.manifest.files.values().map(|record| record.bytes).sum()
    }

    /// False if a file was written to since it was mapped. Deleting one does a mapping no harm.
    pub(super) fn is_untouched(&self) -> bool {
        !self.manifest.stamp(&self.folder).is_ok_and(|stamp| stamp != self.stamp)
    }

    /// Eviction goes by the folder's modification time.
    pub(super) fn mark_used(&self) {
        let _ = self.folder.set_modified(SystemTime::now());
    }

    fn check(&self, progress: &Progress) -> io::Result<()> {
        const STRETCH_BYTES: usize = 32 << 20;
        progress.begin("checking the cached files", self.size_bytes());
        for ((name, map), record) in self.maps.iter().zip(self.manifest.files.values()) {
            let mut hasher = Xxh3::new();
            for (index, stretch) in map.bytes().chunks(STRETCH_BYTES).enumerate() {
                if !map.load(index * STRETCH_BYTES, stretch.len()) {
                    return Err(damaged(name, "cannot be read from the disk"));
                }
                hasher.update(stretch);
                progress.advance(stretch.len() as u64);
            }
            if hasher.digest() != record.xxh3 {
                return Err(damaged(name, "has the wrong checksum"));
            }
        }
        Ok(())
    }
}

pub(super) fn write_stamp(folder: &File, stamp: &str) -> io::Result<()> {
    create_in(folder, STAMP)?.write_all(stamp.as_bytes())
}

/// Makes a file that only the descriptor returned can write to, in place of any of that name.
pub(super) fn create_in(folder: &File, name: &str) -> io::Result<File> {
    let _ = rustix::fs::unlinkat(folder, name, AtFlags::empty());
    let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    Ok(rustix::fs::openat(folder, name, flags, Mode::from_raw_mode(0o444))?.into())
}

pub(super) fn open_in(folder: &File, name: &str) -> io::Result<File> {
    match rustix::fs::openat(folder, name, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()) {
        Err(rustix::io::Errno::NOENT | rustix::io::Errno::NOTDIR) => Err(missing(name)),
        opened => Ok(opened?.into()),
    }
}

fn read_in(folder: &File, name: &str) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = open_in(folder, name)?.take(MAX_MANIFEST_BYTES).read_to_end(&mut bytes);
    read.map(|_| bytes).map_err(|error| damaged(name, &error.to_string()))
}

fn missing(name: &str) -> io::Error {
    damaged(name, "is missing")
}

fn damaged(name: &str, problem: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("the file {name:?} {problem}"))
}
