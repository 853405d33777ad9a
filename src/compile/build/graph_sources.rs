//! What says which graph each row of a type is in: a column `graph`, or a `graph_sizes`.

use super::graph_ids::{ClosedGraphs, GraphIds, one_graph_remedy};
use super::graph_sizes::GraphSizes;
use super::id_batch::shown;
use super::input::{Input, check_part_order};
use super::keys;
use super::node_tables::NodeTables;
use crate::compile::CompileError;
use crate::compile::catalog::title;
use crate::graph::DROPPED;
use crate::graph::mapped::Mapped;
use crate::tables::{IdKind, Listing, Reading, Rows, Table};
use crate::work::{Emit, ITEM_BYTES};

pub enum GraphSource<'a> {
    Column {
        input: &'a Input<'a>,
        field: usize,
    },
    /// `counted` has the rows that it counts. Nodes need no such table.
    Sizes {
        sizes: Box<GraphSizes<'a>>,
        counted: Option<&'a Table<'a>>,
    },
}

/// Whether the folder is one of many small graphs. A table called `graphs` is something else if no node has a `graph`.
pub fn has_graphs(listing: &Listing, node_tables: &[NodeTables]) -> Result<bool, CompileError> {
    if let Some(is_meant) = listing.config.graphs.is_meant {
        return Ok(is_meant);
    }
    let has_column = node_tables.iter().flat_map(NodeTables::inputs).any(Input::has_graph_column);
    match &listing.graphs.fault {
        Some(fault) if has_column => Err(CompileError::message(format!("{fault}{}", one_graph_remedy(false)))),
        _ => Ok(listing.lacks_edges() || !listing.graphs.parts.is_empty() && (has_column || listing.config.append)),
    }
}

impl<'a> GraphSource<'a> {
    pub fn of_nodes(
        reading: Reading<'a>,
        listing: &'a Listing,
        index: usize,
        tables: &'a NodeTables<'a>,
    ) -> Result<Self, CompileError> {
        let config = &listing.config.nodes[index];
        if let Some((config, parts)) = config.graph_sizes.as_ref().zip(listing.graphs.node_sizes.get(&index)) {
            let counted = tables.own.as_ref().map(|own| &own.table);
            return Ok(Self::Sizes { sizes: Box::new(GraphSizes::open(reading, parts, config)?), counted });
        }
        let having = || tables.inputs().filter(|input| input.has_graph_column());
        match having().find(|input| input.finder().written("graph").is_some()).or(having().next()) {
            Some(input) => Self::of_column(input),
            None => Err(missing_column(listing, index, tables.own.as_ref())),
        }
    }

    /// None where the edges do not say, and so are in the graphs of their ends.
    pub fn of_edges(
        reading: Reading<'a>,
        listing: &'a Listing,
        index: usize,
        input: &'a Input<'a>,
    ) -> Result<Option<Self>, CompileError> {
        let config = &listing.config.edges[index];
        if let Some((config, parts)) = config.graph_sizes.as_ref().zip(listing.graphs.edge_sizes.get(&index)) {
            let sizes = Box::new(GraphSizes::open(reading, parts, config)?);
            return Ok(Some(Self::Sizes { sizes, counted: Some(&input.table) }));
        }
        if listing.config.graphs.has_local_ids() && !input.has_graph_column() {
            let problem = "with `local_ids` each edge must say which graph it is in, but there is no column `graph`; set \
                           `graph` or `graph_sizes` for the edges in graph.yaml";
            return Err(CompileError::data(input.table.first_file(), problem));
        }
        input.has_graph_column().then(|| Self::of_column(input)).transpose()
    }

    fn of_column(input: &'a Input<'a>) -> Result<Self, CompileError> {
        let finder = input.finder();
        let &[field] = &finder.role("graph", &[])?[..] else { return Err(finder.missing("graph", "`graph`")) };
        keys::check_ids(&finder, "graph", field)?;
        Ok(Self::Column { input, field })
    }

    /// Writes the number of each row's graph as a u32.
    pub fn write(&self, graphs: &GraphIds, file: &str, closed: ClosedGraphs) -> Result<Mapped, CompileError> {
        match self {
            Self::Column { input, field } => write_column(input, *field, graphs, file, closed),
            Self::Sizes { sizes, counted } => write_sizes(sizes, *counted, graphs, file),
        }
    }
}

fn missing_column(listing: &Listing, index: usize, own: Option<&Input>) -> CompileError {
    let config = &listing.config;
    let nodes = title("nodes", &config.nodes[index].name, config.nodes.len());
    let lack = if own.is_some() { "no column `graph`" } else { "no table" };
    let problem = format!(
        "{nodes} have {lack}, but in a folder of many graphs each node must say which it is in; give them such a column, \
         or set `graph` or `graph_sizes` for them in graph.yaml{}",
        one_graph_remedy(config.graphs.is_meant.is_some())
    );
    CompileError::data(own.map_or(&listing.folder, |own| own.table.first_file()), problem)
}

fn write_column(
    input: &Input,
    field: usize,
    graphs: &GraphIds,
    file: &str,
    closed: ClosedGraphs,
) -> Result<Mapped, CompileError> {
    let number = |rows: Rows<'_>| {
        let numbers = graphs.numbering.numbers(&rows.columns[0]);
        let is_refused =
            |row: &usize| numbers[*row] == DROPPED || closed.forbid(rows.places.table_row + row, numbers[*row]);
        let Some(row) = (0..numbers.len()).find(is_refused) else { return Ok(numbers) };
        if numbers[row] != DROPPED {
            return Err(graphs.closed_error(rows.places.at(row), input.noun, numbers[row])?);
        }
        let are_numbers = graphs.numbering.kind() == IdKind::Text && keys::id_kind(&input.table, field) != IdKind::Text;
        let hint = if are_numbers { " (their ids are strings, and these are numbers)" } else { "" };
        let mut problem = match shown(&rows.columns[0], row) {
            None => format!("`graph` is null; give every {} a graph", input.noun),
            Some(id) => format!(
                "`graph` is {id}, which is not the id of one of the graphs{hint}; mend the row, or add that graph to their table"
            ),
        };
        if input.noun == "edge" {
            problem += ". If the column means something else, give the edges `graph: false` in graph.yaml";
        }
        Err(graphs.error(rows.places.at(row), problem))
    };
    let convert = |rows: Rows<'_>, emit: Emit<_>| {
        rows.slices(ITEM_BYTES / size_of::<u64>()).try_for_each(|rows| Ok(emit(number(rows)?)?))
    };
    let mut writer = graphs.context.staging.create(file)?;
    let activity = format!("finding the graphs of {}", input.title);
    input.table.scan(activity, &[field], convert, |numbers: Vec<u32>| writer.append(&numbers))?;
    writer.finish()
}

fn write_sizes(
    sizes: &GraphSizes,
    counted: Option<&Table>,
    graphs: &GraphIds,
    file: &str,
) -> Result<Mapped, CompileError> {
    let refuse = |problem: String| Err(CompileError::data(sizes.table.first_file(), problem));
    if sizes.table.row_count != u64::from(graphs.catalog.count) {
        return refuse(format!(
            "it has {} sizes, but there are {} graphs; give each graph one, and check `header` in graph.yaml, and that no \
             null is a blank line",
            sizes.table.row_count, graphs.catalog.count
        ));
    }
    counted.into_iter().try_for_each(check_part_order)?;
    let limit = counted.map_or(u64::from(DROPPED) - 1, |table| table.row_count);
    let (mut writer, mut total) = (graphs.context.staging.create(file)?, 0);
    sizes.for_each(|row, size| {
        total += u64::from(size);
        let number = graphs.number_by_row.as_ref().and_then(|numbers| numbers.get(row).copied()).unwrap_or(row as u32);
        // Past the limit it only adds up, for the message.
        (0..size).take_while(|_| total <= limit).try_for_each(|_| writer.append(&[number]))
    })?;
    match counted {
        Some(table) if total != limit => refuse(format!(
            "its sizes add up to {total}, but {} has {limit} rows; check `graph_sizes` and `header` in graph.yaml",
            table.first_file()
        )),
        None if total > limit => refuse(format!("its sizes add up to {total}, over the limit of {limit} nodes")),
        _ => writer.finish(),
    }
}
