//! Writes a table's kept columns and its splits, and notes the first fault of each.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use arrow_array::UInt32Array;
use arrow_buffer::Buffer;
use arrow_schema::DataType;

use super::context::CompileContext;
use super::input::Input;
use super::kernels::{cast, take};
use super::roles::{Output, Roles};
use super::splits::LocalSplits;
use super::texts::{self, LocalTexts, NULL_INDEX, TextValues};
use super::values::{Form, NULL_REMEDY, ValueFault};
use crate::compile::CompileError;
use crate::compile::cache::Writer;
use crate::compile::catalog::{ColumnCatalog, ColumnsCatalog, FileNames};
use crate::frame::Dtype;
use crate::graph::Number;
use crate::graph::{NO_SPLIT, read_rows_ahead, seem_in_memory};
use crate::tables::{Kind, Rows};
use crate::text::quoted;
use crate::work::ITEM_BYTES;

/// In place of the row of a node that a joined table lacks.
pub const UNMATCHED: u32 = u32::MAX;

/// Some rows' values, made on a worker thread. Errors are whole messages.
pub struct Converted {
    outputs: Vec<Result<ConvertedColumn, String>>,
    unfit: Vec<(String, String)>,
    splits: Option<Result<LocalSplits, String>>,
}

enum ConvertedColumn {
    Numbers(Buffer),
    /// With its file.
    Texts(LocalTexts, String),
}

impl Roles {
    /// How many rows make an item of a good size.
    pub fn rows_per_item(&self) -> usize {
        let row_bytes =
            8 * self.keys.len().max(1) + self.outputs.iter().map(|output| output.form.row_bytes()).sum::<usize>();
        (ITEM_BYTES / row_bytes).max(1)
    }
}

/// `rows` has the roles' fields. If some rows were dropped, `kept` lists the others, and the dropped become zeros.
pub fn convert(input: &Input, rows: &Rows, kept: Option<&UInt32Array>) -> Converted {
    let Input { roles, table, .. } = input;
    let row_of = |index: usize| kept.map_or(index, |kept| kept.value(index) as usize);
    let mut arrays = rows.columns[roles.keys.len()..].iter().map(|array| match kept {
        Some(kept) => {
            take(array, kept.values()).unwrap_or_else(|_| arrow_array::new_null_array(&DataType::Null, kept.len()))
        }
        None => array.clone(),
    });
    let spread = |values: Buffer, row_bytes: usize| {
        let Some(kept) = kept else { return values };
        let mut all = vec![0u8; rows.places.len * row_bytes];
        for (&row, value) in kept.values().iter().zip(values.chunks(row_bytes)) {
            all[row as usize * row_bytes..][..row_bytes].copy_from_slice(value);
        }
        all.into()
    };

    let mut converted = Converted { outputs: Vec::new(), unfit: Vec::new(), splits: None };
    converted.splits = roles.split.as_ref().map(|columns| {
        let arrays: Vec<_> = arrays.by_ref().take(columns.fields().len()).collect();
        let mut splits = columns.code(table, &arrays, |index| rows.places.at(row_of(index)))?;
        splits.codes = spread(splits.codes.into(), 1).to_vec();
        Ok(splits)
    });
    for output in &roles.outputs {
        let mut arrays: Vec<_> = arrays.by_ref().take(output.fields.len()).collect();
        if table.fields[output.fields[0]].kind == Kind::Scalar(Dtype::Bool) && output.form.dtype() == Dtype::Int64 {
            // Text such as `True` becomes a number only by way of its own type.
            arrays[0] = cast(&arrays[0], &DataType::Boolean).unwrap_or_else(|_| arrays[0].clone());
        }
        let message = |fault: ValueFault| {
            let name = quoted(&table.fields[output.fields[fault.column]].name);
            // Filling would give NaN, which is no time or weight.
            let needs_values = ["time", "weight"].contains(&output.name.as_str());
            let problem =
                if needs_values { fault.problem.replace(NULL_REMEDY, "give every row a value") } else { fault.problem };
            format!("{}: {name} {problem}", rows.places.at(row_of(fault.row)))
        };
        if matches!(output.form, Form::Text) {
            let texts = if output.is_given_up.load(Relaxed) {
                Err(String::new())
            } else {
                LocalTexts::new(&arrays[0]).map_err(message)
            };
            converted.outputs.push(texts.map(|mut texts| {
                if let Some(kept) = kept {
                    let mut all = vec![NULL_INDEX; rows.places.len];
                    kept.values().iter().zip(&texts.indexes).for_each(|(&row, &index)| all[row as usize] = index);
                    texts.indexes = all;
                }
                ConvertedColumn::Texts(texts, rows.places.file.to_string())
            }));
            continue;
        }
        let values = if arrays[0].is_empty() {
            Ok(Buffer::default())
        } else {
            output.form.convert(&arrays, output.fills_nulls).map_err(message)
        };
        if let Ok(values) = &values
            && let Some(fault) = role_fault(output, values)
        {
            converted.unfit.push((output.name.clone(), message(fault)));
        }
        converted.outputs.push(values.map(|values| ConvertedColumn::Numbers(spread(values, output.form.row_bytes()))));
    }
    converted
}

/// The first value that a `weight` or `time` column may not have.
fn role_fault(output: &Output, values: &[u8]) -> Option<ValueFault> {
    let (is_sound, rule): (fn(Dtype, Number) -> bool, _) = match output.name.as_str() {
        "weight" => (
            |dtype, weight| dtype != Dtype::TimestampNs && (0.0..=1e280).contains(&weight.as_f64()),
            "a weight is a finite number that is not negative",
        ),
        "time" => (
            |dtype, time| matches!(time, Number::Int(_)) || dtype != Dtype::Uint64 && !time.as_f64().is_nan(),
            "a time is a float, a signed 64-bit integer or a timestamp",
        ),
        _ => return None,
    };
    let Form::Scalar(dtype) = output.form else {
        return (!values.is_empty()).then(|| ValueFault::new(0, format!("is a list, but {rule}")));
    };
    let mut numbers = values.chunks_exact(dtype.size_bytes()).map(|bytes| Number::read(dtype, bytes)).enumerate();
    let (row, number) = numbers.find(|(_, number)| !is_sound(dtype, *number))?;
    Some(ValueFault::new(row, format!("is {}, but {rule}", number.as_f64())))
}

pub struct ColumnWriters<'a> {
    context: &'a CompileContext<'a>,
    roles: &'a Roles,
    names: &'a FileNames,
    /// One for each output, until it has a fault.
    outputs: Vec<Option<Writer<'a>>>,
    /// Likewise, for those that hold text.
    texts: Vec<Option<TextValues<'a>>>,
    split: Option<Writer<'a>>,
    catalog: ColumnsCatalog,
}

impl<'a> ColumnWriters<'a> {
    pub fn new(context: &'a CompileContext<'a>, roles: &'a Roles, names: &'a FileNames) -> Result<Self, CompileError> {
        let buffer_bytes = context.share_bytes() / (roles.outputs.len() + 4);
        let create = |name: String| Ok(context.staging.create(&name)?.with_buffer_limit(buffer_bytes));
        let outputs = (0..roles.outputs.len()).map(|index| create(names.column(index)).map(Some));
        let outputs = outputs.collect::<Result<_, CompileError>>()?;
        let split = roles.split.as_ref().map(|_| create(names.file("split"))).transpose()?;
        let catalog = ColumnsCatalog {
            usable: Vec::new(),
            unusable: roles.unusable.clone(),
            unfit: roles.unfit.clone(),
            splits: roles.split.as_ref().map(|_| Vec::new()),
            denied_roles: roles.denied_roles.clone(),
            date_columns: roles.date_columns.clone(),
        };
        let texts =
            roles.outputs.iter().map(|it| matches!(it.form, Form::Text).then(|| TextValues::new(context)).transpose());
        Ok(Self { context, roles, names, outputs, texts: texts.collect::<Result<_, _>>()?, split, catalog })
    }

    pub fn append(&mut self, converted: Converted) -> Result<(), CompileError> {
        for (role, reason) in converted.unfit {
            if self.catalog.unfit.iter().all(|(known, _)| *known != role) {
                self.catalog.unfit.push((role, reason));
            }
        }
        for (index, values) in converted.outputs.into_iter().enumerate() {
            match (self.outputs[index].as_mut(), values) {
                (None, _) => {}
                (Some(writer), Ok(ConvertedColumn::Numbers(values))) => writer.append(&values)?,
                (Some(writer), Ok(ConvertedColumn::Texts(local, file))) => {
                    let values = self.texts[index].as_mut().expect("a column of text has values while it has a file");
                    writer.append(&values.add(local)?)?;
                    if let Some(excess) = values.excess() {
                        self.give_up(index, format!("{file}: {} {excess}", quoted(&self.roles.outputs[index].name)))?;
                    }
                }
                (Some(_), Err(reason)) => self.give_up(index, reason)?,
            }
        }
        let (Some(local), Some(writer), Some(splits)) = (converted.splits, &mut self.split, &mut self.catalog.splits)
        else {
            return Ok(());
        };
        match local.and_then(|local| local.recode(splits)) {
            Ok(codes) => writer.append(&codes),
            Err(reason) => {
                self.catalog.unfit.push(("split".to_owned(), reason));
                self.catalog.splits = None;
                self.split.take().map_or(Ok(()), Writer::abandon)
            }
        }
    }

    /// Gives up the columns that have no value for a node with no row. `found` starts the message.
    pub fn note_unmatched(&mut self, found: &str) -> Result<(), CompileError> {
        for (index, output) in self.roles.outputs.iter().enumerate() {
            let name = quoted(&output.name);
            if !output.fills_nulls && self.outputs[index].is_some() {
                self.give_up(index, format!("{found}, so {name} is null for the others; {NULL_REMEDY}"))?;
            } else if output.name == "time" {
                self.catalog.unfit.push((output.name.clone(), format!("{found}, but each needs a `time`")));
            }
        }
        Ok(())
    }

    fn give_up(&mut self, index: usize, reason: String) -> Result<(), CompileError> {
        let output = &self.roles.outputs[index];
        if output.name == "feat" {
            return Err(CompileError::message(reason));
        }
        output.is_given_up.store(true, Relaxed);
        self.texts[index] = None;
        let names = output.alias.iter().chain([&output.name]);
        self.catalog.unusable.extend(names.map(|name| (name.clone(), reason.clone())));
        self.outputs[index].take().map_or(Ok(()), Writer::abandon)
    }

    /// With `order`, row i of each file becomes the table's row `order[i]`, which may be [`UNMATCHED`].
    pub fn finish(mut self, order: Option<&[u32]>) -> Result<ColumnsCatalog, CompileError> {
        self.finish_splits(order)?;
        let mut files = Vec::new();
        for (index, (output, writer)) in self.roles.outputs.iter().zip(self.outputs).enumerate() {
            let (form, file) = (&output.form, self.names.column(index));
            if let Some(writer) = writer {
                let values = self.texts[index].take();
                let column = ColumnCatalog {
                    name: output.name.clone(),
                    alias: output.alias.clone(),
                    dtype: form.dtype(),
                    width: form.width(),
                    duration_unit: output.duration_unit,
                    feature_names: output.feature_names[..].into(),
                    file,
                    texts: values.as_ref().map(|values| values.catalog(output.doubt.clone())),
                };
                let new_indexes = values.map(|values| values.write_sorted(&column.values_file())).transpose()?;
                files.push((writer, column.file.clone(), form, new_indexes));
                self.catalog.usable.push(column);
            }
        }

        let CompileContext { staging, pipeline, progress, .. } = self.context;
        let row_bytes: usize = files.iter().map(|(_, _, form, _)| form.row_bytes()).sum();
        if let Some(order) = order {
            progress.begin("putting the nodes' columns in id order", (order.len() * row_bytes) as u64);
        }
        for (writer, file, form, new_indexes) in files {
            let mut unordered = writer.finish()?;
            if let Some(new_indexes) = new_indexes {
                unordered = texts::recode(self.context, unordered.values(), &new_indexes, &file)?;
            }
            let Some(order) = order else { continue };
            let (mut writer, row_bytes, filler) = (staging.create(&file)?, form.row_bytes(), form.filler());
            let gather = |range: Range<usize>| {
                let mut values = Vec::with_capacity(range.len() * row_bytes);
                let rows = &order[range];
                let matched: Vec<_> = rows.iter().copied().filter(|&row| row != UNMATCHED).collect();
                let is_cold = !seem_in_memory(&unordered, row_bytes, &matched);
                let _paging = is_cold.then(|| read_rows_ahead(&unordered, row_bytes, &matched));
                for &row in rows {
                    values.extend_from_slice(match row {
                        UNMATCHED => &filler,
                        _ => &unordered.bytes()[row as usize * row_bytes..][..row_bytes],
                    });
                }
                progress.advance(values.len() as u64);
                Ok(values)
            };
            pipeline.stretches(order.len(), ITEM_BYTES / row_bytes.max(8), gather, |values| writer.append(&values))?;
            writer.finish()?;
        }
        Ok(self.catalog)
    }

    /// Codes the splits in the order of their names, since that of their rows depends on how the table is partitioned.
    fn finish_splits(&mut self, order: Option<&[u32]>) -> Result<(), CompileError> {
        let (Some(writer), Some(splits)) = (self.split.take(), &mut self.catalog.splits) else { return Ok(()) };
        let sorted_code = |split| splits.iter().filter(|other| *other <= split).count() as u8;
        let codes: Vec<_> = [NO_SPLIT].into_iter().chain(splits.iter().map(sorted_code)).collect();
        splits.sort();

        let as_read = writer.finish()?;
        let code_of = |index| {
            let row = order.map_or(index, |order| order[index] as usize);
            as_read.bytes().get(row).map_or(NO_SPLIT, |&code| codes[usize::from(code)])
        };
        let row_count = order.map_or(as_read.bytes().len(), <[u32]>::len);
        let recode = |range: Range<usize>| Ok(range.map(code_of).collect::<Vec<_>>());
        let mut writer = self.context.staging.create(&self.names.file("split"))?;
        self.context.pipeline.stretches(row_count, ITEM_BYTES, recode, |codes| writer.append(&codes))?;
        writer.finish().map(drop)
    }
}
