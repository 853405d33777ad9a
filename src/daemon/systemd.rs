//! What a service says to systemd, and takes from it. Outside systemd, all of it does nothing.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};
use std::time::Duration;

use sd_notify::NotifyState;

/// How long a change of state may wait for room in systemd's queue.
const STATE_TIMEOUT: Duration = Duration::from_secs(2);
/// systemd drops a notification of more than 4096 bytes whole.
const MAX_STATUS_CHARS: usize = 500;

/// Start-up, or a reload, has ended.
pub fn ready(status: &str) {
    notify(&[NotifyState::Ready, NotifyState::Status(&one_line(status))], Some(STATE_TIMEOUT));
}

/// The text that `systemctl status` shows.
pub fn status(status: &str) {
    notify(&[NotifyState::Status(&one_line(status))], None);
}

/// Follow it with [`ready`], whatever the reload's outcome.
pub fn reloading() {
    let states: Vec<_> = [NotifyState::Reloading].into_iter().chain(NotifyState::monotonic_usec_now()).collect();
    notify(&states, Some(STATE_TIMEOUT));
}

pub fn stopping() {
    notify(&[NotifyState::Stopping], Some(STATE_TIMEOUT));
}

/// How often to call [`watchdog_ping`]: a third of `WatchdogSec`, so that one late ping does no harm.
pub fn watchdog_interval() -> Option<Duration> {
    sd_notify::watchdog_enabled().map(|timeout| timeout / 3).filter(|interval| !interval.is_zero())
}

pub fn watchdog_ping() {
    notify(&[NotifyState::Watchdog], None);
}

/// The socket that systemd is listening on for this process. Call it once, early: it edits the environment.
pub fn activated_listener() -> io::Result<Option<UnixListener>> {
    listenfd::ListenFd::from_env().take_unix_listener(0)
}

/// A new line would start another assignment.
fn one_line(text: &str) -> String {
    crate::text::shortened(text, MAX_STATUS_CHARS, "").replace(char::is_control, " ")
}

/// With no `timeout` it never waits. `sd_notify::notify` can wait for ever, and knows no abstract sockets.
fn notify(states: &[NotifyState], timeout: Option<Duration>) {
    let Some(name) = std::env::var_os("NOTIFY_SOCKET").filter(|name| !name.is_empty()) else { return };
    let send = || {
        let address = match name.as_bytes().strip_prefix(b"@") {
            Some(name) => SocketAddr::from_abstract_name(name)?,
            None => SocketAddr::from_pathname(&name)?,
        };
        let socket = UnixDatagram::unbound()?;
        socket.set_nonblocking(timeout.is_none())?;
        socket.set_write_timeout(timeout)?;
        let message: String = states.iter().map(|state| format!("{state}\n")).collect();
        socket.send_to_addr(message.as_bytes(), &address)
    };
    if let Err(error) = send() {
        tracing::warn!(event = "notify_failed", %error, "could not notify systemd");
    }
}
