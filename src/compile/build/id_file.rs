//! A type's ids in the cache, as an Arrow IPC stream by node number.

use std::io::{self, Cursor};
use std::iter::successors;

use arrow_array::RecordBatch;
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::StreamWriter;
use xxhash_rust::xxh3::Xxh3;

use super::context::CompileContext;
use super::id_batch::{Id, IdBatch};
use super::id_list::IdList;
use crate::compile::CompileError;
use crate::compile::catalog::{ColumnsCatalog, FileNames, NodeCatalog};
use crate::graph::mapped::Mapped;
use crate::tables::IdKind;
use crate::work::ITEM_BYTES;

/// Checkpoints hold this, so it must not depend on how Arrow lays the file out.
fn hash_ids(ids: &IdList) -> u64 {
    let mut hasher = Xxh3::new();
    for index in 0..ids.len() {
        match ids.get(index) {
            Id::Integer(word) => hasher.update(&word.to_le_bytes()),
            Id::Text(text) => [text, &[0xff]].into_iter().for_each(|bytes| hasher.update(bytes)),
        }
    }
    hasher.digest()
}

/// What it returns has no columns yet.
pub fn write_ids(
    context: &CompileContext,
    names: &FileNames,
    type_name: &str,
    ids: &IdList,
) -> Result<NodeCatalog, CompileError> {
    const BATCH_ROWS: usize = 1 << 18;
    let batch = |range| RecordBatch::try_from_iter([("id", ids.to_arrow(range))]);
    let stretch_from = |start: usize| start..ids.stretch_end(start, BATCH_ROWS, ITEM_BYTES as u64);
    let mut stretches =
        successors(Some(stretch_from(0)), |last| (last.end < ids.len()).then(|| stretch_from(last.end)));
    let mut file = context.staging.create(&names.ids())?;
    let written = batch(0..0).and_then(|empty| {
        let mut stream = StreamWriter::try_new(&mut file, &empty.schema())?;
        stretches.try_for_each(|range| stream.write(&batch(range)?))?;
        stream.finish()
    });
    written.map_err(|error| context.staging.error(io::Error::other(error)))?;
    file.finish()?;

    let (name, id_type) = (type_name.to_owned(), ids.kind.name().to_owned());
    Ok(NodeCatalog {
        name,
        count: ids.len() as u32,
        id_type,
        ids_hash: hash_ids(ids),
        columns: ColumnsCatalog::default(),
    })
}

pub fn read_ids<'a>(context: &'a CompileContext<'a>, file: &Mapped, id_type: &str) -> Result<IdList<'a>, CompileError> {
    let kinds = [IdKind::Signed, IdKind::Unsigned, IdKind::Text];
    let kind = kinds.into_iter().find(|kind| kind.name() == id_type).unwrap_or(IdKind::Text);
    let damaged = |error| context.staging.error(io::Error::new(io::ErrorKind::InvalidData, error));
    let mut ids = IdList::new(context, kind)?;
    for rows in StreamReader::try_new(Cursor::new(file.bytes()), None).map_err(damaged)? {
        let batch = IdBatch::new(rows.map_err(damaged)?.column(0), kind);
        (0..batch.len()).filter_map(|row| batch.get(row)).try_for_each(|id| ids.push(id))?;
    }
    Ok(ids)
}
