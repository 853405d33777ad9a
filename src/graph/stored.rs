//! An array in a file of the cache, and the file that a client gets of it.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::fs::{MemfdFlags, SealFlags};

use super::error::GraphError;
use super::limits::DescriptorPermit;
use super::mapped::Mapped;
use super::watched::WatchedFile;

#[derive(Debug, thiserror::Error)]
pub enum ShareError {
    #[error(transparent)]
    Damaged(#[from] GraphError),
    #[error(transparent)]
    Host(#[from] io::Error),
}

#[derive(Debug)]
pub struct StoredArray {
    pub map: Arc<Mapped>,
    file: Arc<WatchedFile>,
    /// Whether the file holds other arrays too.
    is_packed: bool,
    kept_copy: Mutex<Option<(File, DescriptorPermit)>>,
}

impl StoredArray {
    pub fn whole(file: Arc<WatchedFile>) -> Self {
        Self { map: Arc::new(file.map().clone()), file, is_packed: false, kept_copy: Mutex::default() }
    }

    /// None if the file has no such bytes, or they are not aligned for every number.
    pub fn packed(file: Arc<WatchedFile>, offset: usize, bytes: usize) -> Option<Self> {
        let map = Arc::new(file.map().part(offset, bytes)?);
        Some(Self { map, file, is_packed: true, kept_copy: Mutex::default() })
    }

    /// A read-only copy of this array and nothing else, checked just now. It may block.
    pub fn share(&self) -> Result<File, ShareError> {
        let file = sealed_copy(self.map.bytes());
        self.file.check()?;
        Ok(file?)
    }

    /// For what all clients keep mapped: they get one copy of a small array, and a large one's own file.
    pub fn share_for_long(&self) -> Result<File, ShareError> {
        if !self.is_packed {
            self.file.check()?;
            return Ok(self.file.file.try_clone()?);
        }
        let mut kept_copy = self.kept_copy.lock();
        let (copy, _) = match &mut *kept_copy {
            Some(kept) => kept,
            none => none.insert((self.share()?, DescriptorPermit::take()?)),
        };
        Ok(copy.try_clone()?)
    }

    /// Tells apart the files of the cache that clients get. None where they get a copy, which nothing can damage.
    pub fn shared_file_id(&self) -> Option<u64> {
        (!self.is_packed).then_some(self.file.id)
    }
}

fn sealed_copy(bytes: &[u8]) -> io::Result<File> {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let mut copy = File::from(rustix::fs::memfd_create("graphfeed-array", flags)?);
    copy.write_all(bytes)?;
    rustix::fs::fcntl_add_seals(&copy, SealFlags::WRITE | SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    // Before Linux 6.7 a sealed file can be mapped shared only through a read-only descriptor.
    Ok(File::open(format!("/proc/self/fd/{}", copy.as_raw_fd())).unwrap_or(copy))
}
