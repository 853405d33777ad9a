//! Signals that every command treats alike.
#![allow(unsafe_code)]

/// Makes a write past `ulimit -f` fail as any other does, where SIGXFSZ would end the process.
pub fn survive_file_size_limit() {
    // SAFETY: ignoring a signal installs no handler, so no code runs when it comes.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
}
