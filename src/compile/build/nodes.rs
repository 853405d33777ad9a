//! Numbers a type's nodes, and writes their ids and columns in that order.

use std::io;
use std::iter::successors;

use arrow_array::RecordBatch;
use arrow_ipc::writer::StreamWriter;
use xxhash_rust::xxh3::Xxh3;

use super::columns::{self, ColumnWriters};
use super::context::CompileContext;
use super::edge_tables::EdgeTable;
use super::id_batch::{Id, IdBatch, shown};
use super::id_list::IdList;
use super::input::Input;
use super::numbering::DistinctIds;
use super::spill::SpillVec;
use crate::compile::CompileError;
use crate::compile::catalog::{ColumnsCatalog, FileNames, NodeCatalog};
use crate::config::EdgeConfig;
use crate::tables::{IdKind, Rows, TableField};
use crate::text::quoted;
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
    let Input { table, roles, title } = input;
    let kind = input.id_kind(0);
    let mut ids = IdList::new(context, kind)?;
    if is_numbered {
        ids.keep_off_heap();
    }
    let mut is_ascending = true;
    let mut writers = ColumnWriters::new(context, roles, names)?;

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
    drop(ids);
    let repeats = (1..sorted.len()).filter(|&number| sorted.get(number - 1) == sorted.get(number));
    if let Some(number) = repeats.min_by_key(|&number| order[number]) {
        let (first_place, value) = locate(input, order[number - 1] as usize)?;
        let mut problem = format!("the id {value} is a duplicate of that in {first_place}; give each node one row");
        if table.config.is_headerless() {
            problem += ", or if a node's id is its row, set `id_from_row` in graph.yaml to 0 or 1";
        }
        return Err(CompileError::data(locate(input, order[number] as usize)?.0, problem));
    }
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

/// For a type with no table: the ids at its end of every edge, in order.
pub fn from_edges<'a>(
    context: &'a CompileContext<'a>,
    node_type: usize,
    configs: &[EdgeConfig],
    tables: &[EdgeTable],
) -> Result<Numbered<'a>, CompileError> {
    let own_ends =
        |config: &EdgeConfig| Vec::from_iter((0..2).filter(|&end| [config.from, config.to][end] == node_type));
    let tables: Vec<_> = configs.iter().zip(tables).map(|(config, edges)| (&edges.input, own_ends(config))).collect();
    let kinds = tables.iter().flat_map(|(input, ends)| ends.iter().map(|&end| input.id_kind(end)));

    let kind = kinds.max().unwrap_or(IdKind::Signed);
    tables.iter().try_for_each(|(input, ends)| check_one_spelling(input, ends, kind))?;

    let distinct = DistinctIds::new(context, kind)?;
    for (input, ends) in tables.iter().filter(|(_, ends)| !ends.is_empty()) {
        let fields: Vec<_> = ends.iter().map(|&end| input.roles.keys[end]).collect();
        let convert = |rows: Rows<'_>, emit: Emit<_>| {
            rows.columns.iter().try_for_each(|column| Ok(emit(distinct.find_new(column))?))
        };
        // What is not an id is reported, or dropped, when the edges are read.
        input.table.scan(format!("finding the nodes of {}", input.title), &fields, convert, |new| distinct.add(new))?;
        for declared in ends.iter().flat_map(|&end| input.table.declared_ids(end)) {
            distinct.add(distinct.find_new(&declared?))?;
        }
    }
    context.progress.begin("numbering the nodes", 0);
    Ok(Numbered { ids: distinct.sorted()?, rows: None, columns: ColumnsCatalog::default() })
}

/// As strings, `1.0` and `1` would be two nodes.
fn check_one_spelling(input: &Input, ends: &[usize], kind: IdKind) -> Result<(), CompileError> {
    let is_floats = |field: &&TableField| field.survey.has_whole_floats() && field.id_kind != IdKind::Text;
    let mut fields = ends.iter().map(|&end| &input.table.fields[input.roles.keys[end]]);
    let Some(field) =
        fields.find(is_floats).filter(|_| kind == IdKind::Text && !input.table.config.text.has_string_ids)
    else {
        return Ok(());
    };
    let problem = format!(
        "{} has ids such as `1.0`, but other ids of those nodes are strings, among which that is not `1`; write them \
         alike, or set `string_ids: true` in graph.yaml",
        quoted(&field.name)
    );
    Err(CompileError::data(input.table.first_file(), problem))
}

/// What it returns has no columns yet.
pub fn write_ids(
    context: &CompileContext,
    names: &FileNames,
    type_name: &str,
    ids: &IdList,
) -> Result<NodeCatalog, CompileError> {
    const BATCH_ROWS: usize = 1 << 18;
    let batch = |range| RecordBatch::try_from_iter([("id", ids.to_arrow(range))]);
    let stretch_from = |start: usize| start..ids.stretch_end(start, BATCH_ROWS, ITEM_BYTES as u64);
    let mut stretches =
        successors(Some(stretch_from(0)), |last| (last.end < ids.len()).then(|| stretch_from(last.end)));
    let mut file = context.staging.create(&names.ids())?;
    let written = batch(0..0).and_then(|empty| {
        let mut stream = StreamWriter::try_new(&mut file, &empty.schema())?;
        stretches.try_for_each(|range| stream.write(&batch(range)?))?;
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
    Ok(NodeCatalog {
        name,
        count: ids.len() as u32,
        id_type,
        ids_hash: hasher.digest(),
        columns: ColumnsCatalog::default(),
    })
}
