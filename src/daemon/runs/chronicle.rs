//! Tells the history what becomes of one run.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use serde_json::{Map, Value, json};
use xxhash_rust::xxh3::xxh3_64;

use crate::channel::Hello;
use crate::config::SourceConfig;
use crate::daemon::history::{Archive, Mark, TakenMix, now};
use crate::daemon::version::{Outline, Version};
use crate::mix::{MixSource, Mode};
use crate::monitor::history::{MoveCause, RunSummary, SourceFacts, StageFacts, VersionFacts};
use crate::run::{Course, Run, StartedStep, VersionOutline};

type Chronicled = Run<Arc<Version>>;

/// None of its calls does I/O.
pub struct Chronicle {
    pub id: String,
    archive: Arc<Archive>,
    course: Mutex<Course>,
    /// The run's newest version when it was last looked at, with its first step.
    newest: Mutex<Option<(u64, Arc<Outline>)>>,
    /// Whether its history has just begun, and has not heard of a rank yet.
    is_blank: AtomicBool,
    /// Whether the run has had steps that the schedule alone does not explain, or has come from an earlier daemon.
    may_leave_schedule: AtomicBool,
    /// The furthest step of such a run, until the history has its passes.
    furthest: Mutex<Option<Arc<StartedStep<Arc<Version>>>>>,
}

impl Chronicle {
    /// `id` is from the run's record. It names a folder, so nothing but an id passes for one.
    pub fn new(archive: Arc<Archive>, id: Option<String>) -> Self {
        let id = id.filter(|id| id.len() == 12 && id.bytes().all(|byte| byte.is_ascii_hexdigit()));
        let may_leave_schedule = AtomicBool::new(id.is_some());
        let id = id.unwrap_or_else(|| format!("{:012x}", fastrand::u64(..1 << 48)));
        Self {
            id,
            archive,
            course: Mutex::default(),
            newest: Mutex::default(),
            is_blank: AtomicBool::new(false),
            may_leave_schedule,
            furthest: Mutex::default(),
        }
    }

    /// Notes the versions that the run has got since the last call, or since the last daemon's last write.
    pub fn note_versions(&self, run: &Chronicled) {
        let Some((step, version)) = run.timeline().versions().next_back() else { return };
        let seen = self.newest.lock().replace((step, version.outline.clone()));
        if seen.as_ref().is_some_and(|seen| seen.0 == step && Arc::ptr_eq(&seen.1, &version.outline)) {
            return;
        }
        let noted = self.archive.begin(self.summary(run, &version.outline), version.outline.config.seed);
        let versions: Vec<_> = run.timeline().versions().map(|(step, version)| (step, &version.outline)).collect();
        let found = noted.as_ref().and_then(|noted| {
            versions.iter().position(|(step, outline)| *step == noted.step && outline.fingerprint() == noted.digest)
        });
        let first_new = match (found, &noted) {
            (Some(index), Some(noted)) => {
                let (step, outline) = versions[index];
                if seen.is_none() {
                    self.archive.recall(&self.id, step, facts_of(outline));
                }
                if index + 1 == versions.len() && mark_of(step, outline) != *noted {
                    // Its graphs have moved, which is not so for the steps that are past.
                    let moved_at = self.note_progress(run).unwrap_or(0).max(step);
                    self.archive.note_version(&self.id, mark_of(step, outline), moved_at, facts_of(outline));
                }
                index + 1
            }
            (_, Some(noted)) => {
                if seen.is_none() && versions[0].0 > noted.step {
                    self.archive.note_gap(&self.id);
                }
                versions.partition_point(|(step, _)| *step < noted.step).min(versions.len() - 1)
            }
            (_, None) => {
                self.is_blank.store(true, Relaxed);
                0
            }
        };
        for (step, outline) in &versions[first_new..] {
            self.archive.note_version(&self.id, mark_of(*step, outline), *step, facts_of(outline));
        }
    }

    pub fn note_welcome(&self, run: &Chronicled, seat: u32, hello: &Hello) {
        self.course.lock().join(seat, hello.resume.then_some(hello.step));
        if self.is_blank.swap(false, Relaxed) && hello.resume && hello.step > 0 {
            self.archive.note_move(&self.id, MoveCause::Rebuild, hello.rank, hello.step, None);
        }
        self.note_progress(run);
    }

    pub fn note_start(&self, run: &Chronicled, seat: u32, cause: MoveCause, step: u64, seed: u64) {
        let Some((first_step, known_seed)) = self.archive.origin(&self.id) else { return };
        // A rank that has yet to load its checkpoint starts with the stream's seed.
        let has_new_seed = seed != known_seed && (step > 0 || self.course.lock().next_step() == Some(0));
        let is_new_pass = (first_step, step) == (0, 0) && run.mode() == Some(Mode::Eval);
        if self.course.lock().start(seat, step, has_new_seed) && !is_new_pass {
            self.archive.note_move(&self.id, cause, run.shape.rank_of(seat), step, Some(seed));
        }
    }

    /// A rank has taken that step.
    pub fn note_mix(&self, seat: u32, step: &Arc<StartedStep<Arc<Version>>>) {
        let (mixer, mix) = (step.version.mixer(), &step.mix);
        if mix.is_steered || mixer.has_limits() {
            self.may_leave_schedule.store(true, Relaxed);
        }
        if self.may_leave_schedule.load(Relaxed) && self.course.lock().take_lead(seat, mix.step) {
            self.archive.note_mix(&self.id, &TakenMix { mixer, mix, state_after: &step.state_after });
            *self.furthest.lock() = Some(step.clone());
        }
    }

    /// Gives the first step that the run has not come to.
    pub fn note_progress(&self, run: &Chronicled) -> Option<u64> {
        if let Some(step) = self.furthest.lock().take() {
            self.archive.note_passes_left(&self.id, passes_left(&step));
        }
        let mut course = self.course.lock();
        for (&seat, rank) in &run.meter.ranks {
            let Some(step) = rank.step else { continue };
            course.advance(seat, step.saturating_add(1).min(rank.sent_below));
        }
        course.next_step().inspect(|next_step| self.archive.note_progress(&self.id, *next_step))
    }

    /// To be called while the run still has the rank.
    pub fn note_leave(&self, run: &Chronicled, seat: u32) {
        self.note_progress(run);
        self.course.lock().leave(seat);
    }

    /// It blocks.
    pub fn write_news(&self) {
        self.archive.write_news(&self.id);
    }

    pub fn note_end(&self) {
        self.archive.note_end(&self.id);
    }

    fn summary(&self, run: &Chronicled, outline: &Outline) -> RunSummary {
        RunSummary {
            id: self.id.clone(),
            name: run.key.name.clone(),
            stream: run.key.stream.clone(),
            uid: run.key.uid,
            world_size: run.shape.world_size,
            mode: outline.config.mode,
            parent: run.shape.parent.clone(),
            started: now(),
            ended: None,
            next_step: 0,
            may_be_further: false,
            steered: false,
            passes_left: BTreeMap::new(),
        }
    }
}

fn passes_left(StartedStep { version, mix, .. }: &StartedStep<Arc<Version>>) -> BTreeMap<String, f64> {
    let mixer = version.mixer();
    let of_source = |(number, source): (usize, &MixSource)| {
        Some((source.name.clone(), mixer.passes_left(number, mix.positions[number] + mix.counts[number])?))
    };
    mixer.sources.iter().enumerate().filter_map(of_source).collect()
}

fn mark_of(step: u64, outline: &Arc<Outline>) -> Mark {
    let paths: Vec<_> = outline.config.sources.iter().flat_map(|source| source.locations()).collect();
    let paths = format!("{:016x}", xxh3_64(json!(paths).to_string().as_bytes()));
    Mark { step, digest: outline.fingerprint(), paths }
}

fn facts_of(outline: &Arc<Outline>) -> VersionFacts {
    let (config, mixer) = (&outline.config, outline.mixer());
    let mut settings: Map<String, Value> = serde_json::from_str(&mixer.settings).unwrap_or_default();
    settings.insert("mode".into(), json!(config.mode));
    settings.insert("seed".into(), json!(config.seed));
    VersionFacts {
        digest: outline.fingerprint(),
        file: config.file.to_string(),
        total_steps: config.total_steps,
        stopping_strategy: config.stopping,
        schedule: Arc::new(StageFacts::of(&mixer.schedule)),
        sources: Arc::new(config.sources.iter().zip(&mixer.sources).map(source_facts).collect()),
        settings: Arc::new(settings),
    }
}

fn source_facts((config, MixSource { data, .. }): (&SourceConfig, &MixSource)) -> SourceFacts {
    let SourceConfig { name, location, split, has_seeds, seed_type, seed_table, time_range, merged, max_passes } =
        config;
    let keys = [
        ("has_seeds", json!((!has_seeds).then_some(false))),
        ("split", json!(split)),
        ("type", json!(seed_type)),
        ("seed_table", json!(seed_table.as_ref().map(|table| table.location()))),
        ("time_range", json!(time_range)),
        ("concat_sources", json!((!merged).then_some(false))),
        ("max_passes", json!(max_passes)),
    ];
    SourceFacts {
        name: name.clone(),
        path: location.to_string(),
        version: format!("{:016x}", data.version),
        numbering: format!("{:016x}", data.numbering),
        seeds: data.seed_count,
        keys: keys.into_iter().filter(|(_, value)| !value.is_null()).map(|(key, it)| (key.to_owned(), it)).collect(),
    }
}
