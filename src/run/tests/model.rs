//! Versions with no graphs, and the run that they give on one rank with one thread.

use std::collections::BTreeMap;
use std::rc::Rc;

use fastrand::Rng;

use crate::mix::{
    Call, Checkpoint, DrawnSeed, Level, MixSource, Mixer, Mode, Schedule, SourceData, Stage, StepMix, Stopping, Weights,
};
use crate::run::{RunVersion, VersionOutline};

/// A seed as a trainer can tell it: source name, position and index.
pub type NamedSeed = (String, u64, u64);

#[derive(Clone)]
pub struct PlainVersion {
    pub number: usize,
    /// No frame of it fits in the shared memory.
    pub is_oversized: bool,
    mixer: Rc<Mixer>,
}

impl RunVersion for PlainVersion {
    type Outline = Self;

    fn outline(&self) -> Self {
        self.clone()
    }
}

impl VersionOutline for PlainVersion {
    fn mixer(&self) -> &Mixer {
        &self.mixer
    }

    fn digest(&self) -> u64 {
        self.number as u64
    }
}

impl PlainVersion {
    pub fn random(number: usize, random: &mut Rng, level: Level, global_batch_size: u64) -> Self {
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
        let source = |&number: &u64| MixSource {
            name: format!("s{number}"),
            data: SourceData { seed_count: 3 + 11 * number, fingerprint: number, ..SourceData::default() },
            max_passes: None,
        };
        let (sources, mode, settings) = (numbers.iter().map(source).collect(), Mode::Train, "{}".into());
        let mixer = Mixer {
            sources,
            schedule,
            level,
            mode,
            global_batch_size,
            budget: None,
            total_steps: None,
            stopping: Stopping::Never,
            settings,
            categories: Default::default(),
        };
        Self { number, is_oversized: false, mixer: Rc::new(mixer) }
    }

    /// Its sources have so many more seeds, as the same graphs with more parts do.
    pub fn grown(mut self, added_seeds: &[u64; 5]) -> Self {
        for source in &mut Rc::make_mut(&mut self.mixer).sources {
            source.data.seed_count += added_seeds[source.data.fingerprint as usize];
        }
        self
    }

    /// Limits its sources. Unless it `may_end`, the first has none, so that the schedule always has one left.
    pub fn with_limits(mut self, random: &mut Rng, may_end: bool) -> Self {
        let mixer = Rc::make_mut(&mut self.mixer);
        for source in &mut mixer.sources[usize::from(!may_end)..] {
            source.max_passes = (random.u8(..3) > 0).then(|| 0.2 + 8.0 * random.f64());
        }
        if may_end {
            let all = [Stopping::Never, Stopping::AtFirst, Stopping::AtLast];
            mixer.stopping = all[random.usize(..all.len())];
        }
        self
    }

    pub fn seeds(&self, mix: &StepMix, rank: u32, world_size: u32) -> Vec<NamedSeed> {
        let mut drawn = Vec::new();
        self.mixer.rank_seeds(mix, rank, world_size, &mut drawn);
        let name = |seed: &DrawnSeed| self.mixer.sources[seed.source as usize].name.clone();
        drawn.iter().map(|seed| (name(seed), seed.position, seed.index)).collect()
    }
}

/// How a job's trainers steer. All ranks come to the same calls.
#[derive(Default)]
pub struct Policy {
    salt: u64,
    calls_in_100: u8,
    max_delay: u64,
}

impl Policy {
    pub fn random(random: &mut Rng) -> Self {
        let calls_in_100 = [0, 0, 5, 30, 100][random.usize(..5)];
        Self { salt: random.u64(..), calls_in_100, max_delay: random.u64(..10) }
    }

    /// What a trainer calls when `step` is next. It may name sources that the stream lacks.
    pub fn call_at(&self, lap: usize, step: u64) -> Option<Call> {
        let random = &mut Rng::with_seed(self.salt ^ (lap as u64) << 32 ^ step);
        let mut weights: BTreeMap<_, _> = (0..5).map(|number| (format!("s{number}"), random.u8(..3).into())).collect();
        weights.insert(format!("s{}", random.u8(..5)), 0.1 + random.f64());
        let call =
            Call { step: step + random.u64(..=self.max_delay), weights: (random.u8(..8) > 0).then_some(weights) };
        (random.u8(..100) < self.calls_in_100).then_some(call)
    }
}

/// What a step of a run has: its version, and the call of `set_weights` that begins there.
#[derive(Clone)]
pub struct StepInputs {
    pub version: PlainVersion,
    pub call: Option<Call>,
}

/// A source's place, counted seed by seed.
#[derive(Default)]
struct PlainPlace {
    pass: u64,
    offset: u64,
    pass_size: u64,
}

impl PlainPlace {
    /// An edit that is undone takes a source back to fewer seeds, and its pass then starts again.
    fn fit(&mut self, seed_count: u64) {
        if self.pass_size > seed_count {
            self.offset = 0;
        }
    }

    /// The next seed's position, and the size of its pass.
    fn take(&mut self, seed_count: u64) -> (u64, u64) {
        if self.offset == 0 {
            self.pass_size = seed_count;
        }
        let taken = (self.pass * seed_count + self.offset, self.pass_size);
        self.offset += 1;
        if self.offset == self.pass_size {
            (self.pass, self.offset) = (self.pass + 1, 0);
        }
        taken
    }
}

/// The sorted seeds of the last step of an unbroken run, or None if its stream ends there. It also shows that no source
/// skips or repeats a position, passes its limit, or gives a seed that the trainer has steered away from.
pub fn unbroken_seeds(seed: u64, steps: &[StepInputs]) -> Option<Vec<NamedSeed>> {
    let (mut state, mut delivered) = (Checkpoint::new(seed), BTreeMap::<&str, PlainPlace>::new());
    let mut steered_to = Vec::new();
    for (step, StepInputs { version, call }) in steps.iter().enumerate() {
        let mixer = version.mixer();
        if let Some(call) = call {
            steered_to =
                call.weights.iter().flatten().filter(|(_, weight)| **weight > 0.0).map(|(name, _)| name).collect();
        }
        steered_to.retain(|name| mixer.sources.iter().any(|source| source.name == **name));
        let mix = mixer.advance_steered(&mut state, call.as_ref());
        for source in &mixer.sources {
            delivered.entry(&source.name).or_default().fit(source.data.seed_count);
        }
        if step + 1 < steps.len() {
            for (source, count) in mixer.sources.iter().zip(mix.expect("a step was taken after the end").counts) {
                let place = delivered.entry(&source.name).or_default();
                (0..count).for_each(|_| _ = place.take(source.data.seed_count));
            }
            continue;
        }
        let mut seeds = version.seeds(mix.as_ref()?, 0, 1);
        assert_eq!(mix?.is_steered, !steered_to.is_empty(), "step {step}");
        seeds.sort();
        for (name, position, index) in &seeds {
            let (next, source) =
                (delivered.entry(name).or_default(), mixer.sources.iter().find(|it| it.name == *name)?);
            let (expected, pass_size) = next.take(source.data.seed_count);
            assert!(expected == *position && *index < pass_size, "source {name} at step {step}");
            let limit = source.max_passes.map_or(f64::INFINITY, |passes| passes * source.data.seed_count as f64);
            assert!((position + 1) as f64 <= limit.max(1.0), "source {name} is past its limit at step {step}");
            assert!(steered_to.is_empty() || steered_to.contains(&name), "source {name} has no weight at step {step}");
        }
        return Some(seeds);
    }
    unreachable!("there is a last step")
}
