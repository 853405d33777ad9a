//! A published entry: its files checked and mapped.
//!
//! Reading every byte at each start would take minutes for a large graph. So an entry is read in full only when its
//! stamp, made of the boot's id and each file's inode, size and change time, differs from that of its last check. The
//! boot's id also covers writes that a power cut lost, which is why nothing here is synced to disk.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::SystemTime;

use serde::de::DeserializeOwned;

use super::files::{create_in, damaged, file_stamp, missing, open_in, read_in, remove_in};
use super::folders::is_at;
use super::manifest::{MANIFEST, Manifest, PACK};
use crate::graph::mapped::Mapped;
use crate::graph::{DescriptorPermit, StoredArray, WatchedFile};
use crate::work::Progress;

const STAMP: &str = "checked";

/// While one exists, no process evicts its folder.
#[derive(Debug)]
pub struct CacheEntry {
    pub name: String,
    path: PathBuf,
    folder: File,
    manifest: Manifest,
    files: BTreeMap<String, Arc<WatchedFile>>,
    arrays: BTreeMap<String, Arc<StoredArray>>,
    _folder_permit: DescriptorPermit,
}

impl CacheEntry {
    /// Opens a locked folder. Fails with `InvalidData` if it is damaged.
    pub(super) fn open(folder: File, root: &Path, name: &str, progress: &Progress) -> io::Result<Self> {
        let manifest =
            Manifest::decode(&read_in(&folder, MANIFEST)?).ok_or_else(|| damaged(MANIFEST, "is unreadable"))?;
        let path = root.join(name);
        let (mut files, mut arrays) = (BTreeMap::new(), BTreeMap::new());
        for (name, record) in &manifest.files {
            let first_bytes = (manifest.may_grow && name != PACK).then_some(record.bytes);
            let file = Arc::new(WatchedFile::new(open_in(&folder, name)?, path.join(name), record.xxh3, first_bytes)?);
            if file.map().bytes().len() as u64 != record.bytes {
                return Err(damaged(name, "has the wrong size"));
            }
            arrays.insert(name.clone(), Arc::new(StoredArray::whole(file.clone())));
            files.insert(name.clone(), file);
        }
        for (name, (offset, record)) in &manifest.packed {
            let pack = files.get(PACK).cloned();
            let array = pack.and_then(|pack| StoredArray::packed(pack, *offset as usize, record.bytes as usize));
            arrays.insert(name.clone(), Arc::new(array.ok_or_else(|| damaged(PACK, "does not match the manifest"))?));
        }
        let _folder_permit = DescriptorPermit::take()?;
        let entry = Self { name: name.to_owned(), path, folder, manifest, files, arrays, _folder_permit };

        let stamp = stamp(entry.files().map(|file| file_stamp(file.at_opening())));
        if !read_in(&entry.folder, STAMP).is_ok_and(|checked| checked == stamp.as_bytes()) {
            progress.begin("checking the cached files", entry.size_bytes());
            for (name, file) in &entry.files {
                file.compare_checksum(progress).map_err(|problem| damaged(name, problem))?;
            }
            // If it cannot be kept, the next start checks again.
            let _ = write_stamp(&entry.folder, &stamp);
        }
        entry.mark_used();
        Ok(entry)
    }

    pub fn contents<T: DeserializeOwned>(&self) -> io::Result<T> {
        T::deserialize(&self.manifest.contents).map_err(|error| damaged(MANIFEST, &error.to_string()))
    }

    pub fn files(&self) -> impl Iterator<Item = &Arc<WatchedFile>> {
        self.files.values()
    }

    pub fn stored(&self, name: &str) -> io::Result<Arc<StoredArray>> {
        self.arrays.get(name).cloned().ok_or_else(|| missing(name))
    }

    /// [`Self::stored`] for an array that must hold `count` values of one size.
    pub fn column(&self, name: &str, count: u64, value_bytes: usize) -> io::Result<Arc<StoredArray>> {
        let array = self.stored(name)?;
        let has_size = count.checked_mul(value_bytes as u64) == Some(array.map.bytes().len() as u64);
        if has_size { Ok(array) } else { Err(damaged(name, "does not match the manifest")) }
    }

    /// [`Self::column`] for an array that no client gets.
    pub fn array(&self, name: &str, count: u64, value_bytes: usize) -> io::Result<Arc<Mapped>> {
        Ok(self.column(name, count, value_bytes)?.map.clone())
    }

    /// Of an array's bytes, wherever they lie.
    pub fn checksum(&self, name: &str) -> io::Result<u64> {
        let packed = self.manifest.packed.get(name).map(|(_, record)| record);
        packed.or(self.manifest.files.get(name)).map(|record| record.xxh3).ok_or_else(|| missing(name))
    }

    pub fn size_bytes(&self) -> u64 {
        self.manifest.files.values().map(|record| record.bytes).sum()
    }

    /// Whether its mappings hold what was compiled. Deleting or replacing a file does them no harm.
    pub(super) fn is_sound(&self) -> bool {
        let is_sound = self.files().all(|file| file.check().is_ok());
        if !is_sound {
            // A failing disk changes no stamp, and the next to open the entry must read it in full all the same.
            let _ = remove_in(&self.folder, STAMP);
        }
        is_sound
    }

    pub(super) fn folder(&self) -> &File {
        &self.folder
    }

    /// Whether that is the very file that it has mapped under this name.
    pub(super) fn is_file(&self, name: &str, file: &File) -> bool {
        let mapped = self.files.get(name).map(|mapped| mapped.at_opening().ino());
        file.metadata().is_ok_and(|metadata| Some(metadata.ino()) == mapped)
    }

    /// Whether another process would find it.
    pub(super) fn is_published(&self) -> bool {
        is_at(&self.folder, &self.path)
    }

    /// Eviction goes by the folder's modification time.
    pub(super) fn mark_used(&self) {
        let _ = self.folder.set_modified(SystemTime::now());
    }
}

/// `file_stamps` are in the order of the files' names.
pub(super) fn stamp(file_stamps: impl Iterator<Item = String>) -> String {
    static BOOT_ID: LazyLock<String> = LazyLock::new(|| {
        // Where /proc is hidden, each process checks for itself.
        std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_else(|_| fastrand::u128(..).to_string())
    });
    [BOOT_ID.clone()].into_iter().chain(file_stamps).collect()
}

pub(super) fn write_stamp(folder: &File, stamp: &str) -> io::Result<()> {
    create_in(folder, STAMP)?.write_all(stamp.as_bytes())
}
