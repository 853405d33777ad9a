//! One saved state of a stream file, bound to its graphs.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::blocking::blocking;
use crate::batch::{BatchError, Recipe};
use crate::channel::{ErrorKind, Refusal};
use crate::config::{ConfigError, SourceConfig, StreamConfig};
use crate::graph::{Graph, OpenSource, SeedTable};
use crate::mix::{Categories, Mixer, SourceData};
use crate::run::{RunVersion, VersionOutline};
use crate::storage::Location;

/// What a stream file said. Runs parse it again, each with its own overrides.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct StreamText {
    pub file: Location,
    pub yaml: Arc<str>,
}

impl StreamText {
    pub fn parse(&self, overrides: &Map<String, Value>) -> Result<StreamConfig, ConfigError> {
        StreamConfig::parse(self.yaml.as_bytes(), &self.file, overrides)
    }
}

/// What the state folder keeps of a version. What may be None is not in its format 1.
#[derive(Deserialize, Serialize)]
pub struct SavedVersion {
    #[serde(flatten)]
    pub text: StreamText,
    digest: Option<u64>,
    /// One for each source.
    pub graphs: Vec<SavedGraph>,
    #[serde(default, skip_serializing_if = "Categories::is_empty")]
    categories: Categories,
    #[serde(skip)]
    id: OnceLock<String>,
}

#[derive(Deserialize, Serialize)]
pub struct SavedGraph {
    pub cache_key: String,
    pub content_hash: String,
    data: Option<SourceData>,
    /// As [`Recipe::shape_of`] gives it.
    #[serde(default)]
    pub shape: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seed_table: Option<SavedSeeds>,
}

#[derive(Deserialize, Serialize)]
pub struct SavedSeeds {
    pub wanted: WantedSeeds,
    /// What the source's `data` would be without the table.
    of_graph: SourceData,
}

/// One version of a seed table, to be found again.
#[derive(Clone, PartialEq, Eq, Hash, Deserialize, Serialize)]
pub struct WantedSeeds {
    pub cache_key: String,
    content_hash: String,
    /// With `append`, its first parts give it again though it has grown since.
    pub part_count: Option<usize>,
}

impl WantedSeeds {
    pub fn of(table: &SeedTable) -> Self {
        let part_count = Some(table.part_hashes.len()).filter(|count| *count > 0);
        Self { cache_key: table.cache_key.clone(), content_hash: format!("{:016x}", table.content_hash), part_count }
    }

    pub fn is(&self, table: &SeedTable) -> bool {
        self.content_hash == Self::of(table).content_hash
    }
}

/// One version of a graph, to be found again.
#[derive(Clone)]
pub struct WantedGraph {
    pub cache_key: String,
    pub content_hash: String,
    /// With `append`, its first parts give it again though it has grown since.
    pub part_counts: Option<Vec<u32>>,
}

/// A version without its graphs.
pub struct Outline {
    pub saved: Arc<SavedVersion>,
    pub config: StreamConfig,
    mixer: Mixer,
    digest: u64,
}

pub struct Version {
    pub text: StreamText,
    pub recipe: Recipe,
    outline: Arc<Outline>,
}

impl SavedVersion {
    /// A hash of all of it, which names its file.
    pub fn id(&self) -> &str {
        self.id.get_or_init(|| format!("{:032x}", xxhash_rust::xxh3::xxh3_128(json!(self).to_string().as_bytes())))
    }
}

impl SavedGraph {
    /// Its version and lineage are those of the graph alone.
    pub fn data_of_graph(&self) -> Option<&SourceData> {
        self.seed_table.as_ref().map(|seeds| &seeds.of_graph).or(self.data.as_ref())
    }

    pub fn wanted(&self) -> WantedGraph {
        let part_counts = self.data_of_graph().and_then(SourceData::part_counts).map(Vec::from);
        WantedGraph { cache_key: self.cache_key.clone(), content_hash: self.content_hash.clone(), part_counts }
    }
}

impl Outline {
    /// None if only its graphs can tell.
    pub fn restored(saved: Arc<SavedVersion>, config: StreamConfig) -> Option<Arc<Self>> {
        if config.counts_by_size() {
            return None;
        }
        let data: Vec<_> = saved.graphs.iter().map(|graph| graph.data.clone()).collect::<Option<_>>()?;
        Some(Arc::new(Self {
            mixer: config.mixer(data, saved.categories.clone()),
            digest: saved.digest?,
            saved,
            config,
        }))
    }

    fn of(text: StreamText, recipe: &Recipe) -> Arc<Self> {
        let (mixer, digest) = (recipe.mixer().clone(), recipe.digest());
        let graphs = recipe.data().iter().enumerate().map(|(source, OpenSource { graph, seed_table })| SavedGraph {
            cache_key: graph.cache_key.clone(),
            content_hash: format!("{:016x}", graph.content_hash),
            data: Some(mixer.sources[source].data.clone()),
            shape: recipe.shape_of(source),
            seed_table: seed_table.as_ref().map(|table| SavedSeeds {
                wanted: WantedSeeds::of(table),
                of_graph: SourceData {
                    version: graph.content_hash,
                    lineage: graph.lineage.clone(),
                    ..SourceData::default()
                },
            }),
        });
        let saved = SavedVersion {
            text,
            digest: Some(digest),
            graphs: graphs.collect(),
            categories: mixer.categories.clone(),
            id: OnceLock::new(),
        };
        Arc::new(Self { saved: Arc::new(saved), config: recipe.config().clone(), mixer, digest })
    }
}

impl Version {
    pub async fn bind(text: StreamText, config: StreamConfig, data: Vec<OpenSource>) -> Result<Arc<Self>, Refusal> {
        // Finding a source's seeds reads a whole column.
        let recipe = blocking(move || Recipe::new(config, data)).await?.map_err(refusal)?;
        Ok(Arc::new(Self { outline: Outline::of(text.clone(), &recipe), text, recipe }))
    }

    /// Whether its graphs' files in the cache are as they were written.
    pub async fn is_sound(self: &Arc<Self>) -> bool {
        let version = self.clone();
        blocking(move || version.recipe.data().iter().all(|open| open.check_sound().is_ok())).await == Ok(true)
    }

    pub fn graph_at(&self, location: &Location) -> Option<&Arc<Graph>> {
        let mut sources = self.recipe.config().sources.iter().zip(self.recipe.data());
        sources.find(|(source, _)| source.location == *location).map(|(_, open)| &open.graph)
    }

    /// What it has from the same files as this source.
    pub fn data_of(&self, source: &SourceConfig) -> Option<&OpenSource> {
        let mut sources = self.recipe.config().sources.iter().zip(self.recipe.data());
        sources.find(|(own, _)| own.has_data_of(source)).map(|(_, open)| open)
    }

    pub fn warnings(&self) -> Vec<&String> {
        self.recipe.config().warnings.iter().chain(self.recipe.warnings()).collect()
    }
}

impl VersionOutline for Arc<Outline> {
    fn mixer(&self) -> &Mixer {
        &self.mixer
    }

    fn digest(&self) -> u64 {
        self.digest
    }
}

impl VersionOutline for Arc<Version> {
    fn mixer(&self) -> &Mixer {
        self.recipe.mixer()
    }

    fn digest(&self) -> u64 {
        self.recipe.digest()
    }
}

impl RunVersion for Arc<Version> {
    type Outline = Arc<Outline>;

    fn outline(&self) -> Arc<Outline> {
        self.outline.clone()
    }
}

pub fn refusal(error: BatchError) -> Refusal {
    match error {
        BatchError::BadSeeds(_) => ErrorKind::Argument,
        _ if error.is_limit() => ErrorKind::Limit,
        _ => ErrorKind::Stream,
    }
    .because(error)
}
