//! Reads a `graph_sizes`: how many rows of a type each graph has.

use super::finder::ColumnFinder;
use super::id_batch::shown;
use super::input::{check_part_order, open_table};
use super::numbering::Numbering;
use crate::compile::CompileError;
use crate::config::TableConfig;
use crate::graph::DROPPED;
use crate::tables::{Listing, Part, Reading, Rows, Table};
use crate::work::Emit;

pub struct GraphSizes<'a> {
    pub table: Table<'a>,
    field: usize,
}

impl<'a> GraphSizes<'a> {
    pub fn open(reading: Reading<'a>, parts: &'a [Part], config: &'a TableConfig) -> Result<Self, CompileError> {
        let table = open_table(reading, parts, config, "the graphs' sizes")?;
        check_part_order(&table)?;
        let field = match ColumnFinder::new(&table, &config.roles).role("size", &[])?[..] {
            [field] => field,
            _ if table.fields.len() == 1 || table.row_count == 0 => 0,
            _ => {
                let problem = format!(
                    "it has {} columns; in graph.yaml, make `graph_sizes` a map of `files` and `size`, the column to read",
                    table.fields.len()
                );
                return Err(CompileError::data(table.first_file(), problem));
            }
        };
        Ok(Self { table, field })
    }

    /// Visits each row's place and size, in order.
    pub fn for_each(&self, mut visit: impl FnMut(usize, u32) -> Result<(), CompileError>) -> Result<(), CompileError> {
        let convert = |rows: Rows<'_>, emit: Emit<_>| {
            let sizes = Numbering::whole_numbers(&rows.columns[0]);
            if let Some(row) = sizes.iter().position(|&size| size == DROPPED) {
                let problem = format!(
                    "the size is {}, but must be a whole number from 0; if that is a header, make `graph_sizes` in \
                     graph.yaml a map of `files` and `header: true`",
                    shown(&rows.columns[0], row).unwrap_or("null".to_owned())
                );
                return Err(CompileError::data(rows.places.at(row), problem));
            }
            Ok(emit((rows.places.table_row, sizes))?)
        };
        self.table.scan("reading the graphs' sizes".to_owned(), &[self.field], convert, |(first_row, sizes)| {
            (first_row..).zip(sizes).try_for_each(|(row, size)| visit(row, size))
        })
    }
}

/// Read as one graph, OGB's edges of many would all join the nodes of the first.
pub fn refuse_unnamed(reading: Reading, listing: &Listing) -> Result<(), CompileError> {
    let mut config = TableConfig::default();
    config.text.header = Some(false);
    for part in &listing.graphs.unnamed_sizes {
        let count = open_table(reading, std::slice::from_ref(part), &config, "the graphs' sizes")?.row_count;
        if count > 1 {
            let problem = format!(
                "it says that the edges beside it are those of {count} graphs, each of which counts its nodes from 0; in \
                 graph.yaml, write `local_ids: true`, and give the nodes and the edges their `graph_sizes`. If the edges \
                 do count the nodes of all graphs, write `local_ids: false`"
            );
            return Err(CompileError::data(&part.location, problem));
        }
    }
    Ok(())
}
