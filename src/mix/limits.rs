//! How `max_passes` and `stopping_strategy` stop sources, and end a stream.

use super::checkpoint::SourcePlace;
use super::mixer::Mixer;
use super::source::{Mode, Stopping};

impl Mixer {
    /// The most seeds that a source gives, over all passes.
    pub fn seed_limit(&self, source: usize) -> Option<u64> {
        let (max_passes, seed_count) = (self.sources[source].max_passes, self.sources[source].data.seed_count);
        let passes = max_passes.or((self.stopping == Stopping::AtFirst).then_some(1.0))?;
        // 0.29 passes of 100 seeds come to 28.999999999999996.
        let seeds = passes * seed_count as f64 * (1.0 + 4.0 * f64::EPSILON);
        (self.mode == Mode::Train).then_some((seeds as u64).max(1))
    }

    /// Of a source that has given so many seeds. None if it has no limit.
    pub fn passes_left(&self, source: usize, position: u64) -> Option<f64> {
        Some(
            self.seed_limit(source)?.saturating_sub(position) as f64
                / self.sources[source].data.seed_count.max(1) as f64,
        )
    }

    /// The step before which the stream ends, unless only taking its steps can tell.
    pub fn known_end_step(&self) -> Option<u64> {
        let has_only_limited = |weights: &[f64]| {
            weights.iter().enumerate().all(|(source, weight)| *weight == 0.0 || self.seed_limit(source).is_some())
        };
        let mut corners = self.schedule.stages().iter().flat_map(|stage| [&stage.init, &stage.end]);
        let may_run_out =
            self.stopping != Stopping::Never || corners.any(|weights| has_only_limited(weights.as_slice()));
        let is_out_of_reach = |end_step: u64| {
            (0..self.sources.len()).all(|source| {
                let first_pass = (self.stopping == Stopping::AtLast).then_some(self.sources[source].data.seed_count);
                let mut limits = self.seed_limit(source).into_iter().chain(first_pass);
                limits.all(|limit| limit / self.global_batch_size >= end_step)
            })
        };
        self.end_step().filter(|end_step| self.mode == Mode::Eval || !may_run_out || is_out_of_reach(*end_step))
    }

    /// Whether a source may stop, or the stream end for lack of seeds.
    pub fn has_limits(&self) -> bool {
        self.mode == Mode::Train
            && (self.stopping != Stopping::Never || self.sources.iter().any(|it| it.max_passes.is_some()))
    }

    pub(super) fn seeds_left(&self, source: usize, place: &SourcePlace) -> u64 {
        let Some(limit) = self.seed_limit(source) else { return u64::MAX };
        let left = limit.saturating_sub(place.position);
        let Some(size) = place.short_pass else { return left };
        // The positions between the end of a short pass and the next pass are no seeds.
        let seed_count = self.sources[source].data.seed_count;
        let left_in_pass = size - place.position % seed_count;
        left.min(left_in_pass).max(left.saturating_sub(seed_count - size))
    }

    /// Whether `stopping_strategy` ends the stream before a step that has these weights.
    pub(super) fn is_exhausted(&self, step: u64, weights: &[f64], places: &[SourcePlace]) -> bool {
        let has_stopped = |source: usize| self.seeds_left(source, &places[source]) == 0;
        let mut sources = 0..self.sources.len();
        match self.stopping {
            Stopping::Never => false,
            Stopping::AtFirst => sources.any(|source| weights[source] > 0.0 && has_stopped(source)),
            Stopping::AtLast => sources.all(|source| {
                let has_made_pass = places[source].position >= self.sources[source].data.seed_count;
                let is_wanted = || weights[source] > 0.0 || self.schedule.gives_weight_from(step, source);
                has_made_pass || has_stopped(source) || !is_wanted()
            }),
        }
    }
}
