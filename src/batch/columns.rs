//! Finds the columns that a stream names.

use crate::config::PerType;
use crate::graph::{Column, Columns};

pub type Problem = Box<dyn std::error::Error>;

/// The columns gathered for each type. Each has the name that the stream gave it.
pub type Gathered = Vec<Vec<Column>>;

/// Finds a gathered column in any source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ColumnPath {
    Node { node_type: usize, index: usize },
    Edge { edge_type: usize, index: usize },
    Seed { index: usize },
    Label,
}

/// In words, what a batch has of it.
pub fn shape(column: &Column) -> String {
    let width = column.width.map_or(String::new(), |width| format!("[{width}]"));
    let unit = column.duration_unit.map_or(String::new(), |unit| format!(" of {unit}"));
    let scaled = if column.scales.is_some() { "scaled " } else { "" };
    if column.texts.is_some() { "text".to_owned() } else { format!("{scaled}{}{width}{unit}", column.dtype) }
}

pub fn find(key: &str, columns: &Columns, name: &str) -> Result<Column, Problem> {
    let mut column = columns.find(name).map_err(|error| format!("`{key}`: {error}"))?.clone();
    column.name = name.to_owned();
    Ok(column)
}

pub fn where_present(key: &str, names: &[impl AsRef<str>], types: &[(&String, &Columns)]) -> Result<Gathered, Problem> {
    let of_type = |&(_, columns): &(_, &Columns)| {
        names.iter().map(AsRef::as_ref).filter(|name| columns.has(name)).map(|name| find(key, columns, name)).collect()
    };
    types.iter().map(of_type).collect()
}

/// A list for all types needs each of its columns on some type; a type's own list needs them all on that type.
pub fn choose(key: &str, wanted: &PerType<Vec<String>>, types: &[(&String, &Columns)]) -> Result<Gathered, Problem> {
    if let (PerType::All(names), [_, _, ..]) = (wanted, types) {
        return match names.iter().find(|name| types.iter().all(|(_, columns)| !columns.has(name))) {
            Some(name) => Err(format!("`{key}`: no type of its graph has a column `{name}`").into()),
            None => where_present(key, names, types),
        };
    }
    let of_type = |&(type_name, columns): &(&String, _)| {
        wanted.get(type_name).into_iter().flatten().map(|name| find(key, columns, name)).collect()
    };
    types.iter().map(of_type).collect()
}
