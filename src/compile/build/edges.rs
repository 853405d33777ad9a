//! Writes a type's edges in row order: their ends as node numbers, and their columns.

use arrow_array::UInt32Array;

use super::columns::{self, ColumnWriters, Converted};
use super::context::CompileContext;
use super::edge_graphs::EdgeGraphs;
use super::edge_tables::EdgeTable;
use super::id_batch::shown;
use super::input::Input;
use super::numbering::Numbering;
use super::{joins, node_tables};
use crate::compile::CompileError;
use crate::compile::catalog::{ColumnsCatalog, EdgeCatalog, FileNames, title};
use crate::config::{EdgeConfig, GraphConfig};
use crate::graph::DROPPED;
use crate::graph::mapped::Mapped;
use crate::tables::{IdKind, Places, Rows, is_null_word};
use crate::work::Emit;

struct Item<'a> {
    src: Vec<u32>,
    dst: Vec<u32>,
    /// How many rows were dropped, and what was wrong with the first.
    dropped: Option<(u64, CompileError)>,
    columns: Converted,
    places: Places<'a>,
}

/// Returns the `src` and `dst` files too.
pub fn read(
    context: &CompileContext,
    table: &EdgeTable,
    graph: &GraphConfig,
    index: usize,
    names: &FileNames,
    numberings: &[Numbering],
    graphs: Option<&EdgeGraphs>,
) -> Result<(EdgeCatalog, [Mapped; 2]), CompileError> {
    let config = &graph.edges[index];
    let EdgeTable { input, is_undirected, .. } = table;
    check_declared_ids(input, [config.from, config.to].map(|node_type| &numberings[node_type]))?;
    let (mut src, mut dst) = (context.staging.create(&names.file("src"))?, context.staging.create(&names.file("dst"))?);
    let mut writers = ColumnWriters::new(context, &input.roles, names)?;
    let (mut row_count, mut dropped_count, mut first_dropped) = (0, 0, None);
    let (mut is_sorted, mut last) = (true, (0, 0));

    let convert = |rows, emit: Emit<_>| {
        Rows::slices(&rows, input.roles.rows_per_item())
            .try_for_each(|rows| Ok(emit(number(table, graph, index, numberings, graphs, rows)?)?))
    };
    input.table.scan(input.reading(), &input.roles.fields(), convert, |item: Item| {
        if is_sorted {
            let pairs = item.dst.iter().copied().zip(item.src.iter().copied()).enumerate();
            let mut kept = pairs.filter(|(_, (dst, _))| *dst != DROPPED);
            if let Some((row, _)) = kept.find(|(_, pair)| *pair < std::mem::replace(&mut last, *pair)) {
                if graph.numbered {
                    let problem = "it is out of order, but `numbered: true` promises edges sorted by `dst`, then `src`";
                    return Err(CompileError::data(item.places.at(row), problem));
                }
                is_sorted = false;
            }
        }
        row_count += item.src.len() as u64;
        if let Some((count, reason)) = item.dropped {
            dropped_count += count;
            first_dropped.get_or_insert(reason);
        }
        src.append(&item.src)?;
        dst.append(&item.dst)?;
        writers.append(item.columns)
    })?;
    if let Some(reason) = first_dropped.filter(|_| dropped_count == row_count) {
        return Err(CompileError::message(format!(
            "{reason}. `dangling: drop` would leave no edge: check `src` and `dst`"
        )));
    }

    let joined =
        table.joined.iter().enumerate().map(|(at, input)| joins::write_by_row(context, input, &names.joined(at), None));
    let columns = [writers.finish(None)].into_iter().chain(joined).collect::<Result<_, _>>()?;
    let columns = node_tables::merge(context, names, row_count as usize, columns)?;
    let catalog =
        EdgeCatalog { undirected: *is_undirected, row_count, dropped_count, is_sorted, columns, ..empty(config) };
    Ok((catalog, [src.finish()?, dst.finish()?]))
}

/// For graphs that have no table of edges.
pub fn write_none(
    context: &CompileContext,
    config: &EdgeConfig,
    names: &FileNames,
) -> Result<(EdgeCatalog, [Mapped; 2]), CompileError> {
    let [src, dst] = ["src", "dst"].map(|end| context.staging.create(&names.file(end))?.finish());
    Ok((empty(config), [src?, dst?]))
}

fn empty(config: &EdgeConfig) -> EdgeCatalog {
    EdgeCatalog {
        name: config.name.clone(),
        from: config.from,
        to: config.to,
        reverse: config.reverse.clone(),
        undirected: config.undirected,
        directed: config.directed,
        row_count: 0,
        dropped_count: 0,
        is_sorted: true,
        columns: ColumnsCatalog::default(),
        mirrors: Vec::new(),
        split_link: None,
        split_event: None,
    }
}

/// A matrix's rows count from 1, so beside nodes that count from 0 each edge would end at the next node.
fn check_declared_ids(input: &Input, numberings: [&Numbering; 2]) -> Result<(), CompileError> {
    for (end, numbering) in numberings.into_iter().enumerate().filter(|_| !input.table.config.drops_dangling) {
        for ids in input.table.declared_ids(end) {
            let ids = ids?;
            let Some(row) = numbering.numbers(&ids).iter().position(|&number| number == DROPPED) else { continue };
            let problem = format!(
                "it has the node {}, which the nodes' table lacks; mend that table. Matrix Market counts from 1",
                shown(&ids, row).unwrap_or_default()
            );
            return Err(CompileError::data(input.table.first_file(), problem));
        }
    }
    Ok(())
}

/// Where the edges name the nodes, an end has no number only if it is null or can be no id. The second is no dangling.
fn check_are_ids(
    table: &EdgeTable,
    numberings: [&Numbering; 2],
    numbers: [&[u32]; 2],
    rows: &Rows,
) -> Result<(), CompileError> {
    for (end, role) in ["src", "dst"].into_iter().enumerate().filter(|(end, _)| !table.has_node_tables[*end]) {
        let unnumbered = (0..rows.places.len).filter(|&row| numbers[end][row] == DROPPED);
        let mut values = unnumbered.filter_map(|row| Some((row, shown(&rows.columns[end], row)?)));
        let is_null = |value: &str| is_null_word(value) || value.eq_ignore_ascii_case("nan");
        if let Some((row, value)) = values.find(|(_, value)| !is_null(value.trim_matches('`'))) {
            let kind = if numberings[end].kind() == IdKind::Unsigned {
                "an unsigned integer, as other ids are"
            } else {
                "an integer"
            };
            let problem =
                format!("`{role}` is {value}, which is not exactly {kind}; save the ids as int64 or as strings");
            return Err(CompileError::data(rows.places.at(row), problem));
        }
    }
    Ok(())
}

fn number<'a>(
    table: &EdgeTable,
    graph: &GraphConfig,
    index: usize,
    numberings: &[Numbering],
    graphs: Option<&EdgeGraphs>,
    rows: Rows<'a>,
) -> Result<Item<'a>, CompileError> {
    let (config, input) = (&graph.edges[index], &table.input);
    let [mut src, mut dst] = [(0, config.from), (1, config.to)].map(|(end, node_type)| {
        let local = graphs.and_then(|graphs| graphs.local_numbers(end, &rows));
        local.unwrap_or_else(|| numberings[node_type].numbers(&rows.columns[end]))
    });
    graphs.into_iter().try_for_each(|graphs| graphs.check(&rows, [&src, &dst]))?;
    let is_dangling = |row: &usize| src[*row] == DROPPED || dst[*row] == DROPPED;
    // With no early end, the look at all rows is a few wide instructions.
    let has_dangling = src.iter().chain(&dst).fold(false, |has, &number| has | (number == DROPPED));
    let Some(first) = has_dangling.then(|| (0..src.len()).find(is_dangling)).flatten() else {
        return Ok(Item {
            src,
            dst,
            dropped: None,
            columns: columns::convert(input, &rows, None),
            places: rows.places,
        });
    };

    check_are_ids(table, [&numberings[config.from], &numberings[config.to]], [&src, &dst], &rows)?;
    let (end, role, node_type) = if src[first] == DROPPED { (0, "src", config.from) } else { (1, "dst", config.to) };
    let nodes = title("nodes", &graph.nodes[node_type].name, graph.nodes.len());
    let mut problem = match shown(&rows.columns[end], first) {
        None => format!("`{role}` is null"),
        Some(value) if graph.numbered => format!("`{role}` is {value}, which is not the number of one of {nodes}"),
        Some(value) => format!("`{role}` is {value}, which is not the id of one of {nodes}"),
    };
    if let Some(graphs) = graphs.filter(|_| graph.graphs.has_local_ids()) {
        problem += &format!(" of the graph {}", graphs.stated_id(&rows, first)?);
    }
    if numberings[node_type].kind() == IdKind::Text && input.id_kind(end) != IdKind::Text {
        problem += " (their ids are strings, and these are numbers)";
    }
    if !config.table.drops_dangling {
        problem += "; mend this dangling edge, or set `dangling: drop` in graph.yaml";
        return Err(CompileError::data(rows.places.at(first), problem));
    }

    let (dropped, kept): (Vec<_>, Vec<_>) = (0..src.len()).partition(is_dangling);
    for &row in &dropped {
        (src[row], dst[row]) = (DROPPED, DROPPED);
    }
    let kept = UInt32Array::from_iter_values(kept.into_iter().map(|row| row as u32));
    let dropped = Some((dropped.len() as u64, CompileError::data(rows.places.at(first), problem)));
    Ok(Item { src, dst, dropped, columns: columns::convert(input, &rows, Some(&kept)), places: rows.places })
}
