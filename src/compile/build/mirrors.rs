//! Finds the edge tables that are another's edges backwards, as PyG's `rev_*` types are.

use std::collections::BTreeSet;

use super::links::{Ends, Links, NEARLY_ALL};
use crate::compile::catalog::Mirror;
use crate::graph::TimeKind;

/// A table that is named as the other's reverse is a better match than any that only looks like one.
const NAMED: f64 = 2.0;
/// Shares of a sample that differ by less are alike.
const TOLERANCE: f64 = 0.05;

/// For each table, those that it mirrors. Two tables mirror each other or neither does.
pub fn find(tables: &[Links]) -> Vec<Vec<Mirror>> {
    let pairs = (0..tables.len()).flat_map(|one| (0..one).map(move |other| [one, other]));
    let matches: Vec<_> =
        pairs.filter_map(|[one, other]| Some(([one, other], likeness(&tables[one], &tables[other])?))).collect();
    let mut best = vec![0f64; tables.len()];
    for &(pair, likeness) in &matches {
        pair.into_iter().for_each(|table| best[table] = best[table].max(likeness));
    }

    let mut mirrors = vec![Vec::new(); tables.len()];
    // Where most views end in a purchase, `viewed_by` is still the reverse of `views` alone.
    for ([one, other], likeness) in matches {
        if likeness + TOLERANCE >= best[one].max(best[other]) {
            for (mirror, original) in [(one, other), (other, one)] {
                mirrors[mirror].push(Mirror {
                    original,
                    is_named: likeness == NAMED,
                    unmarked_splits: unmarked_splits(&tables[mirror], &tables[original]),
                    has_other_times: has_other_times(&tables[mirror], &tables[original]),
                });
            }
        }
    }
    mirrors
}

/// How well each table is the other backwards, if they can be taken for one relation at all. One that only implies the
/// other, as buying implies viewing, cannot.
fn likeness(one: &Links, other: &Links) -> Option<f64> {
    let (ours, theirs) = (one.catalog, other.catalog);
    if (ours.from, ours.to) != (theirs.to, theirs.from) {
        return None;
    }
    let is_named_for = |name, original| relation_name(name).strip_prefix("rev_") == Some(relation_name(original));
    if is_named_for(&ours.name, &theirs.name) || is_named_for(&theirs.name, &ours.name) {
        return Some(NAMED);
    }
    let [smaller, larger] = if one.edge_count() <= other.edge_count() { [one, other] } else { [other, one] };
    let contained = larger.share_backwards(&smaller.sample);
    if ours.undirected || theirs.undirected || contained < NEARLY_ALL {
        return None;
    }
    // Two relations that are each listed both ways have their common pairs backwards, and forwards just as much.
    let flipped: Vec<_> = smaller.sample.iter().map(|&[src, dst]| [dst, src]).collect();
    if ours.from == ours.to && larger.share_backwards(&flipped) >= contained {
        return None;
    }
    let covered = smaller.share_backwards(&larger.sample);
    let is_mirrored = |code: u8| smaller.share_backwards(larger.sample_of(code)) >= NEARLY_ALL;
    let whole_splits = larger.code_counts().into_iter().filter(|(code, _)| is_mirrored(*code));
    let is_whole_splits = 2 * whole_splits.map(|(_, count)| count).sum::<u64>() >= smaller.edge_count();
    if is_whole_splits { Some(contained) } else { (covered >= 0.5).then_some(covered.min(contained)) }
}

/// `write_graph` calls types that share a name `FROM__NAME__TO`.
fn relation_name(type_name: &str) -> &str {
    match type_name.split("__").collect::<Vec<_>>()[..] {
        [_, name, _] => name,
        _ => type_name,
    }
}

fn unmarked_splits(mirror: &Links, original: &Links) -> Vec<Option<String>> {
    let can_leak = |&code: &u8| original.codes().is_some() && (mirror.codes().is_none() || original.is_in_use(code));
    let leaks = |&code: &u8| original.sample_of(code).iter().any(|&ends| is_unmarked(mirror, original, code, ends));
    let codes = original.code_counts().into_iter().map(|(code, _)| code);
    codes.filter(can_leak).filter(leaks).map(|code| original.split_name(code).map(str::to_owned)).collect()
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

/// Whether, for some pair, each table has a time that the other lacks. One may have fewer of a pair's edges.
fn has_other_times(mirror: &Links, original: &Links) -> bool {
    let kinds = mirror.time_kind().zip(original.time_kind());
    let Some(kind) = kinds.and_then(|(ours, theirs)| TimeKind::common([ours, theirs])) else { return false };
    let times = |table: &Links, ends| -> BTreeSet<_> {
        table.entries_between(ends).map(|entry| table.time_key(table.row(entry), kind)).collect()
    };
    original.sample.iter().any(|&[src, dst]| {
        let (ours, theirs) = (times(mirror, [dst, src]), times(original, [src, dst]));
        !ours.is_subset(&theirs) && !theirs.is_subset(&ours)
    })
}
