//! Expands seeds that are whole graphs.

use super::expanded::{Expanded, Owner};
use crate::batch::seeds::BatchSeeds;
use crate::batch::source::Source;
use crate::sample::{EdgeDetails, OverLimit, SizeLimit, Subgraph, Topology, WholeTaker, prefetch_whole};

pub fn expand_whole(
    sources: &[Source],
    seeds: &BatchSeeds,
    (details, limit): (EdgeDetails, SizeLimit),
    out: &mut Expanded,
) -> Result<(), OverLimit> {
    out.clear();
    let mut taker = WholeTaker { out: &mut out.subgraphs, details, limit, first_positions: &mut Vec::new() };
    for (own, index) in seeds.seeds.chunk_by(|left, right| left.source == right.source).zip(0..) {
        let source = &sources[own[0].source as usize];
        let whole = source.graph.whole.as_ref().expect("a source of `task: graph` has whole graphs");
        let topology = Topology::new(&source.graph, source.graph_id, &source.fanouts, &source.is_excludable);
        let subgraph = Subgraph { topology: index, key: source.name_key, visible: None, own_link: None };
        prefetch_whole((&source.graph, whole, &topology), own.iter().map(|seed| seed.row as u32));
        for seed in own {
            out.owners.push(Owner { source: seed.source, seed: out.owners.len() as i64 });
            taker.add((&source.graph, whole, &topology), subgraph, seed.row as u32)?;
        }
        out.node_type_count = source.graph.node_types.len();
        out.flat_numbers.extend((0..out.node_type_count).map(|node_type| topology.nodes_of(node_type)));
    }
    taker.finish();
    Ok(())
}
