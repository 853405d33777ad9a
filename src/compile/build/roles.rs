//! Which of a table's columns play which role, and which are kept.

use std::collections::{HashMap, HashSet};

use globset::Glob;

use super::dates;
use super::splits::{MASKS, SplitColumns, check_for_stray_masks};
use super::values::{self, Form};
use crate::compile::CompileError;
use crate::config::ColumnRef;
use crate::frame::Dtype;
use crate::graph::DurationUnit;
use crate::tables::{Kind, Table, TableField};
use crate::text::plain_name;
use crate::text::{listed, quoted};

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
}

/// A column to be kept.
pub struct Output {
    pub name: String,
    pub alias: Option<String>,
    pub fields: Vec<usize>,
    pub form: Form,
    pub duration_unit: Option<DurationUnit>,
}

impl Roles {
    pub fn new(table: &Table, keys: &[&'static str]) -> Result<Self, CompileError> {
        let finder = ColumnFinder::new(table);
        let mut roles = Self::default();
        for (position, key) in keys.iter().enumerate() {
            roles.keys.push(finder.key(key, position)?);
        }
        if let [src, dst] = roles.keys[..]
            && src == dst
        {
            return Err(CompileError::data(
                table.first_file(),
                "`src` and `dst` are the same column; check graph.yaml",
            ));
        }

        let mut taken: HashSet<_> = roles.keys.iter().copied().collect();
        let mut not_features = roles.keys.clone();
        for role in ["label", "split", "time"] {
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

        let mut names = HashSet::new();
        for role in ["feat", "label", "split", "time", "weight"] {
            let fields = finder.role(role, &not_features)?;
            let Some(&first) = fields.first() else { continue };
            taken.extend(&fields);
            names.insert(role);
            let alias = Some(table.fields[first].name.clone()).filter(|name| name != role && fields.len() == 1);
            roles.add(table, role, alias, fields)?;
        }
        for (index, field) in table.fields.iter().enumerate() {
            // pandas leaves the name of its index empty.
            if taken.contains(&index) || field.name.is_empty() || !names.insert(&field.name) {
                continue;
            }
            match finder.named(&field.name) {
                Ok(_) => roles.add(table, &field.name, None, vec![index])?,
                Err(ambiguity) => roles.unusable.push((field.name.clone(), ambiguity.to_string())),
            }
        }
        Ok(roles)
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
        table: &Table,
        name: &str,
        alias: Option<String>,
        fields: Vec<usize>,
    ) -> Result<(), CompileError> {
        // A lone `feat_0` gives a matrix too, as it would beside a `feat_1`.
        let is_numbered = |TableField { name: column, kind, .. }: &TableField| {
            name == "feat" && feature_number(column).is_some() && matches!(kind, Kind::Scalar(_))
        };
        let form = match fields[..] {
            _ if self.outputs.len() == MAX_KEPT_COLUMNS => Err(format!(
                "{}: {} is past the limit of {MAX_KEPT_COLUMNS} separate columns; join features with `feat` in graph.yaml",
                table.first_file(),
                quoted(name)
            )),
            [field] if !is_numbered(&table.fields[field]) => form_of(table, field)?,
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
                self.outputs.push(Output { name: name.to_owned(), alias, fields, form, duration_unit });
            }
            Err(reason) if name == "feat" => return Err(CompileError::message(reason)),
            Err(reason) => {
                self.unusable.extend(alias.into_iter().chain([name.to_owned()]).map(|name| (name, reason.clone())))
            }
        }
        Ok(())
    }
}

fn feature_number(column: &str) -> Option<u32> {
    column.strip_prefix("feat")?.trim_start_matches(['_', ' ', '.', '-']).parse().ok()
}

/// A column of nothing but nulls has any type: if it has rows, the first is reported.
fn scalar_dtype(kind: &Kind) -> Dtype {
    if let Kind::Scalar(dtype) = kind { *dtype } else { Dtype::Int64 }
}

/// The inner error says why the column cannot be kept.
fn form_of(table: &Table, field: usize) -> Result<Result<Form, String>, CompileError> {
    let (dtype, width) = match &table.fields[field].kind {
        Kind::Text | Kind::Other(_) => return Ok(Err(not_numbers(table, field))),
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
    match &field.first_text {
        Some((place, Some(value))) if value.starts_with("`[") => {
            format!("{place}: {name} is {value}, but a cell holds one number; give each a column, or use Parquet")
        }
        Some((place, Some(value))) => {
            format!(
                "{place}: {name} is {value}, but must be a number such as 1234.5 or a time such as 2024-01-31 12:00:00"
            )
        }
        Some((place, None)) if field.kind == Kind::Text => {
            format!("{place}: {name} holds text, but must hold numbers; cast it, or give each class a number")
        }
        _ => format!("{}: {name} holds {}, but must hold numbers", table.first_file(), field.kind.describe()),
    }
}

struct ColumnFinder<'a> {
    table: &'a Table<'a>,
    by_name: HashMap<&'a str, Vec<usize>>,
}

impl<'a> ColumnFinder<'a> {
    fn new(table: &'a Table) -> Self {
        let mut by_name = HashMap::<_, Vec<_>>::new();
        for (index, field) in table.fields.iter().enumerate() {
            by_name.entry(field.name.as_str()).or_default().push(index);
        }
        Self { table, by_name }
    }

    fn key(&self, role: &str, position: usize) -> Result<usize, CompileError> {
        let field = match self.role(role, &[])?.first() {
            Some(&field) => field,
            None if self.table.config.is_headerless() => self.resolve(role, &ColumnRef::Position(position), &[])?[0],
            None => return Err(self.missing(role, &quoted(role))),
        };
        if let Some(part) = self.table.part_without(field) {
            let name = quoted(&self.table.fields[field].name);
            return Err(CompileError::data(part, format!("it has no column {name}, though other parts do")));
        }
        let TableField { name, kind, .. } = &self.table.fields[field];
        let may_lack_header = self.table.is_text() && self.table.config.header.is_none();
        let problem = match (kind, self.table.fields[field].false_id()) {
            (Kind::List(..) | Kind::Other(_), _) => {
                format!("`{role}` holds {}, but ids are integers or strings", kind.describe())
            }
            (_, Some((place, value))) => return Err(CompileError::data(place, format!("`{role}` is {value}"))),
            _ if may_lack_header && name.parse::<i128>().is_ok() => format!(
                "the first line has {} for `{role}`, and may be a row or a header; set `header` in graph.yaml to false or true",
                quoted(name)
            ),
            _ => return Ok(field),
        };
        Err(CompileError::data(self.table.first_file(), problem))
    }

    /// The columns that graph.yaml gives the role, or else the one of its name.
    fn role(&self, role: &str, unmatched: &[usize]) -> Result<Vec<usize>, CompileError> {
        if let Some((_, columns)) = self.table.config.roles.iter().find(|(name, _)| *name == role) {
            let fields: Result<Vec<_>, _> =
                columns.iter().map(|column| self.resolve(role, column, unmatched)).collect();
            return Ok(fields?.concat());
        }
        match self.named(role)? {
            None if role == "feat" => Ok(self.numbered_features()),
            found => Ok(found.into_iter().collect()),
        }
    }

    /// The `split` column, or else the masks.
    fn split(&self) -> Result<Option<SplitColumns>, CompileError> {
        if let Some(&field) = self.role("split", &[])?.first() {
            return Ok(Some(SplitColumns::Names(field)));
        }
        let mut masks = Vec::new();
        for (column, split) in MASKS {
            masks.extend(self.named(column)?.map(|field| (field, split)));
        }
        Ok((!masks.is_empty()).then_some(SplitColumns::Masks(masks)))
    }

    /// `feat_0`, `feat_1` and so on, in the order of their numbers.
    fn numbered_features(&self) -> Vec<usize> {
        let fields = self.table.fields.iter().enumerate();
        let mut numbered: Vec<_> =
            fields.filter_map(|(index, field)| Some((feature_number(&field.name)?, index))).collect();
        numbered.sort_unstable();
        numbered.into_iter().map(|(_, index)| index).collect()
    }

    /// At least one field. A pattern, which only `feat` may have, leaves out `unmatched`.
    fn resolve(&self, role: &str, column: &ColumnRef, unmatched: &[usize]) -> Result<Vec<usize>, CompileError> {
        let fields = &self.table.fields;
        let name = match column {
            ColumnRef::Position(position) if *position < fields.len() => return Ok(vec![*position]),
            ColumnRef::Position(position) => return Err(self.missing(role, &format!("at position {position}"))),
            ColumnRef::Name(name) => plain_name(name),
        };
        let mut found: Vec<_> = self.named(&name)?.into_iter().collect();
        if let (true, "feat", Ok(pattern)) = (found.is_empty(), role, Glob::new(&name)) {
            let pattern = pattern.compile_matcher();
            found.extend(
                (0..fields.len()).filter(|index| !unmatched.contains(index) && pattern.is_match(&fields[*index].name)),
            );
        }
        if found.is_empty() { Err(self.missing(role, &quoted(&name))) } else { Ok(found) }
    }

    fn named(&self, name: &str) -> Result<Option<usize>, CompileError> {
        match self.by_name.get(name).map(Vec::as_slice) {
            Some([first, second, ..]) => Err(CompileError::data(
                self.table.first_file(),
                format!("the columns at positions {first} and {second} are both called {}; rename one", quoted(name)),
            )),
            found => Ok(found.map(|indexes| indexes[0])),
        }
    }

    fn missing(&self, role: &str, column: &str) -> CompileError {
        let known = listed(self.table.fields.iter().map(|field| &field.name));
        let mut problem = format!("there is no column {column}; the columns are {known}. Set `{role}` in graph.yaml");
        if self.table.is_text() {
            problem += ", with `header: false`, `comment` or `delimiter` if the first line was misread";
            problem += "; or remove any title above the table";
        }
        CompileError::data(self.table.first_file(), problem)
    }
}
