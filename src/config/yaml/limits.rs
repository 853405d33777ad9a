//! Refuses text that would be slow to load, at the line where it passes a limit, and expands nothing to find out.

use std::collections::HashMap;

use super::events::{Anchor, YamlEvent, YamlEvents};
use crate::text::quoted;

/// All three are counted with every alias expanded. The parser's time grows with the square of the depth.
const MAX_DEPTH: usize = 32;
const MAX_VALUES: usize = 500_000;
const MAX_TEXT_BYTES: usize = 8 << 20;

/// What a value comes to, with its aliases expanded.
#[derive(Clone, Copy, Default)]
struct Expansion {
    values: usize,
    text_bytes: usize,
    depth: usize,
}

#[derive(Default)]
struct Tally {
    total: Expansion,
    /// The lists and maps that have begun and not ended.
    open: Vec<(Option<Anchor>, Expansion)>,
    /// None until the value has ended.
    anchors: HashMap<Anchor, Option<Expansion>>,
}

/// Syntax errors and unknown aliases are left for the loader, which stops where this does.
pub fn check(text: &str) -> Result<(), String> {
    // The parser compares each such directive with all others, and copies it for every use, before any event shows it.
    let mut lines = text.split(['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}']);
    if lines.any(|line| line.trim_start_matches('\u{feff}').starts_with("%TAG")) {
        return Err("`%TAG` has no meaning here; remove that line".into());
    }
    let mut tally = Tally::default();
    for (event, line) in YamlEvents::new(text) {
        if matches!(&event, YamlEvent::Alias(name) if !tally.anchors.contains_key(name)) {
            break;
        }
        tally.take(event).map_err(|problem| format!("{problem}, at line {line}"))?;
    }
    Ok(())
}

impl Tally {
    fn take(&mut self, event: YamlEvent) -> Result<(), String> {
        match event {
            YamlEvent::DocumentStart => self.anchors = HashMap::new(),
            YamlEvent::Scalar { anchor, bytes } => {
                let scalar = Expansion { values: 1, text_bytes: bytes, depth: 0 };
                self.begin(anchor.as_ref(), scalar)?;
                self.end(anchor, scalar);
            }
            YamlEvent::Alias(name) => {
                // An alias inside its own value would nest without end.
                let value = self.anchors.get(&name).copied().flatten().ok_or_else(too_deep)?;
                self.begin(None, value)?;
                self.end(None, value);
            }
            YamlEvent::Start { anchor } => {
                let empty = Expansion { values: 1, text_bytes: 0, depth: 1 };
                self.begin(anchor.as_ref(), empty)?;
                self.open.push((anchor, empty));
            }
            YamlEvent::End => {
                if let Some((anchor, value)) = self.open.pop() {
                    self.end(anchor, value);
                }
            }
            YamlEvent::Other => {}
        }
        Ok(())
    }

    fn begin(&mut self, anchor: Option<&Anchor>, value: Expansion) -> Result<(), String> {
        // PyYAML refuses this too. serde_yaml would give later aliases the value of another anchor.
        if let Some(name) = anchor
            && self.anchors.insert(name.clone(), None).is_some()
        {
            let name = quoted(&String::from_utf8_lossy(name));
            return Err(format!("the anchor {name} is set twice; rename one"));
        }
        self.total.include(value);
        if self.open.len() + value.depth > MAX_DEPTH {
            Err(too_deep())
        } else if self.total.values > MAX_VALUES {
            Err(format!("with aliases expanded it is over the limit of {MAX_VALUES} values"))
        } else if self.total.text_bytes > MAX_TEXT_BYTES {
            Err(format!("with aliases expanded it is over the limit of {MAX_TEXT_BYTES} bytes"))
        } else {
            Ok(())
        }
    }

    fn end(&mut self, anchor: Option<Anchor>, value: Expansion) {
        if let Some(name) = anchor {
            self.anchors.insert(name, Some(value));
        }
        if let Some((_, parent)) = self.open.last_mut() {
            parent.include(value);
        }
    }
}

impl Expansion {
    fn include(&mut self, child: Self) {
        self.values += child.values;
        self.text_bytes += child.text_bytes;
        self.depth = self.depth.max(child.depth + 1);
    }
}

fn too_deep() -> String {
    format!("lists and maps are nested past the limit of {MAX_DEPTH} levels")
}
