//! The order of a compile's steps.

use super::context::CompileContext;
use super::input::Input;
use super::{adjacency, edges, ids, links, mirrors, nodes, split_links};
use crate::compile::CompileError;
use crate::compile::catalog::{Catalog, FileNames, title};
use crate::storage::Storage;
use crate::tables::{Listing, Reading};

/// Compiles the tables, and the adjacency of all their edges.
pub fn compile(storage: &Storage, listing: &Listing, context: &CompileContext) -> Result<Catalog, CompileError> {
    let config = &listing.config;
    let reading = Reading {
        storage,
        pipeline: context.pipeline,
        progress: context.progress,
        scratch_folder: context.staging.scratch_folder(),
    };
    // Every table is opened before any is read, so that a wrong column name is reported at once.
    let mut node_inputs = Vec::new();
    for (nodes, parts) in config.nodes.iter().zip(&listing.nodes) {
        let title = title("nodes", &nodes.name, config.nodes.len());
        node_inputs
            .push((!parts.is_empty()).then(|| Input::open(reading, parts, &nodes.table, &["id"], title)).transpose()?);
    }
    let mut edge_inputs = Vec::new();
    for (edges, parts) in config.edges.iter().zip(&listing.edges) {
        let title = title("edges", &edges.name, config.edges.len());
        edge_inputs.push(Input::open(reading, parts, &edges.table, &["src", "dst"], title)?);
    }

    let mut catalog = Catalog { nodes: Vec::new(), edges: Vec::new() };
    let mut numberings = Vec::new();
    for (index, input) in node_inputs.iter().enumerate() {
        let (ids, columns) = match input {
            Some(input) => nodes::from_table(context, input, &FileNames::nodes(index), config.numbered)?,
            None => (nodes::from_edges(context, index, &config.edges, &edge_inputs)?, Default::default()),
        };
        catalog.nodes.push(nodes::write_ids(
            context,
            &FileNames::nodes(index),
            &config.nodes[index].name,
            &ids,
            columns,
        )?);
        numberings.push(if config.numbered { ids::Numbering::identity(ids.len()) } else { ids::Numbering::new(ids)? });
    }

    let mut all_ends = Vec::new();
    for (index, input) in edge_inputs.iter().enumerate() {
        let (edges, ends) = edges::read(context, input, config, index, &numberings)?;
        catalog.edges.push(edges);
        all_ends.push(ends);
    }
    drop(numberings);

    for (index, [src, dst]) in all_ends.iter().enumerate() {
        for is_reverse in [false, true].into_iter().take(1 + usize::from(catalog.edges[index].reverse.is_some())) {
            let edges = adjacency::Edges::all(&catalog, index, is_reverse, [src.values(), dst.values()]);
            adjacency::write(context, &edges, &FileNames::edges(index).direction(is_reverse))?;
        }
    }
    find_leaks(context, &mut catalog)?;
    Ok(catalog)
}

/// Notes the ways in which a held-out edge could get into batches. Each stream decides whether they matter to it.
fn find_leaks(context: &CompileContext, catalog: &mut Catalog) -> Result<(), CompileError> {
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
