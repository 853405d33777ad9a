//! Whether a checkpoint fits a stream, and how it goes on there.

use std::collections::HashMap;

use serde_json::{Map, Value, json};

use super::categories::Categories;
use super::checkpoint::{Basis, Checkpoint, KnownSource, SourcePlace};
use super::error::CheckpointError;
use super::mixer::Mixer;
use super::source::{Level, MixSource, Mode};
use crate::text::{listed, shortened};

const MAX_NAMED_DIFFERENCES: usize = 40;

impl Mixer {
    /// Names all in which a checkpoint differs from this stream. `asked` has the settings that may differ.
    pub fn check_fit(&self, state: &Checkpoint, asked: &Map<String, Value>) -> Result<(), CheckpointError> {
        let Basis { mode, settings, sources, .. } = &*state.basis;
        let mut differences = Vec::new();
        if let Some(mode) = mode.filter(|mode| *mode != self.mode) {
            differences.push(format!("its `mode` is {}, and the loader's {}", json!(mode), json!(self.mode)));
        }
        differences.extend(changed_settings(settings.as_deref().unwrap_or_default(), &self.settings, asked));

        let by_name: HashMap<_, _> = sources.iter().map(|known| (&known.name, known)).collect();
        let common = || self.sources.iter().filter_map(|source| Some((*by_name.get(&source.name)?, source)));
        differences.extend(common().filter_map(|(known, source)| changed_data(known, source)));
        differences.extend(state.categories().conflict_with(&self.categories));
        if common().next().is_none() && !sources.is_empty() {
            let stored = listed(sources.iter().map(|known| &known.name));
            let current = listed(self.sources.iter().map(|source| &source.name));
            differences.push(format!("they have no source in common: it has {stored}, and the stream {current}"));
        }

        if differences.len() > MAX_NAMED_DIFFERENCES {
            let unnamed_count = differences.split_off(MAX_NAMED_DIFFERENCES).len();
            differences.push(format!("and {unnamed_count} more"));
        }
        if differences.is_empty() { Ok(()) } else { Err(CheckpointError::Data { differences }) }
    }

    /// Makes `state` one of this stream. It keeps each place whose seeds are the same.
    pub fn adopt(&self, state: &mut Checkpoint) {
        // The other mode takes the seeds in another order.
        if state.basis.mode.is_some_and(|mode| mode != self.mode) {
            *state = Checkpoint::new(state.seed).keeping_codes(state.categories());
        }
        let settings = state.basis.settings.as_deref().and_then(|text| serde_json::from_str::<Value>(text).ok());
        // A debt of nodes means nothing in seeds.
        if self.level != Level::Node && settings.is_some_and(|settings| settings["level"] == json!(Level::Node)) {
            state.places.iter_mut().for_each(|place| place.debt = 0);
        }
        let had_ended_pass = self.mode == Mode::Eval && self.has_ended_pass(state);
        // An edit may still replace this version, so only a step that is made of it codes its text or restarts a pass.
        state.rebase(self.mode, &self.settings, &self.sources_no_smaller_than(state), &Categories::default());
        if had_ended_pass {
            // Sources that have come or changed since must wait for the next pass, or they would make one alone.
            state
                .places
                .iter_mut()
                .zip(&self.sources)
                .for_each(|(place, source)| place.position = source.data.seed_count);
        }
        if self.mode == Mode::Eval {
            // With another batch size or other sources, the rest of the pass must still end with its last step.
            state.step = self.pass_steps() - self.steps_from(state.places.iter().map(|place| place.position));
        }
    }

    /// A source that is trained on keeps its size where it had grown further in `state`.
    fn sources_no_smaller_than(&self, state: &Checkpoint) -> Vec<MixSource> {
        let by_name: HashMap<_, _> = state.basis.sources.iter().map(|known| (&known.name, known)).collect();
        let mut sources = self.sources.clone();
        for MixSource { name, data, .. } in sources.iter_mut().filter(|_| self.mode == Mode::Train) {
            let known = by_name.get(name).filter(|known| known.fingerprint == data.fingerprint);
            data.seed_count = data.seed_count.max(known.and_then(|known| known.seed_count).unwrap_or(0));
        }
        sources
    }

    fn has_ended_pass(&self, state: &Checkpoint) -> bool {
        // Version 1 does not say how many seeds a source had.
        let count_now = |name| Some(self.sources.iter().find(|source| source.name == name)?.data.seed_count);
        let is_done = |(known, place): (&KnownSource, SourcePlace)| {
            known.seed_count.or_else(|| count_now(known.name.clone())).is_none_or(|count| place.position >= count)
        };
        state.step > 0 && state.by_source().all(is_done)
    }
}

/// A key that is left out has its default. Version 1 has no keys at all, and so says nothing.
fn changed_settings(stored: &str, current: &str, asked: &Map<String, Value>) -> Vec<String> {
    let [stored, current] = [stored, current].map(|text| serde_json::from_str::<Map<_, _>>(text).unwrap_or_default());
    let show = |value: Option<&Value>| value.map_or("its default".into(), |it| shortened(&it.to_string(), 200, "..."));
    let change = |key: &String| {
        let (before, now) = (stored.get(key), current.get(key));
        // A loader's count takes the place of the file's budget.
        let asked_key = if key == "global_batch_nodes" { "global_batch_size" } else { key };
        let is_change = before != now && !stored.is_empty() && !asked.contains_key(asked_key);
        is_change.then(|| format!("`{key}` was {}, and is now {}", show(before), show(now)))
    };
    current.keys().chain(stored.keys().filter(|key| !current.contains_key(*key))).filter_map(change).collect()
}

fn changed_data(known: &KnownSource, MixSource { name, data, .. }: &MixSource) -> Option<String> {
    let has_grown = known.version.is_some_and(|version| data.contains(version, known.part_counts.as_deref()));
    let hashes = [
        ("other ids", "numbering", known.numbering, data.numbering),
        ("other seeds", "fingerprint", Some(known.fingerprint), data.fingerprint),
        ("other data", "version", known.version.filter(|_| !has_grown), data.version),
    ];
    hashes.into_iter().find_map(|(change, key, stored, current)| {
        let stored = stored.filter(|stored| *stored != current)?;
        Some(format!("source `{name}` has {change} (`{key}` was {stored:016x}, and is now {current:016x})"))
    })
}
