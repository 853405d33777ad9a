//! Samples a few batches of an edit beforehand, to see whether they fit in the shared memory.

use bytesize::ByteSize;

use crate::batch::{BatchSpec, Recipe, Scratch};
use crate::mix::{Checkpoint, Level, Mixer, Schedule, Weights};

const MAX_TRIALS: usize = 16;

#[derive(Clone, Copy)]
pub struct Trial {
    pub step: u64,
    pub world_size: u32,
    pub resident_features: bool,
    pub max_frame_bytes: usize,
}

impl Trial {
    /// In words, why `edit` does not fit. Any edit may pass where `running` does not fit either, since it may mend that.
    pub fn objection(self, edit: &Recipe, running: &Recipe) -> Option<String> {
        let scratch = &mut Scratch::default();
        let mut fits = |recipe: &Recipe, weights: &Vec<f64>| self.fits(recipe, weights, scratch);
        let running_weights = running.mixer().schedule.weights_at(self.step);
        let edit_fits =
            self.doubtful_weights(edit, running, &running_weights).iter().all(|weights| fits(edit, weights));
        (!edit_fits && fits(running, &running_weights)).then(|| {
            format!(
                "its batches would be over {}, the most of which each of the run's ranks can have two in the shared \
                 memory; raise `shared_memory_limit`, and run `graphfeed reload`",
                ByteSize(self.max_frame_bytes as u64)
            )
        })
    }

    fn doubtful_weights(self, edit: &Recipe, running: &Recipe, running_weights: &[f64]) -> Vec<Vec<f64>> {
        let Mixer { sources, schedule, level, .. } = edit.mixer();
        let mut all = Vec::new();
        if *level == Level::Batch {
            let in_use = || running.mixer().sources.iter().zip(running_weights).filter(|(_, weight)| **weight > 0.0);
            let is_untried = |&index: &usize| {
                schedule.gives_weight_from(0, index) && !in_use().any(|(used, _)| used.data == sources[index].data)
            };
            let alone = |index| (0..sources.len()).map(|other| f64::from(other == index)).collect();
            all.extend((0..sources.len()).filter(is_untried).take(MAX_TRIALS).map(alone));
        } else {
            let stages = schedule.stages().iter().zip(schedule.stage_ends()).filter(|(_, end)| **end > self.step);
            let corners = stages.flat_map(|(stage, _)| [&stage.init, &stage.end]).skip(1).take(MAX_TRIALS - 1);
            all.push(schedule.weights_at(self.step));
            all.extend(corners.map(|weights| weights.as_slice().to_vec()));
            all.dedup();
        }
        all
    }

    fn fits(self, recipe: &Recipe, weights: &[f64], scratch: &mut Scratch) -> bool {
        let Some(schedule) = Weights::normalise(weights).map(Schedule::constant) else { return true };
        let mut state = Checkpoint::new(recipe.config().seed);
        let mixer = Mixer { schedule, ..recipe.mixer().clone() };
        let Some(mix) = mixer.advance(&mut state) else { return true };
        let Self { world_size, max_frame_bytes, .. } = self;
        let rank = (0..world_size).find(|&rank| mix.has_seeds_for(rank, world_size)).unwrap_or(0);
        let resident_features = self.resident_features;
        let spec = BatchSpec { mix: &mix, state_after: &state, rank, world_size, resident_features, max_frame_bytes };
        !recipe.sample(&spec, scratch).is_err_and(|error| error.is_limit())
    }
}
