//! Users' tables, in any format and any number of parts, as Arrow arrays that know where their rows came from.

mod field;
mod listing;
mod parquet;
mod source;
mod text;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, NullArray, RecordBatch, StringArray};
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use arrow::ipc::reader::{FileReader, StreamReader};

pub use field::{Field, IdKind, Kind, without_zero_fraction};
pub use listing::{Listing, Part};

use self::parquet::Parquet;
use self::source::Source;
use self::text::{Compression, Text};
use super::workers::{Emit, Workers};
use super::{GraphError, Progress};
use crate::config::{ColumnRef, TableConfig};
use crate::storage::{Location, Storage};

const IPC: &str = "Arrow IPC";

/// What reading a table takes.
#[derive(Clone, Copy)]
pub struct Reading<'a> {
    pub storage: &'a Storage,
    pub workers: Workers,
    pub progress: &'a Progress,
}

pub struct Table<'a> {
    reading: Reading<'a>,
    pub config: &'a TableConfig,
    /// The columns of all parts, in the order first met. A name is here twice if a part has it twice.
    pub fields: Vec<Field>,
    parts: Vec<OpenPart<'a>>,
    pieces: Vec<Piece>,
}

struct OpenPart<'a> {
    part: &'a Part,
    format: Format,
    /// Where it keeps each of the table's fields that it has.
    origins: HashMap<usize, Origin>,
}

enum Format {
    Parquet(Parquet),
    IpcFile,
    IpcStream,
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

/// Some consecutive rows of one part.
#[derive(Clone)]
pub struct Rows<'a> {
    /// In the order asked for. Those from text files and folder names are still text.
    pub columns: Vec<ArrayRef>,
    pub places: Places<'a>,
}

#[derive(Clone)]
pub struct Places<'a> {
    file: &'a Location,
    first_row: u64,
    pub len: usize,
    /// In a text file, each row's line.
    lines: Option<Vec<u64>>,
}

impl Places<'_> {
    /// The file and the row or line, to start a message with.
    pub fn at(&self, index: usize) -> String {
        match &self.lines {
            Some(lines) => format!("{}, line {}", self.file, lines[index]),
            None => format!("{}, row {}", self.file, self.first_row + index as u64),
        }
    }
}

impl Rows<'_> {
    /// The same rows, at most `len` at a time.
    pub fn slices(&self, len: usize) -> impl Iterator<Item = Self> {
        let Places { file, first_row, len: total, lines } = &self.places;
        (0..*total).step_by(len).map(move |start| {
            let len = len.min(total - start);
            let lines = lines.as_ref().map(|lines| lines[start..start + len].to_vec());
            let places = Places { file, first_row: first_row + start as u64, len, lines };
            Self { columns: self.columns.iter().map(|column| column.slice(start, len)).collect(), places }
        })
    }
}

impl<'a> Table<'a> {
    /// Settles the columns, which for text files takes a pass over them. `parts` is not empty.
    pub fn open(reading: Reading<'a>, parts: &'a [Part], config: &'a TableConfig) -> Result<Self, GraphError> {
        let mut table = Self { reading, config, fields: Vec::new(), parts: Vec::new(), pieces: Vec::new() };
        let mut indexes = HashMap::new();
        let open = |index: usize, emit: Emit<_>| {
            let part = &parts[index];
            let source = Source::open(reading.storage, &part.location, reading.progress)?;
            emit((part, describe(&source, config)?))
        };
        // Writers guess the types of a part with no rows, so those count only if there is no other.
        let mut rowless = Vec::new();
        reading.workers.in_order(parts.len(), open, |(part, (format, fields, has_rows))| {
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
            table.fields.extend((0..=last).map(|position| Field::empty(&position.to_string())));
        }
        if table.fields.is_empty() {
            return Err(GraphError::data(table.first_file(), "the table is empty, with not even a header"));
        }
        Ok(table)
    }

    /// `indexes` finds a field by its name, and by how many of that name come before it in a part.
    fn add(
        &mut self,
        part: &'a Part,
        format: Format,
        fields: Vec<Field>,
        indexes: &mut HashMap<(String, usize), usize>,
    ) {
        let mut own: Vec<_> = fields.into_iter().enumerate().map(|(at, field)| (field, Origin::Column(at))).collect();
        let column_count = own.len();
        for (position, (name, value)) in part.partition.iter().enumerate() {
            if column_count > 0 && own.iter().all(|(field, _)| field.name != *name) {
                let mut field = Field::empty(name);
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
                self.fields.push(Field::empty(&field.name));
                self.fields.len() - 1
            });
            self.fields[index].merge(field);
            origins.insert(index, origin);
        }

        let mut piece = Piece { part: self.parts.len(), group: 0, first_row: 0 };
        if let Format::Parquet(parquet) = &format {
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
        matches!(self.parts[0].format, Format::Text(_))
    }

    /// The first part that has columns, and not this field.
    pub fn part_without(&self, field: usize) -> Option<&Location> {
        let lacks = |open: &&OpenPart| !open.origins.is_empty() && !open.origins.contains_key(&field);
        self.parts.iter().find(lacks).map(|open| &open.part.location)
    }

    /// Reads some fields. `convert` runs on worker threads, and `consume` takes what it makes in row order.
    pub fn scan<T: Send>(
        &self,
        fields: &[usize],
        convert: impl Fn(Rows<'a>, Emit<T>) -> Result<(), GraphError> + Sync,
        consume: impl FnMut(T) -> Result<(), GraphError>,
    ) -> Result<(), GraphError> {
        let produce =
            |piece: usize, emit: Emit<T>| self.read(&self.pieces[piece], fields, &mut |rows| convert(rows, emit));
        self.reading.workers.in_order(self.pieces.len(), produce, consume)
    }

    /// Reads one field from the top, until `find` finds something.
    pub fn search<T>(
        &self,
        field: usize,
        mut find: impl FnMut(Rows<'a>) -> Option<T>,
    ) -> Result<Option<T>, GraphError> {
        let mut found = None;
        let outcome = self.pieces.iter().try_for_each(|piece| {
            self.read(piece, &[field], &mut |rows| {
                found = find(rows);
                if found.is_some() { Err(GraphError::Data("found".to_owned())) } else { Ok(()) }
            })
        });
        if found.is_some() { Ok(found) } else { outcome.map(|()| None) }
    }

    fn read(&self, piece: &Piece, fields: &[usize], emit: Emit<Rows<'a>>) -> Result<(), GraphError> {
        let OpenPart { part, format, origins } = &self.parts[piece.part];
        let file: &'a Location = &part.location;
        let origins: Vec<_> = fields.iter().map(|field| origins.get(field)).collect();
        let stored = |origin: &Option<&Origin>| if let Some(Origin::Column(at)) = origin { Some(*at) } else { None };
        let mut positions: Vec<_> = origins.iter().filter_map(stored).collect();
        positions.sort_unstable();
        positions.dedup();

        let mut first_row = piece.first_row;
        let mut pass_on = |read: &[ArrayRef], len: usize, lines| {
            let column = |origin: &Option<&Origin>| -> ArrayRef {
                match origin {
                    Some(Origin::Column(at)) => read[positions.partition_point(|position| position < at)].clone(),
                    Some(Origin::Partition(at)) => {
                        Arc::new(StringArray::from_iter(std::iter::repeat_n(part.partition[*at].1.as_deref(), len)))
                    }
                    None => Arc::new(NullArray::new(len)),
                }
            };
            let places = Places { file, first_row, len, lines };
            first_row += len as u64;
            let columns = origins.iter().zip(fields).map(|(origin, &field)| self.fields[field].in_unit(column(origin)));
            emit(Rows { columns: columns.collect(), places })
        };
        let mut pass_batch = |batch: RecordBatch| pass_on(batch.columns(), batch.num_rows(), None);

        let source = Source::open(self.reading.storage, file, self.reading.progress)?;
        match format {
            Format::Parquet(parquet) => parquet.read(&source, piece.group, &positions, &mut pass_batch),
            Format::IpcFile | Format::IpcStream => {
                let (_, mut batches) = open_ipc(&source, format, Some(positions.clone()))?;
                while let Some(batch) = source.decode(IPC, || batches.next().transpose())? {
                    pass_batch(batch)?;
                }
                Ok(())
            }
            Format::Text(compression) => Text::open(&source, *compression, self.config)?
                .read(&positions, &mut |(read, lines)| pass_on(&read, lines.len(), Some(lines))),
        }
    }
}

/// A part's format, which its first bytes tell more surely than its name; its fields; and whether it has rows.
fn describe(source: &Source, config: &TableConfig) -> Result<(Format, Vec<Field>, bool), GraphError> {
    let magic = source.decode("a table", || source.read_at(0, source.size_bytes().min(6) as usize))?;
    let format = match &magic[..] {
        [b'P', b'A', b'R', b'1', ..] => Format::Parquet(Parquet::open(source)?),
        _ if source.location.file_name().ends_with(".parquet") => Format::Parquet(Parquet::open(source)?),
        b"ARROW1" => Format::IpcFile,
        [0xff, 0xff, 0xff, 0xff, ..] => Format::IpcStream,
        [0x1f, 0x8b, ..] => Format::Text(Compression::Gzip),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Format::Text(Compression::Zstd),
        _ => Format::Text(Compression::None),
    };
    let (schema, has_rows) = match &format {
        Format::Parquet(parquet) => (parquet.schema().clone(), parquet.group_row_counts().any(|count| count > 0)),
        Format::IpcFile | Format::IpcStream => {
            let (schema, mut batches) = open_ipc(source, &format, None)?;
            let first = || batches.find(|batch| !batch.as_ref().is_ok_and(|batch| batch.num_rows() == 0)).transpose();
            (schema, source.decode(IPC, first)?.is_some())
        }
        Format::Text(compression) => {
            let (fields, has_rows) = Text::open(source, *compression, config)?.infer()?;
            return Ok((format, fields, has_rows));
        }
    };
    let field = |field: &Arc<_>| Field::from_arrow(field, format!("{}, row 0", source.location));
    Ok((format, schema.fields().iter().map(field).collect(), has_rows))
}

type Batches = Box<dyn Iterator<Item = Result<RecordBatch, ArrowError>>>;

fn open_ipc(source: &Source, format: &Format, columns: Option<Vec<usize>>) -> Result<(SchemaRef, Batches), GraphError> {
    let bytes = source.reader_at(0);
    source.decode(IPC, || match format {
        Format::IpcFile => FileReader::try_new(bytes, columns).map(|file| (file.schema(), Box::new(file) as Batches)),
        _ => StreamReader::try_new(bytes, columns).map(|stream| (stream.schema(), Box::new(stream) as Batches)),
    })
}
