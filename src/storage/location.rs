//! Where a file is: an absolute local path, or a path on an HDFS cluster.

use std::ffi::OsStr;
use std::fmt;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

#[derive(Debug, thiserror::Error)]
#[error("{text:?} is not a usable location: {reason}")]
pub struct LocationError {
    text: String,
    reason: String,
}

/// An absolute local path or an `hdfs://` URL, free of `.`, `..` and spare slashes.
///
/// As in Hadoop, the path of a URL is taken as written: `%20` is three characters.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Location {
    /// The authority of an HDFS URL; empty for Hadoop's default file system.
    cluster: Option<String>,
    /// `path` as text. They differ only where a local name is not UTF-8.
    path_text: String,
    path: PathBuf,
}

pub(super) enum Place<'a> {
    Local(&'a Path),
    Hdfs { cluster: &'a str, path: &'a str },
}

impl Location {
    /// Reads a URL or a path. A relative path starts at the working folder.
    pub fn parse(text: &str) -> Result<Self, LocationError> {
        if let Some(location) = Self::parse_absolute(text)? {
            return Ok(location);
        }
        let folder = std::env::current_dir().map_err(|error| bad(text, format!("no working folder: {error}")))?;
        Ok(Self::new(None, &folder.join(text)))
    }

    /// Reads a URL or a path. A relative path starts at this folder; an absolute one is local, even beside a URL.
    pub fn join(&self, text: &str) -> Result<Self, LocationError> {
        Ok(Self::parse_absolute(text)?.unwrap_or_else(|| self.child(OsStr::new(text))))
    }

    /// The folder that holds this location. A root is its own parent.
    pub fn parent(&self) -> Self {
        Self::new(self.cluster.clone(), self.path.parent().unwrap_or(&self.path))
    }

    /// The last part of the path; empty for a root.
    pub fn file_name(&self) -> &str {
        self.path_text.rsplit('/').next().unwrap_or_default()
    }

    pub fn local_path(&self) -> Option<&Path> {
        self.cluster.is_none().then_some(&self.path)
    }

    /// The same file by a path with no symbolic links. One that cannot be followed stays as it is.
    pub fn without_links(&self) -> Self {
        let real_path = self.local_path().and_then(|path| path.canonicalize().ok());
        real_path.map_or_else(|| self.clone(), |path| Self::new(None, &path))
    }

    /// Whether this is `folder`, or lies somewhere below it.
    pub fn is_within(&self, folder: &Self) -> bool {
        self.cluster == folder.cluster && self.path.starts_with(&folder.path)
    }

    /// The entry of this folder with that name, which is never taken for a URL.
    pub fn entry(&self, name: &str) -> Self {
        self.child(OsStr::new(name))
    }

    pub(super) fn place(&self) -> Place<'_> {
        match &self.cluster {
            None => Place::Local(&self.path),
            Some(cluster) => Place::Hdfs { cluster, path: &self.path_text },
        }
    }

    pub(super) fn child(&self, name: &OsStr) -> Self {
        Self::new(self.cluster.clone(), &self.path.join(name))
    }

    /// `None` for a relative path.
    fn parse_absolute(text: &str) -> Result<Option<Self>, LocationError> {
        if text.is_empty() || text.contains('\0') {
            return Err(bad(text, "expected a path or an hdfs:// URL"));
        }
        let Some((scheme, rest)) = text.split_once(":/").filter(|(scheme, _)| !scheme.contains('/')) else {
            return Ok(text.starts_with('/').then(|| Self::new(None, Path::new(text))));
        };
        // Hadoop prints `scheme:/path` for `scheme:///path`.
        let (authority, path) = match rest.strip_prefix('/') {
            Some(rest) => rest.split_once('/').unwrap_or((rest, "")),
            None => ("", rest),
        };
        let cluster = match scheme.to_ascii_lowercase().as_str() {
            "hdfs" => Some(authority.to_owned()),
            "file" if authority.is_empty() => None,
            "file" => return Err(bad(text, "a file URL has three slashes, as in file:///data/graph")),
            _ => return Err(bad(text, format!("graphfeed reads local paths and hdfs:// URLs, not {scheme}://"))),
        };
        Ok(Some(Self::new(cluster, &Path::new("/").join(path))))
    }

    fn new(cluster: Option<String>, absolute: &Path) -> Self {
        let mut path = PathBuf::new();
        for component in absolute.components() {
            if component != Component::ParentDir {
                path.push(component);
                continue;
            }
            // The kernel takes `link/..` to the parent of the link's target.
            if cluster.is_none() && path.is_symlink() {
                path = path.canonicalize().unwrap_or(path);
            }
            path.pop();
        }
        Self { cluster, path_text: path.to_string_lossy().into_owned(), path }
    }
}

fn bad(text: &str, reason: impl Into<String>) -> LocationError {
    LocationError { text: text.to_owned(), reason: reason.into() }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(cluster) = &self.cluster {
            write!(f, "hdfs://{cluster}")?;
        }
        f.write_str(&self.path_text)
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.to_string())
    }
}

impl From<Location> for String {
    fn from(location: Location) -> Self {
        location.to_string()
    }
}

impl TryFrom<String> for Location {
    type Error = LocationError;

    fn try_from(text: String) -> Result<Self, LocationError> {
        Self::parse(&text)
    }
}

impl std::str::FromStr for Location {
    type Err = LocationError;

    fn from_str(text: &str) -> Result<Self, LocationError> {
        Self::parse(text)
    }
}
