//! Objects on S3, through object_store.

mod bucket;
mod failure;
mod file;
mod listing;
mod settings;
#[cfg(test)]
mod tests;
mod transport;

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use bucket::S3Bucket;
pub use bucket::S3Counters;

#[derive(Default)]
pub(super) struct S3 {
    counters: Arc<Mutex<S3Counters>>,
    buckets: Mutex<HashMap<String, Arc<S3Bucket>>>,
}

impl S3 {
    pub fn bucket(&self, name: &str) -> Arc<S3Bucket> {
        let new = || Arc::new(S3Bucket::new(name, self.counters.clone()));
        self.buckets.lock().entry(name.to_owned()).or_insert_with(new).clone()
    }

    pub fn counters(&self) -> S3Counters {
        *self.counters.lock()
    }
}
