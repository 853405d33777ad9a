use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;

use super::routers::resolve;
use super::stripes::Stripes;
use super::usage::{FileSizes, FileState};
use crate::storage::file::ReadRange;
use crate::storage::{Location, StorageError};

const MIB: u64 = 1 << 20;

#[test]
fn disk_usage_tells_open_and_striped_files_from_others() {
    let striped = |cells| FileState::Striped { stripe_bytes: cells * MIB };
    for (listed_bytes, replication, used_bytes, expected) in [
        (0, 3, 0, FileState::Closed),
        (128 * MIB, 3, 384 * MIB, FileState::Closed),
        (0, 3, 384 * MIB, FileState::OpenForWriting),
        (128 * MIB, 1, 256 * MIB, FileState::OpenForWriting),
        (768 * MIB, 1, 2 * 9 * 128 * MIB, FileState::OpenForWriting),
        (256 * MIB, 1, 384 * MIB, FileState::OpenForWriting),
        (600 * MIB, 1, 900 * MIB, striped(6)),
        (6 * MIB + 5, 1, 9 * MIB + 20, striped(6)),
        (5 * MIB, 1, 9 * MIB, striped(3)),
        (25 * MIB, 1, 37 * MIB, striped(10)),
        // A snapshot keeps two copies of it.
        (100 * MIB, 1, 200 * MIB, FileState::Closed),
    ] {
        let sizes = FileSizes { listed_bytes, block_bytes: 128 * MIB, replication };
        assert!(sizes.needs_usage());
        assert_eq!(sizes.state(used_bytes), expected, "{sizes:?}");
    }
    assert!(!FileSizes { listed_bytes: 5, block_bytes: 128 * MIB, replication: 3 }.needs_usage());
}

struct CountedFile<'a> {
    bytes: Bytes,
    read_count: &'a AtomicUsize,
}

impl ReadRange for CountedFile<'_> {
    fn read_range(&self, _: &Location, offset: u64, len: usize) -> Result<Bytes, StorageError> {
        self.read_count.fetch_add(1, Ordering::Relaxed);
        Ok(self.bytes.slice(offset as usize..offset as usize + len))
    }
}

#[test]
fn two_interleaved_readers_fetch_each_stripe_once_and_any_range_is_right() {
    let (bytes, read_count) = ((0..=254).collect::<Bytes>(), AtomicUsize::new(0));
    let stripes = Stripes::new(CountedFile { bytes: bytes.clone(), read_count: &read_count }, 255, 60);
    let at = Location::parse("/file").unwrap();
    let check = |offset: usize, len: usize| {
        assert_eq!(stripes.read_range(&at, offset as u64, len).unwrap(), bytes[offset..offset + len]);
    };
    for offset in (0..120).step_by(10) {
        check(offset, 10);
        check(120 + offset, 10);
    }
    assert_eq!(read_count.load(Ordering::Relaxed), 4);
    (0..=255).for_each(|offset| (0..=255 - offset).for_each(|len| check(offset, len)));
}

#[test]
fn a_name_stands_for_all_its_routers_in_a_steady_order() {
    let look_up = |name: &str| match name {
        "routers:1" => {
            Ok(["127.0.0.2:1", "[::1]:1", "127.0.0.1:1"].into_iter().map(|address| address.parse().unwrap()))
        }
        _ => Err(io::Error::other("unknown host")),
    };
    let names = ["gone:1".to_owned(), "routers:1".to_owned()];
    assert_eq!(resolve(&names, look_up).unwrap(), ["127.0.0.1:1", "127.0.0.2:1"]);
    assert_eq!(resolve(&names[..1], look_up).unwrap_err().to_string(), "cannot resolve gone:1: unknown host");
}
