//! Numbers the nodes of a type's table, and writes their columns in that order.

use super::columns::{self, ColumnWriters};
use super::context::CompileContext;
use super::id_batch::{IdBatch, shown};
use super::id_list::IdList;
use super::id_set::IdSet;
use super::input::Input;
use super::local_ids;
use super::spill::SpillVec;
use crate::compile::CompileError;
use crate::compile::catalog::{ColumnsCatalog, FileNames};
use crate::graph::DROPPED;
use crate::tables::{IdKind, Rows};
use crate::work::{Emit, ITEM_BYTES};

pub struct Numbered<'a> {
    /// In order.
    pub ids: IdList<'a>,
    /// Each node's row in its table, unless that is its number.
    pub rows: Option<SpillVec<'a, u32>>,
    pub columns: ColumnsCatalog,
}

/// Writes the columns.
pub fn from_table<'a>(
    context: &'a CompileContext<'a>,
    input: &Input,
    names: &FileNames,
    is_numbered: bool,
) -> Result<Numbered<'a>, CompileError> {
    read_table(context, input, names, is_numbered, &[], None)
}

/// For ids that are local to each graph. What it returns as ids are each node's [`local_ids::key`].
pub fn from_table_by_graph<'a>(
    context: &'a CompileContext<'a>,
    input: &Input,
    names: &FileNames,
    graph_by_row: &[u32],
) -> Result<Numbered<'a>, CompileError> {
    read_table(context, input, names, false, &[], Some(graph_by_row))
}

/// For new parts, whose nodes come after the `earlier` ones.
pub fn from_table_by_part<'a>(
    context: &'a CompileContext<'a>,
    input: &Input,
    names: &FileNames,
    earlier: Option<&IdList>,
) -> Result<Numbered<'a>, CompileError> {
    check_id_kind(input, input.id_kind(0), earlier)?;
    let part_ends = input.table.part_ends();
    let numbered = read_table(context, input, names, false, &part_ends, None)?;
    if let Some(earlier) = earlier {
        let mut added = IdSet::new(IdList::new(context, earlier.kind)?)?;
        (0..numbered.ids.len()).try_for_each(|number| added.insert(numbered.ids.get(number)).map(drop))?;
        for start in (0..earlier.len()).step_by(ITEM_BYTES) {
            let numbers = added.find_all(ITEM_BYTES.min(earlier.len() - start), |at| Some(earlier.get(start + at)));
            let Some(number) = numbers.into_iter().find(|&number| number != DROPPED) else { continue };
            let (place, id) =
                locate(input, numbered.rows.as_ref().map_or(number, |rows| rows[number as usize]) as usize)?;
            let problem =
                format!("the id {id} is a duplicate of one in an earlier part; give each {} one row", input.noun);
            return Err(CompileError::data(place, problem));
        }
    }
    Ok(numbered)
}

pub fn check_id_kind(input: &Input, kind: IdKind, earlier: Option<&IdList>) -> Result<(), CompileError> {
    let Some(old) = earlier.map(|ids| ids.kind).filter(|old| *old != kind) else { return Ok(()) };
    let problem = format!(
        "it would turn the ids from {} into {}, but with `append` their type never changes; write it again",
        old.name(),
        kind.name()
    );
    Err(CompileError::data(input.table.first_file(), problem))
}

/// With `part_ends`, the nodes of each part come together.
fn read_table<'a>(
    context: &'a CompileContext<'a>,
    input: &Input,
    names: &FileNames,
    is_numbered: bool,
    part_ends: &[usize],
    graph_by_row: Option<&[u32]>,
) -> Result<Numbered<'a>, CompileError> {
    let Input { table, roles, title, noun, .. } = input;
    let kind = if graph_by_row.is_some() { IdKind::Unsigned } else { input.id_kind(0) };
    let mut ids = IdList::new(context, kind)?;
    if is_numbered {
        ids.keep_off_heap();
    }
    let mut is_ascending = true;
    let mut writers = ColumnWriters::new(context, roles, names)?;

    let convert = |rows: Rows<'_>, emit: Emit<_>| {
        rows.slices(roles.rows_per_item()).try_for_each(|rows| {
            let batch = match graph_by_row {
                Some(graph_by_row) => local_ids::keys(&rows, graph_by_row)?,
                None => IdBatch::new(&rows.columns[0], kind),
            };
            if let Some(row) = (0..rows.places.len).find(|&row| batch.get(row).is_none()) {
                let value = shown(&rows.columns[0], row).unwrap_or("null".to_owned());
                let problem = format!("the id is {value}, but every {noun} needs a 64-bit integer or a string");
                return Err(CompileError::data(rows.places.at(row), problem));
            }
            Ok(emit((batch, columns::convert(input, &rows, None)))?)
        })
    };
    table.scan(input.reading(), &roles.fields(), convert, |(batch, converted)| {
        for id in (0..batch.len()).filter_map(|row| batch.get(row)) {
            is_ascending = is_ascending && ids.len().checked_sub(1).is_none_or(|last| ids.get(last) < id);
            if is_numbered && !is_ascending {
                let (place, value) = locate(input, ids.len())?;
                let problem = format!("the id {value} is not above the one before it, as `numbered: true` promises");
                return Err(CompileError::data(place, problem));
            }
            ids.push(id)?;
        }
        writers.append(converted)
    })?;
    if is_ascending {
        return Ok(Numbered { ids, rows: None, columns: writers.finish(None)? });
    }

    context.progress.begin(format!("numbering {title}"), 0);
    let (sorted, order) = ids.sorted()?;
    let repeats = (1..sorted.len()).filter(|&number| sorted.get(number - 1) == sorted.get(number));
    if let Some(number) = repeats.min_by_key(|&number| order[number]) {
        let (first_place, value) = locate(input, order[number - 1] as usize)?;
        let mut problem = format!("the id {value} is a duplicate of that in {first_place}; give each {noun} one row");
        if table.config.is_headerless() {
            problem += &format!(", or if a {noun}'s id is its row, set `id_from_row` in graph.yaml to 0 or 1");
        }
        if input.has_graph_column() && graph_by_row.is_none() && *noun == "node" {
            problem += ", or if ids start anew in each graph, set `local_ids: true` in graph.yaml";
        }
        return Err(CompileError::data(locate(input, order[number] as usize)?.0, problem));
    }
    let (sorted, order) = if part_ends.len() > 1 { ids.by_part(&order, part_ends)? } else { (sorted, order) };
    drop(ids);
    Ok(Numbered { ids: sorted, columns: writers.finish(Some(&order))?, rows: Some(order) })
}

/// Reads up to a row of the whole table again, for its place and its id.
pub fn locate(input: &Input, mut row: usize) -> Result<(String, String), CompileError> {
    let found = input.table.search(input.roles.keys[0], |rows| {
        let found =
            (row < rows.places.len).then(|| (rows.places.at(row), shown(&rows.columns[0], row).unwrap_or_default()));
        row = row.saturating_sub(rows.places.len);
        found
    })?;
    found.ok_or_else(|| CompileError::Changed(input.table.first_file().clone()))
}
