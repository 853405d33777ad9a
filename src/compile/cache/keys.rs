//! Which entry a graph's tables were compiled to: for each listing, a file that holds the entry's name.
//!
//! A key is `FOLDER-LISTING`, both as hashes. Many may lead to one entry, and losing one costs only a compile.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::files::{create_in, read_in};
use super::folders::{KEYS, children, name_of};

pub struct KeyFiles {
    root: PathBuf,
    folder: PathBuf,
}

/// Text from a file must pass this before it becomes part of a path.
pub fn is_graph_name(text: &str) -> bool {
    text.len() == 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl KeyFiles {
    pub fn new(root: &Path) -> Self {
        Self { root: root.to_owned(), folder: root.join(KEYS) }
    }

    pub fn entry_name(&self, key: &str) -> Option<String> {
        let bytes = File::open(&self.folder).and_then(|folder| read_in(&folder, key)).ok()?;
        String::from_utf8(bytes).ok().filter(|name| is_graph_name(name))
    }

    /// Takes the place of the same folder's other keys to that entry, whose tables have been written over since.
    pub fn write(&self, key: &str, entry_name: &str) -> io::Result<()> {
        let prefix = key.split_inclusive('-').next().unwrap_or(key);
        self.remove_where(prefix, |name| name == entry_name);
        create_in(&File::open(&self.folder)?, key)?.write_all(entry_name.as_bytes())
    }

    pub fn newest_first(&self, prefix: &str) -> Vec<String> {
        let mut keys = self.starting_with(prefix);
        keys.sort_by_cached_key(|key| {
            Reverse(fs::metadata(self.folder.join(key)).and_then(|file| file.modified()).ok())
        });
        keys
    }

    pub fn remove_dangling(&self) {
        self.remove_where("", |name| !self.root.join(name).exists());
    }

    fn remove_where(&self, prefix: &str, is_unwanted_entry: impl Fn(&str) -> bool) {
        for key in self.starting_with(prefix) {
            if self.entry_name(&key).is_some_and(|name| is_unwanted_entry(&name)) {
                let _ = fs::remove_file(self.folder.join(key));
            }
        }
    }

    fn starting_with(&self, prefix: &str) -> Vec<String> {
        let keys = children(&self.folder).filter_map(|path| name_of(&path).map(str::to_owned));
        keys.filter(|key| key.starts_with(prefix)).collect()
    }
}
