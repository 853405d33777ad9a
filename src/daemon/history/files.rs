//! One run's folder of the history. All of it blocks.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;

use serde::Deserialize;

use super::book::Unwritten;
use super::lines::{Cover, FORMAT_VERSION};
use crate::daemon::state::{children, create_private, replace};

const COVER: &str = "run.json";

pub struct BookFolder(pub PathBuf);

impl BookFolder {
    /// None if a crash came before the cover was first written.
    pub fn read_cover(&self) -> io::Result<Option<Cover>> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let Some(bytes) = unless_gone(fs::read(self.0.join(COVER)))? else { return Ok(None) };
        let Versioned { version } = serde_json::from_slice(&bytes)?;
        if version != FORMAT_VERSION {
            return Err(io::Error::other(format!(
                "it has format version {version}; this daemon reads {FORMAT_VERSION}"
            )));
        }
        Ok(Some(serde_json::from_slice(&bytes)?))
    }

    pub fn write_cover(&self, cover: &Cover) -> io::Result<()> {
        replace(&self.0.join(COVER), cover)
    }

    /// Each segment's size by its number.
    pub fn segments(&self) -> BTreeMap<u64, u64> {
        let segment = |path: PathBuf| {
            let number = path.file_name()?.to_str()?.strip_suffix(".jsonl")?.parse().ok()?;
            Some((number, path.metadata().ok()?.len()))
        };
        children(&self.0).filter_map(segment).collect()
    }

    /// Writes at the line's own offset, so that another try replaces what a failed one has left.
    pub fn write_line(&self, line: &Unwritten) -> io::Result<()> {
        create_private(&self.0)?;
        let file =
            File::options().write(true).create(true).truncate(false).mode(0o600).open(self.path(line.segment))?;
        file.write_all_at(line.text.as_bytes(), line.offset)
    }

    /// Empty if it cannot be read, which a reader takes as a gap.
    pub fn read_segment(&self, number: u64) -> Vec<u8> {
        fs::read(self.path(number)).unwrap_or_default()
    }

    pub fn remove_segments_before(&self, first_kept: u64) -> io::Result<()> {
        self.segments().range(..first_kept).try_for_each(|(number, _)| fs::remove_file(self.path(*number)))
    }

    pub fn remove(&self) -> io::Result<()> {
        unless_gone(fs::remove_dir_all(&self.0)).map(drop)
    }

    fn path(&self, segment: u64) -> PathBuf {
        self.0.join(format!("{segment}.jsonl"))
    }
}

fn unless_gone<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}
