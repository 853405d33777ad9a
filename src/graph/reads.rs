//! Which of a graph's files a batch may read.
//!
//! Looking at a file takes half a microsecond, and a small batch takes about fifty. So a job leaves out the files that
//! it is known not to read. Whatever is not named here is looked at.

use std::ptr;

use super::column::Column;
use super::model::Graph;
use super::watched::WatchedFile;
use crate::config::Task;

impl Graph {
    /// `gathered` are the stream's node columns.
    pub fn files_read<'a>(
        &'a self,
        task: Task,
        gathered: &[&Column],
    ) -> impl Iterator<Item = &'a WatchedFile> + use<'a> {
        let mut unread: Vec<&[u8]> = Vec::new();
        for nodes in &self.node_types {
            let is_time = |column: &Column| column.name == "time" || column.alias.as_deref() == Some("time");
            let is_gathered = |column: &Column| gathered.iter().any(|other| ptr::eq(other.bytes(), column.bytes()));
            let columns = nodes.columns.iter().filter(|column| !is_time(column) && !is_gathered(column));
            unread.extend(columns.map(Column::bytes).chain([nodes.ids.map.bytes()]));
        }
        if task != Task::Link {
            unread.extend(self.edge_types.iter().flat_map(|edges| [edges.src.bytes(), edges.dst.bytes()]));
        }
        // A file that holds several arrays is equal to none of them.
        let is_read = move |file: &&WatchedFile| !unread.iter().any(|array| ptr::eq(*array, file.map().bytes()));
        self.files.iter().map(|file| &**file).filter(is_read)
    }
}
