//! The codes that a run's loaders have come to, for those that start from no checkpoint.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::mix::Categories;

#[derive(Default)]
pub struct RunCategories {
    own: Mutex<Categories>,
    /// A derived run takes its parent's codes.
    parent: Mutex<Weak<Self>>,
}

impl RunCategories {
    pub fn derive_from(&self, parent: &Arc<Self>) {
        *self.parent.lock() = Arc::downgrade(parent);
    }

    /// Those of a checkpoint that is loaded hold, whatever the run has had.
    pub fn note_load(&self, loaded: &Categories) {
        *self.own.lock() = loaded.clone();
    }

    /// For the state after a step.
    pub fn note_step(&self, reached: &Categories) {
        let mut own = self.own.lock();
        *own = own.extended(reached);
    }

    pub fn current(&self) -> Categories {
        let own = self.own.lock().clone();
        let parent = self.parent.lock().upgrade();
        parent.map_or(own.clone(), |parent| parent.own.lock().extended(&own))
    }
}
