//! What a recipe needs beyond its stream to make batches of a trainer's own seeds.

use std::sync::OnceLock;

use super::encode::FrameFields;
use super::source::Source;
use crate::channel::{SeedRequest, SeedType};
use crate::config::{SourceConfig, StreamConfig, Task};
use crate::text::{listed, quoted};

/// For each index of a seed type. Each is made when it is first asked for.
pub struct RequestVariants(Vec<OnceLock<RequestVariant>>);

/// The stream's sources as they are for requests of one seed type.
pub struct RequestVariant {
    pub sources: Vec<Source>,
    /// For each source: with node columns, and without.
    fields: Vec<OnceLock<[FrameFields; 2]>>,
}

impl RequestVariants {
    pub fn new(sources: &[Source], task: Task) -> Self {
        let most_types = sources.iter().map(|source| type_names(source, task).len()).max().unwrap_or(0);
        Self((0..most_types).map(|_| OnceLock::new()).collect())
    }

    pub fn of_type(&self, config: &StreamConfig, sources: &[Source], type_index: usize) -> &RequestVariant {
        let adapt = |source: &Source| {
            // A source that lacks the type is never asked for it.
            let has_type = type_index < type_names(source, config.batch.task).len();
            source.for_requests(&config.batch, if has_type { type_index } else { source.seeds.type_index })
        };
        self.0[type_index].get_or_init(|| RequestVariant {
            sources: sources.iter().map(adapt).collect(),
            fields: sources.iter().map(|_| OnceLock::new()).collect(),
        })
    }
}

impl RequestVariant {
    pub fn fields(&self, config: &StreamConfig, source: usize, is_resident: bool) -> &FrameFields {
        let new =
            || [true, false].map(|has_node_columns| FrameFields::new(config, &self.sources[source], has_node_columns));
        &self.fields[source].get_or_init(new)[usize::from(is_resident)]
    }
}

pub fn find_source(sources: &[Source], request: &SeedRequest) -> Result<usize, String> {
    let names = || listed(sources.iter().map(|source| &source.name));
    match (&request.source, sources) {
        (None, [_]) => Ok(0),
        (None, _) => Err(format!("name the seeds' `source`; the stream has {}", names())),
        (Some(name), _) => (sources.iter().position(|source| source.name == *name)).ok_or_else(|| {
            format!("there is no source {} at step {}; there are {}", quoted(name), request.step, names())
        }),
    }
}

pub fn find_seed_type(
    source: &Source,
    config: &SourceConfig,
    task: Task,
    request: &SeedRequest,
) -> Result<usize, String> {
    match (task, request.are_edges, request.negatives) {
        (Task::Node, true, _) | (Task::Node, _, Some(_)) => {
            return Err("this stream's seeds are `nodes`; `edges` need a stream with `task: link`".to_owned());
        }
        (Task::Link, false, _) => return Err("this stream has `task: link`, so its seeds are `edges`".to_owned()),
        _ => {}
    }
    let (found, problem) = match &request.seed_type {
        None if config.has_seeds || config.seed_type.is_some() || source.graph.has_one_seed_type(task) => {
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
    }
}
