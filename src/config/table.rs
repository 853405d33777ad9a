//! The keys of `graph.yaml` that say how to read one table.

use jiff::tz::TimeZone;
use serde::Serialize;

use super::yaml::{Fields, Node};
use super::{ConfigError, is_default};

const MAX_JOINS: usize = 64;
const MAX_POSITION: usize = 1 << 20;
/// The skipped lines at a file's end are held in memory until it ends.
const MAX_LAST_LINES: usize = 1000;
/// The roles for which `false` says that no column plays them.
const DENIABLE_ROLES: [&str; 4] = ["label", "split", "time", "graph"];
/// The roles that several columns may play side by side.
pub const WIDE_ROLES: [&str; 2] = ["feat", "label"];
pub const TABLE_KEYS: [&str; 14] = [
    "files",
    "header",
    "delimiter",
    "comment",
    "quotes",
    "skip_lines",
    "skip_last_lines",
    "null_values",
    "nulls",
    "lists",
    "string_ids",
    "categories",
    "id_from_row",
    "partition_timezone",
];

/// Such as `src`, with the column that plays that role. Only [`WIDE_ROLES`] may have several.
pub type WrittenRoles = Vec<(&'static str, Vec<ColumnRef>)>;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct TableConfig {
    /// Paths and globs, each perhaps with the split of its rows. If there are none, the table is found by its type's name.
    pub files: Vec<(String, Option<String>)>,
    pub text: TextConfig,
    /// The id of the first row, if rows have no other ids than their places.
    pub id_from_row: Option<i64>,
    pub fills_nulls: bool,
    pub drops_dangling: bool,
    /// Whether it adds columns to the nodes of another table.
    pub is_joined: bool,
    /// Whether graph.yaml says that the folder holds many graphs, so that a column `graph` is no feature.
    #[serde(skip_serializing_if = "is_default")]
    pub is_of_graphs: bool,
    /// The zone of the times in folders' names.
    pub partition_timezone: Option<String>,
    /// The columns that are categories, though they look like numbers.
    pub categories: Vec<ColumnRef>,
    pub roles: WrittenRoles,
    /// The roles that were set to `false`.
    pub denied_roles: Vec<&'static str>,
}

/// What is not stated is taken from the file, where it can mean only one thing.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct TextConfig {
    /// Whether the first line names the columns.
    pub header: Option<bool>,
    pub delimiter: Option<u8>,
    pub comment: Option<u8>,
    pub quotes: Option<Quotes>,
    pub skip_lines: Option<u64>,
    pub skip_last_lines: Option<usize>,
    pub null_values: Vec<String>,
    /// Whether each line is a `src` and any number of `dst`.
    pub is_adjacency: bool,
    /// Whether a cell such as `1,5` is a list, and not one number.
    pub has_lists: bool,
    /// With `append`: a last line with no end may be half written.
    pub needs_last_line_end: bool,
    /// Whether ids are strings whatever they look like.
    pub has_string_ids: bool,
}

/// How a quote is written inside a quoted cell.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Quotes {
    Doubled,
    Backslash,
    /// No cell is quoted.
    None,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum ColumnRef {
    Name(String),
    Position(usize),
}

impl ColumnRef {
    pub fn position(&self) -> Option<usize> {
        if let Self::Position(position) = self { Some(*position) } else { None }
    }
}

impl TableConfig {
    pub fn is_headerless(&self) -> bool {
        self.text.header == Some(false)
    }

    pub fn columns_of(&self, role: &str) -> Option<&[ColumnRef]> {
        self.roles.iter().find(|(name, _)| *name == role).map(|(_, columns)| &columns[..])
    }

    pub fn has_split_files(&self) -> bool {
        self.files.iter().any(|(_, split)| split.is_some())
    }

    /// Whether its keys call for a table. Beside `joins`, they may all be about those.
    pub fn is_described(&self, joins: &[Self]) -> bool {
        if joins.is_empty() {
            *self != Self::default()
        } else {
            self.id_from_row.is_some() || self.columns_of("id").is_some()
        }
    }

    pub fn partition_zone(&self) -> Option<TimeZone> {
        TimeZone::get(self.partition_timezone.as_ref()?).ok()
    }

    pub(super) fn of_path(path: String) -> Self {
        Self { files: vec![(path, None)], ..Self::default() }
    }

    /// The tables under its `join`. They may have `more_keys` besides a table's and their roles.
    pub(super) fn read_joins(
        &self,
        fields: &Fields,
        more_keys: &[&str],
        roles: &[&'static str],
    ) -> Result<Vec<Self>, ConfigError> {
        let joins = fields.read("join", Node::list)?.unwrap_or_default();
        if joins.len() > MAX_JOINS {
            return Err(fields.error(format!("`join` has {} tables, over the limit of {MAX_JOINS}", joins.len())));
        }
        let read_join = |node: &Node| {
            if node.value().is_string() {
                return Ok(Self::of_path(node.text()?).joined_to(self));
            }
            let fields = node.fields(&[&TABLE_KEYS[..], more_keys, roles].concat())?;
            fields.require("files")?;
            Ok(Self::read(&fields, roles)?.joined_to(self))
        };
        joins.iter().map(read_join).collect()
    }

    /// What the type says of its values holds for the joined ones too.
    fn joined_to(mut self, nodes: &Self) -> Self {
        self.is_joined = true;
        self.fills_nulls |= nodes.fills_nulls;
        self.text.has_string_ids |= nodes.text.has_string_ids;
        self.text.null_values.extend(nodes.text.null_values.iter().cloned());
        self.denied_roles.extend(&nodes.denied_roles);
        self
    }

    pub(super) fn read(fields: &Fields, roles: &[&'static str]) -> Result<Self, ConfigError> {
        let choice = |key, word| fields.read(key, |node| node.keyword(&[("error", false), (word, true)]));
        let mut table = Self {
            files: fields.read("files", files)?.unwrap_or_default(),
            text: TextConfig::read(fields)?,
            id_from_row: fields.read("id_from_row", |node| node.integer(0..=1))?,
            fills_nulls: choice("nulls", "fill")?.unwrap_or(false),
            drops_dangling: choice("dangling", "drop")?.unwrap_or(false),
            is_joined: false,
            is_of_graphs: false,
            partition_timezone: fields.read("partition_timezone", zone_name)?,
            categories: fields.read("categories", |node| one_or_more(node, column))?.unwrap_or_default(),
            roles: Vec::new(),
            denied_roles: Vec::new(),
        };
        for &role in roles {
            let is_false = fields.get(role).is_some_and(|node| node.value().as_bool() == Some(false));
            if is_false && DENIABLE_ROLES.contains(&role) {
                table.denied_roles.push(role);
                continue;
            }
            let read = |node: &Node| {
                if WIDE_ROLES.contains(&role) { one_or_more(node, column) } else { Ok(vec![column(node)?]) }
            };
            table.roles.extend(fields.read(role, read)?.map(|columns| (role, columns)));
        }

        if table.id_from_row.is_some() && table.columns_of("id").is_some() {
            return Err(fields.error("`id` and `id_from_row` both give the ids; remove one"));
        }
        if table.has_split_files() && fields.get("split").is_some() {
            return Err(fields.error("`files` gives each row its split; remove `split`, or make `files` a list"));
        }
        if table.text.is_adjacency && (table.text.header == Some(true) || table.id_from_row.is_some()) {
            return Err(fields.error(
                "`adjacency` lines have no columns, and each starts with its `src`; remove `header` and `id_from_row`, \
                 and pass over a heading with `skip_lines`",
            ));
        }
        Ok(table)
    }
}

impl TextConfig {
    fn read(fields: &Fields) -> Result<Self, ConfigError> {
        let null_value = |node: &Node| match node.value() {
            serde_yaml::Value::String(text) => Ok(text.clone()),
            _ => node.text(),
        };
        let quotes = [("doubled", Quotes::Doubled), ("backslash", Quotes::Backslash), ("none", Quotes::None)];
        let flag = |key| Ok(fields.read(key, Node::boolean)?.unwrap_or(false));
        Ok(Self {
            header: fields.read("header", Node::boolean)?,
            delimiter: fields.read("delimiter", character)?,
            comment: fields.read("comment", character)?,
            quotes: fields.read("quotes", |node| node.keyword(&quotes))?,
            skip_lines: fields.read("skip_lines", |node| node.integer(0..=u32::MAX.into()))?,
            skip_last_lines: fields.read("skip_last_lines", |node| node.integer(0..=MAX_LAST_LINES))?,
            null_values: fields.read("null_values", |node| one_or_more(node, null_value))?.unwrap_or_default(),
            is_adjacency: flag("adjacency")?,
            has_lists: flag("lists")?,
            needs_last_line_end: false,
            has_string_ids: flag("string_ids")?,
        })
    }
}

fn files(node: &Node) -> Result<Vec<(String, Option<String>)>, ConfigError> {
    let paths = |node: &Node, split: Option<String>| one_or_more(node, |path| Ok((path.text()?, split.clone())));
    match node.value().as_mapping() {
        None => paths(node, None),
        Some(splits) if splits.is_empty() => Err(node.expected("at least one split, such as `train: train.csv`")),
        Some(_) => {
            let by_split = node.entries()?.into_iter().map(|(split, node)| paths(&node, Some(split)));
            Ok(by_split.collect::<Result<Vec<_>, _>>()?.concat())
        }
    }
}

fn zone_name(node: &Node) -> Result<String, ConfigError> {
    let name = node.text()?;
    match TimeZone::get(&name) {
        Ok(_) => Ok(name),
        Err(_) => Err(node.expected("a zone such as `UTC` or `Asia/Shanghai` that this host's tzdata has")),
    }
}

fn one_or_more<'a, T>(
    node: &Node<'a>,
    read: impl Fn(&Node<'a>) -> Result<T, ConfigError>,
) -> Result<Vec<T>, ConfigError> {
    match node.value().as_sequence() {
        None => Ok(vec![read(node)?]),
        Some(items) if items.is_empty() => Err(node.expected("at least one value")),
        Some(_) => node.list_of(read),
    }
}

fn column(node: &Node) -> Result<ColumnRef, ConfigError> {
    match node.value().as_str() {
        Some(name) => Ok(ColumnRef::Name(name.to_owned())),
        None => (node.integer(0..=MAX_POSITION).map(ColumnRef::Position))
            .map_err(|_| node.expected("a column's name, or its position from 0")),
    }
}

fn character(node: &Node) -> Result<u8, ConfigError> {
    match node.value().as_str().map(str::as_bytes) {
        // Outside double quotes YAML leaves `\t` as two characters, and nothing else can be meant by them.
        Some(br"\t") => Ok(b'\t'),
        Some(&[byte]) if !matches!(byte, b'"' | b'\n' | b'\r') => Ok(byte),
        _ => Err(node.expected(r#"one ASCII character in quotes, such as "|" or "\t""#)),
    }
}
