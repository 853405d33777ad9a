//! The order of a compile's steps.

use super::context::CompileContext;
use super::edge_graphs::EdgeGraphs;
use super::edge_rows::Edges;
use super::edge_tables::EdgeTable;
use super::graph_ids::{ClosedGraphs, one_graph_remedy};
use super::graph_sources::{GraphSource, has_graphs};
use super::node_tables::NodeTables;
use super::node_types::{CompiledNodes, compile_graphs, compile_members, compile_nodes};
use super::numbering::Numbering;
use super::{adjacency, edges, graph_sizes, links, mirrors, split_links};
use crate::compile::CompileError;
use crate::compile::catalog::{Catalog, FileNames};
use crate::storage::Storage;
use crate::tables::{Listing, Reading};

/// Compiles the tables, and the adjacency of all their edges.
pub fn compile(storage: &Storage, listing: &Listing, context: &CompileContext) -> Result<Catalog, CompileError> {
    let config = &listing.config;
    let reading = reading(storage, context);
    graph_sizes::refuse_unnamed(reading, listing)?;
    // Every table is opened before any is read, so that a wrong column name is reported at once.
    let node_tables = (0..config.nodes.len()).map(|index| NodeTables::open(reading, listing, index));
    let node_tables = node_tables.collect::<Result<Vec<_>, _>>()?;
    let edge_tables = (0..config.edges.len()).filter(|_| !listing.lacks_edges());
    let edge_tables =
        edge_tables.map(|index| EdgeTable::open(reading, listing, index)).collect::<Result<Vec<_>, _>>()?;
    let (mut node_sources, mut edge_sources, mut graphs) = (Vec::new(), Vec::new(), None);
    if has_graphs(listing, &node_tables)? {
        for (index, tables) in node_tables.iter().enumerate() {
            node_sources.push(GraphSource::of_nodes(reading, listing, index, tables)?);
        }
        for (index, table) in edge_tables.iter().enumerate() {
            edge_sources.push(GraphSource::of_edges(reading, listing, index, &table.input)?);
        }
        let tables = NodeTables::open_graphs(reading, listing);
        let compiled = tables.and_then(|tables| compile_graphs(context, config, &tables, &node_sources));
        graphs = Some(compiled.map_err(|error| error.followed_by(one_graph_remedy(config.graphs.is_meant.is_some())))?);
    }

    let (mut catalog, mut numberings, mut groupings) = (Catalog::default(), Vec::new(), Vec::new());
    for (index, tables) in node_tables.iter().enumerate() {
        let CompiledNodes { catalog: nodes, numbering, .. } = match &graphs {
            None => compile_nodes(context, config, index, tables, &edge_tables)?,
            Some(graphs) => {
                let (nodes, grouped) =
                    compile_members(graphs, config, index, tables, &node_sources[index], &edge_tables)?;
                groupings.push(grouped);
                nodes
            }
        };
        numberings.push(if config.numbered { Numbering::identity(nodes.count as usize) } else { numbering });
        catalog.nodes.push(nodes);
    }
    drop(node_sources);
    drop(node_tables);

    let mut all_ends = Vec::new();
    for (index, edge_config) in config.edges.iter().enumerate() {
        let names = FileNames::edges(index);
        let (edges, ends) = match edge_tables.get(index) {
            None => edges::write_none(context, edge_config, &names)?,
            Some(table) => {
                let of_edges = graphs.as_ref().map(|graphs| {
                    EdgeGraphs::new(
                        graphs,
                        &groupings,
                        edge_config,
                        edge_sources[index].as_ref(),
                        ClosedGraphs::default(),
                    )
                });
                let of_edges = of_edges.transpose()?;
                let (edges, ends) = edges::read(context, table, config, index, &names, &numberings, of_edges.as_ref())?;
                if let Some(of_edges) = of_edges.filter(|_| config.graphs.local_ids.is_none()) {
                    of_edges.check_not_all_in_first(ends[0].values(), table.input.table.first_file())?;
                }
                (edges, ends)
            }
        };
        catalog.edges.push(edges);
        all_ends.push(ends);
    }
    catalog.graphs = graphs.map(|graphs| graphs.catalog);
    drop((edge_sources, numberings, groupings));
    drop(edge_tables);

    for (index, [src, dst]) in all_ends.iter().enumerate() {
        for is_reverse in [false, true].into_iter().take(1 + usize::from(catalog.edges[index].reverse.is_some())) {
            let edges = Edges::all(&catalog, index, is_reverse, [src.values(), dst.values()]);
            adjacency::write(context, &edges, &FileNames::edges(index).direction(is_reverse))?;
        }
    }
    find_leaks(context, &mut catalog)?;
    Ok(catalog)
}

pub fn reading<'a>(storage: &'a Storage, context: &CompileContext<'a>) -> Reading<'a> {
    let CompileContext { pipeline, progress, staging, .. } = *context;
    Reading { storage, pipeline, progress, scratch_folder: staging.scratch_folder() }
}

/// Notes the ways in which a held-out edge could get into batches. Each stream decides whether they matter to it.
pub fn find_leaks(context: &CompileContext, catalog: &mut Catalog) -> Result<(), CompileError> {
    context.progress.begin("looking for edges that are listed twice", 0);
    let tables = (0..catalog.edges.len()).map(|index| links::Links::open(context.staging, catalog, index));
    let tables = tables.collect::<Result<Vec<_>, _>>()?;
    let mirrors = mirrors::find(&tables);
    let split_links = tables.iter().map(|table| split_links::find(context, table)).collect::<Result<Vec<_>, _>>()?;
    for ((edges, mirrors), found) in catalog.edges.iter_mut().zip(mirrors).zip(split_links) {
        (edges.mirrors, edges.split_link, edges.split_event) = (mirrors, found.link, found.event);
    }
    Ok(())
}
