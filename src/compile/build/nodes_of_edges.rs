//! Numbers the nodes of a type that has no table, which are the ids in its edges.

use super::context::CompileContext;
use super::edge_tables::EdgeTable;
use super::id_list::IdList;
use super::input::Input;
use super::nodes::{Numbered, check_id_kind};
use super::numbering::DistinctIds;
use crate::compile::CompileError;
use crate::compile::catalog::ColumnsCatalog;
use crate::config::EdgeConfig;
use crate::tables::{IdKind, Rows, TableField};
use crate::text::quoted;
use crate::work::Emit;

/// The ids at its end of every edge, in order.
pub fn from_edges<'a>(
    context: &'a CompileContext<'a>,
    node_type: usize,
    configs: &[EdgeConfig],
    tables: &[EdgeTable],
) -> Result<Numbered<'a>, CompileError> {
    let tables: Vec<_> =
        configs.iter().zip(tables).map(|(config, edges)| (&edges.input, own_ends(config, node_type))).collect();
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
        input.table.scan(format!("finding the nodes of {}", input.title), &fields, convert, |new| {
            distinct.add(new, |_| Ok(()))
        })?;
        for declared in ends.iter().flat_map(|&end| input.table.declared_ids(end)) {
            distinct.add(distinct.find_new(&declared?), |_| Ok(()))?;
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

/// For new parts of the one edge table that names it.
pub fn from_edges_by_part<'a>(
    context: &'a CompileContext<'a>,
    node_type: usize,
    config: &EdgeConfig,
    input: &Input,
    earlier: Option<&IdList>,
) -> Result<Numbered<'a>, CompileError> {
    let ends = own_ends(config, node_type);
    let kind = ends.iter().map(|&end| input.id_kind(end)).max().unwrap_or(IdKind::Signed);
    check_id_kind(input, kind, earlier)?;
    check_one_spelling(input, &ends, kind)?;
    let distinct = DistinctIds::new(context, kind)?;
    earlier.into_iter().try_for_each(|ids| distinct.add_list(ids))?;

    let (mut ids, mut part_ends, mut last_file) = (IdList::new(context, kind)?, Vec::new(), None);
    let fields: Vec<_> = ends.iter().map(|&end| input.roles.keys[end]).collect();
    let convert = |rows: Rows<'_>, emit: Emit<_>| {
        let file = rows.places.file.clone();
        rows.columns.iter().try_for_each(|column| Ok(emit((file.clone(), distinct.find_new(column)))?))
    };
    input.table.scan(format!("finding the nodes of {}", input.title), &fields, convert, |(file, new)| {
        if last_file.replace(file.clone()).is_some_and(|last| last != file) {
            part_ends.push(ids.len());
        }
        distinct.add(new, |id| ids.push(id))
    })?;
    part_ends.push(ids.len());
    context.progress.begin("numbering the nodes", 0);
    let (ids, _) = ids.by_part(&ids.sorted()?.1, &part_ends)?;
    Ok(Numbered { ids, rows: None, columns: ColumnsCatalog::default() })
}

/// Which of `src` and `dst` are of this type.
fn own_ends(config: &EdgeConfig, node_type: usize) -> Vec<usize> {
    (0..2).filter(|&end| [config.from, config.to][end] == node_type).collect()
}
