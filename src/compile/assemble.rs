//! Puts a [`Graph`] together from its cache entry.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use serde_json::json;
use xxhash_rust::xxh3::xxh3_64;

use super::cache::CacheEntry;
use super::catalog::{Catalog, ColumnCatalog, ColumnsCatalog, FileNames, NodeCatalog, TextCatalog, title};
use super::leaks;
use crate::graph::mapped::Mapped;
use crate::graph::{
    Column, ColumnData, Columns, Csc, EdgeType, Graph, Members, NodeType, Splits, Texts, TimeKind, WholeGraphs,
};
use crate::storage::Location;

/// The graph as it was compiled: all its edges, and its columns as they were stored.
pub fn plain(at: &Location, entry: &Arc<CacheEntry>, catalog: &Catalog) -> io::Result<Graph> {
    let mut node_types = Vec::new();
    let mut contents = Vec::new();
    for (index, nodes) in catalog.nodes.iter().enumerate() {
        let names = FileNames::nodes(index);
        let owner = format!("{at}: {}", title("nodes", &nodes.name, catalog.nodes.len()));
        contents.push(json!([nodes.name, nodes.ids_hash, digest(entry, &names, &nodes.columns)?]));
        node_types.push(node_type(entry, &names, nodes, owner)?);
    }

    let mut edge_types = Vec::new();
    for (index, edges) in catalog.edges.iter().enumerate() {
        let names = FileNames::edges(index);
        let owner = format!("{at}: {}", title("edges", &edges.name, catalog.edges.len()));
        let (src, dst) = (names.file("src"), names.file("dst"));
        let ends_hash = xxh3_64(bytemuck::cast_slice(&[entry.checksum(&src)?, entry.checksum(&dst)?]));
        let digest = digest(entry, &names, &edges.columns)?;
        let shape = (&edges.name, edges.from, edges.to, &edges.reverse, edges.undirected);
        contents.push(json!([shape, ends_hash, digest]));
        contents.extend(edges.directed.then(|| "directed".into()));

        let node_count =
            |index: usize| catalog.nodes.get(index).map(|nodes| nodes.count).ok_or(io::ErrorKind::InvalidData);
        let (sender_count, receiver_count) = (node_count(edges.from)?, node_count(edges.to)?);
        let all_edges = csc(entry, &names, receiver_count, false)?;
        let forward = EdgeType {
            name: edges.name.clone(),
            from: edges.from,
            to: edges.to,
            count: edges.row_count.saturating_sub(edges.dropped_count),
            dropped_count: edges.dropped_count,
            reverse_of: None,
            is_undirected: edges.undirected,
            has_own_times: edges.columns.times().is_some(),
            columns: columns(entry, &names, &edges.columns, edges.row_count, owner.clone())?,
            csc: all_edges.clone(),
            all_edges,
            by_time: None,
            src: entry.array(&src, edges.row_count, 4)?,
            dst: entry.array(&dst, edges.row_count, 4)?,
            ends_hash,
            table_index: index,
            message_codes: None,
            mirror_tables: leaks::mirror_tables(catalog, edges),
            split_link: leaks::describe_split_link(&owner, edges, edges.split_link.as_ref()),
        };
        let reverse = edges.reverse.clone().map(|name| {
            let all_edges = csc(entry, &names.direction(true), sender_count, false)?;
            Ok::<_, io::Error>(EdgeType {
                name,
                from: edges.to,
                to: edges.from,
                reverse_of: Some(edge_types.len()),
                columns: forward.columns.clone(),
                csc: all_edges.clone(),
                all_edges,
                by_time: None,
                src: forward.dst.clone(),
                dst: forward.src.clone(),
                ends_hash: !ends_hash,
                mirror_tables: forward.mirror_tables.clone(),
                split_link: None,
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
    let times = if times.is_empty() { rowless } else { times };
    let time_kind = TimeKind::common(times.iter().map(|times| TimeKind::of(times.dtype, times.duration_unit)));
    let lineage = catalog.growth.as_ref().map(|growth| Arc::new(growth.lineage()));
    let grown_hash = lineage.as_ref().and_then(|lineage| lineage.version_at(&lineage.part_counts));
    let hash_of_numbers = xxh3_64(&serde_json::to_vec(&contents)?);
    contents.extend(catalog.graphs.as_ref().map(|graphs| digest_of_graphs(entry, catalog, graphs)).transpose()?);
    let has_text = |columns: &ColumnsCatalog| columns.usable.iter().any(|column| column.texts.is_some());
    for (index, (columns, _)) in catalog.all_columns().enumerate().filter(|(_, (columns, _))| has_text(columns)) {
        contents.push(json!([index, digest_of_texts(entry, columns)?]));
    }
    Ok(Graph {
        hash_of_numbers: grown_hash.unwrap_or(hash_of_numbers),
        location: at.clone(),
        cache_key: entry.name.clone(),
        content_hash: grown_hash.unwrap_or(xxh3_64(&serde_json::to_vec(&contents)?)),
        lineage,
        node_types,
        edge_types,
        whole: catalog.graphs.as_ref().map(|graphs| whole_graphs(at, entry, catalog, graphs)).transpose()?,
        time_kind,
        seeds: Default::default(),
        size_bytes: entry.size_bytes(),
        files: entry.files().cloned().collect(),
        holds: vec![entry.clone()],
    })
}

fn node_type(entry: &CacheEntry, names: &FileNames, nodes: &NodeCatalog, owner: String) -> io::Result<NodeType> {
    Ok(NodeType {
        name: nodes.name.clone(),
        count: nodes.count,
        columns: columns(entry, names, &nodes.columns, nodes.count.into(), owner)?,
        id_type: nodes.id_type.clone(),
        ids: entry.stored(&names.ids())?,
        ids_hash: nodes.ids_hash,
        by_time: None,
    })
}

fn whole_graphs(
    at: &Location,
    entry: &CacheEntry,
    catalog: &Catalog,
    graphs: &NodeCatalog,
) -> io::Result<Arc<WholeGraphs>> {
    let members = catalog.nodes.iter().enumerate().map(|(index, nodes)| {
        let (names, start_count) = (FileNames::nodes(index), u64::from(graphs.count) + 1);
        let listed = Some(names.file("listed")).filter(|file| entry.stored(file).is_ok());
        Ok(Members {
            starts: entry.array(&names.file("starts"), start_count, 4)?,
            listed: listed.map(|file| entry.array(&file, nodes.count.into(), 4)).transpose()?,
        })
    });
    let table = node_type(entry, &FileNames::graphs(), graphs, format!("{at}: the graphs"))?;
    Ok(Arc::new(WholeGraphs { table, members: members.collect::<io::Result<_>>()? }))
}

/// Their table, and which nodes each has.
fn digest_of_graphs(entry: &CacheEntry, catalog: &Catalog, graphs: &NodeCatalog) -> io::Result<serde_json::Value> {
    let of_type = |index| ["starts", "listed"].map(|kind| entry.checksum(&FileNames::nodes(index).file(kind)).ok());
    let members: Vec<_> = (0..catalog.nodes.len()).map(of_type).collect();
    Ok(json!([graphs.ids_hash, digest(entry, &FileNames::graphs(), &graphs.columns)?, members]))
}

/// What a type's columns of numbers hold, whatever their order.
pub fn digest(entry: &CacheEntry, names: &FileNames, catalog: &ColumnsCatalog) -> io::Result<serde_json::Value> {
    let of_numbers = catalog.usable.iter().filter(|column| column.texts.is_none());
    let columns = of_numbers.map(|column| Ok((&column.name, column.dtype.name(), entry.checksum(&column.file)?)));
    let mut columns = columns.collect::<io::Result<Vec<_>>>()?;
    columns.sort();
    let split_codes = catalog.splits.as_ref().map(|_| entry.checksum(&names.file("split"))).transpose()?;
    let mut digest = vec![json!(columns), json!(catalog.splits), json!(split_codes)];
    // The state folder has these hashes, so what most graphs lack adds nothing to them.
    digest.extend(catalog.denied_roles.iter().map(|role| json!(role)));
    let units: BTreeMap<_, _> =
        catalog.usable.iter().filter_map(|column| Some((&column.name, column.duration_unit?))).collect();
    digest.extend(units.iter().map(|unit| json!(unit)));
    Ok(digest.into())
}

/// Likewise for its columns of text.
pub fn digest_of_texts(entry: &CacheEntry, catalog: &ColumnsCatalog) -> io::Result<serde_json::Value> {
    let checksums = |column: &ColumnCatalog| {
        io::Result::Ok([entry.checksum(&column.file)?, entry.checksum(&column.values_file())?])
    };
    let of_text = catalog.usable.iter().filter(|column| column.texts.is_some());
    let digests = of_text.map(|column| Ok((&column.name, checksums(column)?)));
    Ok(json!(digests.collect::<io::Result<BTreeMap<_, _>>>()?))
}

pub fn columns(
    entry: &CacheEntry,
    names: &FileNames,
    catalog: &ColumnsCatalog,
    row_count: u64,
    owner: String,
) -> io::Result<Columns> {
    let (mut usable, mut unusable) = (Vec::new(), catalog.unusable.clone());
    for column in &catalog.usable {
        if let Some(refusal) = column.texts.as_ref().and_then(TextCatalog::refusal) {
            unusable.extend(column.alias.iter().chain([&column.name]).map(|name| (name.clone(), refusal.clone())));
            continue;
        }
        let texts = column.texts.as_ref().map(|_| {
            let file = column.values_file();
            Ok::<_, io::Error>(Arc::new(Texts {
                values: Mapped::clone(&entry.stored(&file)?.map),
                checksum: entry.checksum(&file)?,
            }))
        });
        let row_bytes = column.dtype.size_bytes().saturating_mul(column.width.unwrap_or(1));
        let data = ColumnData::new(entry.column(&column.file, row_count, row_bytes)?);
        let ColumnCatalog { name, alias, dtype, width, duration_unit, feature_names, .. } = column.clone();
        usable.push(Column {
            name,
            alias,
            dtype,
            width,
            duration_unit,
            feature_names,
            data,
            texts: texts.transpose()?,
            scales: None,
        });
    }
    let splits = catalog.splits.clone().map(|splits| {
        let (split_names, counts) = splits.into_iter().unzip();
        let file = names.file("split");
        let (codes, codes_hash) = (entry.array(&file, row_count, 1)?, entry.checksum(&file)?);
        Ok::<_, io::Error>(Splits { names: split_names, counts, codes, codes_hash })
    });
    Ok(Columns {
        owner,
        usable,
        unusable,
        unfit: catalog.unfit.clone(),
        splits: splits.transpose()?,
        denied_roles: catalog.denied_roles.clone(),
        date_columns: catalog.date_columns.clone(),
    })
}

pub fn csc(entry: &CacheEntry, names: &FileNames, receiver_count: u32, has_times: bool) -> io::Result<Csc> {
    let (offsets, offset_count) = (names.file("offsets"), u64::from(receiver_count) + 1);
    let index_bytes = if entry.array(&offsets, offset_count, 8).is_ok() { 8 } else { 4 };
    let senders = entry.stored(&names.file("senders"))?.map.clone();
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
