//! A key whose value may differ between node or edge types.

use serde::Serialize;

use super::ConfigError;
use super::yaml::Node;

/// One value for all node or edge types, or a value for each named type.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum PerType<T> {
    All(T),
    /// Sorted by name.
    ByType(Vec<(String, T)>),
}

impl<T> PerType<T> {
    /// None if types are named and this one is not.
    pub fn get(&self, type_name: &str) -> Option<&T> {
        match self {
            Self::All(value) => Some(value),
            Self::ByType(entries) => entries.iter().find(|(name, _)| name == type_name).map(|(_, value)| value),
        }
    }

    pub fn values(&self) -> Vec<&T> {
        match self {
            Self::All(value) => vec![value],
            Self::ByType(entries) => entries.iter().map(|(_, value)| value).collect(),
        }
    }

    pub(super) fn read(node: &Node, read: impl Fn(&Node) -> Result<T, ConfigError>) -> Result<Self, ConfigError> {
        if !node.value().is_mapping() {
            return read(node).map(Self::All);
        }
        let entries = node.entries()?.into_iter().map(|(name, node)| Ok((name, read(&node)?)));
        let mut entries = entries.collect::<Result<Vec<_>, ConfigError>>()?;
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(Self::ByType(entries))
    }
}
