//! Finds the columns that hold ids, and refuses those that could be misread.

use super::finder::ColumnFinder;
use crate::compile::CompileError;
use crate::config::ColumnRef;
use crate::frame::Dtype;
use crate::tables::{IdKind, Kind, Table, TableField, is_text_only};
use crate::text::{plain_name, quoted};

/// The names that make a first line a header even where no key is found by its name.
const KNOWN_NAMES: [&str; 7] = ["id", "src", "dst", "feat", "label", "split", "time"];

/// A column of ids that a table needs.
pub struct IdColumn {
    pub role: &'static str,
    /// Where it stands if the table has no header.
    pub position: usize,
    /// The column to take if the table has none of the role's name.
    pub fallback: Option<ColumnRef>,
}

pub fn find(finder: &ColumnFinder, keys: &[IdColumn]) -> Result<Vec<usize>, CompileError> {
    let fields = keys.iter().map(|key| find_one(finder, key)).collect::<Result<Vec<_>, _>>()?;
    check_header(finder, keys.first().map(|key| key.role).zip(fields.first().copied()))?;
    for (key, &field) in keys.iter().zip(&fields) {
        check_ids(finder, key.role, field)?;
    }
    let table = finder.table;
    let is_all_integers = || table.fields.iter().all(|field| field.kind == Kind::Scalar(Dtype::Int64));
    let is_two_long_rows = table.row_count == 2 && table.fields.len() > 4 && is_all_integers();
    match fields[..] {
        [_, _] if is_two_long_rows && table.config.is_headerless() && finder.written.is_empty() => {
            let problem = "its two rows look like an `edge_index`, but each row is one edge; save it transposed, or if \
                           they are two edges, set `src` and `dst` in graph.yaml";
            Err(CompileError::data(table.first_file(), problem))
        }
        [src, dst] if src == dst => {
            Err(CompileError::data(finder.table.first_file(), "`src` and `dst` are the same column; check graph.yaml"))
        }
        _ => Ok(fields),
    }
}

/// How the field is read as ids.
pub fn id_kind(table: &Table, field: usize) -> IdKind {
    if table.config.text.has_string_ids { IdKind::Text } else { table.fields[field].id_kind }
}

fn find_one(finder: &ColumnFinder, key: &IdColumn) -> Result<usize, CompileError> {
    let means_own_id = finder.written(key.role).is_none_or(|columns| columns == [ColumnRef::Name("id".to_owned())]);
    let column = match (finder.role(key.role, &[]), &key.fallback) {
        (Ok(fields), _) if !fields.is_empty() => return Ok(fields[0]),
        (_, Some(fallback)) if means_own_id => fallback.clone(),
        (Err(error), _) => return Err(error),
        _ if finder.table.config.is_headerless() => ColumnRef::Position(key.position),
        _ => return Err(finder.missing(key.role, &quoted(key.role))),
    };
    Ok(finder.resolve(key.role, &column, &[])?[0])
}

/// A first line that is taken for a header must show that it is no row, or a row would be lost.
fn check_header(finder: &ColumnFinder, key: Option<(&str, usize)>) -> Result<(), CompileError> {
    let table = finder.table;
    if !table.has_assumed_header() {
        return Ok(());
    }
    let is_written = |name: &str| {
        let is_it = |column: &ColumnRef| matches!(column, ColumnRef::Name(written) if plain_name(written) == name);
        finder.written.iter().flat_map(|(_, columns)| columns).any(is_it)
    };
    let is_null = |name: &str| table.config.text.null_values.iter().any(|null| plain_name(null) == name);
    let is_a_name = |TableField { name, kind, .. }: &TableField| {
        let heads_numbers = matches!(kind, Kind::Scalar(_) | Kind::List(..)) && is_text_only(name) && !is_null(name);
        heads_numbers || is_written(name) || KNOWN_NAMES.contains(&name.as_str())
    };
    let stored = || (0..table.fields.len()).filter(|&field| table.is_in_first_part(field) && !table.is_implied(field));
    let (role, field) = key.filter(|(_, field)| !table.is_implied(*field)).unwrap_or(("its first column", 0));
    let name = &table.fields[field].name;
    if name.parse::<i128>().is_err() && stored().any(|field| is_a_name(&table.fields[field])) {
        return Ok(());
    }
    let role = if role.contains(' ') { role.to_owned() } else { quoted(role) };
    let problem = format!(
        "the first line has {} for {role}, and may be a row or a header; set `header` in graph.yaml to false or true",
        quoted(name)
    );
    Err(CompileError::data(table.first_file(), problem))
}

pub fn check_ids(finder: &ColumnFinder, role: &str, index: usize) -> Result<(), CompileError> {
    let (table, field) = (finder.table, &finder.table.fields[index]);
    let text = &table.config.text;
    if let Some(part) = table.part_without(index) {
        return Err(CompileError::data(
            part,
            format!("it has no column {}, though other parts do", quoted(&field.name)),
        ));
    }
    if let Some(fault) = &field.fault {
        return Err(CompileError::message(fault.clone()));
    }
    if matches!(field.kind, Kind::List(..) | Kind::Other(_)) && !field.has_text_lists() {
        let problem = format!("`{role}` holds {}, but ids are integers or strings", field.kind.describe());
        return Err(CompileError::data(table.first_file(), problem));
    }
    if let Some((place, _)) = field.survey.doubtful_backslashes() {
        let problem = format!(
            "`{role}` has two backslashes in quotes; set `quotes` in graph.yaml to `backslash` if Spark wrote the file \
             and they are one, else to `doubled`"
        );
        return Err(CompileError::data(place, problem));
    }
    if text.has_string_ids {
        return Ok(());
    }

    let is_by_default = table.config.is_headerless() && finder.written(role).is_none() && !table.is_implied(index);
    if role == "id" && is_by_default && field.kind == Kind::Scalar(Dtype::Float64) && field.id_kind == IdKind::Text {
        let problem = "its first column holds fractions, and not ids; if a node's id is its row, set `id_from_row` in \
                       graph.yaml to 0 or 1, and otherwise set `id`, be it to 0";
        return Err(CompileError::data(table.first_file(), problem));
    }
    let is_delimiter_unchecked = text.delimiter.is_none() && (table.config.is_headerless() || text.is_adjacency);
    let several_numbers = field.survey.bare_list().filter(|_| is_delimiter_unchecked);
    let several_numbers =
        several_numbers.map(|cell| (cell, "which is several numbers; set `delimiter` in graph.yaml".to_owned()));
    match several_numbers.or_else(|| field.survey.false_id(matches!(field.kind, Kind::Scalar(_)))) {
        Some(((place, cell), doubt)) => Err(CompileError::data(place, format!("`{role}` is {cell}, {doubt}"))),
        None => Ok(()),
    }
}
