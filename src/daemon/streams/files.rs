//! Finds the stream files and reads them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::channel::{ErrorKind, Refusal};
use crate::config::{self, MAX_FILE_BYTES};
use crate::daemon::version::StreamText;
use crate::monitor::events;
use crate::storage::{Location, Storage, StorageError};

const STREAM_EXTENSIONS: [&str; 2] = ["yaml", "yml"];
/// A file that holds the path or URL of a stream file kept elsewhere. `Loader.from_file` uses it.
const LINK_EXTENSION: &str = "link";

/// A stream's file as it was found.
#[derive(Clone, Debug, PartialEq)]
pub enum FileContent {
    Text(StreamText),
    Unreadable(String),
    Deleted,
    /// Its storage does not answer, so it may or may not have changed.
    Unreachable,
}

impl FileContent {
    /// None if the file is deleted.
    pub fn into_text(self, stream: &str) -> Result<Option<StreamText>, Refusal> {
        match self {
            Self::Text(text) => Ok(Some(text)),
            Self::Deleted => Ok(None),
            Self::Unreadable(reason) => Err(ErrorKind::Stream.because(reason)),
            Self::Unreachable => Err(ErrorKind::Stream
                .because(format!("the file of stream `{stream}` cannot be read: its storage does not answer"))),
        }
    }
}

#[derive(Default)]
pub struct Scan {
    /// By stream name.
    pub contents: BTreeMap<String, FileContent>,
    /// By stream name, for local files: the file that is written to, behind any symlinks.
    pub real_paths: BTreeMap<String, PathBuf>,
    /// The local folders in which a change may be an edit.
    pub folders: BTreeSet<PathBuf>,
}

#[derive(Clone)]
pub struct StreamFiles {
    pub storage: Storage,
    /// A folder, or one file.
    pub root: Location,
    /// The daemon's own file, which may lie among the streams.
    pub ignored: Option<Location>,
}

impl StreamFiles {
    pub fn scan(&self) -> Result<Scan, StorageError> {
        let mut scan = Scan::default();
        let (folder, files) = match self.storage.stat(&self.root)? {
            Some(entry) if entry.is_dir => (self.root.clone(), self.list()?),
            entry => (self.root.parent(), entry.map(|entry| entry.location).into_iter().collect()),
        };
        scan.folders.extend(folder.local_path().and_then(|path| path.canonicalize().ok()));
        for listed in files {
            let (name, extension) = split_name(listed.file_name());
            let file = if extension == LINK_EXTENSION { self.follow(&listed) } else { Ok(listed.clone()) };
            if let Some(path) = file.as_ref().ok().and_then(Location::local_path) {
                let real_path = path.canonicalize().ok();
                let folders = [Some(path), real_path.as_deref()].into_iter().flatten().filter_map(Path::parent);
                scan.folders.extend(folders.filter_map(|folder| folder.canonicalize().ok()));
                scan.real_paths.extend(real_path.map(|path| (name.to_owned(), path)));
            }
            let content = if scan.contents.contains_key(name) {
                FileContent::Unreadable(format!(
                    "{listed}: another file beside it is also the stream `{name}`; remove one"
                ))
            } else {
                file.map_or_else(|content| content, |file| self.read(file))
            };
            scan.contents.insert(name.to_owned(), content);
        }
        Ok(scan)
    }

    /// Passes over editors' swap, lock and backup files, and the hidden folders of a ConfigMap.
    fn list(&self) -> Result<Vec<Location>, StorageError> {
        let is_stream = |file: &Location| {
            let (name, extension) = split_name(file.file_name());
            let extension = extension.to_ascii_lowercase();
            !name.is_empty()
                && !name.starts_with(['.', '#', '~'])
                && (STREAM_EXTENSIONS.contains(&extension.as_str()) || extension == LINK_EXTENSION)
                && self.ignored.as_ref() != Some(file)
        };
        let entries = self.storage.list(&self.root)?.into_iter();
        Ok(entries.filter(|entry| !entry.is_dir).map(|entry| entry.location).filter(is_stream).collect())
    }

    fn follow(&self, link: &Location) -> Result<Location, FileContent> {
        match self.read(link.clone()) {
            FileContent::Text(target) => link
                .parent()
                .join(target.yaml.trim_end_matches(['\r', '\n']))
                .map_err(|error| FileContent::Unreadable(format!("{link}: {error}"))),
            other => Err(other),
        }
    }

    fn read(&self, file: Location) -> FileContent {
        match self.storage.read(&file, MAX_FILE_BYTES).map(|bytes| config::yaml::decode(&bytes, &file)) {
            Ok(Ok(yaml)) => FileContent::Text(StreamText { file, yaml: yaml.into() }),
            Ok(Err(error)) => FileContent::Unreadable(error.to_string()),
            Err(error) if error.is_not_found() => FileContent::Deleted,
            Err(error) if error.is_transient() => {
                events::watch_failed(&file, &error);
                FileContent::Unreachable
            }
            Err(error) => FileContent::Unreadable(error.to_string()),
        }
    }
}

fn split_name(file_name: &str) -> (&str, &str) {
    file_name.rsplit_once('.').unwrap_or((file_name, ""))
}
