//! Lists and numbers that several keys hold.

use std::collections::HashSet;

use super::ConfigError;
use super::yaml::Node;

pub(super) fn weight(node: &Node) -> Result<f64, ConfigError> {
    node.number()
        .ok()
        .filter(|weight| *weight >= 0.0)
        .ok_or_else(|| node.expected_unquoted("a finite weight of 0 or more"))
}

pub(super) fn positive_number(node: &Node) -> Result<f64, ConfigError> {
    node.number().ok().filter(|number| *number > 0.0).ok_or_else(|| node.expected_unquoted("a finite number above 0"))
}

pub(super) fn one_per_source<'a, T>(
    node: &Node<'a>,
    source_count: usize,
    noun: &str,
    read: impl FnMut(&Node<'a>) -> Result<T, ConfigError>,
) -> Result<Vec<T>, ConfigError> {
    let expected = format!("a list of {source_count} (one {noun} per source)");
    match node.value().as_sequence().map(Vec::len) {
        Some(found) if found == source_count => node.list_of(read),
        Some(found) => Err(node.error(format!("expected {expected}, found a list of {found}"))),
        None => Err(node.expected(expected)),
    }
}

pub(super) fn check_distinct(node: &Node, names: &[String]) -> Result<(), ConfigError> {
    let mut seen = HashSet::new();
    match names.iter().find(|name| !seen.insert(*name)) {
        Some(name) => Err(node.error(format!("expected unique names, found {name:?} twice"))),
        None => Ok(()),
    }
}
