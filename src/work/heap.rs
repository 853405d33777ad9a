//! Gives freed memory back to the host.
#![allow(unsafe_code)]

pub const HUGE_PAGE_BYTES: usize = 2 << 20;

/// By itself glibc comes to keep up to 64 MiB at the end of each thread's arena, where even a trim does not reach.
pub fn keep_little_spare() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes malloc's own lock, and both values are within the ranges of mallopt(3).
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, 2 << 20);
        // Setting one threshold freezes the other, so this is where it would have risen to.
        libc::mallopt(libc::M_MMAP_THRESHOLD, 32 << 20);
    };
}

/// glibc keeps what a compile or a burst of edits has freed, in each of its arenas, until it is asked.
pub fn release_free_pages() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes malloc's own locks, and touches only chunks that are free.
    unsafe {
        libc::malloc_trim(0)
    };
}
