//! Names, lists, locks and removes the cache's folders.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub const BUILDING: &str = "building";
pub const KEYS: &str = "keys";

/// Each format has a folder of its own, so that two releases can share a cache.
pub fn root_of(cache_dir: &Path, format_version: u32) -> PathBuf {
    cache_dir.join(format!("graphs-v{format_version}"))
}

pub fn entries_in(root: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    children(root).filter(|path| !path.ends_with(BUILDING) && !path.ends_with(KEYS))
}

pub fn name_of(path: &Path) -> Option<&str> {
    path.file_name()?.to_str()
}

/// Unpublishes an entry in one step, then removes it.
pub fn discard(entry: &Path, root: &Path) -> io::Result<()> {
    let trash = root.join(BUILDING).join(format!("discarded-{:016x}", fastrand::u64(..)));
    match fs::rename(entry, &trash) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        _ => drop(fs::remove_dir_all(&trash)),
    }
    Ok(())
}

pub fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|child| child.path())
}

/// Opens and locks a folder. None if it is not there, is locked against us, or was renamed before we had the lock.
pub fn try_lock(path: &Path, lock: fn(&File) -> Result<(), TryLockError>) -> io::Result<Option<File>> {
    let folder = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        opened => opened?,
    };
    match lock(&folder) {
        Ok(()) => Ok(is_at(&folder, path).then_some(folder)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

pub fn is_at(folder: &File, path: &Path) -> bool {
    let identity = |metadata: io::Result<fs::Metadata>| metadata.ok().map(|metadata| (metadata.dev(), metadata.ino()));
    identity(fs::metadata(path)).is_some_and(|at_path| identity(folder.metadata()) == Some(at_path))
}
