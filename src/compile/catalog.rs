//! What the manifest of a compiled graph says, and the names of its files.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::growth::Growth;
use crate::frame::Dtype;
use crate::graph::DurationUnit;
use crate::storage::Location;

/// Part of each entry's name. Raise it with any change here, or to what a compile makes of the same tables: older
/// entries are then never found, and leave by eviction.
pub const CATALOG_VERSION: u64 = 5;
/// In the cache, this stands for the graph's folder at the start of a message. No path holds it.
const FOLDER_MARK: &str = "\0";

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Catalog {
    pub nodes: Vec<NodeCatalog>,
    pub edges: Vec<EdgeCatalog>,
    /// Where the folder holds many small graphs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub graphs: Option<NodeCatalog>,
    /// With `append`.
    pub growth: Option<Growth>,
}

impl Catalog {
    /// Each type's columns and then the graphs', with their numbers of rows.
    pub fn all_columns(&self) -> impl Iterator<Item = (&ColumnsCatalog, u64)> {
        let of_nodes = self.nodes.iter().map(|nodes| (&nodes.columns, nodes.count.into()));
        let of_graphs = self.graphs.iter().map(|graphs| (&graphs.columns, graphs.count.into()));
        of_nodes.chain(self.edges.iter().map(|edges| (&edges.columns, edges.row_count))).chain(of_graphs)
    }

    /// As the cache keeps it, so that the same tables in two folders are one entry.
    pub fn without_folder(self, folder: &Location) -> Self {
        self.with_folders_replaced(&folder.to_string(), FOLDER_MARK)
    }

    pub fn with_folder(self, folder: &Location) -> Self {
        self.with_folders_replaced(FOLDER_MARK, &folder.to_string())
    }

    fn with_folders_replaced(mut self, old: &str, new: &str) -> Self {
        let of_nodes = self.nodes.iter_mut().chain(&mut self.graphs).map(|nodes| &mut nodes.columns);
        for columns in of_nodes.chain(self.edges.iter_mut().map(|edges| &mut edges.columns)) {
            let doubts = columns.usable.iter_mut().filter_map(|column| column.texts.as_mut()?.doubt.as_mut());
            let reasons = columns.unusable.iter_mut().chain(&mut columns.unfit).map(|(_, message)| message);
            for message in reasons.chain(doubts) {
                if let Some(rest) = message.strip_prefix(old).filter(|rest| rest.starts_with(['/', ':'])) {
                    *message = format!("{new}{rest}");
                }
            }
        }
        self
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct NodeCatalog {
    pub name: String,
    pub count: u32,
    /// `int64`, `uint64` or `string`.
    pub id_type: String,
    pub ids_hash: u64,
    pub columns: ColumnsCatalog,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EdgeCatalog {
    pub name: String,
    pub from: usize,
    pub to: usize,
    pub reverse: Option<String>,
    pub undirected: bool,
    pub directed: bool,
    pub row_count: u64,
    pub dropped_count: u64,
    /// Whether the rows are in order of `dst`, then `src`.
    pub is_sorted: bool,
    pub columns: ColumnsCatalog,
    /// The other tables whose edges this one has backwards.
    pub mirrors: Vec<Mirror>,
    /// A link whose rows are in two splits.
    pub split_link: Option<SplitLink>,
    /// One whose rows do not differ in `time`.
    pub split_event: Option<SplitLink>,
}

/// Says that a table has another's edges backwards.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mirror {
    /// Into [`Catalog::edges`].
    pub original: usize,
    /// Whether one of the two is called `rev_` and the other's name.
    pub is_named: bool,
    /// The original's splits that have edges here which are not marked as theirs. None stands for rows in no split.
    pub unmarked_splits: Vec<Option<String>>,
    pub has_other_times: bool,
}

/// Two edges between the same nodes, each with its number and its split.
pub type SplitLink = [(u64, String); 2];

/// As [`Columns`](crate::graph::Columns).
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ColumnsCatalog {
    pub usable: Vec<ColumnCatalog>,
    pub unusable: Vec<(String, String)>,
    pub unfit: Vec<(String, String)>,
    /// Names and row counts, in the order of their codes.
    pub splits: Option<Vec<(String, u64)>>,
    pub denied_roles: Vec<String>,
    pub date_columns: Vec<String>,
}

impl ColumnsCatalog {
    pub fn denies(&self, role: &str) -> bool {
        self.denied_roles.iter().any(|denied| denied == role)
    }

    pub fn times(&self) -> Option<&ColumnCatalog> {
        self.usable.iter().find(|column| column.name == "time" && column.width.is_none() && !self.denies("time"))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ColumnCatalog {
    pub name: String,
    pub alias: Option<String>,
    pub dtype: Dtype,
    pub width: Option<usize>,
    pub duration_unit: Option<DurationUnit>,
    pub feature_names: Arc<[String]>,
    pub file: String,
    /// If it holds text.
    pub texts: Option<TextCatalog>,
}

impl ColumnCatalog {
    /// For text: its different values.
    pub fn values_file(&self) -> String {
        format!("{}.values", self.file)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TextCatalog {
    pub rows: TextCounts,
    /// Of the different ones.
    pub values: TextCounts,
    /// Why it cannot be gathered if it seems to hold numbers. None if it is listed under `categories`.
    pub doubt: Option<String>,
}

impl TextCatalog {
    /// One stray word makes text of a column of numbers, whose codes would be no use and look like numbers.
    pub fn refusal(&self) -> Option<&String> {
        self.doubt.as_ref().filter(|_| [self.rows, self.values].iter().any(|it| it.others >= it.words.max(1)))
    }
}

/// A mark such as `?` counts as neither.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct TextCounts {
    pub words: u64,
    /// Those that look like numbers, booleans, dates or lists.
    pub others: u64,
}

impl std::ops::AddAssign for TextCounts {
    fn add_assign(&mut self, more: Self) {
        self.words += more.words;
        self.others += more.others;
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SeedRowsCatalog {
    pub row_count: u64,
    pub dropped_count: u64,
    pub columns: ColumnsCatalog,
    /// Of each row, if a column lists them.
    pub negative_count: Option<usize>,
    /// For seed edges: the nodes that the type of `dst` had.
    pub receiver_count: u32,
    /// As in [`SeedTable`](crate::graph::SeedTable).
    pub parts: Vec<(String, u64)>,
}

/// Names the files of one type.
#[derive(Clone, Debug)]
pub struct FileNames {
    of_type: String,
    /// Sets the columns of a joined table apart.
    of_table: String,
}

impl FileNames {
    fn new(of_type: String) -> Self {
        Self { of_type, of_table: String::new() }
    }

    /// For the rows of new parts, until they are put after the others.
    pub fn added(&self) -> Self {
        Self::new(self.file("added"))
    }

    pub fn joined(&self, index: usize) -> Self {
        Self { of_table: format!("join{index}."), ..self.clone() }
    }

    pub fn nodes(index: usize) -> Self {
        Self::new(format!("nodes{index}"))
    }

    pub fn edges(index: usize) -> Self {
        Self::new(format!("edges{index}"))
    }

    pub fn graphs() -> Self {
        Self::new("graphs".to_owned())
    }

    pub fn seeds() -> Self {
        Self::new("seeds".to_owned())
    }

    /// For the reverse of an edge type, which has adjacency files of its own.
    pub fn direction(self, is_reverse: bool) -> Self {
        if is_reverse { Self::new(self.file("reverse")) } else { self }
    }

    /// `src`, `dst` and `split`; `offsets`, `senders`, `numbers`, `times` and `weights`; `by_time`; `graph`,
    /// `starts` and `listed`.
    pub fn file(&self, kind: &str) -> String {
        format!("{}.{kind}", self.of_type)
    }

    pub fn ids(&self) -> String {
        self.file("ids")
    }

    pub fn column(&self, index: usize) -> String {
        self.file(&format!("{}column{index}", self.of_table))
    }
}

/// How messages call a type: "the `user` nodes", or "the nodes" if there are no others.
pub fn title(noun: &str, type_name: &str, type_count: usize) -> String {
    if type_count == 1 { format!("the {noun}") } else { format!("the `{type_name}` {noun}") }
}
