//! Random edits, rank speeds, rewinds, resumes and crashes, against a model that has one thread and one rank.
//!
//! GRAPHFEED_SIMULATIONS sets how many schedules to try.

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;
use serde_json::json;

use super::timeline::{Hold, MAX_PREFETCH_STEPS, MAX_SWITCHES, Timeline};
use crate::mix::{Checkpoint, DrawnSeed, Level, MixSource, Mixer, Mode, Schedule, Stage, Weights};

const ACTIONS: usize = 400;

fn random_mixer(random: &mut Rng, level: Level, global_batch_size: u64) -> Mixer {
    let mut numbers: Vec<u64> = (0..5).collect();
    random.shuffle(&mut numbers);
    numbers.truncate(random.usize(1..=5));
    let steps = random.u64(1..40);
    let mut weights = || {
        let mut written: Vec<f64> = numbers.iter().map(|_| f64::from(random.u8(0..4))).collect();
        written[0] += 0.01;
        Weights::normalise(&written).unwrap()
    };
    let schedule = Schedule::new(vec![Stage { init: weights(), end: weights(), steps }]);
    let source =
        |&number: &u64| MixSource { name: format!("s{number}"), seed_count: 3 + 11 * number, fingerprint: number };
    let sources = numbers.iter().map(source).collect();
    Mixer { sources, schedule, level, mode: Mode::Train, global_batch_size, total_steps: None }
}

/// A seed as a trainer can tell it: source name, position and index.
type Seed = (String, u64, u64);

fn draw(mixer: &Mixer, state: &mut Checkpoint, rank: u32, world_size: u32) -> Vec<Seed> {
    let mut drawn = Vec::new();
    mixer.rank_seeds(&mixer.advance(state).unwrap(), rank, world_size, &mut drawn);
    let name = |seed: &DrawnSeed| mixer.sources[seed.source as usize].name.clone();
    drawn.iter().map(|seed| (name(seed), seed.position, seed.index)).collect()
}

/// A rank's seeds of one step, and the state after it.
type Prefetched = (Vec<Seed>, Checkpoint);

struct Trainer {
    /// Its checkpoint after each step that it has taken since the job began, the starting one first.
    states: Vec<Checkpoint>,
    /// How many of the job's rewinds it has done.
    lap: usize,
    /// The daemon's side of its connection: the next state to start from, and the batches made ahead.
    connection: Option<(Checkpoint, VecDeque<Prefetched>)>,
    has_joined: bool,
    speed: u32,
}

impl Trainer {
    fn state(&self) -> &Checkpoint {
        self.states.last().unwrap()
    }
}

struct World {
    random: Rng,
    /// Every version that the file has had; the last is what it says now.
    files: Vec<Mixer>,
    timeline: Timeline<usize>,
    /// The timeline as the state folder has it.
    saved: String,
    trainers: Vec<Trainer>,
    /// Each rank, on reaching the first step of a pair, goes back to the second.
    rewinds: Vec<(u64, u64)>,
    /// By lap and step: what each rank was given.
    given: BTreeMap<(usize, u64), Vec<Vec<Seed>>>,
    /// The model: from which step each version was said to be in force.
    announced: Vec<(u64, usize)>,
    compared_steps: usize,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let (level, batch_size) = (if random.u8(..4) == 0 { Level::Batch } else { Level::Sample }, random.u64(1..20));
        let files = vec![random_mixer(&mut random, level, batch_size)];
        let (saved, trainers, rewinds, given, announced) = Default::default();
        let timeline = Timeline::new(1);
        let mut world = Self { random, files, timeline, saved, trainers, rewinds, given, announced, compared_steps: 0 };
        world.begin_job(&Checkpoint::new(seed));
        world
    }

    /// New loaders, on any number of ranks, load a checkpoint and take the file as it is now.
    fn begin_job(&mut self, checkpoint: &Checkpoint) {
        let checkpoint = Checkpoint::from_json(&json!(checkpoint)).unwrap();
        let world_size = self.random.u32(1..=6);
        self.timeline = Timeline::new(world_size);
        self.timeline.switch(0, self.files.len() - 1).unwrap();
        self.announce(checkpoint.step());
        self.save();
        let mut trainer = |_| {
            let (states, speed) = (vec![checkpoint.clone()], self.random.u32(1..5));
            Trainer { states, lap: 0, connection: None, has_joined: false, speed }
        };
        self.trainers = (0..world_size).map(&mut trainer).collect();
        self.rewinds.clear();
        self.given.clear();
    }

    fn announce(&mut self, step: u64) {
        self.announced.retain(|(from, _)| *from < step);
        self.announced.push((step, self.files.len() - 1));
    }

    fn save(&mut self) {
        self.saved = json!(self.timeline).to_string();
    }

    /// What the daemon does after an edit, a join or a start.
    fn catch_up(&mut self) {
        if self.timeline.newest() != Some(&(self.files.len() - 1))
            && let Ok(step) = self.timeline.first_unstarted_step()
        {
            self.timeline.switch(step, self.files.len() - 1).unwrap();
            self.announce(step.max(self.trainers[0].states[0].step()));
        }
        self.save();
    }

    fn act(&mut self) {
        let rank = self.random.usize(..self.trainers.len());
        match self.random.u32(..100) {
            0..8 => {
                let Mixer { level, global_batch_size, .. } = self.files[0];
                self.files.push(random_mixer(&mut self.random, level, global_batch_size));
                self.catch_up();
            }
            8..11 => {
                self.timeline = serde_json::from_str(&self.saved).unwrap();
                self.trainers.iter_mut().for_each(|trainer| trainer.connection = None);
            }
            11 if self.trainers.iter().all(|trainer| trainer.lap == self.rewinds.len()) => {
                self.begin_job(&self.trainers[rank].state().clone());
            }
            12..15 if self.rewinds.len() <= self.trainers.iter().map(|trainer| trainer.lap).min().unwrap() + 1 => {
                let leading = self.trainers.iter().filter(|trainer| trainer.lap == self.rewinds.len());
                let floor = self.rewinds.last().map_or(self.trainers[0].states[0].step(), |rewind| rewind.1);
                let at = leading.map(|trainer| trainer.state().step()).fold(floor, u64::max) + self.random.u64(1..5);
                self.rewinds.push((at, self.random.u64(self.trainers[0].states[0].step()..=at)));
            }
            _ => (0..self.trainers[rank].speed).for_each(|_| self.take_batch(rank)),
        }
    }

    fn take_batch(&mut self, index: usize) {
        let (rank, world_size) = (index as u32, self.trainers.len() as u32);
        let trainer = &mut self.trainers[index];
        let (step, is_connected) = (trainer.state().step(), trainer.connection.is_some());
        let rewind = self.rewinds.get(trainer.lap).filter(|(at, _)| *at == step).copied();
        if let Some((at, back_to)) = rewind {
            trainer.states.truncate(trainer.states.len() - (at - back_to) as usize);
            trainer.lap += 1;
        }
        let state = trainer.state().clone();
        if !is_connected {
            self.timeline.join(rank, None, 1, std::mem::replace(&mut trainer.has_joined, true).then_some(step));
            self.catch_up();
        }
        if !is_connected || rewind.is_some() {
            self.timeline.place(rank, state.step());
            self.trainers[index].connection = Some((state.clone(), VecDeque::new()));
            self.catch_up();
        }
        let trainer = &mut self.trainers[index];
        let (cursor, ahead) = trainer.connection.as_mut().unwrap();
        while ahead.len() < self.random.usize(1..6) {
            let mixer = &self.files[*self.timeline.version_at(cursor.step()).unwrap()];
            self.timeline.mark_started(rank, cursor.step());
            ahead.push_back((draw(mixer, cursor, rank, world_size), cursor.clone()));
        }
        let (seeds, state_after) = ahead.pop_front().unwrap();
        trainer.states.push(state_after);
        let lap = trainer.lap;
        let given = self.given.entry((lap, state.step())).or_default();
        given.push(seeds);
        if given.len() == world_size as usize {
            let mut seeds = given.concat();
            seeds.sort();
            assert_eq!(seeds, self.model_seeds(state.seed(), state.step()), "step {} of lap {lap}", state.step());
            self.compared_steps += 1;
        }
    }

    /// One unbroken run on one rank. It also shows that no source skips or repeats a position.
    fn model_seeds(&self, seed: u64, step: u64) -> Vec<Seed> {
        let version_at = |step| &self.files[self.announced.iter().rfind(|(from, _)| *from <= step).unwrap().1];
        let (mut state, mut delivered) = (Checkpoint::new(seed), BTreeMap::<&str, u64>::new());
        for mixer in (0..step).map(version_at) {
            for (source, count) in mixer.sources.iter().zip(mixer.advance(&mut state).unwrap().counts) {
                *delivered.entry(&source.name).or_default() += count;
            }
        }
        let mut seeds = draw(version_at(step), &mut state, 0, 1);
        seeds.sort();
        for (name, position, _) in &seeds {
            let next = delivered.entry(name).or_default();
            assert_eq!(std::mem::replace(next, position + 1), *position, "source {name} at step {step}");
        }
        seeds
    }
}

#[test]
fn ranks_get_the_seeds_of_one_unbroken_run() {
    let schedules = std::env::var("GRAPHFEED_SIMULATIONS").map_or(100, |count| count.parse().unwrap());
    let mut compared_steps = 0;
    for seed in 0..schedules {
        let outcome = std::panic::catch_unwind(|| {
            let mut world = World::new(seed);
            (0..ACTIONS).for_each(|_| world.act());
            (0..world.trainers.len()).for_each(|rank| world.take_batch(rank));
            world.catch_up();
            assert_eq!(world.timeline.newest(), Some(&(world.files.len() - 1)), "the last edit never landed");
            world.compared_steps
        });
        compared_steps += outcome.unwrap_or_else(|_| panic!("schedule {seed} failed"));
    }
    println!("{compared_steps} steps of {schedules} schedules agree with the model");
    assert!(compared_steps > 20 * schedules as usize);
}

#[test]
fn an_edit_lands_soon_once_all_ranks_have_gone_back() {
    let mut timeline = Timeline::<()>::new(2);
    for rank in 0..2 {
        timeline.join(rank, None, 1, None);
        timeline.place(rank, 0);
        timeline.mark_started(rank, 900);
    }
    timeline.place(0, 5);
    assert_eq!(timeline.first_unstarted_step(), Ok(901));
    timeline.place(1, 5);
    assert_eq!(timeline.first_unstarted_step(), Ok(5));

    // Rank 0 is a lap ahead: rank 1 must still get steps 5 to 50 as rank 0 got them.
    timeline.place(0, 5);
    timeline.mark_started(0, 50);
    timeline.place(1, 5);
    timeline.place(0, 10);
    assert_eq!(timeline.first_unstarted_step(), Ok(51));
}

#[test]
fn an_edit_waits_for_replicas_that_may_be_on_other_daemons() {
    let mut timeline = Timeline::<()>::new(2);
    let join = |timeline: &mut Timeline<()>, loader: &str| {
        let seat = timeline.free_seat(0..2, Some(loader))?;
        timeline.join(seat, Some(loader.to_owned()), 1, None);
        Some(seat)
    };
    assert_eq!(join(&mut timeline, "first"), Some(0));
    assert_eq!(join(&mut timeline, "first"), None, "it has overtaken its own lost connection");
    timeline.leave(0);
    assert_eq!(join(&mut timeline, "successor"), Some(0));
    assert_eq!(timeline.first_unstarted_step(), Err(Hold::Incomplete { joined: 1, all: 2 }));
    assert_eq!([join(&mut timeline, "second"), join(&mut timeline, "third")], [Some(1), None]);
    assert_eq!(timeline.first_unstarted_step(), Ok(0));
}

#[test]
fn old_versions_are_forgotten_but_not_while_a_rank_needs_them() {
    let mut timeline = Timeline::new(2);
    (0..2).for_each(|rank| timeline.join(rank, None, 1, None));
    let last = MAX_SWITCHES as u64;
    (0..last).for_each(|step| timeline.switch(step, step).unwrap());
    timeline.place(0, 1000);
    timeline.place(1, MAX_PREFETCH_STEPS);
    assert_eq!(timeline.switch(1000, last), Err(Hold::Lagging));
    timeline.mark_started(1, MAX_PREFETCH_STEPS);
    assert_eq!(timeline.switch(1000, last), Ok(()));
    assert_eq!([0, 1, 1000].map(|step| timeline.version_at(step).copied()), [None, Some(1), Some(last)]);
}
