//! Gives a graph what a stream's options need of it.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::assemble::csc;
use super::build::adjacency;
use super::build::edge_rows::{EdgeTimes, Edges};
use super::build::{Allowance, CompileContext, derived, int8};
use super::cache::{Cache, CacheEntry, Lookup, is_graph_name};
use super::catalog::{Catalog, FileNames};
use super::{CompileError, leaks};
use crate::config::FeatureDtype;
use crate::frame::Dtype;
use crate::graph::{
    Column, ColumnData, Columns, EdgeType, Graph, GraphOptions, NodeType, NodesByTime, Scales, TimeKind, TimedEdge,
};
use crate::text::listed;
use crate::work::Progress;

/// Swaps parts of a plain graph for derived ones. Each kind is one entry for all of the graph's types, so that many
/// types take few files, and is shared by all streams that need it.
pub struct Deriver<'a> {
    pub cache: &'a Cache,
    pub allowance: Allowance,
    pub progress: &'a Progress,
    pub catalog: &'a Catalog,
    /// The graph's own, and then those derived so far.
    pub entries: Vec<Arc<CacheEntry>>,
    pub has_built: bool,
}

impl Deriver<'_> {
    pub fn apply(&mut self, graph: &mut Graph, options: &GraphOptions) -> Result<(), CompileError> {
        leaks::check(graph, self.catalog, options)?;
        check(graph, options)?;
        let time_kind = options.by_time.then(|| graph.common_time_kind()).transpose()?;
        match options.feature_dtype {
            Some(FeatureDtype::Float32) => self.convert_features(graph, Dtype::Float32)?,
            Some(FeatureDtype::Float16) => self.convert_features(graph, Dtype::Float16)?,
            Some(FeatureDtype::Bfloat16) => self.convert_features(graph, Dtype::Bfloat16)?,
            Some(FeatureDtype::Int8) => self.encode_features(graph)?,
            None => {}
        }
        let adjacencies = self.derive_adjacencies(graph, options, time_kind)?;
        if options.weighted {
            self.add_up_weights(graph, &adjacencies)?;
        }
        if options.orders_edges {
            self.order_edges(graph, &adjacencies)?;
        }
        if let Some(kind) = time_kind.filter(|_| options.orders_nodes) {
            self.order_nodes(graph, kind)?;
        }
        for entry in self.entries.drain(1..) {
            graph.size_bytes += entry.size_bytes();
            graph.files.extend(entry.files().cloned());
            graph.holds.push(entry);
        }
        Ok(())
    }

    fn convert_features(&mut self, graph: &mut Graph, to: Dtype) -> Result<(), CompileError> {
        let of_nodes = graph.node_types.iter_mut().enumerate();
        let of_nodes = of_nodes.map(|(index, nodes)| (FileNames::nodes(index), &mut nodes.columns));
        let of_edges =
            graph.edge_types.iter_mut().map(|edges| (FileNames::edges(edges.table_index), &mut edges.columns));
        // Nobody else holds a graph that is being put together.
        let whole = graph.whole.as_mut().and_then(Arc::get_mut);
        let of_graphs = whole.map(|whole| (FileNames::graphs(), &mut whole.table.columns));
        let mut wanted = Vec::new();
        for (names, Columns { usable, owner, .. }) in of_nodes.chain(of_edges).chain(of_graphs) {
            let features =
                usable.iter_mut().enumerate().filter(|(_, column)| column.is_feature() && column.dtype != to);
            wanted.extend(features.map(|(index, column)| (names.column(index), column, owner.clone())));
        }
        if wanted.is_empty() {
            return Ok(());
        }
        // A reverse type has the files of its edges.
        let by_file: BTreeMap<_, _> = wanted.iter().map(|(file, column, owner)| (file, (&**column, owner))).collect();
        let (recipe, growth) = (format!("features as {to}"), self.catalog.growth.as_ref());
        let earlier = growth.and_then(|growth| growth.grown_from.as_deref()).filter(|name| is_graph_name(name));
        let earlier = earlier.map(|name| self.cache.find(Lookup::Name(&entry_name(name, &recipe)), self.progress));
        let earlier = earlier.transpose()?.flatten();
        let entry = self.derive(&recipe, |context| {
            growth.iter().for_each(|_| context.allow_growth());
            let convert = |(file, (column, owner)): (&&String, &(&Column, &String))| {
                derived::convert(context, column, to, file, owner, earlier.as_deref())
            };
            by_file.iter().try_for_each(convert)
        })?;
        for (file, column, _) in wanted {
            let value_count = (column.bytes().len() / column.dtype.size_bytes()) as u64;
            let stored = entry.column(&file, value_count, to.size_bytes()).map_err(|error| self.cache.error(error))?;
            (column.dtype, column.data) = (to, ColumnData::new(stored));
        }
        Ok(())
    }

    /// Only the nodes' `feat`: positions and targets need more than a byte.
    fn encode_features(&mut self, graph: &mut Graph) -> Result<(), CompileError> {
        if self.catalog.growth.is_some() {
            let problem = "`feature_dtype: int8` cannot go with `append`, since new parts would move the scales; use \
                           `float16` or `bfloat16`";
            return Err(CompileError::data(&graph.location, problem));
        }
        let mut wanted = Vec::new();
        for (index, nodes) in graph.node_types.iter_mut().enumerate() {
            let (files, Columns { usable, owner, .. }) =
                (["codes", "scales"].map(|kind| FileNames::nodes(index).file(kind)), &mut nodes.columns);
            wanted
                .extend(usable.iter_mut().find(|column| column.name == "feat").map(|column| (files, column, &*owner)));
        }
        if wanted.is_empty() {
            return Ok(());
        }
        let entry = self.derive("features as int8", |context| {
            wanted
                .iter()
                .try_for_each(|([codes, scales], column, owner)| int8::write(context, column, [codes, scales], owner))
        })?;
        for ([codes, scales], column, _) in wanted {
            let value_count = (column.bytes().len() / column.dtype.size_bytes()) as u64;
            let stored = entry.column(&codes, value_count, 1).map_err(|error| self.cache.error(error))?;
            let scales = entry.array(&scales, 1 + 2 * column.width.unwrap_or(1) as u64, size_of::<f32>());
            column.scales =
                Scales::from_values(scales.map_err(|error| self.cache.error(error))?.values()).map(Arc::new);
            (column.dtype, column.data) = (Dtype::Int8, ColumnData::new(stored));
        }
        Ok(())
    }

    fn order_nodes(&mut self, graph: &mut Graph, kind: TimeKind) -> Result<(), CompileError> {
        let mut wanted = Vec::new();
        for (index, nodes) in graph.node_types.iter().enumerate() {
            // A stream that draws from a type whose times have a fault is refused later.
            if let Ok(Some(times)) = nodes.times() {
                wanted.push((index, FileNames::nodes(index).file("by_time"), times.clone()));
            }
        }
        if wanted.is_empty() {
            return Ok(());
        }
        let entry = self.derive("all nodes by time", |context| {
            wanted.iter().try_for_each(|(_, file, times)| derived::order_by_time(context, times, kind, file))
        })?;
        for (index, file, times) in wanted {
            let nodes = &mut graph.node_types[index];
            let order = entry.array(&file, nodes.count.into(), 4).map_err(|error| self.cache.error(error))?;
            nodes.by_time = Some(NodesByTime { times, kind, order });
        }
        Ok(())
    }

    /// Returns the recipe of the adjacencies that it has replaced.
    fn derive_adjacencies(
        &mut self,
        graph: &mut Graph,
        options: &GraphOptions,
        time_kind: Option<TimeKind>,
    ) -> Result<String, CompileError> {
        for edges in graph.edge_types.iter_mut().filter(|_| !options.message_splits.is_empty()) {
            edges.message_codes = edges.columns.splits.as_ref().and_then(|splits| {
                Some(splits.select(&options.message_splits)).filter(|is_kept| splits.count(is_kept) < edges.count)
            });
        }

        let (mut all_wanted, mut recipe) = (Vec::new(), String::new());
        for (index, edges) in graph.edge_types.iter().enumerate() {
            let is_reverse = edges.reverse_of.is_some();
            let ends = if is_reverse { [&edges.dst, &edges.src] } else { [&edges.src, &edges.dst] };
            let mut wanted = Edges::all(self.catalog, edges.table_index, is_reverse, ends.map(|end| end.values()));
            let mut changes = String::new();
            if let (Some(splits), Some(is_kept)) = (&edges.columns.splits, edges.message_codes) {
                wanted.splits = Some((splits.codes.bytes(), is_kept));
                let codes: Vec<_> = (0..is_kept.len()).filter(|&code| is_kept[code]).collect();
                changes += &format!(" of splits {codes:?}");
            }
            if let Some(kind) = time_kind
                && let Some(times) = times_of(&edges.columns, &graph.node_types[edges.from], options)?
            {
                wanted.times = Some((times, kind));
                changes += " by time";
            }
            if !changes.is_empty() {
                let names = adjacency_names(edges);
                recipe += &format!("{}{changes}; ", names.file("adjacency"));
                all_wanted.push((index, names, wanted));
            }
        }
        if all_wanted.is_empty() {
            return Ok(recipe);
        }

        let entry = self.derive(&recipe, |context| {
            all_wanted.iter().try_for_each(|(_, names, wanted)| adjacency::write(context, wanted, names))
        })?;
        let written = Vec::from_iter(all_wanted.into_iter().map(|(index, _, wanted)| (index, wanted.times.is_some())));
        for (index, has_times) in written {
            let edges = &mut graph.edge_types[index];
            let derived = csc(&entry, &adjacency_names(edges), self.catalog.nodes[edges.to].count, has_times);
            edges.csc = derived.map_err(|error| self.cache.error(error))?;
        }
        Ok(recipe)
    }

    fn order_edges(&mut self, graph: &mut Graph, adjacencies: &str) -> Result<(), CompileError> {
        let timed = graph.edge_types.iter_mut().filter(|edges| edges.csc.times.is_some());
        let wanted: Vec<_> = timed.map(|edges| (adjacency_names(edges).file("by_time"), edges)).collect();
        let entry = self.derive(&format!("edges by time of {adjacencies}"), |context| {
            wanted.iter().try_for_each(|(file, edges)| derived::order_edges_by_time(context, &edges.csc, file))
        })?;
        for (file, edges) in wanted {
            let by_time = entry.array(&file, edges.csc.senders().len() as u64, size_of::<TimedEdge>());
            edges.by_time = Some(by_time.map_err(|error| self.cache.error(error))?);
        }
        Ok(())
    }

    fn add_up_weights(&mut self, graph: &mut Graph, adjacencies: &str) -> Result<(), CompileError> {
        let mut wanted = Vec::new();
        for edges in &mut graph.edge_types {
            if let Some(weights) = edges.columns.role("weight")?.cloned() {
                wanted.push((adjacency_names(edges).file("weights"), &mut edges.csc, weights));
            }
        }
        let entry = self.derive(&format!("weights of {adjacencies}"), |context| {
            wanted.iter().try_for_each(|(file, csc, weights)| derived::accumulate(context, csc, weights, file))
        })?;
        for (file, csc, _) in wanted {
            let sums = entry.array(&file, csc.senders().len() as u64, 8);
            csc.cumulative_weights = Some(sums.map_err(|error| self.cache.error(error))?);
        }
        Ok(())
    }

    /// `recipe` says all that shapes the entry, beyond the graph itself.
    fn derive(
        &mut self,
        recipe: &str,
        build: impl Fn(&CompileContext) -> Result<(), CompileError>,
    ) -> Result<Arc<CacheEntry>, CompileError> {
        let name = entry_name(&self.entries[0].name, recipe);
        let inputs = || self.entries.iter().flat_map(|entry| entry.files());
        let check_inputs = || inputs().try_for_each(|file| file.check()).map_err(CompileError::Damaged);
        let (entry, has_built) = self.cache.find_or_build(Lookup::Name(&name), self.progress, |staging| {
            check_inputs()?;
            let context = CompileContext::new(staging, self.progress, self.allowance);
            let built = catch_unwind(AssertUnwindSafe(|| build(&context)));
            // What is made of damaged files would get sound checksums, and outlive the damage.
            check_inputs()?;
            built.unwrap_or_else(|panic| resume_unwind(panic)).map(|()| recipe)
        })?;
        self.has_built |= has_built;
        self.entries.push(entry.clone());
        Ok(entry)
    }
}

fn entry_name(graph_name: &str, recipe: &str) -> String {
    format!("{graph_name}.{:016x}", xxh3_64(recipe.as_bytes()))
}

fn adjacency_names(edges: &EdgeType) -> FileNames {
    FileNames::edges(edges.table_index).direction(edges.reverse_of.is_some())
}

/// The times that a type's edges are sorted and seen by.
fn times_of<'a>(
    edges: &'a Columns,
    senders: &'a NodeType,
    options: &GraphOptions,
) -> Result<Option<EdgeTimes<'a>>, CompileError> {
    Ok(match edges.role("time")? {
        Some(own) => Some(EdgeTimes::Own(own)),
        None if options.uses_node_times => senders.times()?.map(EdgeTimes::OfSender),
        None => None,
    })
}

/// Refuses options that the graph cannot satisfy, before any work is done for the others.
fn check(graph: &Graph, options: &GraphOptions) -> Result<(), CompileError> {
    if options.hides_by_time {
        let nodes = graph.node_types.iter().map(|nodes| &nodes.columns).filter(|_| options.uses_node_times);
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
        (options.by_time && !has_times, "time", "`temporal`, `message_time_range` and `sampler: recent` need"),
    ] {
        if is_lacking {
            let problem = format!("{user} a `{role}` column on the edges; add one, or set `{role}` in graph.yaml");
            return Err(CompileError::data(&graph.location, problem));
        }
    }
    Ok(())
}
