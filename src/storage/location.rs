//! Where a file is: an absolute local path, a path on an HDFS cluster, or a key in an S3 bucket.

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

impl LocationError {
    /// What was given, less any password or query.
    pub fn shown_text(&self) -> &str {
        &self.text
    }
}

/// An absolute local path, or an `hdfs://` or `s3://` URL, free of `.`, `..` and spare slashes.
///
/// As in Hadoop, the path of a URL is taken as written: `%20` is three characters.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Location {
    store: FileStore,
    /// `path` as text. They differ only where a local name is not UTF-8.
    path_text: String,
    path: PathBuf,
}

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum FileStore {
    Local,
    /// The authority is empty for Hadoop's default file system.
    Hdfs {
        authority: String,
    },
    S3 {
        bucket: String,
    },
}

pub(super) enum Place<'a> {
    Local(&'a Path),
    Hdfs { cluster: &'a str, path: &'a str },
    S3 { bucket: &'a str, key: &'a str },
}

impl Location {
    /// Reads a URL or a path. A relative path starts at the working folder.
    pub fn parse(text: &str) -> Result<Self, LocationError> {
        if let Some(location) = Self::parse_absolute(text)? {
            return Ok(location);
        }
        let folder = std::env::current_dir().map_err(|error| bad(text, format!("no working folder: {error}")))?;
        Ok(Self::new(FileStore::Local, &folder.join(text)))
    }

    /// Reads a URL or a path. A relative path starts at this folder; an absolute one is local, even beside a URL.
    pub fn join(&self, text: &str) -> Result<Self, LocationError> {
        Ok(Self::parse_absolute(text)?.unwrap_or_else(|| self.child(OsStr::new(text))))
    }

    /// The folder that holds this location. A root is its own parent.
    pub fn parent(&self) -> Self {
        Self::new(self.store.clone(), self.path.parent().unwrap_or(&self.path))
    }

    /// The last part of the path; empty for a root.
    pub fn file_name(&self) -> &str {
        self.path_text.rsplit('/').next().unwrap_or_default()
    }

    pub fn local_path(&self) -> Option<&Path> {
        (self.store == FileStore::Local).then_some(&self.path)
    }

    /// The top of its file system, cluster or bucket.
    pub fn root(&self) -> Self {
        Self::new(self.store.clone(), Path::new("/"))
    }

    pub fn is_on_s3(&self) -> bool {
        matches!(self.store, FileStore::S3 { .. })
    }

    /// The same file by a path with no symbolic links. One that cannot be followed stays as it is.
    pub fn without_links(&self) -> Self {
        let real_path = self.local_path().and_then(|path| path.canonicalize().ok());
        real_path.map_or_else(|| self.clone(), |path| Self::new(FileStore::Local, &path))
    }

    /// Whether this is `folder`, or lies somewhere below it.
    pub fn is_within(&self, folder: &Self) -> bool {
        self.store == folder.store && self.path.starts_with(&folder.path)
    }

    /// The entry of this folder with that name, which is never taken for a URL.
    pub fn entry(&self, name: &str) -> Self {
        self.child(OsStr::new(name))
    }

    pub(super) fn place(&self) -> Place<'_> {
        match &self.store {
            FileStore::Local => Place::Local(&self.path),
            FileStore::Hdfs { authority } => Place::Hdfs { cluster: authority, path: &self.path_text },
            FileStore::S3 { bucket } => Place::S3 { bucket, key: self.path_text.trim_start_matches('/') },
        }
    }

    pub(super) fn store_name(&self) -> &'static str {
        match self.store {
            FileStore::Local => "the disk",
            FileStore::Hdfs { .. } => "HDFS",
            FileStore::S3 { .. } => "S3",
        }
    }

    pub(super) fn child(&self, name: &OsStr) -> Self {
        Self::new(self.store.clone(), &self.path.join(name))
    }

    /// `None` for a relative path.
    fn parse_absolute(text: &str) -> Result<Option<Self>, LocationError> {
        if text.is_empty() || text.contains('\0') {
            return Err(bad(text, "expected a path, or an hdfs:// or s3:// URL"));
        }
        let Some((scheme, rest)) = text.split_once(":/").filter(|(scheme, _)| !scheme.contains('/')) else {
            return Ok(text.starts_with('/').then(|| Self::new(FileStore::Local, Path::new(text))));
        };
        // Hadoop prints `scheme:/path` for `scheme:///path`.
        let (authority, path) = match rest.strip_prefix('/') {
            Some(rest) => rest.split_once('/').unwrap_or((rest, "")),
            None => ("", rest),
        };
        // A secret key may have a slash in it, which ends the authority early.
        let is_login = |port: &str| port.parse::<u16>().is_err() && path.contains('@');
        let has_login = authority.contains('@') || authority.rsplit_once(':').is_some_and(|(_, port)| is_login(port));
        let store = match scheme.to_ascii_lowercase().as_str() {
            "hdfs" if has_login => return Err(bad(text, "a URL takes no login; set `hdfs.user` or use Kerberos")),
            "hdfs" => FileStore::Hdfs { authority: authority.to_owned() },
            "s3" | "s3a" if has_login => {
                return Err(bad(text, "a URL takes no keys; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"));
            }
            "s3" | "s3a" if is_bucket_name(authority) => FileStore::S3 { bucket: authority.to_owned() },
            "s3" | "s3a" => {
                return Err(bad(text, "expected s3://BUCKET/PATH; the store's address goes in AWS_ENDPOINT_URL"));
            }
            "file" if authority.is_empty() => FileStore::Local,
            "file" => return Err(bad(text, "a file URL has three slashes, as in file:///data/graph")),
            _ => {
                return Err(bad(
                    text,
                    format!("graphfeed reads local paths and hdfs:// and s3:// URLs, not {scheme}://"),
                ));
            }
        };
        Ok(Some(Self::new(store, &Path::new("/").join(path))))
    }

    fn new(store: FileStore, absolute: &Path) -> Self {
        let mut path = PathBuf::new();
        for component in absolute.components() {
            if component != Component::ParentDir {
                path.push(component);
                continue;
            }
            // The kernel takes `link/..` to the parent of the link's target.
            if store == FileStore::Local && path.is_symlink() {
                path = path.canonicalize().unwrap_or(path);
            }
            path.pop();
        }
        Self { store, path_text: path.to_string_lossy().into_owned(), path }
    }
}

fn bad(text: &str, reason: impl Into<String>) -> LocationError {
    LocationError { text: without_secrets(text), reason: reason.into() }
}

/// A URL may have a password before an `@`, and a signature in its query.
pub fn without_secrets(text: &str) -> String {
    let Some((scheme, rest)) = text.split_once(":/") else { return text.to_owned() };
    let (address, query) = rest.split_once('?').map_or((rest, ""), |(address, _)| (address, "?***"));
    match address.rsplit_once('@') {
        _ if rest[address.len()..].contains('@') => format!("{scheme}://***"),
        Some((_, after_login)) => format!("{scheme}://***@{after_login}{query}"),
        None => format!("{scheme}:/{address}{query}"),
    }
}

/// Old buckets and other stores allow capitals and `_`.
fn is_bucket_name(name: &str) -> bool {
    name.len() <= 255
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.store {
            FileStore::Local => {}
            FileStore::Hdfs { authority } => write!(f, "hdfs://{authority}")?,
            FileStore::S3 { bucket } => write!(f, "s3://{bucket}")?,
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
