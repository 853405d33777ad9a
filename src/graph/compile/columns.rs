//! Writes a table's kept columns and its splits, and notes the first fault of each.

use std::ops::Range;

use arrow::array::{ArrayRef, AsArray, UInt32Array};
use arrow::buffer::Buffer;
use arrow::compute::{cast, take};
use arrow::datatypes::DataType;

use super::plan::{Output, Plan};
use super::values::{Fault, Form};
use super::{Input, Workshop};
use crate::frame::Dtype;
use crate::graph::GraphError;
use crate::graph::cache::Writer;
use crate::graph::column::{NO_SPLIT, Number, read_rows_ahead, seem_in_memory};
use crate::graph::error::quoted;
use crate::graph::layout::{ColumnLayout, ColumnsLayout, Names};
use crate::graph::tables::Rows;
use crate::graph::workers::ITEM_BYTES;

const MAX_SPLITS: usize = u8::MAX as usize;

/// Some rows' values, made on a worker thread. Errors are whole messages.
pub struct Converted {
    outputs: Vec<Result<Buffer, String>>,
    unfit: Vec<(String, String)>,
    splits: Option<Result<LocalSplits, String>>,
}

/// Codes as in a `split` column, but into names of their own, each with the place where it first stands.
struct LocalSplits {
    names: Vec<(String, String)>,
    codes: Vec<u8>,
}

impl Plan {
    /// How many rows make an item of a good size.
    pub fn rows_per_item(&self) -> usize {
        let row_bytes = 8 * self.keys.len() + self.outputs.iter().map(|output| output.form.row_bytes()).sum::<usize>();
        (ITEM_BYTES / row_bytes).max(1)
    }
}

/// `rows` has the plan's fields. If some rows were dropped, `kept` lists the others, and the dropped become zeros.
pub fn convert(input: &Input, rows: &Rows, kept: Option<&UInt32Array>) -> Converted {
    let Input { plan, table, .. } = input;
    let row_of = |index: usize| kept.map_or(index, |kept| kept.value(index) as usize);
    let mut arrays = rows.columns[plan.keys.len()..].iter().map(|array| match kept {
        Some(kept) => {
            take(array, kept, None).unwrap_or_else(|_| arrow::array::new_null_array(&DataType::Null, kept.len()))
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
    converted.splits = plan.split.and_then(|_| arrays.next()).map(|array| {
        let splits = code_splits(&array, |index| rows.places.at(row_of(index)))?;
        Ok(LocalSplits { codes: spread(splits.codes.into(), 1).to_vec(), names: splits.names })
    });
    for output in &plan.outputs {
        let arrays: Vec<_> = arrays.by_ref().take(output.fields.len()).collect();
        let message = |fault: Fault| {
            let name = quoted(&table.fields[output.fields[fault.column]].name);
            format!("{}: {name} {}", rows.places.at(row_of(fault.row)), fault.problem)
        };
        let values =
            if arrays[0].is_empty() { Ok(Buffer::default()) } else { output.form.convert(&arrays).map_err(message) };
        if let Ok(values) = &values
            && let Some(fault) = role_fault(output, values)
        {
            converted.unfit.push((output.name.clone(), message(fault)));
        }
        converted.outputs.push(values.map(|values| spread(values, output.form.row_bytes())));
    }
    converted
}

/// The first value that a `weight` or `time` column may not have.
fn role_fault(output: &Output, values: &[u8]) -> Option<Fault> {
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
        return (!values.is_empty()).then(|| Fault::new(0, format!("is a list, but {rule}")));
    };
    let mut numbers = values.chunks_exact(dtype.size_bytes()).map(|bytes| Number::read(dtype, bytes)).enumerate();
    let (row, number) = numbers.find(|(_, number)| !is_sound(dtype, *number))?;
    Some(Fault::new(row, format!("is {}, but {rule}", number.as_f64())))
}

fn code_splits(array: &ArrayRef, place: impl Fn(usize) -> String) -> Result<LocalSplits, String> {
    let texts =
        cast(array, &DataType::Utf8).map_err(|error| format!("{}: `split` is unreadable: {error}", place(0)))?;
    let mut splits = LocalSplits { names: Vec::new(), codes: Vec::with_capacity(array.len()) };
    for (index, name) in texts.as_string::<i32>().iter().enumerate() {
        splits.codes.push(match name.map(str::trim) {
            None | Some("") => NO_SPLIT,
            Some(name) => {
                code(&mut splits.names, name, || place(index)).ok_or_else(|| too_many_splits(&place(index)))?
            }
        });
    }
    Ok(splits)
}

/// The code of a split, which is added if it is new. None if there is no room for it.
fn code<T>(names: &mut Vec<(String, T)>, name: &str, detail: impl FnOnce() -> T) -> Option<u8> {
    let index = names.iter().position(|(known, _)| known.eq_ignore_ascii_case(name)).or_else(|| {
        (names.len() < MAX_SPLITS).then(|| names.push((name.to_ascii_lowercase(), detail()))).map(|()| names.len() - 1)
    })?;
    Some(index as u8 + 1)
}

fn too_many_splits(place: &str) -> String {
    format!("{place}: `split` is over the limit of {MAX_SPLITS} different values")
}

pub struct ColumnWriters<'a> {
    workshop: &'a Workshop<'a>,
    plan: &'a Plan,
    names: &'a Names,
    /// One for each output, until it has a fault.
    outputs: Vec<Option<Writer<'a>>>,
    split: Option<Writer<'a>>,
    layout: ColumnsLayout,
}

impl<'a> ColumnWriters<'a> {
    pub fn new(workshop: &'a Workshop, plan: &'a Plan, names: &'a Names) -> Result<Self, GraphError> {
        let buffer_bytes = workshop.share_bytes() / (plan.outputs.len() + 4);
        let create = |name: String| Ok(workshop.staging.create(&name)?.with_buffer_limit(buffer_bytes));
        let outputs = (0..plan.outputs.len()).map(|index| create(names.column(index)).map(Some));
        let outputs = outputs.collect::<Result<_, GraphError>>()?;
        let split = plan.split.map(|_| create(names.file("split"))).transpose()?;
        let (unusable, unfit) = (plan.unusable.clone(), plan.unfit.clone());
        let layout = ColumnsLayout { usable: Vec::new(), unusable, unfit, splits: plan.split.map(|_| Vec::new()) };
        Ok(Self { workshop, plan, names, outputs, split, layout })
    }

    pub fn append(&mut self, converted: Converted) -> Result<(), GraphError> {
        for (role, reason) in converted.unfit {
            if self.layout.unfit.iter().all(|(known, _)| *known != role) {
                self.layout.unfit.push((role, reason));
            }
        }
        for ((output, slot), values) in self.plan.outputs.iter().zip(&mut self.outputs).zip(converted.outputs) {
            match (slot.as_mut(), values) {
                (None, _) => {}
                (Some(writer), Ok(values)) => writer.append(&values)?,
                (Some(_), Err(reason)) if output.name == "feat" => return Err(GraphError::Data(reason)),
                (Some(_), Err(reason)) => {
                    let names = output.alias.iter().chain([&output.name]);
                    self.layout.unusable.extend(names.map(|name| (name.clone(), reason.clone())));
                    slot.take().map(Writer::abandon).transpose()?;
                }
            }
        }
        let (Some(local), Some(writer), Some(splits)) = (converted.splits, &mut self.split, &mut self.layout.splits)
        else {
            return Ok(());
        };
        match local.and_then(|local| recode(local, splits)) {
            Ok(codes) => writer.append(&codes),
            Err(reason) => {
                self.layout.unfit.push(("split".to_owned(), reason));
                self.layout.splits = None;
                self.split.take().map_or(Ok(()), Writer::abandon)
            }
        }
    }

    /// With `order`, row i of each file becomes the table's row `order[i]`.
    pub fn finish(mut self, order: Option<&[u32]>) -> Result<ColumnsLayout, GraphError> {
        self.finish_splits(order)?;
        let mut files = Vec::new();
        for (index, (output, writer)) in self.plan.outputs.iter().zip(self.outputs).enumerate() {
            let Output { name, alias, form, .. } = output;
            let (name, alias, file) = (name.clone(), alias.clone(), self.names.column(index));
            if let Some(writer) = writer {
                files.push((writer, file.clone(), form.row_bytes()));
                self.layout.usable.push(ColumnLayout { name, alias, dtype: form.dtype(), width: form.width(), file });
            }
        }

        let Workshop { staging, workers, progress, .. } = self.workshop;
        let row_bytes: usize = files.iter().map(|(_, _, row_bytes)| row_bytes).sum();
        if let Some(order) = order {
            progress.begin("putting the nodes' columns in id order", (order.len() * row_bytes) as u64);
        }
        for (writer, file, row_bytes) in files {
            let unordered = writer.finish()?;
            let Some(order) = order else { continue };
            let mut writer = staging.create(&file)?;
            let gather = |range: Range<usize>| {
                let mut values = Vec::with_capacity(range.len() * row_bytes);
                let rows = &order[range];
                if !seem_in_memory(&unordered, row_bytes, rows) {
                    read_rows_ahead(&unordered, row_bytes, rows);
                }
                for &row in rows {
                    values.extend_from_slice(&unordered.bytes()[row as usize * row_bytes..][..row_bytes]);
                }
                progress.advance(values.len() as u64);
                Ok(values)
            };
            workers.stretches(order.len(), ITEM_BYTES / row_bytes.max(8), gather, |values| writer.append(&values))?;
            writer.finish()?;
        }
        Ok(self.layout)
    }

    /// Codes the splits in the order of their names, since that of their rows depends on how the table is partitioned.
    fn finish_splits(&mut self, order: Option<&[u32]>) -> Result<(), GraphError> {
        let (Some(writer), Some(splits)) = (self.split.take(), &mut self.layout.splits) else { return Ok(()) };
        let sorted_code = |split| splits.iter().filter(|other| *other <= split).count() as u8;
        let codes: Vec<_> = [NO_SPLIT].into_iter().chain(splits.iter().map(sorted_code)).collect();
        splits.sort();

        let as_read = writer.finish()?;
        let code_of = |index| codes[usize::from(as_read.bytes()[order.map_or(index, |order| order[index] as usize)])];
        let recode = |range: Range<usize>| Ok(range.map(code_of).collect::<Vec<_>>());
        let mut writer = self.workshop.staging.create(&self.names.file("split"))?;
        self.workshop.workers.stretches(as_read.bytes().len(), ITEM_BYTES, recode, |codes| writer.append(&codes))?;
        writer.finish().map(drop)
    }
}

/// Turns local codes into those of the whole column, and counts them.
fn recode(mut local: LocalSplits, splits: &mut Vec<(String, u64)>) -> Result<Vec<u8>, String> {
    let mut codes = vec![NO_SPLIT];
    for (name, place) in &local.names {
        codes.push(code(splits, name, || 0).ok_or_else(|| too_many_splits(place))?);
    }
    for code in local.codes.iter_mut().filter(|code| **code != NO_SPLIT) {
        *code = codes[usize::from(*code)];
        splits[usize::from(*code) - 1].1 += 1;
    }
    Ok(local.codes)
}
