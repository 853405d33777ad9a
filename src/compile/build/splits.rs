//! Gives each row the code of its split, from a column of names or from masks.

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, Float64Array};
use arrow_schema::DataType;

use super::kernels::cast;
use crate::frame::Dtype;
use crate::graph::{NO_SPLIT, UNMASKED_SPLIT};
use crate::tables::{Kind, Table, TableField};
use crate::text::quoted;

const MAX_SPLITS: usize = u8::MAX as usize;
const MASK_REMEDY: &str = "give the table a `split` column, or set `split: false` in graph.yaml if it has no split";

/// The columns that PyG and DGL keep a split in, each with the split's name.
pub const MASKS: [(&str, &str); 5] = [
    ("train_mask", "train"),
    ("val_mask", "val"),
    ("valid_mask", "val"),
    ("validation_mask", "val"),
    ("test_mask", "test"),
];

/// For a table with no split: says why, if a column looks as if it were meant for one.
pub fn check_for_stray_masks(table: &Table) -> Result<(), String> {
    let is_like_a_mask = |field: &&TableField| {
        let letters: String = field.name.chars().filter(|character| character.is_alphabetic()).collect();
        let split = ["mask", "is"].iter().find_map(|word| letters.strip_prefix(word)).or(letters.strip_suffix("mask"));
        matches!(split, Some("train" | "training" | "test"))
    };
    table.fields.iter().find(is_like_a_mask).map_or(Ok(()), |field| {
        Err(format!(
            "{}: {} looks like a split's mask, but only `train_mask`, `val_mask` and `test_mask` are read as such; \
             rename it, {MASK_REMEDY}",
            table.first_file(),
            quoted(&field.name)
        ))
    })
}

/// The fields that say which split a row is in.
pub enum SplitColumns {
    Names(usize),
    /// Each with the name of its split.
    Masks(Vec<(usize, &'static str)>),
}

/// Codes as in a `split` column, but into names of their own, each with the place where it first stands.
#[derive(Default)]
pub struct LocalSplits {
    names: Vec<(String, String)>,
    pub codes: Vec<u8>,
}

impl SplitColumns {
    pub fn fields(&self) -> Vec<usize> {
        match self {
            Self::Names(field) => vec![*field],
            Self::Masks(masks) => masks.iter().map(|(field, _)| *field).collect(),
        }
    }

    /// Says why, if their types show that they cannot be the split.
    pub fn check(&self, table: &Table) -> Result<(), String> {
        for index in self.fields() {
            let TableField { name, kind, fault, .. } = &table.fields[index];
            if let Some(fault) = fault {
                return Err(fault.clone());
            }
            let (name, file, found) = (quoted(name), table.first_file(), kind.describe());
            if let Some(part) = table.part_without(index) {
                return Err(format!("{part}: it has no {name} column, though other parts do"));
            }
            match (self, kind) {
                (Self::Names(_), Kind::List(..) | Kind::Other(_)) => {
                    return Err(format!("{file}: `split` holds {found}, but must hold names such as `train`"));
                }
                (Self::Masks(_), Kind::List(..) | Kind::Other(_) | Kind::Text | Kind::Scalar(Dtype::TimestampNs)) => {
                    return Err(format!("{file}: {name} holds {found}, and not one boolean a row; {MASK_REMEDY}"));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// `arrays` has one for each of [`Self::fields`]. `place` says where a row of them is.
    pub fn code(
        &self,
        table: &Table,
        arrays: &[ArrayRef],
        place: impl Fn(usize) -> String,
    ) -> Result<LocalSplits, String> {
        let mut splits = LocalSplits::default();
        match self {
            Self::Names(_) => {
                let texts = cast(&arrays[0], &DataType::LargeUtf8)
                    .map_err(|error| format!("{}: `split` is unreadable: {error}", place(0)))?;
                for (row, name) in texts.as_string::<i64>().iter().enumerate() {
                    splits.push(name.map_or("", str::trim), || place(row))?;
                }
            }
            Self::Masks(masks) => {
                let masks: Vec<_> = masks.iter().map(|&(field, split)| (&table.fields[field], split)).collect();
                for (row, name) in names_from_masks(&masks, arrays, &place)?.into_iter().enumerate() {
                    splits.push(name.unwrap_or(UNMASKED_SPLIT), || place(row))?;
                }
            }
        }
        Ok(splits)
    }
}

/// A null counts as false.
fn names_from_masks(
    masks: &[(&TableField, &'static str)],
    arrays: &[ArrayRef],
    place: impl Fn(usize) -> String,
) -> Result<Vec<Option<&'static str>>, String> {
    let mut names = vec![None; arrays[0].len()];
    for (&(field, split), array) in masks.iter().zip(arrays) {
        let name = quoted(&field.name);
        // Text such as `True` becomes a number only by way of its own type.
        let own_type = if field.kind == Kind::Scalar(Dtype::Bool) { DataType::Boolean } else { DataType::Float64 };
        let values = cast(array, &own_type).and_then(|values| cast(&values, &DataType::Float64));
        let values = values.map_err(|error| format!("{}: {name} is unreadable: {error}", place(0)))?;
        let values: &Float64Array = values.as_primitive();
        for (row, value) in values.iter().enumerate() {
            let problem = match (value.filter(|value| !value.is_nan()), names[row]) {
                (None | Some(0.0), _) => continue,
                (Some(1.0), Some(other)) if other != split => format!("puts a row of the split `{other}` in another"),
                (Some(1.0), _) => {
                    names[row] = Some(split);
                    continue;
                }
                (Some(value), _) => format!("is {value}, but a mask holds booleans, or 0 and 1"),
            };
            return Err(format!("{}: {name} {problem}; mend the masks, {MASK_REMEDY}", place(row)));
        }
    }
    Ok(names)
}

impl LocalSplits {
    /// Adds a row. One with an empty name is in no split.
    #[inline]
    fn push(&mut self, name: &str, place: impl Fn() -> String) -> Result<(), String> {
        let code = if name.is_empty() { Some(NO_SPLIT) } else { code(&mut self.names, name, &place) };
        self.codes.push(code.ok_or_else(|| too_many_splits(&place()))?);
        Ok(())
    }

    /// Turns local codes into those of the whole column, and counts them.
    pub fn recode(mut self, splits: &mut Vec<(String, u64)>) -> Result<Vec<u8>, String> {
        let mut codes = vec![NO_SPLIT];
        for (name, place) in &self.names {
            codes.push(code(splits, name, || 0).ok_or_else(|| too_many_splits(place))?);
        }
        for code in self.codes.iter_mut().filter(|code| **code != NO_SPLIT) {
            *code = codes[usize::from(*code)];
            splits[usize::from(*code) - 1].1 += 1;
        }
        Ok(self.codes)
    }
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
