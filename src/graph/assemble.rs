//! Puts a [`Graph`] together from its cache entry, and from the derived entries that a stream's options need.

use std::io;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::cache::{Cache, Entry};
use super::column::{ColumnData, Columns, Splits};
use super::compile::{self, Allowance, Workshop, adjacency, derived};
use super::error::listed;
use super::layout::{ColumnsLayout, Layout, Names};
use super::{Column, Csc, EdgeType, Graph, GraphError, GraphOptions, NodeType, Progress, TimeKind};
use crate::config::FeatureDtype;
use crate::frame::Dtype;
use crate::storage::Location;

/// The graph as it was compiled: all its edges, and its columns as they were stored.
pub fn plain(at: &Location, cache_key: &str, entry: &Arc<Entry>, layout: &Layout) -> io::Result<Graph> {
    let mut node_types = Vec::new();
    let mut contents = Vec::new();
    for (index, nodes) in layout.nodes.iter().enumerate() {
        let names = Names::nodes(index);
        let owner = format!("{at}: {}", compile::title("nodes", &nodes.name, layout.nodes.len()));
        contents.push(serde_json::json!([nodes.name, nodes.ids_hash, digest(entry, &names, &nodes.columns)?]));
        node_types.push(NodeType {
            name: nodes.name.clone(),
            count: nodes.count,
            columns: columns(entry, &names, &nodes.columns, nodes.count.into(), owner)?,
            id_type: nodes.id_type.clone(),
            ids: entry.file(&names.ids())?,
            ids_hash: nodes.ids_hash,
        });
    }

    let mut edge_types = Vec::new();
    for (index, edges) in layout.edges.iter().enumerate() {
        let names = Names::edges(index);
        let owner = format!("{at}: {}", compile::title("edges", &edges.name, layout.edges.len()));
        let (src, dst) = (names.file("src"), names.file("dst"));
        let ends_hash = xxh3_64(bytemuck::cast_slice(&[entry.checksum(&src)?, entry.checksum(&dst)?]));
        let digest = digest(entry, &names, &edges.columns)?;
        let shape = (&edges.name, edges.from, edges.to, &edges.reverse, edges.undirected);
        contents.push(serde_json::json!([shape, ends_hash, digest]));

        let node_count =
            |index: usize| layout.nodes.get(index).map(|nodes| nodes.count).ok_or(io::ErrorKind::InvalidData);
        let (sender_count, receiver_count) = (node_count(edges.from)?, node_count(edges.to)?);
        let forward = EdgeType {
            name: edges.name.clone(),
            from: edges.from,
            to: edges.to,
            count: edges.row_count.saturating_sub(edges.dropped_count),
            dropped_count: edges.dropped_count,
            reverse_of: None,
            columns: columns(entry, &names, &edges.columns, edges.row_count, owner)?,
            csc: csc(entry, &names, receiver_count, false)?,
            src: entry.array(&src, edges.row_count, 4)?,
            dst: entry.array(&dst, edges.row_count, 4)?,
            ends_hash,
            table_index: index,
        };
        let reverse = edges.reverse.clone().map(|name| {
            Ok::<_, io::Error>(EdgeType {
                name,
                from: edges.to,
                to: edges.from,
                reverse_of: Some(edge_types.len()),
                columns: forward.columns.clone(),
                csc: csc(entry, &names.direction(true), sender_count, false)?,
                src: forward.dst.clone(),
                dst: forward.src.clone(),
                ends_hash: !ends_hash,
                ..forward
            })
        });
        edge_types.extend([forward].into_iter().chain(reverse.transpose()?));
    }

    let all_columns =
        node_types.iter().map(|nodes| &nodes.columns).chain(edge_types.iter().map(|edges| &edges.columns));
    // The type of a column with no rows is its writer's guess.
    let (rowless, times): (Vec<_>, Vec<_>) =
        all_columns.filter_map(|columns| columns.role("time").ok()?).partition(|times| times.bytes().is_empty());
    let time_kind = TimeKind::common(if times.is_empty() { rowless } else { times }.iter().map(|times| times.dtype));
    Ok(Graph {
        location: at.clone(),
        cache_key: cache_key.to_owned(),
        content_hash: xxh3_64(&serde_json::to_vec(&contents)?),
        node_types,
        edge_types,
        time_kind,
        seeds: Default::default(),
        entries: vec![entry.clone()],
    })
}

/// What a type's columns hold, whatever their order.
fn digest(entry: &Entry, names: &Names, layout: &ColumnsLayout) -> io::Result<serde_json::Value> {
    let columns =
        layout.usable.iter().map(|column| Ok((&column.name, column.dtype.name(), entry.checksum(&column.file)?)));
    let mut columns = columns.collect::<io::Result<Vec<_>>>()?;
    columns.sort();
    let split_codes = layout.splits.as_ref().map(|_| entry.checksum(&names.file("split"))).transpose()?;
    Ok(serde_json::json!([columns, layout.splits, split_codes]))
}

fn columns(entry: &Entry, names: &Names, layout: &ColumnsLayout, row_count: u64, owner: String) -> io::Result<Columns> {
    let mut usable = Vec::new();
    for column in &layout.usable {
        let row_bytes = column.dtype.size_bytes().saturating_mul(column.width.unwrap_or(1));
        let data = ColumnData::new(entry.file(&column.file)?, entry.array(&column.file, row_count, row_bytes)?);
        let (name, alias) = (column.name.clone(), column.alias.clone());
        usable.push(Column { name, alias, dtype: column.dtype, width: column.width, data });
    }
    let splits = layout.splits.clone().map(|splits| {
        let (split_names, counts) = splits.into_iter().unzip();
        entry.array(&names.file("split"), row_count, 1).map(|codes| Splits { names: split_names, counts, codes })
    });
    let (unusable, unfit) = (layout.unusable.clone(), layout.unfit.clone());
    Ok(Columns { owner, usable, unusable, unfit, splits: splits.transpose()? })
}

fn csc(entry: &Entry, names: &Names, receiver_count: u32, has_times: bool) -> io::Result<Csc> {
    let (offsets, offset_count) = (names.file("offsets"), u64::from(receiver_count) + 1);
    let index_bytes = if entry.array(&offsets, offset_count, 8).is_ok() { 8 } else { 4 };
    let senders = entry.map(&names.file("senders"))?;
    let entry_count = senders.values::<u32>().len() as u64;
    Ok(Csc {
        is_wide: index_bytes == 8,
        offsets: entry.array(&offsets, offset_count, index_bytes)?,
        senders,
        edge_numbers: entry.array(&names.file("numbers"), entry_count, index_bytes)?,
        times: has_times.then(|| entry.array(&names.file("times"), entry_count, 8)).transpose()?,
        cumulative_weights: None,
    })
}

/// Swaps parts of a plain graph for derived ones. Each is an entry of its own, shared by all streams that need it.
pub struct Deriver<'a> {
    pub cache: &'a Cache,
    pub allowance: Allowance,
    pub progress: &'a Progress,
    pub layout: &'a Layout,
    pub cache_key: &'a str,
    pub entries: Vec<Arc<Entry>>,
    pub has_built: bool,
}

impl Deriver<'_> {
    pub fn apply(&mut self, graph: &mut Graph, options: &GraphOptions) -> Result<(), GraphError> {
        check(graph, options)?;
        let time_kind = options.by_time.then(|| graph.common_time_kind()).transpose()?;
        for (index, nodes) in graph.node_types.iter_mut().enumerate() {
            self.convert_features(&mut nodes.columns, &Names::nodes(index), options.feature_dtype)?;
        }
        for edges in &mut graph.edge_types {
            self.convert_features(&mut edges.columns, &Names::edges(edges.table_index), options.feature_dtype)?;
            self.derive_csc(edges, options, time_kind)?;
        }
        graph.entries.append(&mut self.entries);
        Ok(())
    }

    fn convert_features(
        &mut self,
        columns: &mut Columns,
        names: &Names,
        to: Option<FeatureDtype>,
    ) -> Result<(), GraphError> {
        let to = match to {
            None => return Ok(()),
            Some(FeatureDtype::Float32) => Dtype::Float32,
            Some(FeatureDtype::Float16) => Dtype::Float16,
            Some(FeatureDtype::Bfloat16) => Dtype::Bfloat16,
        };
        for (index, column) in columns.usable.iter_mut().enumerate().filter(|(_, column)| column.is_feature()) {
            if column.dtype != to {
                let file = names.column(index);
                let convert = |workshop: &Workshop| derived::convert(workshop, column, to, &file, &columns.owner);
                let entry = self.derive(&format!("{file} as {to}"), convert)?;
                let value_count = (column.bytes().len() / column.dtype.size_bytes()) as u64;
                let map = entry.array(&file, value_count, to.size_bytes());
                let data = map.and_then(|map| Ok(ColumnData::new(entry.file(&file)?, map)));
                (column.dtype, column.data) = (to, data.map_err(|error| self.cache.error(error))?);
            }
        }
        Ok(())
    }

    fn derive_csc(
        &mut self,
        edges: &mut EdgeType,
        options: &GraphOptions,
        time_kind: Option<TimeKind>,
    ) -> Result<(), GraphError> {
        let is_reverse = edges.reverse_of.is_some();
        let names = Names::edges(edges.table_index).direction(is_reverse);
        let ends = if is_reverse { [&edges.dst, &edges.src] } else { [&edges.src, &edges.dst] };
        let mut wanted =
            adjacency::Edges::all(self.layout, edges.table_index, is_reverse, ends.map(|end| end.values()));
        let mut recipe = names.file("adjacency");

        if let Some(splits) = edges.columns.splits.as_ref().filter(|_| !options.message_splits.is_empty()) {
            let mut codes: Vec<_> = options.message_splits.iter().filter_map(|name| splits.code(name)).collect();
            codes.sort_unstable();
            codes.dedup();
            if codes.iter().map(|&code| splits.counts[usize::from(code) - 1]).sum::<u64>() < edges.count {
                wanted.splits = Some((splits.codes.bytes(), std::array::from_fn(|code| codes.contains(&(code as u8)))));
                recipe += &format!(" of splits {codes:?}");
            }
        }
        if let Some(kind) = time_kind
            && let Some(times) = edges.columns.role("time")?
        {
            wanted.times = Some((times, kind));
            recipe += " by time";
        }
        if wanted.splits.is_some() || wanted.times.is_some() {
            let entry = self.derive(&recipe, |workshop| adjacency::write(workshop, &wanted, &names))?;
            let derived = csc(&entry, &names, self.layout.nodes[edges.to].count, wanted.times.is_some());
            edges.csc = derived.map_err(|error| self.cache.error(error))?;
        }

        if options.weighted
            && let Some(weights) = edges.columns.role("weight")?
        {
            let file = names.file("weights");
            let accumulate = |workshop: &Workshop| derived::accumulate(workshop, &edges.csc, weights, &file);
            let sums = self.derive(&format!("weights of {recipe}"), accumulate)?.array(
                &file,
                edges.csc.senders().len() as u64,
                8,
            );
            edges.csc.cumulative_weights = Some(sums.map_err(|error| self.cache.error(error))?);
        }
        Ok(())
    }

    /// `recipe` says all that shapes the entry, beyond the graph itself.
    fn derive(
        &mut self,
        recipe: &str,
        build: impl FnOnce(&Workshop) -> Result<(), GraphError>,
    ) -> Result<Arc<Entry>, GraphError> {
        let name = format!("{}.{:016x}", self.cache_key, xxh3_64(recipe.as_bytes()));
        let (entry, has_built) = self.cache.find_or_build(&name, self.progress, |staging| {
            build(&Workshop::new(staging, self.progress, self.allowance)).map(|()| recipe)
        })?;
        self.has_built |= has_built;
        self.entries.push(entry.clone());
        Ok(entry)
    }
}

/// Refuses options that the graph cannot satisfy, before any work is done for the others.
fn check(graph: &Graph, options: &GraphOptions) -> Result<(), GraphError> {
    let all_columns = || graph.edge_types.iter().map(|edges| &edges.columns);
    for (is_wanted, role, user) in [
        (options.weighted, "weight", "`sampler: weighted` needs"),
        (options.by_time, "time", "`temporal` and `sampler: recent` need"),
    ] {
        if is_wanted
            && all_columns()
                .try_fold(true, |lacks, columns| columns.role(role).map(|found| lacks && found.is_none()))?
        {
            let problem = format!("{user} a `{role}` column on the edges; add one, or set `{role}` in graph.yaml");
            return Err(GraphError::data(&graph.location, problem));
        }
    }

    if !options.message_splits.is_empty() {
        let mut known = std::collections::BTreeSet::new();
        let mut has_split_rows = false;
        for edges in &graph.edge_types {
            let Some(splits) = edges.columns.splits()? else { continue };
            known.extend(&splits.names);
            has_split_rows |= edges.count > 0;
        }
        if has_split_rows && !options.message_splits.iter().any(|name| known.contains(&name.to_ascii_lowercase())) {
            let (wanted, known) = (listed(&options.message_splits), listed(known));
            let problem =
                format!("no edge would carry messages: `message_splits` has {wanted}, but the edges have {known}");
            return Err(GraphError::data(&graph.location, problem));
        }
    }
    Ok(())
}
