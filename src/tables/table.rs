//! One table: its parts, the columns that they have together, and their rows in order.

use std::collections::HashMap;
use std::iter::from_fn;
use std::sync::Arc;

use arrow_array::{ArrayRef, NullArray, RecordBatch, StringArray};

use super::bytes::PartBytes;
use super::error::TableError;
use super::field::{IdKind, TableField};
use super::ipc::{self, Batches, Ipc};
use super::parquet::{self, Parquet};
use super::parts::Part;
use super::rows::{Places, Rows};
use super::text::{Compression, Lines, Text};
use crate::config::{ColumnRef, TableConfig};
use crate::storage::{Location, Storage};
use crate::work::{Emit, Pipeline, PipelineError, Progress};

/// What reading a table takes.
#[derive(Clone, Copy)]
pub struct Reading<'a> {
    pub storage: &'a Storage,
    pub pipeline: Pipeline,
    pub progress: &'a Progress,
    /// Where to make nameless files.
    pub scratch_folder: &'a std::path::Path,
}

pub struct Table<'a> {
    reading: Reading<'a>,
    pub config: &'a TableConfig,
    /// The columns of all parts, in the order first met. A name is here twice if a part has it twice.
    pub fields: Vec<TableField>,
    parts: Vec<OpenPart<'a>>,
    pieces: Vec<Piece>,
}

struct OpenPart<'a> {
    part: &'a Part,
    format: FileFormat,
    /// Where it keeps each of the table's fields that it has.
    origins: HashMap<usize, Origin>,
}

enum FileFormat {
    Parquet(Parquet),
    Ipc(Ipc),
    Text(Compression),
}

#[derive(Clone, Copy)]
enum Origin {
    Column(usize),
    Partition(usize),
}

/// What one thread reads at a time: a row group of a Parquet part, or all of another.
struct Piece {
    part: usize,
    group: usize,
    first_row: u64,
}

/// Some rows as their file has them.
struct StoredRows {
    columns: Vec<ArrayRef>,
    len: usize,
    /// In a text file, each row's line.
    lines: Option<Vec<u64>>,
}

impl<'a> Table<'a> {
    /// Settles the columns, which for text files takes a pass over them. `parts` is not empty.
    pub fn open(reading: Reading<'a>, parts: &'a [Part], config: &'a TableConfig) -> Result<Self, TableError> {
        let mut table = Self { reading, config, fields: Vec::new(), parts: Vec::new(), pieces: Vec::new() };
        let mut indexes = HashMap::new();
        let open = |index: usize, emit: Emit<_>| {
            let part = &parts[index];
            let file_bytes = PartBytes::open(reading.storage, &part.location, reading.progress)?;
            Ok::<_, TableError>(emit((part, describe(&file_bytes, config)?))?)
        };
        // Writers guess the types of a part with no rows, so those count only if there is no other.
        let mut rowless = Vec::new();
        reading.pipeline.in_order(parts.len(), open, |(part, (format, fields, has_rows))| {
            if has_rows {
                table.add(part, format, fields, &mut indexes)
            } else {
                rowless.push((part, format, fields))
            }
            Ok(())
        })?;
        if table.parts.is_empty() {
            rowless.into_iter().for_each(|(part, format, fields)| table.add(part, format, fields, &mut indexes));
            table.fields.iter_mut().for_each(|field| field.id_kind = IdKind::Signed);
        }
        if table.fields.is_empty() && config.is_headerless() {
            // An empty file has any column that is asked for.
            let last = config
                .roles
                .iter()
                .flat_map(|(_, columns)| columns)
                .filter_map(ColumnRef::position)
                .fold(1, usize::max);
            table.fields.extend((0..=last).map(|position| TableField::empty(&position.to_string())));
        }
        if table.fields.is_empty() {
            return Err(TableError::data(table.first_file(), "the table is empty, with not even a header"));
        }
        Ok(table)
    }

    /// `indexes` finds a field by its name, and by how many of that name come before it in a part.
    fn add(
        &mut self,
        part: &'a Part,
        format: FileFormat,
        fields: Vec<TableField>,
        indexes: &mut HashMap<(String, usize), usize>,
    ) {
        let mut own: Vec<_> = fields.into_iter().enumerate().map(|(at, field)| (field, Origin::Column(at))).collect();
        let column_count = own.len();
        for (position, (name, value)) in part.partition.iter().enumerate() {
            if column_count > 0 && own.iter().all(|(field, _)| field.name != *name) {
                let mut field = TableField::empty(name);
                if let Some(value) = value {
                    field.observe(value.as_bytes(), || part.location.to_string());
                }
                own.push((field, Origin::Partition(position)));
            }
        }

        let (mut origins, mut repeats) = (HashMap::new(), HashMap::new());
        for (field, origin) in own {
            let repeat = *repeats.entry(field.name.clone()).and_modify(|count| *count += 1).or_insert(0);
            let index = *indexes.entry((field.name.clone(), repeat)).or_insert_with(|| {
                self.fields.push(TableField::empty(&field.name));
                self.fields.len() - 1
            });
            self.fields[index].merge(field);
            origins.insert(index, origin);
        }

        let mut piece = Piece { part: self.parts.len(), group: 0, first_row: 0 };
        if let FileFormat::Parquet(parquet) = &format {
            for row_count in parquet.group_row_counts() {
                let next =
                    Piece { group: piece.group + 1, first_row: piece.first_row.saturating_add(row_count), ..piece };
                self.pieces.push(std::mem::replace(&mut piece, next));
            }
        } else {
            self.pieces.push(piece);
        }
        self.parts.push(OpenPart { part, format, origins });
    }

    pub fn first_file(&self) -> &Location {
        &self.parts[0].part.location
    }

    pub fn size_bytes(&self) -> u64 {
        self.parts.iter().map(|open| open.part.size_bytes).sum()
    }

    pub fn is_text(&self) -> bool {
        matches!(self.parts[0].format, FileFormat::Text(_))
    }

    /// The first part that has columns, and not this field.
    pub fn part_without(&self, field: usize) -> Option<&Location> {
        let lacks = |open: &&OpenPart| !open.origins.is_empty() && !open.origins.contains_key(&field);
        self.parts.iter().find(lacks).map(|open| &open.part.location)
    }

    /// Reads some fields. `convert` runs on other threads, and `consume` takes what it makes in row order.
    pub fn scan<T: Send, E: From<TableError> + From<PipelineError> + Send>(
        &self,
        fields: &[usize],
        convert: impl Fn(Rows<'a>, Emit<T>) -> Result<(), E> + Sync,
        consume: impl FnMut(T) -> Result<(), E>,
    ) -> Result<(), E> {
        let produce = |piece: usize, emit: Emit<T>| {
            self.read(&self.pieces[piece], fields)?.try_for_each(|rows| convert(rows?, emit))
        };
        self.reading.pipeline.in_order(self.pieces.len(), produce, consume)
    }

    /// Reads one field from the top, until `find` finds something.
    pub fn search<T>(
        &self,
        field: usize,
        mut find: impl FnMut(Rows<'a>) -> Option<T>,
    ) -> Result<Option<T>, TableError> {
        for piece in &self.pieces {
            for rows in self.read(piece, &[field])? {
                if let Some(found) = find(rows?) {
                    return Ok(Some(found));
                }
            }
        }
        Ok(None)
    }

    fn read(
        &self,
        piece: &Piece,
        fields: &[usize],
    ) -> Result<impl Iterator<Item = Result<Rows<'a>, TableError>>, TableError> {
        let OpenPart { part, origins, .. } = &self.parts[piece.part];
        let part: &'a Part = part;
        let stored = |field| if let Some(Origin::Column(at)) = origins.get(field) { Some(*at) } else { None };
        let mut positions: Vec<_> = fields.iter().filter_map(stored).collect();
        positions.sort_unstable();
        positions.dedup();

        let mut first_row = piece.first_row;
        Ok(self.read_stored(piece, positions.clone())?.map(move |stored| {
            let StoredRows { columns, len, lines } = stored?;
            let column = |field: &usize| {
                self.fields[*field].in_unit(match origins.get(field) {
                    Some(Origin::Column(at)) => columns[positions.partition_point(|position| position < at)].clone(),
                    Some(Origin::Partition(at)) => {
                        Arc::new(StringArray::from_iter(std::iter::repeat_n(part.partition[*at].1.as_deref(), len)))
                    }
                    None => Arc::new(NullArray::new(len)),
                })
            };
            let places = Places { file: &part.location, first_row, len, lines };
            first_row += len as u64;
            Ok(Rows { columns: fields.iter().map(column).collect(), places })
        }))
    }

    /// The columns at these ascending positions of the piece's own file.
    fn read_stored(
        &self,
        piece: &Piece,
        positions: Vec<usize>,
    ) -> Result<Box<dyn Iterator<Item = Result<StoredRows, TableError>> + 'a>, TableError> {
        let OpenPart { part, format, .. } = &self.parts[piece.part];
        let bytes = PartBytes::open(self.reading.storage, &part.location, self.reading.progress)?;
        let (mut batches, format_name) = match format {
            FileFormat::Parquet(parquet) => {
                (Box::new(parquet.read(&bytes, piece.group, &positions)?) as Batches, parquet::FORMAT)
            }
            FileFormat::Ipc(ipc) => (ipc.read(&bytes, &positions, self.reading.scratch_folder)?, ipc::FORMAT),
            FileFormat::Text(compression) => {
                let mut text = Text::open(bytes, *compression, self.config)?;
                let stored = |(columns, lines): Lines| StoredRows { columns, len: lines.len(), lines: Some(lines) };
                return Ok(Box::new(from_fn(move || Some(text.read(&positions).transpose()?.map(stored)))));
            }
        };
        let stored =
            |batch: RecordBatch| StoredRows { columns: batch.columns().to_vec(), len: batch.num_rows(), lines: None };
        Ok(Box::new(from_fn(move || {
            Some(bytes.decode(format_name, || batches.next().transpose()).transpose()?.map(stored))
        })))
    }
}

/// A part's format, which its first bytes tell more surely than its name; its fields; and whether it has rows.
fn describe(file_bytes: &PartBytes, config: &TableConfig) -> Result<(FileFormat, Vec<TableField>, bool), TableError> {
    let magic = file_bytes.decode("a table", || file_bytes.read_at(0, file_bytes.size_bytes().min(6) as usize))?;
    let format = match &magic[..] {
        [b'P', b'A', b'R', b'1', ..] => FileFormat::Parquet(Parquet::open(file_bytes)?),
        _ if file_bytes.location.file_name().ends_with(".parquet") => FileFormat::Parquet(Parquet::open(file_bytes)?),
        b"ARROW1" => FileFormat::Ipc(Ipc::File),
        [0xff, 0xff, 0xff, 0xff, ..] => FileFormat::Ipc(Ipc::Stream),
        [0x1f, 0x8b, ..] => FileFormat::Text(Compression::Gzip),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => FileFormat::Text(Compression::Zstd),
        _ => FileFormat::Text(Compression::None),
    };
    let (schema, has_rows) = match &format {
        FileFormat::Parquet(parquet) => (parquet.schema().clone(), parquet.group_row_counts().any(|count| count > 0)),
        FileFormat::Ipc(ipc) => ipc.describe(file_bytes).map(|(schema, row_count)| (schema, row_count > 0))?,
        FileFormat::Text(compression) => {
            let (fields, has_rows) = Text::open(file_bytes.clone(), *compression, config)?.infer()?;
            return Ok((format, fields, has_rows));
        }
    };
    let field = |field: &Arc<_>| TableField::from_arrow(field, format!("{}, row 0", file_bytes.location));
    Ok((format, schema.fields().iter().map(field).collect(), has_rows))
}
