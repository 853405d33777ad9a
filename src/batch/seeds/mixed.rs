//! Takes a rank's seeds from the mixer.

use super::batch_seeds::{BatchSeeds, Purpose, Seed, SeedLink};
use super::negatives::Negatives;
use crate::batch::source::Source;
use crate::config::{BatchConfig, Task};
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
    pub fn choose(&mut self, config: &BatchConfig, sources: &[Source], turn: Turn<'_>, out: &mut BatchSeeds) {
        turn.mixer.rank_seeds(turn.mix, turn.rank, turn.world_size, &mut self.drawn);
        (out.random_seed, out.step) = (turn.mix.seed, turn.mix.step);
        let source_of = |seed: &DrawnSeed| &sources[seed.source as usize];
        out.seeds.clear();
        out.seeds.extend(self.drawn.iter().map(|seed| Seed {
            source: seed.source,
            position: seed.position,
            time: if config.temporal { source_of(seed).seeds.time(seed.index) } else { None },
        }));
        out.links.clear();
        out.nodes.clear();
        match config.task {
            Task::Node => out.nodes.extend(self.drawn.iter().map(|seed| source_of(seed).seeds.node(seed.index))),
            Task::Link => self.look_up_links(config, sources, out),
        }
    }

    fn look_up_links(&self, config: &BatchConfig, sources: &[Source], out: &mut BatchSeeds) {
        let row_count = (1 + config.negatives as usize) * self.drawn.len();
        out.nodes.resize(2 * row_count, 0);
        for (positive, seed) in self.drawn.iter().enumerate() {
            let source = &sources[seed.source as usize];
            let edge = source.seeds.edge(seed.index);
            // Keyed by the edge too, or a test split would get the very negatives that training has taught the model.
            let key = out.key(source, Purpose::Negative).with(seed.position).with(edge.number);
            let receivers = &source.graph.node_types[source.graph.edge_types[source.seeds.type_index].to];
            let mut negatives = Negatives::new(receivers, edge.dst, out.seeds[positive].time, key);
            for row in (positive..row_count).step_by(self.drawn.len()) {
                out.nodes[row] = edge.src;
                out.nodes[row_count + row] = if row == positive { edge.dst } else { negatives.draw() };
            }
            out.links
                .push(SeedLink { edge_number: edge.number, is_excluded: source.excludes(config.exclude, edge.number) });
        }
    }
}
