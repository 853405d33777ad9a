//! Where the socket is when nobody says.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const SYSTEM_SOCKET: &str = "/run/graphfeed/graphfeed.sock";

/// The socket of a daemon that this user runs. None if another user owns its folder, as could happen under /tmp.
pub fn user_socket_path() -> Option<PathBuf> {
    let uid = rustix::process::geteuid().as_raw();
    let folder = match std::env::var_os("XDG_RUNTIME_DIR").filter(|folder| !folder.is_empty()) {
        Some(runtime) => Path::new(&runtime).join("graphfeed"),
        None => PathBuf::from(format!("/tmp/graphfeed-{uid}")),
    };
    let foreign = folder.symlink_metadata().is_ok_and(|metadata| metadata.uid() != uid);
    (!foreign).then(|| folder.join("graphfeed.sock"))
}

/// The paths that a client tries, in order.
pub fn client_socket_paths(given: Option<&Path>) -> Vec<PathBuf> {
    let from_environment = || std::env::var_os("GRAPHFEED_SOCKET").filter(|path| !path.is_empty()).map(PathBuf::from);
    match given.map(Path::to_owned).or_else(from_environment) {
        Some(path) => vec![path],
        None => user_socket_path().into_iter().chain([SYSTEM_SOCKET.into()]).collect(),
    }
}
