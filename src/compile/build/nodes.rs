//! Numbers a type's nodes, and writes their ids and columns in that order.

use std::io;

use arrow_array::RecordBatch;
use arrow_ipc::writer::StreamWriter;
use xxhash_rust::xxh3::Xxh3;

use super::columns::{self, ColumnWriters};
use super::context::CompileContext;
use super::ids::{Id, IdBatch, IdList, IdSet, shown};
use super::input::Input;
use crate::compile::CompileError;
use crate::compile::catalog::{ColumnsCatalog, FileNames, NodeCatalog};
use crate::config::EdgeConfig;
use crate::tables::{IdKind, Rows};
use crate::work::Emit;

/// Writes the columns, and returns the ids in order.
pub fn from_table<'a>(
    context: &'a CompileContext<'a>,
    input: &Input,
    names: &FileNames,
    is_numbered: bool,
) -> Result<(IdList<'a>, ColumnsCatalog), CompileError> {
    let Input { table, roles, title } = input;
    let kind = table.fields[roles.keys[0]].id_kind;
    let mut ids = IdList::new(context, kind)?;
    if is_numbered {
        ids.keep_off_heap();
    }
    let mut is_ascending = true;
    let mut writers = ColumnWriters::new(context, roles, names)?;

    input.begin_reading(context);
    let convert = |rows: Rows<'_>, emit: Emit<_>| {
        rows.slices(roles.rows_per_item()).try_for_each(|rows| {
            let batch = IdBatch::new(&rows.columns[0], kind);
            if let Some(row) = (0..rows.places.len).find(|&row| batch.get(row).is_none()) {
                let value = shown(&rows.columns[0], row).unwrap_or("null".to_owned());
                let problem = format!("the id is {value}, but every node needs a 64-bit integer or a string");
                return Err(CompileError::data(rows.places.at(row), problem));
            }
            Ok(emit((batch, columns::convert(input, &rows, None)))?)
        })
    };
    table.scan(&roles.fields(), convert, |(batch, converted)| {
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
        return Ok((ids, writers.finish(None)?));
    }

    context.progress.begin(format!("numbering {title}"), 0);
    let (sorted, order) = ids.sorted()?;
    drop(ids);
    let repeats = (1..sorted.len()).filter(|&number| sorted.get(number - 1) == sorted.get(number));
    if let Some(number) = repeats.min_by_key(|&number| order[number]) {
        let (first_place, value) = locate(input, order[number - 1] as usize)?;
        let problem = format!("the id {value} is a duplicate of that in {first_place}; give each node one row");
        return Err(CompileError::data(locate(input, order[number] as usize)?.0, problem));
    }
    Ok((sorted, writers.finish(Some(&order))?))
}

/// Reads up to a row of the whole table again, for its place and its id.
fn locate(input: &Input, mut row: usize) -> Result<(String, String), CompileError> {
    let found = input.table.search(input.roles.keys[0], |rows| {
        let found =
            (row < rows.places.len).then(|| (rows.places.at(row), shown(&rows.columns[0], row).unwrap_or_default()));
        row = row.saturating_sub(rows.places.len);
        found
    })?;
    found.ok_or_else(|| CompileError::Changed(input.table.first_file().clone()))
}

/// For a type with no table: the ids at its end of every edge, in order.
pub fn from_edges<'a>(
    context: &'a CompileContext<'a>,
    node_type: usize,
    configs: &[EdgeConfig],
    inputs: &[Input],
) -> Result<IdList<'a>, CompileError> {
    let own_ends = |config: &EdgeConfig, input: &Input| -> Vec<usize> {
        let ends = [config.from, config.to].into_iter().zip(&input.roles.keys);
        ends.filter(|(end_type, _)| *end_type == node_type).map(|(_, field)| *field).collect()
    };
    let tables: Vec<_> = configs.iter().zip(inputs).map(|(config, input)| (input, own_ends(config, input))).collect();
    let kinds = tables.iter().flat_map(|(input, fields)| fields.iter().map(|&field| input.table.fields[field].id_kind));
    let kind = kinds.max().unwrap_or(IdKind::Signed);

    let mut distinct = IdSet::new(IdList::new(context, kind)?)?;
    for (input, fields) in tables.iter().filter(|(_, fields)| !fields.is_empty()) {
        context.progress.begin(format!("finding the nodes of {}", input.title), input.table.size_bytes());
        let convert = |rows: Rows<'_>, emit: Emit<_>| {
            rows.columns.iter().try_for_each(|column| Ok(emit(IdBatch::new(column, kind))?))
        };
        // What is not an id is reported, or dropped, when the edges are read.
        input.table.scan(fields, convert, |batch| distinct.insert_all(&batch))?;
    }
    context.progress.begin("numbering the nodes", 0);
    Ok(distinct.ids.sorted()?.0)
}

pub fn write_ids(
    context: &CompileContext,
    names: &FileNames,
    type_name: &str,
    ids: &IdList,
    columns: ColumnsCatalog,
) -> Result<NodeCatalog, CompileError> {
    const BATCH_ROWS: usize = 1 << 18;
    let batch =
        |start: usize| RecordBatch::try_from_iter([("id", ids.to_arrow(start..ids.len().min(start + BATCH_ROWS)))]);
    let mut file = context.staging.create(&names.ids())?;
    let written = batch(ids.len()).and_then(|empty| {
        let mut stream = StreamWriter::try_new(&mut file, &empty.schema())?;
        (0..ids.len().max(1)).step_by(BATCH_ROWS).try_for_each(|start| stream.write(&batch(start)?))?;
        stream.finish()
    });
    written.map_err(|error| context.staging.error(io::Error::other(error)))?;
    file.finish()?;

    // Checkpoints hold this, so it must not depend on how Arrow lays the file out.
    let mut hasher = Xxh3::new();
    for index in 0..ids.len() {
        match ids.get(index) {
            Id::Integer(word) => hasher.update(&word.to_le_bytes()),
            Id::Text(text) => [text, &[0xff]].into_iter().for_each(|bytes| hasher.update(bytes)),
        }
    }
    let id_type = match ids.kind {
        IdKind::Signed => "int64",
        IdKind::Unsigned => "uint64",
        IdKind::Text => "string",
    };
    let (name, id_type) = (type_name.to_owned(), id_type.to_owned());
    Ok(NodeCatalog { name, count: ids.len() as u32, id_type, ids_hash: hasher.digest(), columns })
}
