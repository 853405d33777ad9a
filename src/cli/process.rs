//! How every command's process starts and ends.
#![allow(unsafe_code)]

use std::io::{self, Write};

/// Makes a write past `ulimit -f` fail as any other does, where SIGXFSZ would end the process.
pub fn survive_file_size_limit() {
    // SAFETY: ignoring a signal installs no handler, so no code runs when it comes.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
}

/// Ends the process without running the destructors of C libraries. Those of Kerberos destroy its locks, and abort the
/// process if a thread that is still closing a connection to HDFS then takes one.
pub fn end(has_succeeded: bool) -> ! {
    io::stdout().flush().ok();
    // SAFETY: `_exit` takes any status, and touches no memory of the process.
    unsafe { libc::_exit(if has_succeeded { libc::EXIT_SUCCESS } else { libc::EXIT_FAILURE }) }
}
