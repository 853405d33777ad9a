//! Puts the nodes of new parts after those that a type had.

use super::appended_columns::{ColumnsSoFar, merge_columns};
use super::context::CompileContext;
use super::id_file::{read_ids, write_ids};
use super::id_list::IdList;
use super::input::Input;
use super::nodes::{self, Numbered};
use super::nodes_of_edges::from_edges_by_part;
use super::spill::SpillVec;
use crate::compile::CompileError;
use crate::compile::cache::CacheEntry;
use crate::compile::catalog::{Catalog, FileNames, NodeCatalog};
use crate::config::EdgeConfig;
use crate::tables::IdKind;

/// The graph as it was before the new parts.
#[derive(Clone, Copy)]
pub struct Earlier<'a> {
    pub entry: &'a CacheEntry,
    pub catalog: &'a Catalog,
}

/// The new parts that name a type's nodes.
#[derive(Clone, Copy)]
pub enum NewRows<'a> {
    Own(&'a Input<'a>),
    /// For a type with no table, whose index comes first.
    OfEdges(usize, &'a EdgeConfig, &'a Input<'a>),
}

pub struct AppendedNodes<'a> {
    pub catalog: NodeCatalog,
    /// Old and new.
    pub ids: IdList<'a>,
    /// Each new node's row in the new parts, unless they are in order.
    pub new_rows: Option<SpillVec<'a, u32>>,
}

pub fn append_nodes<'a>(
    context: &'a CompileContext<'a>,
    names: &FileNames,
    type_name: &str,
    new: Option<NewRows>,
    old: Option<(&CacheEntry, &NodeCatalog)>,
) -> Result<AppendedNodes<'a>, CompileError> {
    let old_ids = old.map(|(entry, nodes)| {
        let stored = entry.stored(&names.ids()).map_err(|error| context.staging.error(error))?;
        read_ids(context, &stored.map, &nodes.id_type)
    });
    let (mut ids, mut columns, mut new_rows) = (old_ids.transpose()?, None, None);
    let new_names = if old.is_some() { names.added() } else { names.clone() };

    if let Some(new) = new {
        let (Numbered { ids: new_ids, rows, columns: new_columns }, input) = match new {
            NewRows::Own(input) => (nodes::from_table_by_part(context, input, &new_names, ids.as_ref())?, input),
            NewRows::OfEdges(index, edges, input) => {
                (from_edges_by_part(context, index, edges, input, ids.as_ref())?, input)
            }
        };
        (columns, new_rows) = (Some((new_columns, input.table.first_file())), rows);
        match &mut ids {
            Some(ids) => (0..new_ids.len()).try_for_each(|row| ids.push(new_ids.get(row)))?,
            None => ids = Some(new_ids),
        }
    }
    let ids = ids.map_or_else(|| IdList::new(context, IdKind::Signed), Ok)?;

    let mut catalog = write_ids(context, names, type_name, &ids)?;
    catalog.columns = match old {
        Some((entry, nodes)) => {
            merge_columns(context, names, ColumnsSoFar { entry, catalog: &nodes.columns }, columns)?
        }
        None => columns.map(|(columns, _)| columns).unwrap_or_default(),
    };
    Ok(AppendedNodes { catalog, ids, new_rows })
}
