//! Stands for a daemon around one real run: its state folder, its memory and its clock.

use std::time::{Duration, Instant};

use serde_json::json;

use super::model::PlainVersion;
use crate::channel::{Hello, SwitchId};
use crate::run::{MemoryPool, Record, Remembered, Run, RunKey, RunOutput, Shape, Surroundings, Ticket, Timeline};

pub struct Host {
    pub run: Run<PlainVersion>,
    pub pool: MemoryPool,
    pub now: Instant,
    /// Whether it has all the run's ranks. Only then are versions oversized, since `sync` is not called twice at a step.
    pub is_alone: bool,
    /// What the state folder has.
    pub saved: Option<Record<PlainVersion>>,
    /// The last version of the stream file that the run was told of.
    judged: usize,
    unprepared: Option<PlainVersion>,
    writing: Option<Record<PlainVersion>>,
    has_write_failed: bool,
    /// A rank has gone on though its place could not be written. A crash would now be as if the folder were lost.
    is_saved_stale: bool,
}

pub fn hello(rank: u32, world_size: u32, resumed_at: Option<u64>) -> Hello {
    let (resume, step) = (resumed_at.is_some(), resumed_at.unwrap_or(0));
    let hello = json!({"protocol": 1, "stream": "mix", "run": "job", "rank": rank, "world_size": world_size});
    Hello { loader: Some(format!("loader {rank}")), resume, step, ..serde_json::from_value(hello).unwrap() }
}

impl Host {
    pub fn new(world_size: u32, version: PlainVersion, limit_bytes: u64) -> Self {
        let key = RunKey { uid: 0, stream: "mix".into(), name: "job".into() };
        let (mut run, judged) = (Run::new(key, Shape::of(&hello(0, world_size, None)).unwrap()), version.number);
        run.prepare(vec![(0, version.into())], None);
        Self {
            run,
            pool: MemoryPool::new(limit_bytes),
            now: Instant::now(),
            is_alone: true,
            saved: None,
            judged,
            unprepared: None,
            writing: None,
            has_write_failed: false,
            is_saved_stale: false,
        }
    }

    pub fn act<T>(&mut self, input: impl FnOnce(&mut Run<PlainVersion>, Instant) -> T) -> T {
        let result = input(&mut self.run, self.now);
        for output in self.run.take_outputs() {
            if let RunOutput::Write(record) = output {
                assert!(self.writing.replace(record).is_none(), "two writes are under way");
            }
        }
        result
    }

    pub fn surroundings(&mut self) -> Surroundings<'_, PlainVersion> {
        Surroundings { run: &mut self.run, pool: &mut self.pool, now: self.now }
    }

    /// Gives the rank's seat, and the write that its welcome waits for. `resumed` has its step and its last switch.
    pub fn join(&mut self, rank: u32, resumed: Option<(u64, SwitchId)>) -> Option<(u32, Ticket)> {
        self.join_after_requests(rank, resumed, false)
    }

    pub fn join_after_requests(
        &mut self,
        rank: u32,
        resumed: Option<(u64, SwitchId)>,
        has_sampled: bool,
    ) -> Option<(u32, Ticket)> {
        let (resumed_at, switch) = resumed.unzip();
        let hello = Hello { switch, has_sampled, ..hello(rank, self.run.shape.world_size, resumed_at) };
        let seat = self.act(|run, now| run.join(&hello, &Shape::of(&hello).unwrap(), 1, now).unwrap());
        if let Some(file) = self.unprepared.take() {
            self.run.prepare(vec![(hello.switch.as_ref().unwrap().step, file.into())], None);
        }
        self.run.check_return(&hello).ok()?;
        Some((seat, self.act(|run, _| run.save())))
    }

    /// A restart with no state folder. The first rank to come back makes the run anew, from the file.
    pub fn lose_state(&mut self, file: &PlainVersion) {
        let run = Run::new(self.run.key.clone(), self.run.shape.clone());
        let fresh = Self::new(run.shape.world_size, file.clone(), self.pool.limit_bytes);
        *self = Self { run, now: self.now, unprepared: Some(file.clone()), ..fresh };
    }

    pub fn follow(&mut self, file: &PlainVersion) {
        if std::mem::replace(&mut self.judged, file.number) != file.number {
            self.act(|run, _| run.take_edit(file.clone()));
        }
    }

    /// Whether a rank that waits for the write of its place may go on.
    pub fn lets_pass(&mut self, ticket: Ticket) -> bool {
        let is_done = self.run.is_done(ticket);
        self.is_saved_stale |= is_done && self.has_write_failed;
        is_done
    }

    pub fn end_write(&mut self, is_success: bool) {
        let Some(record) = self.writing.take() else { return };
        self.has_write_failed = !is_success;
        if is_success {
            (self.saved, self.is_saved_stale) = (Some(record), false);
        }
        self.act(|run, _| run.written(if is_success { Ok(()) } else { Err("the disk is full".into()) }));
    }

    /// Says whether the run has ended.
    pub fn tick(&mut self, elapsed: Duration) -> bool {
        self.now += elapsed;
        self.act(Run::tick)
    }

    /// Says whether it did. A write that is under way may have reached the disk.
    pub fn restart(&mut self, is_write_kept: bool, versions: &[PlainVersion]) -> bool {
        if self.is_saved_stale || self.saved.is_none() {
            return false;
        }
        let saved = self.writing.take().filter(|_| is_write_kept).or(self.saved.take()).unwrap();
        let numbers =
            saved.timeline.with_versions(saved.timeline.versions().map(|(step, known)| (step, known.outline.number)));
        let numbers: Timeline<usize> = serde_json::from_value(json!(numbers)).unwrap();
        self.run = Run::restored(self.run.key.clone(), self.run.shape.clone(), &numbers, saved.is_rebuilt, self.now);
        let closed =
            |(step, &number): (_, &usize)| (step, Remembered { outline: versions[number].clone(), open: None });
        let mut restored: Vec<(u64, Remembered<PlainVersion>)> = numbers.versions().map(closed).collect();
        let (_, newest) = restored.last_mut().unwrap();
        (self.judged, newest.open) = (newest.outline.number, Some(newest.outline.clone()));
        self.run.prepare(restored, saved.offered.clone());
        (self.pool, self.saved, self.has_write_failed) = (MemoryPool::new(self.pool.limit_bytes), Some(saved), false);
        true
    }

    /// The version of a step, as a daemon that started now would have it.
    pub fn saved_version_at(&self, step: u64) -> Option<&PlainVersion> {
        Some(&self.saved.as_ref()?.timeline.version_at(step)?.outline)
    }
}
