//! Gives a graph what a stream's options need of it.

use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::assemble::csc;
use super::build::adjacency::{self, EdgeTimes};
use super::build::{Allowance, CompileContext, derived};
use super::cache::{Cache, CacheEntry};
use super::catalog::{Catalog, FileNames};
use super::{CompileError, leaks};
use crate::config::FeatureDtype;
use crate::frame::Dtype;
use crate::graph::{Column, ColumnData, Columns, EdgeType, Graph, GraphOptions, NodeType, NodesByTime, TimeKind};
use crate::text::listed;
use crate::work::Progress;

/// Swaps parts of a plain graph for derived ones. Each is an entry of its own, shared by all streams that need it.
pub struct Deriver<'a> {
    pub cache: &'a Cache,
    pub allowance: Allowance,
    pub progress: &'a Progress,
    pub catalog: &'a Catalog,
    pub cache_key: &'a str,
    pub entries: Vec<Arc<CacheEntry>>,
    pub has_built: bool,
}

impl Deriver<'_> {
    pub fn apply(&mut self, graph: &mut Graph, options: &GraphOptions) -> Result<(), CompileError> {
        leaks::check(graph, self.catalog, options)?;
        check(graph, options)?;
        let time_kind = options.by_time.then(|| graph.common_time_kind()).transpose()?;
        for (index, nodes) in graph.node_types.iter_mut().enumerate() {
            self.convert_features(&mut nodes.columns, &FileNames::nodes(index), options.feature_dtype)?;
        }
        for edges in &mut graph.edge_types {
            self.convert_features(&mut edges.columns, &FileNames::edges(edges.table_index), options.feature_dtype)?;
            self.derive_csc(edges, &graph.node_types[edges.from], options, time_kind)?;
        }
        if let Some(kind) = time_kind.filter(|_| options.orders_nodes) {
            for (index, nodes) in graph.node_types.iter_mut().enumerate() {
                if graph.edge_types.iter().any(|edges| edges.to == index && edges.columns.has("time")) {
                    self.order_nodes(nodes, &FileNames::nodes(index), kind)?;
                }
            }
        }
        for entry in self.entries.drain(..) {
            graph.size_bytes += entry.size_bytes();
            graph.holds.push(entry);
        }
        Ok(())
    }

    fn convert_features(
        &mut self,
        columns: &mut Columns,
        names: &FileNames,
        to: Option<FeatureDtype>,
    ) -> Result<(), CompileError> {
        let to = match to {
            None => return Ok(()),
            Some(FeatureDtype::Float32) => Dtype::Float32,
            Some(FeatureDtype::Float16) => Dtype::Float16,
            Some(FeatureDtype::Bfloat16) => Dtype::Bfloat16,
        };
        for (index, column) in columns.usable.iter_mut().enumerate().filter(|(_, column)| column.is_feature()) {
            if column.dtype != to {
                let file = names.column(index);
                let convert = |context: &CompileContext| derived::convert(context, column, to, &file, &columns.owner);
                let entry = self.derive(&format!("{file} as {to}"), convert)?;
                let value_count = (column.bytes().len() / column.dtype.size_bytes()) as u64;
                let map = entry.array(&file, value_count, to.size_bytes());
                let data = map.and_then(|map| Ok(ColumnData::new(entry.file(&file)?, map)));
                (column.dtype, column.data) = (to, data.map_err(|error| self.cache.error(error))?);
            }
        }
        Ok(())
    }

    fn order_nodes(&mut self, nodes: &mut NodeType, names: &FileNames, kind: TimeKind) -> Result<(), CompileError> {
        let Some(times) = times_of_nodes(nodes)? else { return Ok(()) };
        let file = names.file("by_time");
        let entry = self.derive(&file, |context| derived::order_by_time(context, times, kind, &file))?;
        let order = entry.array(&file, nodes.count.into(), 4).map_err(|error| self.cache.error(error))?;
        nodes.by_time = Some(NodesByTime { times: times.clone(), kind, order });
        Ok(())
    }

    fn derive_csc(
        &mut self,
        edges: &mut EdgeType,
        senders: &NodeType,
        options: &GraphOptions,
        time_kind: Option<TimeKind>,
    ) -> Result<(), CompileError> {
        let is_reverse = edges.reverse_of.is_some();
        let names = FileNames::edges(edges.table_index).direction(is_reverse);
        let ends = if is_reverse { [&edges.dst, &edges.src] } else { [&edges.src, &edges.dst] };
        let mut wanted =
            adjacency::Edges::all(self.catalog, edges.table_index, is_reverse, ends.map(|end| end.values()));
        let mut recipe = names.file("adjacency");

        if let Some(splits) = edges.columns.splits.as_ref().filter(|_| !options.message_splits.is_empty()) {
            let is_kept = splits.select(&options.message_splits);
            if splits.count(&is_kept) < edges.count {
                edges.message_codes = Some(is_kept);
                wanted.splits = Some((splits.codes.bytes(), is_kept));
                let codes: Vec<_> = (0..is_kept.len()).filter(|&code| is_kept[code]).collect();
                recipe += &format!(" of splits {codes:?}");
            }
        }
        if let Some(kind) = time_kind
            && let Some(times) = times_of(&edges.columns, senders, options)?
        {
            wanted.times = Some((times, kind));
            recipe += " by time";
        }
        if wanted.splits.is_some() || wanted.times.is_some() {
            let entry = self.derive(&recipe, |context| adjacency::write(context, &wanted, &names))?;
            let derived = csc(&entry, &names, self.catalog.nodes[edges.to].count, wanted.times.is_some());
            edges.csc = derived.map_err(|error| self.cache.error(error))?;
        }

        if options.weighted
            && let Some(weights) = edges.columns.role("weight")?
        {
            let file = names.file("weights");
            let accumulate = |context: &CompileContext| derived::accumulate(context, &edges.csc, weights, &file);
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
        build: impl FnOnce(&CompileContext) -> Result<(), CompileError>,
    ) -> Result<Arc<CacheEntry>, CompileError> {
        let name = format!("{}.{:016x}", self.cache_key, xxh3_64(recipe.as_bytes()));
        let (entry, has_built) = self.cache.find_or_build(&name, self.progress, |staging| {
            build(&CompileContext::new(staging, self.progress, self.allowance)).map(|()| recipe)
        })?;
        self.has_built |= has_built;
        self.entries.push(entry.clone());
        Ok(entry)
    }
}

/// The times that a type's edges are sorted and seen by.
fn times_of<'a>(
    edges: &'a Columns,
    senders: &'a NodeType,
    options: &GraphOptions,
) -> Result<Option<EdgeTimes<'a>>, CompileError> {
    Ok(match edges.role("time")? {
        Some(own) => Some(EdgeTimes::Own(own)),
        None if options.temporal_nodes => times_of_nodes(senders)?.map(EdgeTimes::OfSender),
        None => None,
    })
}

fn times_of_nodes(nodes: &NodeType) -> Result<Option<&Column>, CompileError> {
    nodes.columns.role("time").map_err(|fault| {
        CompileError::message(format!(
            "{fault}. Under `temporal` a node exists from its `time` on; if that is not meant, write \
             `temporal: {{nodes: false}}`, or `time: false` in graph.yaml"
        ))
    })
}

/// Refuses options that the graph cannot satisfy, before any work is done for the others.
fn check(graph: &Graph, options: &GraphOptions) -> Result<(), CompileError> {
    if options.temporal {
        let nodes = graph.node_types.iter().map(|nodes| &nodes.columns).filter(|_| options.temporal_nodes);
        let mut all_columns = nodes.chain(graph.edge_types.iter().map(|edges| &edges.columns));
        if let Some(Columns { owner, date_columns, .. }) = all_columns.find(|columns| !columns.date_columns.is_empty())
        {
            return Err(CompileError::message(format!(
                "{owner} have no `time`, but have dates in {}, which `temporal` would ignore; in graph.yaml, give \
                 them `time: COLUMN` if that says when each came to be, or else `time: false`",
                listed(date_columns)
            )));
        }
    }

    let (mut has_weights, mut has_times) = (false, false);
    for edges in &graph.edge_types {
        has_weights |= options.weighted && edges.columns.role("weight")?.is_some();
        has_times |= options.by_time && times_of(&edges.columns, &graph.node_types[edges.from], options)?.is_some();
    }
    for (is_lacking, role, user) in [
        (options.weighted && !has_weights, "weight", "`sampler: weighted` needs"),
        (options.by_time && !has_times, "time", "`temporal` and `sampler: recent` need"),
    ] {
        if is_lacking {
            let problem = format!("{user} a `{role}` column on the edges; add one, or set `{role}` in graph.yaml");
            return Err(CompileError::data(&graph.location, problem));
        }
    }
    Ok(())
}
