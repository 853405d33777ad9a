//! Asks the kernel whether a local file is open for writing.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

/// The libc crate lacks it for glibc. It has this value on x86-64 and AArch64.
const F_SETSIG: libc::c_int = 10;

/// False also where that cannot be told: for another user's file, or a writer on another host.
pub(super) fn is_open_for_writing(path: &Path) -> bool {
    let Some(Ok(file)) = path.is_file().then(|| File::open(path)) else { return false };
    // A lease for reading is refused while the file has a writer. One that comes before `file` is closed sends this
    // process a signal: SIGIO would end it, and SIGURG is ignored.
    // SAFETY: both commands take one integer, and the descriptor is open until after the calls.
    let is_refused = unsafe {
        libc::fcntl(file.as_raw_fd(), F_SETSIG, libc::SIGURG) == 0
            && libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_RDLCK) != 0
    };
    // NFS refuses in the same way whenever its server has not delegated the file.
    is_refused
        && io::Error::last_os_error().raw_os_error() == Some(libc::EAGAIN)
        && rustix::fs::fstatfs(&file).is_ok_and(|disk| LOCAL_FILE_SYSTEMS.contains(&(disk.f_type as u32)))
}

/// ext4, XFS, Btrfs, tmpfs, overlayfs and ZFS.
const LOCAL_FILE_SYSTEMS: [u32; 6] = [0xef53, 0x5846_5342, 0x9123_683e, 0x0102_1994, 0x794c_7630, 0x2fc1_2fc1];
