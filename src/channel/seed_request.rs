//! A request for a batch of the trainer's own seeds, and the sealed file in which a large one has its numbers.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;

use rustix::fs::{self, MemfdFlags, SealFlags};
use serde::{Deserialize, Serialize};

use super::refusal::{ErrorKind, Refusal};

/// Of one request: ids, negatives and times together.
const MAX_VALUES: u64 = 1 << 24;
/// Clients put more than this in a file. All that they have under way then fits in the socket's buffer.
pub const MAX_INLINE_VALUES: usize = 64;
const SEALS: SealFlags = SealFlags::WRITE.union(SealFlags::SHRINK).union(SealFlags::GROW);

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct SeedRequest {
    pub id: u64,
    /// The loader's step, whose version makes the batch.
    pub step: u64,
    /// Without one, the draws follow from the rank, `step`, `seed` and `ordinal`.
    pub key: Option<u64>,
    pub seed: u64,
    /// How many requested batches the trainer has had since it came to `step`.
    pub ordinal: u64,
    pub source: Option<String>,
    pub seed_type: Option<SeedType>,
    /// The `categories` of the loader's checkpoint. They hold for the connection's later requests too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub categories: Option<String>,
    /// Of seed nodes or seed edges.
    pub count: u64,
    pub are_edges: bool,
    /// How many are given for each seed edge. None leaves them to the stream.
    pub negatives: Option<u64>,
    pub time: Option<TimeFormat>,
    /// The nodes, or all `src`, all `dst` and each round of negatives; then the times. None if they come in a file.
    pub values: Option<Vec<i64>>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(untagged)]
pub enum SeedType {
    Name(String),
    /// An edge type as PyG has it: from, name and to.
    Triple([String; 3]),
}

/// What the 64 bits of each time are.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TimeFormat {
    Integer,
    Float,
    /// Nanoseconds since the Unix epoch.
    Timestamp,
}

impl SeedRequest {
    /// How many values it must have.
    pub fn value_count(&self) -> Result<usize, Refusal> {
        let per_seed = u64::from(self.are_edges) + u64::from(self.time.is_some()) + 1;
        let count = self.count.max(1).saturating_mul(per_seed.saturating_add(self.negatives.unwrap_or(0)));
        if count > MAX_VALUES {
            return Err(ErrorKind::Limit.because(format!(
                "a request may have {MAX_VALUES} ids and times, and this one has {count}; pass fewer seeds at a time"
            )));
        }
        Ok(if self.count == 0 { 0 } else { count as usize })
    }
}

/// A request's values, in memory that the trainer can no longer change.
pub struct SealedValues(File);

impl SealedValues {
    pub fn seal(values: &[i64]) -> io::Result<OwnedFd> {
        let mut file =
            File::from(fs::memfd_create("graphfeed-seeds", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
        file.write_all(bytemuck::cast_slice(values))?;
        fs::fcntl_add_seals(&file, SEALS)?;
        Ok(file.into())
    }

    pub fn check(descriptor: OwnedFd, value_count: usize) -> Result<Self, Refusal> {
        // The seals come first: only a memfd has any, and asking for another file's size could block.
        let is_sealed = fs::fcntl_get_seals(&descriptor).is_ok_and(|seals| seals.contains(SEALS));
        let bytes = value_count * size_of::<i64>();
        if is_sealed && fs::fstat(&descriptor).is_ok_and(|status| status.st_size as usize == bytes) {
            return Ok(Self(descriptor.into()));
        }
        Err(ErrorKind::Protocol.because(format!(
            "the values of this `sample` must come in a memfd of {bytes} bytes that is sealed against writing, \
             shrinking and growing"
        )))
    }

    pub fn read(&self, value_count: usize) -> Result<Vec<i64>, Refusal> {
        let mut values = vec![0; value_count];
        let outcome = self.0.read_exact_at(bytemuck::cast_slice_mut(&mut values), 0);
        outcome
            .map_err(|error| ErrorKind::Protocol.because(format!("cannot read the values of a `sample`: {error}")))?;
        Ok(values)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_sealed_file_of_the_right_size_is_read() {
        let sealed = || SealedValues::seal(&[3, -1, 3]).unwrap();
        assert_eq!(SealedValues::check(sealed(), 3).unwrap().read(3), Ok(vec![3, -1, 3]));
        assert!(SealedValues::check(sealed(), 4).is_err());

        let writable = fs::memfd_create("writable", MemfdFlags::ALLOW_SEALING).unwrap();
        fs::ftruncate(&writable, 24).unwrap();
        fs::fcntl_add_seals(&writable, SealFlags::SHRINK | SealFlags::GROW).unwrap();
        assert!(SealedValues::check(writable, 3).is_err());
    }
}
