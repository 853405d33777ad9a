//! Runs that share one memory pool: who gets slots, of what size, and who is told what.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::connection::{Arrival, Connection, Step};
use super::host::Host;
use super::model::PlainVersion;
use crate::mix::{Checkpoint, Level};
use crate::run::memory::RETURN_PATIENCE;
use crate::run::{MemoryPool, SHORTAGE_PATIENCE, SlotId};

/// The smallest slot. Frames are a little smaller than a multiple of it, so that the room for their spread fits too.
const UNIT: u64 = 64 << 10;
const SMALL: usize = 50 << 10;
const WORKERS: usize = 4;

fn version(number: usize) -> PlainVersion {
    PlainVersion::random(number, &mut Rng::with_seed(number as u64), Level::Sample, 8)
}

/// The one rank of a run.
struct Loader {
    host: Host,
    connection: Connection,
    step: u64,
    kept: VecDeque<SlotId>,
    max_kept: usize,
}

struct Daemon {
    pool: MemoryPool,
    now: Instant,
    loaders: Vec<Loader>,
}

impl Daemon {
    fn new(limit_units: u64) -> Self {
        Self { pool: MemoryPool::new(limit_units * UNIT), now: Instant::now(), loaders: Vec::new() }
    }

    fn with<T>(&mut self, index: usize, action: impl FnOnce(&mut Connection, &mut Host) -> T) -> T {
        let Loader { host, connection, .. } = &mut self.loaders[index];
        host.now = self.now;
        std::mem::swap(&mut host.pool, &mut self.pool);
        let result = action(connection, host);
        std::mem::swap(&mut host.pool, &mut self.pool);
        result
    }

    /// Joins with nothing reserved, as a loader that comes back does. Run `n` is the n-th to join.
    fn join(&mut self, uid: u32, frame_bytes: fn(&Step) -> usize) -> usize {
        let mut host = Host::new(1, version(0), 0);
        (host.run.key.uid, host.run.key.name) = (uid, self.loaders.len().to_string());
        let (seat, _) = host.join(0, None).unwrap();
        host.end_write(true);
        host.run.welcome(seat, Duration::ZERO, self.now);
        host.act(|run, _| run.place(seat, 0));
        host.end_write(true);
        std::mem::swap(&mut host.pool, &mut self.pool);
        let mut connection = Connection::new(&mut host, seat, WORKERS);
        std::mem::swap(&mut host.pool, &mut self.pool);
        connection.frame_bytes = frame_bytes;
        self.loaders.push(Loader { host, connection, step: 0, kept: VecDeque::new(), max_kept: 1 });
        self.loaders.len() - 1
    }

    fn open(&mut self, uid: u32, trial_bytes: usize, frame_bytes: fn(&Step) -> usize) -> Result<usize, String> {
        let index = self.join(uid, frame_bytes);
        let reserve = |new: &mut Connection, host: &mut Host| new.feed.reserve(&mut host.pool, trial_bytes, host.now);
        self.with(index, reserve)
            .or_else(|_| {
                self.pass_time();
                self.with(index, reserve)
            })
            .map(|()| index)
            .map_err(|refusal| {
                self.with(index, |refused, host| refused.feed.close(&mut host.pool));
                refusal.message
            })
    }

    /// All feeds get the ticks that they ask for, and all jobs and writes end.
    fn pass_time(&mut self) {
        self.now += SHORTAGE_PATIENCE / 4;
        for index in 0..self.loaders.len() {
            self.with(index, |connection, host| {
                host.end_write(true);
                connection.wake(host);
                finish_jobs(connection, host);
            });
        }
    }

    /// Takes batches as a loop does, which asks for one while it has the last.
    fn take(&mut self, index: usize, count: usize) -> Result<(), String> {
        for _ in 0..count {
            let step = self.loaders[index].step;
            self.with(index, |connection, host| {
                if step == 0 {
                    connection.stop(host);
                    connection.start(host, Checkpoint::new(0));
                }
                connection.ask(host, step);
                finish_jobs(connection, host);
            });
            let arrival = (0..20).find_map(|_| {
                self.loaders[index].connection.arrived.pop_front().map(|(arrival, _)| arrival).or_else(|| {
                    self.pass_time();
                    None
                })
            });
            let loader = &mut self.loaders[index];
            match arrival.expect("a trainer waits for ever") {
                Arrival::Batch(slot, _) => loader.kept.push_back(slot),
                Arrival::Failure(_, refusal) => return Err(refusal.message),
                Arrival::End(_) => unreachable!("the stream is endless"),
            }
            loader.connection.released.extend(loader.kept.drain(..loader.kept.len().saturating_sub(loader.max_kept)));
            loader.step += 1;
        }
        Ok(())
    }

    fn hoard(&mut self, index: usize) -> String {
        self.loaders[index].max_kept = usize::MAX;
        self.take(index, 1000).unwrap_err()
    }

    fn charged_units(&self) -> u64 {
        self.pool.charged_bytes.div_ceil(UNIT)
    }
}

fn finish_jobs(connection: &mut Connection, host: &mut Host) {
    while !connection.jobs.is_empty() {
        connection.end_job(host, 0, true);
    }
}

#[test]
fn loaders_that_filled_the_memory_all_come_back_though_the_first_sit_idle() {
    // These frames fill their slots, so that a slot with room to spare would be too large.
    let sizes: [fn(&Step) -> usize; 4] = [|_| 64 << 10, |_| 64 << 10, |_| 640 << 10, |_| 1280 << 10];
    for order in [[0, 1, 2, 3], [3, 2, 1, 0], [0, 3, 1, 2], [2, 0, 1, 3]] {
        let daemon = &mut Daemon::new(2 * (1 + 1 + 10 + 20));
        daemon.pool.returned_at = Some(daemon.now);
        for size in order {
            let index = daemon.join(0, sizes[size]);
            daemon.take(index, 10).unwrap();
        }
        daemon.pool.returned_at = None;
        (0..4).for_each(|index| daemon.take(index, 10).unwrap());
    }
}

#[test]
fn memory_is_kept_for_a_loader_that_stays_away_unless_there_is_plenty() {
    for (limit_units, sent_ahead) in [(16, 0), (1000, WORKERS + 2)] {
        let daemon = &mut Daemon::new(limit_units);
        (daemon.pool.returned_at, daemon.pool.has_absent_loaders) = (Some(daemon.now), true);
        let early = daemon.join(0, |_| SMALL);
        daemon.now += RETURN_PATIENCE;
        daemon.take(early, 20).unwrap();
        assert_eq!(daemon.loaders[early].connection.arrived.len(), sent_ahead);
        assert!(daemon.pool.slot_count > WORKERS, "batches are still made ahead");
        let late = daemon.join(0, |_| 7 * UNIT as usize);
        daemon.take(late, 5).unwrap();
    }
}

#[test]
fn a_hoarder_has_seven_eighths_and_meets_the_limit_before_its_neighbours() {
    let daemon = &mut Daemon::new(64);
    let hoarder = daemon.open(0, SMALL, |_| SMALL).unwrap();
    let told = daemon.hoard(hoarder);
    assert!(told.contains("keeps 56 batches") && told.contains("(3.5 MiB by this run in 56 slots)"), "{told}");
    for _ in 0..4 {
        let neighbour = daemon.open(0, SMALL, |_| SMALL).unwrap();
        daemon.take(neighbour, 20).unwrap();
    }
    let told = daemon.open(0, SMALL, |_| SMALL).unwrap_err();
    assert!(told.contains("(3.5 MiB by run `0` of stream `mix` in 56 slots, "), "{told}");
    assert!(told.contains("256.0 KiB by the rest)"), "{told}");
    let told = daemon.open(7, SMALL, |_| SMALL).unwrap_err();
    assert!(told.contains("(4.0 MiB by other users' runs in 64 slots)"), "{told}");
}

#[test]
fn a_hoarder_of_large_batches_leaves_room_for_its_like() {
    let daemon = &mut Daemon::new(50);
    let hoarder = daemon.open(0, 10 * SMALL, |_| 10 * SMALL).unwrap();
    assert!(daemon.hoard(hoarder).contains("keeps 3 batches"));
    let neighbour = daemon.open(0, 10 * SMALL, |_| 10 * SMALL).unwrap();
    daemon.take(neighbour, 20).unwrap();
}

#[test]
fn a_neighbour_whose_frames_grow_is_told_of_the_hoarder_and_not_blamed() {
    let daemon = &mut Daemon::new(64);
    let neighbour = daemon.open(0, SMALL, |step| if step.mix.step < 3 { SMALL } else { 20 * SMALL }).unwrap();
    let hoarder = daemon.open(0, SMALL, |_| SMALL).unwrap();
    daemon.hoard(hoarder);
    let told = daemon.take(neighbour, 5).unwrap_err();
    assert!(told.contains("by run `1` of stream `mix` in 54 slots") && !told.contains("keeps"), "{told}");
}

#[test]
fn one_hub_batch_has_a_slot_of_its_own() {
    let daemon = &mut Daemon::new(4000);
    let loader = daemon.open(0, SMALL, |step| if step.mix.step % 100 == 50 { 100 << 16 } else { SMALL }).unwrap();
    daemon.take(loader, 40).unwrap();
    let usual_units = daemon.charged_units();
    daemon.take(loader, 13).unwrap();
    assert_eq!(daemon.charged_units(), usual_units);
    daemon.take(loader, 947).unwrap();
    assert!(daemon.loaders[loader].connection.announced_bytes < (10 * 102 + usual_units) * UNIT);
}

#[test]
fn slots_shrink_after_a_stretch_of_large_batches_or_a_large_trial() {
    for trial_bytes in [SMALL, 100 * SMALL] {
        let daemon = &mut Daemon::new(4000);
        let frame_bytes = |step: &Step| if (10..20).contains(&step.mix.step) { 100 * SMALL } else { SMALL };
        let loader = daemon.open(0, trial_bytes, frame_bytes).unwrap();
        daemon.take(loader, 20).unwrap();
        assert!(daemon.charged_units() > 500);
        daemon.take(loader, 70).unwrap();
        assert_eq!(daemon.charged_units(), WORKERS as u64 + 4);
    }
}

#[test]
fn sizes_that_merely_vary_make_no_new_slots() {
    let patterns: [fn(&Step) -> usize; 3] = [
        |step| Rng::with_seed(step.mix.step).usize(SMALL..20 * SMALL),
        |step| if step.mix.step % 10 == 9 { 20 * SMALL } else { SMALL },
        |step| if step.mix.step % 200 >= 190 { 20 * SMALL } else { SMALL },
    ];
    for frame_bytes in patterns {
        let daemon = &mut Daemon::new(4000);
        let loader = daemon.open(0, SMALL, frame_bytes).unwrap();
        daemon.take(loader, 600).unwrap();
        let settled_bytes = daemon.loaders[loader].connection.announced_bytes;
        daemon.take(loader, 3000).unwrap();
        assert_eq!(daemon.loaders[loader].connection.announced_bytes, settled_bytes);
    }
}

#[test]
fn an_undo_goes_on_with_small_slots_when_large_ones_had_no_room() {
    // With the first neighbour there is room for no large slot, and with the second for one.
    for neighbour_bytes in [20 << 16, 10 << 16] {
        let daemon = &mut Daemon::new(64);
        daemon.open(0, neighbour_bytes, |_| 0).unwrap();
        let loader = daemon.open(0, SMALL, |step| if step.version.number == 1 { 30 << 16 } else { SMALL }).unwrap();
        daemon.take(loader, 5).unwrap();
        daemon.with(loader, |_, host| host.follow(&version(1)));
        for _ in 0..2 {
            let told = daemon.take(loader, 20).unwrap_err();
            assert!(told.contains("needs a slot of 1.9 MiB") && told.contains("by run `0`"), "{told}");
        }
        daemon.with(loader, |_, host| host.follow(&version(0)));
        daemon.take(loader, 3).unwrap();
        assert!(daemon.loaders[loader].connection.held_bytes() <= (WORKERS as u64 + 4) * UNIT);
    }
}
