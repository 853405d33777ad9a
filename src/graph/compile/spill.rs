//! A growable array that leaves the heap for a mapped file once the compile's share of memory is used up.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::Pod;
use memmap2::MmapMut;

use super::Workshop;
use crate::graph::GraphError;
use crate::graph::mapped::spill_memory;

pub struct SpillVec<'a, T> {
    workshop: &'a Workshop<'a>,
    /// Zero past `len`.
    room: Room<T>,
    len: usize,
    may_use_heap: bool,
}

enum Room<T> {
    Heap(Vec<T>),
    File(MmapMut),
}

impl<'a, T: Pod> SpillVec<'a, T> {
    pub fn new(workshop: &'a Workshop<'a>) -> Self {
        Self { workshop, room: Room::Heap(Vec::new()), len: 0, may_use_heap: true }
    }

    pub fn zeroed(workshop: &'a Workshop<'a>, len: usize) -> Result<Self, GraphError> {
        let mut values = Self::new(workshop);
        values.move_to_room_for(len)?;
        values.len = len;
        Ok(values)
    }

    /// From now on it grows on disk, whatever memory is spare.
    pub fn keep_off_heap(&mut self) {
        self.may_use_heap = false;
    }

    #[inline]
    pub fn extend(&mut self, values: &[T]) -> Result<(), GraphError> {
        let range = self.len..self.len + values.len();
        if range.end > self.room.slice().len() {
            self.move_to_room_for(range.end.max(2 * self.len).max(64))?;
        }
        self.len = range.end;
        self[range].copy_from_slice(values);
        Ok(())
    }

    fn move_to_room_for(&mut self, capacity: usize) -> Result<(), GraphError> {
        let Workshop { staging, spare_bytes, .. } = self.workshop;
        let bytes = capacity * size_of::<T>();
        let fits = || spare_bytes.fetch_update(Relaxed, Relaxed, |spare| spare.checked_sub(bytes)).is_ok();
        let room = if self.may_use_heap && fits() {
            Room::Heap(vec![T::zeroed(); capacity])
        } else {
            Room::File(spill_memory(staging.scratch_folder(), bytes).map_err(|error| staging.error(error))?)
        };
        let mut moved = Self { room, ..*self };
        moved.copy_from_slice(self);
        *self = moved;
        Ok(())
    }
}

impl<T: Pod> Room<T> {
    #[inline]
    fn slice(&self) -> &[T] {
        match self {
            Self::Heap(values) => values,
            Self::File(map) => bytemuck::cast_slice(map),
        }
    }
}

impl<T: Pod> Deref for SpillVec<'_, T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        &self.room.slice()[..self.len]
    }
}

impl<T: Pod> DerefMut for SpillVec<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        match &mut self.room {
            Room::Heap(values) => &mut values[..self.len],
            Room::File(map) => &mut bytemuck::cast_slice_mut(map)[..self.len],
        }
    }
}

impl<T> Drop for SpillVec<'_, T> {
    fn drop(&mut self) {
        if let Room::Heap(values) = &self.room {
            self.workshop.spare_bytes.fetch_add(size_of_val(&values[..]), Relaxed);
        }
    }
}
