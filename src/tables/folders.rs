//! Looks at each folder once, however many parts lead to it. On HDFS and S3 every look is a round trip.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use crate::storage::{DirEntry, Location, Storage, StorageError};

pub struct Folders<'a> {
    pub storage: &'a Storage,
    listings: RefCell<HashMap<Location, Rc<[DirEntry]>>>,
    /// Those that cost more to list than to ask about a name.
    costly: RefCell<HashSet<Location>>,
    /// Those on S3 that the keys may not list, and so may not look into either.
    closed: RefCell<HashSet<Location>>,
}

impl<'a> Folders<'a> {
    pub fn new(storage: &'a Storage) -> Self {
        Self { storage, listings: RefCell::default(), costly: RefCell::default(), closed: RefCell::default() }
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

    /// Whether a folder is seen to hold `name`. It is not listed in full for that, since it may be huge.
    pub fn holds(&self, folder: &Location, name: &str) -> Result<bool, StorageError> {
        self.glance_at(folder)?;
        if self.closed.borrow().contains(folder) {
            return Ok(false);
        }
        if let Some(entries) = self.listings.borrow().get(folder) {
            return Ok(entries.binary_search_by_key(&name, |entry| entry.location.file_name()).is_ok());
        }
        self.storage.stat(&folder.entry(name)).map(|entry| entry.is_some()).or_else(unless_transient)
    }

    /// On S3 a question about one name takes two requests, while one request lists a small folder.
    fn glance_at(&self, folder: &Location) -> Result<(), StorageError> {
        let is_known = self.listings.borrow().contains_key(folder)
            || self.costly.borrow().contains(folder)
            || self.closed.borrow().contains(folder);
        if is_known {
            return Ok(());
        }
        match self.storage.list_if_cheap(folder) {
            Ok(Some(entries)) => drop(self.listings.borrow_mut().insert(folder.clone(), entries.into())),
            Ok(None) => drop(self.costly.borrow_mut().insert(folder.clone())),
            Err(error) if error.is_transient() => return Err(error),
            Err(_) => drop(self.closed.borrow_mut().insert(folder.clone())),
        }
        Ok(())
    }
}

fn unless_transient<T: Default>(error: StorageError) -> Result<T, StorageError> {
    if error.is_transient() { Err(error) } else { Ok(T::default()) }
}
