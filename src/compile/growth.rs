//! What a graph with `append` keeps of its parts, and which of a listing's parts are new to it.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::CompileError;
use crate::mix::Lineage;
use crate::storage::{Location, Storage};
use crate::tables::{Listing, Part, TableError, TableShape};
use crate::text::quoted;
use crate::work::{Emit, Pipeline, Progress};

const READ_BYTES: usize = 4 << 20;
const START_ANEW: &str = "To take the tables as they are, which may change node numbers, delete the cache";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Growth {
    /// Of `graph.yaml`.
    pub description_hash: u64,
    /// The node types' tables, then the edge types', then that of the graphs.
    pub tables: Vec<GrownTable>,
    /// The entry that it has grown from, if it has the same columns. What was derived of those need not be again.
    pub grown_from: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GrownTable {
    pub parts: Vec<KnownPart>,
    /// None while it has no row.
    pub shape: Option<TableShape>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KnownPart {
    /// From the graph's folder, if it lies there.
    path: String,
    /// Of what a listing says of it. While that stays the same, it is not read again.
    stamp: u64,
    /// Of its bytes and its partition.
    content_hash: u64,
    /// Whether it came with a fault that made a column unusable, so that it may be mended or removed.
    may_be_mended: bool,
}

impl Growth {
    /// The listing's parts, with the shapes that `earlier` had. It reads the new parts, and old ones that were touched.
    pub fn of(
        storage: &Storage,
        listing: &Listing,
        earlier: Option<&Self>,
        pipeline: Pipeline,
        progress: &Progress,
    ) -> Result<Self, CompileError> {
        if let Some(old) = earlier.filter(|old| old.tables.len() != listing.tables().count()) {
            let problem = match old.tables.len() < listing.tables().count() {
                true => "it has had no table `graphs` so far, and with `append` none can come later; move it away",
                false => "its table `graphs` is gone, but with `append` parts are only ever added; put it back",
            };
            return Err(CompileError::data(&listing.folder, format!("{problem}. {START_ANEW}")));
        }
        let mut tables = Vec::new();
        for (index, parts) in listing.tables().enumerate() {
            let earlier = earlier.and_then(|earlier| earlier.tables.get(index));
            let old = earlier.map_or(&[][..], |table| &table.parts);
            check_order(listing, parts, old)?;
            if let (Some(_), [], [first, ..]) = (earlier, old, &parts[..]) {
                let problem = "these nodes have had no table so far, and with `append` it would change their numbers";
                return Err(CompileError::data(&first.location, format!("{problem}; move it away. {START_ANEW}")));
            }
            let is_unread = |index: &usize| old.get(*index).is_none_or(|old| old.stamp != stamp_of(&parts[*index]));
            let unread_bytes = (0..parts.len()).filter(is_unread).map(|index| parts[index].size_bytes).sum();
            progress.begin("looking at the new parts", unread_bytes);

            let look = |index: usize, emit: Emit<KnownPart>| {
                let part = &parts[index];
                let content_hash =
                    if is_unread(&index) { hash_of(storage, part, progress)? } else { old[index].content_hash };
                if old.get(index).is_some_and(|old| old.content_hash != content_hash) {
                    let problem = "it has changed, but with `append` parts are only ever added; put it back as it was";
                    return Err(CompileError::data(&part.location, format!("{problem}. {START_ANEW}")));
                }
                let may_be_mended = old.get(index).is_some_and(|old| old.may_be_mended);
                Ok(emit(KnownPart {
                    path: path_of(listing, &part.location),
                    stamp: stamp_of(part),
                    content_hash,
                    may_be_mended,
                })?)
            };
            let mut known = Vec::new();
            pipeline.in_order(parts.len(), look, |part| {
                known.push(part);
                Ok(())
            })?;
            tables.push(GrownTable { parts: known, shape: earlier.and_then(|table| table.shape.clone()) });
        }
        Ok(Self { description_hash: listing.config.description_hash, tables, grown_from: None })
    }

    /// Whether a part that may be mended has been touched or removed. The graph is then compiled whole.
    pub fn has_mended_part(&self, listing: &Listing) -> bool {
        self.tables.iter().zip(listing.tables()).any(|(table, parts)| {
            let is_touched =
                |(index, old): (usize, &KnownPart)| parts.get(index).is_none_or(|part| stamp_of(part) != old.stamp);
            table.parts.iter().enumerate().filter(|(_, old)| old.may_be_mended).any(is_touched)
        })
    }

    pub fn let_new_parts_be_mended(&mut self, old: &Self) {
        for (table, old) in self.tables.iter_mut().zip(&old.tables) {
            table.parts[old.parts.len()..].iter_mut().for_each(|part| part.may_be_mended = true);
        }
    }

    /// Fails if the listing has lost parts.
    pub fn check_all_listed(&self, listing: &Listing) -> Result<(), CompileError> {
        self.tables
            .iter()
            .zip(listing.tables())
            .try_for_each(|(table, parts)| check_order(listing, parts, &table.parts))
    }

    /// Whether the new parts settle what was open for the old: the types of a table that had no rows, or with
    /// `nulls: fill` of a column that had no values.
    pub fn changes_old_rows(&self, old: &Self, listing: &Listing) -> bool {
        let config = &listing.config;
        let configs = config
            .nodes
            .iter()
            .map(|nodes| &nodes.table)
            .chain(config.edges.iter().map(|edges| &edges.table))
            .chain([&config.graphs.table]);
        self.tables.iter().zip(&old.tables).zip(configs).any(|((new, old), config)| match (&old.shape, &new.shape) {
            (None, _) => new.parts.len() > old.parts.len(),
            (Some(old), Some(new)) => config.fills_nulls && new.typed_column_count() > old.typed_column_count(),
            (Some(_), None) => false,
        })
    }

    pub fn lineage(&self) -> Lineage {
        let hashes = |table: &GrownTable| table.parts.iter().map(|part| part.content_hash).collect();
        Lineage::new(self.description_hash, &Vec::from_iter(self.tables.iter().map(hashes)))
    }
}

/// The old parts must be the first ones.
fn check_order(listing: &Listing, parts: &[Part], old: &[KnownPart]) -> Result<(), CompileError> {
    let paths: Vec<_> = parts.iter().map(|part| path_of(listing, &part.location)).collect();
    let Some(index) = (0..old.len()).find(|&index| paths.get(index) != Some(&old[index].path)) else { return Ok(()) };
    let missed = quoted(&old[index].path);
    Err(if paths.contains(&old[index].path) {
        let problem =
            format!("it is new, but sorts before {missed}, so it would change the numbers of that part's rows");
        CompileError::data(&parts[index].location, format!("{problem}; rename it to come last. {START_ANEW}"))
    } else {
        let problem = format!("the part {missed} is gone, but with `append` parts are only ever added");
        CompileError::data(&listing.folder, format!("{problem}; put it back. {START_ANEW}"))
    })
}

fn path_of(listing: &Listing, file: &Location) -> String {
    let (file, inside) = (file.to_string(), format!("{}/", listing.folder));
    file.strip_prefix(&inside).unwrap_or(&file).to_owned()
}

fn stamp_of(part: &Part) -> u64 {
    xxh3_64(&serde_json::to_vec(part).expect("a part is plain data"))
}

pub(super) fn hash_of(storage: &Storage, part: &Part, progress: &Progress) -> Result<u64, TableError> {
    storage.check_closed(&part.location)?;
    let (file, mut hasher) = (storage.open(&part.location)?, Xxh3::new());
    hasher.update(&serde_json::to_vec(&part.partition).expect("a partition is plain data"));
    for offset in (0..file.size_bytes()).step_by(READ_BYTES) {
        let bytes = file.read_at(offset, (file.size_bytes() - offset).min(READ_BYTES as u64) as usize)?;
        progress.advance(bytes.len() as u64);
        hasher.update(&bytes);
    }
    Ok(hasher.digest())
}
