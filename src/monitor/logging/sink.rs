//! Where entries go.

use std::io::{self, IsTerminal, Write};
use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;

use super::entry::LogEntry;
use crate::config::LogFormat;

const JOURNAL_SOCKET: &str = "/run/systemd/journal/socket";

pub struct Sink {
    pub format: LogFormat,
    pub in_colour: bool,
    pub lines: Box<dyn Write + Send>,
    pub journal_socket: PathBuf,
}

impl Sink {
    pub fn standard(format: Option<LogFormat>) -> Self {
        Self {
            format: format.unwrap_or(if stderr_is_the_journal() { LogFormat::Journald } else { LogFormat::Text }),
            in_colour: io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()),
            lines: Box::new(io::stderr()),
            journal_socket: JOURNAL_SOCKET.into(),
        }
    }

    /// May block. An entry that the journal does not take is written as text.
    pub fn write(&mut self, entry: &LogEntry) -> io::Result<()> {
        let line = match self.format {
            LogFormat::Journald if self.send_to_journal(entry).is_ok() => return Ok(()),
            LogFormat::Journald | LogFormat::Text => entry.to_text(self.in_colour),
            LogFormat::Json => entry.to_json(),
        };
        self.lines.write_all(line.as_bytes())
    }

    fn send_to_journal(&self, entry: &LogEntry) -> io::Result<usize> {
        UnixDatagram::unbound()?.send_to(entry.to_journal().as_bytes(), &self.journal_socket)
    }
}

/// The variable alone is not enough, since a shell started by a service inherits it: systemd.exec(5).
fn stderr_is_the_journal() -> bool {
    let stream = rustix::fs::fstat(io::stderr()).map(|stat| format!("{}:{}", stat.st_dev, stat.st_ino));
    stream.is_ok_and(|stream| std::env::var("JOURNAL_STREAM") == Ok(stream))
}
