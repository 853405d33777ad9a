//! `graph.yaml`: which tables make a graph, and how to read them.

use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64;

use super::graphs::{GraphsConfig, read_sizes};
use super::table::{TABLE_KEYS, TableConfig};
use super::yaml::{self, Fields, Node};
use super::{ConfigError, is_default};
use crate::storage::Location;

const MAX_TYPES: usize = 256;
const NODE_ROLES: [&str; 6] = ["id", "feat", "label", "split", "time", "graph"];
const EDGE_ROLES: [&str; 8] = ["src", "dst", "feat", "label", "split", "time", "weight", "graph"];
const JOINED_EDGE_ROLES: [&str; 5] = ["feat", "label", "split", "time", "weight"];
const TYPE_KEYS: [&str; 3] = ["type", "join", "graph_sizes"];
const EDGE_KEYS: [&str; 7] = ["from", "to", "reverse", "undirected", "directed", "dangling", "adjacency"];
const PLAIN_NODE_TYPE: &str = "node";
const PLAIN_EDGE_TYPE: &str = "edge";

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct GraphConfig {
    /// Nodes are in id order, and edges hold node numbers and are sorted by `dst`, then `src`.
    pub numbered: bool,
    /// Parts are only ever added, and nodes are numbered by the part that first names them.
    pub append: bool,
    /// With `append`: of all that the file says, whatever its layout and comments. Checkpoints depend on it.
    pub description_hash: u64,
    pub nodes: Vec<NodeConfig>,
    pub edges: Vec<EdgeConfig>,
    /// Left out where it has its default, as are the types' keys for graphs, so that the cache's keys stay.
    #[serde(skip_serializing_if = "is_default")]
    pub graphs: GraphsConfig,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct NodeConfig {
    pub name: String,
    pub table: TableConfig,
    /// Tables with more of its columns.
    pub joins: Vec<TableConfig>,
    /// Says how many of its rows each graph has.
    #[serde(skip_serializing_if = "is_default")]
    pub graph_sizes: Option<TableConfig>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct EdgeConfig {
    pub name: String,
    /// Indexes into [`GraphConfig::nodes`].
    pub from: usize,
    pub to: usize,
    pub reverse: Option<String>,
    pub undirected: bool,
    /// The user's word that a row the other way, in this table or another, is a different fact.
    pub directed: bool,
    pub table: TableConfig,
    /// Tables with more of its columns, row by row.
    #[serde(skip_serializing_if = "is_default")]
    pub joins: Vec<TableConfig>,
    #[serde(skip_serializing_if = "is_default")]
    pub graph_sizes: Option<TableConfig>,
}

/// What a folder with no `graph.yaml` is taken to be.
impl Default for GraphConfig {
    fn default() -> Self {
        let nodes = vec![NodeConfig::plain(PLAIN_NODE_TYPE.to_owned())];
        Self {
            numbered: false,
            append: false,
            description_hash: 0,
            nodes,
            edges: vec![EdgeConfig::plain()],
            graphs: GraphsConfig::default(),
        }
    }
}

impl NodeConfig {
    fn plain(name: String) -> Self {
        Self { name, table: TableConfig::default(), joins: Vec::new(), graph_sizes: None }
    }

    fn read(fields: &Fields, name: String) -> Result<Self, ConfigError> {
        let table = TableConfig::read(fields, &NODE_ROLES)?;
        let joins = table.read_joins(fields, &["dangling"], &NODE_ROLES)?;
        let graph_sizes = sizes_of(fields, [&table].into_iter().chain(&joins))?;
        Ok(Self { name, table, joins, graph_sizes })
    }
}

impl EdgeConfig {
    fn plain() -> Self {
        let (name, table) = (PLAIN_EDGE_TYPE.to_owned(), TableConfig::default());
        Self {
            name,
            from: 0,
            to: 0,
            reverse: None,
            undirected: false,
            directed: false,
            table,
            joins: Vec::new(),
            graph_sizes: None,
        }
    }
}

impl GraphConfig {
    pub const KEYS: &[&str] = &["numbered", "append", "nodes", "edges", "graphs", "local_ids"];

    pub fn parse(bytes: &[u8], file: &Location) -> Result<Self, ConfigError> {
        let document = yaml::parse(bytes, file)?;
        let fields = Node::root(&document, file).fields(Self::KEYS)?;
        let numbered = fields.read("numbered", Node::boolean)?.unwrap_or(false);
        let append = fields.read("append", Node::boolean)?.unwrap_or(false);
        let mut described = serde_json::to_value(&document).unwrap_or_default();
        described.sort_all_objects();
        let description_hash = if append { xxh3_64(described.to_string().as_bytes()) } else { 0 };
        let graphs = GraphsConfig::read(&fields)?;
        let mut config = Self { numbered, append, description_hash, nodes: Vec::new(), edges: Vec::new(), graphs };

        let entries = fields.read("nodes", type_entries)?.unwrap_or_default();
        for entry in &entries {
            let fields = entry.fields(&[&TYPE_KEYS[..], &TABLE_KEYS, &NODE_ROLES].concat())?;
            let name = type_name(&fields, entries.len(), PLAIN_NODE_TYPE)?;
            if config.nodes.iter().any(|nodes| nodes.name == name) {
                return Err(entry.error(format!("the node type {name:?} is listed twice; give `files` a list instead")));
            }
            config.nodes.push(NodeConfig::read(&fields, name)?);
        }

        let listed_count = config.nodes.len();
        let entries = fields.read("edges", type_entries)?.unwrap_or_default();
        for entry in &entries {
            let fields = entry.fields(&[&TYPE_KEYS[..], &TABLE_KEYS, &EDGE_KEYS, &EDGE_ROLES].concat())?;
            let name = type_name(&fields, entries.len(), PLAIN_EDGE_TYPE)?;
            let edges = config.read_edges(&fields, name, listed_count)?;
            config.edges.push(edges);
            let names: Vec<_> = config
                .edges
                .iter()
                .flat_map(|edges| [&edges.name].into_iter().chain(&edges.reverse))
                .cloned()
                .collect();
            super::lists::check_distinct(entry, &names)?;
        }

        config.graphs.lists_no_edges = entries.is_empty() && fields.get("edges").is_some();
        config.settle_graphs(&fields)?;
        if config.edges.is_empty() && listed_count <= 1 {
            config.edges.push(EdgeConfig::plain());
        } else if config.edges.is_empty() && !(config.graphs.lists_no_edges && config.graphs.is_meant != Some(false)) {
            return Err(fields.error("`edges` is missing; with several node types, list each edge type there"));
        }
        if append && (numbered || config.tables_mut().any(|table| table.is_joined)) {
            return Err(
                fields.error("`append` cannot go with `numbered` or `join`, which need whole tables; remove one")
            );
        }
        if config.nodes.is_empty() {
            config.nodes = Self::default().nodes;
        }
        Ok(config)
    }

    /// Those of the types and of the graphs, with the joined ones.
    pub fn tables_mut(&mut self) -> impl Iterator<Item = &mut TableConfig> {
        let of_nodes = self.nodes.iter_mut().map(|nodes| (&mut nodes.table, &mut nodes.joins));
        let of_edges = self.edges.iter_mut().map(|edges| (&mut edges.table, &mut edges.joins));
        let all = of_nodes.chain(of_edges).chain([(&mut self.graphs.table, &mut self.graphs.joins)]);
        all.flat_map(|(own, joins)| [own].into_iter().chain(joins))
    }

    /// Any key about graphs says that the folder holds many. Refuses those that contradict each other.
    fn settle_graphs(&mut self, fields: &Fields) -> Result<(), ConfigError> {
        let counts_nodes = self.nodes.iter().any(|nodes| nodes.graph_sizes.is_some());
        let has_sizes = counts_nodes || self.edges.iter().any(|edges| edges.graph_sizes.is_some());
        let (has_local_ids, names_role) =
            (self.graphs.has_local_ids(), self.tables_mut().any(|table| table.columns_of("graph").is_some()));
        let is_implied = has_sizes || has_local_ids || names_role;
        let problem = match () {
            () if is_implied && self.graphs.is_meant == Some(false) => {
                "`graphs: false` says that the folder is one graph, so `graph`, `graph_sizes` and `local_ids` have no \
                 meaning; remove it or them"
            }
            () if self.append && (has_sizes || has_local_ids) => {
                "`append` cannot go with `graph_sizes` or `local_ids`; give each node a `graph`, and an id that no other \
                 node of its type has"
            }
            () if self.numbered && has_local_ids => {
                "with `numbered` the edges hold node numbers, so it cannot go with `local_ids`; remove one"
            }
            () if counts_nodes && self.graphs.local_ids.is_none() && !self.graphs.lists_no_edges => {
                "beside `graph_sizes`, edges may count the nodes of their own graph, as OGB's do, or those of all \
                 graphs; at the top, write `local_ids: true` or `local_ids: false`"
            }
            () => {
                self.graphs.is_meant = self.graphs.is_meant.or(is_implied.then_some(true));
                return Ok(());
            }
        };
        Err(fields.error(problem))
    }

    fn read_edges(&mut self, fields: &Fields, name: String, listed_count: usize) -> Result<EdgeConfig, ConfigError> {
        let table = TableConfig::read(fields, &EDGE_ROLES)?;
        let mut edges = EdgeConfig {
            name,
            from: self.end_type(fields, "from", listed_count)?,
            to: self.end_type(fields, "to", listed_count)?,
            reverse: fields.read("reverse", read_name)?,
            undirected: fields.read("undirected", Node::boolean)?.unwrap_or(false),
            directed: fields.read("directed", Node::boolean)?.unwrap_or(false),
            joins: table.read_joins(fields, &[], &JOINED_EDGE_ROLES)?,
            graph_sizes: sizes_of(fields, [&table].into_iter())?,
            table,
        };
        if !edges.joins.is_empty() && edges.table.drops_dangling {
            return Err(
                fields.error("`join` matches edges row by row, so it cannot go with `dangling: drop`; remove one")
            );
        }
        if edges.joins.iter().any(|join| join.has_split_files() || join.id_from_row.is_some()) {
            return Err(fields.error(
                "`join` matches edges row by row, so its tables can have no `id_from_row` and no map of `files`",
            ));
        }
        // A table with a foreign key is listed twice, and its rows have the same ids both times.
        let mut ends = [edges.from, edges.to].into_iter().map(|end| &self.nodes[end].table);
        if let Some(own) = ends.find(|nodes| !nodes.files.is_empty() && nodes.files == edges.table.files) {
            edges.table.id_from_row = edges.table.id_from_row.or(own.id_from_row);
        }
        if edges.undirected && edges.from != edges.to {
            return Err(fields.error("`undirected` needs one node type at both ends; between two types, use `reverse`"));
        }
        if edges.undirected && edges.directed {
            return Err(fields.error("`undirected` and `directed` cannot both be true; remove one"));
        }
        if let (Some(node), false) = (fields.get("directed"), edges.directed || edges.undirected) {
            return Err(node.error("`false` adds no edge; if each row is a link both ways, write `undirected: true`"));
        }
        if edges.undirected && edges.reverse.is_some() {
            return Err(fields.error("`undirected` edges already go both ways; remove it or `reverse`"));
        }
        Ok(edges)
    }

    /// The index of the node type that `from` or `to` names. One that `nodes` does not list is added.
    fn end_type(&mut self, fields: &Fields, key: &str, listed_count: usize) -> Result<usize, ConfigError> {
        let has_no_ends = fields.get("from").or(fields.get("to")).is_none();
        let name = match &self.nodes[..] {
            [] if has_no_ends => PLAIN_NODE_TYPE.to_owned(),
            [only] if has_no_ends => only.name.clone(),
            _ => read_name(fields.require(key)?)?,
        };
        if let Some(index) = self.nodes.iter().position(|nodes| nodes.name == name) {
            return Ok(index);
        }
        // A slip of the finger would otherwise make a type of its own, with no features.
        let is_near = |nodes: &&NodeConfig| {
            strsim::normalized_damerau_levenshtein(&nodes.name.to_lowercase(), &name.to_lowercase()) >= 0.7
        };
        if let Some(near) = self.nodes[..listed_count].iter().find(is_near) {
            let problem =
                format!("unknown node type {name:?}; did you mean {:?}? If not, list it in `nodes`", near.name);
            return Err(fields.require(key)?.error(problem));
        }
        self.nodes.push(NodeConfig::plain(name));
        Ok(self.nodes.len() - 1)
    }
}

/// `tables` are the type's.
fn sizes_of<'a>(
    fields: &Fields,
    mut tables: impl Iterator<Item = &'a TableConfig>,
) -> Result<Option<TableConfig>, ConfigError> {
    let sizes = fields.read("graph_sizes", read_sizes)?;
    if sizes.is_some() && tables.any(|table| table.columns_of("graph").is_some()) {
        return Err(fields.error("`graph` and `graph_sizes` both give each row its graph; remove one"));
    }
    Ok(sizes)
}

fn type_entries<'a>(node: &Node<'a>) -> Result<Vec<Node<'a>>, ConfigError> {
    let entries = node.list().map_err(|_| node.expected("a list with one entry per type, each starting with `-`"))?;
    if entries.len() > MAX_TYPES {
        return Err(node.error(format!("{} types are over the limit of {MAX_TYPES}", entries.len())));
    }
    Ok(entries)
}

fn type_name(fields: &Fields, type_count: usize, only_name: &str) -> Result<String, ConfigError> {
    match fields.get("type") {
        None if type_count == 1 => Ok(only_name.to_owned()),
        _ => read_name(fields.require("type")?),
    }
}

fn read_name(node: &Node) -> Result<String, ConfigError> {
    let name = node.text()?;
    if name.len() > 255 || name.contains(char::is_control) {
        return Err(node.expected("a name of at most 255 bytes with no control character"));
    }
    Ok(name)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::ColumnRef;

    fn parse(text: &str) -> Result<GraphConfig, String> {
        GraphConfig::parse(text.as_bytes(), &Location::parse("/g/graph.yaml").unwrap())
            .map_err(|error| error.to_string())
    }

    #[test]
    fn what_is_left_out_is_as_in_a_plain_folder() {
        assert_eq!(parse("numbered: no").unwrap(), GraphConfig::default());
        assert_eq!(parse("edges: [{dangling: error}]").unwrap(), GraphConfig::default());
    }

    #[test]
    fn types_columns_and_text_settings_are_read() {
        let config = parse(
            r#"
nodes: [{type: movie, files: "movies/*.csv", id: movieId, feat: [a, 2]}]
edges:
  - {type: rates, from: user, to: movie, reverse: rated_by, header: false, delimiter: '\t', time: 3, dangling: drop}"#,
        )
        .unwrap();
        assert_eq!(config.nodes.iter().map(|nodes| &nodes.name).collect::<Vec<_>>(), ["movie", "user"]);
        assert_eq!(config.nodes[0].table.roles[1], ("feat", vec![ColumnRef::Name("a".into()), ColumnRef::Position(2)]));
        let [rates] = &config.edges[..] else { panic!("one edge type") };
        assert_eq!((rates.from, rates.to, rates.reverse.as_deref()), (1, 0, Some("rated_by")));
        assert!(rates.table.drops_dangling && rates.table.is_headerless() && rates.table.text.delimiter == Some(b'\t'));
    }

    #[test]
    fn errors_name_the_key_and_the_cure() {
        for (text, expected) in [
            ("", "the file is empty"),
            ("edges: {files: a.csv}", "`edges`: expected a list with one entry per type"),
            ("edges: [{file: a.csv}]", "`edges[0].file`: unknown key; did you mean `files`?"),
            ("edges: [{delimiter: '::'}]", "`edges[0].delimiter`: expected one ASCII character"),
            ("edges: [{src: -1}]", "`edges[0].src`: expected a column's name, or its position from 0, found -1"),
            ("edges: [{type: a}, {files: b}]", "`edges[1]`: `type` is missing"),
            ("edges: [{type: a, reverse: a}]", "expected unique names, found \"a\" twice"),
            ("edges: [{from: a, to: b, undirected: true}]", "use `reverse`"),
            ("edges: [{directed: true, undirected: true}]", "cannot both be true"),
            ("edges: [{directed: false}]", "write `undirected: true`"),
            ("edges: [{feat: false}]", "`edges[0].feat`: expected a column's name"),
            ("nodes: [{id: a, id_from_row: 0}]", "`id` and `id_from_row` both give the ids"),
            ("nodes: [{join: [{label: a}]}]", "`nodes[0].join[0]`: `files` is missing"),
            ("edges: [{files: {train: a}, split: s}]", "`files` gives each row its split"),
            ("edges: [{adjacency: true, header: true}]", "`adjacency` lines have no columns"),
            ("edges: [{partition_timezone: Mars}]", "expected a zone such as `UTC`"),
            ("edges: [{from: a}]", "`to` is missing"),
            ("nodes: [{type: user}]\nedges: [{from: users, to: user}]", "did you mean \"user\"?"),
            ("nodes: [{type: a}, {type: b}]", "`edges` is missing"),
        ] {
            let error = parse(text).unwrap_err();
            assert!(error.starts_with("/g/graph.yaml: ") && error.contains(expected), "{text:?} gave {error}");
        }
    }
}
