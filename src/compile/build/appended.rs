//! Compiles a graph with `append`: only its new parts are read, and their rows go after the earlier graph's.
//!
//! With no earlier graph all parts are new, so a compile from nothing takes the same path as one in steps.

use super::appended_columns::{ColumnsSoFar, check_same_types, merge_columns, usable_count};
use super::appended_graphs::GrowingGraphs;
use super::appended_nodes::{Earlier, NewRows, append_nodes};
use super::context::CompileContext;
use super::edge_graphs::EdgeGraphs;
use super::edge_rows::Edges;
use super::edge_tables::EdgeTable;
use super::graph::{find_leaks, reading};
use super::graph_sources::has_graphs;
use super::node_tables::NodeTables;
use super::numbering::Numbering;
use super::{adjacency, edges, graph_sizes};
use crate::compile::CompileError;
use crate::compile::assemble::csc;
use crate::compile::catalog::{Catalog, EdgeCatalog, FileNames, title};
use crate::compile::growth::{GrownTable, Growth};
use crate::config::{GraphConfig, TableConfig};
use crate::storage::Storage;
use crate::tables::{Listing, Part, Reading, Table};

pub fn compile_appended<'a>(
    storage: &'a Storage,
    listing: &'a Listing,
    context: &CompileContext<'a>,
    earlier: Option<Earlier>,
) -> Result<Catalog, CompileError> {
    check_layout(listing)?;
    context.staging.allow_growth();
    let reading = reading(storage, context);
    graph_sizes::refuse_unnamed(reading, listing)?;
    let old_growth = earlier.and_then(|earlier| earlier.catalog.growth.as_ref());
    let old_growth = old_growth.filter(|old| !old.has_mended_part(listing));
    let before = earlier.filter(|_| old_growth.is_some());
    let mut growth = Growth::of(storage, listing, old_growth, context.pipeline, context.progress)?;

    let (mut tables, mut earlier) = (open_tables(reading, listing, old_growth, &mut growth)?, before);
    if old_growth.is_some_and(|old| growth.changes_old_rows(old, listing)) {
        (tables, earlier) = (open_tables(reading, listing, None, &mut growth)?, None);
    }
    let mut catalog = append_rows(context, reading, listing, tables, earlier, before)?;
    (0..catalog.edges.len()).try_for_each(|index| write_adjacencies(context, &catalog, index, earlier))?;
    find_leaks(context, &mut catalog)?;
    if let Some((before, old_growth)) = before.zip(old_growth) {
        check_same_types(listing, before.catalog, &catalog)?;
        match usable_count(&catalog) < usable_count(before.catalog) {
            true => growth.let_new_parts_be_mended(old_growth),
            false => growth.grown_from = earlier.map(|earlier| earlier.entry.name.clone()),
        }
    }
    catalog.growth = Some(growth);
    Ok(catalog)
}

/// `tables` has the parts that `earlier` lacks. `before` is the last version, even where all parts are read again.
fn append_rows<'a>(
    context: &'a CompileContext<'a>,
    reading: Reading<'a>,
    listing: &'a Listing,
    tables: Vec<Option<Table<'a>>>,
    earlier: Option<Earlier>,
    before: Option<Earlier>,
) -> Result<Catalog, CompileError> {
    let (config, mut tables) = (&listing.config, tables.into_iter());
    let of_nodes = config.nodes.iter().zip(tables.by_ref()).map(|(nodes, table)| {
        let title = title("nodes", &nodes.name, config.nodes.len());
        NodeTables::of(table.into_iter().collect(), &nodes.table, &title, "node")
    });
    let node_tables = of_nodes.collect::<Result<Vec<_>, _>>()?;
    let of_edges = (0..config.edges.len()).zip(tables.by_ref());
    let of_edges =
        of_edges.map(|(index, table)| table.map(|table| EdgeTable::of(vec![table], listing, index)).transpose());
    let edge_tables = of_edges.collect::<Result<Vec<_>, _>>()?;
    let graphs = has_graphs(listing, &node_tables)?
        .then(|| GrowingGraphs::append(context, reading, listing, tables.next().flatten(), earlier, before));
    let mut graphs = graphs.transpose()?;

    let (mut catalog, mut numberings) = (Catalog::default(), Vec::new());
    for (index, tables) in node_tables.iter().enumerate() {
        let naming = config.edges.iter().zip(&edge_tables).filter(|(edges, _)| [edges.from, edges.to].contains(&index));
        let mut naming =
            naming.filter_map(|(edges, table)| Some(NewRows::OfEdges(index, edges, &table.as_ref()?.input)));
        let new_rows =
            tables.own.as_ref().map(NewRows::Own).or(naming.next().filter(|_| listing.nodes[index].is_empty()));
        let old = earlier.map(|earlier| (earlier.entry, &earlier.catalog.nodes[index]));
        let nodes = append_nodes(context, &FileNames::nodes(index), &config.nodes[index].name, new_rows, old)?;
        if let Some(graphs) = &mut graphs {
            graphs.append_members(index, tables, nodes.new_rows.as_deref())?;
        }
        catalog.nodes.push(nodes.catalog);
        numberings.push(Numbering::new(context, nodes.ids)?);
    }
    graphs.iter().try_for_each(GrowingGraphs::check_last_part)?;
    for (index, table) in edge_tables.iter().enumerate() {
        let of_edges = graphs.as_ref().zip(table.as_ref()).map(|(graphs, table)| graphs.of_edges(index, table));
        let of_edges = of_edges.transpose()?;
        catalog.edges.push(append_edges(
            context,
            listing,
            index,
            table.as_ref(),
            &numberings,
            of_edges.as_ref(),
            earlier,
        )?);
    }
    catalog.graphs = graphs.map(GrowingGraphs::into_catalog);
    Ok(catalog)
}

/// Refuses what would make a number depend on when the parts came.
fn check_layout(listing: &Listing) -> Result<(), CompileError> {
    let config = &listing.config;
    for (index, nodes) in config.nodes.iter().enumerate() {
        let touching = || config.edges.iter().filter(|edges| [edges.from, edges.to].contains(&index));
        let nodes = title("nodes", &nodes.name, config.nodes.len());
        let problem = match listing.nodes[index].is_empty() {
            true if touching().count() > 1 => format!(
                "{nodes} have no table, and several edge types name them, so with `append` their numbers would depend on \
                 which part came first; give them a table"
            ),
            false if touching().any(|edges| edges.table.drops_dangling) => format!(
                "with `append`, an edge that `dangling: drop` leaves out could be kept once more of {nodes} have come; \
                 remove that key"
            ),
            _ => continue,
        };
        return Err(CompileError::data(&listing.folder, problem));
    }
    Ok(())
}

/// One for each of the listing's tables.
fn open_tables<'a>(
    reading: Reading<'a>,
    listing: &'a Listing,
    old: Option<&Growth>,
    growth: &mut Growth,
) -> Result<Vec<Option<Table<'a>>>, CompileError> {
    let GraphConfig { nodes, edges, graphs, .. } = &listing.config;
    let of_nodes = nodes.iter().map(|it| (&it.table, title("nodes", &it.name, nodes.len())));
    let of_edges = edges.iter().map(|it| (&it.table, title("edges", &it.name, edges.len())));
    let open = |(index, (parts, (config, title))): (usize, (&'a Vec<Part>, (_, String)))| {
        open_new_parts(reading, parts, config, &title, old.map(|old| &old.tables[index]), &mut growth.tables[index])
    };
    listing
        .tables()
        .zip(of_nodes.chain(of_edges).chain([(&graphs.table, "the graphs".to_owned())]))
        .enumerate()
        .map(open)
        .collect()
}

/// None if the table has no parts, or an earlier graph has all its rows. Notes the table's shape in `grown`.
fn open_new_parts<'a>(
    reading: Reading<'a>,
    parts: &'a [Part],
    config: &'a TableConfig,
    title: &str,
    old: Option<&GrownTable>,
    grown: &mut GrownTable,
) -> Result<Option<Table<'a>>, CompileError> {
    let (new_parts, old_shape) = old.map_or((parts, None), |old| (&parts[old.parts.len()..], old.shape.as_ref()));
    if new_parts.is_empty() {
        return Ok(None);
    }
    reading
        .progress
        .begin(format!("finding the columns of {title}"), new_parts.iter().map(|part| part.size_bytes).sum());
    let Some(table) = Table::open_after(reading, new_parts, config, old_shape)? else { return Ok(None) };
    if table.declared_ids(0).next().is_some() {
        let problem =
            "with `append`, only rows name nodes; remove its lines that have no `dst`, or save it as a plain list";
        return Err(CompileError::data(table.first_file(), problem));
    }
    let rows_before = old_shape.map_or(0, |shape| shape.row_count);
    grown.shape = (table.row_count > 0).then(|| table.shape(rows_before));
    Ok(Some(table))
}

fn append_edges(
    context: &CompileContext,
    listing: &Listing,
    index: usize,
    table: Option<&EdgeTable>,
    numberings: &[Numbering],
    graphs: Option<&EdgeGraphs>,
    earlier: Option<Earlier>,
) -> Result<EdgeCatalog, CompileError> {
    let names = FileNames::edges(index);
    let new_names = if earlier.is_some() { names.added() } else { names.clone() };
    let added = table.map(|table| edges::read(context, table, &listing.config, index, &new_names, numberings, graphs));
    let (Earlier { entry, catalog }, added) = match (earlier, added.transpose()?) {
        (Some(earlier), added) => (earlier, added),
        (None, Some((edges, _))) => return Ok(EdgeCatalog { is_sorted: false, ..edges }),
        (None, None) => unreachable!("with no earlier graph, each edge table is opened"),
    };
    for (end, kind) in ["src", "dst"].into_iter().enumerate() {
        context.staging.extend(entry, &names.file(kind), added.as_ref().map_or(&[], |(_, ends)| ends[end].bytes()))?;
        added.iter().try_for_each(|_| context.staging.remove(&new_names.file(kind)))?;
    }
    let mut edges = catalog.edges[index].clone();
    let columns = added.zip(table).map(|((added, _), table)| {
        (edges.row_count, edges.dropped_count) =
            (edges.row_count + added.row_count, edges.dropped_count + added.dropped_count);
        (added.columns, table.input.table.first_file())
    });
    edges.columns =
        merge_columns(context, &names, ColumnsSoFar { entry, catalog: &catalog.edges[index].columns }, columns)?;
    Ok(edges)
}

fn write_adjacencies(
    context: &CompileContext,
    catalog: &Catalog,
    index: usize,
    earlier: Option<Earlier>,
) -> Result<(), CompileError> {
    let (names, table) = (FileNames::edges(index), &catalog.edges[index]);
    let (src, dst) = (context.staging.map(&names.file("src"))?, context.staging.map(&names.file("dst"))?);
    for is_reverse in [false, true].into_iter().take(1 + usize::from(table.reverse.is_some())) {
        let (edges, names) =
            (Edges::all(catalog, index, is_reverse, [src.values(), dst.values()]), names.clone().direction(is_reverse));
        let Some(Earlier { entry, catalog: old }) = earlier else {
            adjacency::write(context, &edges, &names)?;
            continue;
        };
        let old_receivers = old.nodes[if is_reverse { table.from } else { table.to }].count;
        let old_lists = csc(entry, &names, old_receivers, false).map_err(|error| context.staging.error(error))?;
        adjacency::write_merged(context, &edges.after(old.edges[index].row_count as usize), &old_lists, &names)?;
    }
    Ok(())
}
