//! Where a stream stands, and on which data.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use super::apportion::Debt;
use super::categories::Categories;
use super::shuffle::hash;
use super::source::{MixSource, Mode, SourceData};

/// The largest step that a checkpoint or a schedule may name, and the largest whole number that a double holds.
pub const MAX_STEPS: u64 = (1 << 53) - 1;
/// As many as one edit can remove. With the longest names, a checkpoint then still fits in a message.
const MAX_REMOVED_SOURCES: usize = 1024;

/// The state of a stream before a step. It is the same on all ranks, and serves any world size.
#[derive(Debug, PartialEq)]
pub struct Checkpoint {
    pub(super) step: u64,
    pub(super) seed: u64,
    pub(super) basis: Arc<Basis>,
    /// One for each of the basis's sources.
    pub(super) places: Vec<SourcePlace>,
}

/// The part of a checkpoint that only an edit changes. What is None was not in the version 1 that it came from.
#[derive(Debug, Default)]
pub(super) struct Basis {
    pub mode: Option<Mode>,
    /// As in [`Mixer::settings`](super::Mixer::settings).
    pub settings: Option<String>,
    /// The stream's, then those that were edited out, the latest first: one that comes back goes on where it was.
    pub sources: Vec<KnownSource>,
    pub categories: Categories,
    /// The version's own, once they are known to be among `categories`.
    pub included_categories: Categories,
    /// Every frame holds it, so it is put into JSON only once.
    pub json: OnceLock<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct KnownSource {
    pub name: String,
    pub fingerprint: u64,
    pub seed_count: Option<u64>,
    pub version: Option<u64>,
    pub numbering: Option<u64>,
    pub part_counts: Option<Arc<[u32]>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct SourcePlace {
    /// How many seeds it has given, with each whole pass counted at the source's present size.
    pub position: u64,
    /// The size of this pass, if the source has grown since it began. New seeds wait for the next.
    pub short_pass: Option<u64>,
    pub debt: Debt,
    /// As `set_weights` gave it. The schedule holds while no source has any.
    pub steered_weight: f64,
}

impl SourcePlace {
    /// The position after so many more seeds, and the size of the pass there if that is short.
    #[inline]
    pub fn after(&self, seeds: u64, seed_count: u64) -> (u64, Option<u64>) {
        match self.short_pass {
            Some(size) if self.position % seed_count + seeds >= size => {
                (self.position + seeds + seed_count - size, None)
            }
            short_pass => (self.position + seeds, short_pass),
        }
    }

    /// Its pass, its offset in that, and the pass's size.
    pub fn in_passes(&self, seed_count: Option<u64>) -> (u64, u64, Option<u64>) {
        match seed_count {
            Some(count @ 1..) => (self.position / count, self.position % count, self.short_pass.or(seed_count)),
            _ => (0, self.position, seed_count),
        }
    }

    /// The same place once the source has another number of seeds.
    fn resized(self, old_count: Option<u64>, new_count: u64) -> Self {
        let (pass, offset, Some(size)) = self.in_passes(old_count) else { return self };
        // A source shrinks only under a load that is not strict. Its pass cannot go on, and starts again.
        let offset = if size > new_count { 0 } else { offset };
        let position = pass.saturating_mul(new_count).saturating_add(offset).min(MAX_STEPS);
        Self { position, short_pass: Some(size).filter(|&size| offset > 0 && size < new_count), ..self }
    }
}

impl Clone for Checkpoint {
    fn clone(&self) -> Self {
        Self { step: self.step, seed: self.seed, basis: self.basis.clone(), places: self.places.clone() }
    }

    /// A feed does this at every step, and a derived one would allocate.
    fn clone_from(&mut self, other: &Self) {
        (self.step, self.seed, self.basis) = (other.step, other.seed, other.basis.clone());
        self.places.clone_from(&other.places);
    }
}

impl PartialEq for Basis {
    fn eq(&self, other: &Self) -> bool {
        (self.mode, &self.settings, &self.sources, &self.categories)
            == (other.mode, &other.settings, &other.sources, &other.categories)
    }
}

impl KnownSource {
    fn of(MixSource { name, data, .. }: &MixSource) -> Self {
        Self {
            name: name.clone(),
            fingerprint: data.fingerprint,
            seed_count: Some(data.seed_count),
            version: Some(data.version),
            numbering: Some(data.numbering),
            part_counts: data.lineage.as_ref().map(|lineage| lineage.part_counts.clone()),
        }
    }

    fn is(&self, source: &MixSource) -> bool {
        let SourceData { seed_count, fingerprint, version, numbering, .. } = source.data;
        (self.fingerprint, self.seed_count) == (fingerprint, Some(seed_count))
            && (self.version, self.numbering) == (Some(version), Some(numbering))
            && self.name == source.name
    }
}

impl Checkpoint {
    /// The state before step 0.
    pub fn new(seed: u64) -> Self {
        Self { step: 0, seed, basis: Arc::default(), places: Vec::new() }
    }

    /// The same, but that what has a code in `earlier` keeps it.
    pub fn keeping_codes(self, earlier: &Categories) -> Self {
        let Basis { mode, settings, sources, categories, .. } = &*self.basis;
        let (settings, sources, categories) = (settings.clone(), sources.clone(), earlier.extended(categories));
        Self { basis: Arc::new(Basis { mode: *mode, settings, sources, categories, ..Basis::default() }), ..self }
    }

    pub fn categories(&self) -> &Categories {
        &self.basis.categories
    }

    /// The next step, which is also the number of batches consumed.
    pub fn step(&self) -> u64 {
        self.step
    }

    /// The random seed.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// How many seeds the named source has given, over all passes.
    #[cfg(test)]
    pub fn position(&self, source: &str) -> Option<u64> {
        self.by_source().find(|(known, _)| known.name == source).map(|(_, place)| place.position)
    }

    /// Whether weights from `set_weights` are in force.
    pub fn is_steered(&self) -> bool {
        self.places.iter().any(|place| place.steered_weight > 0.0)
    }

    /// The steered weights that are above 0.
    pub fn steered_weights(&self) -> impl Iterator<Item = (&str, f64)> {
        let weights = self.by_source().map(|(known, place)| (known.name.as_str(), place.steered_weight));
        weights.filter(|(_, weight)| *weight > 0.0)
    }

    /// Of each source that it knows that of, removed ones included.
    pub fn numberings(&self) -> impl Iterator<Item = (&str, u64)> {
        self.basis.sources.iter().filter_map(|known| Some((known.name.as_str(), known.numbering?)))
    }

    /// Of the step, the random seed and the places of its stream's sources. Ranks may differ in the removed ones' order.
    pub fn place_hash(&self, source_count: usize, stream_digest: u64) -> u64 {
        let places = self.places.iter().take(source_count);
        let words = places.flat_map(|place| [place.position, place.debt as u64, (place.debt >> 64) as u64]);
        [self.step, self.seed].into_iter().chain(words).fold(stream_digest, hash)
    }

    /// Whether the same seeds follow from both.
    pub fn is_at_same_place(&self, other: &Self) -> bool {
        fn moved(state: &Checkpoint) -> HashMap<&str, (Option<u64>, SourcePlace)> {
            let places = state.by_source().map(|(known, place)| (known.name.as_str(), (known.seed_count, place)));
            places.filter(|(_, (_, place))| *place != SourcePlace::default()).collect()
        }
        let (ours, theirs) = (moved(self), moved(other));
        let is_same = |(name, &(count, place)): (&&str, &(Option<u64>, SourcePlace))| {
            theirs.get(name).is_some_and(|&(other_count, other_place)| match count.max(other_count) {
                Some(larger) => place.resized(count, larger) == other_place.resized(other_count, larger),
                None => place == other_place,
            })
        };
        (self.step, self.seed, ours.len()) == (other.step, other.seed, theirs.len()) && ours.iter().all(is_same)
    }

    /// Makes its first sources those of this stream. One that is new, or has other seeds, starts afresh. If that is a
    /// change, gives the state as it was.
    pub(super) fn rebase(
        &mut self,
        mode: Mode,
        settings: &str,
        sources: &[MixSource],
        categories: &Categories,
    ) -> Option<Self> {
        let basis = &self.basis;
        let has_sources = basis.sources.len() >= sources.len()
            && basis.sources.iter().zip(sources).all(|(known, source)| known.is(source));
        let has_categories = basis.included_categories == *categories;
        if has_sources && has_categories && basis.mode == Some(mode) && basis.settings.as_deref() == Some(settings) {
            return None;
        }
        let mut unclaimed: HashMap<_, _> =
            self.by_source().map(|(known, place)| (&known.name, (known, place))).collect();
        let mut rows = Vec::with_capacity(sources.len());
        for source in sources {
            let place = match unclaimed.remove(&source.name) {
                Some((known, place)) if known.fingerprint == source.data.fingerprint => match mode {
                    Mode::Train => place.resized(known.seed_count, source.data.seed_count),
                    // Its one pass goes in order, and so just goes on into new seeds.
                    Mode::Eval => place,
                },
                Some((_, SourcePlace { steered_weight, .. })) => SourcePlace { steered_weight, ..Default::default() },
                None => SourcePlace::default(),
            };
            rows.push((KnownSource::of(source), place));
        }
        let removed = self
            .by_source()
            .filter(|(known, place)| unclaimed.contains_key(&known.name) && *place != SourcePlace::default());
        rows.extend(removed.take(MAX_REMOVED_SOURCES).map(|(known, place)| (known.clone(), place)));
        let (sources, places) = rows.into_iter().unzip();
        let basis = Basis {
            mode: Some(mode),
            settings: Some(settings.to_owned()),
            sources,
            categories: basis.categories.extended(categories),
            included_categories: categories.clone(),
            json: OnceLock::new(),
        };
        Some(std::mem::replace(self, Self { basis: Arc::new(basis), places, ..*self }))
    }

    pub(super) fn by_source(&self) -> impl Iterator<Item = (&KnownSource, SourcePlace)> {
        self.basis.sources.iter().zip(self.places.iter().copied())
    }
}
