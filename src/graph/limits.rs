//! How many of the process's mappings and descriptors its graphs may take.
//!
//! A process that runs out of mappings aborts at its next allocation, and one that runs out of descriptors accepts no
//! connection. So graphs get a part of each, and one more is refused while there is still room for all else.

use std::io;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// However many the kernel allows.
pub(super) const MAX_MAPPINGS: usize = 1 << 18;
const KERNEL_DEFAULT_MAP_COUNT: usize = 65_530;

static MAX_MAP_COUNT: LazyLock<usize> = LazyLock::new(|| {
    let text = std::fs::read_to_string("/proc/sys/vm/max_map_count").unwrap_or_default();
    text.trim().parse().unwrap_or(KERNEL_DEFAULT_MAP_COUNT)
});
static KEPT_DESCRIPTORS: AtomicUsize = AtomicUsize::new(0);

/// Its text names the limit, and says what to do.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct HostLimit(String);

impl HostLimit {
    /// The limit that `error` comes of, if any.
    pub fn behind(error: &io::Error) -> Option<Self> {
        if error.raw_os_error() == Some(libc::EMFILE) {
            return Some(Self::of_descriptors("there is no descriptor left"));
        }
        error.get_ref()?.downcast_ref::<Self>().map(|limit| Self(limit.0.clone()))
    }

    fn of_descriptors(finding: &str) -> Self {
        Self(format!(
            "{finding}, under a limit of {} open files; raise it (`ulimit -Hn`, or LimitNOFILE= for a service), or \
             use fewer graphs at once",
            descriptor_limit()
        ))
    }
}

/// Whether graphs may have one more mapping. They get a quarter, since slots may take half of the default.
pub(super) fn check_room_for_mapping(mapping_count: usize) -> io::Result<()> {
    if mapping_count < (*MAX_MAP_COUNT / 4).min(MAX_MAPPINGS) {
        return Ok(());
    }
    Err(io::Error::other(HostLimit(format!(
        "the open graphs have {mapping_count} memory mappings, and may have a quarter of vm.max_map_count ({}), up to \
         {MAX_MAPPINGS}; raise it with sysctl and start graphfeed again, or use fewer graphs at once",
        *MAX_MAP_COUNT
    ))))
}

/// The right to keep one descriptor open for as long as a graph is.
#[derive(Debug)]
pub struct DescriptorPermit(());

impl DescriptorPermit {
    pub fn take() -> io::Result<Self> {
        let (kept_count, permit) = (KEPT_DESCRIPTORS.fetch_add(1, Ordering::Relaxed), Self(()));
        if (kept_count as u64) < descriptor_limit() / 4 * 3 {
            return Ok(permit);
        }
        let finding = format!("the open graphs have {kept_count} descriptors, the three quarters that they may take");
        Err(io::Error::other(HostLimit::of_descriptors(&finding)))
    }
}

impl Drop for DescriptorPermit {
    fn drop(&mut self) {
        KEPT_DESCRIPTORS.fetch_sub(1, Ordering::Relaxed);
    }
}

/// The soft limit is low only for the sake of select(), which nothing here calls.
pub fn raise_descriptor_limit() {
    let descriptors = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: descriptors.maximum, ..descriptors }).ok();
}

fn descriptor_limit() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mappings_are_refused_by_name_long_before_the_kernel_would() {
        assert!(check_room_for_mapping(1000).is_ok());
        let refusal = check_room_for_mapping(*MAX_MAP_COUNT / 4).unwrap_err();
        let message = HostLimit::behind(&refusal).unwrap().to_string();
        assert!(message.contains(&format!("vm.max_map_count ({})", *MAX_MAP_COUNT)), "{message}");
    }
}
