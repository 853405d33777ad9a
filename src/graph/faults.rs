//! Survives the SIGBUS of reading a mapped file that was cut short, or whose disk has failed.
//!
//! The handler puts zeros in place of the whole mapping, notes the fault, and lets the thread go on. Whoever reads a
//! mapping must therefore ask afterwards whether it has faulted.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::{io, mem, ptr};

use memmap2::Mmap;
use parking_lot::Mutex;

use super::limits::{MAX_MAPPINGS, check_room_for_mapping};

/// One mapping, as the handler sees it. A free one starts at 0.
struct Region {
    start: AtomicUsize,
    bytes: AtomicUsize,
    has_faulted: AtomicBool,
}

/// A fixed table, since a handler may neither lock nor allocate. Pages that are never written cost no memory.
static REGIONS: [Region; MAX_MAPPINGS] =
    [const { Region { start: AtomicUsize::new(0), bytes: AtomicUsize::new(0), has_faulted: AtomicBool::new(false) } };
        MAX_MAPPINGS];
/// No region from this index on has ever been used.
static USED_COUNT: AtomicUsize = AtomicUsize::new(0);
static FREE_INDEXES: Mutex<Vec<usize>> = Mutex::new(Vec::new());
static FAULT_COUNT: AtomicU64 = AtomicU64::new(0);
static EARLIER_ACTION: OnceLock<libc::sigaction> = OnceLock::new();

/// A mapping that reads as zeros once any part of it could not be read.
#[derive(Debug)]
pub(super) struct GuardedMap {
    pub map: Mmap,
    index: usize,
}

impl GuardedMap {
    pub fn new(map: Mmap) -> io::Result<Self> {
        EARLIER_ACTION.get_or_init(install_handler);
        let mut free_indexes = FREE_INDEXES.lock();
        check_room_for_mapping(USED_COUNT.load(SeqCst) - free_indexes.len())?;
        let index = free_indexes.pop().unwrap_or_else(|| USED_COUNT.fetch_add(1, SeqCst));
        let region = &REGIONS[index];
        region.has_faulted.store(false, SeqCst);
        region.bytes.store(map.len(), SeqCst);
        region.start.store(map.as_ptr().addr(), SeqCst);
        Ok(Self { map, index })
    }

    pub fn has_faulted(&self) -> bool {
        REGIONS[self.index].has_faulted.load(SeqCst)
    }
}

impl Drop for GuardedMap {
    fn drop(&mut self) {
        REGIONS[self.index].start.store(0, SeqCst);
        FREE_INDEXES.lock().push(self.index);
    }
}

/// In all mappings, since the process started.
pub fn fault_count() -> u64 {
    FAULT_COUNT.load(SeqCst)
}

/// Returns the action that it replaces.
fn install_handler() -> libc::sigaction {
    // SAFETY: all zeros is a valid `sigaction`, both pointers are to locals, and the handler has the signature that
    // SA_SIGINFO asks for.
    unsafe {
        let (mut action, mut earlier): (libc::sigaction, libc::sigaction) = (mem::zeroed(), mem::zeroed());
        action.sa_sigaction = on_bus_error as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(libc::SIGBUS, &raw const action, &raw mut earlier);
        earlier
    }
}

extern "C" fn on_bus_error(_signal: c_int, info: *mut libc::siginfo_t, _context: *mut c_void) {
    // SAFETY: the kernel passes a valid `siginfo_t`. With a positive code it is a fault's, and has an address.
    let address = unsafe { ((*info).si_code > 0).then(|| (*info).si_addr().addr()) };
    if address.is_some_and(replace_with_zeros) {
        return;
    }
    // SAFETY: `sigaction` and `signal` are safe in a handler. The fault comes again, and then has its usual end.
    unsafe {
        match EARLIER_ACTION.get() {
            Some(earlier) => drop(libc::sigaction(libc::SIGBUS, earlier, ptr::null_mut())),
            None => drop(libc::signal(libc::SIGBUS, libc::SIG_DFL)),
        }
    }
}

/// False if no guarded mapping holds the address.
fn replace_with_zeros(address: usize) -> bool {
    let holding = REGIONS[..USED_COUNT.load(SeqCst)].iter().find_map(|region| {
        let (start, bytes) = (region.start.load(SeqCst), region.bytes.load(SeqCst));
        // The second look at `start` rules out a region that another thread reused between the two loads.
        let holds = start != 0 && address.wrapping_sub(start) < bytes && region.start.load(SeqCst) == start;
        holds.then_some((region, start, bytes))
    });
    let Some((region, start, bytes)) = holding else { return false };
    // Noted first, so that whoever sees a zero also sees the note.
    region.has_faulted.store(true, SeqCst);
    FAULT_COUNT.fetch_add(1, SeqCst);
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED | libc::MAP_NORESERVE;
    // SAFETY: the faulting thread borrows this mapping, so it stays ours. It is replaced in one step by readable memory
    // of the same extent, and its bytes are only viewed as plain numbers. On Linux `mmap` is a bare system call.
    unsafe { libc::mmap(ptr::without_provenance_mut(start), bytes, libc::PROT_READ, flags, -1, 0) != libc::MAP_FAILED }
}
