//! Which of a table's columns play which role, and which are kept.

use std::collections::HashSet;
use std::sync::atomic::AtomicBool;

use super::dates;
use super::finder::{ColumnFinder, feature_number};
use super::splits::{SplitColumns, check_for_stray_masks};
use super::texts::LocalTexts;
use super::values::{self, Form};
use crate::compile::CompileError;
use crate::frame::Dtype;
use crate::graph::DurationUnit;
use crate::tables::{Kind, Table, TableError, TableField};
use crate::text::quoted;

/// Each kept column costs a file descriptor for as long as its graph is open.
const MAX_KEPT_COLUMNS: usize = 128;
const MAX_WIDTH: usize = 1 << 20;

/// Fields are indexes into the table's.
#[derive(Default)]
pub struct Roles {
    /// `id`, or `src` and `dst`.
    pub keys: Vec<usize>,
    pub split: Option<SplitColumns>,
    pub outputs: Vec<Output>,
    /// As in [`Columns`](crate::graph::Columns).
    pub unusable: Vec<(String, String)>,
    pub unfit: Vec<(String, String)>,
    pub denied_roles: Vec<String>,
    pub date_columns: Vec<String>,
    /// In a joined table with no ids: the columns that may have been meant as such.
    pub possible_ids: Vec<usize>,
}

/// A column to be kept.
pub struct Output {
    pub name: String,
    pub alias: Option<String>,
    pub fields: Vec<usize>,
    pub form: Form,
    pub duration_unit: Option<DurationUnit>,
    /// Whether a null becomes NaN, or in integers -1.
    pub fills_nulls: bool,
    /// Of the columns that it joins, if the table gives them names.
    pub feature_names: Vec<String>,
    /// For text, as in [`TextCatalog`](crate::compile::catalog::TextCatalog).
    pub doubt: Option<String>,
    /// Spares the threads that convert it once it has a fault.
    pub is_given_up: AtomicBool,
}

impl Roles {
    pub fn new(finder: &ColumnFinder, keys: Vec<usize>) -> Result<Self, CompileError> {
        let table = finder.table;
        let mut roles = Self { keys, ..Self::default() };
        let mut taken: HashSet<_> = roles.keys.iter().copied().collect();
        let mut not_features = roles.keys.clone();
        for role in ["split", "time"].into_iter().chain(table.config.is_of_graphs.then_some("graph")) {
            not_features.extend(finder.role(role, &[])?);
        }
        let denied = &table.config.denied_roles;
        roles.denied_roles = denied.iter().map(|role| role.to_string()).collect();
        if !denied.contains(&"split") {
            let columns = finder.split()?;
            not_features.extend(columns.iter().flat_map(SplitColumns::fields));
            match columns.as_ref().map_or_else(|| check_for_stray_masks(table), |columns| columns.check(table)) {
                Ok(()) => roles.split = columns,
                Err(problem) => roles.unfit.push(("split".to_owned(), problem)),
            }
        }
        if !denied.contains(&"time") && finder.role("time", &[])?.is_empty() {
            roles.date_columns = dates::columns(table, &roles.keys)?;
        }

        let labels = finder.role("label", &not_features)?;
        not_features.extend(&labels);

        let mut names = HashSet::new();
        let graph = finder.written("graph").map(|_| "graph");
        for role in ["feat", "label", "split", "time", "weight"].into_iter().chain(graph) {
            let fields = if role == "label" { labels.clone() } else { finder.role(role, &not_features)? };
            let Some(&first) = fields.first() else { continue };
            taken.extend(&fields);
            names.insert(role);
            let alias = Some(table.fields[first].name.clone()).filter(|name| name != role && fields.len() == 1);
            // The one column of an array is called `feat`, whatever it holds.
            let alias =
                alias.filter(|name| name != "feat" && !(table.config.is_joined && table.config.is_headerless()));
            roles.add(finder, role, alias, fields)?;
        }
        // Text comes last, so that it pushes no column of numbers past the limit.
        let (texts, numbers): (Vec<_>, Vec<_>) =
            table.fields.iter().enumerate().partition(|(_, it)| it.kind == Kind::Text);
        for (index, field) in numbers.into_iter().chain(texts) {
            // pandas leaves the name of its index empty. Positions would clash with those of the nodes' own table.
            let is_unnamed = field.name.is_empty()
                || table.config.is_joined && table.config.is_headerless()
                || field.name == "id" && table.config.id_from_row.is_some();
            if taken.contains(&index) || is_unnamed || !names.insert(&field.name) {
                continue;
            }
            match finder.named(&field.name) {
                Ok(_) => roles.add(finder, &field.name, None, vec![index])?,
                Err(ambiguity) => roles.unusable.push((field.name.clone(), ambiguity.to_string())),
            }
        }
        if roles.keys.is_empty() {
            let has_role = |field: &usize| {
                let is_it = |role, column| finder.resolve(role, column, &[]).is_ok_and(|fields| fields == [*field]);
                finder.written.iter().any(|(role, columns)| columns.iter().any(|column| is_it(role, column)))
                    || not_features.contains(field)
                    || feature_number(&table.fields[*field].name).is_some()
                    || table.fields[*field].name == "feat"
            };
            let is_like_an_id = |field: &usize| {
                let TableField { name, kind, .. } = &table.fields[*field];
                *field == 0
                    || name.ends_with("id")
                    || !taken.contains(field) && matches!(kind, Kind::Scalar(_) | Kind::Text)
            };
            roles.possible_ids = (0..table.fields.len())
                .filter(is_like_an_id)
                .filter(|field| !has_role(field))
                .take(MAX_KEPT_COLUMNS)
                .collect();
        }
        Ok(roles)
    }

    /// Whether the table has a column for the role, be it one that cannot be used.
    pub fn gives(&self, role: &str) -> bool {
        let is_refused = self.unusable.iter().chain(&self.unfit).any(|(name, _)| name == role);
        is_refused || self.outputs.iter().any(|output| output.name == role) || role == "split" && self.split.is_some()
    }

    /// Leaves the role to another table.
    pub fn remove(&mut self, role: &str) {
        self.outputs.retain(|output| output.name != role);
        [&mut self.unusable, &mut self.unfit].into_iter().for_each(|reasons| reasons.retain(|(name, _)| name != role));
        self.split.take_if(|_| role == "split");
    }

    /// All that is read: the keys, then the split's fields, then each output's fields.
    pub fn fields(&self) -> Vec<usize> {
        let mut fields = self.keys.clone();
        fields.extend(self.split.iter().flat_map(SplitColumns::fields));
        fields.extend(self.outputs.iter().flat_map(|output| &output.fields));
        fields
    }

    fn add(
        &mut self,
        finder: &ColumnFinder,
        name: &str,
        alias: Option<String>,
        fields: Vec<usize>,
    ) -> Result<(), CompileError> {
        let table = finder.table;
        // A lone `feat_0`, or a glob's only match, gives a matrix too, as it would beside another.
        let is_one_of_many = |TableField { name: column, kind, .. }: &TableField| {
            name == "feat" && (feature_number(column).is_some() || finder.has_glob()) && matches!(kind, Kind::Scalar(_))
        };
        let fault = fields.iter().find_map(|&field| table.fields[field].fault.clone());
        let declared = table.config.categories.iter().map(|column| finder.resolve("categories", column, &[]));
        let is_declared = declared.collect::<Result<Vec<_>, _>>()?.contains(&fields);
        let is_text = |field: usize| match table.fields[field].kind {
            _ if ["feat", "split", "time", "weight"].contains(&name) => false,
            Kind::Text => true,
            Kind::Empty => is_declared,
            Kind::Scalar(dtype) => is_declared && dtype.is_signed_integer(),
            Kind::List(..) | Kind::Other(_) => false,
        };
        let form = match fields[..] {
            _ if fault.is_some() => Err(fault.unwrap_or_default()),
            _ if self.outputs.len() == MAX_KEPT_COLUMNS => Err(format!(
                "{}: {} is past the limit of {MAX_KEPT_COLUMNS} separate columns; join features with `feat` in graph.yaml",
                table.first_file(),
                quoted(name)
            )),
            [field] if is_text(field) => form_of_text(table, field)?,
            [field] if !is_one_of_many(&table.fields[field]) => form_of(table, field)?,
            _ => match fields.iter().find(|&&field| !matches!(table.fields[field].kind, Kind::Scalar(_) | Kind::Empty))
            {
                Some(&field) => Err(not_numbers(table, field)),
                None => Ok(Form::Joined(fields.iter().map(|&field| scalar_dtype(&table.fields[field].kind)).collect())),
            },
        };
        match form {
            Ok(form) => {
                let duration_unit = table.fields[fields[0]]
                    .duration_unit
                    .filter(|_| !matches!(form, Form::Joined(_)))
                    .map(DurationUnit::from);
                let form = match form {
                    // Text says nothing of precision, and models take float32.
                    Form::List(_, width) if name == "feat" && table.fields[fields[0]].has_text_lists() => {
                        Form::List(Dtype::Float32, width)
                    }
                    // Integers have no NaN.
                    Form::List(dtype, width) if name == "feat" && table.config.fills_nulls && !dtype.is_float() => {
                        Form::List(Dtype::Float32, width)
                    }
                    form if name == "label" && table.config.fills_nulls => form.signed(),
                    form => form,
                };
                let is_class = name == "label" && form.dtype().is_signed_integer();
                let is_text = matches!(form, Form::Text);
                let fills_nulls = is_text || table.config.fills_nulls && (is_class || form.dtype().is_float());
                let doubt = (is_text && !is_declared).then(|| {
                    format!(
                        "{}. If its values are categories, list it under `categories` in graph.yaml",
                        not_numbers(table, fields[0])
                    )
                });
                let names = fields.iter().map(|&field| table.fields[field].name.clone());
                let has_names = matches!(form, Form::Joined(_)) && !table.config.is_headerless();
                let feature_names = if has_names { names.collect() } else { Vec::new() };
                let name = name.to_owned();
                self.outputs.push(Output {
                    name,
                    alias,
                    fields,
                    form,
                    duration_unit,
                    fills_nulls,
                    feature_names,
                    doubt,
                    is_given_up: AtomicBool::new(false),
                });
            }
            Err(reason) if name == "feat" => return Err(CompileError::message(reason)),
            Err(reason) => {
                self.unusable.extend(alias.into_iter().chain([name.to_owned()]).map(|name| (name, reason.clone())))
            }
        }
        Ok(())
    }
}

/// A column of nothing but nulls has any type: if it has rows, the first is reported.
fn scalar_dtype(kind: &Kind) -> Dtype {
    if let Kind::Scalar(dtype) = kind { *dtype } else { Dtype::Int64 }
}

/// Free text is most of some tables' bytes, so a column whose first rows show it is not read.
fn form_of_text(table: &Table, field: usize) -> Result<Result<Form, String>, CompileError> {
    let name = quoted(&table.fields[field].name);
    let first_fault = table.search(field, |rows| {
        Some(
            LocalTexts::new(&rows.columns[0])
                .err()
                .map(|it| format!("{}: {name} {}", rows.places.at(it.row), it.problem)),
        )
    });
    Ok(match first_fault {
        Err(TableError::Data(fault)) => Err(fault),
        found => found?.flatten().map_or(Ok(Form::Text), Err),
    })
}

/// The inner error says why the column cannot be kept.
fn form_of(table: &Table, field: usize) -> Result<Result<Form, String>, CompileError> {
    let (dtype, width) = match &table.fields[field].kind {
        Kind::Text | Kind::Other(_) => return Ok(Err(not_numbers(table, field))),
        Kind::List(..) if !table.config.text.has_lists && table.fields[field].survey.doubtful_list().is_some() => {
            return Ok(Err(not_numbers(table, field)));
        }
        Kind::List(dtype, Some(width)) => (*dtype, *width),
        Kind::List(dtype, None) => {
            (*dtype, table.search(field, |rows| values::first_width(&rows.columns[0]))?.unwrap_or(1))
        }
        kind => return Ok(Ok(Form::Scalar(scalar_dtype(kind)))),
    };
    if !(1..=MAX_WIDTH).contains(&width) {
        let name = quoted(&table.fields[field].name);
        return Ok(Err(format!(
            "{}: {name} has {width} values a row; the limit is 1 to {MAX_WIDTH}",
            table.first_file()
        )));
    }
    Ok(Ok(Form::List(dtype, width)))
}

fn not_numbers(table: &Table, field: usize) -> String {
    let field = &table.fields[field];
    let name = quoted(&field.name);
    if let (Kind::List(..), Some((place, value))) = (&field.kind, field.survey.doubtful_list()) {
        return format!(
            "{place}: {name} is {value}, but must be a number such as 1234.5, with no other separator; if it is a list, \
             set `lists: true` in graph.yaml"
        );
    }
    match &field.first_text {
        Some((place, Some(value))) if field.kind == Kind::Text => format!(
            "{place}: {name} is {value}, but must be a number such as 1234.5, a time such as 2024-01-31 12:00:00, or in \
             every row a list; if it stands for no value, add it to `null_values` in graph.yaml"
        ),
        Some((place, None)) if field.kind == Kind::Text => {
            format!("{place}: {name} holds text, but must hold numbers; cast it")
        }
        _ => format!("{}: {name} holds {}, but must hold numbers", table.first_file(), field.kind.describe()),
    }
}
