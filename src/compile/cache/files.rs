//! The files in an entry's folder, which is reached by its descriptor since it may be renamed.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;

use rustix::fs::{AtFlags, Mode, OFlags};

const MAX_READ_BYTES: u64 = 256 << 20;

/// Makes a file that only the descriptor returned can write to, in place of any of that name.
pub fn create_in(folder: &File, name: &str) -> io::Result<File> {
    let _ = remove_in(folder, name);
    let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    Ok(rustix::fs::openat(folder, name, flags, Mode::from_raw_mode(0o444))?.into())
}

pub fn open_in(folder: &File, name: &str) -> io::Result<File> {
    // Opening a pipe that has taken the file's place would otherwise wait for a writer.
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    let file = match rustix::fs::openat(folder, name, flags, Mode::empty()) {
        Err(rustix::io::Errno::NOENT | rustix::io::Errno::NOTDIR) => return Err(missing(name)),
        opened => File::from(opened?),
    };
    if file.metadata()?.is_file() { Ok(file) } else { Err(damaged(name, "is not a plain file")) }
}

pub fn read_in(folder: &File, name: &str) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = open_in(folder, name)?.take(MAX_READ_BYTES).read_to_end(&mut bytes);
    read.map(|_| bytes).map_err(|error| damaged(name, &error.to_string()))
}

pub fn remove_in(folder: &File, name: &str) -> io::Result<()> {
    Ok(rustix::fs::unlinkat(folder, name, AtFlags::empty())?)
}

/// A line that differs after anything has been done to the file.
pub fn file_stamp(file: &Metadata) -> String {
    format!("{} {} {}.{:09}\n", file.ino(), file.len(), file.ctime(), file.ctime_nsec())
}

pub fn missing(name: &str) -> io::Error {
    damaged(name, "is missing")
}

pub fn damaged(name: &str, problem: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("the file {name:?} {problem}"))
}
