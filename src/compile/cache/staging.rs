//! An entry while it is being written.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use bytemuck::Pod;
use parking_lot::Mutex;
use rustix::fs::AtFlags;
use serde::Serialize;
use xxhash_rust::xxh3::Xxh3;

use super::entry::{FileRecord, MANIFEST, Manifest, create_in, open_in, write_stamp};
use super::folders::{children, is_at};
use crate::compile::CompileError;
use crate::graph::mapped::Mapped;

/// The page cache gives a file huge pages only where it is written in aligned blocks of their size.
const HUGE_PAGE_BYTES: usize = 2 << 20;

/// A locked folder that nobody reads. It is removed unless it is published.
pub struct Staging {
    folder: File,
    path: PathBuf,
    cache_root: PathBuf,
    files: Mutex<BTreeMap<String, FileRecord>>,
}

impl Staging {
    pub(super) fn new(folder: File, path: PathBuf, cache_root: PathBuf) -> io::Result<Self> {
        children(&path).try_for_each(fs::remove_file)?;
        Ok(Self { folder, path, cache_root, files: Mutex::default() })
    }

    pub fn error(&self, source: io::Error) -> CompileError {
        CompileError::Cache { folder: self.cache_root.clone(), source }
    }

    /// Where to make nameless files, which vanish with the process.
    pub fn scratch_folder(&self) -> &Path {
        &self.path
    }

    /// Starts a file, in place of any of that name.
    pub fn create(&self, name: &str) -> Result<Writer<'_>, CompileError> {
        let file = create_in(&self.folder, name).map_err(|error| self.error(error))?;
        Ok(Writer {
            staging: self,
            name: name.to_owned(),
            file,
            block: Vec::new(),
            block_bytes: HUGE_PAGE_BYTES,
            hasher: Box::default(),
            bytes: 0,
        })
    }

    /// A file that has been finished.
    pub fn map(&self, name: &str) -> Result<Mapped, CompileError> {
        open_in(&self.folder, name).and_then(|file| Mapped::new(&file)).map_err(|error| self.error(error))
    }

    /// Returns the folder, with a shared lock on it.
    pub(super) fn publish(self, contents: &impl Serialize, to: &Path) -> io::Result<File> {
        let manifest = Manifest { files: self.files.lock().clone(), contents: serde_json::to_value(contents)? };
        create_in(&self.folder, MANIFEST)?.write_all(&manifest.encode()?)?;
        write_stamp(&self.folder, &manifest.stamp(&self.folder)?)?;
        self.folder.lock_shared()?;
        if !is_at(&self.folder, &self.path) {
            return Err(io::Error::new(io::ErrorKind::NotFound, "it was deleted during the compile"));
        }
        fs::rename(&self.path, to)?;
        self.folder.try_clone()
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
}

impl Writer<'_> {
    /// Gives up huge pages for a smaller buffer, if it would take more than this.
    pub fn with_buffer_limit(self, bytes: usize) -> Self {
        Self { block_bytes: 1 << bytes.clamp(4096, HUGE_PAGE_BYTES).ilog2(), ..self }
    }

    pub fn append<T: Pod>(&mut self, values: &[T]) -> Result<(), CompileError> {
        self.write_all(bytemuck::cast_slice(values)).map_err(|error| self.staging.error(error))
    }

    /// Adds the file to the entry, and maps it.
    pub fn finish(mut self) -> Result<Mapped, CompileError> {
        let map = self.flush().and_then(|()| Mapped::new(&self.file)).map_err(|error| self.staging.error(error))?;
        self.staging.files.lock().insert(self.name, FileRecord { bytes: self.bytes, xxh3: self.hasher.digest() });
        Ok(map)
    }

    pub fn abandon(self) -> Result<(), CompileError> {
        rustix::fs::unlinkat(&self.staging.folder, &self.name, AtFlags::empty())
            .map_err(|error| self.staging.error(error.into()))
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
        self.file.write_all(&self.block)?;
        self.bytes += self.block.len() as u64;
        self.block.clear();
        Ok(())
    }
}
