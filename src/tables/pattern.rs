//! A glob of `files`, and what it selects in each folder that it passes through.

use globset::{GlobBuilder, GlobMatcher};

use super::file_name::words;
use crate::storage::DirEntry;

pub struct Pattern {
    text: String,
    whole: GlobMatcher,
    /// For the first level of folders, the first two and so on, as far as the glob fixes them.
    levels: Vec<GlobMatcher>,
    /// How many levels of folders a match may lie below; no limit with `**`.
    max_folder_depth: Option<usize>,
}

/// What is wanted of one folder's entries.
#[derive(Clone, Copy)]
pub enum Selection<'a> {
    All,
    Matching {
        pattern: &'a Pattern,
        /// From where the pattern starts. It is empty or ends in a slash.
        folder_path: &'a str,
    },
}

impl Pattern {
    pub fn new(text: &str) -> Result<Self, globset::Error> {
        let compile = |text| Ok(GlobBuilder::new(text).literal_separator(true).build()?.compile_matcher());
        let whole = compile(text)?;
        // A slash between braces leaves a start that does not compile, and so ends the levels.
        let starts = text.match_indices('/').map(|(slash, _)| &text[..slash]);
        let starts = starts.take_while(|start| !start.contains("**"));
        let levels = starts.map_while(|start| compile(start).ok()).collect();
        let max_folder_depth = (!text.contains("**")).then(|| text.matches('/').count());
        Ok(Self { text: text.to_owned(), whole, levels, max_folder_depth })
    }

    pub fn has_any_depth(&self) -> bool {
        self.max_folder_depth.is_none()
    }

    fn may_match_below(&self, folder_path: &str) -> bool {
        let level = folder_path.matches('/').count();
        self.max_folder_depth.is_none_or(|depth| level < depth)
            && self.levels.get(level).is_none_or(|start| start.is_match(folder_path))
    }
}

impl Selection<'_> {
    /// Whether all of a file or folder with this name is wanted.
    pub fn matches(self, name: &str) -> bool {
        match self {
            Self::All => true,
            Self::Matching { pattern, folder_path } => pattern.whole.is_match(format!("{folder_path}{name}")),
        }
    }

    /// Whether the entry is wanted, or is a folder in which something may be.
    pub fn includes(self, entry: &DirEntry) -> bool {
        let name = entry.location.file_name();
        match self {
            Self::Matching { pattern, folder_path } if entry.is_dir => {
                self.matches(name) || pattern.may_match_below(&format!("{folder_path}{name}"))
            }
            _ => self.matches(name),
        }
    }

    /// Whether the glob names this ending, as `*.bak` and `*.{csv,bak}` do, and `part*` does not.
    pub fn asks_for_ending(self, ending: &str) -> bool {
        let Self::Matching { pattern, .. } = self else { return false };
        let endings = pattern.text.rsplit('/').next().and_then(|name| name.split_once('.'));
        endings.is_some_and(|(_, endings)| words(endings).any(|own| own.eq_ignore_ascii_case(ending)))
    }

    /// Whether the user wrote this word in the glob, and so means the names that have it.
    pub fn spells_out(self, word: &str) -> bool {
        match self {
            Self::All => false,
            Self::Matching { pattern, .. } => words(&pattern.text).any(|own| own.eq_ignore_ascii_case(word)),
        }
    }
}
