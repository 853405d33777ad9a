//! Which nodes of a type each graph has.

use std::sync::Arc;

use super::context::CompileContext;
use super::local_ids::LocalIds;
use super::spill::SpillVec;
use crate::compile::CompileError;
use crate::compile::catalog::FileNames;
use crate::graph::mapped::Mapped;
use crate::graph::{DROPPED, MemberNodes, Members};

pub struct GroupedNodes {
    /// As u32: each node's graph.
    pub graph_by_node: Mapped,
    pub members: Members,
    pub local_ids: Option<LocalIds>,
}

impl GroupedNodes {
    /// Writes the files of [`Members`].
    pub fn write(
        context: &CompileContext,
        names: &FileNames,
        graph_by_node: Mapped,
        graph_count: u32,
    ) -> Result<Self, CompileError> {
        context.progress.begin("grouping the nodes by graph", 0);
        let write = |kind, values: &[u32]| {
            let mut writer = context.staging.create(&names.file(kind))?;
            writer.append(values)?;
            writer.finish().map(Arc::new)
        };
        let graphs: &[u32] = graph_by_node.values();
        let mut places = SpillVec::<u32>::zeroed(context, graph_count as usize + 1)?;
        let places = &mut places[..];
        graphs.iter().for_each(|&graph| places[graph as usize + 1] += 1);
        (1..places.len()).for_each(|graph| places[graph] += places[graph - 1]);
        let mut members = Members { starts: write("starts", places)?, listed: None };

        if !graphs.is_sorted() {
            let mut listed = SpillVec::<u32>::zeroed(context, graphs.len())?;
            let listed = &mut listed[..];
            for (node, &graph) in (0..).zip(graphs) {
                let place = &mut places[graph as usize];
                listed[*place as usize] = node;
                *place += 1;
            }
            members.listed = Some(write("listed", listed)?);
        }
        Ok(Self { graph_by_node, members, local_ids: None })
    }

    /// The number of the node that has that id in that graph, or [`DROPPED`].
    pub fn local_number(&self, local_ids: &LocalIds, graph: u32, id: u32) -> u32 {
        let found = match (local_ids, self.members.of(graph)) {
            (LocalIds::Places(first), MemberNodes::Run(mut run)) => {
                id.checked_sub(*first).and_then(|place| run.nth(place as usize))
            }
            (LocalIds::Places(first), MemberNodes::Listed(nodes)) => {
                id.checked_sub(*first).and_then(|place| nodes.get(place as usize).copied())
            }
            (LocalIds::Written(ids), MemberNodes::Run(run)) => {
                let of_graph = &ids.values::<u32>()[run.start as usize..run.end as usize];
                of_graph.binary_search(&id).ok().map(|place| run.start + place as u32)
            }
            (LocalIds::Written(ids), MemberNodes::Listed(nodes)) => {
                let place = nodes.binary_search_by_key(&id, |&node| ids.values::<u32>()[node as usize]);
                place.ok().map(|place| nodes[place])
            }
        };
        found.unwrap_or(DROPPED)
    }
}
