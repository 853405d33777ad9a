//! What a recipe needs beyond its stream to make batches of a trainer's own seeds.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::encode::FrameFields;
use super::source::Source;
use crate::channel::{SeedRequest, SeedType};
use crate::config::{SourceConfig, StreamConfig, Task};
use crate::text::{listed, quoted};

/// Trainers could ask for any number of negatives, and each has its own schema.
const MAX_KEPT_FIELDS: usize = 4096;

/// With node columns, and without.
type BothFields = Arc<[FrameFields; 2]>;

/// Each part is made when it is first asked for.
pub struct RequestTargets {
    /// For each index of a seed type: the stream's sources as they are for such seeds.
    sources: Vec<OnceLock<Vec<Source>>>,
    /// By source, seed type and count of negatives.
    fields: Mutex<HashMap<[usize; 3], BothFields>>,
}

/// What a request names, looked up in a recipe.
pub struct RequestTarget<'a> {
    /// Its index among the stream's.
    pub source: usize,
    pub(super) sources: &'a [Source],
    /// For each seed edge, whether given or drawn.
    pub(super) negative_count: usize,
    pub(super) fields: BothFields,
}

impl RequestTargets {
    pub fn new(sources: &[Source], task: Task) -> Self {
        let most_types = sources.iter().map(|source| type_names(source, task).len()).max().unwrap_or(0);
        Self { sources: (0..most_types).map(|_| OnceLock::new()).collect(), fields: Mutex::default() }
    }

    pub fn find(
        &self,
        config: &StreamConfig,
        own: &[Source],
        request: &SeedRequest,
    ) -> Result<RequestTarget<'_>, String> {
        let (source, batch) = (find_source(own, request)?, &config.batch);
        let type_index = find_seed_type(&own[source], &config.sources[source], batch.task, request)?;
        let adapt = |source: &Source| {
            // A source that lacks the type is never asked for it.
            let has_type = type_index < type_names(source, batch.task).len();
            source.for_requests(batch, if has_type { type_index } else { source.seeds.type_index })
        };
        let sources = self.sources[type_index].get_or_init(|| own.iter().map(adapt).collect());
        let negative_count = match request.negatives {
            None if batch.negative_kind.column.is_some() => {
                return Err("this stream takes its negatives from a `column`, so give `negatives`".to_owned());
            }
            given => given.map_or(own[source].negative_count, |count| count as usize),
        };

        let mut kept = self.fields.lock();
        if kept.len() >= MAX_KEPT_FIELDS {
            kept.clear();
        }
        let fields = kept.entry([source, type_index, negative_count]).or_insert_with(|| {
            let source = Source { negative_count, ..sources[source].clone() };
            Arc::new([true, false].map(|has_node_columns| FrameFields::new(config, &source, has_node_columns)))
        });
        Ok(RequestTarget { source, sources, negative_count, fields: fields.clone() })
    }
}

fn find_source(sources: &[Source], request: &SeedRequest) -> Result<usize, String> {
    let names = || listed(sources.iter().map(|source| &source.name));
    match (&request.source, sources) {
        (None, [_]) => Ok(0),
        (None, _) => Err(format!("name the seeds' `source`; the stream has {}", names())),
        (Some(name), _) => (sources.iter().position(|source| source.name == *name)).ok_or_else(|| {
            format!("there is no source {} at step {}; there are {}", quoted(name), request.step, names())
        }),
    }
}

fn find_seed_type(source: &Source, config: &SourceConfig, task: Task, request: &SeedRequest) -> Result<usize, String> {
    match (task, request.are_edges, request.negatives) {
        (Task::Graph, ..) => {
            return Err("a stream with `task: graph` takes no `Seeds`; choose its graphs by `split`".to_owned());
        }
        (Task::Node, true, _) | (Task::Node, _, Some(_)) => {
            return Err("this stream's seeds are `nodes`; `edges` need a stream with `task: link`".to_owned());
        }
        (Task::Link, false, _) => return Err("this stream has `task: link`, so its seeds are `edges`".to_owned()),
        _ => {}
    }
    let (found, problem) = match &request.seed_type {
        None if config.has_seeds
            || config.seed_type.is_some()
            || source.graph.has_one_seed_type(task == Task::Link) =>
        {
            return Ok(source.seeds.type_index);
        }
        None => (None, "name the seeds' `type`".to_owned()),
        Some(SeedType::Name(name)) => (
            type_names(source, task).iter().position(|own| own == &name),
            format!("there is no `type` {}", quoted(name)),
        ),
        Some(SeedType::Triple(triple @ [from, name, to])) => {
            // Types that share a name in PyG have all three parts in their names here.
            let is_meant = |own: &[String; 3]| own == triple || *own == [from.clone(), triple.join("__"), to.clone()];
            let found = source.edge_type_names().iter().position(is_meant).filter(|_| task == Task::Link);
            (found, format!("there is no `type` ({})", listed([from, name, to])))
        }
    };
    found.ok_or_else(|| format!("{problem}; source `{}` has {}", source.name, listed(type_names(source, task))))
}

fn type_names(source: &Source, task: Task) -> Vec<&String> {
    match task {
        Task::Node => source.graph.node_types.iter().map(|nodes| &nodes.name).collect(),
        Task::Link => source.graph.edge_types.iter().map(|edges| &edges.name).collect(),
        Task::Graph => Vec::new(),
    }
}
