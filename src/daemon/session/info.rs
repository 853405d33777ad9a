//! `info`, and the files of a graph that a client may map: ids, and for resident features the node columns.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;

use serde_json::{Value, json};

use super::link::Link;
use crate::channel::{ErrorKind, Refusal, Reply};
use crate::daemon::blocking::blocking;
use crate::daemon::version::Version;
use crate::graph::{HostLimit, NodeType, ShareError, StoredArray};

pub fn info(stream: &str, version: &Version) -> Value {
    let mut info = version.recipe.info();
    info["stream"] = json!(stream);
    info
}

pub async fn send_ids(link: &mut Link, node_type: &NodeType) -> io::Result<()> {
    match off_runtime(&node_type.ids, StoredArray::share).await {
        Ok(file) => link.send_with(&Reply::Ids, file.as_fd()).await,
        Err(error) => link.send(&Reply::Error(refusal("the ids", &error))).await,
    }
}

/// The columns that a connection has been sent, by graph, node type, name and file. The file counts because a
/// client must leave a damaged one for the same column of the rebuilt graph.
#[derive(Default)]
pub struct SentColumns(HashMap<(u64, String, String, Option<u64>), usize>);

impl SentColumns {
    /// Sends the columns that the client lacks, and writes each one's number into `info`.
    pub async fn send(&mut self, link: &mut Link, version: &Version, info: &mut Value) -> io::Result<()> {
        let recipe = &version.recipe;
        for (index, (source, open)) in recipe.config().sources.iter().zip(recipe.data()).enumerate() {
            let columns: Vec<_> = recipe.node_columns(index).collect();
            for (node_type, column) in columns {
                let unused = self.0.len();
                let file_id = column.stored().shared_file_id();
                let key = (open.graph.content_hash, node_type.name.clone(), column.name.clone(), file_id);
                let table = *self.0.entry(key).or_insert(unused);
                if table == unused {
                    let shape = [node_type.count as usize].into_iter().chain(column.width).collect();
                    let message = Reply::Table { table, dtype: column.dtype.name().to_owned(), shape };
                    send_column(link, &message, column.stored()).await?;
                }
                info["sources"][&source.name]["node_types"][&node_type.name]["columns"][&column.name]["table"] =
                    json!(table);
            }
        }
        Ok(())
    }
}

/// Ends the connection if the column cannot be had, since no batch is whole without it.
async fn send_column(link: &mut Link, message: &Reply, column: &Arc<StoredArray>) -> io::Result<()> {
    match off_runtime(column, StoredArray::share_for_long).await {
        Ok(file) => link.send_with(message, file.as_fd()).await,
        // The client connects again, and its first job then meets the damage.
        Err(ShareError::Damaged(damage)) => Err(io::Error::other(damage)),
        Err(error) => {
            link.send(&Reply::Error(refusal("a resident column", &error))).await?;
            Err(io::Error::other(error))
        }
    }
}

async fn off_runtime(
    array: &Arc<StoredArray>,
    share: fn(&StoredArray) -> Result<File, ShareError>,
) -> Result<File, ShareError> {
    let array = array.clone();
    blocking(move || share(&array)).await.map_err(|panicked| io::Error::other(panicked.message))?
}

fn refusal(what: &str, error: &ShareError) -> Refusal {
    match error {
        ShareError::Damaged(damage) => ErrorKind::Stream
            .because(format!("cannot send {what}: {damage}; find what writes to the cache, and open the loader again")),
        ShareError::Host(cause) => {
            let reason = HostLimit::behind(cause).map_or_else(|| cause.to_string(), |limit| limit.to_string());
            ErrorKind::Limit.because(format!("the host refused a file for {what}: {reason}"))
        }
    }
}
