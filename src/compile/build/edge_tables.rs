//! Opens the table of one edge type, and holds it to what its files say of themselves.

use super::input::{Input, open_table};
use super::keys::IdColumn;
use crate::compile::CompileError;
use crate::compile::catalog::title;
use crate::config::{ColumnRef, EdgeConfig};
use crate::tables::{Listing, Reading, Table};

pub struct EdgeTable<'a> {
    pub input: Input<'a>,
    pub is_undirected: bool,
    /// Whether the nodes at `src`, and those at `dst`, have a table.
    pub has_node_tables: [bool; 2],
}

impl<'a> EdgeTable<'a> {
    pub fn open(reading: Reading<'a>, listing: &'a Listing, index: usize) -> Result<Self, CompileError> {
        let (config, parts) = (&listing.config.edges[index], &listing.edges[index]);
        let title = title("edges", &config.name, listing.edges.len());
        Self::of(open_table(reading, parts, &config.table, &title)?, listing, index)
    }

    pub fn of(table: Table<'a>, listing: &Listing, index: usize) -> Result<Self, CompileError> {
        let (config, parts) = (&listing.config.edges[index], &listing.edges[index]);
        let title = title("edges", &config.name, listing.edges.len());

        // In a node table with a foreign key, one end is the row's own node.
        let own_id = |node_type: usize| {
            let written = listing.config.nodes[node_type].table.columns_of("id").map(|columns| columns[0].clone());
            (listing.nodes[node_type] == *parts).then(|| written.unwrap_or(ColumnRef::Name("id".to_owned())))
        };
        let key = |role, other, position, node_type| {
            let fallback = own_id(node_type).filter(|_| config.table.columns_of(other).is_some());
            let is_by_position = config.table.is_headerless() && config.table.columns_of(role).is_none();
            match fallback.as_ref().and_then(ColumnRef::position).filter(|own| is_by_position && *own != position) {
                Some(own) => Err(CompileError::data(
                    table.first_file(),
                    format!(
                        "`{role}` may be its column {position}, or the row's own id in column {own}; set it in graph.yaml"
                    ),
                )),
                // With no header, no column is called `id` unless the rows are counted.
                None if is_by_position && config.table.id_from_row.is_none() => {
                    Ok(IdColumn { role, position, fallback: None })
                }
                None => Ok(IdColumn { role, position, fallback }),
            }
        };
        let keys = [key("src", "dst", 0, config.from)?, key("dst", "src", 1, config.to)?];
        let mut input = Input::new(table, &config.table.roles, &keys, title)?;
        let is_node_table = [config.from, config.to].into_iter().any(|node_type| own_id(node_type).is_some());
        if is_node_table && config.table.columns_of("split").is_none() && input.roles.split.take().is_some() {
            let problem = "it is a table of nodes too, so its split may be theirs alone; in graph.yaml, give the edges \
                           `split: false`, or `split: split` to hold out each node's edge with it";
            input.roles.unfit.push(("split".to_owned(), format!("{}: {problem}", input.table.first_file())));
        }
        let has_node_tables = [config.from, config.to].map(|node_type| !listing.nodes[node_type].is_empty());
        Ok(Self { is_undirected: is_undirected(&input, config)?, has_node_tables, input })
    }
}

fn is_undirected(input: &Input, config: &EdgeConfig) -> Result<bool, CompileError> {
    let mut is_undirected = config.undirected;
    for (file, banner) in input.table.banners() {
        let (has_one_type, is_matrix) = (config.from == config.to, banner.size.is_some());
        let problem = match () {
            () if banner.is_bipartite && has_one_type && !config.directed => {
                "its first lines say that `src` and `dst` count different things; give the edges two node types, as \
                 `from` and `to` in graph.yaml"
            }
            () if !banner.is_symmetric || config.undirected || has_one_type && config.reverse.is_some() => continue,
            () if is_matrix && has_one_type && !config.directed => {
                is_undirected = true;
                continue;
            }
            () if is_matrix => {
                "it holds half of a `symmetric` matrix, which is whole only as `undirected` edges of one node type; save \
                 it as `general`, as scipy does with `symmetry=\"general\"`"
            }
            () if config.directed => continue,
            () => {
                "its first line says that each row is a link both ways; in graph.yaml, give the edges one node type and \
                 `undirected: true`, or `directed: true` to take the rows as they stand"
            }
        };
        return Err(CompileError::data(file, problem));
    }
    Ok(is_undirected)
}
