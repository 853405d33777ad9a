//! The refusals of [`checks`](super::checks) that concern seed edges: their labels, their negatives and their leaks.

use super::source::Source;
use crate::config::{BatchConfig, Side};
use crate::graph::{Column, DROPPED, ListedNegatives, NodeType, SeedTable};
use crate::text::quoted;

/// Words that a label has for a pair that is no link.
const DENIALS: [&str; 8] = ["no", "n", "false", "f", "neg", "negative", "fake", "0"];
/// Of each split of a seed table, evenly spread.
const ROWS_JUDGED: u64 = 1000;

pub fn check(batch: &BatchConfig, source: &Source) -> Result<(), String> {
    check_labels(batch, source)?;
    check_text_labels(source)?;
    check_negatives(batch, source)?;
    source.seed_table.as_ref().map_or(Ok(()), |table| check_held_out_rows(batch, source, table))
}

/// Labels of 0 and 1 mostly say which of some listed pairs are links at all.
fn check_labels(batch: &BatchConfig, source: &Source) -> Result<(), String> {
    let labels = source.columns_of_seeds.role("label").ok().flatten();
    let Some(labels) = labels.filter(|labels| batch.label_column.is_none() && labels.width.is_none()) else {
        return Ok(());
    };
    // Events have happened whatever their label, and a user who names that column knows of it.
    if batch.temporal && labels.alias.is_some() {
        return Ok(());
    }
    if says_which_are_links(labels, source) {
        let remedy = match source.seed_table {
            Some(_) => "give its `seeds` `label: false` if all are links",
            None => {
                "give the edges `label: false` in graph.yaml if all are links. Listed pairs that are no edges belong in \
                 a table that the source names under `seeds`, or they carry messages"
            }
        };
        return Err(format!(
            "has seed edges whose `label` is 0 or 1, or the like, and all would be served with the label 1; write \
             `label_column: label` and `negatives`, or {remedy}"
        ));
    }
    Ok(())
}

fn says_which_are_links(labels: &Column, source: &Source) -> bool {
    if let Some(texts) = &labels.texts {
        return texts.iter().nth(2).is_none() && texts.iter().any(|text| DENIALS.contains(&&*text.to_lowercase()));
    }
    let values = || source.seeds.rows().map(|row| labels.number(row).as_f64());
    values().all(|value| value == 0.0 || value == 1.0) && values().any(|value| value == 0.0)
}

fn check_negatives(batch: &BatchConfig, source: &Source) -> Result<(), String> {
    let edges = &source.graph.edge_types[source.seeds.type_index];
    let check_end = |node_type: usize| check_candidates(batch, source, &source.graph.node_types[node_type]);
    match (source.seed_table.as_deref().zip(source.listed_negatives()), batch.negative_kind.side) {
        _ if source.seeds.is_empty() => Ok(()),
        (Some((table, listed)), _) => check_listed_negatives(source, table, listed),
        _ if batch.negatives == 0 => Ok(()),
        (None, Side::Dst) => check_end(edges.to),
        (None, Side::Src) => check_end(edges.from),
        (None, Side::Both) => check_end(edges.to).and_then(|()| check_end(edges.from)),
    }
}

fn check_listed_negatives(source: &Source, table: &SeedTable, listed: &ListedNegatives) -> Result<(), String> {
    if source.negative_count > listed.width {
        return Err(format!("has {} negatives for each seed, which is fewer than `count`", listed.width));
    }
    source.seeds.rows().find(|&row| listed.of_row(row as u64)[0] == DROPPED).map_or(Ok(()), |row| {
        Err(format!("has a seed with no negatives in {}; give it some, or leave it out", table.place_of(row as u64)))
    })
}

/// `nodes` are those that negatives are drawn from.
fn check_candidates(batch: &BatchConfig, source: &Source, nodes: &NodeType) -> Result<(), String> {
    let seeds = &source.seeds;
    if batch.temporal_nodes {
        nodes.times().map_err(|fault| format!("cannot tell which nodes exist: {fault}"))?;
    }
    if nodes.count < 2 {
        return Err(format!("can have no negatives, since `{}` has only one node; write `negatives: 0`", nodes.name));
    }
    let Some(second_time) = nodes.by_time.as_ref().map(|nodes| nodes.time_of(nodes.all()[1])) else { return Ok(()) };
    if seeds.earliest_time().is_some_and(|earliest| earliest < second_time) {
        return Err(format!(
            "has seeds that can have no negative, since by their `time` fewer than two of the `{}` nodes exist yet; \
             start its `time_range` at {}, or write `temporal: {{nodes: false}}` if a node's time only dates its label",
            nodes.name,
            seeds.show_time(second_time).unwrap_or_default()
        ));
    }
    Ok(())
}

/// A negative's label is 0, which is a code too.
fn check_text_labels(source: &Source) -> Result<(), String> {
    if source.label.as_ref().is_some_and(|label| label.texts.is_some()) && source.negative_count > 0 {
        return Err("has a `label_column` of text, whose first value would have the negatives' label 0; write \
                    `negatives: 0`, or name the column in `seed_columns` instead"
            .to_owned());
    }
    Ok(())
}

/// A table's splits hold nothing out of its graph. A few of its pairs may have happened before, but not nearly all.
fn check_held_out_rows(batch: &BatchConfig, source: &Source, table: &SeedTable) -> Result<(), String> {
    let edges = &source.graph.edge_types[source.seeds.type_index];
    let Some(splits) = table.columns.splits.as_ref().filter(|_| !batch.temporal || !edges.has_own_times) else {
        return Ok(());
    };
    let is_message = |row: usize| {
        let pair = source.seeds.pair(row as u64);
        edges.all_edges.numbers_between(pair).any(|number| source.carries_messages(edges, number, pair[0]))
    };
    let labels = source.label.as_ref().filter(|labels| labels.width.is_none() && labels.texts.is_none());
    let is_denied = |row: &usize| labels.is_some_and(|labels| labels.number(*row).as_f64() == 0.0);
    let is_held_out =
        |name: &str| name != "train" && !batch.message_splits.iter().any(|it| it.eq_ignore_ascii_case(name));
    for (name, count) in splits.names.iter().zip(&splits.counts).filter(|(name, _)| is_held_out(name)) {
        let (code, codes, nodes) = (splits.code(name), splits.codes.bytes(), table.ends[0].values::<u32>());
        let rows = (0..codes.len()).filter(|&row| Some(codes[row]) == code && nodes[row] != DROPPED);
        let (denied, links): (Vec<_>, Vec<_>) =
            rows.step_by(count.div_ceil(ROWS_JUDGED).max(1) as usize).partition(is_denied);
        let are_messages = |rows: &[usize]| 10 * rows.iter().filter(|&&row| is_message(row)).count() >= 9 * rows.len();
        // Labels on pairs that are all edges say what kind each is, and not whether it is one.
        let asks_for_links = source.label.is_none() || !are_messages(&denied);
        if asks_for_links && !links.is_empty() && are_messages(&links) {
            return Err(format!(
                "has `seeds` of the split {0} that are edges of its graph and carry messages, so training would see \
                 them; give the graph's edges that `split` too, or leave them out of it. If they are meant to be seen, \
                 add {0} to `message_splits`",
                quoted(name)
            ));
        }
    }
    Ok(())
}
