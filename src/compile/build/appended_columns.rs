//! Puts the columns of a table's new rows after those that it had.

use std::collections::BTreeMap;
use std::ops::Range;

use super::context::CompileContext;
use super::texts;
use crate::compile::CompileError;
use crate::compile::cache::CacheEntry;
use crate::compile::catalog::{Catalog, ColumnCatalog, ColumnsCatalog, FileNames};
use crate::graph::NO_SPLIT;
use crate::storage::Location;
use crate::tables::Listing;
use crate::text::quoted;
use crate::work::ITEM_BYTES;

const REMEDY: &str = "but with `append` all parts have the columns and types of the earlier ones; write it again";
const ROLES: [&str; 4] = ["feat", "label", "time", "weight"];

#[derive(Clone, Copy)]
pub struct ColumnsSoFar<'a> {
    pub entry: &'a CacheEntry,
    pub catalog: &'a ColumnsCatalog,
}

/// `added` has the new rows' columns, which lie under [`FileNames::added`], and their first file.
pub fn merge_columns<'a>(
    context: &'a CompileContext<'a>,
    names: &FileNames,
    old: ColumnsSoFar,
    added: Option<(ColumnsCatalog, &Location)>,
) -> Result<ColumnsCatalog, CompileError> {
    let (staging, mut merged) = (context.staging, old.catalog.clone());
    let Some((added, file)) = added else {
        let split = merged.splits.as_ref().map(|_| names.file("split"));
        let values = merged.usable.iter().filter(|column| column.texts.is_some()).map(ColumnCatalog::values_file);
        let mut files = merged.usable.iter().map(|column| column.file.clone()).chain(values).chain(split);
        return files.try_for_each(|file| staging.extend(old.entry, &file, &[])).map(|()| merged);
    };
    let refuse = |problem: String| Err(CompileError::data(file, format!("{problem}, {REMEDY}")));

    // A fault in a new row makes its column unusable, as it would in a compile from nothing.
    merged.usable.retain(|column| added.unusable.iter().all(|(name, _)| *name != column.name));
    for column in &mut merged.usable {
        let name = quoted(&column.name);
        let Some(new) = added.usable.iter().find(|new| new.name == column.name) else {
            return refuse(format!("it has no column {name}"));
        };
        if shape(new) != shape(column) || new.feature_names != column.feature_names {
            return refuse(format!("it would turn {name} from {} into {}", shape(column), shape(new)));
        }
        if column.texts.is_none() {
            staging.extend(old.entry, &column.file, staging.map(&new.file)?.bytes())?;
        } else if let Err(excess) = texts::append(context, (old.entry, column), new)? {
            let names = column.alias.iter().chain([&column.name]);
            merged.unusable.extend(names.map(|known| (known.clone(), format!("{file}: {name} {excess}"))));
        }
    }
    merged.usable.retain(|column| merged.unusable.iter().all(|(name, _)| *name != column.name));
    for column @ ColumnCatalog { name, .. } in &added.usable {
        staging.remove(&column.file)?;
        column.texts.iter().try_for_each(|_| staging.remove(&column.values_file()))?;
        if !merged.usable.iter().any(|old| old.name == *name) && !merged.unusable.iter().any(|(old, _)| old == name) {
            if ROLES.contains(&name.as_str()) {
                return refuse(format!("it has a new column {}", quoted(name)));
            }
            merged
                .unusable
                .push((name.clone(), format!("{file}: the parts before it have no column {}", quoted(name))));
        }
    }
    for (reasons, new_reasons) in [(&mut merged.unusable, &added.unusable), (&mut merged.unfit, &added.unfit)] {
        let new: Vec<_> = new_reasons.iter().filter(|(name, _)| reasons.iter().all(|(old, _)| old != name)).collect();
        reasons.extend(new.into_iter().cloned());
    }

    let is_unfit = merged.unfit.iter().any(|(role, _)| role == "split");
    merged.splits = match (&old.catalog.splits, &added.splits) {
        (Some(old_splits), Some(new_splits)) => {
            Some(merge_splits(context, names, old.entry, [old_splits, new_splits])?)
        }
        (None, Some(_)) if !is_unfit => return refuse("it has a new column `split`".to_owned()),
        _ => None,
    };
    added.splits.iter().try_for_each(|_| staging.remove(&names.added().file("split")))?;
    Ok(merged)
}

/// Of the columns that can be gathered, less the roles that cannot be played.
pub fn usable_count(catalog: &Catalog) -> isize {
    catalog.all_columns().map(|(columns, _)| columns.usable.len() as isize - columns.unfit.len() as isize).sum()
}

/// For a graph that has grown, but had to be compiled whole.
pub fn check_same_types(listing: &Listing, old: &Catalog, new: &Catalog) -> Result<(), CompileError> {
    let ids =
        old.nodes.iter().chain(&old.graphs).zip(new.nodes.iter().chain(&new.graphs)).filter(|(old, _)| old.count > 0);
    let ids =
        ids.map(|(old, new)| (format!("the ids of {}", quoted(&old.name)), old.id_type.clone(), new.id_type.clone()));
    let tables = old.all_columns().zip(new.all_columns()).filter(|((_, row_count), _)| *row_count > 0);
    let columns = tables.flat_map(|((old, _), (new, _))| {
        let pairs =
            old.usable.iter().filter_map(|old| Some((old, new.usable.iter().find(|new| new.name == old.name)?)));
        pairs.map(|(old, new)| (quoted(&old.name), shape(old), shape(new)))
    });
    ids.chain(columns).find(|(_, old, new)| old != new).map_or(Ok(()), |(subject, old, new)| {
        let problem = format!("its new parts would turn {subject} from {old} into {new}, {REMEDY}");
        Err(CompileError::data(&listing.folder, problem))
    })
}

fn shape(ColumnCatalog { dtype, width, duration_unit, texts, .. }: &ColumnCatalog) -> String {
    if texts.is_some() {
        return "text".to_owned();
    }
    let width = width.map_or(String::new(), |width| format!("[{width}]"));
    format!("{dtype}{width}{}", duration_unit.map_or(String::new(), |unit| format!(" of {unit}")))
}

/// Codes follow the order of the names, so a new name may change the old rows' codes.
fn merge_splits(
    context: &CompileContext,
    names: &FileNames,
    old_entry: &CacheEntry,
    [old, new]: [&Vec<(String, u64)>; 2],
) -> Result<Vec<(String, u64)>, CompileError> {
    let mut counts = BTreeMap::new();
    old.iter().chain(new).for_each(|(name, count)| *counts.entry(name.clone()).or_insert(0) += count);
    if counts.len() > u8::MAX.into() {
        return Err(CompileError::message(format!("`split` is over the limit of {} different values", u8::MAX)));
    }
    let (staging, file) = (context.staging, names.file("split"));
    let old_codes = old_entry.stored(&file).map_err(|error| staging.error(error))?;
    let new_codes = staging.map(&names.added().file("split"))?;
    let mut writer = staging.create(&file)?;
    for (splits, rows) in [(old, old_codes.map.bytes()), (new, new_codes.bytes())] {
        let mut codes = [NO_SPLIT; 256];
        for (code, (name, _)) in codes[1..].iter_mut().zip(splits) {
            *code = counts.keys().filter(|other| *other <= name).count() as u8;
        }
        let recode = |range: Range<usize>| Ok(Vec::from_iter(rows[range].iter().map(|&code| codes[usize::from(code)])));
        context.pipeline.stretches(rows.len(), ITEM_BYTES, recode, |codes| writer.append(&codes))?;
    }
    writer.finish()?;
    Ok(counts.into_iter().collect())
}
