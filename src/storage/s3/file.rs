//! Reads ranges of one version of an object.

use std::ops::Range;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use object_store::{GetOptions, ObjectMeta, ObjectStore};

use super::bucket::S3Bucket;
use super::failure::S3Failure;
use crate::storage::file::ReadRange;
use crate::storage::{File, Location, StorageError};

/// Each piece has a deadline of its own, and is fetched again whole if its answer is cut short.
const PIECE_BYTES: usize = 4 << 20;

struct S3File {
    bucket: Arc<S3Bucket>,
    opened_as: ObjectMeta,
}

impl S3Bucket {
    pub fn open(self: Arc<Self>, at: &Location, key: &str) -> Result<File, StorageError> {
        match self.head(key) {
            Ok(opened_as) => Ok(File::new(at.clone(), opened_as.size, S3File { bucket: self, opened_as })),
            Err(failure @ S3Failure::Unavailable(_)) => Err(failure.at(at)),
            // The answer to HEAD has no body to tell a missing bucket or wrong keys by.
            Err(failure) => match self.stat(at, key)?.is_dir {
                true => Err(StorageError::WrongKind { at: at.clone(), expected: "a file", found: "a folder" }),
                false if failure == S3Failure::NotFound => Err(StorageError::Changed { at: at.clone() }),
                false => Err(failure.at(at)),
            },
        }
    }
}

impl S3File {
    fn read_piece(&self, range: Range<u64>) -> Result<Bytes, S3Failure> {
        let outcome = self.bucket.call(|store| {
            let (ObjectMeta { location, e_tag, size, .. }, range) = (self.opened_as.clone(), range.clone());
            async move {
                let len = range.end - range.start;
                let options = GetOptions { if_match: e_tag.clone(), range: Some(range.into()), ..Default::default() };
                let answer = store.get_opts(&location, options).await?;
                // Some stores ignore `If-Match`.
                if answer.meta.e_tag != e_tag || answer.meta.size != size {
                    return Err(S3Failure::Changed);
                }
                match answer.bytes().await? {
                    bytes if bytes.len() as u64 == len => Ok(bytes),
                    _ => Err(S3Failure::Unavailable("the answer was cut short".to_owned())),
                }
            }
        });
        outcome.map_err(|failure| if failure == S3Failure::NotFound { S3Failure::Changed } else { failure })
    }
}

impl ReadRange for S3File {
    fn read_range(&self, at: &Location, offset: u64, len: usize) -> Result<Bytes, StorageError> {
        let piece =
            |start: u64, len: usize| self.read_piece(start..start + len as u64).map_err(|failure| failure.at(at));
        if (1..=PIECE_BYTES).contains(&len) {
            return piece(offset, len);
        }
        let mut bytes = BytesMut::with_capacity(len);
        while bytes.len() < len {
            bytes.extend_from_slice(&piece(offset + bytes.len() as u64, (len - bytes.len()).min(PIECE_BYTES))?);
        }
        Ok(bytes.freeze())
    }
}
