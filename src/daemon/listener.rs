//! The listening socket: who may connect, and how many.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use super::session::Greeter;
use super::settings::LiveSettings;
use crate::monitor::events;

const BACKLOG: i32 = 1024;
/// Connections past `max_connections` that are still heard, so that `status` works and trainers learn why not.
const SPARE_CONNECTIONS: usize = 32;

/// Removes the socket's file on drop.
pub struct SocketFile(PathBuf);

impl Drop for SocketFile {
    fn drop(&mut self) {
        fs::remove_file(&self.0).ok();
    }
}

/// Listens at `path`, closed to other users but those of `group`. Takes over a socket that a dead daemon left.
pub fn bind(path: &Path, group: Option<&str>, is_folder_ours: bool) -> io::Result<(UnixListener, SocketFile)> {
    let gid = group.map(group_id).transpose()?;
    let address =
        SocketAddrUnix::new(path).map_err(|_| io::Error::other("a socket's path may have at most 107 bytes"))?;
    let folder = path.parent().unwrap_or(path);
    DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
    // The parent of a private daemon keeps its folder locked, and no other daemon starts there.
    let _lock = if is_folder_ours { None } else { lock_briefly(folder) };
    remove_if_dead(path)?;

    let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    net::bind(&socket, &address)?;
    let file = SocketFile(path.to_owned());
    // Nobody can connect before `listen`, whatever the umask let through.
    std::os::unix::fs::chown(path, None, gid)?;
    fs::set_permissions(path, Permissions::from_mode(if gid.is_some() { 0o660 } else { 0o600 }))?;
    net::listen(&socket, BACKLOG)?;
    Ok((socket.into(), file))
}

/// Keeps two daemons that start together from each finding the socket dead. Others may lock the folder for reasons of
/// their own, so it is not insisted on.
fn lock_briefly(folder: &Path) -> Option<File> {
    let folder = File::open(folder).ok()?;
    for _ in 0..50 {
        if folder.try_lock().is_ok() {
            return Some(folder);
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    None
}

fn remove_if_dead(path: &Path) -> io::Result<()> {
    match (path.symlink_metadata(), UnixStream::connect(path)) {
        (Err(_), _) => Ok(()),
        (_, Ok(_)) => {
            Err(io::Error::other("another daemon is already serving it; stop that one, or choose another --socket"))
        }
        (Ok(file), _) if !file.file_type().is_socket() => Err(io::Error::other("a file that is not a socket is there")),
        (_, Err(error)) if error.kind() == ErrorKind::ConnectionRefused => fs::remove_file(path),
        (_, Err(error)) => Err(error),
    }
}

fn group_id(group: &str) -> io::Result<u32> {
    let gid = uzers::get_group_by_name(group).map(|found| found.gid()).or_else(|| group.parse().ok());
    gid.ok_or_else(|| io::Error::other(format!("`socket_group` is `{group}`, but there is no such group")))
}

/// Counts a connection for as long as it lasts, even if its task panics.
struct Counted(Arc<AtomicUsize>);

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

pub async fn accept(
    listener: tokio::net::UnixListener,
    greeter: Arc<Greeter>,
    count: Arc<AtomicUsize>,
    settings: LiveSettings,
) {
    loop {
        let socket = match listener.accept().await {
            Ok((socket, _)) => socket,
            Err(error) => {
                events::accept_failed(&error);
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        let (others, limit) = (count.fetch_add(1, Relaxed), settings.borrow().max_connections);
        let (counted, greeter) = (Counted(count.clone()), greeter.clone());
        if others >= limit + SPARE_CONNECTIONS {
            Greeter::turn_away(&socket, limit);
            continue;
        }
        tokio::spawn(async move {
            let _counted = counted;
            greeter.serve(socket, (others >= limit).then_some(limit)).await;
        });
    }
}
