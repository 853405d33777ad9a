//! Writes a seed table: each row's nodes as numbers of its graph, its columns, and its listed negatives.

use arrow_array::{Array, ArrayRef, UInt32Array};

use super::adjacency;
use super::columns::{self, ColumnWriters, Converted};
use super::context::CompileContext;
use super::edge_rows::Edges;
use super::graph::reading;
use super::id_batch::shown;
use super::id_file::read_ids;
use super::input::{Input, open_table};
use super::keys::IdColumn;
use super::listed_negatives::NegativeColumn;
use super::numbering::Numbering;
use crate::compile::CompileError;
use crate::compile::catalog::{FileNames, SeedRowsCatalog, title};
use crate::config::Task;
use crate::graph::{DROPPED, Graph, NodeType};
use crate::storage::Storage;
use crate::tables::{IdKind, Rows, SeedListing};
use crate::work::Emit;

/// `id`, or one of `src` and `dst`.
pub struct End<'a> {
    pub role: &'static str,
    pub numbering: Numbering<'a>,
    /// Such as "the `user` nodes of /data/shop".
    pub nodes: String,
}

struct NumberedRows {
    ends: Vec<Vec<u32>>,
    negatives: Vec<u32>,
    columns: Converted,
}

pub fn compile_seeds<'a>(
    storage: &'a Storage,
    listing: &'a SeedListing,
    (graph, type_index): (&Graph, usize),
    context: &'a CompileContext<'a>,
) -> Result<SeedRowsCatalog, CompileError> {
    let (config, names) = (&listing.config, FileNames::seeds());
    let edges = (config.task == Task::Link).then(|| &graph.edge_types[type_index]);
    let roles = edges.map_or(vec![("id", type_index)], |edges| vec![("src", edges.from), ("dst", edges.to)]);
    let keys = roles.iter().enumerate().map(|(position, &(role, _))| IdColumn { role, position, fallback: None });
    let table = open_table(reading(storage, context), &listing.parts, &config.table, "the seeds")?;
    let mut input = Input::new(table, &config.table.roles, &Vec::from_iter(keys), "the seeds".to_owned())?;
    let negatives = config.negatives.as_ref().map(|(name, side)| NegativeColumn::find(&mut input, name, *side));
    let negatives = negatives.transpose()?;

    let end = |&(role, node_type): &(_, usize)| {
        let NodeType { name, ids, id_type, .. } = &graph.node_types[node_type];
        let numbering = Numbering::new(context, read_ids(context, &ids.map, id_type)?)?;
        let nodes = format!("{} of {}", title("nodes", name, graph.node_types.len()), graph.location);
        Ok(End { role, numbering, nodes })
    };
    let ends = roles.iter().map(end).collect::<Result<Vec<_>, CompileError>>()?;
    let mut catalog = write_rows(context, &input, &ends, negatives.as_ref())?;
    drop(ends);

    if let Some(edges) = edges {
        let [src, dst] = [context.staging.map(&names.file("src"))?, context.staging.map(&names.file("dst"))?];
        catalog.receiver_count = graph.node_types[edges.to].count;
        let pairs = Edges::of_seeds([src.values(), dst.values()], catalog.receiver_count, edges.is_undirected);
        adjacency::write(context, &pairs, &names)?;
    }
    Ok(catalog)
}

fn write_rows(
    context: &CompileContext,
    input: &Input,
    ends: &[End],
    negatives: Option<&NegativeColumn>,
) -> Result<SeedRowsCatalog, CompileError> {
    let names = FileNames::seeds();
    let create = |kind| context.staging.create(&names.file(kind));
    let mut end_writers = ends.iter().map(|end| create(end.role)).collect::<Result<Vec<_>, _>>()?;
    let (mut negatives_writer, mut writers) =
        (create("negatives")?, ColumnWriters::new(context, &input.roles, &names)?);
    let negative_count = negatives.map(|column| column.width);
    let fields = Vec::from_iter(input.roles.fields().into_iter().chain(negatives.map(|column| column.field)));
    let rows_per_item = input.roles.rows_per_item().div_ceil(negative_count.unwrap_or(1));

    let convert = |rows, emit: Emit<_>| {
        Rows::slices(&rows, rows_per_item).try_for_each(|rows| Ok(emit(number(input, ends, negatives, &rows)?)?))
    };
    let mut dropped_count = 0;
    input.table.scan(input.reading(), &fields, convert, |item: NumberedRows| {
        dropped_count += item.ends[0].iter().filter(|number| **number == DROPPED).count() as u64;
        end_writers.iter_mut().zip(&item.ends).try_for_each(|(writer, numbers)| writer.append(numbers))?;
        negatives_writer.append(&item.negatives)?;
        writers.append(item.columns)
    })?;
    if dropped_count > 0 && dropped_count == input.table.row_count {
        let problem = format!("`dangling: drop` would leave no row; check that it has ids of {}", ends[0].nodes);
        return Err(CompileError::data(input.table.first_file(), problem));
    }
    end_writers.into_iter().chain([negatives_writer]).try_for_each(|writer| writer.finish().map(drop))?;
    let files = input.table.files().map(ToString::to_string);
    Ok(SeedRowsCatalog {
        row_count: input.table.row_count,
        dropped_count,
        columns: writers.finish(None)?,
        negative_count,
        receiver_count: 0,
        parts: files.zip(input.table.part_ends().into_iter().map(|end| end as u64)).collect(),
    })
}

fn number(
    input: &Input,
    ends: &[End],
    negatives: Option<&NegativeColumn>,
    rows: &Rows,
) -> Result<NumberedRows, CompileError> {
    let mut numbers: Vec<_> = ends.iter().zip(&rows.columns).map(|(end, ids)| end.numbering.numbers(ids)).collect();
    let unknown_end = |row: usize| numbers.iter().position(|numbers| numbers[row] == DROPPED);
    let mut kept = None;
    if let Some((row, end)) = (0..rows.places.len).find_map(|row| Some((row, unknown_end(row)?))) {
        if !input.table.config.drops_dangling {
            let problem = ends[end].describe_unknown(ends[end].role, &rows.columns[end], row);
            let remedy = match input.table.config.text.needs_last_line_end {
                true => "mend the row, or add that node to the graph first",
                false => "mend the row, or set `dangling: drop` under the source's `seeds`",
            };
            return Err(CompileError::data(rows.places.at(row), format!("{problem}; {remedy}")));
        }
        let (dropped, others): (Vec<_>, Vec<_>) = (0..rows.places.len).partition(|&row| unknown_end(row).is_some());
        dropped.iter().for_each(|&row| numbers.iter_mut().for_each(|numbers| numbers[row] = DROPPED));
        kept = Some(UInt32Array::from_iter_values(others.into_iter().map(|row| row as u32)));
    }
    let negatives = negatives.map(|column| {
        let end = &ends[column.end];
        column.numbers(rows, &end.numbering, &numbers[column.end], |name, ids, at| end.describe_unknown(name, ids, at))
    });
    Ok(NumberedRows {
        negatives: negatives.transpose()?.unwrap_or_default(),
        columns: columns::convert(input, rows, kept.as_ref()),
        ends: numbers,
    })
}

impl End<'_> {
    fn describe_unknown(&self, column: &str, ids: &ArrayRef, row: usize) -> String {
        let Some(id) = shown(ids, row) else { return format!("`{column}` is null") };
        let are_numbers = self.numbering.kind() == IdKind::Text && ids.data_type().is_numeric();
        let hint = if are_numbers { " (their ids are strings, and these are numbers)" } else { "" };
        format!("`{column}` has {id}, which is not the id of one of {}{hint}", self.nodes)
    }
}
