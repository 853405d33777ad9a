//! Adds the columns of other tables to a type, or to the graphs.

use arrow_array::UInt32Array;

use super::columns::{self, ColumnWriters, Converted, UNMATCHED};
use super::context::CompileContext;
use super::id_batch::shown;
use super::input::{Input, check_part_order};
use super::nodes::locate;
use super::numbering::Numbering;
use super::spill::SpillVec;
use crate::compile::CompileError;
use crate::compile::catalog::{ColumnsCatalog, FileNames};
use crate::frame::Dtype;
use crate::graph::DROPPED;
use crate::tables::{IdKind, Kind, Places, Rows};
use crate::text::quoted;
use crate::work::Emit;

/// The nodes that a table is joined to.
pub struct JoinedTo<'a> {
    pub numbering: &'a Numbering<'a>,
    pub count: usize,
    /// Their own table, if they have one, with each node's row in it unless that is its number.
    pub own: Option<(&'a Input<'a>, Option<&'a [u32]>)>,
}

/// Writes the table's columns in the nodes' order.
pub fn write(
    context: &CompileContext,
    input: &Input,
    nodes: &JoinedTo,
    names: &FileNames,
) -> Result<ColumnsCatalog, CompileError> {
    if input.roles.keys.is_empty() {
        return write_by_row(context, input, names, check_rows_match(input, nodes)?);
    }
    let (mut writers, noun) = (ColumnWriters::new(context, &input.roles, names)?, input.noun);

    if input.table.row_count >= u64::from(UNMATCHED) {
        return Err(CompileError::data(input.table.first_file(), format!("it is over the limit of {UNMATCHED} rows")));
    }
    let mut order = SpillVec::zeroed(context, nodes.count)?;
    order.fill(UNMATCHED);
    let (mut row_count, mut matched_count) = (0, 0);
    let convert = |rows, emit: Emit<_>| {
        Rows::slices(&rows, input.roles.rows_per_item()).try_for_each(|rows| Ok(emit(number(input, nodes, rows)?)?))
    };
    input.table.scan(input.reading(), &input.roles.fields(), convert, |(numbers, converted, places)| {
        for (index, &number) in numbers.iter().enumerate().filter(|(_, number)| **number != DROPPED) {
            let earlier = std::mem::replace(&mut order[number as usize], row_count + index as u32);
            if earlier != UNMATCHED {
                let (first_place, id) = locate(input, earlier as usize)?;
                let problem = format!("the id {id} is a duplicate of that in {first_place}; give each {noun} one row");
                return Err(CompileError::data(places.at(index), problem));
            }
            matched_count += 1;
        }
        row_count += numbers.len() as u32;
        writers.append(converted)
    })?;
    if matched_count == 0 && row_count > 0 {
        return Err(CompileError::data(
            input.table.first_file(),
            format!("none of its ids is a {noun}'s; check `id` in graph.yaml"),
        ));
    }
    if matched_count < nodes.count {
        let found =
            format!("{}: it has rows for {matched_count} of the {} {noun}s", input.table.first_file(), nodes.count);
        writers.note_unmatched(&found)?;
    }
    writers.finish(Some(&order))
}

/// For a table with no ids. `order` is as for [`ColumnWriters::finish`].
pub fn write_by_row(
    context: &CompileContext,
    input: &Input,
    names: &FileNames,
    order: Option<&[u32]>,
) -> Result<ColumnsCatalog, CompileError> {
    let mut writers = ColumnWriters::new(context, &input.roles, names)?;
    let convert = |rows: Rows<'_>, emit: Emit<_>| {
        rows.slices(input.roles.rows_per_item()).try_for_each(|rows| Ok(emit(columns::convert(input, &rows, None))?))
    };
    input.table.scan(input.reading(), &input.roles.fields(), convert, |converted| writers.append(converted))?;
    writers.finish(order)
}

fn number<'a>(
    input: &Input,
    nodes: &JoinedTo,
    rows: Rows<'a>,
) -> Result<(Vec<u32>, Converted, Places<'a>), CompileError> {
    let numbers = nodes.numbering.numbers(&rows.columns[0]);
    // Spreadsheets leave rows of empty cells.
    let is_empty = |row: usize| rows.columns.iter().all(|column| column.is_null(row));
    let is_refused = |row: &usize| numbers[*row] == DROPPED && !input.table.config.drops_dangling && !is_empty(*row);
    let kept = match (0..numbers.len()).find(is_refused) {
        None => numbers.contains(&DROPPED).then(|| {
            UInt32Array::from_iter_values(
                (0..).zip(&numbers).filter(|(_, number)| **number != DROPPED).map(|(row, _)| row),
            )
        }),
        Some(row) => {
            let id = shown(&rows.columns[0], row)
                .map_or("null".to_owned(), |id| format!("{id}, which no {} has", input.noun));
            let problem = format!("the id is {id}; mend the row, or set `dangling: drop` for this table in graph.yaml");
            return Err(CompileError::data(rows.places.at(row), problem));
        }
    };
    Ok((numbers, columns::convert(input, &rows, kept.as_ref()), rows.places))
}

/// For a table with no ids. Returns each node's row, unless that is its number.
fn check_rows_match<'a>(input: &Input, nodes: &JoinedTo<'a>) -> Result<Option<&'a [u32]>, CompileError> {
    let (table, count, noun) = (&input.table, nodes.count, input.noun);
    let refuse = |problem: String| Err(CompileError::data(table.first_file(), problem));
    let Some((own, order)) = nodes.own else {
        return refuse(format!(
            "it has no `id`, and the {noun}s have no table whose rows it could follow; in graph.yaml, set `id` or \
             `id_from_row` for it"
        ));
    };
    if table.row_count != count as u64 {
        return refuse(format!(
            "it has no `id` and {} rows, but {} has {count}; in graph.yaml, set `id` for it; or check `header`, and that no null is a blank line",
            table.row_count,
            own.table.first_file()
        ));
    }
    [table, &own.table].into_iter().try_for_each(check_part_order)?;
    for field in input.roles.possible_ids.iter().copied() {
        if has_ids_in_other_order(input, field, nodes, order)? {
            return refuse(format!(
                "it has no `id`, so its rows would follow the {noun}s' own, but its column {} holds ids of {noun}s in another \
                 order. In graph.yaml, set `id` for it, or `id_from_row` if its rows do follow the ids",
                quoted(&table.fields[field].name)
            ));
        }
    }
    Ok(order)
}

/// Judges by the first rows.
fn has_ids_in_other_order(
    input: &Input,
    field: usize,
    nodes: &JoinedTo,
    order: Option<&[u32]>,
) -> Result<bool, CompileError> {
    let column = &input.table.fields[field];
    if column.kind == Kind::Scalar(Dtype::Float64) && column.id_kind == IdKind::Text {
        return Ok(false);
    }
    let mut numbers =
        input.table.search(field, |rows| Some(nodes.numbering.numbers(&rows.columns[0])))?.unwrap_or_default();
    let row_of = |number: u32| order.map_or(number, |order| order[number as usize]);
    let is_moved = (0..).zip(&numbers).any(|(row, &number)| number != DROPPED && row_of(number) != row);
    let len = numbers.len();
    numbers.retain(|&number| number != DROPPED);
    let known_count = numbers.len();
    numbers.sort_unstable();
    numbers.dedup();
    Ok(is_moved && numbers.len() == known_count && 10 * known_count >= 9 * len)
}
