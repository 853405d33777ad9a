//! Looks at each folder once, however many parts lead to it. On HDFS every look is a round trip.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use crate::storage::{DirEntry, Location, Storage, StorageError};

pub struct Folders<'a> {
    pub storage: &'a Storage,
    listings: RefCell<HashMap<Location, Rc<[DirEntry]>>>,
}

impl<'a> Folders<'a> {
    pub fn new(storage: &'a Storage) -> Self {
        Self { storage, listings: RefCell::default() }
    }

    /// The entries of a folder, in name order.
    pub fn list(&self, folder: &Location) -> Result<Rc<[DirEntry]>, StorageError> {
        if let Some(entries) = self.listings.borrow().get(folder) {
            return Ok(entries.clone());
        }
        let entries: Rc<[DirEntry]> = self.storage.list(folder)?.into();
        self.listings.borrow_mut().insert(folder.clone(), entries.clone());
        Ok(entries)
    }

    /// The entries of a folder that is only near a table. Its reader may have no right to see any.
    pub fn list_if_allowed(&self, folder: &Location) -> Result<Rc<[DirEntry]>, StorageError> {
        self.list(folder).or_else(unless_transient)
    }

    /// Whether a folder is seen to hold `name`. It is not listed for that, since it may be huge.
    pub fn holds(&self, folder: &Location, name: &str) -> Result<bool, StorageError> {
        if let Some(entries) = self.listings.borrow().get(folder) {
            return Ok(entries.binary_search_by_key(&name, |entry| entry.location.file_name()).is_ok());
        }
        self.storage.stat(&folder.entry(name)).map(|entry| entry.is_some()).or_else(unless_transient)
    }
}

fn unless_transient<T: Default>(error: StorageError) -> Result<T, StorageError> {
    if error.is_transient() { Err(error) } else { Ok(T::default()) }
}
