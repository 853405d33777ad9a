//! An entry while it is being written.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use bytemuck::Pod;
use parking_lot::Mutex;
use serde::Serialize;
use xxhash_rust::xxh3::Xxh3;

use super::entry::{stamp, write_stamp};
use super::files::{create_in, damaged, file_stamp, open_in, remove_in};
use super::folders::{children, is_at};
use super::manifest::{FileRecord, MANIFEST, Manifest, PACK};
use crate::compile::CompileError;
use crate::graph::fault_count;
use crate::graph::mapped::Mapped;

/// Smaller arrays are copied into one file, since each file costs a mapping, a descriptor and a look for each batch.
/// Larger ones stay where they were written, so they are never copied and clients can map them.
const OWN_FILE_FROM_BYTES: u64 = 16 << 20;
/// In the pack, a small array starts on a cache line, and one of a page or more on a page.
const ALIGNMENT_BYTES: [u64; 2] = [64, 4096];
/// Some file systems keep times only to the second, or two.
const BACKDATING: Duration = Duration::from_secs(2);
/// The page cache gives a file huge pages only where it is written in aligned blocks of their size.
const BLOCK_BYTES: usize = crate::work::HUGE_PAGE_BYTES;

/// A locked folder that nobody reads. It is removed unless it is published.
pub struct Staging {
    folder: File,
    path: PathBuf,
    cache_root: PathBuf,
    /// The finished ones, each with its stamp.
    files: Mutex<BTreeMap<String, (FileRecord, String)>>,
    /// Whether something else may have changed a file between two of its writes.
    is_doubtful: AtomicBool,
    may_grow: AtomicBool,
    faults_before: u64,
}

impl Staging {
    pub(super) fn new(folder: File, path: PathBuf, cache_root: PathBuf) -> io::Result<Self> {
        children(&path).try_for_each(fs::remove_file)?;
        let (files, is_doubtful, may_grow) = Default::default();
        Ok(Self { folder, path, cache_root, files, is_doubtful, may_grow, faults_before: fault_count() })
    }

    pub fn error(&self, source: io::Error) -> CompileError {
        CompileError::of_cache(&self.cache_root, source)
    }

    /// Where to make nameless files, which vanish with the process.
    pub fn scratch_folder(&self) -> &Path {
        &self.path
    }

    /// Starts a file, in place of any of that name.
    pub fn create(&self, name: &str) -> Result<Writer<'_>, CompileError> {
        Writer::new(self, name).map_err(|error| self.error(error))
    }

    /// A file that has been finished.
    pub fn map(&self, name: &str) -> Result<Mapped, CompileError> {
        let whole =
            open_in(&self.folder, name).and_then(|file| Mapped::new(&file)).map_err(|error| self.error(error))?;
        // A file that is shared with other entries may be longer.
        let bytes = self.files.lock().get(name).map(|(record, _)| record.bytes as usize);
        Ok(bytes.and_then(|bytes| whole.part(0, bytes)).unwrap_or(whole))
    }

    /// Lets a later entry [extend](Self::extend) this one's files in place.
    pub fn allow_growth(&self) {
        self.may_grow.store(true, Ordering::Relaxed);
    }

    pub(super) fn folder(&self) -> &File {
        &self.folder
    }

    /// Adds a finished file to the entry.
    pub(super) fn record(&self, name: &str, record: FileRecord, file: &File) -> io::Result<()> {
        self.files.lock().insert(name.to_owned(), (record, file_stamp(&file.metadata()?)));
        Ok(())
    }

    /// Takes a finished file out of the entry.
    pub fn remove(&self, name: &str) -> Result<(), CompileError> {
        self.files.lock().remove(name);
        remove_in(&self.folder, name).map_err(|error| self.error(error))
    }

    /// Fails if the build may have read what it did not write.
    pub(super) fn check_undisturbed(&self) -> io::Result<()> {
        if !is_at(&self.folder, &self.path) {
            return Err(io::Error::new(io::ErrorKind::NotFound, "its folder was deleted"));
        }
        if fault_count() != self.faults_before {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "a mapped file became unreadable"));
        }
        Ok(())
    }

    /// Packs the small arrays, then writes the manifest and returns its bytes.
    pub(super) fn seal(&self, contents: &impl Serialize) -> io::Result<Vec<u8>> {
        let packed = self.pack()?;
        let finished = self.files.lock();
        let files = finished.iter().map(|(name, (record, _))| (name.clone(), *record)).collect();
        let may_grow = self.may_grow.load(Ordering::Relaxed);
        let manifest = Manifest { files, packed, may_grow, contents: serde_json::to_value(contents)? }.encode()?;
        create_in(&self.folder, MANIFEST)?.write_all(&manifest)?;
        // With no stamp, or one that a file no longer has, the entry is read in full when it is opened.
        if !self.is_doubtful.load(Ordering::Relaxed) {
            write_stamp(&self.folder, &stamp(finished.values().map(|(_, file_stamp)| file_stamp.clone())))?;
        }
        Ok(manifest)
    }

    /// Returns the folder, with a shared lock on it.
    pub(super) fn publish(&self, to: &Path) -> io::Result<File> {
        self.folder.lock_shared()?;
        self.check_undisturbed()?;
        fs::rename(&self.path, to)?;
        self.folder.try_clone()
    }

    fn pack(&self) -> io::Result<BTreeMap<String, (u64, FileRecord)>> {
        let is_small = |_: &String, (record, _): &mut (FileRecord, String)| record.bytes < OWN_FILE_FROM_BYTES;
        let small: Vec<_> = self.files.lock().extract_if(.., is_small).collect();
        let mut packed = BTreeMap::new();
        if small.is_empty() {
            return Ok(packed);
        }
        let (mut pack, mut buffer) = (Writer::new(self, PACK)?, vec![0; 64 << 10]);
        for (name, (record, _)) in small {
            let alignment_bytes = ALIGNMENT_BYTES[usize::from(record.bytes >= ALIGNMENT_BYTES[1])];
            let offset = pack.position().next_multiple_of(alignment_bytes);
            pack.write_all(&vec![0; (offset - pack.position()) as usize])?;
            let (mut file, mut hasher) = (open_in(&self.folder, &name)?.take(record.bytes), Xxh3::new());
            while let count @ 1.. = file.read(&mut buffer)? {
                hasher.update(&buffer[..count]);
                pack.write_all(&buffer[..count])?;
            }
            if hasher.digest() != record.xxh3 {
                return Err(damaged(&name, "has the wrong checksum"));
            }
            remove_in(&self.folder, &name)?;
            packed.insert(name, (offset, record));
        }
        pack.add_to_entry()?;
        Ok(packed)
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        if is_at(&self.folder, &self.path) {
            let _ = fs::remove_dir_all(&self.path);
        }
    }
}

/// Appends to a file of the entry.
pub struct Writer<'a> {
    staging: &'a Staging,
    name: String,
    file: File,
    block: Vec<u8>,
    block_bytes: usize,
    hasher: Box<Xxh3>,
    bytes: u64,
    /// As its last write left it.
    stamp: String,
}

impl<'a> Writer<'a> {
    fn new(staging: &'a Staging, name: &str) -> io::Result<Self> {
        let file = create_in(&staging.folder, name)?;
        Ok(Self {
            staging,
            name: name.to_owned(),
            stamp: file_stamp(&file.metadata()?),
            file,
            block: Vec::new(),
            block_bytes: BLOCK_BYTES,
            hasher: Box::default(),
            bytes: 0,
        })
    }

    /// Gives up huge pages for a smaller buffer, if it would take more than this.
    pub fn with_buffer_limit(self, bytes: usize) -> Self {
        Self { block_bytes: 1 << bytes.clamp(4096, BLOCK_BYTES).ilog2(), ..self }
    }

    pub fn append<T: Pod>(&mut self, values: &[T]) -> Result<(), CompileError> {
        self.write_all(bytemuck::cast_slice(values)).map_err(|error| self.staging.error(error))
    }

    /// Adds the file to the entry, and maps it.
    pub fn finish(mut self) -> Result<Mapped, CompileError> {
        self.add_to_entry().and_then(|()| Mapped::new(&self.file)).map_err(|error| self.staging.error(error))
    }

    pub fn abandon(self) -> Result<(), CompileError> {
        remove_in(&self.staging.folder, &self.name).map_err(|error| self.staging.error(error))
    }

    fn position(&self) -> u64 {
        self.bytes + self.block.len() as u64
    }

    fn add_to_entry(&mut self) -> io::Result<()> {
        self.flush()?;
        // A write within the same tick of the clock would otherwise leave the time as it is, and go unseen.
        let _ = self.file.set_modified(SystemTime::now() - BACKDATING);
        let record = FileRecord { bytes: self.bytes, xxh3: self.hasher.digest() };
        self.staging.record(&self.name, record, &self.file)
    }
}

impl Write for Writer<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = &bytes[..bytes.len().min(self.block_bytes - self.block.len())];
        self.block.extend_from_slice(taken);
        if self.block.len() == self.block_bytes {
            self.flush()?;
        }
        Ok(taken.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.hasher.update(&self.block);
        if file_stamp(&self.file.metadata()?) != self.stamp {
            self.staging.check_undisturbed()?;
            self.staging.is_doubtful.store(true, Ordering::Relaxed);
        }
        self.file.write_all(&self.block)?;
        self.stamp = file_stamp(&self.file.metadata()?);
        self.bytes += self.block.len() as u64;
        self.block.clear();
        Ok(())
    }
}
