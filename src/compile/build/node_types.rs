//! Compiles one node type, or the graphs, which are numbered as a type's nodes are.

use std::ops::Range;

use super::context::CompileContext;
use super::edge_tables::EdgeTable;
use super::graph_ids::{ClosedGraphs, GraphIds};
use super::graph_sources::GraphSource;
use super::id_file::write_ids;
use super::id_list::IdList;
use super::input::Input;
use super::joins::JoinedTo;
use super::keys::id_kind;
use super::local_ids::LocalIds;
use super::members::GroupedNodes;
use super::node_tables::NodeTables;
use super::nodes::{self, Numbered};
use super::nodes_of_edges::from_edges;
use super::numbering::{DistinctIds, Numbering};
use super::spill::SpillVec;
use crate::compile::CompileError;
use crate::compile::catalog::{ColumnsCatalog, FileNames, NodeCatalog};
use crate::config::GraphConfig;
use crate::graph::DROPPED;
use crate::graph::mapped::Mapped;
use crate::tables::{IdKind, Rows};
use crate::work::{Emit, ITEM_BYTES};

/// The name that the graphs have where a type would have its own.
pub const GRAPHS_NAME: &str = "graph";

pub struct CompiledNodes<'a> {
    pub catalog: NodeCatalog,
    pub numbering: Numbering<'a>,
    /// As in [`Numbered`].
    rows: Option<SpillVec<'a, u32>>,
}

pub fn compile_nodes<'a>(
    context: &'a CompileContext<'a>,
    config: &GraphConfig,
    index: usize,
    tables: &NodeTables,
    edge_tables: &[EdgeTable],
) -> Result<CompiledNodes<'a>, CompileError> {
    let names = FileNames::nodes(index);
    let numbered = match &tables.own {
        Some(input) => nodes::from_table(context, input, &names, config.numbered)?,
        None => from_edges(context, index, &config.edges, edge_tables)?,
    };
    finish(context, &names, &config.nodes[index].name, tables, numbered, config.numbered)
}

/// Writes the ids and the joined columns. `is_numbered` says that no other table will look an id up.
fn finish<'a>(
    context: &'a CompileContext<'a>,
    names: &FileNames,
    name: &str,
    tables: &NodeTables,
    Numbered { ids, rows, columns }: Numbered<'a>,
    is_numbered: bool,
) -> Result<CompiledNodes<'a>, CompileError> {
    let (catalog, count) = (write_ids(context, names, name, &ids)?, ids.len());
    let needs_ids = !is_numbered || !tables.joined.is_empty();
    let numbering = if needs_ids { Numbering::new(context, ids)? } else { Numbering::identity(count) };
    let nodes = JoinedTo { numbering: &numbering, count, own: tables.own.as_ref().map(|own| (own, rows.as_deref())) };
    let columns = tables.join(context, names, &nodes, columns)?;
    Ok(CompiledNodes { catalog: NodeCatalog { columns, ..catalog }, numbering, rows })
}

/// `sources` has one for each node type.
pub fn compile_graphs<'a>(
    context: &'a CompileContext<'a>,
    config: &GraphConfig,
    tables: &NodeTables,
    sources: &[GraphSource],
) -> Result<GraphIds<'a>, CompileError> {
    let names = FileNames::graphs();
    let numbered = match &tables.own {
        Some(input) => nodes::from_table(context, input, &names, false)?,
        None => Numbered { ids: graphs_of_nodes(context, sources)?, rows: None, columns: ColumnsCatalog::default() },
    };
    let CompiledNodes { catalog, numbering, rows } = finish(context, &names, GRAPHS_NAME, tables, numbered, false)?;
    let number_by_row = rows.map(|rows| {
        let mut numbers = SpillVec::zeroed(context, rows.len())?;
        (0..).zip(&rows[..]).for_each(|(number, &row)| numbers[row as usize] = number);
        Ok::<_, CompileError>(numbers)
    });
    let is_meant = config.graphs.is_meant.is_some();
    Ok(GraphIds { context, catalog, numbering, number_by_row: number_by_row.transpose()?, is_meant })
}

/// With no table, the graphs are the rows of a `graph_sizes`, or else those that the nodes name.
fn graphs_of_nodes<'a>(context: &'a CompileContext<'a>, sources: &[GraphSource]) -> Result<IdList<'a>, CompileError> {
    let mut columns = Vec::new();
    for source in sources {
        match source {
            GraphSource::Column { input, field } => columns.push((&input.table, *field)),
            GraphSource::Sizes { sizes, .. } => {
                return IdList::of_places(context, 0..u32::try_from(sizes.table.row_count).unwrap_or(DROPPED));
            }
        }
    }
    let kind = columns.iter().map(|(table, field)| id_kind(table, *field)).max().unwrap_or(IdKind::Signed);
    let distinct = DistinctIds::new(context, kind)?;
    for (table, field) in columns {
        let convert = |rows: Rows<'_>, emit: Emit<_>| Ok(emit(distinct.find_new(&rows.columns[0]))?);
        table.scan("finding the graphs".to_owned(), &[field], convert, |new| distinct.add(new, |_| Ok(())))?;
    }
    distinct.sorted()
}

/// [`compile_nodes`] in a folder of many graphs.
pub fn compile_members<'a>(
    graphs: &GraphIds<'a>,
    config: &GraphConfig,
    index: usize,
    tables: &NodeTables,
    source: &GraphSource,
    edge_tables: &[EdgeTable],
) -> Result<(CompiledNodes<'a>, GroupedNodes), CompileError> {
    let (context, names) = (graphs.context, FileNames::nodes(index));
    let has_local_ids = config.graphs.has_local_ids();
    if let Some(keyed) = tables.joined.iter().find(|input| has_local_ids && !input.roles.keys.is_empty()) {
        let problem = "with `local_ids` an id alone names no node, so `join` matches nodes only by row; remove its ids, or \
                       if its first column holds none, give that a role in graph.yaml";
        return Err(CompileError::data(keyed.table.first_file(), problem));
    }
    let by_row = source.write(graphs, &names.file("graph"), ClosedGraphs::default())?;
    context.staging.remove(&names.file("graph"))?;

    let first_id = config.nodes[index].table.id_from_row;
    let mut local_ids = has_local_ids.then(|| LocalIds::Places(first_id.unwrap_or(0) as u32));
    let numbered = match (&tables.own, source) {
        (Some(own), _) if has_local_ids && first_id.is_none() => {
            let (numbered, ids) = number_by_graph(context, own, &names, by_row.values())?;
            local_ids = Some(LocalIds::Written(ids));
            numbered
        }
        (Some(own), _) => nodes::from_table(context, own, &names, config.numbered)?,
        (None, GraphSource::Sizes { .. }) => {
            let ids = IdList::of_places(context, 0..by_row.values::<u32>().len() as u32)?;
            Numbered { ids, rows: None, columns: ColumnsCatalog::default() }
        }
        (None, GraphSource::Column { .. }) => from_edges(context, index, &config.edges, edge_tables)?,
    };
    let nodes = finish(context, &names, &config.nodes[index].name, tables, numbered, config.numbered || has_local_ids)?;

    let joined_rows = match source {
        GraphSource::Column { input, .. } if input.table.config.is_joined && !input.roles.keys.is_empty() => {
            Some(rows_of_joined(graphs, input, &nodes)?)
        }
        _ => None,
    };
    let rows = joined_rows.as_deref().or(nodes.rows.as_deref());
    let by_node = in_order(context, by_row, rows, nodes.catalog.count as usize)?;
    let by_node = by_node.ok_or_else(|| CompileError::Changed(source.first_file().clone()))?;
    let grouped = GroupedNodes::write(context, &names, by_node, graphs.catalog.count)?;
    Ok((nodes, GroupedNodes { local_ids, ..grouped }))
}

/// A local id cannot stand for a node, so its row does. Returns the local ids by node number too.
fn number_by_graph<'a>(
    context: &'a CompileContext<'a>,
    input: &Input,
    names: &FileNames,
    graph_by_row: &[u32],
) -> Result<(Numbered<'a>, Mapped), CompileError> {
    let Numbered { ids: keys, rows, columns } = nodes::from_table_by_graph(context, input, names, graph_by_row)?;
    let words = keys.integers().unwrap_or_default();
    let local_ids = scratch_array(context, words.len(), |node| words[node] as u32)?;
    let row_of = |node: u32| rows.as_ref().map_or(node, |rows| rows[node as usize]);
    let ids = IdList::of_places(context, (0..keys.len() as u32).map(row_of))?;
    Ok((Numbered { ids, rows, columns }, local_ids))
}

/// Each node's row in a joined table that has ids.
fn rows_of_joined<'a>(
    graphs: &GraphIds<'a>,
    input: &Input,
    nodes: &CompiledNodes,
) -> Result<SpillVec<'a, u32>, CompileError> {
    let mut order = SpillVec::zeroed(graphs.context, nodes.catalog.count as usize)?;
    let convert = |rows: Rows<'_>, emit: Emit<_>| {
        Ok::<_, CompileError>(emit((rows.places.table_row as u32, nodes.numbering.numbers(&rows.columns[0])))?)
    };
    // The join has refused ids that come twice.
    let mut matched_count = 0;
    input.table.scan(input.reading(), &input.roles.keys, convert, |(first_row, numbers): (u32, Vec<u32>)| {
        for (row, number) in (first_row..).zip(numbers).filter(|(_, number)| *number != DROPPED) {
            order[number as usize] = row;
            matched_count += 1;
        }
        Ok(())
    })?;
    if matched_count < order.len() {
        let problem = format!("it has a `graph` for {matched_count} of the {} nodes; give every node one", order.len());
        return Err(graphs.error(input.table.first_file(), problem));
    }
    Ok(order)
}

/// Takes values by row to values by node; `rows` is as in [`Numbered`]. None if they lack some, as when a file has
/// changed between two readings.
pub fn in_order(
    context: &CompileContext,
    by_row: Mapped,
    rows: Option<&[u32]>,
    node_count: usize,
) -> Result<Option<Mapped>, CompileError> {
    let values: &[u32] = by_row.values();
    match rows {
        None => Ok((values.len() == node_count).then_some(by_row)),
        Some(rows) if rows.iter().any(|&row| row as usize >= values.len()) => Ok(None),
        Some(rows) => scratch_array(context, rows.len(), |node| values[rows[node] as usize]).map(Some),
    }
}

/// An array on disk that is no part of the entry.
fn scratch_array(
    context: &CompileContext,
    len: usize,
    value: impl Fn(usize) -> u32 + Sync,
) -> Result<Mapped, CompileError> {
    let file = FileNames::graphs().file("scratch");
    let mut writer = context.staging.create(&file)?;
    let gather = |range: Range<usize>| Ok(Vec::from_iter(range.map(&value)));
    context.pipeline.stretches(len, ITEM_BYTES / size_of::<u32>(), gather, |values| writer.append(&values))?;
    let array = writer.finish()?;
    context.staging.remove(&file)?;
    Ok(array)
}
