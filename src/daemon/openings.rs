//! Runs long work off the runtime, once for all who ask for it at the same time.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::blocking::blocking;
use crate::channel::{ErrorKind, Refusal};
use crate::storage::Location;
use crate::work::Progress;

struct Opening<T> {
    progress: Arc<Progress>,
    outcome: watch::Receiver<Option<Result<T, Refusal>>>,
}

/// By what is opened, and by how.
type ByKey<K, T> = HashMap<(Location, K), Opening<T>>;

pub struct Openings<K, T>(Arc<Mutex<ByKey<K, T>>>);

impl<K, T> Default for Openings<K, T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<K: Clone + Eq + Hash + Send + 'static, T: Clone + Send + Sync + 'static> Openings<K, T> {
    /// The work goes on if its callers give up: the next edit most likely wants the same.
    pub async fn join(
        &self,
        key: (Location, K),
        work: impl FnOnce(&Progress) -> T + Send + 'static,
    ) -> Result<T, Refusal> {
        let begin = || {
            let (sender, outcome) = watch::channel(None);
            let opening = Opening { progress: Arc::default(), outcome };
            let (all, key, progress) = (self.0.clone(), key.clone(), opening.progress.clone());
            tokio::spawn(async move {
                let outcome = blocking(move || work(&progress)).await;
                all.lock().remove(&key);
                sender.send_replace(Some(outcome));
            });
            opening
        };
        let mut outcome = self.0.lock().entry(key.clone()).or_insert_with(begin).outcome.clone();
        let outcome = outcome.wait_for(Option::is_some).await.ok().and_then(|outcome| outcome.clone());
        outcome.unwrap_or_else(|| Err(ErrorKind::Internal.because("the daemon is stopping")))
    }

    pub fn under_way(&self) -> Vec<(Location, Arc<Progress>)> {
        self.0.lock().iter().map(|((at, _), opening)| (at.clone(), opening.progress.clone())).collect()
    }
}
