//! The order of a compile's steps.

use super::context::CompileContext;
use super::edge_rows::Edges;
use super::edge_tables::EdgeTable;
use super::id_file::write_ids;
use super::joins::{self, JoinedTo};
use super::node_tables::{self, NodeTables};
use super::nodes::{self, Numbered};
use super::nodes_of_edges::from_edges;
use super::numbering::Numbering;
use super::{adjacency, edges, links, mirrors, split_links};
use crate::compile::CompileError;
use crate::compile::catalog::{Catalog, FileNames, NodeCatalog};
use crate::config::GraphConfig;
use crate::storage::Storage;
use crate::tables::{Listing, Reading};

/// Compiles the tables, and the adjacency of all their edges.
pub fn compile(storage: &Storage, listing: &Listing, context: &CompileContext) -> Result<Catalog, CompileError> {
    let config = &listing.config;
    let reading = reading(storage, context);
    // Every table is opened before any is read, so that a wrong column name is reported at once.
    let node_tables = (0..config.nodes.len()).map(|index| NodeTables::open(reading, listing, index));
    let node_tables = node_tables.collect::<Result<Vec<_>, _>>()?;
    let edge_tables = (0..config.edges.len()).map(|index| EdgeTable::open(reading, listing, index));
    let edge_tables = edge_tables.collect::<Result<Vec<_>, _>>()?;

    let mut catalog = Catalog { nodes: Vec::new(), edges: Vec::new(), growth: None };
    let mut numberings = Vec::new();
    for (index, tables) in node_tables.into_iter().enumerate() {
        let (nodes, numbering) = compile_nodes(context, config, index, &tables, &edge_tables)?;
        numberings.push(if config.numbered { Numbering::identity(nodes.count as usize) } else { numbering });
        catalog.nodes.push(nodes);
    }

    let mut all_ends = Vec::new();
    for (index, table) in edge_tables.into_iter().enumerate() {
        let (edges, ends) = edges::read(context, &table, config, index, &FileNames::edges(index), &numberings)?;
        catalog.edges.push(edges);
        all_ends.push(ends);
    }
    drop(numberings);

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

fn compile_nodes<'a>(
    context: &'a CompileContext<'a>,
    config: &GraphConfig,
    index: usize,
    tables: &NodeTables,
    edge_tables: &[EdgeTable],
) -> Result<(NodeCatalog, Numbering<'a>), CompileError> {
    let names = FileNames::nodes(index);
    let Numbered { ids, rows, columns } = match &tables.own {
        Some(input) => nodes::from_table(context, input, &names, config.numbered)?,
        None => from_edges(context, index, &config.edges, edge_tables)?,
    };
    let (catalog, count) = (write_ids(context, &names, &config.nodes[index].name, &ids)?, ids.len());
    let needs_ids = !config.numbered || !tables.joined.is_empty();
    let numbering = if needs_ids { Numbering::new(context, ids)? } else { Numbering::identity(count) };

    let nodes = JoinedTo { numbering: &numbering, count, own: tables.own.as_ref().map(|own| (own, rows.as_deref())) };
    let joined =
        tables.joined.iter().enumerate().map(|(at, input)| joins::write(context, input, &nodes, &names.joined(at)));
    let columns = [Ok(columns)].into_iter().chain(joined).collect::<Result<_, _>>()?;
    let mut columns = node_tables::merge(context, &names, count, columns)?;
    columns.denied_roles = config.nodes[index].table.denied_roles.iter().map(|role| role.to_string()).collect();
    Ok((NodeCatalog { columns, ..catalog }, numbering))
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
