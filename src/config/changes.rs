//! What an edit of a stream file changed, and whether running trainers can take it.

use serde_json::{Map, Value, json};

use super::schedule::WrittenWeights;
use super::{SourceConfig, StreamConfig};
use crate::mix::Stage;

/// Short phrases, such as "added source `x`" or "`seed` changed from 7 to 8".
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Changes {
    /// Running trainers can switch to these.
    pub live: Vec<String>,
    /// These reach new runs only.
    pub fixed: Vec<String>,
}

impl StreamConfig {
    /// Compares meanings, not text: a comment, or weights all doubled, change nothing.
    pub fn changes_to(&self, new: &Self) -> Changes {
        let mut live = self.source_changes(new);
        let same_names = self.sources.iter().map(|old| &old.name).eq(new.sources.iter().map(|new| &new.name));
        if self.schedule != new.schedule || !same_names {
            live.push(new.describe_schedule());
        }
        live.extend(changed("total_steps", &json!(self.total_steps), &json!(new.total_steps)));
        live.extend(changed("follow", &json!(self.follow), &json!(new.follow)));
        live.extend(changed("stopping_strategy", &json!(self.stopping), &json!(new.stopping)));

        let (old_keys, new_keys) = (self.fixed_keys(), new.fixed_keys());
        let added = new_keys.keys().filter(|key| !old_keys.contains_key(*key));
        let value = |keys: &Map<_, _>, key| keys.get(key).cloned().unwrap_or_default();
        let change = |key| changed(key, &value(&old_keys, key), &value(&new_keys, key));
        let fixed = old_keys.keys().chain(added).filter_map(|key| change(key.as_str())).collect();
        Changes { live, fixed }
    }

    fn source(&self, name: &str) -> Option<&SourceConfig> {
        self.sources.iter().find(|source| source.name == name)
    }

    fn source_changes(&self, new: &Self) -> Vec<String> {
        let (kept, removed): (Vec<_>, Vec<_>) = self.sources.iter().partition(|old| new.source(&old.name).is_some());
        let mut phrases: Vec<_> = removed.iter().map(|source| format!("removed source `{}`", source.name)).collect();
        for source in &new.sources {
            let name = &source.name;
            let Some(old) = self.source(name) else {
                phrases.push(format!("added source `{name}`"));
                continue;
            };
            let differences = [
                ("path", old.location != source.location),
                ("split", old.split != source.split),
                ("type", old.seed_type != source.seed_type),
                ("seeds", (old.has_seeds, &old.seed_table) != (source.has_seeds, &source.seed_table)),
                ("time_range", old.time_range != source.time_range),
                ("concat_sources", old.merged != source.merged),
                ("max_passes", old.max_passes != source.max_passes),
            ];
            let changed_keys = differences.into_iter().filter(|(_, differs)| *differs);
            phrases.extend(changed_keys.map(|(key, _)| format!("changed `{key}` of source `{name}`")));
        }
        let new_order = new.sources.iter().map(|source| &source.name).filter(|name| self.source(name).is_some());
        if !new_order.eq(kept.iter().map(|source| &source.name)) {
            phrases.push("reordered the sources".into());
        }
        phrases
    }

    fn describe_schedule(&self) -> String {
        const NAMED_SOURCES: usize = 8;
        let constant = match &self.schedule.0[..] {
            [Stage { init, end, .. }] if init == end => Some(end),
            _ => None,
        };
        match constant {
            Some(WrittenWeights::Temperature(temperature)) => {
                format!("changed the weights to temperature {temperature}")
            }
            Some(WrittenWeights::Listed(weights)) if self.sources.len() <= NAMED_SOURCES => {
                let weights = self.sources.iter().zip(weights.as_slice());
                let shares = weights.map(|(source, weight)| format!("{} {:.4}", source.name, weight));
                format!("changed the weights to {}", shares.collect::<Vec<_>>().join(", "))
            }
            _ => "changed the weights in `schedule`".into(),
        }
    }

    fn fixed_keys(&self) -> Map<String, Value> {
        let own = json!({
            "level": self.level,
            "mode": self.mode,
            "global_batch_size": self.global_batch_size,
            "split": self.split,
            "seed": self.seed,
        });
        let entries = |value| if let Value::Object(map) = value { map } else { Default::default() };
        entries(own).into_iter().chain(entries(json!(self.batch))).collect()
    }
}

fn changed(key: &str, old: &Value, new: &Value) -> Option<String> {
    let show = |value: &Value| if value.is_null() { "its default".into() } else { value.to_string() };
    (old != new).then(|| format!("`{key}` changed from {} to {}", show(old), show(new)))
}
