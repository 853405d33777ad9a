//! One table: its parts, the columns that they have together, and their rows in order.

use std::path::Path;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, NullArray};
use arrow_cast::cast;
use arrow_schema::DataType;

use super::error::TableError;
use super::field::TableField;
use super::format::{FileFormat, FormatReader, StoredRows};
use super::kind::{IdKind, Kind};
use super::layout::{Layout, OpenPart, Origin, Piece, TableShape};
use super::parts::Part;
use super::rows::{Places, Rows};
use super::text::{Banner, TextPart};
use crate::config::{ColumnRef, TableConfig};
use crate::frame::Dtype;
use crate::storage::{Location, Storage};
use crate::work::{Emit, ITEM_BYTES, Pipeline, PipelineError, Progress};

/// What reading a table takes.
#[derive(Clone, Copy)]
pub struct Reading<'a> {
    pub storage: &'a Storage,
    pub pipeline: Pipeline,
    pub progress: &'a Progress,
    /// Where to make nameless files.
    pub scratch_folder: &'a Path,
}

pub struct Table<'a> {
    reading: Reading<'a>,
    reader: FormatReader<'a>,
    pub config: &'a TableConfig,
    /// The columns of all parts, in the order first met. A name is here twice if a part has it twice.
    pub fields: Vec<TableField>,
    pub row_count: u64,
    parts: Vec<OpenPart<'a>>,
    pieces: Vec<Piece>,
}

impl<'a> Table<'a> {
    /// Settles the columns, which for text files takes a pass over them. `parts` is not empty.
    pub fn open(reading: Reading<'a>, parts: &'a [Part], config: &'a TableConfig) -> Result<Self, TableError> {
        Ok(Self::open_after(reading, parts, config, None)?.expect("only a table with earlier rows may have no part"))
    }

    /// The parts that follow earlier ones. None if there are such, and these have no rows.
    pub fn open_after(
        reading: Reading<'a>,
        parts: &'a [Part],
        config: &'a TableConfig,
        earlier: Option<&TableShape>,
    ) -> Result<Option<Self>, TableError> {
        let reader = FormatReader::new(reading.storage, reading.scratch_folder);
        let mut layout = earlier.map_or_else(Layout::default, Layout::after);
        let size_bytes: u64 = parts.iter().map(|part| part.size_bytes).sum();
        let describe = |index: usize, emit: Emit<_>| {
            // Parts are read side by side, and each gets its share of the threads.
            let share = parts[index].size_bytes as f64 / size_bytes.max(1) as f64;
            let threads = ((share * reading.pipeline.threads as f64).ceil() as usize).max(1);
            let pipeline = Pipeline { threads, ..reading.pipeline };
            let described = reader.describe(&parts[index].location, config, pipeline, reading.progress)?;
            Ok::<_, TableError>(emit((&parts[index], described))?)
        };
        reading.pipeline.in_order(parts.len(), describe, |(part, described)| layout.add(part, described, config))?;

        let Layout { fields, row_count, parts, pieces, .. } = layout.finish(config)?;
        if parts.is_empty() {
            return Ok(None);
        }
        let mut table = Self { reading, reader, config, fields, row_count, parts, pieces };
        if table.fields.is_empty() && config.is_headerless() {
            // An empty file has any column that is asked for.
            let written = config.roles.iter().flat_map(|(_, columns)| columns);
            let last = written.filter_map(ColumnRef::position).fold(1, usize::max);
            table.fields.extend((0..=last).map(|position| TableField::empty(&position.to_string())));
        }
        if table.fields.is_empty() {
            return Err(TableError::data(table.first_file(), "the table is empty, with not even a header"));
        }
        (0..table.fields.len()).try_for_each(|field| table.settle_decimals(field))?;
        Ok(Some(table))
    }

    /// `rows_before` are those of the earlier parts.
    pub fn shape(&self, rows_before: u64) -> TableShape {
        TableShape { fields: self.fields.clone(), row_count: rows_before + self.row_count }
    }

    /// Spark writes unsigned 64-bit integers as decimals of 20 digits, and others write longer ids so.
    fn settle_decimals(&mut self, field: usize) -> Result<(), TableError> {
        if !self.fields[field].has_long_decimals || self.fields[field].kind != Kind::Scalar(Dtype::Int64) {
            return Ok(());
        }
        let all_fit = |to: DataType| {
            let fit = |values: &ArrayRef| {
                cast(values, &to).is_ok_and(|cast| cast.null_count() == values.logical_null_count())
            };
            Ok::<_, TableError>(self.search(field, |rows| (!fit(&rows.columns[0])).then_some(()))?.is_none())
        };
        let (dtype, id_kind) = match () {
            () if all_fit(DataType::Int64)? => return Ok(()),
            () if all_fit(DataType::UInt64)? => (Dtype::Uint64, IdKind::Unsigned),
            () => (Dtype::Int64, IdKind::Text),
        };
        let field = &mut self.fields[field];
        (field.kind, field.id_kind) = (Kind::Scalar(dtype), field.id_kind.max(id_kind));
        Ok(())
    }

    pub fn first_file(&self) -> &Location {
        &self.parts[0].part.location
    }

    /// The row before which each part ends.
    pub fn part_ends(&self) -> Vec<usize> {
        let ends = self.parts.iter().scan(0, |end, open| {
            *end += open.row_count as usize;
            Some(*end)
        });
        ends.collect()
    }

    /// Those that have rows, in order.
    pub fn files(&self) -> impl Iterator<Item = &Location> {
        self.parts.iter().map(|open| &open.part.location)
    }

    pub fn is_text(&self) -> bool {
        matches!(self.parts[0].format, FileFormat::Text(_))
    }

    pub fn is_array(&self) -> bool {
        matches!(self.parts[0].format, FileFormat::Npy(_))
    }

    /// Whether the first line was taken for a header with no word from graph.yaml.
    pub fn has_assumed_header(&self) -> bool {
        self.config.text.header.is_none() && matches!(&self.parts[0].format, FileFormat::Text(text) if text.has_header)
    }

    /// Whether the field comes from a folder's name, a row's place or the like.
    pub fn is_implied(&self, field: usize) -> bool {
        matches!(self.parts[0].origins.get(&field), Some(Origin::Implied(_)))
    }

    pub fn is_in_first_part(&self, field: usize) -> bool {
        self.parts[0].origins.contains_key(&field)
    }

    pub fn banners(&self) -> impl Iterator<Item = (&Location, Banner)> {
        self.texts().filter_map(|(file, text)| Some((file, text.banner?)))
    }

    /// The nodes at one end of an edge table that it declares, though they may have no edge.
    pub fn declared_ids(&self, end: usize) -> impl Iterator<Item = Result<ArrayRef, TableError>> {
        let count =
            self.banners().filter_map(|(_, banner)| Some(banner.size?.id_counts[end])).max().map_or(0, i64::from);
        let step = ITEM_BYTES / size_of::<i64>();
        let range =
            move |first: i64| Ok(Arc::new(Int64Array::from_iter_values((first..=count).take(step))) as ArrayRef);
        let lone_sources = self.texts().filter(move |_| end == 0).flat_map(|(_, text)| text.lone_sources());
        (1..=count).step_by(step).map(range).chain(lone_sources)
    }

    fn texts(&self) -> impl Iterator<Item = (&Location, &TextPart)> {
        self.parts.iter().filter_map(|open| match &open.format {
            FileFormat::Text(text) => Some((&open.part.location, text)),
            _ => None,
        })
    }

    /// The first part that has columns, and not this field.
    pub fn part_without(&self, field: usize) -> Option<&Location> {
        let lacks = |open: &&OpenPart| !open.origins.is_empty() && !open.origins.contains_key(&field);
        self.parts.iter().find(lacks).map(|open| &open.part.location)
    }

    /// Reads some fields. `convert` runs on other threads, and `consume` takes what it makes in row order.
    pub fn scan<T: Send, E: From<TableError> + From<PipelineError> + Send>(
        &self,
        activity: String,
        fields: &[usize],
        convert: impl Fn(Rows<'a>, Emit<T>) -> Result<(), E> + Sync,
        consume: impl FnMut(T) -> Result<(), E>,
    ) -> Result<(), E> {
        self.reading.progress.begin(activity, self.row_count);
        let produce = |piece: usize, emit: Emit<T>| {
            for rows in self.read(&self.pieces[piece], fields)? {
                let rows = rows?;
                self.reading.progress.advance(rows.places.len as u64);
                convert(rows, emit)?;
            }
            Ok(())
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
        let OpenPart { part, format, implied, origins, .. } = &self.parts[piece.part];
        let part: &'a Part = part;
        let stored = |field| if let Some(Origin::Column(at)) = origins.get(field) { Some(*at) } else { None };
        let mut positions: Vec<_> = fields.iter().filter_map(stored).collect();
        positions.sort_unstable();
        positions.dedup();

        let (mut first_row, rows_before) = (piece.first_row, piece.rows_before);
        Ok(self.reader.read(&part.location, format, piece.group, &positions)?.map(move |stored| {
            let StoredRows { columns, len, lines } = stored?;
            let column = |field: &usize| {
                self.fields[*field].in_unit(match origins.get(field) {
                    Some(Origin::Column(at)) => columns[positions.partition_point(|position| position < at)].clone(),
                    Some(Origin::Implied(at)) => implied[*at].values(first_row, len),
                    None => Arc::new(NullArray::new(len)),
                })
            };
            let rows = Rows {
                columns: fields.iter().map(column).collect(),
                places: Places {
                    file: &part.location,
                    first_row,
                    table_row: rows_before.saturating_add(first_row) as usize,
                    len,
                    lines,
                },
            };
            first_row += len as u64;
            Ok(rows)
        }))
    }
}
