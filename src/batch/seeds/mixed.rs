//! Takes a rank's seeds from the mixer.

use super::batch_seeds::{BatchSeeds, Purpose, Seed};
use super::links::{NoNegative, SeedLink};
use crate::batch::source::Source;
use crate::config::{StreamConfig, Task};
use crate::mix::{DrawnSeed, Mixer, StepMix};

/// One rank at one step.
pub struct Turn<'a> {
    pub mixer: &'a Mixer,
    pub mix: &'a StepMix,
    pub rank: u32,
    pub world_size: u32,
}

#[derive(Default)]
pub struct MixedSeeds {
    drawn: Vec<DrawnSeed>,
}

impl MixedSeeds {
    /// The error says which seed can have no negative.
    pub fn choose(
        &mut self,
        config: &StreamConfig,
        sources: &[Source],
        turn: Turn<'_>,
        out: &mut BatchSeeds,
    ) -> Result<(), String> {
        turn.mixer.rank_seeds(turn.mix, turn.rank, turn.world_size, &mut self.drawn);
        (out.random_seed, out.step) = (turn.mix.seed, turn.mix.step);
        out.seeds.clear();
        out.seeds.extend(self.drawn.iter().map(|&DrawnSeed { source, index, position }| {
            let seeds = &sources[source as usize].seeds;
            let row = seeds.row(index);
            Seed { source, position, row, time: if config.batch.temporal { seeds.time(row) } else { None } }
        }));
        out.links.clear();
        out.nodes.clear();
        match config.batch.task {
            Task::Node => out.nodes.extend(out.seeds.iter().map(|it| sources[it.source as usize].seeds.node(it.row))),
            Task::Graph => {}
            Task::Link => look_up_links(config, sources, out)?,
        }
        Ok(())
    }
}

fn look_up_links(config: &StreamConfig, sources: &[Source], out: &mut BatchSeeds) -> Result<(), String> {
    let negative_count = out.seeds.first().map_or(0, |seed| sources[seed.source as usize].negative_count);
    let (seed_count, column_count) = (out.seeds.len(), (1 + negative_count) * out.seeds.len());
    out.nodes.resize(2 * column_count, 0);
    for (positive, seed) in out.seeds.iter().enumerate() {
        let source = &sources[seed.source as usize];
        let edges = &source.graph.edge_types[source.seeds.type_index];
        let link = SeedLink { source, edges, pair: source.seeds.pair(seed.row), time: seed.time };
        // Keyed by the row too, or a test split would get the very negatives that training has taught the model.
        let key = out.key(source, Purpose::Negative).with(seed.position).with(seed.row);
        let (nodes, mut column) = (&mut out.nodes, positive);
        let mut add = |[src, dst]: [u32; 2]| {
            (nodes[column], nodes[column_count + column]) = (src, dst);
            column += seed_count;
        };
        add(link.pair);
        match source.listed_negatives() {
            Some(listed) => {
                let side = config.batch.negative_kind.side;
                listed.of_row(seed.row)[..negative_count].iter().for_each(|&node| add(link.with_listed(side, node)));
            }
            None => link
                .draw_negatives(config, negative_count, key, add)
                .map_err(|NoNegative| describe_no_negative(source, seed.row))?,
        }
        out.links.push(source.hiding(&config.batch, seed.row));
    }
    Ok(())
}

fn describe_no_negative(source: &Source, row: u64) -> String {
    let seed = source.seed_table.as_ref().map_or(format!("the seed edge numbered {row}"), |table| table.place_of(row));
    format!(
        "source `{}`: {seed} has no negative, since every other node makes a true pair with it; write \
         `negatives: {{filter: false}}`, or leave that seed out",
        source.name
    )
}
