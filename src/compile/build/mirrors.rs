//! Finds the edge tables that are another's edges backwards, as PyG's `rev_*` types are.

use super::links::{Ends, Links};
use crate::compile::catalog::Mirror;

/// The tables that the one at `index` mirrors.
pub fn find(tables: &[Links], index: usize) -> Vec<Mirror> {
    let others = tables.iter().enumerate().filter(|(other, _)| *other != index);
    let mirror = |(original, table)| Some(Mirror { original, unmarked_splits: compare(&tables[index], table)? });
    others.filter_map(mirror).collect()
}

/// None unless `mirror` is the backward edges of all of `original`, of whole splits of it, or of any share of it and
/// is named for that. A relation that only implies the other, as buying implies viewing, is no mirror.
fn compare(mirror: &Links, original: &Links) -> Option<Vec<Option<String>>> {
    let (ours, theirs) = (mirror.catalog, original.catalog);
    let joins_same_types = (ours.from, ours.to) == (theirs.to, theirs.from);
    if !joins_same_types || ours.undirected || theirs.undirected || !original.has_nearly_all_backwards(&mirror.sample) {
        return None;
    }
    let codes = original.code_counts();
    let mirrored = codes.iter().filter(|(code, _)| mirror.has_nearly_all_backwards(original.sample_of(*code)));
    let has_whole_splits = 2 * mirrored.map(|(_, count)| count).sum::<u64>() >= ours.row_count - ours.dropped_count;
    if !has_whole_splits && relation_name(&ours.name).strip_prefix("rev_") != Some(relation_name(&theirs.name)) {
        return None;
    }
    let can_leak = |&code: &u8| original.codes().is_some() && (mirror.codes().is_none() || original.is_in_use(code));
    let leaks = |&code: &u8| original.sample_of(code).iter().any(|&ends| is_unmarked(mirror, original, code, ends));
    let unmarked = codes.iter().map(|(code, _)| *code).filter(can_leak).filter(leaks);
    Some(unmarked.map(|code| original.split_name(code).map(str::to_owned)).collect())
}

/// `write_graph` calls types that share a name `FROM__NAME__TO`.
fn relation_name(type_name: &str) -> &str {
    match type_name.split("__").collect::<Vec<_>>()[..] {
        [_, name, _] => name,
        _ => type_name,
    }
}

/// Whether an edge of the split with that code is in `mirror` as if it were of another. A pair may have several edges,
/// so it is when the original's edges of other splits do not account for the mirror's.
fn is_unmarked(mirror: &Links, original: &Links, code: u8, [src, dst]: Ends) -> bool {
    let is_of_another_split = |&entry: &usize| {
        let own = mirror.code_at(entry);
        mirror.codes().is_none() || mirror.is_in_use(own) && mirror.split_name(own) != original.split_name(code)
    };
    let found = mirror.entries_between([dst, src]).filter(is_of_another_split).count();
    found > original.entries_between([src, dst]).filter(|&entry| original.code_at(entry) != code).count()
}
