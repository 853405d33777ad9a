//! Tests of whole batches, from tables and a stream file to a decoded frame.

mod cases;
mod draws;
mod frames;
mod model;
mod recipes;
mod reference;

use super::{BatchError, BatchSpec, Recipe, Scratch};
use crate::compile::testing::TestGraph;
use crate::config::StreamConfig;
use crate::frame::{Batch, Element};
use crate::graph::GraphOptions;
use crate::mix::{Checkpoint, StepMix};
use crate::storage::Location;

/// A stream file with these keys. Unless they list the sources, these are `a`, `b`, ... with equal weights.
fn config(source_count: usize, keys: &str) -> StreamConfig {
    let mut text = keys.replace("; ", "\n");
    if !text.contains("names") {
        let weights: Vec<_> = ('a'..='z').take(source_count).map(|name| format!("{name}: 1")).collect();
        text += &format!("\nnames_weights: {{{}}}", weights.join(", "));
    }
    let file = Location::parse("/streams/test.yaml").unwrap();
    StreamConfig::parse(text.as_bytes(), &file, &Default::default()).unwrap()
}

fn try_recipe(graphs: &[&TestGraph], keys: &str) -> Result<Recipe, BatchError> {
    let config = config(graphs.len(), keys);
    let options = GraphOptions::for_stream(&config.batch);
    Recipe::new(config, graphs.iter().map(|graph| graph.open(&options).into()).collect())
}

fn recipe(graphs: &[&TestGraph], keys: &str) -> Recipe {
    try_recipe(graphs, keys).unwrap()
}

struct Step {
    mix: StepMix,
    state_after: Checkpoint,
}

impl Step {
    fn spec(&self, rank: u32, world_size: u32) -> BatchSpec<'_> {
        let Self { mix, state_after } = self;
        BatchSpec { mix, state_after, rank, world_size, resident_features: false, max_frame_bytes: 1 << 30 }
    }
}

fn steps(recipe: &Recipe) -> impl Iterator<Item = Step> {
    let mut state = Checkpoint::new(recipe.config().seed);
    std::iter::from_fn(move || Some(Step { mix: recipe.mixer().advance(&mut state)?, state_after: state.clone() }))
}

/// Writes a batch over a slot that is full of `old_word`.
fn make_over(recipe: &Recipe, spec: &BatchSpec<'_>, scratch: &mut Scratch, old_word: u64) -> Batch {
    let sampled = recipe.sample(spec, scratch).unwrap();
    let mut slot = vec![old_word; sampled.frame_bytes() / 8];
    sampled.write(bytemuck::cast_slice_mut(&mut slot));
    let batch = Batch::decode(bytemuck::cast_slice(&slot)).unwrap();
    assert_eq!(sampled.counts(), batch.counts());
    batch
}

fn make(recipe: &Recipe, spec: &BatchSpec<'_>) -> Batch {
    make_over(recipe, spec, &mut Scratch::default(), 0)
}

/// The batches of a lone trainer.
fn batches(recipe: &Recipe) -> impl Iterator<Item = Batch> {
    let mut scratch = Scratch::default();
    steps(recipe).map(move |step| make_over(recipe, &step.spec(0, 1), &mut scratch, 0))
}

fn first_batch(graphs: &[&TestGraph], keys: &str) -> Batch {
    batches(&recipe(graphs, keys)).next().unwrap()
}

fn values<'a, T: Element>(batch: &'a Batch, name: &str) -> &'a [T] {
    batch.array(name).and_then(|array| array.values()).unwrap_or_else(|| panic!("no such column `{name}`"))
}

/// For each column of a hop, its senders' node numbers in ascending order.
fn senders_by_column(batch: &Batch, hop: usize) -> Vec<Vec<i64>> {
    let hop = batch.hops()[hop];
    let senders = |ends: &[i64]| {
        let positions = &hop.indices[ends[0] as usize..ends[1] as usize];
        let mut senders: Vec<_> = positions.iter().map(|&position| batch.node_ids()[position as usize]).collect();
        senders.sort();
        senders
    };
    hop.indptr.windows(2).map(senders).collect()
}
