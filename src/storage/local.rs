//! Files on this host.

use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use bytes::Bytes;
use rustix::buffer::spare_capacity;
use rustix::io::{pread, retry_on_intr};

use super::file::ReadRange;
use super::{DirEntry, File, Location, StorageError};

pub(super) fn stat(at: &Location, path: &Path) -> Result<DirEntry, StorageError> {
    fs::metadata(path).map(|metadata| entry(at.clone(), &metadata)).map_err(|cause| error(at, cause))
}

pub(super) fn list(folder: &Location, path: &Path) -> Result<Vec<DirEntry>, StorageError> {
    if !stat(folder, path)?.is_dir {
        return Err(StorageError::WrongKind { at: folder.clone(), expected: "a folder", found: "a file" });
    }
    let mut entries = Vec::new();
    for item in fs::read_dir(path).map_err(|cause| error(folder, cause))? {
        let item = item.map_err(|cause| error(folder, cause))?;
        let location = folder.child(&item.file_name());
        // A broken link stays in the list: whoever needs it gets an error on opening it, and nobody else is stopped.
        match fs::metadata(item.path()).or_else(|_| item.metadata()) {
            Ok(metadata) => entries.push(entry(location, &metadata)),
            Err(cause) if cause.kind() == ErrorKind::NotFound => {}
            Err(cause) => return Err(error(&location, cause)),
        }
    }
    Ok(entries)
}

pub(super) fn open(at: &Location, path: &Path) -> Result<File, StorageError> {
    // Looked at first, since opening a pipe would wait for a writer.
    let kind = fs::metadata(path).map_err(|cause| error(at, cause))?.file_type();
    if !kind.is_file() {
        let found = if kind.is_dir() { "a folder" } else { "a pipe, socket or device" };
        return Err(StorageError::WrongKind { at: at.clone(), expected: "a file", found });
    }
    let file = fs::File::open(path).map_err(|cause| error(at, cause))?;
    let size_bytes = file.metadata().map_err(|cause| error(at, cause))?.len();
    Ok(File::new(at.clone(), size_bytes, file))
}

impl ReadRange for fs::File {
    fn read_range(&self, at: &Location, offset: u64, len: usize) -> Result<Bytes, StorageError> {
        // Unlike `read_exact_at`, this needs no zeroed buffer.
        let mut bytes = Vec::with_capacity(len);
        while bytes.len() < len {
            let position = offset + bytes.len() as u64;
            match retry_on_intr(|| pread(self, spare_capacity(&mut bytes), position)) {
                Ok(0) => return Err(error(at, ErrorKind::UnexpectedEof.into())),
                outcome => outcome.map_err(|cause| error(at, cause.into()))?,
            };
        }
        bytes.truncate(len);
        Ok(bytes.into())
    }
}

fn entry(location: Location, metadata: &Metadata) -> DirEntry {
    let as_ns = |seconds: i64, ns: i64| i128::from(seconds) * 1_000_000_000 + i128::from(ns);
    DirEntry {
        location,
        is_dir: metadata.is_dir(),
        size_bytes: metadata.len(),
        modified_ns: as_ns(metadata.mtime(), metadata.mtime_nsec()),
        change_mark: Some(as_ns(metadata.ctime(), metadata.ctime_nsec())),
    }
}

fn error(at: &Location, cause: io::Error) -> StorageError {
    let at = at.clone();
    match cause.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory => StorageError::NotFound { at },
        ErrorKind::UnexpectedEof | ErrorKind::StaleNetworkFileHandle => StorageError::Changed { at },
        _ => StorageError::Local { at, cause },
    }
}
