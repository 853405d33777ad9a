//! Random schedules of edits, growth, steering, limits, requests, rewinds, new jobs, lost connections, restarts, lost state
//! folders and failures, on the real run and feeds. Every step must have the seeds of an unbroken run on one rank.
//!
//! GRAPHFEED_SIMULATIONS sets how many schedules to try, and GRAPHFEED_FIRST_SIMULATION the first one.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};

use super::connection::{Step, TRIAL_FRAME_BYTES};
use super::host::Host;
use super::model::{PlainVersion, Policy, StepInputs, unbroken_seeds};
use super::trainer::{Answer, Trainer, Wish};
use crate::mix::{Call, Checkpoint, Level};
use crate::run::VersionOutline;

const DEFAULT_SCHEDULES: u64 = 300;
const ACTIONS: usize = 3000;
const CALM_ACTIONS: usize = 20_000;
/// A job on two hosts calls `sync` before each step that is a multiple of this.
const SYNC_INTERVAL_STEPS: u64 = 4;

/// One call of `sync`.
#[derive(Default)]
struct Meeting {
    /// By rank: the fingerprints of the version in use and of the one that is ready.
    offers: BTreeMap<u32, (String, String)>,
    switched_ranks: Vec<u32>,
}

#[derive(Default)]
struct Job {
    hosts: Vec<Host>,
    trainers: Vec<Trainer>,
    policy: Policy,
    /// Each rank, on reaching the first step of a pair, goes back to the second.
    rewinds: Vec<(u64, u64)>,
    /// By lap and step.
    given: BTreeMap<(usize, u64), BTreeMap<u32, Step>>,
    meetings: BTreeMap<u64, Meeting>,
    /// The version of each step before the job's first.
    earlier: Vec<PlainVersion>,
    /// Once the state folder has been lost: the version of each step that a rank had taken by then.
    before_loss: Option<Vec<PlainVersion>>,
}

struct World {
    random: Rng,
    versions: Vec<PlainVersion>,
    /// The version that the stream file gives now.
    file: usize,
    job: Job,
    /// Whether new versions have limits on their sources.
    has_limits: bool,
    /// To each source, by all growth so far.
    added_seeds: [u64; 5],
    /// How many of 100 actions are about requests for the trainers' own seeds.
    requests_in_100: u32,
    is_settling: bool,
    tally: Tally,
}

/// What has been compared with the model.
#[derive(Debug, Default)]
struct Tally {
    steps: usize,
    steered_steps: usize,
    steps_with_a_stopped_source: usize,
    steps_in_a_short_pass: usize,
    ends: usize,
    requested_batches: usize,
}

impl World {
    fn new(seed: u64, tally: Tally) -> Self {
        let mut random = Rng::with_seed(seed);
        let (level, batch_size) = (if random.u8(..4) == 0 { Level::Batch } else { Level::Sample }, random.u64(1..20));
        let versions = vec![PlainVersion::random(0, &mut random, level, batch_size)];
        let has_limits = random.u8(..3) == 0;
        let mut world = Self {
            random,
            versions,
            file: 0,
            job: Job::default(),
            has_limits,
            added_seeds: [0; 5],
            requests_in_100: [0, 0, 10, 30][seed as usize % 4],
            is_settling: false,
            tally,
        };
        world.begin_job(&json!(Checkpoint::new(seed)), &BTreeMap::new(), Vec::new());
        world
    }

    /// New loaders, on any number of ranks, load a checkpoint and take the file as it is now.
    fn begin_job(&mut self, checkpoint: &Value, calls: &BTreeMap<u64, Call>, earlier: Vec<PlainVersion>) {
        let policy = Policy::random(&mut self.random);
        let world_size = self.random.u32(1..=4);
        let host_count = if world_size > 1 && self.random.u8(..3) == 0 { 2 } else { 1 };
        // From too little for all ranks' largest frames to more than they can prefetch.
        let limit_bytes = u64::from(world_size) * TRIAL_FRAME_BYTES as u64 * self.random.u64(16..80);
        let hosts = (0..host_count).map(|_| {
            let mut host = Host::new(world_size, self.versions[self.file].clone(), limit_bytes);
            host.is_alone = host_count == 1;
            host
        });
        let trainers = (0..world_size).map(|rank| {
            let mut trainer = Trainer::new(rank, rank as usize % host_count, checkpoint.clone(), calls.clone());
            trainer.seeks = self.random.bool();
            trainer.max_kept_batches = self.random.usize(..4);
            trainer
        });
        self.job = Job { hosts: hosts.collect(), trainers: trainers.collect(), policy, earlier, ..Job::default() };
    }

    fn resume_as_new_job(&mut self, rank: usize) {
        let trainer = &self.job.trainers[rank];
        self.begin_job(
            &trainer.state_dict(),
            &trainer.calls.clone(),
            [&self.job.earlier[..], &trainer.versions].concat(),
        );
    }

    fn edit(&mut self, is_oversized: bool) {
        let (number, first) = (self.versions.len(), self.versions[0].mixer());
        let mut version = PlainVersion::random(number, &mut self.random, first.level, first.global_batch_size);
        if self.random.u8(..3) == 0 {
            self.added_seeds[self.random.usize(..5)] += self.random.u64(1..30);
        }
        version = version.grown(&self.added_seeds);
        if self.has_limits && !self.is_settling {
            let may_end = self.random.u8(..4) == 0;
            version = version.with_limits(&mut self.random, may_end);
        }
        version.is_oversized = is_oversized;
        self.versions.push(version);
        self.file = number;
    }

    /// If any rank is refused, the job ends and is resumed. If none is, they must go on as if nothing had happened.
    fn lose_state(&mut self) {
        let Job { hosts, trainers, rewinds, earlier, before_loss, .. } = &mut self.job;
        if trainers.iter().any(|trainer| trainer.switch.is_none() || trainer.lap < rewinds.len()) {
            return;
        }
        let furthest = trainers.iter().max_by_key(|trainer| trainer.state().step()).unwrap();
        *before_loss = Some([&earlier[..], &furthest.versions].concat());
        hosts[0].lose_state(&self.versions[self.file]);
        let mut order: Vec<_> = (0..trainers.len()).collect();
        self.random.shuffle(&mut order);
        for rank in order {
            (trainers[rank].seeks, trainers[rank].sampled) = (false, None);
            if trainers[rank].connect(&mut hosts[0], 2).is_none() {
                return self.resume_as_new_job(rank);
            }
        }
    }

    fn disturb(&mut self) {
        self.job.note_impasses();
        let rank = self.random.usize(..self.job.trainers.len());
        let Job { hosts, trainers, .. } = &mut self.job;
        let place = trainers[rank].host;
        match self.random.u32(..100) {
            0..17 => self.edit(false),
            17..20 => self.edit(true),
            20..26 => self.file = self.random.usize(self.versions.len().saturating_sub(3)..self.versions.len()),
            26..38 if hosts[place].restart(self.random.bool(), &self.versions) => {
                let local = trainers.iter_mut().filter(|trainer| trainer.host == place);
                local.for_each(|trainer| trainer.connection = None);
            }
            38..48 => trainers[rank].disconnect(&mut hosts[place]),
            48..70 => hosts[place].end_write(false),
            70..84 => self.end_job(rank, false),
            84..94 if hosts.len() == 1 => self.job.add_rewind(&mut self.random),
            94..98 if hosts.len() == 1 => self.lose_state(),
            98.. => self.resume_as_new_job(rank),
            _ => {}
        }
        self.job.compare_ends(&mut self.tally);
    }

    /// Lets one part make progress.
    fn go_on(&mut self) {
        let rank = self.random.usize(..self.job.trainers.len());
        self.job.note_impasses();
        if self.requests_in_100 > 0 && self.random.u32(..100) < self.requests_in_100 {
            return self.go_on_with_requests(rank);
        }
        let host = &mut self.job.hosts[self.job.trainers[rank].host];
        match self.random.u32(..100) {
            0..8 => host.end_write(true),
            8..12 => host.follow(&self.versions[self.file]),
            12..14 if host.tick(Duration::from_millis(self.random.u64(..1500))) => self.resume_as_new_job(rank),
            14..45 => self.end_job(rank, true),
            _ => self.take_turn(rank),
        }
        self.job.compare_ends(&mut self.tally);
    }

    fn go_on_with_requests(&mut self, rank: usize) {
        let is_in_sync = matches!(self.job.wish_of(rank), Wish::Switch(_) | Wish::Nothing);
        let trainer = &mut self.job.trainers[rank];
        let host = &mut self.job.hosts[trainer.host];
        if !self.is_settling && !is_in_sync && self.random.u8(..3) == 0 {
            trainer.sample(host, TRIAL_FRAME_BYTES * [1, 1, 1, 2, 5][self.random.usize(..5)] / 2);
        } else if let Some(connection) = &mut trainer.connection {
            self.tally.requested_batches += connection.requester.go_on(host, &mut self.random);
        }
    }

    fn end_job(&mut self, rank: usize, is_success: bool) {
        let trainer = &mut self.job.trainers[rank];
        if let Some(connection) = trainer.connection.as_mut().filter(|connection| !connection.jobs.is_empty()) {
            let index = self.random.usize(..connection.jobs.len());
            connection.end_job(&mut self.job.hosts[trainer.host], index, is_success);
        }
    }

    fn take_turn(&mut self, rank: usize) {
        let wish = self.job.wish_of(rank);
        let Job { hosts, trainers, rewinds, meetings, policy, .. } = &mut self.job;
        let trainer = &mut trainers[rank];
        let (host, step) = (&mut hosts[trainer.host], trainer.state().step());
        if trainer.connection.is_none() {
            if trainer.connect(host, self.random.usize(1..5)).is_none() {
                assert!(self.job.before_loss.is_some(), "a rank was refused though the daemon knew its run");
                self.resume_as_new_job(rank);
            }
            return;
        }
        if let Some(&(_, back_to)) = rewinds.get(trainer.lap).filter(|(at, _)| *at == step && trainer.is_idle()) {
            return trainer.rewind(host, back_to);
        }
        if trainer.is_idle() && trainer.steered_at.replace((trainer.lap, step)) != Some((trainer.lap, step)) {
            policy.call_at(trainer.lap, step).into_iter().for_each(|call| trainer.set_weights(call));
        }
        match trainer.take_turn(host, wish) {
            Some(Answer::Batch(batch)) => self.job.compare(rank, batch, &mut self.tally),
            Some(Answer::End) => self.meet_end(rank),
            Some(Answer::Offered { current, ready }) => {
                meetings.entry(step).or_default().offers.insert(trainer.rank, (current, ready));
            }
            Some(Answer::Switched) => meetings.entry(step).or_default().switched_ranks.push(trainer.rank),
            None => {}
        }
    }

    /// The job may linger there, so that the other ranks and some edits come to the end too.
    fn meet_end(&mut self, rank: usize) {
        if self.is_settling || self.random.u8(..4) == 0 {
            self.edit(false);
            self.resume_as_new_job(rank);
        }
    }

    /// With no more trouble, every rank must move on, to the file's last version, and give all its memory back.
    fn settle(&mut self) {
        self.is_settling = true;
        if self.versions[self.file].is_oversized || self.has_limits {
            self.edit(false);
        }
        // The run then keeps an undo from the steps that this rank had, and only new loaders get past a large frame.
        let has_oversized = self.job.hosts[0].run.timeline().versions().any(|(_, it)| it.outline.is_oversized);
        if has_oversized && self.job.trainers.iter().any(|trainer| trainer.has_reconnected_in_a_rewind) {
            self.resume_as_new_job(0);
        }
        let has_settled = |world: &Self, rank: usize| {
            let (job, trainer) = (&world.job, &world.job.trainers[rank]);
            let last = trainer.state().step().checked_sub(1).and_then(|step| job.given.get(&(job.rewinds.len(), step)));
            last.and_then(|given| given.get(&trainer.rank)).is_some_and(|batch| batch.version.number == world.file)
        };
        let is_settled = (0..CALM_ACTIONS).any(|_| {
            // An idle rank keeps what it has prefetched, so those that wait in `sync` could keep another out for good.
            self.job.hosts.iter_mut().for_each(|host| host.pool.limit_bytes = 1 << 40);
            self.go_on();
            (0..self.job.trainers.len()).all(|rank| has_settled(self, rank))
        });
        assert!(is_settled, "a rank is stuck, or the last edit never landed");
        let Job { hosts, trainers, .. } = &mut self.job;
        for trainer in trainers {
            let host = &mut hosts[trainer.host];
            trainer.connection.iter_mut().for_each(|connection| _ = connection.requester.take_all(host));
            trainer.disconnect(host);
        }
        for pool in hosts.iter().map(|host| &host.pool) {
            assert_eq!(
                (pool.charged_bytes, pool.slot_count, pool.is_short()),
                (0, 0, false),
                "memory was not given back"
            );
        }
    }
}

impl Job {
    fn version_at(&self, host: usize, step: u64) -> &PlainVersion {
        let host = &self.hosts[host];
        // A run whose every write has failed has had its first version only.
        let taken = self.before_loss.as_ref().unwrap_or(&self.earlier);
        let known = taken.get(step as usize).or_else(|| host.saved_version_at(step));
        known.unwrap_or_else(|| &host.run.timeline().versions().next().unwrap().1.outline)
    }

    fn add_rewind(&mut self, random: &mut Rng) {
        if self.before_loss.is_none() && self.trainers.iter().all(|trainer| trainer.lap + 1 >= self.rewinds.len()) {
            let first_step = self.earlier.len() as u64;
            let leading = self.trainers.iter().filter(|trainer| trainer.lap == self.rewinds.len());
            let floor = self.rewinds.last().map_or(first_step, |&(_, back_to)| back_to);
            let at = leading.map(|trainer| trainer.state().step()).fold(floor, u64::max) + random.u64(1..5);
            self.rewinds.push((at, random.u64(first_step..=at)));
        }
    }

    fn wish_of(&self, rank: usize) -> Wish {
        let (step, rank) = (self.trainers[rank].state().step(), rank as u32);
        if self.hosts.len() == 1 || !step.is_multiple_of(SYNC_INTERVAL_STEPS) {
            return Wish::Batch;
        }
        let Some(meeting) = self.meetings.get(&step).filter(|meeting| meeting.offers.contains_key(&rank)) else {
            return Wish::Offer;
        };
        let (offers, ready) = (meeting.offers.values(), &meeting.offers[&rank].1);
        let is_agreed = offers.clone().all(|offer| offer.1 == *ready) && offers.clone().any(|offer| offer.0 != *ready);
        if offers.len() < self.trainers.len() {
            Wish::Nothing
        } else if is_agreed && !meeting.switched_ranks.contains(&rank) {
            Wish::Switch(ready.clone())
        } else {
            Wish::Batch
        }
    }

    /// Of each step up to `last_step`, as that rank must have them.
    fn inputs_until(&self, rank: usize, last_step: u64) -> Vec<StepInputs> {
        let Trainer { host, calls, .. } = &self.trainers[rank];
        let inputs =
            |step| StepInputs { version: self.version_at(*host, step).clone(), call: calls.get(&step).cloned() };
        (0..=last_step).map(inputs).collect()
    }

    /// An end is judged as it is sent, since that of a lone rank does not keep an edit from its step.
    fn compare_ends(&mut self, tally: &mut Tally) {
        for rank in 0..self.trainers.len() {
            if self.trainers[rank].connection.as_mut().is_some_and(|open| std::mem::take(&mut open.has_met_end)) {
                let state = self.trainers[rank].state();
                assert_eq!(unbroken_seeds(state.seed(), &self.inputs_until(rank, state.step())), None, "a false end");
                tally.ends += 1;
            }
        }
    }

    /// With a step's last batch, compares the step with the model.
    fn compare(&mut self, rank: usize, batch: Step, tally: &mut Tally) {
        let (Trainer { lap, host, .. }, world_size) = (&self.trainers[rank], self.trainers.len() as u32);
        let (step, seed) = (batch.mix.step, batch.mix.seed);
        assert_eq!(batch.version.number, self.version_at(*host, step).number, "a crash would change step {step}");
        self.given.entry((*lap, step)).or_default().insert(rank as u32, batch);
        let given = &self.given[&(*lap, step)];
        if given.len() < world_size as usize {
            return;
        }
        let inputs = self.inputs_until(rank, step);
        let mut seeds = Vec::new();
        for (&rank, batch) in given {
            assert_eq!(
                batch.version.number, inputs[step as usize].version.number,
                "the version of rank {rank}'s step {step}"
            );
            seeds.extend(batch.version.seeds(&batch.mix, rank, world_size));
        }
        seeds.sort();
        assert_eq!(Some(seeds), unbroken_seeds(seed, &inputs), "step {step} of lap {lap}");
        let (mixer, mix) = (given[&0].version.mixer(), &given[&0].mix);
        let has_stopped = |source: usize| mixer.passes_left(source, mix.positions[source]) == Some(0.0);
        tally.steps += 1;
        tally.steps_in_a_short_pass += usize::from(!mix.short_passes.is_empty());
        tally.steered_steps += usize::from(mix.is_steered);
        tally.steps_with_a_stopped_source += usize::from((0..mixer.sources.len()).any(has_stopped));
    }

    /// A version whose step gets no memory counts as oversized too.
    fn note_impasses(&mut self) {
        for trainer in &mut self.trainers {
            let is_impasse = self.hosts[trainer.host].run.is_impasse(trainer.state().step());
            trainer.sampled.iter_mut().for_each(|version| version.is_oversized |= is_impasse);
        }
    }

    fn check_memory(&self) {
        for (place, host) in self.hosts.iter().enumerate() {
            let local = self.trainers.iter().filter(|trainer| trainer.host == place);
            let held_bytes: u64 = local.flat_map(|trainer| &trainer.connection).map(|open| open.held_bytes()).sum();
            assert!(held_bytes <= host.pool.charged_bytes, "slots hold more than they are charged");
            assert!(host.pool.charged_bytes <= host.pool.limit_bytes, "the memory limit is passed");
        }
    }
}

#[test]
fn ranks_get_the_seeds_of_one_unbroken_run() {
    let schedules = std::env::var("GRAPHFEED_SIMULATIONS").map_or(DEFAULT_SCHEDULES, |count| count.parse().unwrap());
    let first_seed: u64 = std::env::var("GRAPHFEED_FIRST_SIMULATION").map_or(0, |seed| seed.parse().unwrap());
    let mut tally = Tally::default();
    for seed in first_seed..first_seed + schedules {
        let outcome = std::panic::catch_unwind(move || {
            let mut world = World::new(seed, tally);
            let trouble_in_1000 = world.random.u32(10..100);
            for _ in 0..ACTIONS {
                if world.random.u32(..1000) < trouble_in_1000 {
                    world.disturb()
                } else {
                    world.go_on()
                }
                world.job.check_memory();
            }
            world.settle();
            world.tally
        });
        tally = outcome.unwrap_or_else(|_| panic!("schedule {seed} failed"));
    }
    println!("{schedules} schedules agree with the model: {tally:?}");
    let Tally { steps, steered_steps, steps_with_a_stopped_source, steps_in_a_short_pass, ends, requested_batches } =
        tally;
    let counts = [
        steps / 20,
        steered_steps / 5,
        steps_with_a_stopped_source,
        steps_in_a_short_pass,
        5 * ends,
        requested_batches,
    ];
    // A replay of a few schedules need not meet every kind of step.
    assert!(schedules < DEFAULT_SCHEDULES || counts.iter().all(|count| *count > schedules as usize));
}
