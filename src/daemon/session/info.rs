//! `info`, and the files of a graph that a client may map: ids, and for resident features the node columns.

use std::collections::HashMap;
use std::io;
use std::os::fd::AsFd;

use serde_json::{Value, json};

use super::link::Link;
use crate::channel::Reply;
use crate::daemon::version::Version;
use crate::graph::NodeType;

pub fn info(stream: &str, version: &Version) -> Value {
    let mut info = version.recipe.info();
    info["stream"] = json!(stream);
    info
}

pub async fn send_ids(link: &mut Link, node_type: &NodeType) -> io::Result<()> {
    link.send_with(&Reply::Ids, node_type.ids_file().as_fd()).await
}

/// The columns that a connection has been sent, by graph, node type and name.
#[derive(Default)]
pub struct SentColumns(HashMap<(u64, String, String), usize>);

impl SentColumns {
    /// Sends the columns that the client lacks, and writes each one's number into `info`.
    pub async fn send(&mut self, link: &mut Link, version: &Version, info: &mut Value) -> io::Result<()> {
        let recipe = &version.recipe;
        for (index, (source, graph)) in recipe.config().sources.iter().zip(recipe.graphs()).enumerate() {
            let columns: Vec<_> = recipe.node_columns(index).collect();
            for (node_type, column) in columns {
                let unused = self.0.len();
                let key = (graph.content_hash, node_type.name.clone(), column.name.clone());
                let table = *self.0.entry(key).or_insert(unused);
                if table == unused {
                    let shape = [node_type.count as usize].into_iter().chain(column.width).collect();
                    let message = Reply::Table { table, dtype: column.dtype.name().to_owned(), shape };
                    link.send_with(&message, column.file().as_fd()).await?;
                }
                info["sources"][&source.name]["node_types"][&node_type.name]["columns"][&column.name]["table"] =
                    json!(table);
            }
        }
        Ok(())
    }
}
