//! The tables of one node type or of the graphs, its own and the joined ones, and which of them gives each column.

use std::ops::Range;

use super::context::CompileContext;
use super::finder::ColumnFinder;
use super::input::{Input, open_table};
use super::joins::{self, JoinedTo};
use super::keys::IdColumn;
use super::values::Form;
use crate::compile::CompileError;
use crate::compile::catalog::{ColumnCatalog, ColumnsCatalog, FileNames, title};
use crate::config::{ColumnRef, TableConfig, WrittenRoles};
use crate::frame::Dtype;
use crate::tables::{Listing, Part, Reading, Table};
use crate::text::quoted;
use crate::work::ITEM_BYTES;

pub struct NodeTables<'a> {
    pub own: Option<Input<'a>>,
    pub joined: Vec<Input<'a>>,
    config: &'a TableConfig,
}

impl<'a> NodeTables<'a> {
    pub fn open(reading: Reading<'a>, listing: &'a Listing, index: usize) -> Result<Self, CompileError> {
        let config = &listing.config.nodes[index];
        let title = title("nodes", &config.name, listing.nodes.len());
        let (own, joins) = ((&config.table, &listing.nodes[index]), config.joins.iter().zip(&listing.joins[index]));
        Self::of(open_all(reading, own, joins, &title)?, &config.table, &title, "node")
    }

    pub fn open_graphs(reading: Reading<'a>, listing: &'a Listing) -> Result<Self, CompileError> {
        let (config, files) = (&listing.config.graphs, &listing.graphs);
        let (own, joins) = ((&config.table, &files.parts), config.joins.iter().zip(&files.joins));
        Self::of(open_all(reading, own, joins, "the graphs")?, &config.table, "the graphs", "graph")
    }

    /// `tables` has the type's own first, if it has one.
    pub fn of(
        tables: Vec<Table<'a>>,
        config: &'a TableConfig,
        title: &str,
        noun: &'static str,
    ) -> Result<Self, CompileError> {
        let has_own = tables.first().is_some_and(|table| !table.config.is_joined);
        let roles = share_out(&config.roles, &tables)?;

        let mut inputs = Vec::new();
        for (table, written) in tables.into_iter().zip(&roles) {
            let key = match table.config.is_joined {
                true => key_of_joined(&ColumnFinder::new(&table, written), config.columns_of("id"))?,
                false => Some(IdColumn { role: "id", position: 0, fallback: None }),
            };
            let mut input = Input::new(table, written, key.as_slice(), title.to_owned())?;
            input.noun = noun;
            inputs.push(input);
        }
        settle_roles(&mut inputs, &roles, &["label", "split", "time"])?;
        let own = has_own.then(|| inputs.remove(0));
        Ok(Self { own, joined: inputs, config })
    }

    pub fn inputs(&self) -> impl Iterator<Item = &Input<'a>> {
        self.own.iter().chain(&self.joined)
    }

    /// Writes the joined tables' columns, and puts them beside those of the own table.
    pub fn join(
        &self,
        context: &CompileContext,
        names: &FileNames,
        nodes: &JoinedTo,
        own_columns: ColumnsCatalog,
    ) -> Result<ColumnsCatalog, CompileError> {
        let joined =
            self.joined.iter().enumerate().map(|(at, input)| joins::write(context, input, nodes, &names.joined(at)));
        let columns = [Ok(own_columns)].into_iter().chain(joined).collect::<Result<_, _>>()?;
        let mut columns = merge(context, names, nodes.count, columns)?;
        columns.denied_roles = self.config.denied_roles.iter().map(|role| role.to_string()).collect();
        Ok(columns)
    }
}

/// The own table, unless it has no parts, and then the joined ones.
pub fn open_all<'a>(
    reading: Reading<'a>,
    own: (&'a TableConfig, &'a Vec<Part>),
    joins: impl Iterator<Item = (&'a TableConfig, &'a Vec<Part>)>,
    title: &str,
) -> Result<Vec<Table<'a>>, CompileError> {
    let all = Some(own).filter(|(_, parts)| !parts.is_empty()).into_iter().chain(joins);
    all.map(|(config, parts)| open_table(reading, parts, config, title)).collect()
}

/// Each table's roles. A column that the type names is that of the first table that has it.
pub fn share_out(of_type: &WrittenRoles, tables: &[Table]) -> Result<Vec<WrittenRoles>, CompileError> {
    let own_roles = |table: &Table| if table.config.is_joined { table.config.roles.clone() } else { Vec::new() };
    let mut shares: Vec<_> = tables.iter().map(own_roles).collect();
    let finders: Vec<_> = tables.iter().map(|table| ColumnFinder::new(table, of_type)).collect();
    for (role, columns) in of_type.iter().filter(|_| !tables.is_empty()) {
        let mut last_owner = 0;
        for column in columns {
            let has_it = |finder: &ColumnFinder| {
                let ids = finder.role("id", &[]).unwrap_or_default();
                finder.resolve(role, column, &ids).is_ok()
            };
            let owner =
                if *role == "id" || tables.len() == 1 { 0 } else { finders.iter().position(has_it).unwrap_or(0) };
            if owner < std::mem::replace(&mut last_owner, owner) {
                let problem =
                    "`feat` names one of its columns after one of a later table; list them in the tables' order";
                return Err(CompileError::data(tables[owner].first_file(), problem));
            }
            match shares[owner].iter_mut().find(|(name, _)| name == role) {
                Some((_, known)) if known.contains(column) && tables[owner].config.is_joined => {}
                Some((_, known)) if *role == "feat" || columns.len() > 1 => known.push(column.clone()),
                Some(_) => {
                    return Err(CompileError::data(
                        tables[owner].first_file(),
                        format!("graph.yaml gives it `{role}` twice; remove one"),
                    ));
                }
                None => shares[owner].push((role, vec![column.clone()])),
            }
            // A glob such as `x*` goes on through the later tables.
            let is_glob = *role == "feat"
                && matches!(column, ColumnRef::Name(name) if name != "*" && name.contains(['*', '?', '[']));
            for later in (owner + 1..tables.len()).filter(|&later| is_glob && has_it(&finders[later])) {
                match shares[later].iter_mut().find(|(name, _)| name == role) {
                    Some((_, known)) if known.contains(column) => {}
                    Some((_, known)) => known.push(column.clone()),
                    None => shares[later].push((role, vec![column.clone()])),
                }
            }
        }
    }
    Ok(shares)
}

/// None for a table whose rows follow those of the type's own.
fn key_of_joined(finder: &ColumnFinder, own_id: Option<&[ColumnRef]>) -> Result<Option<IdColumn>, CompileError> {
    let table = finder.table;
    let key = |fallback| Ok(Some(IdColumn { role: "id", position: 0, fallback }));
    if !finder.role("id", &[])?.is_empty() {
        return key(None);
    }
    if let Some([own_id @ ColumnRef::Name(_)]) = own_id
        && finder.resolve("id", own_id, &[]).is_ok()
    {
        return key(Some(own_id.clone()));
    }
    let takes_first = |(role, _): &(&str, _)| finder.role(role, &[]).is_ok_and(|fields| fields.contains(&0));
    // A file of one split lists its nodes, and one with no header starts with them unless it says otherwise.
    let starts_with_ids = table.config.has_split_files() || table.config.is_headerless() && !table.is_array();
    if starts_with_ids && finder.is_leftover(0) {
        let problem =
            "its first column is pandas' index, which may or may not hold the ids; set `id` for it in graph.yaml";
        return Err(CompileError::data(table.first_file(), problem));
    }
    if starts_with_ids && !finder.written.iter().any(takes_first) {
        key(Some(ColumnRef::Position(0)))
    } else {
        Ok(None)
    }
}

/// Leaves each of `roles` to one table. Features are put side by side, and so must all be float32.
pub fn settle_roles(inputs: &mut [Input], written: &[WrittenRoles], roles: &[&str]) -> Result<(), CompileError> {
    for &role in roles {
        let is_written = |index: &usize| {
            written[*index].iter().any(|(name, _)| *name == role)
                || role == "split" && inputs[*index].table.config.has_split_files()
        };
        let givers: Vec<_> = (0..inputs.len()).filter(|&index| inputs[index].roles.gives(role)).collect();
        let named: Vec<_> = givers.iter().copied().filter(is_written).collect();
        let chosen = match (&givers[..], &named[..]) {
            ([] | [_], _) => continue,
            (_, [only]) => *only,
            ([first, second, ..], []) | (_, [first, second, ..]) => {
                let other = inputs[*first].table.first_file();
                let problem =
                    format!("both it and {other} have a `{role}`; in graph.yaml, write `{role}` for just one");
                return Err(CompileError::data(inputs[*second].table.first_file(), problem));
            }
        };
        givers.into_iter().filter(|&index| index != chosen).for_each(|index| inputs[index].roles.remove(role));
    }
    if inputs.iter().filter(|input| input.roles.gives("feat")).count() > 1 {
        for output in
            inputs.iter_mut().flat_map(|input| &mut input.roles.outputs).filter(|output| output.name == "feat")
        {
            output.form = match &output.form {
                Form::Scalar(dtype) => Form::Joined(vec![*dtype]),
                Form::List(_, width) => Form::List(Dtype::Float32, *width),
                joined => joined.clone(),
            };
        }
    }
    Ok(())
}

/// Puts the columns of a type's tables together. The split's file is the type's own already.
pub fn merge(
    context: &CompileContext,
    names: &FileNames,
    node_count: usize,
    tables: Vec<ColumnsCatalog>,
) -> Result<ColumnsCatalog, CompileError> {
    let mut all = ColumnsCatalog::default();
    let mut features = Vec::new();
    for (index, mut columns) in tables.into_iter().enumerate() {
        features.extend(columns.usable.iter().filter(|column| column.name == "feat").cloned());
        if index == 0 {
            all = columns;
            continue;
        }
        for column in columns.usable {
            match all.usable.iter().position(|known| known.name == column.name) {
                Some(_) if column.name == "feat" => {}
                Some(known) => {
                    let reason = format!("two tables of a `join` have a column {}; rename one", quoted(&column.name));
                    all.unusable.push((all.usable.remove(known).name, reason));
                }
                None if all.unusable.iter().any(|(name, _)| *name == column.name) => {}
                None => all.usable.push(column),
            }
        }
        all.unusable.append(&mut columns.unusable);
        all.unfit.append(&mut columns.unfit);
        all.date_columns.append(&mut columns.date_columns);
        all.splits = all.splits.or(columns.splits);
    }
    if all.usable.iter().any(|column| column.name == "time") {
        all.date_columns.clear();
    }
    if let (Some(first), [_, _, ..]) = (all.usable.iter_mut().find(|column| column.name == "feat"), &features[..]) {
        *first = side_by_side(context, names.file("features"), node_count, &features)?;
    }
    Ok(all)
}

fn side_by_side(
    context: &CompileContext,
    file: String,
    node_count: usize,
    columns: &[ColumnCatalog],
) -> Result<ColumnCatalog, CompileError> {
    let CompileContext { staging, pipeline, .. } = context;
    let matrices = columns.iter().map(|column| Ok((staging.map(&column.file)?, column.width.unwrap_or(1))));
    let matrices = matrices.collect::<Result<Vec<_>, CompileError>>()?;
    let width: usize = matrices.iter().map(|(_, width)| width).sum();
    let gather = |rows: Range<usize>| {
        let mut values = Vec::<f32>::with_capacity(rows.len() * width);
        for row in rows {
            matrices.iter().for_each(|(matrix, width)| values.extend(&matrix.values::<f32>()[row * width..][..*width]));
        }
        Ok(values)
    };
    let mut writer = staging.create(&file)?;
    pipeline.stretches(node_count, ITEM_BYTES / size_of::<f32>() / width, gather, |values| writer.append(&values))?;
    writer.finish()?;
    columns.iter().try_for_each(|column| staging.remove(&column.file))?;
    let feature_names = columns.iter().flat_map(|column| column.feature_names.iter().cloned()).collect();
    Ok(ColumnCatalog { alias: None, width: Some(width), file, feature_names, ..columns[0].clone() })
}
