//! Notices when the tables of a stream's graphs change, by listing them now and then. It reads no table.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use xxhash_rust::xxh3::xxh3_64;

use crate::config::{SeedTableConfig, StreamConfig};
use crate::daemon::blocking::blocking;
use crate::storage::{Location, Storage};
use crate::tables::{Listing, SeedListing, TableError};

/// Changed tables count once they have been listed the same twice, this far apart.
const SETTLE_TIME: Duration = Duration::from_secs(1);
/// How long an edit waits for a first listing of its new graphs. Those that miss it count as changed later.
const FIRST_LOOK_PATIENCE: Duration = Duration::from_secs(1);
/// The pause on HDFS and S3 while all is well, and the longest to which it doubles while a stream is refused.
const SLOW_PAUSE: Duration = Duration::from_secs(60);
/// The pause grows with what there is to list, so that an idle daemon stays nearly idle.
const PAUSE_PER_FILE: Duration = Duration::from_millis(4);
pub const PAUSE_PER_STREAM: Duration = Duration::from_millis(250);
const PAUSE_PER_LOCAL_GRAPH: Duration = Duration::from_millis(20);
const PAUSE_PER_REMOTE_GRAPH: Duration = Duration::from_secs(1);
/// Tables that keep changing are compiled for one part of the time in this many more.
const REST_PER_COMPILE: u32 = 4;

#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    /// Of the listing, or of why there is none.
    hash: u64,
    file_count: u32,
}

/// A graph's folder, or a seed table's first path and its source's data key.
type Watched = (Location, Option<String>);
/// None for one whose storage has not answered yet.
type Stamps = BTreeMap<Watched, Option<Stamp>>;

pub struct TableWatch {
    storage: Storage,
    /// Each is from before its graph was opened, so that no change can fall between the two.
    stamps: Stamps,
    /// By data key.
    seed_tables: Arc<HashMap<String, SeedTableConfig>>,
    /// Whether the stream's graphs may be older than these stamps.
    pub is_stale: bool,
    /// Since the last change.
    look_count: u32,
    rest: Duration,
    /// Whether the last refresh failed for a reason that may pass with no change to the tables.
    is_retry_due: bool,
}

impl TableWatch {
    pub fn new(storage: Storage) -> Self {
        Self {
            storage,
            stamps: Stamps::new(),
            seed_tables: Arc::default(),
            is_stale: false,
            look_count: 0,
            rest: Duration::ZERO,
            is_retry_due: false,
        }
    }

    pub fn clear(&mut self) {
        *self = Self { is_stale: self.is_stale, ..Self::new(self.storage.clone()) };
    }

    /// From now on it watches these sources' graphs. Only those that are new to it are listed.
    pub async fn cover(&mut self, config: &StreamConfig) {
        let seed_tables =
            config.sources.iter().filter_map(|source| Some((source.data_key(), source.seed_table.clone()?)));
        let seed_tables = Arc::new(HashMap::from_iter(seed_tables));
        let of_seeds = || seed_tables.iter().map(|(key, table)| (table.location(), Some(key.clone())));
        let locations = || config.sources.iter().map(|source| (source.location.clone(), None)).chain(of_seeds());
        let new: Stamps = locations().filter(|at| !self.stamps.contains_key(at)).map(|at| (at, None)).collect();
        let found = timeout(FIRST_LOOK_PATIENCE, self.look_at(new, seed_tables.clone())).await.unwrap_or_default();
        let stamp = |at: &Watched| self.stamps.get(at).or_else(|| found.get(at)).copied().flatten();
        (self.stamps, self.look_count) = (locations().map(|at| (at.clone(), stamp(&at))).collect(), 0);
        (self.seed_tables, self.is_retry_due) = (seed_tables.clone(), false);
    }

    /// Looks once, now.
    pub async fn have_changed(&mut self) -> bool {
        let now = self.look(self.stamps.clone()).await;
        let have_changed = now != self.stamps;
        if have_changed {
            (self.stamps, self.is_stale, self.look_count) = (now, true, 0);
        }
        have_changed
    }

    /// Loses nothing when cancelled. `is_troubled` says that new runs are being refused.
    pub async fn until_changed(&mut self, least_pause: impl Fn() -> Duration, is_troubled: bool) {
        if self.stamps.is_empty() {
            return std::future::pending().await;
        }
        loop {
            sleep(self.pause(least_pause(), is_troubled)).await;
            (self.look_count, self.rest) = (self.look_count.saturating_add(1), Duration::ZERO);
            let mut seen = self.look(self.stamps.clone()).await;
            if seen != self.stamps {
                sleep(SETTLE_TIME).await;
                seen = match self.look(seen.clone()).await {
                    again if again == seen => again,
                    _ => continue,
                };
                (self.stamps, self.look_count) = (seen, 0);
            } else if !self.is_retry_due {
                continue;
            }
            self.is_stale = true;
            return;
        }
    }

    pub fn note_refresh(&mut self, elapsed: Duration, may_pass: bool) {
        (self.is_stale, self.is_retry_due, self.rest) = (false, may_pass, elapsed * REST_PER_COMPILE);
    }

    fn pause(&self, least_pause: Duration, is_troubled: bool) -> Duration {
        let is_remote = |(location, _): &Watched| location.local_path().is_none();
        let for_graph = |(location, stamp): (&Watched, &Option<Stamp>)| {
            let own = if is_remote(location) { PAUSE_PER_REMOTE_GRAPH } else { PAUSE_PER_LOCAL_GRAPH };
            own + PAUSE_PER_FILE * stamp.map_or(0, |stamp| stamp.file_count)
        };
        let backoff = if !self.is_retry_due && !self.stamps.keys().any(is_remote) {
            Duration::ZERO
        } else if is_troubled {
            least_pause.saturating_mul(2u32.saturating_pow(self.look_count)).min(SLOW_PAUSE)
        } else {
            SLOW_PAUSE
        };
        least_pause.max(backoff).max(self.rest).max(self.stamps.iter().map(for_graph).sum())
    }

    async fn look(&self, stamps: Stamps) -> Stamps {
        self.look_at(stamps, self.seed_tables.clone()).await
    }

    /// Each keeps the stamp that it has while its storage does not answer.
    async fn look_at(&self, mut stamps: Stamps, seed_tables: Arc<HashMap<String, SeedTableConfig>>) -> Stamps {
        if stamps.is_empty() {
            return stamps;
        }
        let (storage, before) = (self.storage.clone(), stamps.clone());
        let looking = move || {
            // One wait is enough for all the graphs of a cluster or bucket that is away.
            let mut away_roots = BTreeSet::new();
            for ((location, key), stamp) in &mut stamps {
                if !away_roots.contains(&location.root()) {
                    let now = stamp_of(&storage, location, key.as_ref().and_then(|key| seed_tables.get(key)));
                    if now.is_none() && location.local_path().is_none() {
                        away_roots.insert(location.root());
                    }
                    *stamp = now.or(*stamp);
                }
            }
            stamps
        };
        blocking(looking).await.unwrap_or(before)
    }
}

fn stamp_of(storage: &Storage, location: &Location, seed_table: Option<&SeedTableConfig>) -> Option<Stamp> {
    let listed = match seed_table {
        Some(table) => {
            SeedListing::read(storage, table, false, None).map(|it| (serde_json::to_string(&it), it.parts.len()))
        }
        None => Listing::read(storage, location).map(|it| (serde_json::to_string(&it), it.parts().count())),
    };
    let (text, file_count) = match listed {
        Ok((text, file_count)) => (text.ok()?, file_count as u32),
        Err(TableError::Storage(error)) if error.is_transient() => return None,
        Err(error) => (error.to_string(), 0),
    };
    Some(Stamp { hash: xxh3_64(text.as_bytes()), file_count })
}
