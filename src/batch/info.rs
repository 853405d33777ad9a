//! The `info` of docs/socket-protocol.md, less what only the daemon knows.

use serde_json::{Map, Value, json};

use super::recipe::Recipe;
use super::source::Source;
use crate::config::{PerType, SourceConfig, StreamConfig, Task};
use crate::graph::{Column, Graph};

impl Recipe {
    pub fn info(&self) -> Value {
        let StreamConfig { mode, global_batch_size, seed, batch, sources, .. } = &self.config;
        let fanouts = match &batch.fanouts {
            PerType::All(fanouts) => json!(fanouts),
            PerType::ByType(entries) => entries.iter().cloned().collect(),
        };
        let of_source = |(source, config): (&Source, _)| (source.name.clone(), source_info(source, config, batch.task));
        json!({
            "mode": mode,
            "task": batch.task,
            "layout": batch.layout,
            "fanouts": fanouts,
            "global_batch_size": global_batch_size,
            "global_batch_nodes": batch.global_batch_nodes,
            "seed": seed,
            "steps": self.mixer().known_end_step(),
            "sources": Map::from_iter(self.sources.iter().zip(sources).map(of_source)),
        })
    }
}

fn source_info(source: &Source, config: &SourceConfig, task: Task) -> Value {
    let Graph { node_types, edge_types, .. } = &*source.graph;
    let nodes = node_types.iter().zip(&source.node_columns).map(|(nodes, columns)| {
        (nodes.name.clone(), json!({"count": nodes.count, "columns": columns_info(columns, nodes.count.into())}))
    });
    let edges = edge_types.iter().zip(&source.edge_columns).map(|(edges, columns)| {
        let (from, to) = (&node_types[edges.from].name, &node_types[edges.to].name);
        let columns = columns_info(columns, edges.count + edges.dropped_count);
        (edges.name.clone(), json!({"from": from, "to": to, "count": edges.count, "columns": columns}))
    });
    let data = &source.data;
    let mut info = json!({
        "path": config.location.to_string(),
        "version": format!("{:016x}", data.version),
        "numbering": format!("{:016x}", data.numbering),
        "splits": format!("{:016x}", source.graph.splits_hash()),
        "seeds": data.seed_count,
        "max_passes": config.max_passes,
        "seed_type": source.seed_type_name(task),
        "seed_columns": columns_info(source.seed_columns.as_deref().unwrap_or_default(), data.seed_count),
        "label_range": source.label_range,
        "node_types": Map::from_iter(nodes),
        "edge_types": Map::from_iter(edges),
    });
    if let Some(whole) = source.graph.whole.as_ref().filter(|_| task == Task::Graph) {
        let columns = columns_info(source.seed_columns.as_deref().unwrap_or_default(), whole.table.count.into());
        info["graphs"] = json!({"count": whole.table.count, "columns": columns});
    }
    info
}

fn columns_info(columns: &[Column], rows: u64) -> Value {
    let info = |column: &Column| {
        let shape: Vec<_> = [rows].into_iter().chain(column.width.map(|width| width as u64)).collect();
        let mut info = json!({"dtype": column.served_dtype(), "shape": shape});
        if column.texts.is_some() {
            info["text"] = json!(true);
        }
        if let Some(scales) = &column.scales {
            (info["scale"], info["offset"]) = (json!(scales.scales), json!(scales.offsets));
        }
        (column.name.clone(), info)
    };
    columns.iter().map(info).collect()
}
