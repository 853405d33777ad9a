//! What a loader can tell of its sources: their nodes' ids, and the values of their text.

use super::connection::unexpected;
use super::error::Error;
use super::ids::{IdTable, OriginalId};
use super::loader::Loader;
use crate::channel::{CategoriesRequest, ErrorKind, Reply, Request};
use crate::frame::Batch;

impl Loader {
    /// The id that each of a batch's real nodes has in its source's files. Name the node type if there are several,
    /// or `graph` for the ids of whole graphs.
    pub fn original_ids(&mut self, batch: &Batch, node_type: Option<&str>) -> Result<Vec<OriginalId>, Error> {
        let nodes = batch.nodes_of_type(node_type).ok_or_else(|| {
            ErrorKind::Stream.because(format!("name one of the batch's node types: {:?}", batch.node_types()))
        })?;
        let mut ids = Vec::new();
        for run in Vec::from_iter(nodes).chunk_by(|left, right| left.0 == right.0) {
            let source = batch.sources().get(run[0].0 as usize).cloned().unwrap_or_default();
            // Plain graphs share a batch whatever each calls its one type.
            let key = (source, node_type.filter(|name| batch.node_types() != [*name]).map(str::to_owned));
            // The graph may have grown.
            let has_all = |table: &IdTable| run.iter().all(|&(_, number)| (number as usize) < table.len());
            if !self.id_tables.get(&key).is_some_and(has_all) {
                let table = self.persevering(|_, connection| connection.ids(&key.0, key.1.clone()))?;
                self.id_tables.insert(key.clone(), table);
            }
            let table = &self.id_tables[&key];
            for &(_, number) in run {
                let unknown = || ErrorKind::Stream.because(format!("source `{}` has no node {number}", key.0));
                ids.push(table.get(number as usize).ok_or_else(unknown)?);
            }
        }
        Ok(ids)
    }

    /// The numbers of the nodes that have these ids in a source's files. Name the node type if there are several.
    pub fn node_numbers(
        &mut self,
        source: &str,
        ids: &[OriginalId],
        node_type: Option<&str>,
    ) -> Result<Vec<i64>, Error> {
        let key = (source.to_owned(), node_type.map(str::to_owned));
        if let Some(numbers) = self.id_tables.get(&key).and_then(|table| table.numbers_of(ids).ok()) {
            return Ok(numbers);
        }
        // The graph may have grown.
        let table = self.persevering(|_, connection| connection.ids(source, key.1.clone()))?;
        let numbers = table.numbers_of(ids);
        self.id_tables.insert(key, table);
        numbers.map_err(|id| Error::BadArgument(format!("source `{source}` has no node with the id {id:?}")))
    }

    /// The values of a column of text, by code. Name the node or edge type if several have that column.
    pub fn categories(&mut self, source: &str, column: &str, type_name: Option<&str>) -> Result<Vec<String>, Error> {
        let request = CategoriesRequest {
            source: source.to_owned(),
            column: column.to_owned(),
            type_name: type_name.map(str::to_owned),
            // A request for the trainer's own seeds has shown it the codes of the coming step.
            step: self.step + u64::from(self.request_place.is_some()),
            known: self.standing.lock().categories.clone(),
        };
        self.persevering(|_, connection| match connection.ask(&Request::Categories(request.clone()))? {
            Reply::Categories { values } => Ok(values),
            other => Err(unexpected(&other)),
        })
    }
}
