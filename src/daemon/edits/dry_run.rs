//! Tells what a text would do as a stream's file. Only the cache may change, by a graph that the text names.

use std::sync::Arc;

use super::load::StreamLoader;
use crate::channel::{ErrorKind, Refusal};
use crate::daemon::runs::{Binder, RunRegistry, foresee};
use crate::daemon::streams::{FileContent, Streams};
use crate::daemon::version::{StreamText, Version};
use crate::monitor::reload::{ReloadReport, RunOutcome, StreamReload};

pub struct DryRunner {
    pub streams: Arc<Streams>,
    pub loader: StreamLoader,
    pub runs: Arc<RunRegistry>,
    pub binder: Binder,
}

/// What the stream would make of a text.
#[derive(Default)]
struct Foreseen {
    /// For runs, which may go on with graphs whose tables are gone.
    loaded: Option<Arc<Version>>,
    /// Why a new run would be refused.
    error: Option<Refusal>,
    /// Whether its graphs cannot be read, which no overrides mend.
    is_hopeless: bool,
}

impl DryRunner {
    pub async fn try_text(&self, name: &str, yaml: String) -> Result<ReloadReport, Refusal> {
        self.streams.rescan().await;
        let stream = self.streams.get(name).ok_or_else(|| self.streams.unknown(name))?;
        let (content, good) = (stream.wanted.borrow().content.clone(), stream.state().good);
        // Relative paths are those of the file that the text would replace.
        let file = match (content, &good) {
            (FileContent::Text(text), _) => text.file,
            (_, Some(good)) => good.text.file.clone(),
            (FileContent::Deleted, None) => return Err(self.streams.unknown(name)),
            _ => {
                let root = &self.streams.root;
                let is_itself = root.file_name().rsplit_once('.').is_some_and(|(stem, _)| stem == name);
                let file = if is_itself { Ok(root.clone()) } else { root.join(&format!("{name}.yaml")) };
                file.map_err(|error| ErrorKind::Stream.because(error))?
            }
        };
        let text = StreamText { file, yaml: yaml.into() };
        let Foreseen { loaded, error, is_hopeless } = self.load(&text, good.as_deref()).await;

        let (mut runs, mut all_accept) = (Vec::new(), loaded.is_none());
        for run in self.runs.of_stream(name) {
            let foreseen = foresee(&self.binder, &run, Some(&text).filter(|_| !is_hopeless), loaded.as_ref()).await;
            all_accept &= !run.shape.overrides.is_empty() && !matches!(foreseen.outcome, RunOutcome::NotTaken { .. });
            runs.push(foreseen);
        }
        let error = error.map(|refusal| refusal.message);
        let mut outcome = StreamReload { name: name.to_owned(), error, deleted: false, warnings: Vec::new(), runs };
        if all_accept && !is_hopeless && !outcome.runs.is_empty() {
            outcome.excuse_for_overrides();
        }
        let mut report = ReloadReport { streams: vec![outcome], ..ReloadReport::default() };
        report.conclude();
        Ok(report)
    }

    async fn load(&self, text: &StreamText, good: Option<&Version>) -> Foreseen {
        let config = match self.loader.parse(text).await {
            Ok(config) => config,
            Err(refusal) => return Foreseen { error: Some(refusal), ..Foreseen::default() },
        };
        let loaded = match self.loader.with_graphs_of(good, text, &config).await {
            Ok(loaded) => loaded,
            Err(error) => return Foreseen { loaded: None, error: Some(error.refusal), is_hopeless: true },
        };
        match self.loader.with_tables_now(text, config).await {
            Ok((_, Ok(current))) => Foreseen { loaded: loaded.or(Some(current)), ..Foreseen::default() },
            Ok((_, Err(refusal))) => Foreseen { loaded, error: Some(refusal), is_hopeless: false },
            Err(error) => Foreseen { is_hopeless: loaded.is_none(), loaded, error: Some(error.refusal) },
        }
    }
}
