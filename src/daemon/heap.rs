//! Gives freed memory back to the host.
#![allow(unsafe_code)]

/// glibc keeps what a compile or a burst of edits has freed, in each of its arenas, until it is asked.
pub fn release_free_pages() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes malloc's own locks, and touches only chunks that are free.
    unsafe {
        libc::malloc_trim(0)
    };
}
