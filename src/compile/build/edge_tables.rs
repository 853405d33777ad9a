//! Opens the tables of one edge type, and holds them to what their files say of themselves.

use super::input::{Input, check_part_order};
use super::keys::IdColumn;
use super::node_tables::{open_all, settle_roles, share_out};
use crate::compile::CompileError;
use crate::compile::catalog::title;
use crate::config::{ColumnRef, EdgeConfig, WrittenRoles};
use crate::tables::{Listing, Reading, Table};
use crate::text::quoted;

pub struct EdgeTable<'a> {
    pub input: Input<'a>,
    /// Their rows follow those of `input`.
    pub joined: Vec<Input<'a>>,
    pub is_undirected: bool,
    /// Whether the nodes at `src`, and those at `dst`, have a table or `graph_sizes`.
    pub has_node_tables: [bool; 2],
}

impl<'a> EdgeTable<'a> {
    pub fn open(reading: Reading<'a>, listing: &'a Listing, index: usize) -> Result<Self, CompileError> {
        let config = &listing.config.edges[index];
        let joins = config.joins.iter().zip(listing.edge_joins.get(&index).into_iter().flatten());
        let title = title("edges", &config.name, listing.edges.len());
        Self::of(open_all(reading, (&config.table, &listing.edges[index]), joins, &title)?, listing, index)
    }

    /// `tables` has the type's own first.
    pub fn of(mut tables: Vec<Table<'a>>, listing: &Listing, index: usize) -> Result<Self, CompileError> {
        let (config, parts) = (&listing.config.edges[index], &listing.edges[index]);
        let title = title("edges", &config.name, listing.edges.len());
        let roles = share_out(&config.table.roles, &tables)?;
        let table = tables.remove(0);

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
        let mut input = Input::new(table, &roles[0], &keys, title)?;
        input.noun = "edge";
        let is_node_table = [config.from, config.to].into_iter().any(|node_type| own_id(node_type).is_some());
        if is_node_table && config.table.columns_of("split").is_none() && input.roles.split.take().is_some() {
            let problem = "it is a table of nodes too, so its split may be theirs alone; in graph.yaml, give the edges \
                           `split: false`, or `split: split` to hold out each node's edge with it";
            input.roles.unfit.push(("split".to_owned(), format!("{}: {problem}", input.table.first_file())));
        }
        let joined = tables.into_iter().zip(&roles[1..]).map(|(table, written)| join(&input, table, written));
        let mut inputs = joined.collect::<Result<Vec<_>, _>>()?;
        inputs.insert(0, input);
        settle_roles(&mut inputs, &roles, &["label", "split", "time", "weight"])?;
        let input = inputs.remove(0);

        let has_table = |node_type: usize| {
            !listing.nodes[node_type].is_empty() || listing.graphs.node_sizes.contains_key(&node_type)
        };
        let has_node_tables = [config.from, config.to].map(has_table);
        Ok(Self { is_undirected: is_undirected(&input, config)?, has_node_tables, input, joined: inputs })
    }
}

/// Refuses a table whose rows may not follow those of `own`.
fn join<'a>(own: &Input, table: Table<'a>, written: &WrittenRoles) -> Result<Input<'a>, CompileError> {
    [&own.table, &table].into_iter().try_for_each(check_part_order)?;
    let input = Input::new(table, written, &[], own.title.clone())?;
    let Input { table, roles, .. } = &input;
    let is_end = |name: &str| names_of_ends(own).any(|end| end == name) && !table.config.is_headerless();
    let problem = match table.fields.iter().find(|field| is_end(&field.name)) {
        Some(field) => format!(
            "it has a column {}, but `join` matches edges by row alone; put its columns in the edges' own table, or if \
             its rows are in the same order, remove that column",
            quoted(&field.name)
        ),
        None if table.row_count != own.table.row_count => format!(
            "it has {} rows, but {} has {}, and `join` matches edges row by row; check `header` in graph.yaml, and that \
             no null is a blank line",
            table.row_count,
            own.table.first_file(),
            own.table.row_count
        ),
        None if roles.fields().is_empty() && roles.unusable.is_empty() => {
            "none of its columns has a name or a role; in graph.yaml, give it one, such as `label: 0` or `feat: \"*\"`"
                .to_owned()
        }
        None => return Ok(input),
    };
    Err(CompileError::data(table.first_file(), problem))
}

fn names_of_ends<'a>(own: &'a Input) -> impl Iterator<Item = &'a str> {
    own.roles.keys.iter().map(|&key| own.table.fields[key].name.as_str()).chain(["src", "dst"])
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
