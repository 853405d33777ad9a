//! Shows a bucket's keys as files and folders. A folder is there while some key starts with its name and a slash.

use std::collections::HashSet;

use object_store::list::{PaginatedListOptions, PaginatedListResult, PaginatedListStore};
use object_store::path::Path;
use object_store::{ListResult, ObjectMeta, ObjectStoreExt};
use xxhash_rust::xxh3::xxh3_128;

use super::bucket::S3Bucket;
use super::failure::S3Failure;
use crate::storage::{DirEntry, Location, StorageError};

/// The most that S3 gives.
const PAGE_KEYS: usize = 1000;
/// A page of this size costs about as much as a question about one name.
const SHORT_PAGE_KEYS: usize = 200;
const MAX_KEY_BYTES: usize = 1024;
/// EMR marks the folder `a` with an empty object `a_$folder$`.
const MARKER_ENDING: &str = "_$folder$";

impl S3Bucket {
    pub fn stat(&self, at: &Location, key: &str) -> Result<DirEntry, StorageError> {
        self.find(at, key).map_err(|failure| failure.at(at))?.ok_or_else(|| StorageError::object_and_folder(at))
    }

    /// A name that is both an object and a folder is listed as each.
    pub fn list(&self, folder: &Location, key: &str) -> Result<Vec<DirEntry>, StorageError> {
        let mut pages = Vec::new();
        let keep = |page| {
            pages.push(page);
            true
        };
        self.read_pages(&prefix_of(key), PAGE_KEYS, keep).map_err(|failure| failure.at(folder))?;
        if !key.is_empty() && pages.iter().all(is_empty) {
            return Err(match self.head(key) {
                Ok(_) => StorageError::WrongKind { at: folder.clone(), expected: "a folder", found: "a file" },
                Err(S3Failure::Denied(_)) => StorageError::NotFound { at: folder.clone() },
                Err(failure) => failure.at(folder),
            });
        }
        entries(folder, key, &pages).map_err(|failure| failure.at(folder))
    }

    /// `None` unless one short page shows the whole folder.
    pub fn list_if_short(&self, folder: &Location, key: &str) -> Result<Option<Vec<DirEntry>>, StorageError> {
        match self.page(&prefix_of(key), SHORT_PAGE_KEYS, None) {
            Ok(PaginatedListResult { result, page_token: None, .. }) => Ok(entries(folder, key, &[result]).ok()),
            Ok(_) | Err(S3Failure::OddKey(_)) => Ok(None),
            Err(failure) => Err(failure.at(folder)),
        }
    }

    pub(super) fn head(&self, key: &str) -> Result<ObjectMeta, S3Failure> {
        if key.is_empty() || key.len() > MAX_KEY_BYTES {
            return Err(S3Failure::NotFound);
        }
        let path = Path::parse(key).map_err(|_| S3Failure::OddKey(key.to_owned()))?;
        self.call(|store| {
            let path = path.clone();
            async move { Ok(store.head(&path).await?) }
        })
    }

    /// `None` if it is both an object and a folder. The listing comes first, since only its refusal says why.
    fn find(&self, at: &Location, key: &str) -> Result<Option<DirEntry>, S3Failure> {
        let is_folder = match self.is_folder(key) {
            // Keys may be allowed to read an object and list nothing.
            Err(denied @ S3Failure::Denied(_)) => {
                return match self.head(key) {
                    Err(S3Failure::Denied(_) | S3Failure::NotFound) => Err(denied),
                    object => Ok(Some(file_entry(at.clone(), &object?))),
                };
            }
            is_folder => is_folder?,
        };
        match self.head(key) {
            Ok(object) if is_folder && object.size > 0 => Ok(None),
            Ok(_) | Err(S3Failure::NotFound | S3Failure::Denied(_)) if is_folder => Ok(Some(folder_entry(at.clone()))),
            // S3 denies keys that may list only a prefix in place of telling them that an object is missing.
            Err(S3Failure::Denied(_)) => match self.first_page(key) {
                Ok(page) => {
                    let object = page.objects.iter().find(|object| object.location.as_ref() == key);
                    Ok(Some(file_entry(at.clone(), object.ok_or(S3Failure::NotFound)?)))
                }
                Err(S3Failure::Denied(_) | S3Failure::OddKey(_)) => Err(S3Failure::NotFound),
                Err(failure) => Err(failure),
            },
            object => Ok(Some(file_entry(at.clone(), &object?))),
        }
    }

    fn is_folder(&self, key: &str) -> Result<bool, S3Failure> {
        match self.first_page(&prefix_of(key)) {
            Err(S3Failure::OddKey(_)) => Ok(true),
            page => Ok(!is_empty(&page?) || key.is_empty()),
        }
    }

    /// The first key with this prefix, if there is one. Where many were deleted, empty pages may come before it.
    fn first_page(&self, prefix: &str) -> Result<ListResult, S3Failure> {
        let mut first = ListResult { common_prefixes: Vec::new(), objects: Vec::new(), extensions: Default::default() };
        self.read_pages(prefix, 1, |page| {
            first = page;
            is_empty(&first)
        })?;
        Ok(first)
    }

    /// Goes on while `wants_more` says so.
    fn read_pages(
        &self,
        prefix: &str,
        page_keys: usize,
        mut wants_more: impl FnMut(ListResult) -> bool,
    ) -> Result<(), S3Failure> {
        if prefix.len() > MAX_KEY_BYTES {
            return Ok(());
        }
        let (mut token, mut seen_tokens) = (None, HashSet::new());
        loop {
            let page = self.page(prefix, page_keys, token)?;
            let (true, Some(next)) = (wants_more(page.result), page.page_token) else { return Ok(()) };
            if !seen_tokens.insert(next.clone()) {
                return Err(S3Failure::Refused(
                    "the store repeats a page of the listing, which would never end".into(),
                ));
            }
            token = Some(next);
        }
    }

    fn page(&self, prefix: &str, page_keys: usize, token: Option<String>) -> Result<PaginatedListResult, S3Failure> {
        let options = PaginatedListOptions {
            delimiter: Some("/".into()),
            max_keys: Some(page_keys),
            page_token: token,
            ..PaginatedListOptions::default()
        };
        let mut page = self.call(|store| {
            let (prefix, options) = (prefix.to_owned(), options.clone());
            async move { Ok(store.list_paginated(Some(&prefix), options).await?) }
        })?;
        // Some stores end a listing with an empty token.
        page.page_token.take_if(|token| token.is_empty());
        Ok(page)
    }
}

/// The library drops the slash that ends a key, so a folder's marker comes as an object with the folder's own name.
pub(super) fn entries(folder: &Location, key: &str, pages: &[ListResult]) -> Result<Vec<DirEntry>, S3Failure> {
    let prefix = prefix_of(key);
    let child = |path: &Path| {
        let name = path.as_ref().strip_prefix(&prefix).filter(|name| !name.is_empty() && !name.contains('/'));
        name.map(|name| folder.entry(name)).ok_or_else(|| S3Failure::OddKey(format!("{path}/")))
    };
    let folders: HashSet<_> = pages.iter().flat_map(|page| &page.common_prefixes).collect();
    let is_marker = |object: &ObjectMeta| {
        let path = &object.location;
        path.as_ref() == key || object.size == 0 && (folders.contains(path) || path.as_ref().ends_with(MARKER_ENDING))
    };
    let objects = pages.iter().flat_map(|page| &page.objects).filter(|object| !is_marker(object));
    let files = objects.map(|object| Ok(file_entry(child(&object.location)?, object)));
    files.chain(folders.iter().map(|path| child(path).map(folder_entry))).collect()
}

fn prefix_of(key: &str) -> String {
    if key.is_empty() { String::new() } else { format!("{key}/") }
}

fn is_empty(page: &ListResult) -> bool {
    page.objects.is_empty() && page.common_prefixes.is_empty()
}

fn file_entry(location: Location, object: &ObjectMeta) -> DirEntry {
    DirEntry {
        location,
        is_dir: false,
        size_bytes: object.size,
        modified_ns: i128::from(object.last_modified.timestamp_millis()) * 1_000_000,
        change_mark: object.e_tag.as_ref().map(|tag| xxh3_128(tag.trim_matches('"').as_bytes()) as i128),
    }
}

fn folder_entry(location: Location) -> DirEntry {
    DirEntry { location, is_dir: true, size_bytes: 0, modified_ns: i128::MAX, change_mark: None }
}
