//! Which value each code of a text column stands for.
//!
//! A checkpoint lists the values, since the source that brought one may be gone when it is loaded.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

/// What one version's lists may add to each frame and checkpoint.
const MAX_LISTED_BYTES: usize = 256 << 10;

/// By the name of a group of columns that share their codes.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(from = "Groups", into = "Groups")]
pub struct Categories(Option<Arc<(Groups, u64)>>);

type Groups = BTreeMap<String, CodeGroup>;

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(untagged)]
enum CodeGroup {
    /// By code.
    Listed(Vec<String>),
    /// Of values that are too many to list. They are in sorted order, and cannot change.
    Hashed(String),
}

impl From<Groups> for Categories {
    fn from(groups: Groups) -> Self {
        let hash = xxh3_64(&serde_json::to_vec(&groups).expect("they are plain data"));
        Self((!groups.is_empty()).then(|| Arc::new((groups, hash))))
    }
}

impl From<Categories> for Groups {
    fn from(categories: Categories) -> Self {
        categories.groups().clone()
    }
}

impl PartialEq for Categories {
    fn eq(&self, other: &Self) -> bool {
        self.fingerprint() == other.fingerprint()
    }
}

impl Categories {
    /// Those of a new run. Each group's values are sorted.
    pub fn of(groups: &BTreeMap<String, Vec<&str>>) -> Self {
        let mut by_size: Vec<_> =
            groups.iter().map(|(name, values)| (listed_bytes(values.iter().copied()), name, values)).collect();
        by_size.sort();
        let mut total_bytes = 0;
        let group = |(bytes, name, values): (usize, &String, &Vec<&str>)| {
            total_bytes += bytes;
            let group = match total_bytes <= MAX_LISTED_BYTES {
                true => CodeGroup::Listed(values.iter().map(|value| value.to_string()).collect()),
                false => {
                    CodeGroup::Hashed(format!("{:016x}", xxh3_64(serde_json::json!(values).to_string().as_bytes())))
                }
            };
            (name.clone(), group)
        };
        Groups::from_iter(by_size.into_iter().map(group)).into()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// None if there are none.
    pub fn fingerprint(&self) -> Option<u64> {
        self.0.as_ref().map(|inner| inner.1)
    }

    /// A group's values by code, unless they are too many to list.
    pub fn listed(&self, group: &str) -> Option<&[String]> {
        if let CodeGroup::Listed(values) = self.groups().get(group)? { Some(values) } else { None }
    }

    /// With the values of `later` that it lacks put last. A group that cannot be extended is replaced.
    pub fn extended(&self, later: &Self) -> Self {
        if later.is_empty() || self == later {
            return self.clone();
        }
        let mut groups = self.groups().clone();
        for (name, group) in later.groups() {
            match (groups.get_mut(name), group) {
                (Some(CodeGroup::Listed(values)), CodeGroup::Listed(later_values)) => {
                    let known: HashSet<_> = values.iter().collect();
                    let new: Vec<_> = later_values.iter().filter(|value| !known.contains(value)).cloned().collect();
                    values.extend(new);
                }
                _ => _ = groups.insert(name.clone(), group.clone()),
            }
        }
        groups.into()
    }

    /// In words, why [`Self::extended`] would change a code, or give more than a checkpoint can hold.
    pub fn conflict_with(&self, later: &Self) -> Option<String> {
        let is_replaced = |(name, group): &(&String, &CodeGroup)| match (self.groups().get(*name), group) {
            (None, _) | (Some(CodeGroup::Listed(_)), CodeGroup::Listed(_)) => false,
            (Some(earlier), _) => earlier != *group,
        };
        let limit = bytesize::ByteSize(MAX_LISTED_BYTES as u64);
        if let Some((name, _)) = later.groups().iter().find(is_replaced) {
            return Some(format!(
                "the text of {name} has other values, and with over {limit} of them their codes cannot be kept"
            ));
        }
        let extended = self.extended(later);
        let lists = extended.groups().keys().filter_map(|name| extended.listed(name));
        (listed_bytes(lists.flatten().map(String::as_str)) > 2 * MAX_LISTED_BYTES)
            .then(|| format!("the old and new values of its text columns come to more than twice {limit}"))
    }

    fn groups(&self) -> &Groups {
        static NONE: Groups = Groups::new();
        self.0.as_ref().map_or(&NONE, |inner| &inner.0)
    }
}

/// About what they take as JSON within a string of JSON.
fn listed_bytes<'a>(values: impl Iterator<Item = &'a str>) -> usize {
    values.map(|value| value.escape_default().count() + r#"\"\","#.len()).sum()
}
