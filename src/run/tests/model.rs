//! Versions with no graphs, and the run that they give on one rank with one thread.

use std::collections::BTreeMap;
use std::rc::Rc;

use fastrand::Rng;

use crate::mix::{Checkpoint, DrawnSeed, Level, MixSource, Mixer, Mode, Schedule, SourceData, Stage, StepMix, Weights};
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
        };
        let (sources, mode, settings) = (numbers.iter().map(source).collect(), Mode::Train, "{}".into());
        let mixer = Mixer { sources, schedule, level, mode, global_batch_size, total_steps: None, settings };
        Self { number, is_oversized: false, mixer: Rc::new(mixer) }
    }

    pub fn seeds(&self, mix: &StepMix, rank: u32, world_size: u32) -> Vec<NamedSeed> {
        let mut drawn = Vec::new();
        self.mixer.rank_seeds(mix, rank, world_size, &mut drawn);
        let name = |seed: &DrawnSeed| self.mixer.sources[seed.source as usize].name.clone();
        drawn.iter().map(|seed| (name(seed), seed.position, seed.index)).collect()
    }
}

/// The sorted seeds of the last step of an unbroken run that has these versions, one for each step. It also shows that
/// no source skips or repeats a position.
pub fn unbroken_seeds(seed: u64, versions: &[&PlainVersion]) -> Vec<NamedSeed> {
    let (last, earlier) = versions.split_last().unwrap();
    let (mut state, mut delivered) = (Checkpoint::new(seed), BTreeMap::<&str, u64>::new());
    for mixer in earlier.iter().map(|version| version.mixer()) {
        for (source, count) in mixer.sources.iter().zip(mixer.advance(&mut state).unwrap().counts) {
            *delivered.entry(&source.name).or_default() += count;
        }
    }
    let mut seeds = last.seeds(&last.mixer.advance(&mut state).unwrap(), 0, 1);
    seeds.sort();
    for (name, position, _) in &seeds {
        let next = delivered.entry(name).or_default();
        assert_eq!(std::mem::replace(next, position + 1), *position, "source {name} at step {}", earlier.len());
    }
    seeds
}
