//! A growable array that leaves the heap for a mapped file once the compile's share of memory is used up.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::Pod;
use memmap2::MmapMut;

use super::context::CompileContext;
use crate::compile::CompileError;
use crate::graph::mapped::{heap_memory, spill_memory};

pub struct SpillVec<'a, T> {
    context: &'a CompileContext<'a>,
    room: MmapMut,
    /// What it has taken of the context's spare bytes.
    heap_bytes: usize,
    len: usize,
    may_use_heap: bool,
    values: PhantomData<T>,
}

impl<'a, T: Pod> SpillVec<'a, T> {
    pub fn zeroed(context: &'a CompileContext<'a>, len: usize) -> Result<Self, CompileError> {
        let mut values = Self::with_room_for(context, len, true)?;
        values.len = len;
        Ok(values)
    }

    /// None if that would leave less than `kept_free_bytes` of the compile's share.
    pub fn zeroed_on_heap(context: &'a CompileContext<'a>, len: usize, kept_free_bytes: usize) -> Option<Self> {
        let heap_bytes = len.max(1) * size_of::<T>();
        let take = |spare: usize| spare.checked_sub(heap_bytes).filter(|left| *left >= kept_free_bytes);
        context.spare_bytes.fetch_update(Relaxed, Relaxed, take).ok()?;
        let room =
            heap_memory(heap_bytes).inspect_err(|_| _ = context.spare_bytes.fetch_add(heap_bytes, Relaxed)).ok()?;
        Some(Self { context, room, heap_bytes, len, may_use_heap: true, values: PhantomData })
    }

    /// From now on it grows on disk, whatever memory is spare.
    pub fn keep_off_heap(&mut self) {
        self.may_use_heap = false;
    }

    pub fn clear(&mut self) {
        self.len = 0;
    }

    #[inline]
    pub fn extend(&mut self, values: &[T]) -> Result<(), CompileError> {
        let range = self.len..self.len + values.len();
        if range.end * size_of::<T>() > self.room.len() {
            let mut moved = Self::with_room_for(self.context, range.end.max(2 * self.len), self.may_use_heap)?;
            moved.len = self.len;
            moved.copy_from_slice(self);
            *self = moved;
        }
        self.len = range.end;
        self[range].copy_from_slice(values);
        Ok(())
    }

    fn with_room_for(
        context: &'a CompileContext<'a>,
        capacity: usize,
        may_use_heap: bool,
    ) -> Result<Self, CompileError> {
        let capacity = capacity.max(64);
        if let Some(mut values) = may_use_heap.then(|| Self::zeroed_on_heap(context, capacity, 0)).flatten() {
            values.len = 0;
            return Ok(values);
        }
        let room = spill_memory(context.staging.scratch_folder(), capacity * size_of::<T>());
        let room = room.map_err(|error| context.staging.error(error))?;
        Ok(Self { context, room, heap_bytes: 0, len: 0, may_use_heap, values: PhantomData })
    }
}

impl<T: Pod> Deref for SpillVec<'_, T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        bytemuck::cast_slice(&self.room[..self.len * size_of::<T>()])
    }
}

impl<T: Pod> DerefMut for SpillVec<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(&mut self.room[..self.len * size_of::<T>()])
    }
}

impl<T> Drop for SpillVec<'_, T> {
    fn drop(&mut self) {
        self.context.spare_bytes.fetch_add(self.heap_bytes, Relaxed);
    }
}
