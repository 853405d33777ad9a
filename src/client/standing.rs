//! What the other loaders of the process need to know of one.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use serde_json::Value;

use crate::channel::{ErrorKind, Parent, Refusal, SwitchId};

pub(super) type SharedStanding = Arc<Mutex<Standing>>;

static OPEN: Mutex<Vec<Weak<Mutex<Standing>>>> = Mutex::new(Vec::new());

#[derive(Debug, Default)]
pub(super) struct Standing {
    pub run: String,
    /// The next to be taken.
    pub step: u64,
    pub switch: Option<SwitchId>,
    /// Each source's path, `numbering` and `splits`. Empty once the loader is closed.
    graphs: Vec<[String; 3]>,
    /// Those of its checkpoint, which a derived loader takes.
    pub categories: Option<String>,
    pub derived_count: u32,
}

impl Standing {
    pub fn as_parent(&self) -> Parent {
        Parent { run: self.run.clone(), step: self.step.saturating_sub(1) }
    }

    pub fn note_graphs(&mut self, info: &Value) {
        let sources = info["sources"].as_object().into_iter().flat_map(|sources| sources.values());
        let facts = |source: &Value| ["path", "numbering", "splits"].map(|key| source[key].to_string());
        self.graphs = sources.map(facts).collect();
    }
}

/// Refuses a loader whose node numbers or splits mean something else to another one that is open, unless it `is_derived`.
pub(super) fn register(own: &SharedStanding, is_derived: bool) -> Result<(), Refusal> {
    let mut open = OPEN.lock();
    open.retain(|other| other.strong_count() > 0);
    for other in open.iter().filter(|_| !is_derived).filter_map(Weak::upgrade) {
        let (own, other) = (own.lock(), other.lock());
        for ours @ [path, numbering, _] in &own.graphs {
            if let Some(theirs) = other.graphs.iter().find(|theirs| theirs[0] == *path && *theirs != ours) {
                let what = if theirs[1] == *numbering { "splits" } else { "ids" };
                return Err(ErrorKind::Stream.because(format!(
                    "the graph at {path} has other {what} now than in another loader of this process, so the two would \
                     disagree; use that loader's derive(), or close it first"
                )));
            }
        }
    }
    open.push(Arc::downgrade(own));
    Ok(())
}
